"""Tables that batches of terms are added to in place. A new table for each batch would cost more than reading it."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from hotloop.backends import runtime
from hotloop.certainty.columns import Column, Stacked
from hotloop.certainty.keys import Key
from hotloop.certainty.table import Drawing, Parts, Piece, Samples, Table
from hotloop.certainty.terms import FromTerms
from hotloop.states.accumulator import Step
from hotloop.states.state import State


class Counter(State):
    """The one state that changes. It follows the `Parts` in its accumulator, and is read and changed under the lock."""

    def __init__(self, like: Piece, drawing: Drawing, slices: int) -> None:
        self.jobs: list[Any] = [job for job, _ in like.jobs]
        self.drawing, self.slices, self.is_grouped, self.part_size = drawing, slices, like.is_grouped, like.part_size
        self.keys: dict[Key, int] = {}
        self.samples, self.counts = 0, np.zeros(slices * drawing.buckets, np.int64)
        self.tables = [job.table(len(self.counts)) for job in self.jobs]

    def takes(self, piece: Piece, new_keys: int) -> bool:
        has_room = len(self.keys) + new_keys <= self.slices and self.samples + piece.samples < 2**31
        jobs = [job for job, _ in piece.jobs]
        fits = len(jobs) == len(self.jobs) and all(map(FromTerms.has_room_for, self.jobs, jobs))
        return has_room and fits and piece.is_grouped == self.is_grouped

    def adding(self, piece: Piece, start: int) -> list[Step]:
        """`start` is the piece's place in the stream."""
        new = dict.fromkeys(key for key in piece.keys if key not in self.keys)
        numbers = {key: number for number, key in enumerate(new, len(self.keys))}
        slices = np.array([numbers[key] if key in new else self.keys[key] for key in piece.keys], np.int64)
        codes = np.require(piece.slices.codes, np.int64, ["C", "A"]) if piece.slices else None
        columns = [(*arrays[:2], table) for (_, arrays), table in zip(piece.jobs, self.tables, strict=True)]
        weight, add = piece.jobs[0][1][2], runtime.core.certainty.add_terms
        return [
            partial(add, self.counts, codes, slices, piece.bits, weight, columns, *self.drawing, start),
            partial(self.keys.update, numbers),
            partial(setattr, self, "samples", self.samples + piece.samples),
        ]

    def as_parts(self, start: int) -> Parts:
        ids = np.flatnonzero(self.counts)
        pairs: list[tuple[FromTerms, Any]] = list(zip(self.jobs, self.tables, strict=True))
        columns: dict[int, Column] = {job.column: job.stacked(ids, table[ids]) for job, table in pairs}
        table = Table(
            dict(self.keys), self.drawing.buckets, Stacked(ids, Samples, {"count": self.counts[ids]}), columns
        )
        return Parts(self.drawing, start, self.samples, self.is_grouped, self.part_size, table)
