"""Keeps the ids that `predict_with_generate` gives from being scored against the labels, position by position."""

from __future__ import annotations

import inspect
from typing import Any

from hotloop.integrations.transformers.batches import members_of
from hotloop.integrations.transformers.padding import IGNORED
from hotloop.metrics.base import Stream
from hotloop.metrics.custom import CustomMetric

_REMEDY = (
    "Decode both with ComputeMetrics(..., tokenizer=) for a text metric, or line them up with select=, or set "
    "predict_with_generate=False to score the model's logits."
)


def doubt_of_generation(preds: Any, target: Any, metric: Stream[Any]) -> str | None:
    """A warning, if they may not line up. Raises where they cannot."""
    if getattr(preds, "ndim", 0) != 2 or target.ndim != 2 or "int" not in str(preds.dtype):
        return None
    trainer = _calling_trainer()
    if trainer is None:
        is_late = _is_one_late(preds, target)
        return (
            f"The predicted ids are one position behind the labels, as generated ones are. {_REMEDY}" * is_late or None
        )
    if not getattr(trainer.args, "predict_with_generate", False):
        return None
    if _is_encoder_decoder(trainer) and not all(isinstance(each, CustomMetric) for each in members_of(metric)):
        raise ValueError(f"Generated ids begin with a start token, and so do not line up with the labels. {_REMEDY}")
    return f"With predict_with_generate=True, the predictions are ids that may not line up with the labels. {_REMEDY}"


def doubt_of_prompts() -> str | None:
    """A warning, if the ids to decode may hold more than the model's answer."""
    trainer = _calling_trainer()
    if trainer is None or not getattr(trainer.args, "predict_with_generate", False) or _is_encoder_decoder(trainer):
        return None
    return (
        "The ids that a decoder-only model generates begin with its prompt, which is scored as part of the text. "
        "Cut it off with ComputeMetrics(..., select=)."
    )


def _is_encoder_decoder(trainer: Any) -> bool:
    return bool(getattr(getattr(trainer.model, "config", None), "is_encoder_decoder", False))


def _calling_trainer() -> Any:
    """The Trainer tells `compute_metrics` nothing of itself, and generated ids look like any argmax of logits."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "evaluation_loop" and hasattr(trainer := frame.f_locals.get("self"), "args"):
            return trainer
    return None


def _is_one_late(preds: Any, target: Any) -> bool:
    length = min(preds.shape[1] - 1, target.shape[1])
    labels = target[:, :length]
    aligned, late = (int(((preds[:, at : at + length] == labels) & (labels != IGNORED)).sum()) for at in (0, 1))
    return late > 2 * aligned + 3 and bool((preds[:, 0] == preds[0, 0]).all())
