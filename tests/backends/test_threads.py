"""Thread counts, concurrent updates and forks."""

import ctypes.util
import importlib.util
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hotloop as hl

CPUS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def printed_by(code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "HOTLOOP_"))}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("shape", [(200_000, 3), (3000, 300), (2, 130_000), (40, 20_000)])
@pytest.mark.usefixtures("route")
def test_the_bits_do_not_depend_on_the_thread_count(shape):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, *shape))
    labels, weight = rng.integers(0, shape[1], shape[0]), rng.random(shape[0])
    states = []
    for threads in (1, 2, 7):
        hl.set_num_threads(threads)
        by_class = hl.MetricSet([hl.Accuracy(), hl.F1(average=None), hl.Perplexity(from_logits=True)])
        paired = hl.MetricSet([hl.MAE(), hl.RMSE(), hl.Pearson()])
        by_class.update(x, labels, weight=weight)
        paired.update(x, y)
        states.append((by_class.state_dict(), paired.state_dict()))
    assert states[0] == states[1] == states[2]


@pytest.mark.usefixtures("route")
def test_updates_from_several_threads_lose_nothing():
    members = hl.MetricSet([hl.Accuracy(), hl.F1(average="macro")])
    one_row = hl.MetricSet([hl.Accuracy(), hl.F1(average="macro")])
    one_row.update([0], [0])

    def work(classes):
        scores, labels = np.zeros((20_000, classes), np.float32), np.zeros(20_000, int)
        for turn in range(100):
            rows = 20_000 if turn % 20 == 0 else 3
            members.update(scores[:rows], labels[:rows])
            members.merge(one_row)
            assert members.compute() == {"Accuracy": 1, "F1": 1}
            stored = members.state_dict()["members"]
            assert stored["Accuracy"]["state"]["rows"] == stored["F1"]["state"]["rows"]
        return 5 * 20_000 + 95 * 3 + 100

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            rows = sum(pool.map(work, [10, 11, 12, 13]))
    finally:
        sys.setswitchinterval(interval)
    assert members["Accuracy"].state_dict()["state"]["hits"] == rows
    assert members["F1"].state_dict()["state"]["counts"][0] == [rows] * 3


def test_set_num_threads():
    hl.set_num_threads(3)
    assert hl.get_num_threads() == 3
    for bad in (0, -1, 10**6, 1.5):
        with pytest.raises((ValueError, TypeError)):
            hl.set_num_threads(bad)
    assert hl.get_num_threads() == 3


COUNT_THREADS = """
import os, numpy as np, hotloop as hl
{setup}
x = np.zeros({size})
before = len(os.listdir("/proc/self/task"))
hl.MAE().update(x, x)
print(hl.get_num_threads(), len(os.listdir("/proc/self/task")) - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("setup", "variables", "size", "allowed", "started"),
    [
        ("", {}, 10**7, CPUS, CPUS - 1),
        ("", {}, 1000, CPUS, 0),
        ("", {"OMP_NUM_THREADS": "1"}, 10**7, 1, 0),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", {}, 10**7, 1, 0),
        ("hl.set_num_threads(1)", {}, 10**7, 1, 0),
        ("hl.set_num_threads(3)", {"OMP_NUM_THREADS": "1"}, 10**7, 3, 2),
        ("import torch; torch.set_num_threads(1)", {}, 10**7, 1, 0),
        ("import torch; torch.set_num_threads(2); torch.ones(10**6).sum()", {}, 10**7, min(2, CPUS), 0),
    ],
)
def test_threads_are_started_only_as_allowed_and_shared_with_torch(setup, variables, size, allowed, started):
    if "torch" in setup:
        pytest.importorskip("torch")
    assert printed_by(COUNT_THREADS.format(setup=setup, size=size), **variables) == [str(allowed), str(started)]


def other_openmp_runtime(name):
    """scikit-learn's wheel has a copy of libgomp under another name, which is a runtime of its own."""
    if name != "scikit-learn":
        return ctypes.util.find_library(name)
    packages = Path(importlib.util.find_spec("sklearn").origin).parents[1]
    return next(map(str, packages.glob("scikit_learn.libs/libgomp*")), None)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["iomp5", "omp", "scikit-learn"])
def test_a_preloaded_openmp_runtime_is_shared_with_torch(name, threads):
    pytest.importorskip("torch")
    if not (library := other_openmp_runtime(name)):
        pytest.skip(f"{name} has no OpenMP runtime here")
    setup = f"import torch; torch.set_num_threads({threads}); torch.ones(10**6).sum()"
    printed = printed_by(COUNT_THREADS.format(setup=setup, size=10**7), LD_PRELOAD=library)
    assert printed == [str(min(threads, CPUS)), "0"]


@pytest.mark.slow
def test_torchs_thread_count_holds_in_other_threads():
    pytest.importorskip("torch")
    code = "import threading, torch, hotloop as hl; torch.set_num_threads(1)\n"
    assert printed_by(code + "threading.Thread(target=lambda: print(hl.get_num_threads())).start()") == ["1"]


DAEMON = """
import threading, numpy as np, hotloop as hl
x, metric, running = np.ones(200_000), hl.MSE(), threading.Event()
def work():
    while True:
        metric.update(x, x)
        running.set()
threading.Thread(target=work, daemon=True).start()
print(running.wait())
"""


@pytest.mark.slow
def test_python_can_exit_while_a_daemon_thread_updates():
    assert printed_by(DAEMON) == ["True"]


FORK = """
import os, signal, numpy as np
x = np.ones(10**7)
{parent}
if os.fork() == 0:
    signal.alarm(60)
    import hotloop as hl
    threads, serial = hl.get_num_threads(), hl.MAE()(x, 3 * x)
    hl.set_num_threads(2)
    print(threads, serial, hl.MAE()(x, 4 * x), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "parent",
    [
        "import hotloop as hl; hl.set_num_threads(2); hl.MAE().update(x, x)",
        "import torch; torch.set_num_threads(2); torch.ones(10**6).sum()",
        "import threading, hotloop.states.accumulator as a; t = threading.Thread(target=a.lock.acquire); t.start();"
        " t.join()",
    ],
    ids=["after an update", "before the import", "while the lock is held"],
)
def test_a_forked_child_does_not_hang(parent):
    if "torch" in parent:
        pytest.importorskip("torch")
    assert printed_by(FORK.format(parent=parent)) == ["1", "2.0", "3.0"]
