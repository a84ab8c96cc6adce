"""Takes batches on a GPU to a group of accumulators, in two launches and without waiting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hotloop.backends import placement
from hotloop.backends.layout import Batch, Values
from hotloop.backends.plan import Pass, plan
from hotloop.backends.triton.devices import Buffer, Device, device_at
from hotloop.backends.triton.launches import Launches, Scratch
from hotloop.backends.triton.recipe import Recipe, recipe_of
from hotloop.backends.triton.tiling import View
from hotloop.backends.triton.variant import table_starts
from hotloop.states import accumulator as accumulators
from hotloop.states.accumulator import Accumulator, add_to_all
from hotloop.states.device import inputs
from hotloop.states.device.decoding import Form, KeptRows
from hotloop.states.device.tallies import OnDevices, Tally, read_batch
from hotloop.states.state import State

MOST_PLANS = 1024
MOST_TABLE_BYTES = 2**30  # for a whole set


class _Station:
    """The lasting memory for batches that are added up alike. Its addresses never change, so a graph can hold them."""

    def __init__(self, device: Device, owners: list[Accumulator], forms: list[Form], key: tuple[Any, ...]) -> None:
        if device.is_capturing():
            raise ValueError(
                "A metric makes its state on the GPU at its first batch of a kind, which a CUDA graph cannot capture. "
                "Before the capture, call update() with such a batch, and then reset()."
            )
        self.owners, self.forms = owners, forms
        self.scratch = Scratch(device, list(forms[0].recipes))
        self.ledgers = []
        for member, (owner, form) in enumerate(zip(owners, forms, strict=True)):
            owner.on_devices = owner.on_devices or OnDevices(owner.most_batches)
            self.ledgers.append(owner.on_devices.lasting_tally((key, member), device, form))
        self.addresses = tuple(buffer.address for buffer in self.ledgers)
        self.widths = [(owner, form.width) for owner, form in zip(owners, forms, strict=True) if form.width]
        self.has_single_batches = any(form.is_single for form in forms)


class _Plan(NamedTuple):
    station: _Station
    launches: Launches
    spans: tuple[int, int, int]  # how many values of storage each array needs
    no_rows: tuple[int, ...]


class DeviceFeed:
    def __init__(self, members: Sequence[Accumulator], may_decline: bool) -> None:
        self.accumulators = members
        self.may_decline = may_decline
        self.plans: dict[tuple[inputs.Look, ...], _Plan] = {}
        self.stations: dict[tuple[Any, ...], _Station] = {}
        self.declined: set[tuple[Any, ...]] = set()

    def add_if_planned(self, preds: object, target: object, weight: object) -> bool:
        """The whole of a usual update."""
        try:
            x, y, w = inputs.glance(preds), inputs.glance(target), inputs.glance(weight)
        except (TypeError, RuntimeError):
            return False
        found = self.plans.get((x[0], y[0], w[0]))
        if found is None or x[2] < found.spans[0] or y[2] < found.spans[1] or w[2] < found.spans[2]:
            return False
        self._run(found, (x[1], y[1] or x[1], w[1]))
        return True

    def add(self, place: Any, preds: object, target: object, weight: object, report: bool) -> list[State] | None:
        device = device_at(place)
        x = inputs.moved(preds, "values" if target is None else "preds", device)
        y = None if target is None else inputs.moved(target, "target", device)
        w = weight if weight is None or inputs.is_number(weight) else inputs.moved(weight, "weight", device)
        if not x.numel() or (y is not None and not y.numel()) or (hasattr(w, "numel") and not w.numel()):
            return None  # nothing to read, or an error
        looks, addresses, _ = zip(*map(inputs.glance, (x, y, w)), strict=True)
        with accumulators.lock:
            found = self.plans.get(looks) or self._plan(device, x, y, w)
            if found is None:
                return None
            if len(self.plans) >= MOST_PLANS:
                del self.plans[next(iter(self.plans))]
            self.plans[looks] = found
        run = self._run_and_report if report else self._run
        return run(found, (addresses[0], addresses[1] or addresses[0], addresses[2])) or []

    def _plan(self, device: Device, x: Any, y: Any, w: Any) -> _Plan | None:
        views = [inputs.view_of(array) for array in (x, x if y is None else y, w) if array is not None]
        shapes = [*map(inputs.stand_in, views), None]
        batch = (Values if y is None else Batch)(*shapes[:3])  # type: ignore[arg-type]
        passes = plan(batch, [each.request for each in self.accumulators])
        recipes = [recipe_of(step, None if w is None else views[2].dtype) for step in passes]
        owners, forms = self._members(passes, recipes)
        for owner, form in zip(owners, forms, strict=True):
            owner.check_width(form.width)

        # The limits and the requests go into error messages.
        key = device, *recipes, *((step.label_limit, step.limit_reason, *step.members) for step in passes)
        if key in self.declined or not _tables_fit(owners, forms):
            return None
        launches = self._launches(device, views, passes, recipes, forms)
        if launches is None:
            self.declined.add(key)
            return None
        if key not in self.stations:
            self.stations[key] = _Station(device, owners, forms, key)
        spans = views[0].span, 0 if y is None else views[1].span, 0 if w is None else views[2].span
        return _Plan(self.stations[key], launches, spans, (0,) * len(passes))

    def _members(self, passes: list[Pass], recipes: list[Recipe]) -> tuple[list[Accumulator], list[Form]]:
        """In the kernels' order."""
        owners, forms = [], []
        for scan, (step, recipe) in enumerate(zip(passes, recipes, strict=True)):
            for member, share in zip(step.members, recipe.shares, strict=True):
                owners.append(self.accumulators[member.place])
                is_single = share.keeps_rows or owners[-1].most_batches is not None
                forms.append(Form(member.request, member.width, share, is_single, scan, passes, recipes))
        return owners, forms

    def _launches(
        self, device: Device, views: list[View], passes: list[Pass], recipes: list[Recipe], forms: list[Form]
    ) -> Launches | None:
        try:
            return Launches(device, views, passes, recipes, tuple(form.is_single for form in forms))
        except Exception as error:  # Triton needs a C compiler, a writable cache and a recent driver
            if not self.may_decline:
                raise
            last_line = "".join(str(error).strip().splitlines()[-1:])
            placement.warn_of_copy(
                f"Triton could not build a kernel ({type(error).__name__}: {last_line})",
                "Set HOTLOOP_BACKEND=triton to see the whole error.",
            )
            return None

    def _run(self, found: _Plan, addresses: tuple[int, int, int]) -> None:
        station, launches = found.station, found.launches
        stream = launches.device.stream()
        with accumulators.lock:
            if unfixed := [(owner, width) for owner, width in station.widths if owner.device_width != width]:
                accumulators.fix_widths(unfixed)
            for buffer in station.ledgers:
                if buffer.stream != stream:
                    buffer.claimed()
            if station.has_single_batches:
                _run_with_single_batches(found, addresses, stream)
            else:
                launches.run(addresses, found.no_rows, station.addresses, station.addresses, station.scratch, stream)

    def _run_and_report(self, found: _Plan, addresses: tuple[int, int, int]) -> list[State]:
        station, launches, device = found.station, found.launches, found.launches.device
        if device.is_capturing():
            raise ValueError("Calling a metric returns a value, which a CUDA graph cannot capture. Call update().")
        kept, kept_addresses = _room_for_rows(found)
        tallies = [Tally(Buffer(device, form.size, zeroed=True), form, kept[form.scan]) for form in station.forms]
        own = tuple(tally.buffer.address for tally in tallies)
        with accumulators.lock:
            launches.run(addresses, kept_addresses, own, own, station.scratch, device.stream())
        by_owner = dict(zip(station.owners, read_batch(tallies), strict=True))
        states = [by_owner[each] for each in self.accumulators]
        add_to_all(self.accumulators, states)
        return states


