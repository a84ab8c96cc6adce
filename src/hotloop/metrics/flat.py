"""Any result as one dict of floats, which is what json, TensorBoard and W&B take."""

from __future__ import annotations

import enum
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

SEPARATOR = "/"  # TensorBoard and W&B group their charts by it


def labelled(value: Any, names: Sequence[str] | None) -> Any:
    """`value` as dicts within dicts, down to single numbers.

    `names` go to an array's first axis if it has their length, and to both axes of a square matrix. Other axes count.
    """
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: labelled(each, names) for key, each in value.items()}
    shape = getattr(value, "shape", None)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return value
    if names is None or shape is None or len(names) != len(value):
        return {place: labelled(each, None if shape else names) for place, each in enumerate(value)}
    if len(set(names)) != len(names):
        raise ValueError(f"Two entries would have the same key, among {list(names)}. Give each a name of its own.")
    if shape == (len(names), len(names)):
        return {name: dict(zip(names, row, strict=True)) for name, row in zip(names, value, strict=True)}
    return {name: labelled(each, None) for name, each in zip(names, value, strict=True)}


def flattened(tree: Any, prefix: str = "") -> dict[str, float]:
    """The numbers of a `labelled` result, each under the keys that lead to it."""
    flat: dict[str, float] = {}
    for path, number in _leaves(tree, ()):
        key = prefix + SEPARATOR.join(map(_text, path))
        if key in flat:
            raise ValueError(f"Two values would have the key {key!r}. Rename a member, a class or a slice.")
        if not isinstance(number, numbers.Real | None):
            raise TypeError(f"A flat dict holds numbers, but {key!r} is {number!r:.60}. Read it from compute().")
        flat[key] = math.nan if number is None else float(number)
    return flat


def _leaves(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if isinstance(tree, dict):
        for key, each in tree.items():
            yield from _leaves(each, (*path, key))
    else:
        yield path, tree


def _text(key: Any) -> str:
    if isinstance(key, tuple):
        return SEPARATOR.join(map(_text, key))
    if isinstance(key, enum.Enum):
        return key.name
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)
