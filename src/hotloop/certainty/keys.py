"""Reads `by=` and `group=`: one key for each sample, from one column or from several."""

from __future__ import annotations

import enum
import hashlib
import math
import numbers
from collections.abc import Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from hotloop.backends import runtime
from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import BFLOAT16, Array, widen

Key = Any  # None, a bool, a number or a string; or a tuple of those
MOST_SLICES = 200_000


class Coded(NamedTuple):
    keys: list[Key]  # distinct
    codes: Array  # each sample's place among them


def too_many_slices() -> ValueError:
    return ValueError(
        f"BySlice holds at most {MOST_SLICES:,} keys. Put numbers into ranges, and rare keys together under one. "
        "For ids of patients or documents, you may want Bootstrap's group= instead."
    )


def slices_of(by: Any, samples: int, target: Any) -> Coded:
    columns, are_several = _columns(by, "by", samples, target)
    first, *others = map(_coded, columns)
    keys, codes = [(key,) for key in first.keys] if are_several else first.keys, first.codes
    for other in others:
        pairs, codes = _coded(codes.astype(np.int64) * len(other.keys) + other.codes)
        keys = [(*keys[pair // len(other.keys)], other.keys[pair % len(other.keys)]) for pair in pairs]
    return Coded(keys, codes)


def hashes_of(group: Any, name: str, samples: int, target: Any) -> Array:
    """The same in every process, and for an id whatever its dtype."""
    hashes = np.zeros(samples, np.uint64)
    for column in _columns(group, name, samples, target)[0]:
        if column.dtype.kind in "iub":
            own = column.astype(np.uint64)
        else:
            keys, codes = _coded(column, math.inf)
            if None in keys:
                raise ValueError(f"{name} has missing values. Give every sample an id, its own if it stands alone.")
            own = np.array([_hash(key) for key in keys], np.uint64)[codes]
        hashes = mixed(hashes + own)
    return hashes


def mixed(numbers: Array) -> Array:
    """SplitMix64's output function, after which neighbouring numbers have nothing in common."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        numbers = (numbers ^ (numbers >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(numbers ^ (numbers >> np.uint64(31)))


def _hash(key: Key) -> int:
    if isinstance(key, int) or (isinstance(key, float) and key.is_integer()):
        return int(key) % 2**64
    return int.from_bytes(hashlib.blake2b(ascii(key).encode(), digest_size=8).digest(), "little")


def _is_column(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _columns(value: Any, name: str, samples: int, target: Any) -> tuple[list[Array], bool]:
    """And whether the keys are tuples."""
    several: Any = None
    value = list(value) if isinstance(value, Iterator) else value
    if isinstance(value, Mapping) or hasattr(value, "columns"):
        several = [value[each] for each in getattr(value, "columns", value)]
    elif isinstance(value, list | tuple) and value and _is_column(value[0]):
        several = _columns_of_nested(value, name, samples)
    elif getattr(value, "ndim", 1) == 2:
        table = _array(value, name)
        if table.shape[1] > 1 and table.shape == getattr(target, "shape", None):
            raise ValueError(
                f"{name} is {table.shape} like target, which may mean a key for each value or several columns. "
                "For the first, flatten all the arrays. For the second, pass a dict of columns."
            )
        value, several = table[:, 0], list(table.T) if table.shape[1] > 1 else None
    columns = [_array(each, name) for each in ([value] if several is None else several)]
    shapes = [column.shape for column in columns]
    if not shapes or any(shape not in ((), (samples,)) for shape in shapes):
        raise ValueError(
            f"The batch has {samples} samples on its first axis, but {name} is {' and '.join(map(str, shapes)) or {}}. "
            "Give one key for each sample, or a single key for them all."
        )
    return [column if column.ndim else np.broadcast_to(column, samples) for column in columns], several is not None


def _columns_of_nested(value: Any, name: str, samples: int) -> Any:
    if not all(_is_column(each) and len(each) == len(value[0]) for each in value):
        raise ValueError(f"{name} holds lists or tuples of different lengths. Pass a dict of columns of one length.")
    are_rows = len(value) == samples
    if are_rows and len(value[0]) == samples > 1:
        are_rows = isinstance(value, list) and isinstance(value[0], tuple)
        if not are_rows and type(value) is type(value[0]):
            raise ValueError(
                f"{name} is {samples} by {samples}, so it may hold rows or columns. "
                "Pass a dict of columns, or a list with a tuple for each sample."
            )
    return list(zip(*value, strict=True)) if are_rows else value


def _array(column: Any, name: str) -> Array:
    if isinstance(column, list | tuple):  # NumPy would make strings of numbers among strings, and floats of huge ones
        if set(map(type, column)) == {int} and (integers := np.asarray(column)).dtype.kind in "iu":
            return integers
        return np.fromiter(column, object, len(column))
    if isinstance(column, np.ma.MaskedArray):
        return np.array(column.tolist(), object)
    if isinstance(column, np.ndarray) or not hasattr(column, "__dlpack__"):
        array = np.asarray(column)
        is_nullable = array.dtype.kind == "f" and not isinstance(getattr(column, "dtype", array.dtype), np.dtype)
        return np.asarray(column, object) if is_nullable else array  # pandas' integers, which floats would round
    array = as_array(column, name)
    return widen(array) if array.dtype == BFLOAT16 else array


def _coded(column: Array, most: float = MOST_SLICES) -> Coded:
    found: Any
    if (marks := _marks_of_small_integers(column)) is not None:
        found = np.flatnonzero(marks != 0)  # NumPy searches booleans far more quickly
        codes = column if len(found) > found[-1] else (np.cumsum(marks, dtype=np.int64) - 1).take(column)
    elif column.dtype.kind in "iufbMm":
        found, codes = np.unique(column, return_inverse=True)
    else:
        places: dict[Any, int] = {}
        try:
            codes = np.array([places.setdefault(_hashable(item), len(places)) for item in column.tolist()], np.int32)
        except TypeError as error:
            raise TypeError(f"A key is a number or a string ({error}). For several columns, pass a dict.") from error
        found = list(places)
    if len(found) > most:
        raise too_many_slices()
    if column.dtype.kind in "iub":
        return Coded(found.tolist(), codes)
    places = {}
    renumbered = np.array([places.setdefault(_plain(item), len(places)) for item in found], np.int32)
    return Coded(list(places), renumbered[codes])


def _marks_of_small_integers(column: Array) -> Array | None:
    """Which of the numbers from 0 occur, in a tenth of the time of sorting them. None for other keys."""
    if column.dtype.kind not in "iu" or not runtime.sorts_natively():
        return None
    marks = np.zeros(min(len(column), 2**14), np.uint16)
    return marks if runtime.core.certainty.mark_keys(np.require(column, np.int64, ["C", "A"]), marks) else None


def _hashable(item: Any) -> Any:
    """A tensor of one number is hashed by its address, and so is each NaN."""
    if type(item) is str:
        return item
    item = item.item() if getattr(item, "ndim", None) == 0 and not isinstance(item, np.generic) else item
    return None if isinstance(item, float) and math.isnan(item) else item


def _plain(key: Any) -> Key:
    """Fit for a state dict. Missing values are None, and dates and ranges become their text."""
    if isinstance(key, enum.Enum):
        return key.name
    if isinstance(key, bool | np.bool_):
        return bool(key)
    if isinstance(key, numbers.Integral) and not isinstance(key, np.timedelta64):
        return int(key)
    if isinstance(key, float | np.floating):
        return None if math.isnan(key) else float(str(key))  # float32's 0.1 is the key 0.1
    if isinstance(key, tuple):
        return tuple(map(_plain, key))
    if isinstance(key, bytes):
        return key.decode(errors="backslashreplace")
    return None if key is None or (not isinstance(key, str) and str(key) in ("<NA>", "NaT")) else str(key)


def in_order(key: Key) -> Any:
    """Sorts keys of mixed kinds: numbers, strings, tuples, and then the missing one."""
    if isinstance(key, tuple):
        return 2, tuple(map(in_order, key))
    return (3, 0) if key is None else (isinstance(key, str), key)
