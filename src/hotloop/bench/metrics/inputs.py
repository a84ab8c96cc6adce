"""The batches of the metric benchmark: the seeded output of a middling model, so that no metric is near 0 or 1."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from hotloop.batches.dtypes import Array

CHANNELS, MAP_CLASSES, TOKENS, OBJECTS, OBJECT_CLASSES = 3, 4, 32, 7, 5
TAGS = "O", "B-PER", "I-PER", "B-LOC", "I-LOC"

Batch = tuple[Array, ...]


def _values(rng: Generator, batch: int, outputs: int) -> Batch:
    return (rng.random(batch * outputs, np.float32),)


def _binary_scores(rng: Generator, batch: int, outputs: int) -> Batch:
    preds = rng.random(batch * outputs, np.float32)
    return preds, (rng.random(len(preds), np.float32) < preds).astype(np.int64)


def _close_pairs(rng: Generator, batch: int, outputs: int) -> Batch:
    noise, target = rng.random(batch * outputs, np.float32), 1 + rng.random(batch * outputs, np.float32)
    return target + (noise - np.float32(0.4)) / 3, target


def _pairs(rng: Generator, batch: int, outputs: int) -> Batch:
    preds, target = rng.random(batch * outputs, np.float32), rng.random(batch * outputs, np.float32)
    preds += target
    return preds, target


def _in_rows(flat: Callable[[Generator, int, int], Batch], rng: Generator, batch: int, outputs: int) -> Batch:
    return tuple(side.reshape(batch, -1) for side in flat(rng, batch, outputs))


def _class_scores(rng: Generator, batch: int, outputs: int, logits: bool = False) -> Batch:
    preds, labels = rng.random((batch, outputs), np.float32), rng.integers(0, outputs, batch)
    preds[np.arange(batch), labels] += np.float32(0.6 if outputs > 2 else 0.2)
    if logits:
        preds *= 4
    else:
        preds /= preds.sum(axis=1, keepdims=True)
    return preds, labels


def _token_logits(rng: Generator, batch: int, vocabulary: int) -> Batch:
    logits, labels = _class_scores(rng, batch * TOKENS, vocabulary, logits=True)
    return logits.reshape(batch, TOKENS, -1), labels.reshape(batch, TOKENS)


def _rankings(rng: Generator, batch: int, candidates: int) -> Batch:
    """No scores tie and all are positive, since peers differ on the rest."""
    relevance = rng.choice(4, (batch, candidates), p=[0.85, 0.08, 0.05, 0.02])
    ranks = (relevance / 2 + rng.standard_normal(relevance.shape)).argsort(1).argsort(1)
    return ((1 + ranks) / candidates).astype(np.float32), relevance


def _images(rng: Generator, batch: int, side: int) -> Batch:
    shape = batch, CHANNELS, side, side
    waves = np.sin(np.arange(side, dtype=np.float32) / 3 + 6 * rng.random((*shape[:2], 1, 1), np.float32))
    target = (1 + waves * waves.swapaxes(2, 3) + rng.random(shape, np.float32)) / 3
    noise = (rng.random(shape, np.float32) - 0.5) * (0.2 + rng.random((batch, 1, 1, 1), np.float32))
    return (target + noise).clip(0, 1), target


def _label_maps(rng: Generator, batch: int, side: int) -> Batch:
    stripes = np.add.outer(np.arange(side) // 4, np.arange(side) * MAP_CLASSES // side)
    target = (stripes + rng.integers(MAP_CLASSES, size=(batch, 1, 1))) % MAP_CLASSES
    is_wrong = rng.random(target.shape, np.float32) < rng.random((batch, 1, 1)) / 2
    return np.where(is_wrong, rng.integers(MAP_CLASSES, size=target.shape), target), target


def _with_mistakes(rng: Generator, right: Array) -> Batch:
    """Most rows get some entries from their neighbours."""
    is_wrong = (rng.random(right.shape) < 0.4) & (rng.random((len(right), 1)) < 0.75)
    return np.where(is_wrong, np.roll(right, 1, axis=1), right), right


def _texts(rng: Generator, batch: int, words: int) -> Batch:
    """All have one length, in characters too, so that the oracle can take them together."""
    sides = _with_mistakes(rng, rng.integers(100, 1000, (batch, words)))
    return tuple(np.array([" ".join(map(str, row)) for row in side.tolist()], object) for side in sides)


def _tags(rng: Generator, batch: int, tokens: int) -> Batch:
    sides = _with_mistakes(rng, rng.choice(len(TAGS), (batch, tokens), p=[0.6, 0.1, 0.1, 0.1, 0.1]))
    return tuple(np.array(TAGS, object)[side] for side in sides)


def _boxes(rng: Generator, batch: int, found: int) -> Batch:
    """Corners, of objects of all three sizes. Each detection is near one of them, and no scores tie."""
    corners, sides = rng.uniform(0, 400, (batch, OBJECTS, 2)), 2 ** rng.uniform(4, 8, (batch, OBJECTS, 2))
    boxes, labels = np.dstack([corners, corners + sides]), rng.integers(OBJECT_CLASSES, size=(batch, OBJECTS))
    near, doubt = (np.arange(batch)[:, None], rng.integers(OBJECTS, size=(batch, found))), rng.random((batch, found))
    moved = boxes[near] + np.tile(sides[near], 2) * doubt[..., None] * rng.uniform(-0.45, 0.45, (batch, found, 4))
    preds = {"boxes": moved, "labels": labels[near], "scores": 1 - doubt * rng.random(doubt.shape)}
    return tuple(
        np.array([{key: values[at] for key, values in side.items()} for at in range(batch)], object)
        for side in (preds, {"boxes": boxes, "labels": labels})
    )


class Kind(NamedTuple):
    make: Callable[[Generator, int, int], Batch]
    sample_bytes: Callable[[int], int]  # of the number of outputs
    only_on_host: bool = False  # it is no tensor, or its metrics would copy it there


KINDS = {
    "probabilities": Kind(_class_scores, lambda classes: 4 * classes + 8),
    "logits": Kind(partial(_class_scores, logits=True), lambda classes: 4 * classes + 8),
    "binary scores": Kind(_binary_scores, lambda outputs: 12 * outputs),
    "pairs": Kind(_pairs, lambda outputs: 8 * outputs),
    "close pairs": Kind(_close_pairs, lambda outputs: 8 * outputs),
    "matrices": Kind(partial(_in_rows, _pairs), lambda outputs: 8 * outputs),
    "values": Kind(_values, lambda outputs: 4 * outputs),
    "label scores": Kind(partial(_in_rows, _binary_scores), lambda labels: 12 * labels, True),
    "token logits": Kind(_token_logits, lambda vocabulary: TOKENS * (4 * vocabulary + 8), True),
    "label maps": Kind(_label_maps, lambda side: 16 * side**2, True),
    "rankings": Kind(_rankings, lambda candidates: 12 * candidates, True),
    "images": Kind(_images, lambda side: 8 * CHANNELS * side**2, True),
    "texts": Kind(_texts, lambda words: 8 * words, True),
    "tags": Kind(_tags, lambda tokens: 16 * tokens, True),
    "boxes": Kind(_boxes, lambda found: 48 * found + 40 * OBJECTS, True),
}


def generate(kind: str, batch: int, outputs: int) -> Batch:
    """The positional arguments of `update`. Values, pairs and binary scores are flat, for peers."""
    return KINDS[kind].make(np.random.default_rng(0), batch, outputs)


def shuffled_rows(scores: Any, relevance: Any) -> tuple[Any, Any, Array]:
    """Matrices of rankings, be they arrays or tensors, as flat rows in no order, and the query of each row."""
    queries, candidates = scores.shape
    order = np.random.default_rng(0).permutation(queries * candidates)
    return scores.reshape(-1)[order], relevance.reshape(-1)[order], order // candidates
