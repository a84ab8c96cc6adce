"""The arguments of an `update`, as samples along their first axis."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hotloop.batches import placement
from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import Array

_LARGE_SAMPLE = 2**15  # bytes, from which measuring a sample where it lies is quicker than copying it beside others


def readable(value: Any, owner: str, takes_arrays: bool) -> Any:
    """An array on the host, or a list. What is neither stays as it is, for the metric to take whole or to refuse."""
    if value is None or isinstance(value, str | bytes | Mapping):
        return value
    if isinstance(value, Iterator):
        value = list(value)
    if isinstance(value, list | tuple) and not takes_arrays:
        return value
    if placement.kernel_device((value,), None) is not None:
        placement.warn_of_copy(
            f"{owner} has no GPU kernels", "Use it for evaluation, and the plain metric in training."
        )
    try:
        return as_array(value, "")
    except (TypeError, ValueError):
        pass
    if isinstance(value, np.ndarray | list | tuple) or not hasattr(value, "to_numpy"):
        return value
    return np.asarray(value)  # a column of names or texts


def length_of(value: Any) -> int | None:
    return len(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else None


def picked(value: Any, places: Array) -> Any:
    """`places` rise."""
    if length_of(value) is None:
        return value
    if not isinstance(value, np.ndarray):
        return [value[place] for place in places.tolist()]
    first, last = places[0], places[-1]
    return value[first : last + 1] if last - first + 1 == len(places) else value.take(places, axis=0)


def in_runs(places: Array, arrays: Sequence[Any]) -> list[Array]:
    """The places of a part, cut up so that picking them copies little."""
    sample = sum(each.nbytes // len(each) for each in arrays if isinstance(each, np.ndarray) and each.ndim)
    if sample >= _LARGE_SAMPLE:
        return np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    most = 2**24 // max(sample, 1)
    return [places] if len(places) <= most else np.array_split(places, len(places) // most + 1)
