"""The keywords of the metrics' constructors: how a class declares one, and the checks that they share."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hotloop.batches.layout import MOST_CLASSES
from hotloop.caller import warn
from hotloop.feed.host import HostMeasure
from hotloop.metrics.base import Metric, Value
from hotloop.metrics.class_names import class_names
from hotloop.metrics.mistakes import unknown_option
from hotloop.metrics.thresholds import min_score_of
from hotloop.states.label_cuts import CUT_BY_LABEL
from hotloop.states.plan import score_to_exceed
from hotloop.states.statistic import Request, Statistic

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:
    dataclass_transform = lambda **_: lambda kind: kind  # noqa: E731  # typing has it only from Python 3.11

Task = Literal["binary", "multiclass", "multilabel"]
MOST_BINS = 2**20
_OWN_SCALE = "For a cut on the scale of preds, pass min_score=."
_REQUIRED = Parameter.empty


@dataclass
class _Option:
    check: Callable[..., Any]
    limits: tuple[Any, ...]
    default: Any
    always_stored: bool

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, metric: Any, owner: type) -> Any:
        return self if metric is None else metric._settings.get(self.name, self.default)


def option(check: Callable[..., Any], *limits: Any, default: Any = _REQUIRED, always_stored: bool = True) -> Any:
    """`check(name, value, *limits)` returns a plain value, fit for a state dict. The default is not checked.

    An option that joins a released metric is not `always_stored`, so that at its default old state dicts still load.
    """
    return _Option(check, limits, default, always_stored)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(option,))
class WithOptions(Metric[Value]):
    """Its constructor takes the `option`s of its class and its bases. Each can then be read as an attribute."""

    def __init_subclass__(cls, **more: Any) -> None:
        super().__init_subclass__(**more)
        declares = WithOptions in cls.__bases__ or any(isinstance(each, _Option) for each in vars(cls).values())
        if declares and "__init__" not in vars(cls):
            cls.__init__ = _constructor(cls)  # type: ignore[method-assign]

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Raises where the metric cannot be made, as for options that do not go together."""
        return settings


