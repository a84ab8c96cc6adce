"""Notices the uses of `self.log` that Lightning would answer with a wrong value, or with none."""

from __future__ import annotations

import warnings
from types import FrameType
from typing import Any, NamedTuple

from hotloop.caller import caller

_PACKAGES = "lightning.pytorch.", "pytorch_lightning."
_FIELDS = "name", "fx", "dataloader_idx", "on_step", "on_epoch"
_IS_OFF = (
    "hotloop cannot see what this release of Lightning logs, so it will not notice a LightningMetric that mixes "
    "stages or loaders, or that is logged on step after update(). Check those yourself, or use Lightning 2.6."
)


class Logged(NamedTuple):
    """One call of `self.log` on a wrapper."""

    name: str
    stage: str
    loader: int | None
    on_epoch: bool
    updates: int  # of the wrapper, since its last reset

    @property
    def place(self) -> str:
        return self.stage if self.loader is None else f"{self.stage} loader {self.loader}"


def record_of(reader: FrameType) -> Any:
    """Lightning's record of the `self.log` for which `reader` reads a step's value. None for any other reader."""
    if not _is_lightnings(reader):
        return None
    meta = getattr(reader.f_locals.get("self"), "__dict__", {}).get("meta")
    if all(hasattr(meta, field) for field in _FIELDS):
        return meta
    warnings.warn(_IS_OFF, stacklevel=1)
    return None


def warn_if_bypassed(has_seen_a_log: bool) -> None:
    """Lightning computes only what has been logged."""
    if not has_seen_a_log and is_called_by_lightning():
        warnings.warn(_IS_OFF, stacklevel=1)


def is_called_by_lightning() -> bool:
    return _is_lightnings(caller()[0])


def _is_lightnings(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith(_PACKAGES))


def checked_log(meta: Any, last: Logged | None, updates: int, has_step_value: bool) -> Logged:
    """`meta` is Lightning's record of the call, and `last` is the call before it, unless a reset came between."""
    stage = "validation" if "validation" in meta.fx else "test" if "test" in meta.fx else "training"
    now = Logged(meta.name, stage, meta.dataloader_idx, meta.on_epoch, updates)
    if last is not None and (last.on_epoch or now.on_epoch):
        other_loader = None not in (last.loader, now.loader) and last.loader != now.loader
        if other_loader or last.stage != now.stage:
            if last.updates == updates:  # nothing is mixed yet
                return last
            raise ValueError(
                f"The LightningMetric logged as {now.name!r} in {now.place} still holds the batches of {last.place}. "
                "Use one for each stage and loader, as in torch.nn.ModuleList(metric.clone() for _ in loaders). "
                "To pool the loaders, only update it in the step, and log it at the epoch's end."
            )
    if meta.on_step and not meta.on_epoch and updates and not has_step_value:
        warnings.warn(
            f"{now.name!r} is logged on step, but update() gives no value for a step, so nothing is logged. "
            "Call metric(preds, target) instead, or log with on_step=False, on_epoch=True.",
            stacklevel=1,
        )
    return now
