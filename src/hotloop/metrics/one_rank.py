"""Notices a `compute()` that covers one rank of a job with several."""

from __future__ import annotations

import sys
from types import FrameType

from hotloop.caller import warn
from hotloop.states.statistic import Request

# The integrations sync for themselves, and the Meter reports one process by design.
_KNOW_THEIR_RANKS = "hotloop.integrations.", "hotloop.meter."


def warn_if_one_of_several(request: Request) -> None:
    distributed = sys.modules.get("torch.distributed")
    is_initialized = getattr(distributed, "is_initialized", None)  # absent from builds without torch.distributed
    if distributed is None or is_initialized is None or not is_initialized() or "one rank" in request.warned:
        return
    if (ranks := distributed.get_world_size()) > 1 and not _is_called_by_hotloop():
        request.warned.add("one rank")
        warn(
            f"compute() covers only the batches of rank {distributed.get_rank()}, in a job of {ranks}. For the whole "
            "job, call hotloop.integrations.distributed.synced(metric).compute() on every rank. If one rank's value "
            "is what you want, say so with metric.local().",
            UserWarning,
        )


def _is_called_by_hotloop() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_globals.get("__name__", "").startswith(_KNOW_THEIR_RANKS):
        frame = frame.f_back
    return frame is not None
