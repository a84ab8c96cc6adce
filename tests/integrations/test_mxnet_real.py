"""The drop-in for mx.metric beside the real MXNet, which needs NumPy 1.23."""

import inspect
import logging
import re
import subprocess
import sys

import numpy as np
import pytest
from mxnet_cases import CASES, scores, trace

from hotloop.integrations import mxnet as ours

mx = pytest.importorskip("mxnet")
theirs = mx.metric
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:mxnet")

PUBLIC = [
    name
    for name, value in vars(theirs).items()
    if name[0] != "_" and getattr(value, "__module__", "") in ("mxnet.metric", "mxnet.registry")
]
REQUIRED = {"TopKAccuracy": [3], "Perplexity": [0], "CustomMetric": [np.dot], "EvalMetric": ["base"]}


def nd(array, **options):
    return mx.nd.array(array, dtype=array.dtype, **options)


def alike(values):
    return pytest.approx(values, rel=1e-5, abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("case", CASES)
def test_every_value_is_mxnets(case):
    for seed in (1, 2, 3):
        assert trace(ours, nd, case, seed) == alike(trace(theirs, nd, case, seed))


def parameters(function):
    return [(each.name, each.default, each.kind) for each in inspect.signature(function).parameters.values()]


def test_every_public_name_has_the_same_arguments():
    assert sorted(PUBLIC) == sorted(ours.__all__)
    for name in PUBLIC:
        assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name)), name


@pytest.mark.parametrize("name", [name for name in PUBLIC if name[0].isupper()])
def test_every_class_has_the_same_methods_attributes_and_config(name):
    names = {"output_names": ["o"], "label_names": ["l"]}
    mine, real = (getattr(module, name)(*REQUIRED.get(name, []), **names) for module in (ours, theirs))
    for attribute in set(dir(real)) - {"lcm", "gcm", "update_cov", "update_variance"}:
        if attribute[0] != "_" and inspect.ismethod(method := getattr(real, attribute)):
            assert parameters(getattr(mine, attribute)) == parameters(method)
            assert getattr(mine, attribute).__module__.startswith("hotloop")
        elif attribute[0] != "_" and (name, attribute) != ("F1", "metrics"):
            assert str(getattr(mine, attribute)).removesuffix(".0") == str(getattr(real, attribute)).removesuffix(".0")
    assert str(mine) == str(real)
    if name != "CustomMetric":
        assert mine.get_config() == real.get_config()


def test_every_alias_makes_the_same_metric():
    for alias, klass in mx.registry.get_registry(theirs.EvalMetric).items():
        if klass.__module__ == theirs.__name__:
            made = ours.create(alias.upper(), *REQUIRED.get(klass.__name__, []))
            assert type(made) is getattr(ours, klass.__name__)


def test_the_counts_behind_f1_are_the_same():
    made, rng = [module.F1(average="micro") for module in (ours, theirs)], np.random.RandomState(0)
    first, second = (list(map(nd, scores(2)(rng, 50))) for _ in range(2))
    for each in made:
        each.update(*first)
        each.reset_local()
        each.metrics.update_binary_stats(*second)
    mine, real = (each.metrics for each in made)
    numbers = [name for name in dir(real) if name[0] != "_" and not callable(getattr(real, name))]
    assert [getattr(mine, name) for name in numbers] == alike([getattr(real, name) for name in numbers])
    assert [mine.matthewscc(), mine.matthewscc(True)] == alike([real.matthewscc(), real.matthewscc(True)])


