"""The part of a metric's state that lies on devices, and its way to the host."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hotloop.backends.dtypes import Array
from hotloop.backends.triton.devices import Buffer, Device
from hotloop.backends.triton.faults import explanation
from hotloop.backends.triton.variant import HEADER, Header
from hotloop.states import accumulator
from hotloop.states.device.decoding import Form, KeptRows, state_of
from hotloop.states.device.transfer import Transfer
from hotloop.states.state import State

if TYPE_CHECKING:
    from hotloop.states.accumulator import Accumulator


class Tally(NamedTuple):
    buffer: Buffer
    form: Form
    kept: KeptRows | None = None

    def state(self, numbers: dict[Buffer, Array]) -> State:
        if self.kept and numbers[self.buffer][Header.BATCHES]:
            return self.kept.state(numbers[self.kept.buffer])
        return state_of(numbers[self.buffer], self.form)


class OnDevices:
    """Of one accumulator."""

    def __init__(self, most_batches: int | None) -> None:
        self.lasting: dict[Any, Tally] = {}  # one for each device and kind of batch
        self.batches: deque[Tally] = deque(maxlen=most_batches)  # single ones that the host has not read yet
        self.kept_bytes = 0  # pushed since the last read
        self.generation = 0  # counts the times that batches were taken out

    def lasting_tally(self, key: object, device: Device, form: Form) -> Buffer:
        """Where each batch has its own tally, this one takes only the faults."""
        if key not in self.lasting:
            self.lasting[key] = Tally(Buffer(device, HEADER if form.is_single else form.size, zeroed=True), form)
        return self.lasting[key].buffer

    def push(self, tally: Tally) -> None:
        self.batches.append(tally)
        self.kept_bytes += tally.kept.buffer.tensor.nbytes if tally.kept else 0

    def take_out(self, batches: Sequence[Tally]) -> None:
        taken = {tally.buffer for tally in batches}
        while self.batches and self.batches[0].buffer in taken:
            self.batches.popleft()
        self.kept_bytes, self.generation = 0, self.generation + 1

    def clear(self) -> None:
        self.take_out(self.batches)
        for tally in self.lasting.values():
            tally.buffer.claimed().zero_()

    def forget_faults(self) -> None:
        for tally in self.lasting.values():
            tally.buffer.claimed()[Header.BAD_BATCHES : HEADER].zero_()


class _Held(NamedTuple):
    base: State
    generation: int
    lasting: list[Tally]
    batches: list[Tally]


class Snapshot:
    """Made under the lock, which takes no wait. It is read outside, so that no other thread waits with it."""

    def __init__(self, accumulators: Sequence[Accumulator]) -> None:
        self.accumulators, self.held = accumulators, []
        for each in accumulators:
            own = each.on_devices or OnDevices(None)
            self.held.append(_Held(each.base, own.generation, list(own.lasting.values()), list(own.batches)))
        self.transfer = _transfer_of([tally for held in self.held for tally in (*held.lasting, *held.batches)])

    def states(self, raises: bool) -> list[State]:
        """Each base with all that lay on devices. Single batches also move into the accumulator's base for good."""
        numbers, states = self.transfer.numbers(), []
        for held in self.held if raises else ():
            _raise_faults([(tally.form, numbers[tally.buffer]) for tally in held.lasting])
        for each, held in zip(self.accumulators, self.held, strict=True):
            state = held.base
            if held.batches:
                state = each.with_batches(state, [tally.state(numbers) for tally in held.batches])
                with accumulator.lock:
                    if each.base is held.base and each.on_devices.generation == held.generation:
                        each.base, each.device_width = state, 0
                        each.on_devices.take_out(held.batches)
            parts = [tally.state(numbers) for tally in held.lasting if numbers[tally.buffer][Header.BATCHES]]
            if len({part.width for part in (state, *parts)} - {0}) > 1:
                raise ValueError("A replayed CUDA graph has added rows of another width. Call reset().")
            for part in parts:
                state = state.merged(part)
            states.append(state)
        return states


def read_batch(tallies: list[Tally]) -> list[State]:
    """Raises as the host would have, if the batch was bad."""
    numbers, (buffer, form, _) = _transfer_of(tallies).numbers(), tallies[0]
    if numbers[buffer][Header.BAD_BATCHES]:
        raise ValueError(explanation(numbers[buffer], form.passes, form.recipes))
    return [tally.state(numbers) for tally in tallies]


def _transfer_of(tallies: list[Tally]) -> Transfer:
    buffers = [each.buffer for tally in tallies for each in (tally, tally.kept) if each]
    return Transfer(buffers, {tally.buffer: tally.form.size_for for tally in tallies if tally.form.is_mostly_empty})


def _raise_faults(headers: list[tuple[Form, Array]]) -> None:
    bad = [(form, header) for form, header in headers if header[Header.BAD_BATCHES]]
    if bad:
        batches = int(sum(header[Header.BAD_BATCHES] for _, header in bad))
        values = int(sum(header[Header.BAD_VALUES] for _, header in bad))
        form, header = bad[0]
        raise ValueError(
            f"{explanation(header, form.passes, form.recipes)}\n"
            f"On the GPU, update() met {values:,} bad {'value' if values == 1 else 'values'} in {batches:,} "
            f"{'batch, and left it' if batches == 1 else 'batches, and left them'} out. "
            "Call forget_bad_batches() to go on with the other batches, or reset()."
        )
