"""Short memory, Ctrl-C and very long streams leave a state whole."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as sk
from streams import Bias

import hotloop as hl

SHORT_OF_MEMORY = """
import copy, pickle, resource, numpy as np, hotloop as hl

hl.set_num_threads(1)
rng = np.random.default_rng(0)
scores, labels = rng.random(400_000), rng.integers(0, 1000, 400_000)
streams = [
    (hl.AUROC(), scores, labels % 2),
    (hl.Window(hl.Spearman(), 2), scores, labels),
    (hl.MetricSet([hl.Accuracy(), hl.ConfusionMatrix()]), labels[::-1], labels),
]
limits = resource.getrlimit(resource.RLIMIT_AS)
for metric, *batch in streams:
    metric.update(*batch)
    before, other = pickle.dumps(metric), copy.deepcopy(metric)
    calls = {
        "compute": metric.compute,
        "merge": lambda: metric.merge(metric),
        "state_dict": metric.state_dict,
        "pickle": lambda: pickle.dumps(metric),
        "update": lambda: metric.update(*batch),
    }
    for name, call in calls.items():
        for spare_mb in 1, 4, 8:
            metric.reset(), metric.update(*batch)
            size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (size + (spare_mb << 20), limits[1]))
            try:
                call()
            except MemoryError:
                resource.setrlimit(resource.RLIMIT_AS, limits)
                print(name, pickle.dumps(metric) == before)
            resource.setrlimit(resource.RLIMIT_AS, limits)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_short_memory_is_a_memory_error_and_the_state_stays_whole(monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")  # or freed blocks would serve later calls
    done = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.splitlines()) == {
        f"{name} True" for name in ("compute", "merge", "state_dict", "pickle", "update")
    }


def interrupted(action, at):
    """Raises KeyboardInterrupt before the line numbered `at` that the action runs. False if it ended sooner."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == at:
            raise KeyboardInterrupt
        return trace if frame.f_globals.get("__name__", "").startswith(("hotloop.states.acc", "hotloop.feed")) else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


@pytest.mark.parametrize("verb", ["merge", "update", "reset", "load_state_dict", "compute"])
def test_ctrl_c_at_any_line_leaves_a_sets_members_with_the_same_data(verb):
    def filled(error):
        metric = hl.MetricSet([hl.MAE(), hl.Window(hl.MAE(), 9), Bias()])
        metric.update([error], [0.0])
        metric["Window"].reset(), metric["Window"].update(np.array([error]), np.zeros(1))  # held by the C++ core
        return metric

    other = filled(3.0)
    arguments = {"merge": [other], "update": [[3.0], [0.0]], "load_state_dict": [other.state_dict()]}.get(verb, [])
    for at in itertools.count():
        metric = filled(1.0)
        if not interrupted(lambda metric=metric: getattr(metric, verb)(*arguments), at):
            break
        assert len({repr(value) for value in metric.compute().values()}) == 1
    assert at > 10


def test_moments_keep_their_digits_over_many_batches():
    """The error of one running total grows with its additions, so 11 digits here are 10 after 1e7 batches."""
    rng = np.random.default_rng(0)
    preds = rng.normal(size=(16, 2)) + 1000
    target = preds + rng.normal(size=(16, 2))
    metric = hl.MetricSet([hl.R2(), hl.ExplainedVariance(average="micro"), hl.MSE(average="macro")])
    for _ in range(10**6):
        metric.update(preds, target)
    variance = sk.explained_variance_score(target.ravel(), preds.ravel())
    right = [sk.r2_score(target, preds), variance, sk.mean_squared_error(target, preds)]
    assert list(metric.compute().values()) == pytest.approx(right, rel=1e-11, abs=0)
