"""The libraries that people use for rankings, texts, images and boxes, each on the input that it likes best."""

from __future__ import annotations

import contextlib
import importlib
import io
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from hotloop.bench.metrics.attempt import Attempt, Data
from hotloop.bench.metrics.by_definition import SCALE_WEIGHTS
from hotloop.bench.metrics.by_hand import CUTOFF
from hotloop.bench.metrics.cases import ROUGE_TYPES, Cell
from hotloop.bench.metrics.inputs import OBJECT_CLASSES, shuffled_rows

Scorer = Callable[[Any, Data], Callable[[], Any] | None]  # of the imported module and the batch


def library(module: str, scorers: Mapping[str, Scorer]) -> Callable[[Cell, Data], Attempt | None]:
    """The module is imported only for a metric that it has, since some take seconds."""

    def enter(cell: Cell, data: Data) -> Attempt | None:
        score = scorers[cell.metric](importlib.import_module(module), data) if cell.metric in scorers else None
        if score is None:
            return None
        latest: dict[str, Any] = {}
        return Attempt(lambda: latest.update(value=score()), lambda: latest["value"])

    return enter


def _references_first(name: str) -> Scorer:
    return lambda peer, data: partial(getattr(peer, name), *(side.tolist() for side in reversed(data.arrays)))


def _corpus_score(name: str) -> Scorer:
    def scorer(peer: Any, data: Data) -> Callable[[], Any]:
        metric, (heard, said) = getattr(peer, name)(), (side.tolist() for side in data.arrays)
        return lambda: metric.corpus_score(heard, [said]).score

    return scorer


def _rouge(peer: Any, data: Data) -> Callable[[], Any]:
    score, pairs = peer.RougeScorer(ROUGE_TYPES).score, list(zip(*data.arrays, strict=True))
    return lambda: np.mean([[each.fmeasure for each in score(said, heard).values()] for heard, said in pairs], axis=0)


def _mean_of_images(name: str, **options: Any) -> Scorer:
    def scorer(peer: Any, data: Data) -> Callable[[], Any]:
        score = partial(getattr(peer, name), data_range=1, **options)
        return lambda: np.mean([score(target, preds) for preds, target in zip(*data.arrays, strict=True)])

    return scorer


def _ssim(peer: Any, data: Data) -> Callable[[], Any]:
    return data.bind(partial(peer.ssim, data_range=1))


def _ms_ssim(peer: Any, data: Data) -> Callable[[], Any] | None:
    """It wants room for five scales however many it gets, and pads an odd side with zeros."""
    side = data.arrays[0].shape[-1]
    score = data.bind(partial(peer.ms_ssim, data_range=1, weights=SCALE_WEIGHTS))
    return score if side > 160 and not side % 4 else None


def _coco(peer: Any, data: Data) -> Callable[[], Any]:
    """Only the detections are loaded in the timed call, since COCO's users load the objects once."""
    preds, target = data.arrays
    truth = importlib.import_module("pycocotools.coco").COCO()

    def rows(images: Any) -> list[dict[str, Any]]:
        return [
            {"image_id": id, "category_id": int(label), "bbox": [x, y, right - x, bottom - y]}
            | ({"score": image["scores"][at]} if "scores" in image else {"area": (right - x) * (bottom - y)})
            for id, image in enumerate(images)
            for at, (label, (x, y, right, bottom)) in enumerate(zip(image["labels"], image["boxes"], strict=True))
        ]

    found = rows(preds)
    truth.dataset = {
        "info": {},
        "images": [{"id": id} for id in range(len(target))],
        "categories": [{"id": label} for label in range(OBJECT_CLASSES)],
        "annotations": [row | {"id": id, "iscrowd": 0} for id, row in enumerate(rows(target), 1)],
    }

    def evaluate() -> Any:
        with contextlib.redirect_stdout(io.StringIO()):
            run = peer.COCOeval(truth, truth.loadRes(found), "bbox")
            run.evaluate()
            run.accumulate()
            run.summarize()
        return np.where(run.stats < 0, np.nan, run.stats)

    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
    return evaluate