def _tables_fit(owners: list[Accumulator], forms: list[Form]) -> bool:
    pairs = zip(owners, forms, strict=True)
    cells = sum(form.share.table.cells * (owner.most_batches or 1) for owner, form in pairs if form.share.table)
    if 8 * (cells + table_starts(forms[0].recipes)[1]) <= MOST_TABLE_BYTES:
        return True
    if any(form.is_worth_trimming for form in forms):
        placement.warn_of_copy(
            "A table with room for any predicted label is too large for the GPU", "Pass num_classes."
        )
    else:
        remedy = "Use fewer classes or bins, a shorter window, or weights of a narrower dtype."
        placement.warn_of_copy(f"The tables would take over {MOST_TABLE_BYTES >> 30} GiB on the GPU", remedy)
    return False


def _run_with_single_batches(found: _Plan, addresses: tuple[int, int, int], stream: int) -> None:
    """Windows and kept rows get new memory for each batch."""
    station, device = found.station, found.launches.device
    if device.is_capturing():
        raise ValueError(
            "A Window, Spearman, and AUROC or AveragePrecision without bins= take new memory for each batch, which a "
            "CUDA graph cannot capture. Update them outside the graph."
        )
    kept, kept_addresses = _room_for_rows(found)
    tallies = [
        Tally(Buffer(device, form.size, zeroed=False), form, kept[form.scan]) if form.is_single else None
        for form in station.forms
    ]
    own = tuple(tally.buffer.address if tally else each for tally, each in zip(tallies, station.addresses, strict=True))
    found.launches.run(addresses, kept_addresses, own, station.addresses, station.scratch, stream)
    for owner, tally in zip(station.owners, tallies, strict=True):
        if tally:
            owner.on_devices.batches.append(tally)


def _room_for_rows(found: _Plan) -> tuple[list[KeptRows | None], tuple[int, ...]]:
    """For each pass."""
    launches, recipes = found.launches, found.station.forms[0].recipes
    kept = [
        KeptRows(launches.device, recipe, extent.rows, extent.columns) if recipe.keeps_rows else None
        for recipe, extent in zip(recipes, launches.extents, strict=True)
    ]
    return kept, tuple(rows.buffer.address if rows else 0 for rows in kept)
