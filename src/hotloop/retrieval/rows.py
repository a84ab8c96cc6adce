"""Flat rows, which are kept until it is known that no more of their queries will come."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array, is_float, widen
from hotloop.retrieval.reading import HIGHEST_GAIN, Candidates, padding_of
from hotloop.states import storage
from hotloop.states.state import are_amounts

_serials = itertools.count()
_TABLES = {"scores": np.zeros(0), "relevance": np.zeros(0), "ids": np.zeros(0, np.int64), "weights": np.zeros(0)}


@dataclass(eq=False)
class Rows:
    """They never change, so the members of a set share them, and the work on them through `notes`."""

    scores: Array
    relevance: Array
    ids: Array
    weights: Array  # none if all are 1
    names: list[str] | None
    serial: int = field(default_factory=_serials.__next__)
    notes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, batch: Candidates, ignore_index: int | None) -> Rows:
        """A copy without padding and rows of no weight, in the narrowest dtypes that hold it."""
        assert batch.ids is not None
        scores, relevance, ids, weights = batch.scores, batch.relevance, batch.ids, batch.weight
        scores, relevance = (widen(each) if each.dtype.fields else each for each in (scores, relevance))
        highest = float(relevance.max())
        kept = None if weights is None else weights > 0
        if ignore_index is not None or not (relevance.min() >= 0 and highest <= HIGHEST_GAIN):
            padding = padding_of(relevance, ignore_index)
            kept = ~padding if kept is None else kept & ~padding
        if kept is not None and not kept.all():
            scores, relevance, ids = scores[kept], relevance[kept], ids[kept]
            weights = None if weights is None else weights[kept]
        if weights is not None:
            _check_one_weight_each(ids, weights, batch.names)
        return cls(
            scores.astype(_float_for(batch.scores)),
            relevance.astype(np.uint8 if highest < 256 and not is_float(relevance) else _float_for(batch.relevance)),
            ids.copy(),
            _TABLES["weights"] if weights is None else weights.copy(),
            batch.names,
        )

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        ids, weights, numbers = [], [_TABLES["weights"]], dict[str, int]()
        for part in parts:
            renumbered = [numbers.setdefault(name, len(numbers)) for name in part.names or ()]
            ids.append(np.array(renumbered, np.int64)[part.ids] if renumbered else part.ids)
        if any(len(part.weights) for part in parts):
            weights = [part.weights if len(part.weights) else np.ones(len(part.ids)) for part in parts]
        columns = [part.scores for part in parts], [part.relevance for part in parts], ids, weights
        scores, relevance, all_ids, all_weights = (np.concatenate(column) for column in columns)
        return cls(scores, relevance, all_ids, all_weights, list(numbers) or None)

    def to_plain(self, compact: bool) -> dict[str, Any]:
        tables = {name: getattr(self, name).astype(like.dtype, copy=False) for name, like in _TABLES.items()}
        return {**storage.to_plain(tables, compact), "names": list(self.names or ())}

    @classmethod
    def from_plain(cls, stored: Mapping[str, Any]) -> Rows:
        tables = dict(stored)
        names = tables.pop("names", None)
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise storage.damaged(f"names is {names!r:.60}")
        rows = cls(**storage.from_plain(tables, _TABLES), names=list(names) or None)
        size = len(rows.ids)
        fits = len(rows.scores) == len(rows.relevance) == size > 0 and len(rows.weights) in (0, size)
        fits = fits and are_amounts(rows.relevance, rows.weights) and rows.relevance.max() <= HIGHEST_GAIN
        if not fits or (names and not 0 <= rows.ids.min() <= rows.ids.max() < len(names)):
            raise storage.damaged("its rows contradict each other")
        return rows


def _float_for(values: Array) -> Any:
    return np.float32 if values.itemsize <= (4 if is_float(values) else 2) else np.float64


def _check_one_weight_each(ids: Array, weights: Array, names: list[str] | None) -> None:
    if not len(ids) or weights.min() == weights.max():
        return
    changes = np.flatnonzero(np.append(True, (ids[1:] != ids[:-1]) | (weights[1:] != weights[:-1])))
    order = changes[np.argsort(ids[changes])]
    ids, weights = ids[order], weights[order]
    for at in np.flatnonzero((ids[1:] == ids[:-1]) & (weights[1:] != weights[:-1]))[:1]:
        query = names[ids[at]] if names else int(ids[at])
        raise ValueError(
            f"The rows of query {query!r} have the weights {weights[at]:g} and {weights[at + 1]:g}, but a weight "
            "is that of a whole query. Give its rows one weight, or 0 to leave a row out."
        )