_WANGS_WINDOW = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}

# Each library's name, its module, and what it has for each metric.
LIBRARIES: dict[str, tuple[str, dict[str, Scorer]]] = {
    "jiwer": ("jiwer", {"wer": _references_first("wer"), "cer": _references_first("cer")}),
    "sacrebleu": ("sacrebleu", {"bleu": _corpus_score("BLEU"), "chrf": _corpus_score("CHRF")}),
    "rouge-score": ("rouge_score.rouge_scorer", {"rouge": _rouge}),
    "seqeval": ("seqeval.metrics", {"entity-f1": _references_first("f1_score")}),
    "scikit-image": (
        "skimage.metrics",
        {
            "ssim": _mean_of_images("structural_similarity", **_WANGS_WINDOW),
            "psnr-by-image": _mean_of_images("peak_signal_noise_ratio"),
        },
    ),
    "pytorch-msssim": ("pytorch_msssim", {"ssim": _ssim, "ms-ssim": _ms_ssim}),
    "pycocotools": ("pycocotools.cocoeval", {"box-map": _coco}),
}


def _epoch(metric: Any, *batch: Any) -> Callable[[], Any]:
    return lambda: (metric.reset(), metric.update(*batch), metric.compute())[-1]


def _retrieval(name: str, by_query: bool, **options: Any) -> Scorer:
    """These classes only keep their rows, so `compute` is timed too. Only NDCG takes grades of relevance."""

    def scorer(peer: Any, data: Data) -> Callable[[], Any]:
        scores, relevance = data.tensors or ()
        in_order = scores.flatten(), relevance.flatten(), np.arange(len(scores)).repeat(scores.shape[1])
        scores, relevance, ids = shuffled_rows(scores, relevance) if by_query else in_order
        metric = getattr(peer.retrieval, f"Retrieval{name}")(**options)
        return _epoch(metric, scores, relevance if name == "NormalizedDCG" else relevance > 0, relevance.new(ids))

    return scorer


def _text(name: str, finish: Callable[[Any], Any] = float, in_lists: bool = False, **options: Any) -> Scorer:
    def scorer(peer: Any, data: Data) -> Callable[[], Any]:
        heard, said = (side.tolist() for side in data.arrays)
        epoch = _epoch(getattr(peer.text, name)(**options), heard, [[each] for each in said] if in_lists else said)
        return lambda: finish(epoch())

    return scorer


def _inner_ssim(peer: Any, data: Data) -> Callable[[], Any]:
    """torchmetrics also averages over windows that reach past the edge. Without them, its value is the usual one."""
    score = partial(peer.functional.image.structural_similarity_index_measure, data_range=1.0, return_full_image=True)
    return data.bind(lambda preds, target: score(preds, target)[1][..., 5:-5, 5:-5].mean())


_RETRIEVAL: dict[str, tuple[str, dict[str, Any]]] = {
    "ndcg": ("NormalizedDCG", {"top_k": CUTOFF}),
    "retrieval-precision": ("Precision", {"top_k": CUTOFF}),
    "retrieval-recall": ("Recall", {"top_k": CUTOFF}),
    "hit-rate": ("HitRate", {"top_k": CUTOFF}),
    "retrieval-mrr": ("MRR", {}),
    "retrieval-map": ("MAP", {}),
}
TORCHMETRICS: dict[str, Scorer] = {
    **{metric: _retrieval(name, False, **options) for metric, (name, options) in _RETRIEVAL.items()},
    **{f"{metric}-by-query": _retrieval(name, True, **options) for metric, (name, options) in _RETRIEVAL.items()},
    "wer": _text("WordErrorRate"),
    "cer": _text("CharErrorRate"),
    "bleu": _text("SacreBLEUScore", lambda share: 100 * share, True),
    "chrf": _text("CHRFScore", lambda share: 100 * share, True, n_word_order=0),
    "rouge": _text("ROUGEScore", lambda by: [by[f"{each}_fmeasure"] for each in ROUGE_TYPES], rouge_keys=ROUGE_TYPES),
    "ssim": _inner_ssim,
}
