"""Reads and checks the arguments of `update`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hotloop.batches import checks
from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import Array, is_float, widen

HIGHEST_GAIN = 1e100  # so that sums cannot overflow; csrc/retrieval/table.cpp has the same


class Candidates(NamedTuple):
    """Without ids, a matrix with a weight for each query. With ids, rows, each with its id and weight."""

    scores: Array
    relevance: Array
    weight: Array | None
    ids: Array | None = None  # in int64
    names: list[str] | None = None  # if the ids were strings, which `ids` then count


def read_candidates(preds: Any, target: Any, weight: Any, query: Any) -> Candidates | None:
    scores, relevance = as_array(preds, "preds"), as_array(target, "target")
    if query is not None and {scores.ndim, relevance.ndim} == {1, 2}:
        scores, relevance = _without_column(scores), _without_column(relevance)
    shape = scores.shape
    if shape != relevance.shape:
        one_label = scores.ndim == 2 and relevance.shape in (shape[:1], (shape[0], 1))
        remedy = (
            " For the index of each query's one relevant candidate, one-hot it, or use TopKAccuracy or hotloop.MRR."
        )
        raise ValueError(
            f"preds is {shape} and target is {relevance.shape}. Give each candidate a score and a relevance."
            + remedy * one_label
        )
    weight = None if weight is None else checks.weights(as_array(weight, "weight"))
    if query is None:
        if scores.ndim != 2 and shape != (0,):
            raise ValueError(
                f"preds is {shape}, but without query= it must be (queries, candidates). For flat rows pass query=ids, "
                "for one query preds[None] and target[None], and for more axes reshape(-1, candidates)."
            )
        weight = None if weight is None else _for_each(weight, "weight", shape[:1])
        return Candidates(scores, relevance, weight) if scores.size else None
    ids, names = _read_ids(query)
    ids = _for_each(ids, "query", shape)
    weight = None if weight is None else _for_each(weight, "weight", shape)
    return Candidates(scores.reshape(-1), relevance.reshape(-1), weight, ids, names) if scores.size else None


def _without_column(values: Array) -> Array:
    """(N, 1) pairs with (N,), as for the other metrics."""
    return values[:, 0] if values.shape[1:] == (1,) else values


def _for_each(given: Array, name: str, shape: tuple[int, ...]) -> Array:
    """Flat, from a value for each entry of `shape`, for each row of a matrix, or for all."""
    values = _without_column(given)
    if not values.ndim:
        return np.full(shape, values).reshape(-1)
    if values.shape == shape:
        return values.reshape(-1)
    if len(shape) == 2 and values.shape == shape[:1]:
        return np.repeat(values, shape[1])
    remedy = {
        "query": "Give the id of its query for each score, or for each row of a matrix.",
        "weight": "Give each row the weight of its query. To mark padding, use ignore_index.",
    }[name]
    raise ValueError(f"{name} is {given.shape}, but must be {shape}. {remedy}")


def _read_ids(query: Any) -> tuple[Array, list[str] | None]:
    first = query[0] if isinstance(query, list | tuple) and query else query
    if isinstance(first, str | list | tuple):
        query = np.array(query, object)  # NumPy would make strings of any numbers among strings
    elif hasattr(query, "to_numpy"):
        query = np.asarray(query)
    if isinstance(query, np.ndarray) and query.dtype.kind in "OUT":
        items = query.ravel().tolist()
        if all(issubclass(kind, str) for kind in set(map(type, items))):
            numbers = {str(name): number for number, name in enumerate(dict.fromkeys(items))}
            return np.fromiter(map(numbers.__getitem__, items), np.int64).reshape(query.shape), list(numbers)
    remedy = "Pass one id for each row, all integers or all strings, with none missing."
    try:
        ids = as_array(query, "query")
    except TypeError as error:
        raise TypeError(f"query cannot be read as ids. {remedy}") from error
    if ids.size and ids.dtype.kind not in "iu":
        kind = "floats, which round large ids together" if is_float(ids) else "booleans"
        raise TypeError(f"query holds {kind}. {remedy}")
    return ids.astype(np.int64, copy=False), None


def padding_of(relevance: Array, ignore_index: int | None) -> Array:
    """Raises if any other relevance is bad."""
    values = widen(relevance)
    padding: Array = np.zeros(values.shape, bool) if ignore_index is None else values == ignore_index
    bad = values[~(padding | (values >= 0) & (values <= HIGHEST_GAIN))]
    if bad.size:
        if bad[0] < 0 and bad[0].is_integer():
            remedy = f"If it marks padding, pass ignore_index={bad[0]:.0f}. If it means not relevant, make it 0."
        elif np.isfinite(bad[0]):
            remedy = "The order of the arguments is (scores, relevance)."
        else:
            remedy = "Give a candidate without a judgment a relevance of 0."
        raise ValueError(f"target holds {bad[0]:g}, but a relevance must be from 0 to {HIGHEST_GAIN:g}. {remedy}")
    return padding
