"""What only a CUDA GPU can show: no waiting, streams, graphs, placements and repeatable sums."""

import contextlib
import warnings

import numpy as np
import pytest
from routes import GPU

import hotloop as hl
from hotloop.batches import placement

torch = pytest.importorskip("torch")

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not GPU, reason="needs a CUDA GPU")]

CYCLES = 10**9  # about half a second


@pytest.fixture(autouse=True)
def no_copy_to_the_host(monkeypatch):
    monkeypatch.delenv("HOTLOOP_BACKEND", raising=False)
    monkeypatch.setattr(placement, "_said", set())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*hotloop copies")
        yield


def classification():
    logits = {"from_logits": True, "ignore_index": -100}
    members = hl.Accuracy(**logits), hl.TopKAccuracy(k=5, **logits), hl.Perplexity(**logits), hl.ECE(**logits)
    return hl.MetricSet([*members, hl.F1(average="macro", **logits)])


def regression():
    return hl.MetricSet([hl.MAE(), hl.RMSE(), hl.R2(), hl.Pearson(), hl.MaxError()])


def with_new_memory():
    return hl.MetricSet([hl.AUROC(from_logits=True), hl.Window(hl.Accuracy(), 3)])


def batch_for(make, seed=0, rows=512):
    generator = torch.Generator().manual_seed(seed)
    preds = torch.randn(rows, 100, generator=generator)
    labels = torch.randint(100, (rows,), generator=generator)
    return preds, preds + torch.randn(rows, 100, generator=generator) if make is regression else labels


def cuda(batch):
    return [tensor.cuda() for tensor in batch]


def on_the_host(make, batches):
    metric = make()
    for batch in batches:
        metric.update(*batch)
    return pytest.approx(metric.compute(), 1e-6)


@contextlib.contextmanager
def never_waiting():
    """torch reports only its own waits. Work that is still running afterwards rules out all others."""
    torch.cuda.synchronize()
    torch.cuda._sleep(CYCLES)
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("make", [classification, regression, with_new_memory])
@pytest.mark.parametrize("target_on", ["cuda", "cpu"])
def test_update_never_waits(make, target_on):
    metric, (preds, target) = make(), batch_for(make)
    batch = preds.cuda(), target.to(target_on)
    for _ in range(3):  # compiles, and fills torch's memory pools
        metric.update(*batch)
    torch.cuda.synchronize()
    with never_waiting():
        metric.reset()
        metric.update(*batch)
    assert metric.compute() == on_the_host(make, [(preds, target)])


def test_update_never_waits_for_a_loss_or_a_bad_label():
    mean, accuracy = hl.Mean(), hl.Accuracy()
    loss, scores, labels = torch.ones((), device="cuda"), *cuda(batch_for(classification))
    mean.update(loss, weight=1)
    accuracy.update(scores, labels)
    bad = labels + 10**9
    with never_waiting():
        mean.update(loss, weight=32)
        accuracy.update(scores, bad)
    assert mean.compute() == 1
    with pytest.raises(ValueError, match="512 bad values in 1 batch"):
        accuracy.compute()


@pytest.mark.parametrize("make", [classification, regression])
@pytest.mark.parametrize("rows", [16, 300_000])
def test_graph_replays_add_what_the_tensors_hold_then(make, rows):
    metric, graph, batches = make(), torch.cuda.CUDAGraph(), [batch_for(make, seed, rows) for seed in range(3)]
    inputs = cuda(batches[0])
    metric.update(*inputs)
    with torch.cuda.graph(graph):
        metric.update(*inputs)
    for epoch in batches, batches[1:]:
        metric.reset()
        for batch in epoch:
            for held, new in zip(inputs, batch, strict=True):
                held.copy_(new)
            graph.replay()
        assert metric.compute() == on_the_host(make, epoch)


def test_updates_and_reads_follow_each_other_across_streams():
    metric, batch, side = regression(), batch_for(regression), torch.cuda.Stream()
    preds, target = cuda(batch)
    metric.update(preds, target)
    late = torch.zeros_like(preds)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(CYCLES // 10)
        metric.update(late.copy_(preds), target)
    metric.update(preds, target)
    assert metric.compute() == on_the_host(regression, [batch] * 3)


@pytest.mark.parametrize("make", [classification, regression])
def test_weighted_results_repeat_to_the_bit(make):
    batch, weight = cuda(batch_for(make, rows=300_000)), torch.rand(300_000, device="cuda") ** 9
    metric, states = make(), []
    for _ in range(20):
        metric.reset()
        metric.update(*batch, weight=weight)
        states.append(metric.state_dict())
    assert all(state == states[0] for state in states)


def test_one_metric_takes_batches_from_everywhere():
    places = ["cpu", *(f"cuda:{index}" for index in range(min(torch.cuda.device_count(), 2)))]
    metric, batches = classification(), []
    for preds_on in places:
        for target_on in places:
            batches.append(batch_for(classification, seed=len(batches)))
            metric.update(batches[-1][0].to(preds_on), batches[-1][1].to(target_on))
    assert metric.compute() == on_the_host(classification, batches)


def test_more_rows_than_int32_counts():
    rows = 2**31 + 8
    if torch.cuda.mem_get_info()[0] < 2 * rows:
        pytest.skip("needs 4 GB")
    labels = torch.zeros(rows, dtype=torch.uint8, device="cuda")
    labels[-3:] = 2
    assert hl.ConfusionMatrix(num_classes=3)(labels, labels).diagonal().tolist() == [rows - 3, 0, 3]


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_other_libraries_arrays_are_copied_with_one_warning(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    values, metric = pytest.importorskip(library).asarray(np.float32([1, 2])), hl.Mean()
    if placement._place_of(values) is None:
        pytest.skip("JAX has no GPU")
    with pytest.warns(UserWarning, match="copies each such batch"):
        metric.update(values)
    metric.update(values)
    assert metric.compute() == 1.5
