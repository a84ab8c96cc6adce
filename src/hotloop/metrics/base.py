"""The verbs that every metric and every set has."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from hotloop.caller import warn
from hotloop.feed import Feed
from hotloop.metrics.eager import eager
from hotloop.metrics.flat import flattened, labelled
from hotloop.metrics.mistakes import warn_if_swapped
from hotloop.metrics.one_rank import warn_if_one_of_several
from hotloop.states import storage
from hotloop.states.accumulator import Accumulator, add_to_all, forget_bad_batches, replace_all, states_of
from hotloop.states.state import State
from hotloop.states.statistic import Request, Statistic

Value = TypeVar("Value", covariant=True)
Self = TypeVar("Self", bound="Stream[Any]")


def checked_prefix(prefix: object) -> str:
    if not isinstance(prefix, str | None):
        raise TypeError(f"prefix must be a string, such as 'val/'; got {prefix!r}.")
    return prefix or ""


class Stream(ABC, Generic[Value]):
    """Accumulators that take the same batches: one for a metric, several for a set."""

    _is_local = False

    def _connect(self, accumulators: Sequence[Accumulator]) -> None:
        self._accumulators, self._feed = accumulators, Feed(accumulators)
        self._add_if_planned = self._feed.add_if_planned

    def update(self, preds: Any = None, target: Any = None, *unnamed: Any, weight: Any = None, **more: Any) -> None:
        """Add a batch. Bad input raises ValueError or TypeError, and adds nothing.

        On a GPU this does not wait, so a bad value is raised by `compute`.
        """
        add = self._add_if_planned  # Python would take longer to look it up as a method
        if more or unnamed or not add(preds, target, weight):
            self._convert_and_add((preds, target, weight, *unnamed), more)

    @eager
    def _convert_and_add(self, arrays: tuple[Any, ...], more: Mapping[str, Any]) -> None:
        self._feed.take(arrays, more, adds=True, reports=False)

    @eager
    def __call__(self, preds: Any = None, target: Any = None, *unnamed: Any, weight: Any = None, **more: Any) -> Value:
        """Add a batch, and return that batch's own value."""
        warn_if_swapped(self._accumulators[0].request)
        return self._report(self._feed.take((preds, target, weight, *unnamed), more, adds=True, reports=True))

    if not TYPE_CHECKING:  # mypy would take it for the name of the class

        @cached_property
        def __name__(self) -> str:
            """For libraries that take a metric for a function. It can be set."""
            return type(self).__name__

    @eager
    def compute(self) -> Value:
        """The value over everything added since the last reset, or NaN where there is none. Changes nothing."""
        self._warn_if_one_rank()
        return self._report(states_of(self._accumulators))

    def _warn_if_one_rank(self) -> None:
        """An override of `compute` that does not reach ours calls this."""
        if not self._is_local:
            warn_if_one_of_several(self._accumulators[0].request)

    def local(self: Self) -> Self:
        """Say that this process's own value is wanted, so that `compute` does not warn in a job with several ranks.

        Returns self.
        """
        self._is_local = True
        return self

    @eager
    def compute_flat(self, *, prefix: str = "") -> dict[str, float]:
        """`compute()` as one dict of floats, for json or a logger, with keys such as "F1/cat" after `prefix`.

        >>> from hotloop import Recall
        >>> recall = Recall(average=None)
        >>> recall.update([0, 2, 2], [0, 1, 2])
        >>> recall.compute_flat(prefix="val/")
        {'val/Recall/0': 1.0, 'val/Recall/1': 0.0, 'val/Recall/2': 1.0}
        """
        return self._flat(self.compute(), checked_prefix(prefix))

    def _flat(self, value: Any, prefix: str = "") -> dict[str, float]:
        """Any value of this stream, such as one batch's, as `compute_flat` would give it."""
        tree, title = self._labelled(value), self._title()
        return flattened(tree if title is None else {title: tree}, prefix)

    def _inner(self) -> Stream[Any] | None:
        """The stream that this one wraps, whose name and class names then go into flat keys."""
        return None

    def _labelled(self, value: Any) -> Any:
        """A value as dicts within dicts. A wrapper that adds a level overrides this, and asks `_inner` for the rest."""
        inner = self._inner()
        return labelled(value, self._entry_names()) if inner is None else inner._labelled(value)

    def _entry_names(self) -> Sequence[str] | None:
        """For a result that is an array, the names of the places along an axis, where it has any."""
        return None

    def _title(self) -> str | None:
        """How its flat keys begin when it stands alone. A set has none, since its members have names."""
        name: str = vars(self).get("__name__", type(self).__name__)
        inner = self._inner()
        return name if inner is None or name != type(self).__name__ else inner._title()

    @eager
    def clone(self: Self) -> Self:
        """A copy that shares nothing with this one, and holds what it has seen so far."""
        return copy.deepcopy(self)

    @eager
    def reset(self) -> None:
        """Forget every batch."""
        replace_all(self._accumulators, None)

    @eager
    def forget_bad_batches(self) -> None:
        """Stop raising for the batches with bad values that a GPU has left out. The others stay. Waits."""
        forget_bad_batches(self._accumulators)

    @eager
    def merge(self: Self, other: Self) -> Self:
        """Add what `other` has seen, and return self. Both must have the same settings."""
        add_to_all(self._accumulators, states_of(self._counterparts(other)))
        return self

    @eager
    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, in plain Python values."""
        return self._stored(states_of(self._accumulators), compact=False)

    @eager
    def _to_pickle(self) -> dict[str, Any]:
        return self._stored(states_of(self._accumulators), compact=True)

    @eager
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Replace the state with a stored one. It must come from the same metric with the same settings."""
        replace_all(self._accumulators, self._states_to_load(state_dict))

    @abstractmethod
    def _stored(self, states: Sequence[Any], compact: bool) -> dict[str, Any]: ...

    @abstractmethod
    def _value(self, states: Sequence[Any]) -> Value: ...

    def _counterparts(self, other: Any) -> list[Accumulator]:
        """Those of `other`, in the order of ours. Raises if it is not like self."""
        if type(other) is not type(self):
            raise TypeError(f"Cannot merge {type(other).__name__} into {type(self).__name__}. Merge like with like.")
        return list(other._accumulators)

    @abstractmethod
    def _states_to_load(self, state_dict: object) -> list[State]: ...

    def _report(self, states: Sequence[State]) -> Value:
        nan_rows = 0
        for state in states:  # a generator would add a tenth to the time of a call
            if (own := getattr(state, "nan_rows", 0)) > nan_rows:
                nan_rows = own
        if nan_rows:
            rows = "row" if nan_rows == 1 else "rows"
            message = f"{nan_rows} {rows} of preds held NaN. That counts as wrong, and makes an area under a curve NaN."
            warn(message, RuntimeWarning)
        return self._value(states)

    def _pickled(self, *rebuilt: str, **more: Any) -> dict[str, Any]:
        """The state, and every attribute but those that `__setstate__` makes anew."""
        rebuilt += "_accumulators", "_feed", "_add_if_planned"
        own = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return {**self._to_pickle(), **more, "attributes": own}


