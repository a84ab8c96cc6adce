"""Scripts that run alike on `mx.metric` and on the drop-in.

With MXNet 1.9.1 installed, `python tests/support/mxnet_cases.py` records its results in tests/fixtures/.
"""

import json
import warnings

import numpy as np
from places import FIXTURES

RECORDED = FIXTURES / "mxnet-1.9.1-values.json"
BATCH_SIZES = 7, 33, 2, 300, 16


def scores(classes, *more, low=0, high=None, axis=1, edit=None, label_shape=None, dtype="float32"):
    """Makes labels and probabilities for n rows."""

    def make(rng, n):
        label = rng.randint(low, high or classes, (n, *more))
        pred = rng.rand(n, classes, *more) + 0.5 * (np.moveaxis(label[..., None] == np.arange(classes), -1, 1))
        label, pred = label.astype("float32"), (pred / pred.sum(1, keepdims=True)).astype(dtype)
        if edit:
            edit(label, pred)
        return label.reshape(label_shape or label.shape), np.ascontiguousarray(np.moveaxis(pred, 1, axis))

    return make


def classes(count, *more, low=0, dtype="float32", fraction=0):
    def make(rng, n):
        label = rng.randint(low, count, (n, *more))
        pred = np.where(rng.rand(*label.shape) < 0.6, label, rng.randint(low, count, label.shape))
        return label.astype(dtype), (pred + fraction).astype(dtype)

    return make


def values(label_shape=(), pred_shape=(), dtype="float32"):
    def make(rng, n):
        shared = rng.randn(n) * 9
        shapes = [(n, *shape) for shape in (label_shape, pred_shape)]
        return [(rng.randn(*shape[::-1]) * 5 + shared).T.astype(dtype) for shape in shapes]

    return make


def nan_scores(label, pred):
    pred[::3, 1] = np.nan


def tiny_scores(label, pred):
    pred[::2] = 0
    pred[1::4] = 3e-11


def tied_scores(label, pred):
    pred[...] = pred.round(1)


def fractional_labels(label, pred):
    label += 0.7


def signed_labels(label, pred):
    label[label == 0] = -1


def unnormalised(label, pred):
    pred *= 9


def growing(rng, n):
    return scores(n % 9 + 2)(rng, n)


def constant(rng, n):
    return np.ones(n, "float32"), rng.rand(n).astype("float32")


_TOP = {
    "scores": scores(6),
    "float64": scores(6, dtype="float64"),
    "column of labels": scores(6, label_shape=(-1, 1)),
    "padding": scores(6, low=-1),
    "labels out of range": scores(6, low=-3, high=9),
    "fractional labels": scores(6, edit=fractional_labels),
    "NaN": scores(6, edit=nan_scores),
}
_ACCURACY = _TOP | {
    "float16": scores(6, dtype="float16"),
    "ties": scores(6, edit=tied_scores),
    "one column": scores(1, high=2),
    "maps": scores(4, 3, 5),
    "flat labels of maps": scores(4, 3, label_shape=(-1,)),
    "classes": classes(4, low=-2),
    "integer classes": classes(4, 3, dtype="int32"),
    "fractional classes": classes(4, fraction=0.9),
}
_BINARY = {
    "scores": scores(2),
    "ties": scores(2, edit=tied_scores),
    "NaN": scores(2, edit=nan_scores),
    "signed labels": scores(2, edit=signed_labels),
    "fractional labels": scores(2, edit=fractional_labels),
    "no positives": scores(2, high=1),
    "labels 1 and 2": scores(3, low=1),
    "three columns": scores(3, high=2),
    "one column": scores(1, high=2),
    "column of labels": scores(2, label_shape=(-1, 1)),
    "maps": scores(2, 3, 4),
}
_PCC = {
    "scores": scores(5),
    "growing": growing,
    "unused classes": scores(9, high=2, edit=tiny_scores),
    "column of labels": scores(5, label_shape=(-1, 1)),
    "padding": scores(5, low=-1),
    "labels out of range": scores(3, high=6),
    "NaN": scores(5, edit=nan_scores),
    "classes": classes(5),
    "signed classes": classes(2, low=-1),
    "one class": classes(1),
    "maps": scores(3, 4),
    "maps with a channel of labels": scores(3, 4, label_shape=(-1, 1, 4)),
    "a convolution's scores": scores(3, 1, 1, label_shape=(-1,)),
}
_LOSS = {
    "scores": scores(6),
    "float64": scores(6, dtype="float64"),
    "tiny": scores(6, edit=tiny_scores),
    "unnormalised": scores(6, edit=unnormalised),
    "column of labels": scores(6, label_shape=(-1, 1)),
    "padding": scores(6, low=-1),
    "fractional labels": scores(6, edit=fractional_labels),
    "one column": scores(1),
}
_PERPLEXITY = _LOSS | {"labels out of range": scores(6, low=-3, high=9)}
_PAIRS = {
    "vectors": values(),
    "matrices": values((3,), (3,)),
    "cubes": values((2, 3), (2, 3)),
    "float64": values(dtype="float64"),
    "integers": values(dtype="int32"),
}
_ERRORS = _PAIRS | {
    "column of preds": values((), (1,)),
    "column of labels": values((1,), ()),
    "one label a row": values((), (4,)),
    "one prediction a row": values((4,), ()),
    "crossed": values((), (1, 1)),
}

