"""The states of all parts, and the samples that wait to join them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.certainty.columns import Column, Stacked, joined
from hotloop.certainty.keys import Coded, Key, mixed
from hotloop.states.state import State, merge_all

Arrays = tuple[Any, ...]  # each has a sample on each place of its first axis, or is None
# From the distinct ids of the parts, each sample's place among them, and the samples: columns by their numbers.
Measure = Callable[[Array, Array, Arrays], dict[int, Column]]


@dataclass
class Samples(State):
    count: int = 0


class Table(NamedTuple):
    keys: dict[Key, int]  # each slice's number; the one key of an unsliced table is None
    buckets: int
    samples: Stacked
    columns: dict[int, Column]

    @property
    def size(self) -> int:
        return self.samples.size + sum(each.size for each in self.columns.values())

    def renumbered(self, slices: Array, buckets: Array) -> Table:
        """Each array gives the new number for each old one."""

        def moved(column: Any) -> Any:
            return column._replace(
                ids=slices[column.ids // self.buckets] * self.buckets + buckets[column.ids % self.buckets]
            )

        return self._replace(samples=moved(self.samples), columns={i: moved(each) for i, each in self.columns.items()})


def _numbers(keys: Any, known: dict[Key, int]) -> Array:
    return np.array([known.setdefault(key, len(known)) for key in keys], np.int64)


def _joined(tables: Sequence[Table]) -> Table:
    if len(tables) == 1:
        return tables[0]
    keys, buckets = dict(tables[0].keys), tables[0].buckets
    tables = [tables[0], *(each.renumbered(_numbers(each.keys, keys), np.arange(buckets)) for each in tables[1:])]
    samples: Any = joined([each.samples for each in tables])
    return Table(keys, buckets, samples, {i: joined([each.columns[i] for each in tables]) for i in tables[0].columns})


class Piece(NamedTuple):
    """One batch, not yet measured by part."""

    samples: int
    slices: Coded | None
    bits: Array | None  # 16 of each sample's group; None where they are drawn by its place in the stream
    part_size: int  # the bytes that the states of one part take, without any rows that they keep
    jobs: tuple[tuple[Measure, Arrays], ...]

    @property
    def is_grouped(self) -> bool:
        return self.bits is not None

    @property
    def keys(self) -> list[Key]:
        return self.slices.keys if self.slices else [None]

    @property
    def size(self) -> int:
        held = sum(array.nbytes for _, arrays in self.jobs for array in arrays if array is not None)
        return int(2000 + 16 * self.samples + held)

    def kind(self) -> Any:
        """Pieces of one kind can be measured as one."""
        return tuple((job, *(a is None or (a.dtype, a.shape[1:]) for a in arrays)) for job, arrays in self.jobs)


class Drawing(NamedTuple):
    """How samples without a group get their buckets: by their place in the stream, whatever the batches."""

    buckets: int
    seed: int

    def bits(self, start: int, count: int) -> Array:
        """csrc/certainty/bind.cpp draws the same."""
        numbers = mixed(np.array([self.seed], np.uint64)) + np.arange(
            start // 4, (start + count) // 4 + 1, dtype=np.uint64
        )
        return mixed(numbers).view(np.uint16)[start % 4 :][:count]


def measured(pieces: Sequence[Piece], drawing: Drawing, start: int) -> Table:
    """Of pieces that follow each other in the stream, from the place `start`."""
    keys: dict[Key, int] = {}
    kinds: dict[Any, list[tuple[Piece, Array]]] = {}
    drawn = drawing.bits(start, sum(piece.samples for piece in pieces if not piece.is_grouped))
    for piece in pieces:
        bits, drawn = (drawn[: piece.samples], drawn[piece.samples :]) if piece.bits is None else (piece.bits, drawn)
        ids, slices = np.multiply(bits, drawing.buckets, dtype=np.int64) >> 16, _numbers(piece.keys, keys)
        if piece.slices:
            ids += (slices * drawing.buckets).take(piece.slices.codes)
        kinds.setdefault(piece.kind() if len(pieces) > 1 else None, []).append((piece, ids))
    counts, columns = [], []
    for alike in kinds.values():
        ids, places, count = _distinct(np.concatenate([ids for _, ids in alike], dtype=np.intp))
        counts.append(Stacked(ids, Samples, {"count": count}))
        own: dict[int, Column] = {}
        for jobs in zip(*(piece.jobs for piece, _ in alike), strict=True):
            sides = zip(*(arrays for _, arrays in jobs), strict=True)
            arrays = tuple(each[0] if len(each) == 1 or each[0] is None else np.concatenate(each) for each in sides)
            own |= jobs[0][0](ids, places, arrays)
        columns.append(own)
    return _joined([Table(keys, drawing.buckets, *each) for each in zip(counts, columns, strict=True)])


def _distinct(ids: Array) -> tuple[Array, Array, Array]:
    if ids.max() > 4 * len(ids):
        distinct, places, counts = np.unique(ids, return_inverse=True, return_counts=True)
        return distinct, places, counts
    counts = np.bincount(ids)
    distinct = np.flatnonzero(counts)
    return distinct, ids if len(distinct) == len(counts) else np.cumsum(counts > 0)[ids] - 1, counts[distinct]


class Waiting(NamedTuple):
    """A list that grows at no cost: the newest batch, and those before it."""

    batch: Piece | Table
    earlier: Waiting | None
    size: int
    new_keys: int  # at most

    def in_order(self) -> Iterator[Piece | Table]:
        batches, link = [], self
        while True:
            batches.append(link.batch)
            if link.earlier is None:
                return reversed(batches)
            link = link.earlier


_LEAST_WAIT = 2**22  # bytes. Measuring takes a while for each part, so it pays only for many samples at once.
_MIXED = "Some of these batches came with group= or query=, and some without. Pass it with every batch, or with none."


@dataclass
class Parts(State):
    """Batches wait until they take as much memory as the table does."""

    drawing: Drawing = field(default=Drawing(1, 0))
    start: int = 0  # its first sample's place in the stream
    samples: int = 0
    is_grouped: bool = False
    part_size: int = 0  # the most of any piece
    settled: Table | None = None
    waiting: Waiting | None = None

    @classmethod
    def of(cls, piece: Piece, drawing: Drawing, start: int, may_wait: bool) -> Parts:
        batch = piece if may_wait else measured([piece], drawing, start)
        waiting = Waiting(batch, None, batch.size, 0)
        return cls(drawing, start, piece.samples, piece.is_grouped, piece.part_size, None, waiting)

    @cached_property
    def table(self) -> Table | None:
        if self.waiting is None:
            return self.settled
        tables, pieces = [self.settled] if self.settled else [], []
        start = self.start + sum(int(each.samples.fields["count"].sum()) for each in tables)
        for batch in (*self.waiting.in_order(), None):
            if isinstance(batch, Piece):
                pieces.append(batch)
                continue
            for table in filter(None, [measured(pieces, self.drawing, start) if pieces else None, batch]):
                tables.append(table)
                start += int(table.samples.fields["count"].sum())
            pieces = []
        return _joined(tables)

    @property
    def most_keys(self) -> int:
        return (len(self.settled.keys) if self.settled else 0) + (self.waiting.new_keys if self.waiting else 0)

    def without_waiting(self) -> Parts:
        return Parts(self.drawing, self.start, self.samples, self.is_grouped, self.part_size, self.table)

    def merged(self, other: Parts) -> Parts:
        if not other.samples:
            return self
        if self.samples and self.is_grouped != other.is_grouped:
            raise ValueError(_MIXED)
        follows = other.start == self.start + self.samples or not self.samples
        is_batch = other.settled is None and other.waiting and not other.waiting.earlier
        if follows and is_batch:
            batch: Any = other.waiting and other.waiting.batch
        else:
            batch = other.table if follows or self.is_grouped else self._shuffled(other.table)
        ours = self.without_waiting() if "table" in vars(self) else self  # a read has done the work
        known, before = ours.settled.keys if ours.settled else {}, ours.waiting
        size, new_keys = batch.size, sum(key not in known for key in batch.keys)
        waiting = Waiting(batch, before, size + (before.size if before else 0), new_keys + ours.most_keys - len(known))
        first = self if self.samples else other
        samples, part_size = self.samples + other.samples, max(self.part_size, other.part_size)
        both = Parts(first.drawing, first.start, samples, other.is_grouped, part_size, ours.settled, waiting)
        is_due = waiting.size > max(_LEAST_WAIT, ours.settled.size if ours.settled else 0)
        return both.without_waiting() if is_due else both

    def _shuffled(self, theirs: Any) -> Any:
        """Another process may have drawn the same buckets for the same places, which would tie its samples to ours."""
        buckets = np.arange(theirs.buckets, dtype=np.uint64)
        order = np.argsort(mixed(buckets + np.uint64(self.samples * theirs.buckets % 2**64)))
        return theirs.renumbered(np.arange(len(theirs.keys)), order)


class Part(NamedTuple):
    id: int
    samples: int
    states: list[State]  # one for each column


def parts_of(table: Table) -> Iterator[Part]:
    """By rising id."""
    columns = [table.columns[i] for i in sorted(table.columns)]
    states = [dict(zip(each.ids.tolist(), each.states, strict=True)) for each in columns]
    for part, count in sorted(zip(table.samples.ids.tolist(), table.samples.fields["count"].tolist(), strict=True)):
        yield Part(part, count, [each[part] for each in states])


def by_slice(table: Table) -> dict[Key, list[Part]]:
    keys, found = list(table.keys), dict[Key, list[Part]]()
    for part in parts_of(table):
        found.setdefault(keys[part.id // table.buckets], []).append(part)
    return found


def by_bucket(table: Table) -> list[Part]:
    """With the slices merged."""
    found: dict[int, list[Part]] = {}
    for part in parts_of(table):
        found.setdefault(part.id % table.buckets, []).append(part)
    columns = {bucket: zip(*(part.states for part in own), strict=True) for bucket, own in found.items()}
    return [Part(i, sum(part.samples for part in found[i]), list(map(merge_all, columns[i]))) for i in sorted(found)]
