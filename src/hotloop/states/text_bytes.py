"""The loss of tokens, and the length in bytes of the text that they stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import Array, widen
from hotloop.batches.layout import COLUMN, Batch, read_classes
from hotloop.states.state import are_amounts
from hotloop.states.statistic import Input, Request, statistic
from hotloop.states.totals import Total

_USAGE = (
    "Pass num_bytes=, the UTF-8 length of each sequence's text, or of each token in the shape of target, "
    "such as token_bytes[target]."
)


class Tokens(NamedTuple):
    batch: Batch
    num_bytes: Array


def _read(preds: Any, target: Any, weight: Any, num_bytes: Any) -> Tokens | None:
    if num_bytes is None:
        raise TypeError(f"BitsPerByte needs the length of the text. {_USAGE}")
    batch, lengths = Batch.of(preds, target, weight), widen(as_array(num_bytes, "num_bytes"))
    return batch and Tokens(batch, lengths)


@dataclass
class TotalAndBytes(Total):
    num_bytes: float = 0.0

    def is_possible(self) -> bool:
        return super().is_possible() and are_amounts(self.num_bytes)


@statistic(Input(_read, keywords=("num_bytes",), takes_names=True), TotalAndBytes)
def loss_and_bytes(tokens: Tokens, request: Request) -> TotalAndBytes:
    """The setting `loss` measures the Total of a batch."""
    (batch, lengths), loss = tokens, request.settings["loss"]
    shape, layout = batch.target.shape, read_classes(batch, loss.request)
    if not layout.columns or COLUMN in layout.axes[1]:
        raise ValueError(f"{request.metric} takes a score for each token id, and the ids; but {batch.describe()}.")
    if lengths.shape not in (shape, shape[:1]):
        raise ValueError(f"num_bytes is {lengths.shape}, but {batch.describe()}. {_USAGE}")
    counted = np.ones(shape, bool) if request.ignore_index is None else widen(batch.target) != request.ignore_index
    if lengths.shape != shape:
        counted = counted.reshape(len(lengths), -1).any(axis=1)
    lengths = np.where(counted, lengths, 0)
    if not are_amounts(lengths):
        raise ValueError(f"num_bytes must be finite and not negative. {_USAGE}")
    total = loss(batch)
    if batch.weight is not None:
        lengths = _weighted(lengths, widen(batch.weight))
    return TotalAndBytes(total.rows, total.weight, total.total, float(lengths.sum()))


def _weighted(lengths: Array, weight: Array) -> Array:
    if weight.size > lengths.size:
        raise ValueError(
            f"weight is {weight.shape}, one for each token, so num_bytes must have one for each token too. "
            "Or mark the tokens that do not count with ignore_index."
        )
    return np.asarray(lengths.reshape(weight.size, -1) * weight.reshape(-1, 1))
