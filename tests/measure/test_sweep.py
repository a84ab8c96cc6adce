"""hotloop.sweep, on a clock that only the functions under test advance."""

import doctest
import json
import re
import subprocess
import sys
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest
from places import ROOT

import hotloop as hl
from hotloop.measure.sweep import devices, engine
from hotloop.measure.sweep.crossover import crossover


class Clock:
    """Work on "gpu" is queued, and takes its time only when it is waited for."""

    def __init__(self):
        self.now = self.queued = 0.0

    def work(self, seconds, device="cpu"):
        if device == "gpu":
            self.queued += seconds
        else:
            self.now += seconds

    def wait(self):
        self.now, self.queued = self.now + self.queued, 0.0

    def step(self, size, device):
        self.work(100, device)
        return lambda: self.work(0.05 + size * 1e-5 if device == "gpu" else size * 1e-3, device)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(engine, "measure", partial(engine.measure, clock=lambda: clock.now))
    return clock


def test_set_up_is_timed_apart_and_queued_work_is_waited_for(clock):
    result = hl.sweep(clock.step, np.array([1000, 10, 100]), ["cpu", "gpu"], wait=clock.wait)
    assert [cell.seconds for cell in result.cells] == pytest.approx([0.01, 0.0501, 0.1, 0.051, 1, 0.06])
    assert [cell.setup_s - cell.seconds for cell in result.cells] == pytest.approx([100] * 6)
    assert [(each.baseline, each.candidate, each.from_size) for each in result.crossovers] == [("cpu", "gpu", 100)]
    assert str(result).splitlines() == [
        " size      cpu      gpu",
        "   10  10.0 ms  50.1 ms",
        "  100   100 ms  51.0 ms",
        "1,000   1.00 s  60.0 ms",
        "",
        "gpu beats cpu from 100 on, but not at 10.",
    ]
    assert json.loads(json.dumps(result.to_dict()))["crossovers"][0]["wins_at"] == [100, 1000]


def test_rivals_take_turns_and_each_is_compared_with_the_first(clock):
    order = []

    def rival(name, cost):
        return lambda size, device: lambda: (order.append(name), clock.work(cost(size)))

    result = hl.sweep(
        {"n²": rival("a", lambda n: n * n), "5n": rival("b", lambda n: 5 * n)}, [2, 5, 9], "cpu", rounds=4
    )
    assert [set(order[at : at + 2]) for at in range(0, len(order), 2)] == [{"a", "b"}] * 3 * 6
    assert [str(each) for each in result.crossovers] == ["5n beats n² from 9 on, but not at 5."]


def test_a_function_that_does_the_work_itself_is_timed_whole(clock):
    result = hl.sweep(lambda size, device: clock.work(size), [3], ["cpu"])
    assert result.cells[0].seconds == 3
    assert "its whole call was timed" in str(result)


@pytest.mark.parametrize(
    ("candidate", "from_size", "words"),
    [
        ({1: [1], 2: [1], 3: [1]}, 1, "at every size measured (1 to 3)"),
        ({1: [3], 2: [3], 3: [3]}, None, "at no size measured (1 to 3)"),
        ({1: [1], 2: [3], 3: [1]}, 3, "from 3 on, but not at 2"),
        ({1: [1], 2: [1], 3: [3]}, None, "at 1, 2, but not at 3"),
        ({1: [3], 2: [1]}, 2, "from 2 on"),
        ({3: [1.99]}, None, "at no size measured (3)"),
        ({3: [1, 1, 1, 3, 3]}, None, "at no size"),
        ({3: [1, 1, 1, 1, 90]}, 3, "at every size"),
        ({}, None, "no size at which both"),
    ],
)
def test_the_crossover_is_where_winning_starts_for_good(candidate, from_size, words):
    found = crossover("cpu", {1: [2], 2: [2], 3: [2]}, "gpu", candidate)
    assert found.from_size == from_size
    assert words in str(found)


def test_a_cell_that_fails_is_marked_and_the_rest_go_on(clock, tmp_path):
    def step(size, device):
        if device == "gpu" and size > 100:
            raise MemoryError("<b>full</b>\nand more")
        return clock.step(size, device)

    result = hl.sweep(step, [10, 100, 1000], ["cpu", "gpu"], wait=clock.wait)
    assert [cell.seconds is None for cell in result.cells] == [False] * 5 + [True]
    assert result.crossovers[0].sizes == [10, 100]
    assert str(result).endswith("gpu failed at 1,000: MemoryError: <b>full</b>")
    pytest.importorskip("matplotlib")
    result.report(tmp_path / "sweep.html")
    page = (tmp_path / "sweep.html").read_text()
    assert all(part in page for part in ("<h1>gpu beats cpu from 100 on", "<svg", "&lt;b&gt;full", "51.0 ms"))
    result.plot(str(tmp_path / "sweep.svg"))
    texts = ElementTree.parse(tmp_path / "sweep.svg").iter("{http://www.w3.org/2000/svg}text")
    assert {"cpu", "gpu", "size"} <= {text.text.strip() for text in texts}
    with pytest.raises(ValueError, match=r"\.svg"):
        result.plot(tmp_path / "sweep.png")


