"""The public classes. Each nests in the others, and together they are one scheme over one plain metric or set."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from inspect import signature
from typing import Any

import numpy as np

from hotloop.certainty import stored
from hotloop.certainty.accumulators import PartsAccumulator, Scheme, SumsAccumulator
from hotloop.certainty.columns import with_all_classes
from hotloop.certainty.intervals import estimate
from hotloop.certainty.keys import in_order
from hotloop.certainty.results import Line, Slices, as_table, lines_of
from hotloop.certainty.splitter import Splitter
from hotloop.certainty.spread import Buckets
from hotloop.certainty.table import Drawing, Part, Parts, by_bucket, by_slice
from hotloop.certainty.unseen import Design
from hotloop.metrics import options
from hotloop.metrics.base import Metric, Stream
from hotloop.metrics.eager import eager
from hotloop.metrics.metric_set import MetricSet
from hotloop.metrics.mistakes import unknown_option
from hotloop.states import accumulator, storage
from hotloop.states.accumulator import Accumulator, add_to_all, states_of
from hotloop.states.state import State, merge_all
from hotloop.states.statistic import Input, Statistic

BUCKETS = 512


class _Wrapper(Stream[Any]):
    """Its accumulators are the plain metric's, once for each model, and then that of the parts."""

    _models = 1
    _wrapped: Any  # the argument, which may be another wrapper

    def _wrap(self, metric: Any, settings: dict[str, Any]) -> None:
        name, inner = type(self).__name__, metric if isinstance(metric, _Wrapper) else None
        plain = inner._metric if inner else metric
        nests = inner is None or (
            inner._wrapped is inner._metric and isinstance(self, BySlice) != isinstance(inner, BySlice)
        )
        if not nests or not _is_plain(plain):
            raise TypeError(
                f"{name} takes a metric or a set of metrics, like {name}(Accuracy()); got {metric!r}. BySlice and one "
                "of Bootstrap and Paired go around each other once. Put a Window outside, and several keys into by=."
            )
        self._wrapped, self._settings = copy.deepcopy(metric), settings
        self._wrapped.reset()
        self._metric: Stream[Any] = self._wrapped._metric if inner else self._wrapped
        resampler = inner if isinstance(self, BySlice) else self
        own: Any = resampler._settings if resampler else {"buckets": 1, "seed": 0, "confidence": None}
        self._confidence = own["confidence"]
        is_sliced, models = inner is not None or resampler is None, resampler._models if resampler else 1
        self._scheme = Scheme(name, models, is_sliced, Drawing(own["buckets"], own["seed"]))
        self._splitter = Splitter(self._metric, self._scheme)

        keywords = [name for each in self._metric._feed.inputs for name in each.keywords]
        keywords += ["by"] * is_sliced + ["group"] * (resampler is not None)
        as_a_member = Input(self._read_as_a_member, self._metric._feed.takes_target, tuple(keywords))
        request = Statistic("parts", lambda parts, _: parts, as_a_member, Parts).request(name, {})
        self._parts = PartsAccumulator(request, self._scheme)
        whole = SumsAccumulator if self._metric._feed.is_native else Accumulator
        self._connect([*map(whole, self._splitter.requests * models), self._parts])

    def update(self, *batch: Any, **named: Any) -> None:
        """Add a batch, with the metric's arguments and the wrapper's own. Bad input raises, and adds nothing."""
        self._add(batch, named, reports=False)

    @eager
    def __call__(self, *batch: Any, **named: Any) -> Any:
        """Add a batch, and return that batch's own result."""
        return self._report(self._add(batch, named, reports=True))

    @eager
    def _add(self, batch: tuple[Any, ...], named: dict[str, Any], reports: bool) -> list[State]:
        takes_target, models = self._feed.takes_target, self._scheme.models
        first = "preds" if takes_target else "values"
        names = ([first] if models == 1 else [f"{first}_a", f"{first}_b"]) + ["target"] * takes_target
        given = [*batch, *(named.pop(name, None) for name in names[len(batch) :])]
        keywords = ["weight", *self._feed.inputs[-1].keywords]
        unknown = "".join(f" It has no {name}=." for name in named if name not in keywords)
        if unknown or len(given) > len(names) or any(each is None for each in given):
            usage = ", ".join([*names, *(f"{name}=..." for name in keywords)])
            raise TypeError(f"{self!r} takes update({usage}).{unknown}")
        target, weight = given[-1] if takes_target else None, named.pop("weight", None)
        wholes, piece = self._splitter.measure(given[:models], target, weight, named, not self._parts.end)
        with accumulator.lock:
            if piece and not reports and (steps := self._parts.counting(piece)):
                add_to_all(self._accumulators[:-1], wholes, also=steps)
                return []
        add_to_all(self._accumulators, states := [*wholes, self._splitter.parts_of(piece, self._parts.end)])
        return states

    def _read_as_a_member(self, preds: Any, target: Any, weight: Any, **keywords: Any) -> Parts:
        """In a set or a window, which feed the other accumulators themselves."""
        if self._scheme.models > 1:
            raise TypeError("Paired takes two predictions, so it fits in no set or window. Use Paired(MetricSet(...)).")
        _, piece = self._splitter.measure([preds], target, weight, keywords, is_first=False)
        return self._splitter.parts_of(piece, self._parts.end)

    def _value(self, states: Sequence[Any]) -> Any:
        *wholes, parts = states
        found = by_slice(parts.table) if parts.table else {}
        if not self._scheme.is_sliced:
            return self._result(wholes, found.get(None, []), parts.is_grouped)
        slices = Slices()
        for key in sorted(found, key=in_order):
            own = [merge_all(column) for column in zip(*(part.states for part in found[key]), strict=True)]
            own = list(map(with_all_classes, own, wholes))
            slices[key] = self._result(own, found[key], parts.is_grouped)
        slices.counts = {key: sum(part.samples for part in found[key]) for key in slices}
        return slices

    def _result(self, wholes: Sequence[State], parts: Sequence[Part], is_grouped: bool) -> Any:
        if self._confidence is None:
            return self._metric._value(wholes)
        samples, count = np.array([part.samples for part in parts]), len(self._metric._accumulators)
        design = Design(self._confidence, self._scheme.drawing.buckets, int(samples.sum()), is_grouped)
        places = iter(range(count))

        def of(stream: Any) -> Any:
            if isinstance(stream, MetricSet):
                return {name: of(member) for name, member in stream._by_result_name().items()}
            columns = range(next(places), len(wholes), count)
            models = [Buckets([part.states[column] for part in parts], samples) for column in columns]
            return estimate(stream, [wholes[column] for column in columns], models, design)

        return of(self._metric)

    def _inner(self) -> Stream[Any]:
        return self._metric

    def _labelled(self, value: Any) -> Any:
        if self._scheme.is_sliced:
            return {key: self._metric._labelled(each) for key, each in value.items()}
        return self._metric._labelled(value)

    @eager
    def _lines(self) -> list[tuple[str, int | None, Line]]:
        self._warn_if_one_rank()
        *_, parts = states = states_of(self._accumulators)
        result = self._value(states)
        slices = result if self._scheme.is_sliced else {(): result}
        counts = result.counts if self._scheme.is_sliced else {(): vars(parts)["samples"]}
        title = () if self._scheme.is_sliced or not (name := self._metric._title()) else (name,)
        return [
            (" / ".join([*map(str, key if isinstance(key, tuple) else [key]), *path]), counts[key], line)
            for key, own in slices.items()
            for path, line in _lines_of(self._metric, own, title)
        ]

    def _heading(self) -> str:
        return "" if self._confidence is None else f"{100 * self._confidence:g}% interval"

    def __str__(self) -> str:
        """The result as a table."""
        if not self._parts.end:
            return repr(self)
        return f"{self!r}{': b - a' * (self._scheme.models > 1)}\n{as_table(self._lines(), self._heading())}"

    def plot(self, ax: Any = None) -> Any:
        """Draws each value with its interval on `ax`, or in a new figure, and returns the Matplotlib axes."""
        from hotloop.certainty import plots

        if not self._parts.end:
            raise ValueError("There is nothing to draw yet. Update the metric first.")
        is_paired = self._scheme.models > 1
        what = " ".join(filter(None, [self._metric._title(), "b - a" * is_paired]))
        return plots.forest(ax, self._lines(), ", ".join(filter(None, [what, self._heading()])), is_paired)

    def _format(self) -> dict[str, Any]:
        """What two states must agree on. A seed and a confidence may differ."""
        scheme = self._scheme
        return {"models": scheme.models, "sliced": scheme.is_sliced, "buckets": scheme.drawing.buckets}

    def _check_format(self, theirs: Mapping[str, Any], verb: str) -> None:
        if (ours := self._format()) != dict(theirs):
            raise ValueError(
                f"Cannot {verb} a state with {dict(theirs)} into {self!r}, which has {ours}. Make both alike."
            )

    def _counterparts(self, other: Any) -> list[Accumulator]:
        super()._counterparts(other)
        self._check_format(other._format(), "merge")
        # A set's members may stand in another order, which the columns of the parts would not follow.
        if self._metric._counterparts(other._metric) != list(other._metric._accumulators):
            raise ValueError(f"Cannot merge {other!r} into {self!r}. Give the members of both sets the same order.")
        return list(other._accumulators)

    def _stored(self, states: Sequence[Any], compact: bool) -> dict[str, Any]:
        count = len(self._metric._accumulators)
        wholes = [self._metric._stored(states[i : i + count], compact) for i in range(0, len(states) - 1, count)]
        parts = stored.to_plain(states[-1], _column_names(self._metric, self._scheme.models), compact)
        return storage.envelope(type(self).__name__, settings=self._format(), wholes=wholes, parts=parts)

    def _states_to_load(self, state_dict: object) -> list[State]:
        found = storage.open_envelope(state_dict, type(self).__name__, {"settings", "parts"})
        self._check_format(found["settings"], "load")
        if not isinstance(found.get("wholes"), list) or len(found["wholes"]) != self._scheme.models:
            raise storage.damaged(f"it has no list of {self._scheme.models} under 'wholes'")
        wholes = [state for each in found["wholes"] for state in self._metric._states_to_load(each)]
        columns = dict(zip(_column_names(self._metric, self._scheme.models), wholes, strict=True))
        return [*wholes, stored.from_plain(found["parts"], columns, self._scheme.drawing)]

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = "_wrapped", "_settings", "_metric", "_confidence", "_scheme", "_splitter", "_parts"
        return self._pickled(*rebuilt, objects={"of": self._wrapped, "settings": self._settings})

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage.open_envelope(state, type(self).__name__, {"objects", "attributes"})
        vars(self).update(state["attributes"])
        self._wrap(state["objects"]["of"], state["objects"]["settings"])
        self.load_state_dict(state)

    def __repr__(self) -> str:
        defaults = signature(type(self)).parameters
        changed = [f"{name}={value!r}" for name, value in self._settings.items() if value != defaults[name].default]
        return f"{type(self).__name__}({', '.join([repr(self._wrapped), *changed])})"


