"""The part of a metric's state that lies on devices, and its way to the host."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from hotloop.backends.dtypes import Array
from hotloop.backends.triton.devices import Buffer, Device
from hotloop.backends.triton.faults import explanation
from hotloop.backends.triton.variant import HEADER, Header
from hotloop.states.device.decoding import Form, KeptRows, state_of
from hotloop.states.state import State

if TYPE_CHECKING:
    from hotloop.states.accumulator import Accumulator


class Tally(NamedTuple):
    buffer: Buffer
    form: Form
    kept: KeptRows | None = None


class OnDevices:
    """Of one accumulator."""

    def __init__(self, most_batches: int | None) -> None:
        self.lasting: dict[Any, Tally] = {}  # one for each device and kind of batch
        self.batches: deque[Tally] = deque(maxlen=most_batches)  # single ones that the host has not read yet

    def lasting_tally(self, key: object, device: Device, form: Form) -> Buffer:
        """Where each batch has its own tally, this one takes only the faults."""
        if key not in self.lasting:
            self.lasting[key] = Tally(Buffer(device, HEADER if form.is_single else form.size, zeroed=True), form)
        return self.lasting[key].buffer

    def clear(self) -> None:
        self.batches.clear()
        for tally in self.lasting.values():
            tally.buffer.claimed().zero_()

    def forget_faults(self) -> None:
        for tally in self.lasting.values():
            tally.buffer.claimed()[Header.BAD_BATCHES : HEADER].zero_()

    @staticmethod
    def collect(accumulators: Sequence[Accumulator], raises: bool) -> list[list[State]]:
        """Moves single batches into each accumulator's base, and returns the states of its lasting tallies."""
        held = [each.on_devices or OnDevices(None) for each in accumulators]
        tallies = [tally for each in held for tally in (*each.lasting.values(), *each.batches)]
        numbers = dict(zip(map(id, tallies), _fetched(tallies), strict=True))
        for each in held if raises else ():
            _raise_faults([(tally.form, numbers[id(tally)]) for tally in each.lasting.values()])

        states = []
        for accumulator, each in zip(accumulators, held, strict=True):
            if each.batches:
                accumulator.absorb([state_of(numbers[id(tally)], tally.form, tally.kept) for tally in each.batches])
                each.batches.clear()
            used = [tally for tally in each.lasting.values() if numbers[id(tally)][Header.BATCHES]]
            states.append([state_of(numbers[id(tally)], tally.form, None) for tally in used])
        return states


def read_batch(tallies: list[Tally]) -> list[State]:
    """Raises as the host would have, if the batch was bad."""
    numbers, form = _fetched(tallies), tallies[0].form
    if numbers[0][Header.BAD_BATCHES]:
        raise ValueError(explanation(numbers[0], form.passes, form.recipes))
    return [state_of(each, tally.form, tally.kept) for each, tally in zip(numbers, tallies, strict=True)]


def _raise_faults(headers: list[tuple[Form, Array]]) -> None:
    bad = [(form, header) for form, header in headers if header[Header.BAD_BATCHES]]
    if bad:
        batches, values = (
            int(sum(header[field] for _, header in bad)) for field in (Header.BAD_BATCHES, Header.BAD_VALUES)
        )
        form, header = bad[0]
        raise ValueError(
            f"{explanation(header, form.passes, form.recipes)}\n"
            f"On the GPU, update() met {values:,} bad {'value' if values == 1 else 'values'} in {batches:,} "
            f"{'batch, and left it' if batches == 1 else 'batches, and left them'} out. "
            "Call forget_bad_batches() to go on with the other batches, or reset()."
        )


def _fetched(tallies: list[Tally]) -> list[Array]:
    """An open table is mostly empty, so its header comes first and says how much to fetch."""
    parts = [(tally.buffer, len(tally.buffer.tensor)) for tally in tallies]
    wide = [place for place, tally in enumerate(tallies) if tally.form.is_worth_trimming and parts[place][1] > HEADER]
    for place, header in zip(wide, _transferred([(parts[place][0], HEADER) for place in wide]), strict=True):
        parts[place] = parts[place][0], tallies[place].form.size_for(int(header[Header.CLASSES]))
    return _transferred(parts)


def _transferred(parts: list[tuple[Buffer, int]]) -> list[Array]:
    """The first numbers of each buffer, in one transfer from each device."""
    arrays: dict[int, Array] = {}
    for device in dict.fromkeys(buffer.device for buffer, _ in parts):
        if device.is_capturing():
            raise ValueError(
                "Reading a metric waits for the GPU, which a CUDA graph cannot capture. Read it afterwards."
            )
        here = {place: buffer.claimed()[:size] for place, (buffer, size) in enumerate(parts) if buffer.device is device}
        joined = torch.cat(list(here.values())).cpu().numpy()
        arrays.update(zip(here, np.split(joined, np.cumsum([len(each) for each in here.values()])[:-1]), strict=True))
    return [arrays[place] for place in range(len(parts))]