_TABLE = [
    ("Accuracy", {}, _ACCURACY),
    ("Accuracy", {"axis": -1, "name": "last"}, {"sequences": scores(5, 3, axis=-1)}),
    ("Accuracy", {"axis": 0}, {"classes first": lambda rng, n: scores(n, axis=0)(rng, n)}),
    ("TopKAccuracy", {"top_k": 3}, _TOP),
    ("TopKAccuracy", {"top_k": 6}, {"padding": _TOP["padding"]}),
    *((name, {"average": average}, _BINARY) for name in ("F1", "MCC") for average in ("macro", "micro")),
    ("PCC", {}, _PCC),
    ("PCC", {"has_global_stats": False}, {"scores": scores(5)}),
    ("CrossEntropy", {}, _LOSS | {"NaN": _TOP["NaN"], "sequences": lambda *a: _first_labels(*scores(4, 3)(*a))}),
    ("CrossEntropy", {"eps": 0}, {"scores": scores(6), "tiny": _LOSS["tiny"]}),
    ("NegativeLogLikelihood", {"eps": 0.01}, _LOSS),
    *(("Perplexity", {"ignore_label": label}, _PERPLEXITY) for label in (None, 0, -1)),
    ("Perplexity", {"ignore_label": None}, {"NaN": _TOP["NaN"]}),
    ("Perplexity", {"ignore_label": 0, "axis": 0}, {"square": lambda rng, n: scores(n, axis=0)(rng, n)}),
    *((name, {}, _ERRORS) for name in ("MAE", "MSE", "RMSE")),
    *(("PearsonCorrelation", {"average": average}, _PAIRS) for average in ("macro", "micro")),
    ("PearsonCorrelation", {}, {"constant": constant}),
    *((name, {}, {"positive": scores(3, 2)}) for name in ("Loss", "Torch", "Caffe")),
    ("CompositeEvalMetric", {"metrics": ["acc", "f1", ["ce", "pcc"]]}, {"scores": scores(2)}),
]
CASES = {
    f"{name}({', '.join(f'{key}={value}' for key, value in options.items())}) on {kind}": (name, options, make)
    for name, options, inputs in _TABLE
    for kind, make in inputs.items()
}


def _first_labels(label, pred):
    return label[:, 0], pred


def trace(module, array, case, seed=0):
    """The local and the global value at each step of a short epoch, with every way to pass a batch."""
    name, options, make = CASES[case]
    metric, rng = getattr(module, name)(**options), np.random.RandomState(seed)
    (a, b, c, d, e), seen = ([array(each) for each in make(rng, n)] for n in BATCH_SIZES), []
    steps = [
        lambda: None,
        lambda: metric.update([a[0]], [a[1]]),
        lambda: metric.update([b[0], c[0]], [b[1], c[1]]),
        metric.reset_local,
        lambda: metric.update_dict({"label": d[0]}, {"output": d[1]}),
        metric.reset,
        lambda: metric.update((e[0],), (e[1],)),
    ]
    for step in steps:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="mxnet|numpy")
            step()
            seen += [float(value) for _, value in metric.get_name_value() + metric.get_global_name_value()]
    return seen


if __name__ == "__main__":
    import mxnet as mx

    traces = {case: trace(mx.metric, lambda each: mx.nd.array(each, dtype=each.dtype), case) for case in CASES}
    lines = [f"{json.dumps(case)}: {json.dumps([float(f'{x:.8g}') for x in seen])}" for case, seen in traces.items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