def test_a_function_that_never_works_raises_its_own_error():
    with pytest.raises(ZeroDivisionError):
        hl.sweep(lambda size, device: lambda: size / 0, [1, 2])


def test_an_interrupt_keeps_the_sizes_that_are_done(clock):
    def step(size, device):
        if size == 100:
            raise KeyboardInterrupt
        return clock.step(size, device)

    result = hl.sweep(step, [10, 100, 1000], ["cpu"])
    assert ([cell.size for cell in result.cells], result.notes) == ([10], ["Interrupted at size 100."])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"function": lambda: None}, "function(size, device)"),
        ({"function": lambda size: None, "devices": ["cpu", "gpu"]}, "function(size, device)"),
        ({"function": lambda size: (each for each in range(size))}, "does no work"),
        ({"function": 3}, "function(size, device)"),
        ({"function": {}}, "at least one"),
        *(({"sizes": sizes}, "positive numbers") for sizes in (5, [], [0], ["5"], [(2, 3)], [float("nan")])),
        ({"devices": []}, "Leave it out"),
        ({"rounds": 0}, "at least 1"),
        ({"wait": 1}, "blocks until"),
    ],
)
def test_bad_arguments_name_the_remedy(change, words):
    with pytest.raises((TypeError, ValueError), match=re.escape(words)):
        hl.sweep(**{"function": lambda size, device: None, "sizes": [1], **change})


def test_jax_results_are_waited_for():
    jax = pytest.importorskip("jax")
    square, outputs = jax.jit(lambda x: x @ x), []

    def step(size, device):
        x = jax.numpy.ones((size, size))
        return lambda: (outputs.append(square(x)), {"y": outputs[-1]})

    ready = []
    hl.sweep(step, [400], ["cpu"], rounds=2, wait=lambda: ready.extend(each.is_ready() for each in outputs))
    assert set(ready) == {True}


def test_each_gpu_is_listed_and_waited_for_by_name(monkeypatch):
    torch, waited = pytest.importorskip("torch"), []
    for name, value in {"is_available": True, "is_initialized": True, "device_count": 2}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device=None: waited.append(device))
    result = hl.sweep(lambda size, device: sum(range(size)), [10], rounds=1)
    assert [cell.device for cell in result.cells][:3] == devices.present()[:3] == ["cpu", "cuda:0", "cuda:1"]
    assert {"cuda:0", "cuda:1"} <= set(waited)


def test_a_broken_gpu_fails_only_its_own_cells(monkeypatch):
    torch = pytest.importorskip("torch")

    def synchronize(device=None):
        if device != "cuda:1":
            raise RuntimeError("CUDA error")

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    result = hl.sweep(lambda size, device: sum(range(size)), [10], ["cpu", "cuda:0", "cuda:1"], rounds=1)
    assert [cell.error for cell in result.cells] == [None, "RuntimeError: CUDA error", None]


def test_a_baseline_that_overtakes_gets_its_crossover(clock):
    result = hl.sweep({"flat": lambda n: clock.work(30), "linear": lambda n: clock.work(n)}, [1, 10, 100, 200])
    assert [(each.candidate, each.from_size) for each in result.crossovers] == [("linear", None), ("flat", 100)]


def test_the_device_goes_only_where_it_is_asked_for(clock):
    seen = {}
    rivals = {
        "alone": lambda n, dtype="float32": seen.update(alone=(n, dtype)),
        "named": lambda n, dtype="float32", *, device: seen.update(named=(n, dtype, device)),
        "placed": lambda n, where: seen.update(placed=(n, where)),
        "returns a model": lambda n: lambda inputs: None,
    }
    result = hl.sweep(rivals, np.logspace(1, 1, 1), rounds=1)
    assert repr(sorted(seen.values(), key=repr)) == "[(10, 'cpu'), (10, 'float32'), (10, 'float32', 'cpu')]"
    assert not any(cell.error for cell in result.cells)


def test_it_needs_only_numpy():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'scipy', 'matplotlib'])); import hotloop;"
        "print(hotloop.sweep(lambda size, device: lambda: sum(range(size)), [10, 1000], rounds=2))"
    )
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["size", "10", "1,000"]


def test_the_example_in_the_docs():
    text = (ROOT / "docs" / "sweep.md").read_text().replace("```", "")
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "sweep", "sweep.md", 0))
    assert result.failed == 0 < result.attempted
