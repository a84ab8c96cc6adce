"""Reads sequences of tags, given as strings, as ids or as class scores."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.arrays import as_array
from hotloop.batches.dtypes import BFLOAT16, Array, is_float, widen
from hotloop.batches.texts import is_list, one_weight_each


class Tags(NamedTuple):
    """The tokens of all sequences, one after another."""

    lengths: list[int]
    ids: Array
    names: list[str] | None = None  # of the ids, if the tags came as strings
    columns: int = 0  # if they came as class scores
    is_nan: Array | None = None


class Tagged(NamedTuple):
    preds: Tags
    target: Tags
    weight: Array | None


def read_tagged(preds: Any, target: Any, weight: Any) -> Tagged | None:
    preds, target = _tags(preds, "preds"), _tags(target, "target")
    if len(preds.lengths) != len(target.lengths):
        raise ValueError(f"preds has {len(preds.lengths)} sequences and target has {len(target.lengths)}. Pair them.")
    for index, (ours, theirs) in enumerate(zip(preds.lengths, target.lengths, strict=True)):
        if ours != theirs:
            raise ValueError(f"Sequence {index} has {ours} tokens in preds and {theirs} in target. Give each a tag.")
    weight = one_weight_each(weight, len(target.lengths), "sequence")
    return Tagged(preds, target, weight) if target.lengths else None


def _tags(value: Any, name: str) -> Tags:
    if hasattr(value, "dtype") and value.ndim > 1 and getattr(value.dtype, "kind", "") not in tuple("OUT"):
        array = as_array(value, name)
        return _of_numbers(array, [array.shape[1]] * len(array), name, axes=2)
    rows = list(value) if is_list(value) else [value]
    if not all(map(is_list, rows)):
        raise TypeError(
            f"{name} must be a list of sequences of tags, or an array of (sequences, tokens); got {value!r:.60}. "
            f"For one sequence, pass [{name}]."
        )
    lengths, filled = list(map(len, rows)), [row for row in rows if len(row)]
    if filled and not isinstance(next(iter(filled[0])), str):
        parts = [_of_numbers(as_array(row, name), [], name, axes=1) for row in filled]
        if len({part.columns for part in parts}) > 1:
            raise ValueError(f"The sequences of {name} differ in their number of classes. Give all the same.")
        is_nan = np.concatenate([part.is_nan for part in parts]) if parts[0].columns else None
        return Tags(lengths, np.concatenate([part.ids for part in parts]), None, parts[0].columns, is_nan)
    tokens = list(itertools.chain.from_iterable(filled))
    if not all(issubclass(kind, str) for kind in set(map(type, tokens))):
        raise TypeError(f"{name} mixes strings with other values. Give every tag as a string, or every tag as an id.")
    ids = {tag: index for index, tag in enumerate(dict.fromkeys(tokens))}
    return Tags(lengths, np.fromiter(map(ids.__getitem__, tokens), np.int64, len(tokens)), list(ids))


def _of_numbers(array: Array, lengths: list[int], name: str, axes: int) -> Tags:
    """`axes` is how many ids would have."""
    if array.ndim == axes and not (is_float(array) and array.size):
        return Tags(lengths, array.astype(np.int64).ravel())
    if name == "preds" and array.ndim == axes + 1 and is_float(array) and array.shape[-1]:
        scores = widen(array) if array.dtype == BFLOAT16 else array
        ids = scores.argmax(axis=-1)  # which stops at a NaN
        is_nan = np.isnan(np.take_along_axis(scores, ids[..., None], axis=-1))
        return Tags(lengths, ids.ravel(), None, array.shape[-1], is_nan.ravel())
    raise ValueError(
        f"{name} holds {array.dtype} of {array.shape}. Pass integer ids of (sequences, tokens), or as preds also "
        "float scores of (sequences, tokens, classes)."
    )
