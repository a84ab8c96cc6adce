"""Turns labels that are names (strings, pandas categories, Enum members) into the numbers of their classes."""

from __future__ import annotations

import difflib
import numbers
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array

_NAMES = str, bytes, Enum


class ClassNumbers(dict[Any, int]):
    """The number of each class by its name. An Enum member is found by its name or its value."""

    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__((name, number) for number, name in enumerate(classes))

    def __missing__(self, label: object) -> int:
        if isinstance(label, Enum):
            for name in label.name, label.value:
                if isinstance(name, str) and name in self:
                    return self[name]
        elif isinstance(label, bytes):
            return self[label.decode(errors="replace")]
        elif isinstance(label, numbers.Integral):  # such as ignore_index among the names
            return int(label)
        raise KeyError(label)

    def of(self, labels: Sequence[Any], argument: str) -> Array:
        try:
            return np.fromiter(map(self.__getitem__, labels), np.int64, len(labels))
        except KeyError as error:
            raise self._unknown(error.args[0], argument) from None
        except TypeError:
            raise TypeError(f"{argument} must have one name for each row, in lists of equal length.") from None

    def _unknown(self, label: object, argument: str) -> ValueError:
        remedy = "Add it to classes=, or drop its rows."
        if not isinstance(label, _NAMES):
            remedy = "Drop the rows with a missing label, or fill it with -100 and pass ignore_index=-100."
        elif close := difflib.get_close_matches(str(label), self, 1):
            remedy = f"Did you mean {close[0]!r}? {remedy}"
        listed = ", ".join(map(repr, list(self)[:10])) + ", ..." * (len(self) > 10)
        return ValueError(f"{argument} holds {label!r}, which is not among the classes {listed}. {remedy}")

    def numbered(self, value: Any, argument: str) -> Any:
        """`value` itself, unless it holds names."""
        categorical = getattr(value, "array", value)
        if hasattr(categorical, "categories") and (categorical.codes >= 0).all():
            # A column's own codes follow its own order of categories, of which some may be unused.
            used = np.flatnonzero(np.bincount(categorical.codes))
            table = np.zeros(len(categorical.categories), np.int64)
            table[used] = self.of(categorical.categories[used].tolist(), argument)
            return table[categorical.codes]
        if (array := _as_objects(value)) is None:
            return value
        labels = array.ravel().tolist()
        if labels and not any(issubclass(kind, _NAMES) for kind in set(map(type, labels))):
            return value
        return self.of(labels, argument).reshape(array.shape)


def _as_objects(value: Any) -> Array | None:
    """None for what can hold only numbers."""
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "OSTU" else None
    if hasattr(value, "__dlpack__") or hasattr(value, "to_dlpack_for_read"):
        return None
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, _NAMES) or (first is not value and isinstance(first, int)):
        return np.array(value, object)  # NumPy would make the members of an IntEnum numbers, and -100 a string
    try:
        return _as_objects(np.asarray(value))
    except (TypeError, ValueError, RuntimeError):  # the conversion to numbers explains it
        return None
