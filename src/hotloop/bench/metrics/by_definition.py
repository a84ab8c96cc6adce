"""The sums of texts, tags, images and boxes, from their definitions. They check values, and are not timed."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.bench.metrics.by_hand import Sums, edits, numbered

SCALE_WEIGHTS = [0.2, 0.4, 0.4]  # three scales fit small images, and are 98% of the work of five


def _shared_ngrams(heard: Array, said: Array, split: Callable[[str], Sequence[str]], longest: int) -> Array:
    """The hits and the number of n-grams, for each n. Both sides have as many."""

    def ngrams(text: str, n: int) -> Counter[tuple[str, ...]]:
        tokens = split(text)
        return Counter(tuple(tokens[at : at + n]) for at in range(len(tokens) - n + 1))

    def counts(n: int) -> tuple[int, int]:
        pairs = [(ngrams(ours, n), ngrams(theirs, n)) for ours, theirs in zip(heard, said, strict=True)]
        return sum((ours & theirs).total() for ours, theirs in pairs), sum(ours.total() for ours, _ in pairs)

    return np.array([counts(n) for n in range(1, longest + 1)]).T


def _rouge_counts(heard: Array, said: Array) -> Array:
    """Those of words, of pairs of words, and of the longest common subsequence."""
    ours, theirs = numbered(heard, said, str.split)
    row = np.zeros((len(said), theirs.shape[1] + 1), int)
    for word in ours.T:
        row[:, 1:] = np.maximum.accumulate(np.maximum(row[:, 1:], row[:, :-1] + (theirs == word[:, None])), axis=1)
    return np.column_stack([_shared_ngrams(heard, said, str.split, 2), (row[:, -1].sum(), theirs.size)])


def _entity_counts(preds: Array, target: Array) -> tuple[int, int]:
    def entities(rows: Array) -> set[tuple[int, int, str]]:
        text = "\n".join(" ".join(tag.ljust(5) for tag in row) for row in rows)  # so both sides line up
        return {(*each.span(), each[1]) for each in re.finditer(r"[BI]-(\w+)( I-\1)*", text)}

    found, wanted = entities(preds), entities(target)
    return 2 * len(found & wanted), len(found) + len(wanted)


def _similarity(x: Array, y: Array) -> tuple[Array, Array]:
    """Each channel's mean SSIM, and its mean without the luminance. The images are square, from 0 to 1."""
    taps = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    windows = np.array([np.convolve(row, taps / taps.sum(), "valid") for row in np.eye(x.shape[-1])])
    a, b, aa, bb, ab = (windows.T @ each @ windows for each in (x, y, x * x, y * y, x * y))
    structure = (2 * (ab - a * b) + 0.03**2) / (aa - a * a + bb - b * b + 0.03**2)
    luminance = (2 * a * b + 0.01**2) / (a * a + b * b + 0.01**2)
    return (luminance * structure).mean((2, 3)), structure.mean((2, 3))


def _multiscale_similarity(x: Array, y: Array) -> Any:
    def halved(images: Array) -> Array:
        even = np.arange(0, images.shape[-1], 2)
        for _ in range(2):
            images = ((images[..., even] + images.take(even + 1, -1, mode="clip")) / 2).swapaxes(2, 3)
        return images

    product = np.ones(x.shape[:2])
    for weight in SCALE_WEIGHTS[:-1]:
        product *= _similarity(x, y)[1].clip(0) ** weight
        x, y = halved(x), halved(y)
    return (product * _similarity(x, y)[0].clip(0) ** SCALE_WEIGHTS[-1]).mean(1).sum()


_THRESHOLDS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_AREAS = np.array([[0, np.inf], [0, 32**2], [32**2, 96**2], [96**2, np.inf]])


def _area(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1))


def _matches(found: Array, guesses: Array, wanted: Array, labels: Array, is_wanted: Array) -> Array:
    """By (image, detection, threshold): 1 on a wanted object, 0 on one of another size, and -1 on none."""
    is_free = np.ones((len(found), len(_THRESHOLDS), wanted.shape[1]), bool)
    outcomes = []
    for box, guess in zip(found.swapaxes(0, 1)[:, :, None], guesses.T[..., None], strict=True):
        shared = _area(np.dstack([np.maximum(box, wanted)[..., :2], np.minimum(box, wanted)[..., 2:]]))
        overlap = (shared / (_area(box) + _area(wanted) - shared) * (guess == labels))[:, None]
        merit = (overlap + is_wanted[:, None]) * (is_free & (overlap >= _THRESHOLDS[:, None]))
        best = merit.max(-1, keepdims=True)
        is_free &= (merit < best) | (best == 0)
        outcomes.append(np.where(best > 0, best > 1, -1)[..., 0])
    return np.stack(outcomes, 1)


def _coco(preds: Array, target: Array) -> list[Any]:
    """COCO's twelve numbers, for images that all have as many boxes, without crowds or ties."""
    found, guesses, scores = (np.stack([image[key] for image in preds]) for key in ("boxes", "labels", "scores"))
    wanted, labels = (np.stack([image[key] for image in target]) for key in ("boxes", "labels"))
    by_score = np.arange(len(preds))[:, None], (-scores).argsort(1)
    found, guesses, scores = found[by_score], guesses[by_score], scores[by_score]
    precision = np.full((len(_AREAS), labels.max() + 1, len(_THRESHOLDS)), np.nan)
    recall = np.full((3, *precision.shape), np.nan)
    for size, (least, most) in enumerate(_AREAS):
        is_wanted, fits = ((least <= _area(boxes)) & (_area(boxes) <= most) for boxes in (wanted, found))
        matches = _matches(found, guesses, wanted, labels, is_wanted)
        for label, support in Counter(labels[is_wanted].tolist()).items():
            rank = np.where(guesses == label, (guesses == label).cumsum(1), np.inf)
            recall[:, size, label] = [(matches[rank <= limit] == 1).sum(0) / support for limit in (1, 10, 100)]
            order = (-scores[rank <= 100]).argsort()
            for step, outcomes in enumerate(matches[rank <= 100][order].T):
                hits = (outcomes == 1)[(outcomes == 1) | (outcomes < 0) & fits[rank <= 100][order]].cumsum()
                best_later = np.maximum.accumulate(np.append(hits / np.arange(1, len(hits) + 1), 0)[::-1])[::-1]
                precision[size, label, step] = best_later[np.searchsorted(hits / support, _RECALLS)].mean()
    parts = precision[0], precision[0, :, 0], precision[0, :, 5], *precision[1:], *recall[:, 0], *recall[2, 1:]
    return [np.nan if np.isnan(part).all() else np.nanmean(part) for part in parts]


SUMS: dict[str, Sums] = {
    "character edits": lambda heard, said: edits(*numbered(heard, said, list)),
    "word n-grams": lambda heard, said: _shared_ngrams(heard, said, str.split, 4),
    "character n-grams": lambda heard, said: _shared_ngrams(heard, said, lambda text: text.replace(" ", ""), 6),
    "rouge counts": _rouge_counts,
    "equal texts": lambda heard, said: (heard == said).sum(),
    "entity counts": _entity_counts,
    "similarity": lambda x, y: _similarity(x, y)[0].mean(1).sum(),
    "multiscale similarity": _multiscale_similarity,
    "coco": _coco,
}
