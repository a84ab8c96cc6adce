"""Copies rows for the metrics that rank all the data. The buffer holds all values, all labels, and all weights."""

from __future__ import annotations

import triton
import triton.language as tl

from hotloop.backends.triton.kernels.access import doubles


@triton.jit
def keep(
    address: tl.tensor, start: tl.tensor, width: tl.tensor, rows: tl.tuple, column: tl.tensor, values: tl.tensor
) -> None:
    """Writes some columns of a matrix that begins at `start`."""
    pointers = doubles(address) + start + rows[2][:, None] * width + column[None, :]
    tl.store(pointers, values.to(tl.float64), mask=rows[3][:, None] & ((column >= 0) & (column < width))[None, :])


@triton.jit
def keep_one(address: tl.tensor, start: tl.tensor, rows: tl.tuple, values: tl.tensor) -> None:
    tl.store(doubles(address) + start + rows[2], values.to(tl.float64), mask=rows[3])
