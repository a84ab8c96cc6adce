"""The states of one statistic, for each part that has samples. A part's id is its slice × buckets + its bucket."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.states.classes import ClassCounts
from hotloop.states.histograms import Cells
from hotloop.states.state import State, merge_all, padded

_OBJECT_BYTES = 200


def size_of(value: Any) -> int:
    """About how many bytes a state takes."""
    if isinstance(value, np.ndarray | bytes | str):
        return value.nbytes if isinstance(value, np.ndarray) else len(value)
    if is_dataclass(value):  # notes are work that a state remembers, and come and go
        return _OBJECT_BYTES + sum(size_of(each) for name, each in vars(value).items() if name != "notes")
    inside = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else None
    return 8 if inside is None else sum(map(size_of, inside))


class Listed(NamedTuple):
    """Of any statistic."""

    ids: Array
    states: list[State]
    size: int

    @classmethod
    def of(cls, ids: Array, states: list[State]) -> Listed:
        return cls(ids, states, size_of(states))


class Stacked(NamedTuple):
    """Of a statistic whose fields add up: each field is an array with a row for each part."""

    ids: Array
    kind: type[State]
    fields: dict[str, Array]

    @property
    def size(self) -> int:
        return size_of(self.fields)

    @property
    def states(self) -> list[State]:
        rows = zip(*(each.tolist() if each.ndim == 1 else each for each in self.fields.values()), strict=True)
        return [self.kind(**dict(zip(self.fields, row, strict=True))) for row in rows]


Column = Listed | Stacked


def joined(columns: Sequence[Column]) -> Column:
    """Merges the states of each part, in the order of `columns`."""
    stacked = [each for each in columns if isinstance(each, Stacked)]
    if len(stacked) == len(columns):
        return _added(stacked)
    by_id: dict[int, list[State]] = {}
    for column in columns:
        for part, state in zip(column.ids.tolist(), column.states, strict=True):
            by_id.setdefault(part, []).append(state)
    return Listed.of(np.array(list(by_id), np.int64), [merge_all(states) for states in by_id.values()])


def _added(columns: Sequence[Stacked]) -> Stacked:
    ids = columns[0].ids
    are_alike = all(np.array_equal(each.ids, ids) for each in columns)
    if not are_alike:
        ids = np.unique(np.concatenate([each.ids for each in columns]))
    fields = {}
    for name in dict.fromkeys(name for each in columns for name in each.fields):
        own = [(each.ids, each.fields[name]) for each in columns if name in each.fields]
        total = np.zeros((len(ids), *max(values.shape[1:] for _, values in own)), own[0][1].dtype)
        for their_ids, values in own:  # a table may have more classes in one than in another
            rows = slice(None) if are_alike else np.searchsorted(ids, their_ids)
            total[(rows, *map(slice, values.shape[1:]))] += values
        fields[name] = total
    return Stacked(ids, columns[0].kind, fields)


def by_part(ids: Array) -> tuple[Array, Iterable[Array]]:
    """The distinct ids, and the rising places of each."""
    order = np.argsort(ids, kind="stable")
    starts = np.flatnonzero(np.diff(ids[order], prepend=-1))
    return ids[order[starts]], np.split(order, starts[1:])


def with_all_classes(part: State, whole: State) -> State:
    """So that the result of every slice has a place for each class of the stream, also where labels were predicted."""
    if not isinstance(part, ClassCounts | Cells) or not isinstance(whole, ClassCounts | Cells) or whole.width:
        return part
    size = max(len(whole.counts), len(whole.weighted))
    name = "weighted" if len(part.weighted) else "counts"
    table = getattr(part, name)
    return part if len(table) >= size else replace(part, **{name: padded(table, size)})  # type: ignore[arg-type]