def _is_plain(metric: Any) -> bool:
    return all(map(_is_plain, metric.values())) if isinstance(metric, MetricSet) else isinstance(metric, Metric)


def _column_names(metric: Stream[Any], models: int) -> list[str]:
    def paths(stream: Any) -> list[tuple[str, ...]]:
        is_set = isinstance(stream, MetricSet)
        return [(name, *rest) for name, member in stream.items() for rest in paths(member)] if is_set else [()]

    return [repr([model, *path]) for model in "ab"[:models] for path in paths(metric)]


def _lines_of(stream: Any, result: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Line]]:
    if not isinstance(stream, MetricSet):
        yield from lines_of(result, stream._entry_names(), path)
        return
    for name, member in stream._by_result_name().items():
        yield from _lines_of(member, result[name], (*path, name))


class _Resampler(_Wrapper):
    @eager
    def __init__(
        self, metric: Stream[Any], *, confidence: float = 0.95, seed: int = 0, buckets: int = BUCKETS, **unknown: Any
    ) -> None:
        if unknown:
            raise unknown_option(type(self).__name__, ["confidence", "seed", "buckets"], (), unknown)
        if not 0.5 <= options.number("confidence", confidence) < 1:
            raise ValueError(f"confidence must be from 0.5 to below 1, such as 0.95; got {confidence}.")
        seed, buckets = options.whole("seed", seed, 0, 2**64 - 1), options.whole("buckets", buckets, 16, 2**13)
        self._wrap(metric, {"confidence": float(confidence), "seed": seed, "buckets": buckets})


