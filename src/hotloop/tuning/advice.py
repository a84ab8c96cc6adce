"""Gains that lie outside the model. They are measured, and left for the user to apply."""

from __future__ import annotations

import torch
from torch import nn

from hotloop import extension, optim
from hotloop.measure.timing import Job, turn
from hotloop.tuning import native
from hotloop.tuning.stopwatch import THRESHOLD, Stopwatch

_LEAST_SAMPLED_VALUES = 1 << 22  # more than a cache holds, with their gradients and moments


def about_anomalies(step: Job, watch: Stopwatch) -> str:
    cost = ""
    if watch.has_time():
        with torch.autograd.set_detect_anomaly(True):
            cost = f" It made a stock step {turn(step) / watch.step_s:.1f}× as long."
    return (
        f"Anomaly detection is on, and was off for these timings.{cost} "
        "Unless you are tracing a NaN, call torch.autograd.set_detect_anomaly(False)."
    )


def about_missing_kernels() -> list[str]:
    if native.is_available():
        return []
    if extension.HAS_EXTENSION:
        return ["hotloop's C++ kernels were not tried, since HOTLOOP_BACKEND is reference. Unset it, and tune again."]
    return [
        f"hotloop's C++ kernels were not tried, since its core did not load ({extension.EXTENSION_ERROR}). "
        "Reinstall hotloop from a wheel or with GCC or Clang, and tune again."
    ]


def about_threads(step: Job, watch: Stopwatch) -> list[str]:
    present = torch.get_num_threads()
    if present == 1:
        return ["Threads: torch uses 1. If other cores are free, try more with torch.set_num_threads."]
    if not watch.has_time():
        return []

    def with_threads(count: int) -> Job:
        def run() -> None:
            if torch.get_num_threads() != count:
                torch.set_num_threads(count)
            step()

        return run

    fewer = {str(count): with_threads(count) for count in (present // 2, present // 4) if count}
    try:
        for job in fewer.values():
            job()  # the libraries race anew for each count
        found = watch.compare(with_threads(present), fewer, 1 + 10 * watch.step_s)
    finally:
        torch.set_num_threads(present)
    if gains := [(each.speed_ratio, count) for count, each in found.items() if each.verdict == "faster"]:
        ratio, count = max(gains)
        return [f"Threads: torch.set_num_threads({count}) made the step {ratio:.2f}× as fast as with {present}."]
    return []


def about_optimizers(model: nn.Module, step_s: float, watch: Stopwatch) -> list[str]:
    """Timed on tensors like the model's. Large ones are scaled down, since their state might not fit beside it."""
    params = [param for param in model.parameters() if param.requires_grad and param.is_floating_point()]
    values = sum(param.numel() for param in params)
    if not values or watch.left_s() <= 0:
        return []
    share = min(1.0, max(1 / 8, _LEAST_SAMPLED_VALUES / values))
    sample = [
        nn.Parameter(torch.ones(int(param.numel() * share) + 1, dtype=param.dtype, device="cpu")) for param in params
    ]
    for param in sample:
        param.grad = torch.ones_like(param)
    optimizers = optim.AdamW(sample), torch.optim.AdamW(sample, fused=True), torch.optim.AdamW(sample)
    for each in optimizers:
        each.state = optimizers[0].state
    ours, fused, default = (seconds / share for seconds in watch.seconds(*(each.step for each in optimizers), rounds=3))
    over_fused, over_default = ((theirs - ours) / (step_s + theirs) for theirs in (fused, default))
    if over_fused > THRESHOLD:
        return [f"Optimizer: hotloop.optim.AdamW would save {over_fused:.0%} of a step over torch's with fused=True."]
    if over_default > THRESHOLD:
        return [
            "Optimizer: if you use torch's AdamW with fused=True, as Trainer does, keep it. Otherwise that or "
            f"hotloop.optim.AdamW would save about {over_default:.0%} of a step."
        ]
    return []
