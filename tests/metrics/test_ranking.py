"""The sorting behind exact AUROC, average precision and Spearman: its values, its memory, and what it remembers."""

import gc
import pickle
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import hotloop as hl
from hotloop.backends import runtime

AREAS = {hl.AUROC: sk.roc_auc_score, hl.AveragePrecision: sk.average_precision_score}
RANKED = [*AREAS, hl.Spearman]
TINY = 5e-324

# Each strains another step: the buckets, the split of a crowded one, the digits, or the keys.
SPREADS = {
    "uniform float32": lambda rng, n: rng.random(n, np.float32),
    "normal": lambda rng, n: rng.normal(size=n),
    "rising": lambda rng, n: np.arange(n, dtype=float),
    "falling and negative": lambda rng, n: -np.arange(n, dtype=float),
    "a few values": lambda rng, n: rng.integers(-1, 2, n) / 1,
    "mostly zeros of both signs": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.1),
    "saturated": lambda rng, n: special.expit(rng.normal(size=n) * 20),
    "last bits": lambda rng, n: np.where(rng.random(n) < 0.1, -1e300, 1 + rng.integers(0, 5000, n) * 2.0**-52),
    "every magnitude": lambda rng, n: rng.choice([-1, 1], n) * 2.0 ** rng.uniform(-1074, 1023, n),
    "subnormal and infinite": lambda rng, n: rng.choice([-np.inf, -TINY, 0, TINY, 2 * TINY, 1, np.inf], n),
}


def close(expected):
    return pytest.approx(expected, rel=1e-10, abs=1e-13)


def made(kind, **options):
    return kind(**options) if kind is hl.Spearman else kind(from_logits=True, **options)


def expected_of(kind, preds, target, weight=None):
    """Weights are whole numbers, so that SciPy can have each row that many times."""
    if kind is hl.Spearman:
        times = 1 if weight is None else weight.astype(int)
        return stats.spearmanr(np.repeat(preds, times), np.repeat(target, times))[0]
    return AREAS[kind](target, stats.rankdata(preds), sample_weight=weight)  # which refuses infinities


def batch_for(kind, rng, n, spread="normal"):
    preds = SPREADS[spread](rng, n)
    leaning = stats.rankdata(preds) / n + rng.normal(size=n)
    return preds, np.round(leaning, 2) if kind is hl.Spearman else (leaning > 0.8).astype(int)


@pytest.fixture
def sorted_rows(monkeypatch):
    """How many rows each call of the C++ core has sorted."""
    monkeypatch.delenv("HOTLOOP_BACKEND", raising=False)
    native, counts = runtime.core.ranking, []
    spy = SimpleNamespace(**vars(native))
    spy.sort_sides = lambda scores, *rest: (counts.append(len(scores)), native.sort_sides(scores, *rest))[1]
    spy.extend_order = lambda values, earlier, out: (
        counts.append(len(values) - len(earlier)),
        native.extend_order(values, earlier, out),
    )
    monkeypatch.setattr(runtime.core, "ranking", spy)
    return counts


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n", [31, 1000, 150_000])
@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("kind", RANKED)
def test_values_are_the_references_however_the_scores_are_spread(kind, spread, n, weighted):
    rng = np.random.default_rng(n)
    preds, target = batch_for(kind, rng, n, spread)
    weight = rng.integers(0, 4, n) / 1 if weighted else None
    metric = made(kind)
    assert metric(preds, target, weight=weight) == metric.compute() == close(expected_of(kind, preds, target, weight))


@pytest.mark.parametrize("spread", ["normal", "a few values", "mostly zeros of both signs"])
@pytest.mark.parametrize("kind", RANKED)
@pytest.mark.usefixtures("route")
def test_computing_at_every_step_gives_the_value_so_far(kind, spread):
    rng = np.random.default_rng(0)
    preds, target = batch_for(kind, rng, 3000, spread)
    weight, metric, begin = np.ones(3000), made(kind), 0
    weight[2000:2500] = rng.integers(0, 4, 500)
    for end in 100, 101, 150, 1000, 1000, 1900, 2000, 2100, 2500, 3000:
        metric.update(preds[begin:end], target[begin:end], weight=weight[begin:end] if 2000 < end <= 2500 else None)
        assert metric.compute() == close(expected_of(kind, preds[:end], target[:end], weight[:end]))
        begin = end


