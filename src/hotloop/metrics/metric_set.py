"""Several metrics that read each batch together."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any, TypeVar

from hotloop.metrics.base import Stream, checked_prefix
from hotloop.metrics.eager import eager
from hotloop.metrics.flat import labelled
from hotloop.metrics.mistakes import unknown_option
from hotloop.states import storage
from hotloop.states.accumulator import Accumulator
from hotloop.states.state import State

Set = TypeVar("Set", bound="MetricSet")


class MetricSet(Stream[dict[str, Any]]):
    """Metrics by name; a list is named by class. Members with the same `axis` and `ignore_index` share one pass.

    Members are not copied: each keeps its own state, and can be read on its own. `prefix` goes before the names in
    results, and is no part of the state. A set within a dict gives a dict within the result; a set within a list hands
    over its members, under their prefixed names.

    >>> from hotloop import Accuracy, TopKAccuracy
    >>> MetricSet({"top1": Accuracy(), "top2": TopKAccuracy(k=2)})([[0.5, 0.3, 0.2]], [1])
    {'top1': 0.0, 'top2': 1.0}
    """

    _prefix = ""

    @eager
    def __init__(
        self, metrics: Mapping[str, Stream[Any]] | Iterable[Stream[Any]], *, prefix: str | None = None, **unknown: Any
    ) -> None:
        if unknown:
            raise unknown_option("MetricSet", ["prefix"], (), unknown)
        if prefix is not None:
            self._prefix = checked_prefix(prefix)
        self._members = _named(metrics)
        accumulators = [each for member in self.values() for each in member._accumulators]
        if len({each.request.statistic.input.takes_target for each in accumulators}) > 1:
            raise ValueError("Mean, Sum, Min and Max take no target, so they need a MetricSet of their own.")
        self._connect(accumulators)

    def clone(self: Set, prefix: str | None = None) -> Set:
        """A copy with members of its own, which hold what these have seen so far. `prefix` replaces this set's."""
        twin = super().clone()
        if prefix is not None:
            twin._prefix = checked_prefix(prefix)
        return twin

    def local(self: Set) -> Set:
        for member in self.values():
            member.local()
        return super().local()

    def __getitem__(self, name: str) -> Stream[Any]:
        """A member, by its name with or without the prefix."""
        return self._members[name] if name in self._members else self._by_result_name()[name]

    def _by_result_name(self) -> dict[str, Stream[Any]]:
        return {self._prefix + name: member for name, member in self.items()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def keys(self) -> KeysView[str]:
        return self._members.keys()

    def values(self) -> ValuesView[Stream[Any]]:
        return self._members.values()

    def items(self) -> ItemsView[str, Stream[Any]]:
        return self._members.items()

    def _parted(self, states: Sequence[Any]) -> Iterator[tuple[str, Stream[Any], list[Any]]]:
        rest = iter(states)
        return ((name, member, [next(rest) for _ in member._accumulators]) for name, member in self.items())

    def _value(self, states: Sequence[Any]) -> dict[str, Any]:
        return {self._prefix + name: member._value(own) for name, member, own in self._parted(states)}

    def _labelled(self, value: Any) -> Any:
        if isinstance(value, tuple) and hasattr(value, "_asdict"):  # a wrapper's fields, each a result of this set
            return {field: self._labelled(each) for field, each in value._asdict().items()}
        if not isinstance(value, Mapping):
            return labelled(value, None)
        members = self._by_result_name()
        return {
            name: members[name]._labelled(each) if name in members else labelled(each, None)
            for name, each in value.items()
        }

    def _title(self) -> None:
        return None

    def _stored(self, states: Sequence[Any], compact: bool) -> dict[str, Any]:
        members = {name: member._stored(own, compact) for name, member, own in self._parted(states)}
        return storage.envelope("MetricSet", members=members)

    def _counterparts(self, other: Any) -> list[Accumulator]:
        super()._counterparts(other)
        self._check_names(other, "merge")
        return [each for name, member in self.items() for each in member._counterparts(other[name])]

    def _states_to_load(self, state_dict: object) -> list[State]:
        stored = storage.open_envelope(state_dict, "MetricSet", {"members"})["members"]
        self._check_names(stored, "load")
        return [state for name, member in self.items() for state in member._states_to_load(stored[name])]

    def _check_names(self, names: Iterable[str], verb: str) -> None:
        if set(names) != set(self):
            raise ValueError(f"Cannot {verb} a set of {list(names)} into one of {list(self)}. Build both sets alike.")

    def __getstate__(self) -> dict[str, Any]:
        # The members pickle their states too, but one by one: another thread could update in between.
        return self._pickled("_members", objects=self._members)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        storage.open_envelope(stored, "MetricSet", {"objects", "attributes"})
        vars(self).update(stored["attributes"])
        MetricSet.__init__(self, stored["objects"])
        self.load_state_dict(stored)

    def __repr__(self) -> str:
        prefix = f", prefix={self._prefix!r}" if self._prefix else ""
        return f"{type(self).__name__}({self._members!r}{prefix})"


def _named(metrics: Any) -> dict[str, Stream[Any]]:
    if not isinstance(metrics, Iterable) or isinstance(metrics, str):
        raise TypeError(f"MetricSet takes a dict or a list of metrics; got {metrics!r}.")
    listed = [metrics] if isinstance(metrics, MetricSet) else metrics
    pairs = metrics.items() if isinstance(metrics, Mapping) else [pair for each in listed for pair in _in_a_list(each)]
    members: dict[str, Stream[Any]] = {}
    for name, metric in pairs:
        if not isinstance(name, str) or not isinstance(metric, Stream):
            raise TypeError(f"MetricSet takes names and metrics, like {{'f1': F1()}}; got {name!r}: {metric!r}.")
        if name in members:
            raise ValueError(f"Two members would be named {name!r}. Pass a dict with a name for each.")
        if any(each in member._accumulators for member in members.values() for each in metric._accumulators):
            raise ValueError(
                f"{name!r} is or holds the same object as another member, which would count twice. Use clone()."
            )
        members[name] = metric
    if not members:
        raise ValueError("A MetricSet needs at least one metric, like MetricSet({'top1': Accuracy()}).")
    return members


def _in_a_list(metric: Any) -> Iterable[tuple[str, Any]]:
    return metric._by_result_name().items() if isinstance(metric, MetricSet) else [(type(metric).__name__, metric)]
