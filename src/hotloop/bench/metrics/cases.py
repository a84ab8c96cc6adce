"""What the metric benchmark measures, and on what data."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import hotloop as hl
from hotloop.batches.dtypes import Array
from hotloop.bench.metrics import formulas
from hotloop.bench.metrics.by_definition import SCALE_WEIGHTS
from hotloop.bench.metrics.by_hand import CALIBRATION_BINS, CURVE_BINS, CUTOFF, TOKEN_BYTES, TOP
from hotloop.bench.metrics.inputs import KINDS, MAP_CLASSES, TAGS
from hotloop.bench.metrics.inputs import generate as generate

BETA, DATA_RANGE, WINDOW, LEAST, MAX_FPR = 2.0, 2.0, 10, 0.8, 0.1
ROUGE_TYPES = "rouge1", "rouge2", "rougeL"


class Case(NamedTuple):
    """One metric's row, for the benchmark and for the tests of every metric."""

    make: Callable[[], Any]
    sums: str  # in by_hand.py or by_definition.py
    formula: formulas.Formula = formulas.mean
    input: str = "probabilities"  # in inputs.py
    join: Callable[[Array, Array], Array] = np.add  # the sums of two batches
    outputs: int | None = None  # where the metric allows only one number; with `size`, that of its small batch
    fewest_outputs: int = 1
    most_outputs: float = math.inf
    keeps_scores: bool = False  # so the work is in `compute`, which is timed too
    members: tuple[str, ...] = ()  # of a set
    needs: str = "numpy"  # a module
    size: tuple[int, int] | None = None  # a realistic batch and its outputs, in place of the usual sizes
    by_query: bool = False  # its matrices are timed as shuffled rows with query ids


_classifier = partial(Case, fewest_outputs=2)
_binary, _close = partial(Case, input="binary scores"), partial(Case, input="close pairs")


def _macro(metric: Callable[..., Any], fraction: formulas.Fraction) -> Case:
    return _classifier(partial(metric, average="macro"), "class counts", formulas.macro(fraction))


def _set(kind: str, names: str) -> Case:
    members = tuple(names.split())
    case = partial(Case, sums="", input=kind, fewest_outputs=TOP + 1, members=members)
    return case(lambda: hl.MetricSet({name: CASES[name].make() for name in members}))


