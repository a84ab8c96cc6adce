"""Takes batches on a GPU to a group of accumulators. Each shape is planned once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hotloop.backends import placement
from hotloop.backends.layout import Batch, Values
from hotloop.backends.plan import Pass, plan
from hotloop.backends.triton.devices import BuildError, Device, device_at
from hotloop.backends.triton.launches import Launches
from hotloop.backends.triton.recipe import recipe_of
from hotloop.states import accumulator
from hotloop.states.accumulator import Accumulator
from hotloop.states.device import inputs
from hotloop.states.device.station import Station
from hotloop.states.state import State

MOST_PLANS = 4096


class _Plan(NamedTuple):
    station: Station
    launches: Launches
    spans: tuple[int, int, int]  # how many values of storage each array needs


class DeviceFeed:
    def __init__(self, members: Sequence[Accumulator], may_decline: bool) -> None:
        self.accumulators = members
        self.may_decline = may_decline
        self.plans: dict[tuple[inputs.Look, ...], _Plan] = {}
        self.stations: dict[tuple[Any, ...], Station] = {}
        self.stations_by_passes: dict[tuple[Any, ...], Station] = {}  # a quicker way to the same ones

    def add_if_planned(self, preds: object, target: object, weight: object) -> bool:
        """The whole of a usual update."""
        try:
            x, y, w = inputs.glance(preds), inputs.glance(target), inputs.glance(weight)
        except (TypeError, RuntimeError):
            return False
        found = self.plans.get((x[0], y[0], w[0]))
        if found is None or x[2] < found.spans[0] or y[2] < found.spans[1] or w[2] < found.spans[2]:
            return False
        found.station.add(found.launches, (x[1], y[1] or x[1], w[1]))
        return True

    def add(self, place: Any, preds: object, target: object, weight: object, report: bool) -> list[State] | None:
        device = device_at(place)
        x = inputs.moved(preds, "values" if target is None else "preds", device)
        y = None if target is None else inputs.moved(target, "target", device)
        w = weight if weight is None or inputs.is_number(weight) else inputs.moved(weight, "weight", device)
        if not x.numel() or (y is not None and not y.numel()) or (hasattr(w, "numel") and not w.numel()):
            return None  # nothing to read, or an error
        looks, (x_at, y_at, w_at), _ = zip(*map(inputs.glance, (x, y, w)), strict=True)
        found = self.plans.get(looks) or self._plan(device, x, y, w)
        if found is None:
            return None
        with accumulator.lock:
            self.plans[looks] = found
            if len(self.plans) > MOST_PLANS:
                del self.plans[next(iter(self.plans))]
        if not report:
            found.station.add(found.launches, (x_at, y_at or x_at, w_at))
            return []
        own = found.station.read(found.launches, (x_at, y_at or x_at, w_at))
        states = [own[each] for each in self.accumulators]
        accumulator.add_to_all(self.accumulators, states)
        return states

    def _plan(self, device: Device, x: Any, y: Any, w: Any) -> _Plan | None:
        views = [inputs.view_of(array) for array in (x, x if y is None else y, w) if array is not None]
        shapes: list[Any] = [*map(inputs.stand_in, views), None]
        passes = plan((Values if y is None else Batch)(*shapes[:3]), [each.request for each in self.accumulators])
        weight_dtype = None if w is None else views[2].dtype
        alike = device, weight_dtype, *(step._replace(members=tuple(step.members)) for step in passes)  # type: ignore[arg-type]
        key, station = None, self.stations_by_passes.get(alike)
        if station is None:
            key, station = self._station(device, passes, weight_dtype)
            if not station.fits():
                return None
        try:
            launches = Launches(station.kernels, views, passes)
        except BuildError as error:
            if not self.may_decline:
                raise
            placement.warn_of_copy(str(error), "Set HOTLOOP_BACKEND=triton to see the whole error.")
            return None
        if key is not None:
            station.allocate(key)
            self.stations_by_passes[alike] = station
        return _Plan(
            station, launches, (views[0].span, 0 if y is None else views[1].span, 0 if w is None else views[2].span)
        )

    def _station(self, device: Device, passes: list[Pass], weight_dtype: str | None) -> tuple[tuple[Any, ...], Station]:
        """Class scores of any width share one, as far as their tables allow."""
        recipes = [recipe_of(step, weight_dtype) for step in passes]
        key = device, *recipes, *(tuple(step.members) for step in passes)
        station = self.stations.get(key) or Station(device, self.accumulators, passes, recipes)
        return key, self.stations.setdefault(key, station)  # another thread may have made it meanwhile