class Bootstrap(_Resampler):
    """A metric or a set with a confidence interval: `compute()` gives an `Estimate(value, low, high)` for each value.

    A sample is a place on the first axis, so an image or a sequence counts once. `update(preds, target, group=ids)`
    keeps samples together that are not independent, in any batch. `metric` only lends its settings.

    >>> from hotloop import Accuracy
    >>> accuracy = Bootstrap(Accuracy())
    >>> accuracy.update([1] * 200, [1] * 200)
    >>> print(accuracy.compute())
    1.000 (0.982 to 1.000)
    """


class Paired(_Resampler):
    """Two models on the same samples: `update(preds_a, preds_b, target, group=None)`.

    `compute()` gives a `Difference` for each value: an `Estimate` of b - a, with a `verdict`.

    >>> from hotloop import MAE
    >>> target = np.arange(100.0)
    >>> Paired(MAE())(target + np.sin(target), target + np.cos(target) / 2, target).verdict
    'b is better'
    """

    _models = 2


class BySlice(_Wrapper):
    """A result for each key: `update(preds, target, by=keys)`, where `by` is a column of keys, or a dict of columns.

    Around Bootstrap or Paired, each slice gets its interval. `metric` only lends its settings.

    >>> from hotloop import Accuracy
    >>> accuracy = BySlice(Accuracy())
    >>> accuracy.update([1, 0, 1], [1, 1, 1], by=["day", "night", "night"])
    >>> accuracy.compute(), accuracy.counts()
    ({'day': 1.0, 'night': 0.5}, {'day': 1, 'night': 2})
    """

    @eager
    def __init__(self, metric: Stream[Any], **unknown: Any) -> None:
        if unknown:
            raise unknown_option("BySlice", [], (), unknown)
        self._wrap(metric, {})

    @eager
    def counts(self) -> dict[Any, int]:
        """How many samples each key has."""
        parts: Any = states_of([self._parts])[0]
        if (table := parts.table) is None:
            return {}
        counts = np.bincount(table.samples.ids // table.buckets, table.samples.fields["count"])
        return {key: int(counts[table.keys[key]]) for key in sorted(table.keys, key=in_order)}

    @eager
    def overall(self) -> Any:
        """The result of all the slices together."""
        self._warn_if_one_rank()
        parts: Any
        *wholes, parts = states_of(self._accumulators)
        if self._confidence is None or parts.table is None:
            return self._result(wholes, [], False)
        return self._result(wholes, by_bucket(parts.table), parts.is_grouped)