# One for each loop that reads a batch. These run at every size; the others, unless named, at a few.
MAIN_CASES = {
    "accuracy": _classifier(hl.Accuracy, "hits"),
    "top5": Case(partial(hl.TopKAccuracy, k=TOP), "top hits", fewest_outputs=TOP + 1),
    "f1": Case(hl.F1, "binary counts", formulas.macro(formulas.f1), outputs=2),
    "macro-f1": _macro(hl.F1, formulas.f1),
    "cross-entropy": _classifier(hl.CrossEntropy, "loss"),
    "perplexity": _classifier(partial(hl.Perplexity, from_logits=True), "logit loss", formulas.perplexity, "logits"),
    "perplexity+top1+top5": _set("logits", "perplexity accuracy top5"),
    "mae": Case(hl.MAE, "absolute errors", input="pairs"),
    "mse": Case(hl.MSE, "squared errors", input="pairs"),
    "rmse": Case(hl.RMSE, "squared errors", formulas.root_mean, "pairs"),
    "rmse-by-output": Case(hl.RMSE, "squared errors by output", formulas.root_mean, "matrices"),
    "pearson": Case(hl.Pearson, "moments", formulas.correlation, "pairs"),
}
_OTHER_CASES = {
    "ten-metrics": _set("probabilities", "accuracy top5 precision recall macro-f1 specificity jaccard mcc kappa ece"),
    "precision": _macro(hl.Precision, lambda h, p, a, n: (h, p)),
    "recall": _macro(hl.Recall, lambda h, p, a, n: (h, a)),
    "fbeta": _macro(partial(hl.FBeta, beta=BETA), lambda h, p, a, n: ((1 + BETA**2) * h, p + BETA**2 * a)),
    "specificity": _macro(hl.Specificity, lambda h, p, a, n: (n - p - a + h, n - a)),
    "balanced-accuracy": _classifier(hl.BalancedAccuracy, "class counts", lambda c, _: np.nanmean(c[0] / c[2])),
    "jaccard": _macro(hl.Jaccard, lambda h, p, a, n: (h, p + a - h)),
    "dice": _macro(hl.Dice, formulas.f1),
    "mcc": _classifier(hl.MCC, "class counts", formulas.mcc),
    "kappa": _classifier(hl.CohenKappa, "class counts", formulas.kappa),
    "confusion-matrix": _classifier(hl.ConfusionMatrix, "cells", formulas.itself, most_outputs=8192),
    "mrr": _classifier(hl.MRR, "reciprocal ranks"),
    "window": _classifier(lambda: hl.Window(hl.Accuracy(), WINDOW), "hits"),
    "perplexity-of-probabilities": _classifier(hl.Perplexity, "loss", formulas.perplexity),
    "ece": _classifier(partial(hl.ECE, bins=CALIBRATION_BINS), "calibration gaps", lambda g, n: np.abs(g).sum() / n),
    "brier": Case(hl.Brier, "squared gaps", fewest_outputs=3),  # two classes score half as much
    "binary-cross-entropy": _binary(hl.BinaryCrossEntropy, "binary loss"),
    "auroc": _binary(hl.AUROC, "counts by score", formulas.auroc, keeps_scores=True),
    "average-precision": _binary(hl.AveragePrecision, "counts by score", formulas.average_precision, keeps_scores=True),
    "binned-auroc": _binary(partial(hl.AUROC, bins=CURVE_BINS), "counts by bin", formulas.auroc),
    "binned-average-precision": _binary(
        partial(hl.AveragePrecision, bins=CURVE_BINS), "counts by bin", formulas.average_precision
    ),
    "r2": _close(hl.R2, "error moments", partial(formulas.explained, bias_counts=True)),
    "explained-variance": _close(hl.ExplainedVariance, "error moments", formulas.explained),
    "mape": _close(hl.MAPE, "relative errors"),
    "max-error": _close(hl.MaxError, "largest error", formulas.itself, join=np.maximum),
    "psnr": _close(
        partial(hl.PSNR, data_range=DATA_RANGE), "squared errors", lambda s, n: 10 * np.log10(DATA_RANGE**2 * n / s)
    ),
    "spearman": _close(hl.Spearman, "moments of ranks", formulas.correlation, keeps_scores=True),
    "cosine": Case(hl.CosineSimilarity, "cosines", input="matrices"),
    "mean": Case(hl.Mean, "sum", input="values"),
    "sum": Case(hl.Sum, "sum", formulas.itself, "values"),
    "min": Case(hl.Min, "min", formulas.itself, "values", np.minimum),
    "max": Case(hl.Max, "max", formulas.itself, "values", np.maximum),
}

_point = partial(_binary, sums="curve", keeps_scores=True, size=(100_000, 1))
_ranking = partial(Case, input="rankings", outputs=15, size=(1000, 200))
_text = partial(Case, input="texts", outputs=10, size=(256, 20))
_image = partial(Case, input="images", outputs=16, size=(8, 256))
_label_map = partial(Case, input="label maps", size=(16, 256))
_of_maps: dict[str, Any] = {"per_sample": True, "num_classes": MAP_CLASSES}

