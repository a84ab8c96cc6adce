"""The lasting memory and the kernels for batches that a set adds up alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hotloop.backends import placement
from hotloop.backends.plan import Pass
from hotloop.backends.triton.devices import WARM_UP, Buffer, Device
from hotloop.backends.triton.launches import Kernels, Launches, Scratch
from hotloop.backends.triton.recipe import Recipe
from hotloop.backends.triton.variant import table_starts
from hotloop.states import accumulator
from hotloop.states.accumulator import Accumulator
from hotloop.states.device.decoding import Form, KeptRows
from hotloop.states.device.tallies import OnDevices, Tally, read_batch
from hotloop.states.state import State

MOST_TABLE_BYTES = 2**30  # for a whole set
MOST_KEPT_BYTES = 2**28

Addresses = tuple[int, int, int]  # of preds, target and weight


class Station:
    """Its addresses never change, so a CUDA graph can hold them. Members are in the kernels' order."""

    def __init__(
        self, device: Device, members: Sequence[Accumulator], passes: list[Pass], recipes: list[Recipe]
    ) -> None:
        self.device, self.recipes = device, recipes
        self.owners: list[Accumulator] = []
        self.forms: list[Form] = []
        for scan, (step, recipe) in enumerate(zip(passes, recipes, strict=True)):
            for member, share in zip(step.members, recipe.shares, strict=True):
                self.owners.append(members[member.place])
                is_single = share.keeps_rows or self.owners[-1].most_batches is not None
                self.forms.append(Form(member.request, member.width, share, is_single, scan, passes, recipes))
        self.widths = [(owner, form.width) for owner, form in zip(self.owners, self.forms, strict=True) if form.width]
        self.has_single_batches = any(form.is_single for form in self.forms)
        self.kernels = Kernels(device, recipes, tuple(form.is_single for form in self.forms))
        self.ledgers: list[Buffer] = []

    def fits(self) -> bool:
        """Warns if its tables would take too much of the device."""
        pairs = zip(self.owners, self.forms, strict=True)
        cells = sum(form.share.table.cells * (owner.most_batches or 1) for owner, form in pairs if form.share.table)
        if 8 * (cells + table_starts(self.recipes)[1]) <= MOST_TABLE_BYTES:
            return True
        if any(form.is_mostly_empty for form in self.forms):
            placement.warn_of_copy("Tables for any predicted label are too large for the GPU", "Pass num_classes.")
        else:
            remedy = "Use fewer classes or bins, a shorter window, or weights of a narrower dtype."
            placement.warn_of_copy(f"The tables would take over {MOST_TABLE_BYTES >> 30} GiB on the GPU", remedy)
        return False

    def allocate(self, key: tuple[Any, ...]) -> None:
        """Members keep their tallies under `key`, so that an equal set finds them again."""
        with accumulator.lock:
            for owner, width in self.widths:
                owner.check_width(width)
            if self.ledgers:
                return
            if self.device.is_capturing():
                raise ValueError(WARM_UP)
            self.scratch = Scratch(self.device, self.recipes)
            ledgers = []
            for member, (owner, form) in enumerate(zip(self.owners, self.forms, strict=True)):
                owner.on_devices = owner.on_devices or OnDevices(owner.most_batches)
                ledgers.append(owner.on_devices.lasting_tally((key, member), self.device, form))
            self.ledgers, self.addresses = ledgers, tuple(buffer.address for buffer in ledgers)
            self.no_rows = (0,) * len(self.recipes)

    def add(self, launches: Launches, inputs: Addresses) -> None:
        stream = self.device.stream()
        with accumulator.lock:
            if unfixed := [(owner, width) for owner, width in self.widths if owner.device_width != width]:
                accumulator.fix_widths(unfixed)
            for buffer in self.ledgers:
                if buffer.stream != stream:
                    buffer.claimed()
            if not self.has_single_batches:
                launches.run(inputs, self.no_rows, self.addresses, self.addresses, self.scratch, stream)
                return
            self._add_with_single_batches(launches, inputs, stream)
        if full := [owner for owner in self.owners if owner.on_devices.kept_bytes > MOST_KEPT_BYTES]:
            accumulator.settle(full)

    def _add_with_single_batches(self, launches: Launches, inputs: Addresses, stream: int) -> None:
        """Windows and kept rows get new memory for each batch."""
        if self.device.is_capturing():
            raise ValueError(
                "A Window, Spearman, and AUROC or AveragePrecision without bins= take new memory for each batch, "
                "which a CUDA graph cannot capture. Update them outside the graph."
            )
        kept, kept_addresses = self._room_for_rows(launches)
        tallies = [self._tally(form, kept, zeroed=False) if form.is_single else None for form in self.forms]
        own = tuple(
            tally.buffer.address if tally else each for tally, each in zip(tallies, self.addresses, strict=True)
        )
        launches.run(inputs, kept_addresses, own, self.addresses, self.scratch, stream)
        for owner, tally in zip(self.owners, tallies, strict=True):
            if tally:
                owner.on_devices.push(tally)

    def read(self, launches: Launches, inputs: Addresses) -> dict[Accumulator, State]:
        """A batch's own states. Waits, and adds nothing."""
        if self.device.is_capturing():
            raise ValueError("Calling a metric returns a value, which a CUDA graph cannot capture. Call update().")
        kept, kept_addresses = self._room_for_rows(launches)
        tallies = [self._tally(form, kept, zeroed=True) for form in self.forms]
        own = tuple(tally.buffer.address for tally in tallies)
        with accumulator.lock:
            launches.run(inputs, kept_addresses, own, own, self.scratch, self.device.stream())
        return dict(zip(self.owners, read_batch(tallies), strict=True))

    def _tally(self, form: Form, kept: list[KeptRows | None], zeroed: bool) -> Tally:
        return Tally(Buffer(self.device, form.size, zeroed), form, kept[form.scan] if form.share.keeps_rows else None)

    def _room_for_rows(self, launches: Launches) -> tuple[list[KeptRows | None], tuple[int, ...]]:
        """For each pass."""
        kept = [
            KeptRows(self.device, recipe, extent.rows, extent.columns) if recipe.keeps_rows else None
            for recipe, extent in zip(self.recipes, launches.extents, strict=True)
        ]
        return kept, tuple(rows.buffer.address if rows else 0 for rows in kept)
