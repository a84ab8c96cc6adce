"""Takes the overhead out of a training loop, and proves it."""

import importlib
from typing import TYPE_CHECKING, Any

from hotloop import detection, image, moved, retrieval, text
from hotloop.backends.runtime import get_num_threads, set_num_threads
from hotloop.certainty import Bootstrap, BySlice, Estimate, Paired
from hotloop.metrics.accuracy import MRR, Accuracy, TopKAccuracy
from hotloop.metrics.agreement import MCC, BalancedAccuracy, CohenKappa, ConfusionMatrix
from hotloop.metrics.base import Metric
from hotloop.metrics.calibration import ECE
from hotloop.metrics.correlation import R2, CosineSimilarity, ExplainedVariance, Pearson, Spearman
from hotloop.metrics.curves import AUROC, AveragePrecision
from hotloop.metrics.custom import CustomMetric
from hotloop.metrics.losses import (
    BinaryCrossEntropy,
    BitsPerByte,
    Brier,
    CrossEntropy,
    NegativeLogLikelihood,
    Perplexity,
)
from hotloop.metrics.metric_set import MetricSet
from hotloop.metrics.operating_points import (
    BestF1,
    BestThreshold,
    PrecisionAtRecall,
    RecallAtPrecision,
    RecallAtSpecificity,
    SpecificityAtRecall,
)
from hotloop.metrics.per_class import F1, Dice, FBeta, Jaccard, Precision, Recall, Specificity
from hotloop.metrics.regression import MAE, MAPE, MSE, PSNR, RMSE, MaxError
from hotloop.metrics.report import ClassificationReport
from hotloop.metrics.values import Max, Mean, Min, Sum
from hotloop.metrics.window import Window

if TYPE_CHECKING:
    from hotloop import optim as optim
    from hotloop.measure.sweep import sweep as sweep
    from hotloop.meter import Meter as Meter
    from hotloop.tuning import tune as tune

__version__ = "0.2.0"

moved.install()

__all__ = [
    "AUROC",
    "ECE",
    "F1",
    "MAE",
    "MAPE",
    "MCC",
    "MRR",
    "MSE",
    "PSNR",
    "R2",
    "RMSE",
    "Accuracy",
    "AveragePrecision",
    "BalancedAccuracy",
    "BestF1",
    "BestThreshold",
    "BinaryCrossEntropy",
    "BitsPerByte",
    "Bootstrap",
    "Brier",
    "BySlice",
    "ClassificationReport",
    "CohenKappa",
    "ConfusionMatrix",
    "CosineSimilarity",
    "CrossEntropy",
    "CustomMetric",
    "Dice",
    "Estimate",
    "ExplainedVariance",
    "FBeta",
    "Jaccard",
    "Max",
    "MaxError",
    "Mean",
    "Metric",
    "MetricSet",
    "Min",
    "NegativeLogLikelihood",
    "Paired",
    "Pearson",
    "Perplexity",
    "Precision",
    "PrecisionAtRecall",
    "Recall",
    "RecallAtPrecision",
    "RecallAtSpecificity",
    "Spearman",
    "Specificity",
    "SpecificityAtRecall",
    "Sum",
    "TopKAccuracy",
    "Window",
    "detection",
    "get_num_threads",
    "image",
    "retrieval",
    "set_num_threads",
    "text",
]

# Not in __all__, so that `import *` needs no torch.
_IMPORTED_ON_FIRST_USE = {"Meter": "hotloop.meter", "sweep": "hotloop.measure.sweep", "tune": "hotloop.tuning"}


def __getattr__(name: str) -> Any:
    if name == "optim":
        return importlib.import_module("hotloop.optim")
    if name not in _IMPORTED_ON_FIRST_USE:
        raise AttributeError(f"module 'hotloop' has no attribute {name!r}")
    return getattr(importlib.import_module(_IMPORTED_ON_FIRST_USE[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), "Meter", "sweep"})  # without the names that need torch, since help() fetches each