_RANKINGS = {
    "ndcg": _ranking(partial(hl.retrieval.NDCG, k=CUTOFF), "normalised gains"),
    "retrieval-precision": _ranking(partial(hl.retrieval.Precision, k=CUTOFF), "top precisions"),
    "retrieval-recall": _ranking(partial(hl.retrieval.Recall, k=CUTOFF), "top recalls"),
    "hit-rate": _ranking(partial(hl.retrieval.HitRate, k=CUTOFF), "top finds"),
    "retrieval-mrr": _ranking(hl.retrieval.MRR, "first finds"),
    "retrieval-map": _ranking(hl.retrieval.MAP, "average precisions"),
}
# These have sizes of their own. Their peers would take hours over the usual ones.
FAMILY_CASES = {
    "report": _classifier(hl.ClassificationReport, "class counts", formulas.report, size=(50_000, 100)),
    "quadratic-kappa": _classifier(
        partial(hl.CohenKappa, weights="quadratic"),
        "cells",
        formulas.quadratic_kappa,
        most_outputs=8192,
        size=(50_000, 5),
    ),
    "best-f1": _point(hl.BestF1, formula=formulas.at_best_f1("f1")),
    "best-threshold": _point(hl.BestThreshold, formula=formulas.at_best_f1("threshold")),
    "precision-at-recall": _point(
        partial(hl.PrecisionAtRecall, min_recall=LEAST), formula=formulas.best("precision", "recall", LEAST)
    ),
    "recall-at-precision": _point(
        partial(hl.RecallAtPrecision, min_precision=LEAST), formula=formulas.best("recall", "precision", LEAST)
    ),
    "recall-at-specificity": _point(
        partial(hl.RecallAtSpecificity, min_specificity=LEAST), formula=formulas.best("recall", "specificity", LEAST)
    ),
    "specificity-at-recall": _point(
        partial(hl.SpecificityAtRecall, min_recall=LEAST), formula=formulas.best("specificity", "recall", LEAST)
    ),
    "partial-auroc": _point(partial(hl.AUROC, max_fpr=MAX_FPR), formula=partial(formulas.partial_auroc, most=MAX_FPR)),
    "bits-per-byte": _classifier(
        partial(hl.BitsPerByte, from_logits=True, token_bytes=TOKEN_BYTES),
        "loss and bytes",
        formulas.quotient,
        "logits",
        most_outputs=len(TOKEN_BYTES),
        size=(8192, len(TOKEN_BYTES)),
    ),
    "f1-by-sample": _classifier(
        partial(hl.F1, task="multilabel", average="samples"), "f1 of samples", input="label scores", size=(10_000, 80)
    ),
    "perplexity-by-sequence": _classifier(
        partial(hl.Perplexity, from_logits=True, per_sample=True),
        "perplexities",
        input="token logits",
        size=(16, 32_000),
    ),
    "accuracy-by-image": _label_map(partial(hl.Accuracy, **_of_maps), "accuracy of images"),
    "dice-by-image": _label_map(partial(hl.Dice, average="macro", **_of_maps), "dice of images"),
    "jaccard-by-image": _label_map(partial(hl.Jaccard, average="macro", **_of_maps), "jaccard of images"),
    "psnr-by-image": _image(partial(hl.PSNR, data_range=1, per_sample=True), "psnr of images"),
    "ssim": _image(partial(hl.image.SSIM, data_range=1), "similarity", fewest_outputs=11),
    "ms-ssim": _image(
        partial(hl.image.MSSSIM, data_range=1, scale_weights=SCALE_WEIGHTS),
        "multiscale similarity",
        outputs=44,
        fewest_outputs=41,
    ),
    **_RANKINGS,
    **{f"{name}-by-query": case._replace(by_query=True, keeps_scores=True) for name, case in _RANKINGS.items()},
    "wer": _text(hl.text.WER, "word edits", formulas.quotient, needs="rapidfuzz"),
    "cer": _text(hl.text.CER, "character edits", formulas.quotient, needs="rapidfuzz"),
    "bleu": _text(hl.text.BLEU, "word n-grams", formulas.bleu, fewest_outputs=4, needs="sacrebleu"),
    "chrf": _text(
        hl.text.ChrF, "character n-grams", lambda c, _: 100 * np.mean(c[0] / c[1]), fewest_outputs=2, needs="sacrebleu"
    ),
    "rouge": _text(
        partial(hl.text.ROUGE, types=ROUGE_TYPES),
        "rouge counts",
        formulas.quotient,
        fewest_outputs=2,
        needs="rouge_score",
    ),
    "exact-match": _text(hl.text.ExactMatch, "equal texts"),
    "entity-f1": Case(
        partial(hl.text.EntityF1, classes=TAGS), "entity counts", formulas.quotient, "tags", size=(1000, 30)
    ),
    "box-map": Case(
        hl.detection.MAP, "coco", formulas.itself, "boxes", keeps_scores=True, needs="hotcoco", size=(200, 100)
    ),
}
CASES: dict[str, Case] = MAIN_CASES | _OTHER_CASES | FAMILY_CASES
# What --families shows: a row for each loop that does the work.
FAMILY_SAMPLE = (
    *("report", "recall-at-precision", "f1-by-sample", "perplexity-by-sequence", "dice-by-image", "psnr-by-image"),
    *("ssim", "ndcg", "ndcg-by-query", "wer", "bleu", "chrf", "rouge", "entity-f1", "box-map"),
)


class Cell(NamedTuple):
    metric: str
    batch: int
    outputs: int
    device: str  # of all the input, or as "cuda/cpu" for the predictions and the labels

    @property
    def case(self) -> Case:
        return CASES[self.metric]

    @property
    def input_bytes(self) -> int:
        return self.batch * KINDS[self.case.input].sample_bytes(self.outputs)
