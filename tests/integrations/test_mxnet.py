"""The drop-in for mx.metric, with or without MXNet. test_mxnet_real.py runs it beside the real one."""

import copy
import doctest
import functools
import json
import pickle

import numpy as np
import pytest
from mxnet_cases import CASES, RECORDED, scores, trace
from places import FIXTURES, ROOT

from hotloop.integrations import mxnet as metric
from hotloop.integrations.mxnet import classification, factory, kernels

LABEL, PRED = scores(2)(np.random.RandomState(0), 20)
NAMES = ["acc", "f1", "mcc", "pcc", "ce", "nll_loss", "loss"]


@pytest.fixture
def each_route(route, monkeypatch):
    """The drop-in answers a refusal by itself, so here one is no failure."""
    monkeypatch.undo()
    monkeypatch.setenv("HOTLOOP_BACKEND", "reference" if route == "reference" else "cpu")
    monkeypatch.setenv("HOTLOOP_ISA", "" if route == "reference" else route)
    kernels._feed.cache_clear()
    yield
    kernels._feed.cache_clear()


def test_every_value_is_the_one_recorded_from_mxnet(each_route):
    recorded = json.loads(RECORDED.read_text())
    assert list(recorded) == list(CASES)
    for case, expected in recorded.items():
        assert trace(metric, np.asarray, case) == pytest.approx(expected, rel=1e-5, abs=1e-7, nan_ok=True), case


def test_torch_tensors_give_the_same_values_also_in_bfloat16():
    torch = pytest.importorskip("torch")

    def narrow(array):
        return torch.tensor(array, requires_grad=array.dtype.kind == "f").bfloat16()

    for case in CASES:
        if "float64" not in case and not case.startswith("TopK"):  # where bfloat16 ties, the index decides
            expected = trace(metric, lambda array: narrow(array).detach().float().numpy(), case)
            assert trace(metric, narrow, case) == pytest.approx(expected, rel=1e-5, nan_ok=True), case


@pytest.mark.parametrize("name", NAMES)
def test_a_lone_array_is_a_list_of_one(name):
    lone, listed = metric.create(name), metric.create(name)
    lone.update(LABEL, PRED)
    listed.update([LABEL.tolist()], [PRED])
    assert lone.get() == listed.get()


@pytest.mark.parametrize("name", [*NAMES[:-1], "top_k_acc", "perplexity", "mae", "rmse", "pearsonr"])
def test_a_bad_second_output_adds_nothing(name):
    made = metric.create(name, *{"top_k_acc": [2], "perplexity": [None]}.get(name, []))
    good = PRED[:, 0] if name == "pearsonr" else PRED
    with pytest.raises(ValueError, match=r"labels is \(5,\) and preds is \(20,"):
        made.update([LABEL, LABEL[:5]], [good, good])
    with pytest.raises(ValueError, match="output_names"):
        made.update([LABEL], [good, good])
    assert (made.num_inst, made.global_num_inst) == (0, 0)


@pytest.mark.parametrize(
    ("name", "label", "pred", "words"),
    [
        ("f1", [0, 1, 2], np.eye(3), "binary"),
        ("mcc", [-1, 0, 1], np.eye(3), "binary"),
        ("f1", [0, 1], [0.2, 0.7], "a score for each class"),
        ("ce", [0, 2], np.eye(2), "none of the 2 classes"),
        ("pcc", [0, 10**9], [0, 1], "from 0"),
    ],
)
def test_bad_values_name_their_remedy(name, label, pred, words):
    with pytest.raises(ValueError, match=words):
        metric.create(name).update([label], [pred])


def test_top_k_gives_ties_to_the_lowest_index():
    top = metric.TopKAccuracy(2)
    top.update([[0, 1, 2, 3]], [np.ones((4, 4))])
    assert top.get() == ("top_k_accuracy_2", 0.5)


def test_narrow_input_neither_overflows_nor_wraps():
    made = metric.create(["mse", "loss"])
    made.update([np.zeros(99, np.float16)], [np.full(99, 1000, np.float16)])
    assert made.get()[1] == [1e6, 1000]
    error = metric.MAE()
    error.update([np.uint8([1])], [np.uint8([3])])
    assert error.get()[1] == 2


