"""Measures a batch twice over: whole, as the plain metric would, and by part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.certainty import keys, terms
from hotloop.certainty.accumulators import Scheme, too_large
from hotloop.certainty.columns import Column, Listed, by_part, size_of
from hotloop.certainty.entries import Entries
from hotloop.certainty.samples import in_runs, length_of, picked, readable
from hotloop.certainty.table import Arrays, Measure, Parts, Piece
from hotloop.certainty.terms import FromTerms
from hotloop.feed import Feed
from hotloop.metrics.base import Stream
from hotloop.states.accumulator import Accumulator
from hotloop.states.plan import ArrayInput
from hotloop.states.state import State, merge_all
from hotloop.states.statistic import Request

_MOST_COPIED_BYTES = 2**21  # of a batch that waits


class _Everything(set[str]):
    def __contains__(self, doubt: object) -> bool:
        return True


def _silent_feed(requests: Sequence[Request]) -> Feed:
    """The whole batch has been examined for second readings. A few rows of it would only raise false doubts."""
    return Feed([Accumulator(replace(each, warned=_Everything())) for each in requests])


@dataclass(frozen=True)
class _FromSamples:
    """Gives each part's samples to the metric, which so can be any."""

    columns: tuple[int, ...]
    feed: Feed
    keywords: tuple[str, ...]  # the names of the arrays after preds, target and weight

    def __call__(self, ids: Array, places: Array, arrays: Arrays) -> dict[int, Column]:
        states = []
        for own in by_part(places)[1]:
            runs = [self.measure([picked(each, run) for each in arrays]) for run in in_runs(own, arrays)]
            states.append(runs[0] if len(runs) == 1 else [merge_all(each) for each in zip(*runs, strict=True)])
        return {i: Listed.of(ids, list(each)) for i, each in zip(self.columns, zip(*states, strict=True), strict=True)}

    def measure(self, arrays: Sequence[Any]) -> list[State]:
        return self.feed.take(tuple(arrays[:3]), dict(zip(self.keywords, arrays[3:], strict=True)), False, True)


@dataclass(frozen=True, eq=False)
class _AsOne:
    """A batch that is one sample."""

    states: dict[int, State]

    def __call__(self, ids: Array, places: Array, arrays: Arrays) -> dict[int, Column]:
        return {column: Listed.of(ids, [state]) for column, state in self.states.items()}


