"""The statistic behind every retrieval metric: sums over whole queries, and rows of queries that may go on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotloop.batches.dtypes import is_float, widen
from hotloop.caller import warn
from hotloop.retrieval.measures import ANY_GAIN, Ask, judge_matrix, judge_rows
from hotloop.retrieval.reading import Candidates, read_candidates
from hotloop.retrieval.rows import Rows
from hotloop.states import storage
from hotloop.states.state import OfRows, State, within
from hotloop.states.statistic import Input, Request, statistic


@dataclass
class QuerySums(OfRows):
    """Of whole queries, so its fields add up. `rows` counts queries."""

    total: float = 0.0

    def summed(self, request: Request) -> QuerySums:
        return self

    def is_possible(self) -> bool:
        return super().is_possible() and within(self.total, self.rows + self.weight)


@dataclass
class Rankings(State):
    """Rows with one id are one query. But where the very same rows are merged in again, their queries count again."""

    keeps_rows = True

    sums: QuerySums = field(default_factory=QuerySums)
    kept: tuple[Rows, ...] = ()

    @property
    def width(self) -> Any:
        return ("strings" if self.kept[0].names else "integers") if self.kept else 0

    @property
    def nan_rows(self) -> int:
        return self.sums.nan_rows

    def merged(self, other: Rankings) -> Rankings:
        return Rankings(self.sums.merged(other.sums), self.kept + other.kept)

    def summed(self, request: Request) -> QuerySums:
        """As if no query went on in a later batch."""
        sums, times, done = self.sums, Counter(self.kept), 0
        for count in sorted(set(times.values())):
            amount, total = _sums_of([rows for rows in times if times[rows] >= count], _ask_of(request))
            sums, done = sums.merged(QuerySums(0, (count - done) * amount, 0, (count - done) * total)), count
        return sums

    def is_possible(self) -> bool:
        return self.sums.is_possible() and len({rows.names is None for rows in self.kept}) < 2

    def to_plain(self, compact: bool) -> dict[str, Any]:
        times, kept = Counter(self.kept), []
        for count in sorted(set(times.values())):
            rows = Rows.joined([rows for rows in times if times[rows] == count])
            kept.append({"times": count, **rows.to_plain(compact)})
        return {**self.sums.to_plain(compact), "kept": kept}

    @classmethod
    def from_plain(cls, stored: Mapping[str, Any]) -> Rankings:
        sums = dict(stored)
        kept = sums.pop("kept", None)
        state = cls(QuerySums.from_plain(sums), tuple(_stored_rows(kept)))
        if not state.is_possible():
            raise storage.damaged("it has both integers and strings for query ids")
        return state


def _stored_rows(kept: Any) -> Iterator[Rows]:
    if not isinstance(kept, list) or not all(isinstance(each, Mapping) for each in kept):
        raise storage.damaged(f"kept is {kept!r:.60}")
    for stored in map(dict, kept):
        times = stored.pop("times", None)
        if type(times) is not int or not 0 < times < 2**24:
            raise storage.damaged(f"times is {times!r:.60}")
        yield from [Rows.from_plain(stored)] * times


def _ask_of(request: Request) -> Ask:
    return Ask(request.settings["measure"], request.k or 0, request.settings.get("min_relevance") or ANY_GAIN)


def _sums_of(parts: Sequence[Rows], ask: Ask) -> tuple[float, float]:
    """The queries' weight and weighted total. The first member of a set to ask ranks the rows for all."""
    notes, serials = parts[0].notes, [rows.serial for rows in parts]
    noted, sums = notes.get("sums", ((), {}))
    if noted != serials or ask not in sums:
        judged = judge_rows(Rows.joined(parts), [ask, *notes.get("asks", ())])
        amount = float(judged.amounts.sum())
        sums = {each: (amount, float((judged.amounts * values).sum())) for each, values in judged.values.items()}
        notes["sums"] = serials, sums
    found: tuple[float, float] = sums[ask]
    return found


def _of_matrix(batch: Candidates, asks: Sequence[Ask], ignore_index: int | None) -> list[Rankings]:
    amounts, nans, values = judge_matrix(batch.scores, batch.relevance, asks, ignore_index)
    if batch.weight is None:
        rows, weight = int(np.count_nonzero(amounts)), 0.0
    else:
        amounts = amounts * batch.weight
        rows, weight = 0, float(amounts.sum())
    nan_rows = int(np.count_nonzero(nans * amounts))
    return [Rankings(QuerySums(rows, weight, nan_rows, float((amounts * values[ask]).sum()))) for ask in asks]


def _of_rows(batch: Candidates, asks: Sequence[Ask], ignore_index: int | None) -> list[Rankings]:
    rows = Rows.of(batch, ignore_index)
    rows.notes["asks"] = asks
    sums = QuerySums(nan_rows=int(np.count_nonzero(np.isnan(rows.scores))))
    return [Rankings(sums, (rows,) if len(rows.ids) else ())] * len(asks)


def _second_reading(batch: Candidates) -> tuple[str, str] | None:
    if batch.ids is None and batch.scores.shape[1] == 1 < len(batch.scores):
        return "column", (
            f"preds is {batch.scores.shape}, which is read as queries with one candidate each. "
            "If these are flat rows, pass query=ids."
        )
    if not is_float(batch.scores) and is_float(batch.relevance) and (widen(batch.relevance) % 1).any():
        return "order", (
            "preds holds integers and target holds fractions, but the order of the arguments is (scores, relevance). "
            "If they are in that order, pass preds as floats."
        )
    return None


class _RankingInput(Input):
    def measure(self, batch: Candidates, requests: Sequence[Request]) -> list[State]:
        """Members with one `ignore_index` share the ranking of a matrix, and the copy of flat rows."""
        states: dict[int, State] = {}
        for ignore_index in {request.ignore_index for request in requests}:
            asks = {i: _ask_of(each) for i, each in enumerate(requests) if each.ignore_index == ignore_index}
            found = (_of_matrix if batch.ids is None else _of_rows)(batch, list(asks.values()), ignore_index)
            states.update(zip(asks, found, strict=True))
        if (doubt := _second_reading(batch)) and doubt[0] not in requests[0].warned:
            requests[0].warned.add(doubt[0])
            warn(doubt[1], UserWarning)
        return [states[i] for i in range(len(requests))]


RANKINGS = _RankingInput(
    read_candidates,
    keywords=("query",),
    width_error="{metric} has seen query ids that are {known}, and now gets {new}. Keep to one kind.",
)


@statistic(RANKINGS, Rankings)
def rankings(batch: Candidates, request: Request) -> State:
    return RANKINGS.measure(batch, [request])[0]
