"""torchmetrics and torcheval, at their fastest fair settings."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from hotloop.bench.metrics import placements
from hotloop.bench.metrics.attempt import Attempt, Data, timed, times_input
from hotloop.bench.metrics.by_hand import CALIBRATION_BINS, CURVE_BINS, TOP
from hotloop.bench.metrics.cases import BETA, DATA_RANGE, LEAST, MAX_FPR, WINDOW, Cell
from hotloop.bench.metrics.inputs import MAP_CLASSES

Table = dict[str, Callable[[], Any]]

# Both peers take perplexity's logits with a batch axis, and a binary score as one column.
_ARGUMENTS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "perplexity": lambda preds, target: (preds[None], target[None]),
    "f1": lambda preds, target: (preds[:, 1], target),
}
# From a peer's result and the batch to the benchmark's value. This is not timed.
_TO_VALUE: dict[str, Callable[[Any, Any], Any]] = {
    "rmse": lambda mse, _: mse.sqrt(),
    "rmse-by-output": lambda mse, _: mse.sqrt().mean(),
    "recall": lambda recalls, batch: recalls.sum() / len({*batch[0].argmax(1).tolist(), *batch[1].tolist()}),
    "balanced-accuracy": lambda recalls, batch: recalls[batch[1].unique()].mean(),
    "mrr": lambda by_row, _: by_row.mean(),
    "accuracy-by-image": lambda by_image, _: by_image.mean(),
    **dict.fromkeys(
        ("precision-at-recall", "recall-at-precision", "recall-at-specificity", "specificity-at-recall"),
        lambda value_and_threshold, _: value_and_threshold[0],
    ),
}


def _enter(table: Table, cell: Cell, data: Data, collect: Any = None) -> Attempt | None:
    names, tensors = cell.case.members or (cell.metric,), data.tensors
    if tensors is None or not all(name in table for name in names):
        return None
    metrics = {name: table[name]().to(data.meeting_point) for name in names}

    def arguments(name: str, batch: tuple[Any, ...]) -> tuple[Any, ...]:
        return _ARGUMENTS[name](*batch) if name in _ARGUMENTS else batch

    def value() -> list[Any]:
        batch = data.bind(lambda *together: together)()
        return [_TO_VALUE.get(name, lambda x, _: x)(each.compute(), batch) for name, each in metrics.items()]

    updates = [timed(cell, each, data.bind(each.update, *arguments(name, tensors))) for name, each in metrics.items()]
    if len(updates) == 1:
        return Attempt(updates[0], value)
    if collect and not _ARGUMENTS.keys() & names:
        return Attempt(data.bind(collect(metrics).update), value)
    if placements.is_mixed(cell.device):  # a tensor moves once for the whole set
        return Attempt(
            data.bind(lambda *batch: [metrics[name].update(*arguments(name, batch)) for name in names]), value
        )
    return Attempt(lambda: [update() for update in updates], value)


def torchmetrics(cell: Cell, data: Data) -> Attempt | None:
    peer = importlib.import_module("torchmetrics")
    if cell.metric == "cosine" and data.tensors:  # the class only keeps its input, and calls this at the end
        cosine = data.bind(partial(peer.functional.cosine_similarity, reduction="mean"))
        return Attempt(cosine, cosine)

    def binary(name: str, **options: Any) -> Callable[[], Any]:
        return lambda: getattr(peer.classification, f"Binary{name}")(validate_args=False, **options)

    def multiclass(name: str, **options: Any) -> Callable[[], Any]:
        make = getattr(peer.classification, f"Multiclass{name}")
        return partial(make, validate_args=False, **{"num_classes": cell.outputs, **options})

    def of_maps(name: str, **options: Any) -> Callable[[], Any]:
        module = "torchmetrics.segmentation"
        return lambda: getattr(importlib.import_module(module), name)(MAP_CLASSES, input_format="index", **options)

    edges = [step / CURVE_BINS for step in range(CURVE_BINS)]
    accuracy = multiclass("Accuracy", average="micro")
    table: Table = {
        "accuracy": accuracy,
        "top5": multiclass("Accuracy", average="micro", top_k=TOP),
        "window": lambda: peer.wrappers.Running(accuracy(), WINDOW),
        "f1": binary("F1Score"),
        "macro-f1": multiclass("F1Score"),
        "dice": multiclass("F1Score"),  # the same number, without DiceScore's one-hot maps
        "precision": multiclass("Precision"),
        "recall": multiclass("Recall", average=None),
        "fbeta": multiclass("FBetaScore", beta=BETA),
        "specificity": multiclass("Specificity"),
        "balanced-accuracy": multiclass("Recall", average=None),
        "jaccard": multiclass("JaccardIndex"),
        "mcc": multiclass("MatthewsCorrCoef"),
        "kappa": multiclass("CohenKappa"),
        "confusion-matrix": multiclass("ConfusionMatrix"),
        "ece": multiclass("CalibrationError", n_bins=CALIBRATION_BINS),
        "auroc": binary("AUROC"),
        "average-precision": binary("AveragePrecision"),
        "binned-auroc": binary("AUROC", thresholds=edges),
        "binned-average-precision": binary("AveragePrecision", thresholds=edges),
        "perplexity": peer.text.Perplexity,
        "mae": peer.MeanAbsoluteError,
        "mse": peer.MeanSquaredError,
        "rmse": peer.MeanSquaredError,
        "rmse-by-output": partial(peer.MeanSquaredError, num_outputs=cell.outputs),
        "pearson": peer.PearsonCorrCoef,
        "spearman": peer.SpearmanCorrCoef,
        "r2": peer.R2Score,
        "explained-variance": peer.ExplainedVariance,
        "mape": peer.MeanAbsolutePercentageError,
        "psnr": partial(peer.image.PeakSignalNoiseRatio, data_range=DATA_RANGE),
        "mean": partial(peer.MeanMetric, nan_strategy="disable"),
        "sum": partial(peer.SumMetric, nan_strategy="disable"),
        "min": partial(peer.MinMetric, nan_strategy="disable"),
        "max": partial(peer.MaxMetric, nan_strategy="disable"),
        "quadratic-kappa": multiclass("CohenKappa", weights="quadratic"),
        "precision-at-recall": binary("PrecisionAtFixedRecall", min_recall=LEAST),
        "recall-at-precision": binary("RecallAtFixedPrecision", min_precision=LEAST),
        "recall-at-specificity": binary("SensitivityAtSpecificity", min_specificity=LEAST),
        "specificity-at-recall": binary("SpecificityAtSensitivity", min_sensitivity=LEAST),
        "partial-auroc": binary("AUROC", max_fpr=MAX_FPR),
        "accuracy-by-image": multiclass(
            "Accuracy", num_classes=MAP_CLASSES, average="micro", multidim_average="samplewise"
        ),
        "dice-by-image": of_maps("DiceScore", average="macro"),
        "jaccard-by-image": of_maps("MeanIoU"),
        "psnr-by-image": partial(peer.image.PeakSignalNoiseRatio, data_range=1.0, dim=(1, 2, 3)),
    }
    return _enter(table, cell, data, peer.MetricCollection)


_WITH_A_MATRIX = "macro-f1 dice precision recall fbeta specificity balanced-accuracy jaccard mcc kappa confusion-matrix"


def torchmetrics_bytes(cell: Cell) -> float:
    matrices = len(set(_WITH_A_MATRIX.split()) & {cell.metric, *cell.case.members})
    linear = times_input(
        2, top5=6.5, perplexity=7.5, accuracy=0.5, pearson=2.3, auroc=9, average_precision=9, spearman=9
    )
    if cell.case.size:  # SSIM's blurred copies and the one-hot maps are the largest
        return 20 * cell.input_bytes + 40 * cell.outputs**2 * (cell.metric == "quadratic-kappa")
    return linear(cell) + 24 * matrices * cell.outputs**2


def torcheval(cell: Cell, data: Data) -> Attempt | None:
    peer = importlib.import_module("torcheval.metrics")
    macro, by_class = ({"num_classes": cell.outputs, "average": average} for average in ("macro", None))
    edges = [step / CURVE_BINS for step in range(CURVE_BINS + 1)]
    if cell.metric == "binned-auroc" and data.tensors:  # the class only keeps its input, and calls this at the end
        threshold = data.tensors[0].new_tensor(edges, device=data.meeting_point)
        auroc = data.bind(partial(peer.functional.binary_binned_auroc, threshold=threshold))
        return Attempt(auroc, lambda: auroc()[0])
    table: Table = {
        "accuracy": peer.MulticlassAccuracy,
        "top5": partial(peer.MulticlassAccuracy, k=TOP),
        "f1": peer.BinaryF1Score,
        "macro-f1": partial(peer.MulticlassF1Score, **macro),
        "dice": partial(peer.MulticlassF1Score, **macro),
        "precision": partial(peer.MulticlassPrecision, **macro),
        "balanced-accuracy": partial(peer.MulticlassAccuracy, **by_class),
        "recall": partial(peer.MulticlassRecall, **by_class),  # its macro mean fails where a class is absent
        "confusion-matrix": partial(peer.MulticlassConfusionMatrix, cell.outputs),
        "mrr": peer.ReciprocalRank,
        "auroc": peer.BinaryAUROC,
        "average-precision": peer.BinaryAUPRC,
        "binned-average-precision": partial(peer.BinaryBinnedAUPRC, threshold=edges),
        "perplexity": peer.Perplexity,
        "mse": peer.MeanSquaredError,
        "rmse": peer.MeanSquaredError,
        "rmse-by-output": partial(peer.MeanSquaredError, multioutput="raw_values"),
        "r2": peer.R2Score,
        "psnr": partial(peer.PeakSignalNoiseRatio, data_range=DATA_RANGE),
        "mean": peer.Mean,
        "sum": peer.Sum,
        "min": peer.Min,
        "max": peer.Max,
    }
    return _enter(table, cell, data)


def torcheval_bytes(cell: Cell) -> float:
    rows_squared = 4 * cell.batch**2 if "perplexity" in (cell.metric, *cell.case.members) else 0
    matrix = 24 * cell.outputs**2 if cell.metric == "confusion-matrix" else 0
    linear = times_input(1.5, top5=3, perplexity=3, mrr=3, auroc=9, average_precision=9, binned_average_precision=4)
    by_threshold = 20 * CURVE_BINS * cell.batch * cell.outputs if cell.metric == "binned-auroc" else 0
    return linear(cell) + rows_squared + matrix + by_threshold
