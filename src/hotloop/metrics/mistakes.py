"""What to say to a call that was written for another library."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from hotloop.caller import caller, warn
from hotloop.states.statistic import Request

_TARGET_FIRST = {"keras": "Keras", "tf_keras": "Keras", "sklearn": "scikit-learn", "xgboost": "XGBoost"}

_LEAVE_OUT = "Leave it out."
_SYNCS = "sync_on_compute", "dist_sync_on_step", "dist_sync_fn", "distributed_available_fn", "process_group"

# Keywords of torchmetrics and scikit-learn, each with the option that the advice needs, if any.
_SPELLINGS = {
    "num_labels": ("num_classes", "Pass num_classes=, with task='multilabel'."),
    "top_k": ("k", "Pass k=."),
    "n_bins": ("bins", "Pass bins=."),
    "thresholds": ("bins", "Pass bins=, which is one less than the number of thresholds."),
    "dim": ("axis", "Pass axis=."),
    "per_class": ("average", "Pass average=None for the value of each class, or average='macro' for their mean."),
    "include_background": ("labels", "For the mean without class 0, list the other classes as labels=."),
    "input_format": ("task", "Pass labels or class scores as they are, and the argmax of one-hot integers."),
    "target_names": ("classes", "Pass classes=."),
    "pos_label": (
        "classes",
        "Class 1 is the positive one. For another, pass average='macro' with labels=[that class].",
    ),
    "min_sensitivity": ("min_recall", "Pass min_recall=."),
    "n_gram": ("max_ngram_order", "Pass max_ngram_order=."),
    "smooth": ("smooth_method", "Pass smooth_method='add-k' for True, and 'none' for False."),
    "n_char_order": ("char_order", "Pass char_order=."),
    "n_word_order": ("word_order", "Pass word_order=."),
    **dict.fromkeys(("rouge_keys", "rouge_types"), ("types", "Pass types=.")),
    "mode": ("scheme", "For the strict mode, pass scheme= alone, as a string such as 'IOB2'."),
    "betas": ("scale_weights", "Pass scale_weights=."),
    "class_metrics": ("per_class", "Pass per_class=."),
    "max_detection_thresholds": ("max_detections", "Pass max_detections=."),
    "empty_target_action": (None, "A query with nothing relevant scores 0. To skip it, give it a weight of 0."),
    "nan_strategy": (None, "A NaN makes the result NaN. To skip one, give it a weight of 0."),
    **dict.fromkeys(
        ("multidim_average", "aggregation_level"),
        ("per_sample", "For the mean of each sample's own value, pass per_sample=True."),
    ),
    **dict.fromkeys(("num_outputs", "multioutput"), ("average", "Pass average=None for the value of each output.")),
    **dict.fromkeys(("validate_args", "compute_on_cpu", "compute_with_cache", "compute_groups"), (None, _LEAVE_OUT)),
    **dict.fromkeys(
        _SYNCS, (None, "Leave it out, and call hotloop.integrations.distributed.synced(metric).compute().")
    ),
}
_OF_ONE_METRIC = {
    ("Accuracy", "top_k"): "Use TopKAccuracy(k=...).",
    ("Accuracy", "average"): "It is the micro average. For the others, use Recall(average=...).",
    ("ClassificationReport", "digits"): "Call compute().table(digits=...).",
    ("ClassificationReport", "output_dict"): "compute() gives a dict, which prints as a table.",
    ("CosineSimilarity", "reduction"): "It always takes the mean.",
    ("ECE", "norm"): "It is always the l1 norm.",
    ("MSE", "squared"): "For squared=False, use RMSE(average='micro').",
    ("MetricSet", "postfix"): "Name the members with a dict, or pass prefix=, which clone() takes too.",
    ("PSNR", "dim"): "For the mean over images, pass per_sample=True.",
    ("Window", "window"): "Pass n=.",
}


def warn_if_swapped(request: Request) -> None:
    """Some libraries take any callable for a function of (y_true, y_pred)."""
    library = _TARGET_FIRST.get(caller(3)[0].f_globals.get("__name__", "").partition(".")[0])
    if library and "swapped" not in request.warned:
        request.warned.add("swapped")
        epoch = " Keras then averages the batches; hotloop.integrations.keras.KerasMetric pools them." * (
            library == "Keras"
        )
        warn(
            f"{library} calls {request.metric} with (y_true, y_pred), but hotloop's metrics take (preds, target). "
            f"Give it `lambda y_true, y_pred: metric(y_pred, y_true)` instead.{epoch}",
            UserWarning,
        )


def unknown_option(metric: str, known: Sequence[str], unnamed: Sequence[Any], given: Mapping[str, Any]) -> TypeError:
    listed = f"Its options are: {', '.join(known)}." if known else "It has no options."
    if unnamed:
        return TypeError(f"{metric} takes options by keyword alone, and data in update(). {listed}")
    name = next(name for name in given if name not in known)
    needed, advice = _SPELLINGS.get(name, (name, ""))
    if needed is not None and needed not in known:
        advice = "".join(f"Did you mean {close}=?" for close in difflib.get_close_matches(name, known, 1, 0.75))
    return TypeError(f"{metric} has no option {name}=. {_OF_ONE_METRIC.get((metric, name), advice) or listed}")
