"""Real arrays from torch, JAX, pandas, MXNet and DLPack."""

import io
import math
import tracemalloc
import warnings

import numpy as np
import oracle
import pytest
from oracle import close_to
from streams import FLOATS, INTEGERS, wide

import hotloop as hl

RNG = np.random.default_rng(0)
LOGITS, IDS = RNG.normal(size=(3, 9, 70)), RNG.integers(0, 70, (3, 9))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def language_model_metrics():
    return hl.MetricSet({"ppl": hl.Perplexity(from_logits=True), "top1": hl.Accuracy(), "top5": hl.TopKAccuracy(k=5)})


def right_values(dtype=np.float32):
    scores, labels = wide(LOGITS.astype(dtype))[:, :-1].reshape(-1, 70), IDS[:, 1:].ravel()
    values = {
        "ppl": math.exp(oracle.logit_loss(scores, labels, None)),
        "top1": oracle.top_k(scores, labels, None, 1),
        "top5": oracle.top_k(scores, labels, None, 5),
    }
    return close_to(values, False)


def assert_right(logits, ids, dtype=np.float32, wrap=lambda array: array):
    metrics = language_model_metrics()
    for _ in range(2):  # the second batch finds a plan, and takes the quick path
        metrics.update(wrap(logits[:, :-1]), wrap(ids[:, 1:]))
        assert metrics.compute() == right_values(dtype)


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_torch(torch, dtype):
    logits = torch.tensor(wide(LOGITS.astype(dtype))).to(getattr(torch, dtype.name))
    ids, untouched = torch.tensor(IDS), logits.clone()
    assert_right(logits, ids, dtype)
    assert_right(logits, ids, dtype, OnlyDlpack)
    assert_right(torch.nn.Parameter(logits) * 1, IDS, dtype)
    assert_right(logits.permute(2, 1, 0).contiguous().permute(2, 1, 0), ids, dtype)
    with torch.inference_mode():
        assert_right(logits * 1, ids, dtype)
    assert torch.equal(logits, untouched)
    assert logits.untyped_storage().resizable()


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("name", [*map(str, INTEGERS), "bool", "float8_e4m3fn"])
def test_torch_labels_of_every_dtype(torch, name):
    labels, metric = torch.tensor([1, 0, 1, 1]).to(getattr(torch, name)), hl.Accuracy()
    assert [metric(torch.tensor([1, 0, 0, 1]), labels) for _ in range(2)] == [0.75, 0.75]


@pytest.mark.usefixtures("route")
def test_tensors_whose_memory_is_not_their_value(torch):
    class Plain(torch.Tensor):
        pass

    ones, metric = torch.ones(4), hl.MAE()
    assert metric(ones, ones) == metric(torch.nn.Parameter(ones), ones.as_subclass(Plain)) == 0
    assert metric(torch._neg_view(ones), ones) == metric(torch.complex(ones, ones).conj().imag, ones) == 2
    assert metric(torch._efficientzerotensor(4), ones) == 1
    assert math.isnan(metric(ones[:0], ones[:0]))


@pytest.mark.usefixtures("route")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_without_plain_values_are_refused(torch):
    from torch._subclasses.fake_tensor import FakeTensorMode

    ones, metric = torch.ones(2, 2), hl.MAE()
    metric.update(ones, ones)
    before = metric.state_dict()
    freed = torch.ones(3, 2, 2)
    views = freed[0], freed[2]
    freed.untyped_storage().resize_(0)
    unreadable = [
        (ones.to_sparse(), "to_dense"),
        (ones.to_sparse_csr(), "to_dense"),
        (ones.to_mkldnn(), "to_dense"),
        (ones.to("meta"), "meta tensor"),
        (FakeTensorMode().from_tensor(ones), "FakeTensor"),
        (torch.masked.masked_tensor(ones, ones > 0), "MaskedTensor"),
        (torch.nested.nested_tensor([ones[0], ones[1]]), "nested"),
        (torch.quantize_per_tensor(ones, 0.1, 0, torch.quint8), "dequantize"),
        (ones.to(torch.complex64), "complex64"),
        *((view, "freed") for view in views),
    ]
    for tensor, message in unreadable:
        with pytest.raises((TypeError, ValueError), match=message):
            metric.update(tensor, ones)
    with pytest.raises(TypeError, match="vmap"):
        torch.vmap(lambda each: metric.update(each, ones))(torch.ones(3, 2, 2))
    assert metric.state_dict() == before