@pytest.mark.parametrize("name", ["ce", "perplexity"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_loss_is_the_same_in_any_layout_and_leaves_its_labels_alone(name, dtype):
    pred, label = np.tile(PRED, (300, 1)).astype(dtype), np.tile(LABEL, 300).astype(np.intp)
    pred[0] = 0
    own = pred[np.arange(len(pred)), label].astype(float)
    expected = -np.log(own + 1e-12).mean() if name == "ce" else np.exp(-np.log(own.clip(1e-10)).mean())
    for layout in pred, np.asfortranarray(pred):
        made = metric.create(name, *[None] * (name == "perplexity"))
        made.update([label], [layout])
        assert made.get()[1] == pytest.approx(expected, rel=1e-6)
    assert np.array_equal(label, np.tile(LABEL, 300))
    label[label == (name == "ce")] = -1  # the last class for one, and the nearest for the other
    made.reset()
    made.update([label], [pred])
    assert made.get()[1] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("pred", [[], [1.0], [2.0, 2.0], [1.0, np.nan], [1.0, np.inf]])
def test_a_batch_without_a_correlation_gives_nan(pred):
    made = metric.PearsonCorrelation()
    made.update([np.arange(len(pred))], [pred])
    assert np.isnan(made.get()[1])


def test_pcc_holds_no_matrix_of_classes():
    made, classes = metric.PCC(), np.arange(128_000)
    made.update([classes], [classes])
    assert made.get() == ("pcc", pytest.approx(1))


def test_create_takes_every_form():
    config = {"metric": "Accuracy", "axis": -1, "name": "mine", "output_names": ["out"], "label_names": None}
    forms = config, json.dumps(config), json.dumps(["ACC", {"axis": -1, "name": "mine", "output_names": ["out"]}])
    assert [metric.create(form).get_config() for form in forms] == [config] * 3
    both = metric.create(["acc", metric.F1()])
    assert metric.create(both) is both
    assert metric.create(**both.get_config()).get_config() == both.get_config()
    for bad in (("nonsense",), (3,), (both, 1), ("top_k_acc",)):
        with pytest.raises(ValueError, match=r"\. [A-Z]|takes"):
            metric.create(*bad)


def test_a_function_gets_copies_and_may_return_a_sum_and_a_count():
    def spoil(label, pred):
        pred[:] = 1
        return pred.sum(), 4

    pred = PRED.copy()
    made = metric.create([spoil, lambda label, pred: 3.0, functools.partial(spoil)])
    made.update([LABEL], [pred])
    assert made.get_name_value() == [("spoil", 10), ("custom(<lambda>)", 3), ("partial", 10)]
    assert np.array_equal(pred, PRED)


def test_a_registered_subclass_is_made_by_name():
    @metric.register
    @metric.alias("Rows-Seen")
    class RowCount(metric.EvalMetric):
        def __init__(self, scale=1):
            super().__init__("rows", scale=scale)

        def update(self, labels, preds):
            labels, preds = metric.check_label_shapes(labels, preds, wrap=True)
            self.sum_metric += self._kwargs["scale"] * len(labels[0])
            self.num_inst += 1

    made = metric.create("rows-seen", scale=2)
    made.update(LABEL, PRED)
    assert (made.get_global(), str(made)) == (("rows", 40), "EvalMetric: {'rows': 40.0}")
    with pytest.warns(UserWarning, match="rowcount"):
        metric.register(RowCount)
    with pytest.raises(ValueError, match="subclass of EvalMetric"):
        metric.register(dict)


def everything():
    micro = [metric.F1(average="micro"), metric.TopKAccuracy(2), metric.Perplexity(None)]
    members = [*NAMES, *micro, "mae", "mse", "rmse", metric.PearsonCorrelation(average="micro", label_names=["p"])]
    made = metric.create(members)
    for member in made.metrics[:-1]:
        member.label_names = ["y"]
    return feed(made)


def feed(made):
    made.update_dict({"y": LABEL, "p": PRED**2}, {"out": PRED})
    return made


def test_copies_and_stored_pickles_go_on_counting_alone():
    made, stored = everything(), FIXTURES / "mxnet-metrics-v1.pickle"
    before = made.get()
    others = [copy.deepcopy(made), pickle.loads(pickle.dumps(made))]
    if np.lib.NumpyVersion(np.__version__) >= "1.26.1":  # no earlier one reads a pickle of NumPy 2
        others.append(pickle.loads(stored.read_bytes()))
    for other in others:
        assert feed(other).get()[1] == pytest.approx(before[1])
        assert [member.num_inst for member in other.metrics] == [2 * member.num_inst for member in made.metrics]
    assert made.get() == before


def test_the_examples_run():
    results = [doctest.testmod(module) for module in (classification, factory)]
    text = (ROOT / "docs" / "mxnet.md").read_text().replace("```", "")
    results.append(doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "mxnet.md", None, 0)))
    assert all(result.failed == 0 < result.attempted for result in results)
