import os
import signal

import pytest
import quick
from routes import GPU, HOST_ROUTES, hurry_the_interpreter

import hotloop as hl
from hotloop.feed import Feed

if not GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it when it is imported

# A shell's background job ignores Ctrl-C, and so would the commands that the tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Run a sample of the quick tests, in about a minute.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        chosen = quick.sample(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]


@pytest.fixture(params=HOST_ROUTES)
def route(request, monkeypatch):
    """Runs a test on the reference back end and on each instruction set that the CPU has; on request, on Triton."""
    if request.param == "reference":
        monkeypatch.setenv("HOTLOOP_BACKEND", "reference")
        return request.param
    if request.param == "triton":
        request.getfixturevalue("triton")
        return request.param
    monkeypatch.setenv("HOTLOOP_BACKEND", "cpu")
    monkeypatch.setenv("HOTLOOP_ISA", request.param)
    measure = Feed._measure_in_numpy

    def only_to_explain_a_refusal(feed, kind, batch, accumulators):
        states = measure(feed, kind, batch, accumulators)
        for each, state in zip(accumulators, states, strict=True):
            each.check_width(state.width)
        if feed.cpu and set(feed.cpu.accumulators) & set(accumulators):
            pytest.fail("the kernels refused a batch that NumPy takes")
        return states

    monkeypatch.setattr(Feed, "_measure_in_numpy", only_to_explain_a_refusal)
    return request.param


@pytest.fixture
def triton(monkeypatch):
    """Sends every batch to the Triton kernels: on the GPU if there is one, and else in the interpreter."""
    pytest.importorskip("torch")
    pytest.importorskip("triton")
    monkeypatch.setenv("HOTLOOP_BACKEND", "triton")
    monkeypatch.setattr("hotloop.backends.triton.tiling.SMALL_BATCH", 256)  # so that tests reach the large variants
    # Predicted labels without num_classes get tables of these sizes, which would be slow to clear or go to the host.
    monkeypatch.setattr("hotloop.states.classes.MOST_INFERRED_CLASSES", 2**17)
    monkeypatch.setattr("hotloop.states.histograms.MOST_CONFUSED_CLASSES", 600)
    hurry_the_interpreter(monkeypatch)
    from hotloop.backends.triton.spec import STATISTICS

    measure = Feed._measure_in_numpy

    def only_for_a_set_without_kernels(feed, *rest):
        states = measure(feed, *rest)
        if all(each.request.statistic in STATISTICS for each in feed.accumulators):
            pytest.fail("a batch went to the host")
        return states

    monkeypatch.setattr(Feed, "_measure_in_numpy", only_for_a_set_without_kernels)


@pytest.fixture(autouse=True)
def idle_machine(monkeypatch):
    """Tests run beside each other, so any report could warn of a busy machine."""
    monkeypatch.setattr("hotloop.measure.load._core_seconds", lambda: None)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    hl.set_num_threads(None)
