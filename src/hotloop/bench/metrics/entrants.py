"""Everything that is timed: hotloop, a plain read, hand-written lines and the peers at their fastest fair settings."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hotloop.bench.metrics import by_hand, family_peers, oracle, placements, torch_peers
from hotloop.bench.metrics.attempt import Attempt, Data, timed, times_input
from hotloop.bench.metrics.by_hand import CUTOFF, TOP
from hotloop.bench.metrics.cases import BETA, CASES, LEAST, MAX_FPR, Cell
from hotloop.bench.metrics.inputs import shuffled_rows
from hotloop.measure.timing import Job

# A read of less is mostly the cost of calling NumPy or torch, and so is no limit on a metric.
LEAST_READ_BYTES = 2**22
_LABELS = {"dearest-member": "slowest-member"}  # the JSON keeps its first name


def label(name: str) -> str:
    """What an entrant is called in tables and options."""
    return _LABELS.get(name, name)


class Entrant(NamedTuple):
    module: str
    enter: Callable[[Cell, Data], Attempt | None]  # None where it lacks the metric
    extra_bytes: Callable[[Cell], float]
    on_devices: bool = False
    tolerance: float = 1e-3  # others sum in float32
    copies_to_host: bool = False  # so it enters only where some input is on a device


def _hotloop(cell: Cell, data: Data) -> Attempt:
    metric, batch = cell.case.make(), data.tensors or data.arrays
    if cell.case.by_query:
        scores, relevance, ids = shuffled_rows(*batch)
        return Attempt(timed(cell, metric, partial(metric.update, scores, relevance, query=ids)), metric.compute)
    return Attempt(timed(cell, metric, partial(metric.update, *batch)), metric.compute)


def _slowest_member(cell: Cell, data: Data) -> Attempt | None:
    alone = {name: partial(CASES[name].make().update, *(data.tensors or data.arrays)) for name in cell.case.members}
    return Attempt(alone, None) if alone else None


def _read(cell: Cell, data: Data) -> Attempt | None:
    if data.arrays[0].dtype == object or cell.input_bytes < LEAST_READ_BYTES:
        return None
    arrays = data.tensors or data.arrays
    if ("pairs" in cell.case.input or cell.case.input == "matrices") and not placements.is_mixed(cell.device):
        return Attempt(partial(arrays[0].reshape(-1).dot, arrays[1].reshape(-1)), None)
    reads = [each.sum if data.tensors else each.max for each in arrays]  # NumPy's sum is slower than memory
    return Attempt(lambda: [read() for read in reads], None)


def _by_hand(
    table: Mapping[str, by_hand.Sums], cell: Cell, data: Data, bind: Callable[[by_hand.Sums], Job]
) -> Attempt | None:
    """`bind` gives a function its input. A set is bound once, so that its input is copied once."""
    names = dict.fromkeys(case.sums for case in oracle.members(cell.metric))
    if cell.case.by_query or not names.keys() <= table.keys():
        return None
    sums: Callable[[], Any] = bind(lambda *arrays: {name: table[name](*arrays) for name in names})

    def value() -> Any:
        return oracle.finish(cell.metric, sums(), len(data.arrays[0]))

    return Attempt(
        value if cell.case.keeps_scores else sums if len(names) > 1 else bind(table[next(iter(names))]), value
    )


def _numpy(cell: Cell, data: Data) -> Attempt | None:
    return _by_hand(by_hand.NUMPY, cell, data, lambda sums: partial(sums, *data.arrays))


def _copy_then_numpy(cell: Cell, data: Data) -> Attempt | None:
    tensors = data.tensors or ()
    return _by_hand(by_hand.NUMPY, cell, data, lambda sums: lambda: sums(*[each.cpu().numpy() for each in tensors]))


def _torch(cell: Cell, data: Data) -> Attempt | None:
    return _by_hand(by_hand.torch_sums(sys.modules["torch"]), cell, data, data.bind)


def _scikit_learn(cell: Cell, data: Data) -> Attempt | None:
    peer, selection = importlib.import_module("sklearn.metrics"), importlib.import_module("sklearn.feature_selection")
    trusting = partial(sys.modules["sklearn"].config_context, assume_finite=True, skip_parameter_validation=True)
    preds, target, classes = data.arrays[0], data.arrays[-1], np.arange(cell.outputs)

    def on_classes(score: Any, **options: Any) -> Callable[[], Any]:
        return lambda: score(target, preds.argmax(1), **options)

    def on_scores(score: Any, **options: Any) -> Callable[[], Any]:
        return partial(score, target, preds, **options)

    def of_curve(pick: Callable[[Any, Any], Any]) -> Callable[[], Any]:
        return lambda: pick(*peer.precision_recall_curve(target, preds)[:2]).max()

    table: dict[str, Callable[[], Any]] = {
        "accuracy": on_classes(peer.accuracy_score),
        "top5": on_scores(peer.top_k_accuracy_score, k=TOP, labels=classes),
        "f1": on_classes(peer.f1_score),
        "macro-f1": on_classes(peer.f1_score, average="macro"),
        "dice": on_classes(peer.f1_score, average="macro"),
        "precision": on_classes(peer.precision_score, average="macro"),
        "recall": on_classes(peer.recall_score, average="macro"),
        "fbeta": on_classes(peer.fbeta_score, beta=BETA, average="macro"),
        "balanced-accuracy": on_classes(peer.balanced_accuracy_score),
        "jaccard": on_classes(peer.jaccard_score, average="macro"),
        "mcc": on_classes(peer.matthews_corrcoef),
        "kappa": on_classes(peer.cohen_kappa_score),
        "confusion-matrix": on_classes(peer.confusion_matrix, labels=classes),
        "cross-entropy": on_scores(peer.log_loss, labels=classes),
        "brier": on_scores(peer.brier_score_loss, labels=classes),
        "binary-cross-entropy": on_scores(peer.log_loss, labels=[0, 1]),
        "auroc": on_scores(peer.roc_auc_score),
        "average-precision": on_scores(peer.average_precision_score),
        "mae": on_scores(peer.mean_absolute_error),
        "mse": on_scores(peer.mean_squared_error),
        "rmse": lambda: math.sqrt(peer.mean_squared_error(target, preds)),
        "rmse-by-output": lambda: np.sqrt(peer.mean_squared_error(target, preds, multioutput="raw_values")).mean(),
        "pearson": lambda: selection.r_regression(preds[:, None], target)[0],
        "r2": on_scores(peer.r2_score),
        "explained-variance": on_scores(peer.explained_variance_score),
        "mape": on_scores(peer.mean_absolute_percentage_error),
        "max-error": on_scores(peer.max_error),
        "report": on_classes(peer.classification_report, output_dict=True),
        "quadratic-kappa": on_classes(peer.cohen_kappa_score, weights="quadratic", labels=classes),
        "best-f1": of_curve(lambda precision, recall: 2 * precision * recall / (precision + recall).clip(1e-300)),
        "precision-at-recall": of_curve(lambda precision, recall: precision[recall >= LEAST]),
        "recall-at-precision": of_curve(lambda precision, recall: recall[precision >= LEAST]),
        "partial-auroc": on_scores(peer.roc_auc_score, max_fpr=MAX_FPR),
        "f1-by-sample": lambda: peer.f1_score(target, preds > 0.5, average="samples"),
        "ndcg": on_scores(peer.ndcg_score, k=CUTOFF, ignore_ties=True),
    }
    score = table.get(cell.metric)
    if score is None:
        return None
    latest = [math.nan]

    def update() -> None:
        with trusting():
            latest[0] = score()

    return Attempt(update, lambda: latest[0])


def _torchmetrics(cell: Cell, data: Data) -> Attempt | None:
    of_family = family_peers.library("torchmetrics", family_peers.TORCHMETRICS)
    return of_family(cell, data) or torch_peers.torchmetrics(cell, data)


def _on_ndarrays(module: str, cell: Cell, data: Data) -> Attempt | None:
    """`mx.metric`, or its drop-in."""
    mx, peer = importlib.import_module("mxnet"), importlib.import_module(module)
    make = {
        "accuracy": peer.Accuracy,
        "top5": partial(peer.TopKAccuracy, top_k=TOP),
        "f1": peer.F1,
        "mcc": peer.PCC,
        "cross-entropy": peer.CrossEntropy,
        "perplexity": partial(peer.Perplexity, ignore_label=None),
        "perplexity-of-probabilities": partial(peer.Perplexity, ignore_label=None),
        "mae": peer.MAE,
        "mse": peer.MSE,
        "rmse": peer.RMSE,
        "pearson": peer.PearsonCorrelation,
        "mean": peer.Loss,
    }.get(cell.metric)
    if make is None:
        return None
    metric, arrays = make(), [mx.nd.array(each) for each in data.arrays]
    prepare = mx.nd.softmax if cell.metric == "perplexity" else lambda scores: scores  # it takes no logits
    return Attempt(lambda: metric.update([arrays[-1]], [prepare(arrays[0])]), lambda: metric.get()[1])


def _with_a_matrix(linear: Callable[[Cell], float], *metrics: str) -> Callable[[Cell], float]:
    return lambda cell: (
        linear(cell) + 40 * cell.outputs**2 * (cell.metric in ("confusion-matrix", "quadratic-kappa", *metrics))
    )


_SORTING: dict[str, float] = {"auroc": 9, "average_precision": 9, "spearman": 12}
_SORTING |= {name.replace("-", "_"): 9 for name, case in CASES.items() if case.sums == "curve" or case.by_query}
# The check of the value, in NumPy, comes first. So hotloop's need is that of the check.
_OUR_BYTES = _with_a_matrix(times_input(0, box_map=20, **_SORTING))
_HAND_BYTES = _with_a_matrix(times_input(1.3, perplexity=2.4, mrr=2.5, **_SORTING))
_SCIKIT_LEARN_BYTES = _with_a_matrix(
    times_input(1.5, top5=3, pearson=3, cross_entropy=7, brier=7, binary_cross_entropy=7, **_SORTING), "mcc", "kappa"
)
_MXNET_BYTES = _with_a_matrix(times_input(4, top5=5, pearson=6.5), "mcc")

ENTRANTS = {
    "hotloop": Entrant("hotloop", _hotloop, _OUR_BYTES, on_devices=True, tolerance=1e-6),
    "dearest-member": Entrant("hotloop", _slowest_member, times_input(0), on_devices=True),
    "read": Entrant("numpy", _read, times_input(0), on_devices=True),
    "numpy": Entrant("numpy", _numpy, _HAND_BYTES),
    "copy-numpy": Entrant(
        "torch", _copy_then_numpy, lambda cell: _HAND_BYTES(cell) + cell.input_bytes, True, copies_to_host=True
    ),
    "torch": Entrant("torch", _torch, _HAND_BYTES, on_devices=True),
    "torchmetrics": Entrant("torchmetrics", _torchmetrics, torch_peers.torchmetrics_bytes, on_devices=True),
    "torcheval": Entrant("torcheval", torch_peers.torcheval, torch_peers.torcheval_bytes, on_devices=True),
    "scikit-learn": Entrant("sklearn", _scikit_learn, _SCIKIT_LEARN_BYTES),
    **{
        name: Entrant(module.partition(".")[0], family_peers.library(module, scorers), times_input(40))
        for name, (module, scorers) in family_peers.LIBRARIES.items()
    },
    "mxnet": Entrant("mxnet", partial(_on_ndarrays, "mxnet.metric"), _MXNET_BYTES),
    "drop-in": Entrant("mxnet", partial(_on_ndarrays, "hotloop.integrations.mxnet"), times_input(1, perplexity=2)),
}
