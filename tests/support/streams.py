"""Seeded ways to store and to stream the same data."""

import copy

import ml_dtypes
import numpy as np
from routes import on_device, on_triton

import hotloop as hl

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


class Bias(hl.CustomMetric):
    """A user's metric. The stored fixtures name it."""

    def sums(self, preds, target, weight):
        weight = np.ones(len(preds)) if weight is None else weight
        return {"error": weight @ (preds - target), "weight": weight.sum()}

    def value(self, sums):
        return self.settings.get("scale", 1) * sums["error"].mean() / sums["weight"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def wide(array):
    return array.astype(np.float64)


def label_dtype(rng, labels):
    """Any dtype that holds the labels exactly."""
    with np.errstate(over="ignore"):
        return pick(rng, [d for d in [*INTEGERS, *FLOATS, np.dtype(bool)] if (wide(labels.astype(d)) == labels).all()])


def random_weight(rng, shape):
    if rng.random() < 0.6:
        return None
    weight = (rng.random(shape) * 3 * (rng.random(shape) < 0.8)).astype(pick(rng, [*FLOATS, np.int64, bool]))
    weight[:2] = 1
    return weight


def restrided(rng, array):
    """The same values, laid out some other way."""
    way = rng.integers(7)
    if way == 0:
        order = rng.permutation(array.ndim)
        return array.transpose(order).copy().transpose(np.argsort(order))
    if way == 1:
        axis = rng.integers(array.ndim)
        return np.flip(np.flip(array, axis).copy(), axis)
    if way == 2:
        steps, starts = rng.integers(1, 3, array.ndim), rng.integers(0, 3, array.ndim)
        room = np.full(np.array(array.shape) * steps + starts, 1, array.dtype)
        view = room[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
        view[...] = array
        return view
    if way == 3:
        unaligned = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
        unaligned[...] = array
        return unaligned
    return array.copy()


def streamed(rng, metric, preds, target, weight=None):
    """The metric's value after the data came in random batches, layouts and thread counts, through three copies."""
    parts = [metric, copy.deepcopy(metric), copy.deepcopy(metric)]
    cuts = [0, *np.sort(rng.integers(0, len(preds) + 1, rng.integers(0, 5))), len(preds)]
    for batch in map(slice, cuts, cuts[1:]):
        hl.set_num_threads(int(rng.integers(1, 5)))
        arrays = [None if array is None else restrided(rng, array[batch]) for array in (preds, target, weight)]
        if on_triton():
            arrays = [None if array is None else on_device(array) for array in arrays]
        part = pick(rng, parts)
        pick(rng, [part, part.update])(arrays[0], arrays[1], weight=arrays[2])
    return metric.merge(parts[1].merge(parts[2])).compute()