@pytest.mark.parametrize("average", [None, "micro"])
@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
@pytest.mark.parametrize("rows", [60, 20_000])
@pytest.mark.parametrize("kind", AREAS)
def test_each_class_is_extended_on_its_own(kind, rows, task, average):
    rng = np.random.default_rng(0)
    logits, weight = rng.normal(size=(3 * rows, 5)), rng.random(3 * rows)
    target = rng.integers(0, 5, 3 * rows) if task == "multiclass" else rng.integers(0, 2, logits.shape)
    truth, chances = (np.eye(5)[target], special.softmax(logits, 1)) if task == "multiclass" else (target, logits)
    metric = made(kind, task=task, average=average)
    for end in rows, 2 * rows, 3 * rows:
        metric.update(logits[end - rows : end], target[end - rows : end], weight=weight[end - rows : end])
        value = metric.compute()
    assert value == close(AREAS[kind](truth, chances, average=average, sample_weight=weight))


@pytest.mark.parametrize("start", ["empty", "loaded"])
@pytest.mark.parametrize("kind", RANKED)
def test_old_rows_are_not_sorted_again(kind, start, sorted_rows):
    rng, metric = np.random.default_rng(0), made(kind)
    metric.update(*batch_for(kind, rng, 2500))
    metric = pickle.loads(pickle.dumps(metric)) if start == "loaded" else metric
    for _ in range(20):
        metric.compute()
        metric.update(*batch_for(kind, rng, 500))
    assert metric.compute() == metric.compute()
    assert sum(sorted_rows) == (2500 + 20 * 500) * (2 if kind is hl.Spearman else 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", RANKED)
def test_what_was_sorted_never_stands_in_for_other_rows(kind, seed):
    rng = np.random.default_rng(seed)
    metrics, seen = [made(kind), made(kind)], [[], []]
    window, in_window = hl.Window(made(kind), 3), []
    for verb in rng.choice(["update", "update", "call", "merge", "load", "reset"], 60):
        i, batch = rng.integers(2), batch_for(kind, rng, 40)
        if verb == "update":
            metrics[i].update(*batch), seen[i].append(batch)
        elif verb == "call":
            assert metrics[i](*batch) == close(expected_of(kind, *batch))
            seen[i].append(batch)
        elif verb == "merge":
            metrics[i].merge(metrics[1 - i]), seen[i].extend(seen[1 - i])
        elif verb == "load":
            metrics[i].load_state_dict(metrics[1 - i].state_dict())
            seen[i] = list(seen[1 - i])
        else:
            metrics[i].reset(), metrics[i].update(*batch)
            seen[i] = [batch]
        window.update(*batch), in_window.append(batch)
        for metric, batches in zip([*metrics, window], [*seen, in_window[-3:]], strict=True):
            if batches:
                assert metric.compute() == close(expected_of(kind, *map(np.concatenate, zip(*batches, strict=True))))


@pytest.mark.parametrize("kind", RANKED)
def test_computing_leaves_the_stored_rows_in_their_order(kind):
    preds, target = batch_for(kind, np.random.default_rng(0), 2000)
    metric = made(kind)
    metric.update(preds, target), metric.compute()
    values, labels = (np.c_[preds, target].ravel(), []) if kind is hl.Spearman else (preds, target.tolist())
    stored = {"rows": 2000, "width": 1, "values": values.tolist(), "labels": labels, "weights": []}
    assert metric.state_dict()["state"] == stored


def test_reset_frees_what_was_sorted(monkeypatch):
    sides, sort_sides = [], runtime.core.ranking.sort_sides
    monkeypatch.delenv("HOTLOOP_BACKEND", raising=False)
    monkeypatch.setattr(
        runtime.core.ranking,
        "sort_sides",
        lambda *args: (sides.append(weakref.ref(args[-1].keys)), sort_sides(*args))[1],
    )
    metric = hl.AUROC()
    metric.update([0.1, 0.9], [0, 1]), metric.curves()
    gc.disable()
    try:
        assert sides[0]() is not None
        metric.reset()
        assert sides[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("nan", [np.nan, -np.nan])
@pytest.mark.parametrize("side", [0, 1])
def test_a_late_nan_spoils_only_its_own_output(side, nan):
    pairs, metric = np.random.default_rng(0).normal(size=(2, 100, 2)), hl.Spearman(average=None)
    pairs[side, 90:92, 0] = nan
    metric.update(*pairs[:, :80]), metric.compute(), metric.update(*pairs[:, 80:])
    spoilt, whole = metric.compute()
    assert np.isnan(spoilt)
    assert whole == close(stats.spearmanr(*pairs[:, :, 1])[0])


def test_late_nan_scores_are_all_counted():
    metric = hl.AUROC()
    metric.update([0.1, 0.9], [0, 1])
    assert metric.compute() == 1
    for count in "1 row", "2 rows":
        metric.update([np.nan], [1])
        with pytest.warns(RuntimeWarning, match=count):
            assert np.isnan(metric.compute())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("spread", ["normal", "mostly zeros of both signs"])
@pytest.mark.parametrize("kind", RANKED)
def test_the_bits_do_not_depend_on_the_thread_count(kind, spread, weighted):
    rng, values = np.random.default_rng(0), set()
    batch, weight = batch_for(kind, rng, 200_000, spread), rng.random(200_000) if weighted else None
    for threads in 1, 2, 7:
        hl.set_num_threads(threads)
        values.add(made(kind)(*batch, weight=weight))
    assert len(values) == 1


@pytest.mark.parametrize("ignored", [0, 0.1, 0.9])
def test_members_that_share_a_large_batch_then_grow_apart(ignored):
    rng = np.random.default_rng(0)
    preds, target = batch_for(hl.AUROC, rng, 120_000)
    target[rng.random(120_000) < ignored] = -100
    both = hl.MetricSet([made(kind, ignore_index=-100) for kind in AREAS])
    both.update(preds[:100_000], target[:100_000])
    for member, own in zip(AREAS, (slice(100_000, 110_000), slice(110_000, None)), strict=True):
        both[member.__name__].update(preds[own], target[own])
    for member, own in zip(AREAS, (np.r_[:110_000], np.r_[:100_000, 110_000:120_000]), strict=True):
        counted = own[target[own] >= 0]
        assert both[member.__name__].compute() == close(expected_of(member, preds[counted], target[counted]))


IN_A_NEW_PROCESS = """
import resource, numpy as np, hotloop as hl
def size(field):
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith(field))
hl.set_num_threads(2)
rng, metric, twin, rows = np.random.default_rng(0), hl.{kind}(), hl.{kind}(), 2_000_000
metric(rng.random(10**5), rng.integers(0, 2, 10**5)), metric.reset()  # starts the threads
for _ in range(rows // 10_000):
    batch = rng.random(10_000), rng.integers(0, 2, 10_000)
    metric.update(*batch), twin.update(*batch)
"""
PEAK = """
open("/proc/self/clear_refs", "w").write("5")
before = size("VmRSS")
metric.compute()
print((size("VmHWM") - before) / rows)
"""
SHORT_OF_MEMORY = """
limits, failures = resource.getrlimit(resource.RLIMIT_AS), 0
for spare in range(1, 200, 2):
    resource.setrlimit(resource.RLIMIT_AS, (size("VmSize") + (spare << 20), limits[1]))
    try:
        value = metric.compute()
        break
    except MemoryError:
        failures += 1
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
batch = np.broadcast_to(0.5, 10**8), np.broadcast_to(1, 10**8)
resource.setrlimit(resource.RLIMIT_AS, (size("VmSize") + (100 << 20), limits[1]))
try:
    metric.update(*batch)
except MemoryError:
    print(failures > 0, value == twin.compute() == metric.compute())
"""


def printed_by(kind, code):
    script = IN_A_NEW_PROCESS.format(kind=kind.__name__) + code
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("kind", "bytes_a_row"), [(hl.AUROC, 12), (hl.Spearman, 16)])
def test_compute_adds_at_most_twice_the_state(kind, bytes_a_row):
    assert float(*printed_by(kind, PEAK)) <= 2 * bytes_a_row


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", [hl.AUROC, hl.Spearman])
def test_a_failed_allocation_raises_and_leaves_the_state_whole(kind):
    assert printed_by(kind, SHORT_OF_MEMORY) == ["True", "True"]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e99])
@pytest.mark.parametrize(("kind", "options"), [*((kind, {}) for kind in RANKED), (hl.AUROC, {"bins": 9})])
def test_the_scale_of_the_weights_changes_nothing(monkeypatch, backend, scale, kind, options):
    monkeypatch.setenv("HOTLOOP_BACKEND", backend)
    rng = np.random.default_rng(0)
    batch, weight = batch_for(kind, rng, 50), rng.integers(0, 4, 50) / 1
    assert made(kind, **options)(*batch, weight=weight * scale) == close(made(kind, **options)(*batch, weight=weight))
