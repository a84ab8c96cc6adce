"""Finds the rewrites that are right for a model, and then keeps those that are faster."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from hotloop.extras import require
from hotloop.measure import allocator
from hotloop.measure.statistics import Comparison, Interval, verdict
from hotloop.measure.timing import Job
from hotloop.tuning import advice, copying, interception
from hotloop.tuning.breakdown import Cost, breakdown
from hotloop.tuning.call_timing import CallTiming
from hotloop.tuning.checking import Checker
from hotloop.tuning.clock import Clock
from hotloop.tuning.install import can_be_tuned, install
from hotloop.tuning.result import FOUND_NO, Attempt, Result
from hotloop.tuning.rewrite import Rewrite
from hotloop.tuning.rewrites import EXACT, LAYERS, MEMORY, ON_REQUEST, WHOLE_MODEL
from hotloop.tuning.stand_ins import StandIns
from hotloop.tuning.stopwatch import THRESHOLD, Stopwatch
from hotloop.tuning.workload import LossFunction, Workload

_OUT_OF_TIME = "out of time: raise budget_s"
_REASONS = {"faster": "", "slower": "slower", "same": "no gain", "inconclusive": "no clear gain"}
_STEPS_FOR_EVAL_MODE = 25  # a budget of fewer is spent on train mode alone


def tune(
    model: nn.Module,
    inputs: Any,
    target: Any = None,
    loss_fn: LossFunction | None = None,
    *,
    budget_s: float = 30.0,
    compile: bool = False,
    bfloat16: bool = False,
    fast_dropout: bool = False,
    reuse_memory: bool = True,
) -> Result:
    """Finds rewrites that speed up `loss_fn(model(inputs), target).backward()` and keep its result.

    Train `result.model`, a copy, and print the result for the evidence. `inputs` is one argument for the model, or a
    tuple or dict of them. Without `loss_fn`, the loss is the model's own, or that of its `training_step`.

    `compile` and `bfloat16` also try `torch.compile` and autocast, which change the numerics. `fast_dropout` also tries
    masks from another random stream. `reuse_memory=False` leaves the process's allocator alone.

    No check or timing starts once `budget_s` is spent, and one that has begun runs to its end. Compiling comes on top.
    The check is in train mode, and also in eval mode if the budget has room for 25 steps.
    """
    _check_arguments(model, target, loss_fn, budget_s)
    require("scipy.stats", "measure")
    requested = {"compile": compile, "bfloat16": bfloat16, "fast_dropout": fast_dropout}
    rewrites = [*[MEMORY] * reuse_memory, *EXACT, *(each for option, each in ON_REQUEST.items() if requested[option])]
    if obstacle := _obstacle(model):
        return Result(model, [_dropped(rewrite, obstacle) for rewrite in rewrites])
    finds_anomalies = torch.is_anomaly_enabled()
    with torch.inference_mode(False), torch.enable_grad(), torch.autograd.set_detect_anomaly(False):
        workload, backup = Workload(model, inputs, target, loss_fn), copying.Backup(model)
        try:
            with workload.own_random_state(), _allocator_put_back(reuse_memory):
                backup.hide_gradients()
                result = _Search(model, workload, backup, budget_s).run(rewrites, finds_anomalies)
        except copying.Entangled as error:
            return Result(model, [_dropped(rewrite, str(error)) for rewrite in rewrites])
        finally:
            backup.restore()
        del workload
        tuned = copying.duplicate(model)
    install(tuned, [attempt.name for attempt in result.rewrites if attempt.kept])
    copying.copy_gradient_hooks(model, tuned)
    return replace(result, model=tuned)


def _check_arguments(model: nn.Module, target: object, loss_fn: object, budget_s: float) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"tune takes a torch.nn.Module first; got {type(model).__name__}.")
    needs_loss = loss_fn is not None or (target is not None and not hasattr(model, "training_step"))
    if needs_loss and (not callable(loss_fn) or isinstance(loss_fn, type)):
        raise TypeError(f"loss_fn is called as loss_fn(outputs, target), like nn.MSELoss(); got {loss_fn!r}.")
    if loss_fn is None and not getattr(model, "automatic_optimization", True):
        raise ValueError("This training_step steps its own optimizers. Tune each network in it, with a loss_fn.")
    if not budget_s > 0:
        raise ValueError(f"budget_s must be a positive number of seconds; got {budget_s}.")
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        raise ValueError("The model has lazy modules. Run it on one batch first, so that they get their shapes.")
    if not any(param.requires_grad for param in model.parameters()):
        raise ValueError("tune speeds up training, but no parameter requires a gradient. Unfreeze those to train.")


def _obstacle(model: nn.Module) -> str | None:
    if any(module._compiled_call_impl or "_orig_mod" in module._modules for module in model.modules()):
        return "the model is already compiled; tune the plain one with compile=True"
    if "forward" in vars(model):
        return "the model's forward has been replaced, as accelerator.prepare does; tune it before that"
    if not can_be_tuned(model):
        return f"a {type(model).__name__} cannot be given another forward; tune the plain model"
    return None


@contextlib.contextmanager
def _allocator_put_back(may_change: bool) -> Iterator[None]:
    was_reusing = allocator.is_reusing()
    if may_change:
        allocator.stop_reusing()
    try:
        yield
    finally:
        allocator.start_reusing() if was_reusing else allocator.stop_reusing()


class _Search:
    def __init__(self, model: nn.Module, workload: Workload, backup: copying.Backup, budget_s: float) -> None:
        self._model, self._workload, self._backup = model, workload, backup
        self._watch = Stopwatch(budget_s, workload.wait)
        self._stand_ins = StandIns(model)
        self._attempts: dict[Rewrite, Attempt] = {}
        copying.refuse_closures(model)
        started = time.perf_counter()
        self._checker = Checker(workload, self._stand_ins, model, backup)
        if not self._checker.is_finite:
            raise ValueError("The loss is not finite on this batch, so no rewrite could be checked. Use another batch.")
        first_step_s = time.perf_counter() - started
        self._stock_step = self._step([])
        if first_step_s < budget_s / 8:
            self._watch.calibrate(self._stock_step)
        else:
            self._watch.step_s = first_step_s
        checks_eval = _STEPS_FOR_EVAL_MODE * self._watch.step_s < budget_s
        self._fails_in_eval = checks_eval and not self._checker.add_eval_mode()
        workload.drop_large_copies()
        self._stock_step = self._step([])  # anew, in case eval mode has shown that it needs weights of its own

    def run(self, rewrites: list[Rewrite], finds_anomalies: bool) -> Result:
        watch, costs = self._watch, self._try_kernels_and_memory(rewrites)
        whole_model = [rewrite for rewrite in WHOLE_MODEL if rewrite in rewrites]
        for place, rewrite in enumerate(whole_model):
            self._try_on_whole_steps(rewrite, watch.left_s() / (len(whole_model) - place + 1))
        self._try_memory_on_whole_steps()
        speedup, interval = self._time_all_together()
        notes = []
        if finds_anomalies:
            notes.append(advice.about_anomalies(self._stock_step, watch))
        if self._backup.reached:
            notes.append(
                f"loss_fn reads the original model's {self._backup.reached}. Make it read result.model instead."
            )
        if self._workload.on_cpu:
            notes += advice.about_missing_kernels()
            notes += advice.about_optimizers(self._model, watch.step_s / speedup, watch)
            notes += advice.about_threads(self._step(self._kept()), watch)
        if self._fails_in_eval:
            notes.append("The stock model fails on this batch in eval mode, so only train mode was checked.")
        attempts = [self._attempts.get(rewrite) or _dropped(rewrite, _OUT_OF_TIME) for rewrite in rewrites]
        return Result(self._model, attempts, speedup, interval, watch.step_s, costs, notes)

    def _try_kernels_and_memory(self, rewrites: list[Rewrite]) -> list[Cost]:
        watch = self._watch
        if watch.left_s() <= 0:
            return []
        tries_memory = MEMORY in rewrites and self._workload.on_cpu and allocator.can_reuse()
        if tries_memory:
            system_s = watch.system_s(self._stock_step)
            allocator.start_reusing()
        else:
            self._drop([MEMORY], f"{FOUND_NO} {MEMORY.needs}")
        right = self._right_ones([rewrite for rewrite in rewrites if rewrite in EXACT], [])
        right += self._right_ones([rewrite for rewrite in rewrites if rewrite.changes_random_stream], right)
        layers = [chosen for layer in LAYERS if (chosen := [rewrite for rewrite in layer if rewrite in right])]
        steps = [self._step([each for layer in layers[: count + 1] for each in layer]) for count in range(len(layers))]
        timing = CallTiming(watch, [self._stock_step, *steps], [[each.name for each in layer] for layer in layers])
        timing.run(watch.left_s() * (0.3 if set(WHOLE_MODEL) & set(rewrites) else 0.5))
        for rewrite in right:
            gains = (timing.own_calls(rewrite.name).speed_ratio or 0) > 1 + THRESHOLD
            self._record(rewrite, timing.whole_step(rewrite.name), gains)
        if self._product_of_gains() <= 1 + THRESHOLD:
            self._drop(self._kept(), "too small a gain")
        if tries_memory:
            saved_s = (system_s - watch.system_s(self._stock_step)) / torch.get_num_threads()
            ratio = watch.step_s / max(watch.step_s - saved_s, watch.step_s / 10)
            self._record(MEMORY, Comparison(ratio, None, "same", 1), ratio > 1 + THRESHOLD / 2)
        return breakdown(timing.stock_clocks)

    def _right_ones(self, candidates: list[Rewrite], beside: list[Rewrite]) -> list[Rewrite]:
        """Those that have something to act on, and pass the check. Only if they fail together is each checked alone."""
        if not interception.IS_SUPPORTED:
            self._drop(candidates, "needs a later torch")
            return []
        if not candidates:
            return []
        with Clock().running() as clock:
            problem = self._problem([*beside, *candidates])
        if problem is None:
            for idle in [rewrite for rewrite in candidates if not clock.changed[rewrite.name]]:
                self._drop([idle], f"{FOUND_NO} {idle.needs}")
            return [rewrite for rewrite in candidates if clock.changed[rewrite.name]]
        if len(candidates) == 1:
            self._drop(candidates, problem)
            return []
        right: list[Rewrite] = []
        for half in (candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]):
            if self._watch.left_s() > 0:
                right += self._right_ones(half, [*beside, *right])
        return right

    def _problem(self, rewrites: list[Rewrite]) -> str | None:
        try:
            return self._checker.mismatch(rewrites)
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            return f"failed with {type(error).__name__}: {first_line}"

    def _try_on_whole_steps(self, rewrite: Rewrite, budget_s: float) -> None:
        if not self._watch.has_time():
            return
        kept = self._kept()
        with self._watch.paused() if rewrite.compiles else contextlib.nullcontext():
            if problem := self._problem([*(each for each in kept if not each.changes_random_stream), rewrite]):
                return self._drop([rewrite], problem)
            steps = self._step(kept), self._step([*kept, rewrite])
            for step in steps:
                step()
        found = self._watch.compare(steps[0], {"new": steps[1]}, budget_s)["new"]
        if found.interval is not None:
            self._record(rewrite, found, found.verdict == "faster")

    def _try_memory_on_whole_steps(self) -> None:
        """Where it spares few page faults, its huge pages may still gain."""
        attempt = self._attempts.get(MEMORY)
        if not attempt or attempt.kept or attempt.speed_ratio is None:
            return
        if self._watch.has_time(comparisons=2):
            step = self._step(self._kept())
            steps = _after(allocator.stop_reusing, step), _after(allocator.start_reusing, step)
            ratio, interval = self._watch.ratio(*steps, self._watch.left_s() * 0.45)
            self._record(
                MEMORY, Comparison(ratio, interval, verdict(ratio, interval, THRESHOLD), 1), ratio > 1 + THRESHOLD
            )
        allocator.stop_reusing()

    def _time_all_together(self) -> tuple[float, Interval | None]:
        """Anew, and without the clock: ratios that were chosen for being high are too high on average."""
        kept = [rewrite for rewrite, attempt in self._attempts.items() if attempt.kept]
        if not kept or not self._watch.has_time((1 + 1 / self._product_of_gains()) / 2):
            return self._product_of_gains(), None
        stock, best = self._stock_step, self._step(kept)
        if MEMORY in kept:
            stock, best = _after(allocator.stop_reusing, stock), _after(allocator.start_reusing, best)
        speedup, interval = self._watch.ratio(stock, best, self._watch.left_s() * 0.7)
        if speedup > 1 + THRESHOLD:
            return speedup, interval
        self._drop(kept, "no gain in a whole step")
        return 1.0, None

    def _kept(self) -> list[Rewrite]:
        return [rewrite for rewrite, attempt in self._attempts.items() if attempt.kept and rewrite is not MEMORY]

    def _product_of_gains(self) -> float:
        return math.prod(attempt.speed_ratio or 1 for attempt in self._attempts.values() if attempt.kept)

    def _step(self, rewrites: Sequence[Rewrite]) -> Job:
        """The search sets the allocator by itself."""
        return self._workload.step(self._stand_ins.trainee([rewrite for rewrite in rewrites if rewrite is not MEMORY]))

    def _record(self, rewrite: Rewrite, found: Comparison, kept: bool) -> None:
        reason = "" if kept else _REASONS[found.verdict]
        self._attempts[rewrite] = replace(
            _dropped(rewrite, reason), kept=kept, speed_ratio=found.speed_ratio, interval=found.interval
        )

    def _drop(self, rewrites: Sequence[Rewrite], reason: str) -> None:
        for rewrite in rewrites:
            self._attempts[rewrite] = replace(
                self._attempts.get(rewrite) or _dropped(rewrite, reason), kept=False, reason=reason
            )


def _after(prepare: Job, step: Job) -> Job:
    return lambda: (prepare(), step())


def _dropped(rewrite: Rewrite, reason: str) -> Attempt:
    return Attempt(
        rewrite.name, False, reason, rewrite.tolerance is not None, changes_random_stream=rewrite.changes_random_stream
    )