def _constructor(cls: type) -> Any:
    declared: dict[str, _Option] = {}
    for kind in reversed(cls.__mro__):
        own = {name: each for name, each in vars(kind).items() if isinstance(each, _Option)}
        declared = {name: each for name, each in own.items() if name not in declared} | declared | own
    declared = dict(sorted(declared.items(), key=lambda item: item[0] == "threshold"))  # the order that is stored

    def __init__(self: WithOptions[Any], *unnamed: Any, **given: Any) -> None:
        if unnamed or given.keys() - declared.keys():
            raise unknown_option(type(self).__name__, list(declared), unnamed, given)
        settings = {name: given.get(name, each.default) for name, each in declared.items()}
        for name, each in declared.items():
            if settings[name] is _REQUIRED:
                raise TypeError(f"{type(self).__name__} needs {name}=. See help({type(self).__name__}).")
            if settings[name] is not each.default:
                settings[name] = each.check(name, settings[name], *each.limits)
        settings = self._checked(settings)
        unset = [name for name, each in declared.items() if not each.always_stored and settings[name] is each.default]
        Metric.__init__(self, **{name: value for name, value in settings.items() if name not in unset})

    __init__.__kwdefaults__ = {name: each.default for name, each in declared.items()}
    keywords = [Parameter(name, Parameter.KEYWORD_ONLY, default=each.default) for name, each in declared.items()]
    vars(__init__)["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *keywords])
    return __init__


def one_of(name: str, value: object, *choices: str | None) -> str | None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return next(choice for choice in choices if choice == value)


def average_of(name: str, value: object, *choices: str) -> str | None:
    """One of `choices`, or None for a result for each class or output."""
    chosen = one_of(name, value, *choices, "none", None)
    return None if chosen == "none" else chosen


def whole(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high}; got {value}.")
    return int(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    return float(value)


def probability(name: str, value: Any) -> float:
    if not 0 <= number(name, value) <= 1:
        raise ValueError(f"{name} is a probability, from 0 to 1 also for logits; got {value}. {_OWN_SCALE}")
    return float(value)


def share(name: str, value: Any) -> float:
    if not 0 < number(name, value) <= 1:
        raise ValueError(f"{name} must be above 0 and at most 1; got {value}.")
    return float(value)


def positive(name: str, value: Any, or_zero: bool = False) -> float:
    if not (or_zero and value == 0) and not 1e-100 < number(name, value) < 1e100:
        raise ValueError(f"{name} must be above 0 and finite; got {value}.")
    return float(value)


def count_classes(settings: dict[str, Any], name: str) -> None:
    """Sets `num_classes` from an option that has an entry for each class."""
    count, task = len(settings[name]), settings["task"]
    if settings["num_classes"] not in (None, count):
        raise ValueError(f"{name} has {count} entries for {settings['num_classes']} classes. Give one for each class.")
    if (task == "binary" and count != 2) or (count == 1 and task != "multilabel"):
        raise ValueError(
            f"{name} lists {count} with task={task!r}. For one yes or no, name both, with 'no' first; for several "
            "labels a row, pass task='multilabel'."
        )
    settings["num_classes"] = count


class OfClasses(WithOptions[Value]):
    """The options of every classification metric."""

    task: Task | None = option(one_of, None, "binary", "multiclass", "multilabel", default=None)
    num_classes: int | None = option(whole, 1, MOST_CLASSES, default=None)
    axis: int = option(whole, -64, 63, default=-1)
    ignore_index: int | None = option(whole, -(2**63), 2**63 - 1, default=None)
    from_logits: bool = option(flag, default=False)
    classes: Iterable[Any] | None = option(class_names, default=None, always_stored=False)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["classes"]:
            count_classes(settings, "classes")
        if settings["num_classes"] is not None and settings["task"] != "multilabel":
            whole("num_classes", settings["num_classes"], 2, 2 if settings["task"] == "binary" else MOST_CLASSES)
        return settings

    def _class_names(self) -> list[str] | None:
        """For a result that is indexed by class. With `labels`, only those are listed."""
        classes, labels = self._settings.get("classes"), self._settings.get("labels")
        if labels is None:
            return classes and list(classes)
        return [classes[each] if classes else str(each) for each in labels]

    def _ask(self, statistic: Statistic, **more: Any) -> Request:
        declared = (vars(kind).get("task") for kind in type(self).__mro__)
        tasks = next(each for each in declared if isinstance(each, _Option)).limits
        return super()._ask(statistic, tasks=tasks, highest_label=max(self._settings.get("labels", [0])), **more)


def _one_or_each(name: str, value: Any) -> Any:
    """A list has one for each label. Its items keep their types, since a curve's thresholds have one of their own."""
    return list(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1 else value


class OfPredictions(OfClasses[Value]):
    """A metric of the predicted classes."""

    threshold: float | Iterable[float] = option(_one_or_each, default=0.5)  # checked below: a curve's may be any score
    min_score: float | Iterable[float] | None = option(_one_or_each, default=None, always_stored=False)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        metric, from_logits = type(self).__name__, settings["from_logits"]
        threshold, min_score = settings["threshold"], settings["min_score"]
        if min_score is None:
            min_score = _min_scores_of(threshold, from_logits, metric)
            threshold = threshold if min_score is None else 0.5
        threshold = _each(probability, "threshold", threshold)
        if min_score is not None:
            min_score = _each(number, "min_score", min_score)
            if threshold != 0.5 or np.isnan(min_score).any():
                raise ValueError(f"Pass a number as min_score or as threshold, not both; got {min_score}, {threshold}.")
        elif from_logits and threshold in (0, 1):
            warn(
                f"threshold is a probability, also with from_logits=True, so at {threshold:g} {metric} says "
                f"{'no' if threshold else 'yes'} to every score. A logit of 0 is threshold=0.5. {_OWN_SCALE}",
                UserWarning,
            )
        settings = super()._checked(settings | {"threshold": threshold, "min_score": min_score})
        for name in "threshold", "min_score":
            if isinstance(settings[name], list):
                if settings["task"] != "multilabel" or not settings[name]:
                    raise ValueError(f"A list as {name} has a number for each label, and needs task='multilabel'.")
                count_classes(settings, name)
        return settings

    def _ask(self, statistic: Statistic, **more: Any) -> Request:
        if not any(isinstance(self._settings.get(name), list) for name in ("threshold", "min_score")):
            return super()._ask(statistic, **more)
        of_decisions = HostMeasure(super()._ask(statistic, **more, threshold=0.5, min_score=None))
        return super()._ask(replace(statistic, input=CUT_BY_LABEL), **more, of_decisions=of_decisions)


def _each(check: Callable[[str, Any], float], name: str, value: Any) -> Any:
    if not isinstance(value, list):
        return check(name, value)
    return [check(name, each.item() if getattr(each, "ndim", None) == 0 else each) for each in value]


def _min_scores_of(threshold: Any, from_logits: bool, metric: str) -> Any:
    """Where `threshold`, or some of a list, comes from a curve."""
    if not isinstance(threshold, list):
        return min_score_of(threshold, from_logits, metric)
    found = [min_score_of(each, from_logits, metric) for each in threshold]
    if all(each is None for each in found):
        return None
    return [
        math.nextafter(score_to_exceed(probability("threshold", each), from_logits), math.inf) if own is None else own
        for each, own in zip(threshold, found, strict=True)
    ]
