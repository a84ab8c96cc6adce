"""A hotloop metric in the form that `self.log` takes."""

from __future__ import annotations

import copy
import math
from collections.abc import ItemsView, Mapping
from types import FrameType
from typing import Any

import numpy as np
import torch

from hotloop.caller import warn
from hotloop.integrations.distributed import over_ranks
from hotloop.integrations.lightning import log_guard
from hotloop.integrations.lightning.entry import Bare, Entry
from hotloop.integrations.wrapping import MOST_KEYS, keys_known_ahead, own_copy
from hotloop.metrics.base import Stream
from hotloop.metrics.eager import eager
from hotloop.metrics.metric_set import MetricSet

_STATE_KEY = "hotloop_state"
_NO_PREFIX = "prefix is for a result with several names, as a MetricSet's. Name a single metric in self.log()."
_AT_THE_END = (
    f"Lightning must know the keys before the first batch, and they may be {MOST_KEYS} at most. Give the metric "
    "classes= or num_classes= and use self.log_dict(metric); or only update it in the step, and at the epoch's end "
    "call self.log_dict(metric.compute_flat()) and metric.reset()."
)


class LightningMetric(Bare):
    """A copy of `metric`, kept as `.metric`: for `self.log`, or for `self.log_dict` if it gives several numbers.

    Results are float64 tensors. `compute()` covers every process of `process_group`, so all of them must call it,
    unless `sync_on_compute` is False. `prefix` goes before the names that `log_dict` logs.
    """

    def __init__(
        self, metric: Stream[Any], *, prefix: str = "", sync_on_compute: bool = True, process_group: Any = None
    ) -> None:
        self._hold(own_copy(metric, "LightningMetric"), sync_on_compute=sync_on_compute, process_group=process_group)
        self._set_prefix(prefix)

    def _hold(self, metric: Stream[Any], **syncing: Any) -> LightningMetric:
        """Lightning logs only submodules, and lists them once. So there is one from the start for all it could log."""
        super().__init__(**syncing)
        self.metric, self.prefix, self.is_persistent = metric, "", False
        self._last_log: log_guard.Logged | None = None
        self._members: dict[str, LightningMetric] = {}
        self._entries: dict[str, Entry] = {}
        self._step: Any = None  # the metric's own value of the last batch, if that came by a call
        self._flat_step: Any = None
        self._unread: Any = None  # what is left of the flat result that the entries share
        self._is_guarded = False
        if isinstance(metric, MetricSet):
            for name, member in metric.items():
                self._members[name] = LightningMetric.__new__(LightningMetric)._hold(member, **syncing)
                self.add_module(f"[{name.replace('.', ',')}]", self._members[name])
        else:
            self._entries = {key: Entry(self, key) for key in keys_known_ahead(metric) or ()}
            for place, entry in enumerate(self._entries.values()):
                self.add_module(f"[{place}]", entry)
        return self

    def _set_prefix(self, prefix: str) -> None:
        if prefix and not (self._members or self._entries):
            raise ValueError(_NO_PREFIX)
        self.prefix = prefix

    def update(self, *batch: Any, **options: Any) -> None:
        """Add a batch. This is enough for `on_epoch`; `on_step` needs the call."""
        self.metric.update(*batch, **options)
        self._note_batch(None, None)

    @torch.jit.unused  # type: ignore[untyped-decorator]
    def forward(self, *batch: Any, **options: Any) -> Any:
        """Add a batch, and return its own value on this process."""
        return self._add_and_report(batch, options)

    @eager
    def _add_and_report(self, batch: tuple[Any, ...], options: dict[str, Any]) -> Any:
        value = self.metric(*batch, **options)
        tensors = self._as_tensors(value)
        self._note_batch(value, tensors)
        return self._prefixed(tensors)

    def _note_batch(self, value: Any, tensors: Any) -> None:
        # Module.__setattr__ would cost more than the update.
        count = self._update_count + 1
        self.__dict__.update(_step=value, _forward_cache=tensors, _flat_step=None, _unread=None, _update_count=count)
        for name, member in self._members.items():
            key = self._own_prefix() + name
            member._note_batch(value and value[key], tensors and tensors[key])

    def _own_prefix(self) -> str:
        return self.metric._prefix if isinstance(self.metric, MetricSet) else ""

    def _step_value(self, reader: FrameType) -> Any:
        own = self.__dict__
        if (meta := log_guard.record_of(reader)) is not None:
            has_step_value = own["_forward_cache"] is not None
            own["_last_log"] = log_guard.checked_log(meta, own.get("_last_log"), self._update_count, has_step_value)
            own["_is_guarded"] = True
        return own["_forward_cache"]

    def _step_entry(self, key: str, reader: FrameType) -> Any:
        if self._step_value(reader) is None:
            return None
        if self._flat_step is None:
            self._flat_step = self._as_tensors(self.metric._flat(self._step))
        return self._flat_step.get(key)

    @eager
    def _epoch_entry(self, key: str) -> Any:
        """Lightning asks for the entries one by one, and one sync serves them all."""
        log_guard.warn_if_bypassed(self._is_guarded)
        if key not in (self._unread or ()):
            flat = self._whole().compute_flat()
            if more := [each for each in flat if each not in self._entries]:
                warn(f"log_dict leaves out {len(more)} values, such as {more[0]!r}. {_AT_THE_END}", UserWarning)
            self._unread = dict.fromkeys(self._entries, math.nan) | flat  # a report leaves out absent classes
        return self._as_tensors(self._unread.pop(key))

    @eager
    def compute(self) -> Any:
        """The value since the last reset, with a tensor for each number or array."""
        log_guard.warn_if_bypassed(self._is_guarded)
        value = self._prefixed(self._as_tensors(self._whole().compute()))
        is_one_number = torch.is_tensor(value) and value.numel() == 1
        if self._last_log and not is_one_number and log_guard.is_called_by_lightning():
            warn(f"{self._last_log.name!r} is not one number, so no logger takes it. {_AT_THE_END}", UserWarning)
        return value

    @eager
    def compute_flat(self, *, prefix: str = "") -> dict[str, Any]:
        """That value as one dict of single numbers, which `self.log_dict` takes whatever its keys are."""
        flat: dict[str, Any] = self._as_tensors(self._whole().compute_flat(prefix=prefix + self.prefix))
        return flat

    def plot(self, *args: Any, **options: Any) -> Any:
        """The metric's own plot, over the same processes as `compute()`."""
        return self._whole().plot(*args, **options)

    def _whole(self) -> Any:
        return over_ranks(self.metric, self.process_group) if self.sync_on_compute else self.metric

    def _prefixed(self, value: Any) -> Any:
        if self.prefix and isinstance(value, dict):
            return {f"{self.prefix}{name}": each for name, each in value.items()}
        return value

    def _as_tensors(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: self._as_tensors(each) for name, each in value.items()}
        if isinstance(value, tuple) and hasattr(value, "_make"):
            twin = value._make(map(self._as_tensors, value))
            getattr(twin, "__dict__", {}).update(getattr(value, "__dict__", {}))  # such as a verdict
            return twin
        if isinstance(value, str | None):
            return value
        tensor = torch.from_numpy(np.array(value))
        if self.device.type == "mps" and tensor.is_floating_point():  # which has no float64
            tensor = tensor.float()
        return tensor.to(self.device)

    def reset(self) -> None:
        super().reset()
        self.metric.reset()
        self.__dict__.update(_last_log=None, _step=None, _flat_step=None, _unread=None)
        for member in self._members.values():
            member.reset()

    def items(self) -> ItemsView[str, Bare]:
        """What `self.log_dict` reads: a metric for each key of `compute_flat()`."""
        if not (self._members or self._entries):
            raise TypeError(
                f"log_dict finds no keys in {self.metric!r}. If it gives one number, use self.log(name, metric). "
                f"Otherwise: {_AT_THE_END}"
            )
        if self._entries:
            return {self.prefix + key: entry for key, entry in self._entries.items()}.items()
        found: dict[str, Bare] = {}
        for name, member in self._members.items():
            for rest, each in member._below():
                if found.setdefault(key := self.prefix + self._own_prefix() + name + rest, each) is not each:
                    raise ValueError(f"Two values would have the key {key!r}. Rename a member or a class.")
        return found.items()

    def _below(self) -> list[tuple[str, Bare]]:
        """What a member of a set logs, each with the part of its key that follows the member's name."""
        if not (self._members or self._entries):
            return [("", self)]
        title = self.metric._title()
        return [(f"/{key}" if title is None else key.removeprefix(title), each) for key, each in self.items()]

    def __getitem__(self, key: Any) -> Any:
        """A set's member, by its name without the prefix. For a single metric, torchmetrics' indexing."""
        return self._members[key] if self._members else super().__getitem__(key)

    def clone(self, prefix: str | None = None) -> LightningMetric:
        """An independent copy. `prefix` replaces the wrapper's, and also that of the set which it wraps."""
        twin = copy.deepcopy(self)
        if prefix is not None:
            twin._set_prefix(prefix)
            if isinstance(twin.metric, MetricSet):
                twin.metric._prefix = ""
        return twin

    def persistent(self, mode: bool = False) -> None:
        """With True, the module's `state_dict()` holds this process's state, and MetricCheckpoint keeps it for good."""
        self.is_persistent = mode
        for member in self._members.values():
            member.persistent(mode)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.is_persistent and not self._members:
            destination[prefix + _STATE_KEY] = self.metric.state_dict()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *more: Any) -> None:
        if prefix + _STATE_KEY in state_dict:
            self.metric.load_state_dict(state_dict.pop(prefix + _STATE_KEY))
            self._unread = None
        super()._load_from_state_dict(state_dict, prefix, *more)

    def __setstate__(self, stored: dict[str, Any]) -> None:
        newer = {"_step": None, "_flat_step": None, "_unread": None, "_is_guarded": False}
        super().__setstate__({"_entries": {}, **newer, **stored})  # an earlier release's pickle lacks them

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.metric!r})"