class Metric(Stream[Value]):
    """The type of every metric. `settings` holds the options that it was made with."""

    higher_is_better: ClassVar[bool | None] = None  # None where neither direction is
    _bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)  # of its values, and so of their intervals
    _jumps: ClassVar[bool] = False  # with single samples, as a threshold does, which the jackknife would misjudge
    _statistic: ClassVar[Statistic]  # or override `_request`

    @eager
    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self._connect([Accumulator(self._request())])

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    def transform(self, value: Any) -> Any:
        """Applied to every value that the metric reports. Override it to make a new metric out of this one."""
        return value

    def _request(self) -> Request:
        return self._ask(self._statistic)

    @abstractmethod
    def _formula(self, state: Any) -> Value: ...

    def _ask(self, statistic: Statistic, **more: Any) -> Request:
        return statistic.request(type(self).__name__, self._settings | more)

    def _value(self, states: Sequence[Any]) -> Value:
        value: Value = self.transform(self._formula(states[0]))
        return value

    def _stored(self, states: Sequence[Any], compact: bool) -> dict[str, Any]:
        return storage.envelope(type(self).__name__, settings=self.settings, state=states[0].to_plain(compact))

    def _suits(self, state: Any) -> bool:
        """Whether a stored state's tables have sizes that the settings allow."""
        return True

    def _counterparts(self, other: Any) -> list[Accumulator]:
        theirs = super()._counterparts(other)
        self._check_settings(other._settings, "merge")
        return theirs

    def _states_to_load(self, state_dict: object) -> list[State]:
        stored = storage.open_envelope(state_dict, type(self).__name__, {"settings", "state"})
        self._check_settings(stored["settings"], "load")
        state = self._accumulators[0].empty.from_plain(stored["state"])
        if not self._suits(state):
            raise storage.damaged(f"its tables do not fit {self!r}")
        return [state]

    def _check_settings(self, theirs: Mapping[str, Any], verb: str) -> None:
        for name in (*self._settings, *theirs):
            mine, other = self._settings.get(name, "unset"), theirs.get(name, "unset")
            if not isinstance(other, str | int | float | list | None) or mine != other:
                raise ValueError(
                    f"Cannot {verb} a state with {name}={other!r} into {type(self).__name__} with {name}={mine!r}. "
                    "Make both with the same settings."
                )

    def __getstate__(self) -> dict[str, Any]:
        return self._pickled("_settings")

    def __setstate__(self, stored: dict[str, Any]) -> None:
        storage.open_envelope(stored, type(self).__name__, {"settings", "state", "attributes"})
        vars(self).update(stored["attributes"])
        Metric.__init__(self, **stored["settings"])
        self.load_state_dict(stored)

    def __repr__(self) -> str:
        inits = [vars(kind)["__init__"] for kind in reversed(type(self).__mro__[:-1]) if "__init__" in vars(kind)]
        defaults = {name: value for init in inits for name, value in (init.__kwdefaults__ or {}).items()}
        changed = [f"{name}={value!r}" for name, value in self._settings.items() if value != defaults.get(name, ...)]
        return f"{type(self).__name__}({', '.join(changed)})"
