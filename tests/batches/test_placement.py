"""Where a batch is read, and the one warning where it is copied to the host. CUDA tensors are torch's fake ones."""

import sys
import warnings

import numpy as np
import pytest
from routes import DEVICE

import hotloop as hl
from hotloop.batches import placement

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from torch._subclasses import FakeTensor, FakeTensorMode  # noqa: E402

from hotloop.backends.triton import devices  # noqa: E402
from hotloop.backends.triton.totals import DeviceTotals  # noqa: E402


@pytest.fixture(autouse=True)
def a_recent_gpu(monkeypatch):
    monkeypatch.delenv("HOTLOOP_BACKEND", raising=False)
    monkeypatch.setattr(placement, "_said", set())
    monkeypatch.setattr(placement, "_obstacle", placement._obstacle.__wrapped__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(placement, "interprets_triton", lambda: False)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*hotloop copies")
        yield


def at(place, *shape):
    if place == "cpu":
        return torch.empty(shape)
    return FakeTensor(FakeTensorMode(), torch.empty(shape, device="meta"), torch.device(place))


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        (lambda: (at("cpu", 8, 3), np.zeros(8), None), "None"),
        (lambda: (at("cuda:0", 8, 3), at("cuda:0", 8), None), "cuda:0"),
        (lambda: (at("cuda:0", 8, 3), at("cpu", 8), np.ones(8)), "cuda:0"),
        (lambda: (at("cuda:0", 8, 3), [0] * 8, None), "cuda:0"),
        (lambda: (at("cpu", 8, 3), at("cuda:0", 8), None), "None"),
        (lambda: ([[0.5] * 3] * 8, at("cuda:0", 8), None), "None"),
        (lambda: (np.zeros(8), at("cuda:0", 8), None), "cuda:0"),
        (lambda: (at("cuda:0"), None, 32), "cuda:0"),
    ],
)
def test_the_smaller_array_moves_and_a_tie_goes_to_the_gpu(batch, expected):
    assert str(placement.kernel_device(batch(), None)) == expected


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_forced_back_end_copies_without_a_warning(backend):
    assert placement.kernel_device((at("cuda:0", 8), None, None), backend) is None


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda patch: patch.setitem(sys.modules, "triton", None), r"Triton is not installed.*hotloop\[cuda\]"),
        (lambda patch: patch.setattr("triton.__version__", "3.5.1"), "3.6 or later, and 3.5.1"),
        (lambda patch: patch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5)), "capability 8.0"),
        (lambda patch: patch.setattr(torch.version, "hip", "7.0"), "NVIDIA"),
    ],
)
def test_cuda_without_the_kernels_goes_to_the_host_with_one_warning(spoil, message, monkeypatch):
    batch = at("cuda:0", 8), None, None
    spoil(monkeypatch)
    with pytest.warns(UserWarning, match=message):
        assert placement.kernel_device(batch, None) is None
    assert placement.kernel_device(batch, None) is None


def test_other_torch_devices_go_to_the_host():
    with pytest.warns(UserWarning, match="'mps'"):
        assert placement.kernel_device((at("mps", 8), None, None), None) is None


class ElsewhereArray:
    """Answers as a CuPy array does."""

    shape = (2,)

    def __dlpack__(self, **_):
        raise BufferError

    def __dlpack_device__(self):
        return 2, 0

    def get(self):
        return np.array([1.0, 2.0])


def test_another_librarys_array_gives_the_right_value_and_one_warning_at_the_callers_line():
    metric = hl.Window(hl.Mean(), 5)
    with pytest.warns(UserWarning, match="copies each such batch") as caught:
        metric.update(ElsewhereArray())
    assert [each.filename for each in caught] == [__file__]
    assert metric(ElsewhereArray()) == hl.Mean()(ElsewhereArray()) == metric.compute() == 1.5


def without_a_compiler(patch):
    def fail(*_):
        raise RuntimeError("Failed to find C compiler")

    device = devices.Interpreter()
    device._kernels, device.target = {}, lambda: None
    patch.setattr(devices.Interpreter, "load", devices.Device.load)
    patch.setattr(devices, "compiled", fail)
    patch.setattr("hotloop.backends.triton.accelerator.device_at", lambda _: device)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_a_compiler, "could not build a kernel .RuntimeError: Failed to find C compiler"),
        (lambda patch: patch.setattr("hotloop.backends.triton.workspace.MOST_TABLE_BYTES", 8), "Use fewer classes"),
    ],
)
def test_a_batch_that_the_kernels_decline_is_added_on_the_host(spoil, message, monkeypatch):
    monkeypatch.setattr(placement, "kernel_device", lambda *_: torch.device("cpu"))
    spoil(monkeypatch)
    metric, labels = hl.ConfusionMatrix(num_classes=3), torch.arange(3)
    with pytest.warns(UserWarning, match=message):
        metric.update(labels, labels)
    metric.update(labels, labels)
    assert (metric.compute() == 2 * np.eye(3)).all()


def test_predicted_labels_need_no_num_classes_on_a_device_either(monkeypatch):
    monkeypatch.setattr(placement, "kernel_device", lambda *_: torch.zeros(1, device=DEVICE).device)
    labels = torch.tensor([0, 2**22 - 1], device=DEVICE)
    assert hl.Recall(average=None)(labels, labels).nonzero()[0].tolist() == labels.tolist()
    with pytest.warns(UserWarning, match="Pass num_classes"):
        assert hl.ConfusionMatrix()(labels % 2000, labels % 2000).trace() == 2


@pytest.mark.skipif(DEVICE != "cpu", reason="test_gpu.py takes real devices")
def test_one_metric_takes_batches_from_the_host_and_two_devices(monkeypatch):
    """Each spelling of the CPU is a device of its own to the interpreter."""
    one, other = torch.device("cpu"), torch.device("cpu", 0)
    metric, seen = hl.MetricSet([hl.Sum(), hl.Max(), hl.Window(hl.Sum(), 3)]), []
    for step, place in enumerate([one, other, None, other, None, one], 1):
        monkeypatch.setattr(placement, "kernel_device", lambda *_, place=place: place)
        seen.append(np.full(step, 10.0**-step))
        metric.update(seen[-1])
    assert len(metric["Sum"]._accumulators[0].totals[DeviceTotals].lasting) == 2
    whole, recent = np.concatenate(seen), np.concatenate(seen[-3:])
    assert metric.compute() == pytest.approx({"Sum": whole.sum(), "Max": 0.1, "Window": recent.sum()}, 1e-12)


def test_forcing_triton_without_a_gpu_names_the_interpreter(monkeypatch):
    monkeypatch.setenv("HOTLOOP_BACKEND", "triton")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="TRITON_INTERPRET=1"):
        hl.Mean().update([1.0])
