"""Rates, losses and shares of time for a training loop."""

from __future__ import annotations

import logging
import math
import operator
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from hotloop.measure.waiting import wait_for_devices
from hotloop.meter import values as meter_values
from hotloop.meter.output import Output, Record
from hotloop.meter.totals import Medians, Totals, rates
from hotloop.meter.window import OpenWindow, Phase

Batch = TypeVar("Batch")

MOST_RECORDS = 4000  # in `windows`, and in `epochs`
_Window = OpenWindow  # its name in pickles of version 0.1.0


class Meter:
    """Reports a loop's rates every `every` batches, through `logging` and to the JSON Lines file `path`.

        with hotloop.Meter(every=50, metrics=accuracy, path="train.jsonl") as meter:
            for x, y in meter.epoch(loader):
                ...
                meter.step(len(x), loss=loss)

    `metrics` is a metric, a set, a function or a dict of those; each is read at a window's edge and reset when the
    next epoch starts. The first `warmup` batches (by default, one window) stay out of the steady rate. `logger=None`
    prints nothing. Lines have the level INFO, and go to standard error if `logging` has no handler. `wait` replaces the
    call that waits for the GPU, and `clock` the timer. Different phases may nest.

    Where a framework owns the loop, call these from its hooks: `start_epoch`, `end_epoch`, `start_step`,
    `phase(name).start()` and `.stop()`, `start_evaluation` and `end_evaluation`.
    """

    def __init__(
        self,
        every: int = 50,
        *,
        metrics: Any = None,
        warmup: int | None = None,
        path: str | os.PathLike[str] | None = None,
        logger: logging.Logger | str | None = "hotloop.meter",
        wait: Callable[[], object] = wait_for_devices,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._every = _count("every", every, least=1)
        self._warmup = self._every if warmup is None else _count("warmup", warmup, least=0)
        self._metrics = meter_values.named_metrics(metrics)
        self._wait, self._clock = wait, clock
        self._output = Output(logger, path)
        self.windows: list[Record] = []
        self.epochs: list[Record] = []
        self._this_epoch, self._after_warmup, self._medians = Totals(), Totals(), Medians()

        self._batch = 0
        self._edge = self._next_edge()
        self._phases: dict[str, Phase] = {}
        self._epoch = 0
        self._epoch_started: float | None = None
        self._epoch_loss = self._epoch_weight = 0.0
        self._evaluations = 0  # how many are open: they may nest
        self._closed = False
        self._hooked = False  # whether `start_step` is in use: only it needs the clock read at each step
        self._started = self._evaluation_started = self._idle_since = clock()
        self._window = OpenWindow(self._started, 0)

    def step(self, samples: Any = None, *, tokens: Any = None, loss: Any = None, updated: bool = True) -> Record | None:
        """Ends a batch. Returns the window's record if this batch closed one.

        `loss` is the batch's mean, and is weighted by `tokens`, or else by `samples`. Each may be a tensor on a GPU.
        While gradients accumulate, pass `updated=False`: a window ends only on an update.
        """
        if self._evaluations:
            return None
        window = self._window
        if loss is not None and type(loss) is not float:
            loss = meter_values.hold(loss)
        weight = tokens if tokens is not None else samples if samples is not None else 1
        if (samples is None or type(samples) is int) and (tokens is None or type(tokens) is int):
            window.samples += samples or 0
            window.tokens += tokens or 0
        else:
            window.held_counts.append((meter_values.count(samples), meter_values.count(tokens)))
        if type(loss) is float and type(weight) is int:
            if weight:  # a batch of padding alone has a NaN loss
                window.loss += loss * weight
                window.weight += weight
        elif loss is not None:
            window.held_losses.append((loss, weight))
        self._batch += 1
        if not updated:
            window.accumulated += 1
        elif self._batch >= self._edge:
            return self._close_window()
        if self._hooked:
            self._idle_since = self._clock()
        return None

    def epoch(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yields the batches of one epoch, and counts the wait for each as "data". Leaving the loop ends the epoch."""
        if self._evaluations:  # a pass over held-out data is no epoch
            yield from batches
            return
        self.start_epoch()
        number, clock, data = self._epoch, self._clock, self.phase("data")
        try:
            asked = clock()
            for batch in batches:
                data._seconds += clock() - asked
                yield batch
                del batch  # or two batches would be in memory while the next one loads
                asked = clock()
        finally:
            if self._epoch == number:
                self.end_epoch()

    def phase(self, name: str) -> Phase:
        """The stopwatch called `name`. Its share of the time is in every record."""
        try:
            return self._phases[name]
        except KeyError:
            return self._phases.setdefault(name, Phase(self))

    @contextmanager
    def evaluation(self) -> Iterator[dict[str, Any]]:
        """Keeps a block out of every rate. Values put in the dict that it gives are recorded."""
        values: dict[str, Any] = {}
        self.start_evaluation()
        try:
            yield values
        finally:
            self.end_evaluation(values)

    def start_step(self) -> None:
        """For hooks: a batch has arrived. The time since the last step or phase ended counts as "data"."""
        now = self._clock()
        if self._hooked or self._batch == self._window.first_batch:  # or the last step's end is unknown
            self.phase("data")._seconds += now - self._idle_since
        self._hooked, self._idle_since = True, now

    def start_epoch(self, number: int | None = None) -> None:
        """For hooks. Epochs count from 1; a resumed run can give its own `number`."""
        self.end_epoch()
        if self._epoch:
            meter_values.reset(self._metrics)
        self._epoch = self._epoch + 1 if number is None else number
        self._epoch_started = self._restart()

    def end_epoch(self, values: Mapping[str, Any] | None = None) -> Record | None:
        """For hooks. Returns the epoch's record, or None if no batch has run since the last one."""
        self._close_window()
        totals, started, loss, weight = self._this_epoch, self._epoch_started, self._epoch_loss, self._epoch_weight
        self._this_epoch, self._epoch_started = Totals(), None
        self._epoch_loss = self._epoch_weight = 0.0
        counts = totals.counts()
        if not counts["batches"]:
            return None
        if started is None:  # a loop that only calls `step` and `end_epoch`
            self._epoch += 1
        record = self._record("epoch", **counts, epoch_s=totals.seconds(), **totals.rates(), shares=totals.shares())
        record["values"] = {**self._values(loss, weight), **meter_values.plain(values or {})}
        self.epochs.append(self._output.write(record))
        del self.epochs[:-MOST_RECORDS]
        if started is None:
            meter_values.reset(self._metrics)
        return record

    def start_evaluation(self) -> None:
        """For hooks: closes the window, and stops the clock until `end_evaluation`."""
        if not self._evaluations:
            self._close_window()
            self._evaluation_started = self._clock()
        self._evaluations += 1

    def end_evaluation(self, values: Mapping[str, Any] | None = None) -> None:
        """For hooks. Without values it writes nothing, so it also suits saving a checkpoint."""
        if self._evaluations:
            self._evaluations -= 1
            if not self._evaluations:
                self._restart()
        if values:
            seconds = self._clock() - self._evaluation_started
            self._output.write(self._record("evaluation", seconds=seconds, values=meter_values.plain(values)))

    @property
    def steady(self) -> dict[str, float]:
        """The median of each rate over the windows after the warm-up. Empty until there is one.

        Past 50,000 windows, it is that of a random sample.
        """
        return self._medians.values()

    @property
    def overall(self) -> dict[str, float]:
        """Work over time in the windows after the warm-up, stalls included."""
        return self._after_warmup.rates()

    def close(self) -> Record:
        """Ends the open window and epoch, then writes and returns the run's summary."""
        if self._epoch_started is None:
            self._close_window()
        else:
            self.end_epoch()
        record = self._record("summary", **self.steady, shares=self._after_warmup.shares())
        if not self._closed:
            self._closed = True
            self._output.write(record)
        return record

    def __enter__(self) -> Meter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_epoch_first_window" in state:  # version 0.1.0 kept every window, and no totals
            first = vars(self).pop("_epoch_first_window")
            self._this_epoch, self._after_warmup, self._medians = Totals(), Totals(), Medians()
            for window in self.windows[:first]:
                self._add_up(window)
            self._this_epoch = Totals()
            for window in self.windows[first:]:
                self._add_up(window)

    def _next_edge(self) -> int:
        edge = (self._batch // self._every + 1) * self._every
        return min(edge, self._warmup) if self._batch < self._warmup else edge

    def _restart(self) -> float:
        """Forgets the time since the last window closed."""
        self._wait()
        now = self._clock()
        for phase in self._phases.values():
            phase._take(now)
        self._window, self._idle_since = OpenWindow(now, self._batch), now
        return now

    def _close_window(self) -> Record | None:
        window = self._window
        if self._batch == window.first_batch:
            return None
        self._wait()
        loss, weight = meter_values.weighted_sum(window.held_losses)  # with JAX, reading these is what waits
        loss, weight, counts = loss + window.loss, weight + window.weight, window.counts(self._batch)
        now = self._clock()
        seconds, warmup = now - window.started, window.first_batch < self._warmup
        shares = {name: phase._take(now) / (seconds or math.inf) for name, phase in self._phases.items()}
        self._window = OpenWindow(now, self._batch)
        self._edge = self._next_edge()
        self._epoch_loss += loss
        self._epoch_weight += weight
        record = self._record("window", warmup=warmup, **counts, seconds=seconds, **rates(counts, seconds))
        record["shares"], record["values"] = shares, self._values(loss, weight)
        self.windows.append(self._output.write(record))
        del self.windows[:-MOST_RECORDS]
        self._add_up(record)
        self._idle_since = self._clock()
        return record

    def _add_up(self, window: Record) -> None:
        self._this_epoch.add(window)
        if not window["warmup"]:
            self._after_warmup.add(window)
            self._medians.add(window)

    def _record(self, kind: str, **fields: Any) -> Record:
        epoch = self._epoch + (kind == "window" and self._epoch_started is None)
        return {
            "kind": kind,
            "epoch": epoch,
            "batch": self._batch,
            "elapsed_s": self._clock() - self._started,
            **fields,
        }

    def _values(self, loss: float, weight: float) -> dict[str, Any]:
        values = {"loss": loss / weight} if weight else {}
        return values | meter_values.compute(self._metrics) if self._metrics else values


def _count(name: str, value: int, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} is a whole number of batches, at least {least}, not {value!r}")
    return operator.index(value)
