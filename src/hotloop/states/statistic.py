"""What a statistic is, and how a metric asks for one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from hotloop.batches.layout import Batch, Layout, Options
from hotloop.states.state import State

STATISTICS: dict[str, Statistic] = {}


@dataclass(frozen=True, eq=False)
class Input:
    """The arguments of a family's `update`.

    `read(preds, target, weight, **keywords)` checks them, and returns what the family's statistics measure, or None
    for an empty batch. It runs once for a whole set.
    """

    read: Callable[..., Any]
    takes_target: bool = True
    keywords: tuple[str, ...] = ()
    takes_names: bool = False  # as labels, which the feed numbers by the metrics' `classes`
    width_error: str = "{metric} has seen rows of {known} values, and now gets {new}. Keep the number fixed."

    def measure(self, batch: Any, requests: Sequence[Request]) -> list[State]:
        return [request.statistic.measure(batch, request) for request in requests]


@dataclass(frozen=True, eq=False)
class Statistic:
    """All but the first four fields are for input that is read in rows and columns, as in `states/plan.py`."""

    name: str
    measure: Callable[[Any, Request], State] = field(repr=False)  # the NumPy form, which the back ends must equal
    input: Input
    state: type[State]
    state_by_output: type[State] | None = None  # if it is another
    options: Mapping[str, Any] = field(default_factory=dict)  # how it reads a batch, whatever the metric's settings
    width: Callable[[Layout, Request], int] = lambda layout, request: max(layout.columns, 1) * request.by_output
    width_error: str | None = None  # if not its input's
    check: Callable[[Batch, Layout, Request], None] | None = None  # raises if its tables could not hold the batch
    label_limit: Callable[[], tuple[int, str]] | None = None  # and why, where a label would set a table's size

    def request(self, metric: str, settings: Mapping[str, Any]) -> Request:
        known = {name: value for name, value in settings.items() if name in _REQUEST_FIELDS}
        known |= {name: tuple(value) for name, value in known.items() if isinstance(value, list)}  # plans are hashed
        return Request(metric=metric, statistic=self, settings=settings, **{**known, **self.options})


@dataclass(frozen=True, kw_only=True)
class Request(Options):
    statistic: Statistic
    k: int = 1
    bins: int | None = None
    settings: Mapping[str, Any] = field(compare=False)  # all of the metric's, for a statistic with options of its own
    warned: set[str] = field(default_factory=set, compare=False)  # the doubts that this metric has voiced, or lacks

    @property
    def state(self) -> type[State]:
        return (self.by_output and self.statistic.state_by_output) or self.statistic.state


_REQUEST_FIELDS = {each.name for each in fields(Request)} - {"metric", "statistic", "settings"}


def statistic(input: Input, state: type[State], **more: Any) -> Callable[[Callable[..., State]], Statistic]:
    """Makes a statistic of its NumPy form, and names it after that function. Takes `Statistic`'s fields and options."""

    def define(measure: Callable[..., State]) -> Statistic:
        name, options = measure.__name__, {key: value for key, value in more.items() if key in _REQUEST_FIELDS}
        if name in STATISTICS and STATISTICS[name].measure.__module__ != measure.__module__:
            raise ValueError(f"There already is a statistic named {name!r}. Give the function another name.")
        own = {key: value for key, value in more.items() if key not in options}
        STATISTICS[name] = Statistic(name, measure, input, state, options=options, **own)
        return STATISTICS[name]

    return define


def named(names: Iterable[str]) -> frozenset[Statistic]:
    """For the list of what a back end accelerates."""
    if unknown := set(names) - set(STATISTICS):
        raise ValueError(f"There is no statistic named {min(unknown)!r}. Choose from: {', '.join(STATISTICS)}.")
    return frozenset(STATISTICS[name] for name in names)