@pytest.mark.usefixtures("route")
def test_storage_cut_short_under_a_view_is_refused(torch):
    values, zeros, metric = torch.ones(10**6), torch.zeros(10**6), hl.MAE()
    metric.update(values, zeros)
    values.untyped_storage().resize_(16)
    with pytest.raises(ValueError, match="storage was freed"):
        metric.update(values, zeros)


def test_state_dicts_pass_the_safe_loader(torch):
    metrics, loaded = (hl.MetricSet([hl.F1(average="macro"), hl.Perplexity(from_logits=True)]) for _ in range(2))
    metrics.update(LOGITS, IDS)
    file = io.BytesIO()
    torch.save(metrics.state_dict(), file)
    file.seek(0)
    loaded.load_state_dict(torch.load(file, weights_only=True))
    assert loaded.compute() == metrics.compute()


@pytest.mark.slow
@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_inside_a_compiled_function(torch, compiler):
    torch.compiler.reset()
    metrics, called = language_model_metrics(), language_model_metrics()

    @torch.compile(backend=compiler)
    def step(halved, ids):
        logits = halved * 2
        metrics.update(logits[:, :-1], ids[:, 1:])
        return called(logits[:, :-1], ids[:, 1:]), metrics.compute()

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for _ in range(3):
            for values in step(torch.tensor(LOGITS / 2, dtype=torch.float32), torch.tensor(IDS)):
                assert values == right_values()
    assert metrics["top1"].state_dict()["state"]["rows"] == 3 * IDS[:, 1:].size


@pytest.mark.slow
def test_every_call_works_inside_a_compiled_function(torch):
    def step(x):
        def make():
            return hl.MetricSet([hl.RMSE(), hl.F1(task="multilabel", average="macro")])

        first, second = make(), make()
        first.update(x.sigmoid(), x > 1)
        second.load_state_dict(first.state_dict())
        values = second.merge(first).compute()
        first.reset()
        return values, first.state_dict()

    x = torch.tensor(LOGITS[0])
    assert torch.compile(step, backend="aot_eager")(x) == step(x)


def test_tensors_on_an_accelerator(torch):
    if not torch.accelerator.is_available():
        pytest.skip("no accelerator")
    device = torch.accelerator.current_accelerator()
    assert_right(torch.tensor(LOGITS, dtype=torch.float32, device=device), torch.tensor(IDS))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("dtype", FLOATS[:3], ids=str)
def test_jax(dtype):
    jax = pytest.importorskip("jax")
    logits, ids = jax.numpy.asarray(LOGITS.astype(dtype)), jax.numpy.asarray(IDS)
    assert_right(logits, ids, dtype)
    assert_right(logits, ids, dtype, OnlyDlpack)
    with pytest.raises(TypeError, match="concrete"):
        jax.jit(hl.MAE().update)(logits, logits)


@pytest.mark.usefixtures("route")
def test_mxnet():
    mx = pytest.importorskip("mxnet")
    assert_right(mx.nd.array(LOGITS), mx.nd.array(IDS))
    assert_right(mx.np.array(LOGITS, dtype="float16"), mx.np.array(IDS), np.float16)
    assert hl.Accuracy()(mx.np.array([1, 0]) > 0, [1, 1]) == 0.5


@pytest.mark.usefixtures("route")
def test_pandas_and_lists():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"no": [0.25, 1], "yes": pd.array([0.75, 0], "Float64"), "label": pd.array([1, 1], "Int64")})
    assert hl.Accuracy()(frame[["no", "yes"]], frame["label"]) == 0.5
    assert hl.Accuracy()(frame["yes"], frame["label"].astype("category"), weight=(3, 1)) == 0.75
    with pytest.raises((TypeError, ValueError), match=r"missing|whole numbers"):
        hl.Accuracy().update([1, 1], pd.array([1, None], "Int64"))


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
@pytest.mark.usefixtures("route")
def test_shifted_logits_are_not_copied(library):
    logits = pytest.importorskip(library).zeros((4, 65, 50_000))
    shifted = np.asarray(logits)[:, :-1] if library == "jax.numpy" else logits[:, :-1]
    tracemalloc.start()
    try:
        values = language_model_metrics()(shifted, np.zeros((4, 64), int))
        assert tracemalloc.get_traced_memory()[1] < 16e6
    finally:
        tracemalloc.stop()
    assert values == close_to({"ppl": 50_000, "top1": 1, "top5": 1}, False)


@pytest.mark.parametrize("classes", [3, 100])
def test_flushing_subnormals_changes_no_rank(torch, route, classes):
    tied, last = np.zeros((1, classes), np.float32), np.array([classes - 1])
    torch.set_flush_denormal(True)
    try:
        assert hl.TopKAccuracy(k=2)(tied, last) == 0
    finally:
        torch.set_flush_denormal(False)