class Splitter:
    """The columns of its parts are the metric's accumulators, once for each model."""

    def __init__(self, metric: Stream[Any], scheme: Scheme) -> None:
        self.metric, self.scheme = metric, scheme
        self.requests = [each.request for each in metric._accumulators]
        self.takes_arrays = all(isinstance(each.statistic.input, ArrayInput) for each in self.requests)
        self.plain = self.with_terms = Feed([Accumulator(each) for each in self.requests])
        self.listings = {i: found for i, each in enumerate(self.requests) if (found := terms.request_for(each))}
        if self.listings and self.plain.cpu:
            listings = [replace(each, warned=_Everything()) for each in self.listings.values()]
            self.with_terms = Feed([Accumulator(each) for each in (*self.requests, *listings)])
        self.column_names: dict[str, list[Any]] = {}
        self.feeds: dict[tuple[int, ...], Feed] = {}
        self.tried: set[Any] = set()  # the kinds of batch that are known to add up over their first axis

    def measure(
        self, preds: Sequence[Any], target: Any, weight: Any, keywords: Mapping[str, Any], is_first: bool
    ) -> tuple[list[State], Piece | None]:
        """`preds` has an entry for each model."""
        keywords, scheme = {name: each for name, each in keywords.items() if each is not None}, self.scheme
        by = keywords.pop("by", None) if scheme.is_sliced else None
        group = keywords.pop("group", None) if scheme.drawing.buckets > 1 else None
        by, group = self._as_before(by, "by", is_first), self._as_before(group, "group", is_first)
        if scheme.is_sliced and by is None:
            raise TypeError("BySlice needs a key for each sample: update(preds, target, by=keys).")
        shared = [readable(each, scheme.name, self.takes_arrays) for each in (target, weight, *keywords.values())]
        batches = [(readable(each, scheme.name, self.takes_arrays), *shared) for each in preds]
        if len(lengths := {length_of(arrays[0]) for arrays in batches}) > 1:
            counts = " and ".join(str(each or 1) for each in lengths)
            raise ValueError(f"Paired takes both models' predictions for the same samples, but got {counts} of them.")
        wholes, jobs = [], []
        for model, arrays in enumerate(batches):
            own, own_jobs = self._of_one_model(model * len(self.requests), arrays, tuple(keywords))
            wholes += own
            jobs += own_jobs
        samples, target = self._samples_in(batches[0]), shared[0]
        if not samples:
            return wholes, None
        part_size = sum(size_of(each) for each in wholes if not each.keeps_rows)
        slices = None if by is None else keys.slices_of(by, samples, target)
        if error := too_large(scheme, len(slices.keys) if slices else 1, samples, part_size):
            raise error
        bits = self._bits_of(group, keywords.get("query"), samples, target)
        return wholes, Piece(samples, slices, bits, part_size, tuple(jobs))

    def parts_of(self, piece: Piece | None, start: int) -> Parts:
        """`start` is the piece's place in the stream."""
        if piece is None:
            return Parts()
        if may_wait := all(self._may_wait(*job) for job in piece.jobs):  # the caller may overwrite its arrays by then
            jobs = tuple((job, arrays if isinstance(job, FromTerms) else _copies(arrays)) for job, arrays in piece.jobs)
            slices = piece.slices and piece.slices._replace(codes=piece.slices.codes.astype(np.int32))
            piece = piece._replace(jobs=jobs, slices=slices)
        return Parts.of(piece, self.scheme.drawing, start, may_wait)

    def _as_before(self, columns: Any, name: str, is_first: bool) -> Any:
        """Named columns in the order of the stream's first batch, since a key holds only their values."""
        names = list(getattr(columns, "columns", columns if isinstance(columns, Mapping) else ()))
        if is_first or name not in self.column_names:
            self.column_names[name] = names
        before = self.column_names[name]
        if names and before and set(names) != set(before):
            raise ValueError(f"{name} had the columns {before}, and now has {names}. Keep them the same.")
        return {each: columns[each] for each in before} if names and before else columns

    def _samples_in(self, arrays: Arrays) -> int:
        lengths = [length_of(each) for each in arrays[: 1 + self.plain.takes_target]]
        return 1 if None in lengths else lengths[-1] or 0

    def _bits_of(self, group: Any, query: Any, samples: int, target: Any) -> Array | None:
        if self.scheme.drawing.buckets == 1 or (group is None and query is None):
            return None
        given = {"query": query, "group": group}
        *queries, units = (keys.hashes_of(ids, name, samples, target) for name, ids in given.items() if ids is not None)
        if queries and len(np.unique(queries[0])) != len(np.unique(keys.mixed(queries[0]) + units)):
            raise ValueError(
                "The rows of one query have different groups. Give each query one group, or pass no group=."
            )
        return (units >> np.uint64(48)).astype(np.uint16)

    def _of_one_model(
        self, first: int, arrays: Arrays, keywords: tuple[str, ...]
    ) -> tuple[list[State], list[tuple[Measure, Arrays]]]:
        """`first` is the number of the model's first column."""
        has_rows = getattr(arrays[1], "ndim", 1) == 1 and getattr(arrays[2], "ndim", 1) == 1
        feed, count = self.with_terms if has_rows else self.plain, len(self.requests)
        states: Any = feed.take(arrays[:3], dict(zip(keywords, arrays[3:], strict=True)), adds=False, reports=True)
        wholes, samples = states[:count], self._samples_in(arrays)
        if samples:
            self._check_first_axis(arrays)
        if samples <= 1:
            return wholes, [(_AsOne(dict(enumerate(wholes, first))), ())]
        jobs: list[tuple[Measure, Arrays]] = []
        rest = list(range(count))
        for place, listed in zip(self.listings, states[count:], strict=False):
            if listed.rows == samples and not getattr(wholes[place], "nan_rows", 0):
                seen = (len(getattr(wholes[place], name, ())) for name in ("counts", "weighted"))
                classes = max(*seen, 1)
                job = FromTerms(first + place, self.requests[place].statistic, classes, arrays[2] is not None)
                jobs.append((job, terms.arrays_of(listed, arrays[2])))
                rest.remove(place)
        if rest:
            self._check_that_it_adds_up(arrays, keywords, wholes)
            jobs.append((_FromSamples(tuple(first + i for i in rest), self._feed_for(rest), keywords), arrays))
        return wholes, jobs

    def _feed_for(self, places: Sequence[int]) -> Feed:
        if (key := tuple(places)) not in self.feeds:
            self.feeds[key] = _silent_feed([self.requests[place] for place in places])
        return self.feeds[key]

    def _may_wait(self, job: Measure, arrays: Arrays) -> bool:
        if not isinstance(job, _FromSamples):
            return isinstance(job, FromTerms)
        given = [each for each in arrays if each is not None]
        are_arrays = self.takes_arrays and all(isinstance(each, np.ndarray) for each in given)
        return are_arrays and sum(each.nbytes for each in given) <= _MOST_COPIED_BYTES

    def _check_first_axis(self, arrays: Arrays) -> None:
        axes = getattr(arrays[0], "ndim", 0)
        has_class_axis = axes > getattr(arrays[1], "ndim", axes) > 0
        for request in self.requests:
            are_vectors = "task" not in request.settings and "axis" in request.settings
            keeps_axis = axes > 1 and ("axis" in request.settings) and (request.task or has_class_axis)
            if (are_vectors or keeps_axis) and axes and request.axis % axes == 0:
                raise ValueError(
                    f"{self.scheme.name} takes samples along the first axis, but that of preds {arrays[0].shape} is "
                    f"{request.metric}'s axis={request.axis}. Put an axis of samples first."
                )

    def _check_that_it_adds_up(self, arrays: Arrays, keywords: tuple[str, ...], wholes: list[State]) -> None:
        """Tries the first batch of each kind in two halves. A user's own sums or a new family could fail that."""
        kind = keywords, *(getattr(each, "ndim", type(each)) for each in arrays)
        if self.takes_arrays or kind in self.tried:
            return
        measure = _FromSamples((), self._feed_for(range(len(wholes))), keywords).measure
        halves = np.array_split(np.arange(self._samples_in(arrays)), 2)
        try:
            parts = [measure([picked(each, half) for each in arrays]) for half in halves]
            merged = [first.merged(second) for first, second in zip(*parts, strict=True)]
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(self._does_not_add_up()) from error
        with np.errstate(all="ignore"):
            entries = Entries(self.metric._value(wholes))
            if not np.allclose(entries.values, entries.of(self.metric._value(merged)), 1e-5, 1e-9, equal_nan=True):
                raise ValueError(self._does_not_add_up())
        self.tried.add(kind)

    def _does_not_add_up(self) -> str:
        return (
            f"{self.scheme.name} cuts a batch along its first axis, but the two halves of this one do not add up to "
            f"the whole in {self.metric!r}. Put an axis of samples first, even for one sample. In a CustomMetric, "
            "return sums over samples, and no means or counts of batches."
        )


def _copies(arrays: Arrays) -> Arrays:
    return tuple(None if each is None else np.array(each) for each in arrays)