def test_names_pick_outputs_and_functions_may_skip_some():
    def run(module):
        label, pred = map(nd, scores(3)(np.random.RandomState(0), 30))
        members = [
            module.Accuracy(output_names=["a"], label_names=["y"]),
            module.np(lambda y, p: p[0, 0] + y[0], "first", allow_extra_outputs=True),
            module.CustomMetric(lambda y, p: (p.max(), 3), output_names=["b", "a"], label_names=["y", "y"]),
            theirs.Loss(),
        ]
        made = module.CompositeEvalMetric(members, output_names=["b", "a"], label_names=["y"])
        made.update_dict({"unused": -label, "y": label}, {"unused": -pred, "a": pred, "b": 2 * pred})
        assert isinstance(made.get_metric(4), ValueError)
        assert made.get_metric(-1) is members[-1]
        return dict(made.get_global_name_value())

    assert run(ours) == alike(run(theirs))


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.create("nonsense"),
        lambda m: m.create(m.F1(), name="other"),
        lambda m: m.create(("acc", "f1")),
        lambda m: m.register(dict),
        lambda m: m.TopKAccuracy(),
        lambda m: m.np(np.dot).get_config(),
        lambda m: m.EvalMetric("base").update([], []),
        lambda m: m.Accuracy().update([mx.nd.ones(3)], []),
        lambda m: m.Accuracy().update([mx.nd.ones(3)], [mx.nd.ones((4, 2))]),
        lambda m: m.TopKAccuracy(3).update([mx.nd.ones(3)], [mx.nd.ones((3, 2))]),
        lambda m: m.TopKAccuracy(2).update([mx.nd.ones(3)], [mx.nd.ones((3, 2, 2))]),
        lambda m: m.F1().update([mx.nd.arange(3)], [mx.nd.ones((3, 3))]),
        lambda m: m.CrossEntropy().update([mx.nd.ones(3)], [mx.nd.ones((4, 2))]),
        lambda m: m.CrossEntropy().update([mx.nd.arange(3)], [mx.nd.ones((3, 2))]),
        lambda m: m.Perplexity(None).update([mx.nd.ones(3)], [mx.nd.ones((4, 2))]),
        lambda m: m.MAE().update([mx.nd.ones(3)], [mx.nd.ones(4)]),
        lambda m: m.PearsonCorrelation().update([mx.nd.ones(3)], [mx.nd.ones((3, 1))]),
    ],
)
def test_what_caught_mxnets_error_catches_ours(use):
    with pytest.raises((AssertionError, ValueError, IndexError, NotImplementedError)) as real:
        use(theirs)
    with pytest.raises(real.type):
        use(ours)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: mx.nd.Convolution(x, mx.nd.ones((16, 16, 3, 3)), no_bias=True, kernel=(3, 3), num_filter=16),
        lambda x: x.as_in_context(mx.Context("cpu_shared", 0)),
        lambda x: x.as_np_ndarray(),
        lambda x: x[1:],
        lambda x: x.reshape(2, -1).tostype("csr"),
        lambda x: nd(x.asnumpy() > 0.5),
        lambda x: nd(np.zeros((0, 3))),
    ],
    ids=["oneDNN", "shared memory", "mx.np", "slice", "sparse", "bool", "empty"],
)
def test_every_kind_of_ndarray_is_read(make):
    array, seen = make(mx.nd.random.uniform(shape=(2, 16, 8, 8))), []
    ours.np(lambda label, pred: seen.append(pred) or 0).update([array], [array])
    np.testing.assert_array_equal(seen[0], array.asnumpy())


def test_an_operators_late_error_is_not_swallowed():
    with pytest.raises(mx.MXNetError, match="scale"):
        ours.Loss().update(None, [mx.nd.random.normal(0, -1, (2, 2))])


def fit(eval_metric, caplog):
    """The lines that two epochs log, without their times."""
    rng = np.random.RandomState(0)
    x = rng.randn(400, 6).astype("float32")
    y = (x[:, 0] + rng.randn(400) > 0).astype("float32")
    net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc"), name="softmax")
    start = {"fc_weight": nd(rng.randn(2, 6).astype("float32")), "fc_bias": mx.nd.zeros(2)}
    caplog.clear()
    with caplog.at_level(logging.INFO):
        mx.mod.Module(net, context=[mx.cpu(0), mx.cpu(1)]).fit(
            mx.io.NDArrayIter(x, y, 40),
            mx.io.NDArrayIter(x[:90], y[:90], 40),
            eval_metric=eval_metric,
            arg_params=start,
            batch_end_callback=mx.callback.Speedometer(40, 3),
            num_epoch=2,
        )
    return re.sub(r"Speed: \S+|Time cost=\S+", "", "\n".join(caplog.messages))


def test_module_fit_with_a_speedometer_logs_the_same(caplog):
    def members(module):
        return module.create(["acc", "ce", "f1", "pcc", "mse", module.MCC(average="micro"), module.Perplexity(None)])

    logs, number = [fit(members(module), caplog) for module in (ours, theirs)], r"(?<==)-?\d+\.\d+"
    assert re.sub(number, "", logs[0]) == re.sub(number, "", logs[1])
    mine, real = ([float(each) for each in re.findall(number, log)] for log in logs)
    assert mine == pytest.approx(real, abs=2e-6)
    assert len(mine) == 2 * 7 * (3 + 2)


def test_a_name_registered_on_either_side_works_on_both(caplog):
    ours.register(type("OnOurSide", (ours.Accuracy,), {}))
    klass = theirs.register(type("OnTheirSide", (theirs.Accuracy,), {}))
    assert fit("onourside", caplog) == fit("acc", caplog)
    assert type(ours.create("ontheirside")) is klass
    assert type(theirs.create("acc")) is theirs.Accuracy


def test_gluons_estimator_knows_a_composite_and_a_loss():
    from mxnet.gluon.contrib.estimator import Estimator

    def run(module):
        net = mx.gluon.nn.Dense(3)
        net.initialize(mx.init.Constant(0.1))
        label, x = scores(3)(np.random.RandomState(0), 60)
        data = mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(x, label), 20)
        loss, trainer = mx.gluon.loss.SoftmaxCELoss(), mx.gluon.Trainer(net.collect_params(), "sgd")
        estimator = Estimator(net, loss, module.create(["acc", "loss"]), trainer=trainer, context=mx.cpu())
        estimator.fit(data, data, epochs=2)
        return dict(each.get() for each in estimator.train_metrics + estimator.val_metrics)

    assert run(ours) == alike(run(theirs))


def test_a_metric_made_before_mxnet_is_imported_is_one_of_its_own():
    code = "from hotloop.integrations.mxnet import F1; made = F1(); import mxnet; print(mxnet.metric.create(made))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "EvalMetric: {'f1': nan}\n"
