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
    "Pass num_bytes= to update: the UTF-8 length of each sequence's text, or of each token in the shape of target. "
    "Or make the metric with token_bytes=, the length of each token id."
)


class Tokens(NamedTuple):
    batch: Batch
    num_bytes: Array | None


def _read(preds: Any, target: Any, weight: Any, num_bytes: Any) -> Tokens | None:
    batch = Batch.of(preds, target, weight)
    return batch and Tokens(batch, None if num_bytes is None else widen(as_array(num_bytes, "num_bytes")))


@dataclass
class TotalAndBytes(Total):
    num_bytes: float = 0.0

    def is_possible(self) -> bool:
        return super().is_possible() and are_amounts(self.num_bytes)


@statistic(Input(_read, keywords=("num_bytes",), takes_names=True), TotalAndBytes)
def loss_and_bytes(tokens: Tokens, request: Request) -> TotalAndBytes:
    """The setting `loss` measures the Total of a batch, and `by_id` is `token_bytes` as an array, or None."""
    (batch, lengths), loss, by_id = tokens, request.settings["loss"], request.settings["by_id"]
    if (lengths is None) == (by_id is None):
        raise TypeError(f"{request.metric} needs the length of the text, in one way only. {_USAGE}")
    shape, layout = batch.target.shape, read_classes(batch, loss.request)
    if not layout.columns or COLUMN in layout.axes[1]:
        raise ValueError(f"{request.metric} takes a score for each token id, and the ids; but {batch.describe()}.")
    total, ids = loss(batch), widen(batch.target)
    counted = np.ones(shape, bool) if request.ignore_index is None else ids != request.ignore_index
    if lengths is None:
        lengths = _looked_up(by_id, np.where(counted, ids, 0).astype(np.int64))
    if lengths.shape not in (shape, shape[:1]):
        raise ValueError(f"num_bytes is {lengths.shape}, but {batch.describe()}. {_USAGE}")
    if lengths.shape != shape:
        counted = counted.reshape(len(lengths), -1).any(axis=1)
    lengths = np.where(counted, lengths, 0)
    if not are_amounts(lengths):
        raise ValueError(f"num_bytes must be finite and not negative. {_USAGE}")
    if batch.weight is not None:
        lengths = _weighted(lengths, widen(batch.weight))
    return TotalAndBytes(total.rows, total.weight, total.total, float(lengths.sum()))


def _looked_up(by_id: Array, ids: Array) -> Array:
    if ids.max() >= len(by_id):
        raise ValueError(
            f"target holds the id {ids.max()}, but token_bytes has {len(by_id)} entries. Give all ids one."
        )
    return np.asarray(by_id[ids])


def _weighted(lengths: Array, weight: Array) -> Array:
    if weight.size > lengths.size:
        raise ValueError(
            f"weight is {weight.shape}, one for each token, so num_bytes must have one for each token too. "
            "Or mark the tokens that do not count with ignore_index."
        )
    return np.asarray(lengths.reshape(weight.size, -1) * weight.reshape(-1, 1))
