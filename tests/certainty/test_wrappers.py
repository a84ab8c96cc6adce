"""What the wrappers do as streams: values, seeds, merges, stored states, nesting, limits, tables and plots."""

import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from places import FIXTURES

import hotloop as hl
from hotloop.bench.metrics.cases import CASES, generate
from hotloop.certainty.entries import Entries

RNG = np.random.default_rng(0)
TARGET, SITE = RNG.integers(0, 3, 900), np.where(np.arange(900) % 45, "city", "village")
A, B = (RNG.standard_normal((900, 3)) + skill * np.eye(3)[TARGET] for skill in (1, 2))


def width(estimate):
    return estimate.high - estimate.low


def field(result, name):
    return (
        {key: field(each, name) for key, each in result.items()} if isinstance(result, dict) else getattr(result, name)
    )


@pytest.mark.parametrize("name", [name for name in CASES if name != "window"])
def test_any_metric_keeps_its_exact_value_inside_its_interval(name):
    case = CASES[name]
    pytest.importorskip(case.needs)
    arrays = generate(case.input, 48, case.outputs or 7)
    plain, wrapped, paired = case.make(), hl.Bootstrap(case.make(), buckets=16), hl.Paired(case.make(), buckets=16)
    for batch in slice(7), slice(7, 8), slice(8, 30), slice(30, None):
        own = [each[batch] for each in arrays]
        plain.update(*own), wrapped.update(*own), paired.update(own[0], *own)
    entries, result = Entries(plain.compute()), wrapped.compute()
    value, low, high = (entries.of(field(result, each)) for each in ("value", "low", "high"))
    np.testing.assert_array_equal(value, entries.values)
    assert not np.any((low > value) | (high < value))
    assert (low < high).any() or name in ("min", "max", "max-error")
    assert not np.nan_to_num(entries.of(field(paired.compute(), "value"))).any()


def fed(metric, batches, read=False):
    for batch in np.array_split(np.arange(900), batches):
        metric.update(A[batch], TARGET[batch])
        if read:
            metric.compute()
    return metric.compute()


@pytest.mark.parametrize("make", [hl.Accuracy, hl.MRR])
def test_a_seed_repeats_whatever_the_batches_reads_and_resets(make):
    metric = hl.Bootstrap(make(), seed=3)
    first = fed(metric, 1)
    metric.reset()
    assert fed(metric, 31) == pytest.approx(first, 1e-9)
    assert fed(hl.Bootstrap(make(), seed=3), 3, read=True) == pytest.approx(first, 1e-9)
    assert fed(hl.Bootstrap(make(), seed=4), 1) != pytest.approx(first, 1e-9)


def test_a_loaded_state_goes_on_as_if_it_had_never_stopped():
    metric, loaded = hl.Bootstrap(hl.F1(average="macro")), hl.Bootstrap(hl.F1(average="macro"))
    metric.update(A[:400], TARGET[:400])
    loaded.load_state_dict(json.loads(json.dumps(metric.state_dict())))
    for each in metric, loaded:
        each.update(A[400:], TARGET[400:])
    assert loaded.compute() == metric.compute()


@pytest.mark.parametrize(("group", "narrowing"), [(None, 2), (np.arange(900), 1)])
def test_copies_with_one_seed_draw_apart_and_a_group_stays_together(group, narrowing):
    ranks = [hl.Bootstrap(hl.Accuracy()) for _ in range(4)]
    alone = [each(A, TARGET, group=group) for each in ranks][-1]
    merged = ranks[0].merge(ranks[1]).merge(ranks[2].merge(ranks[3]))
    assert width(alone) / width(merged.compute()) == pytest.approx(narrowing, 0.12)


def test_threads_lose_no_sample():
    metric = hl.BySlice(hl.Bootstrap(hl.Accuracy(), buckets=16))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: metric.update(A, TARGET, by=SITE), range(40)))
    assert metric.counts() == {"city": 880 * 40, "village": 20 * 40}


def test_slices_nest_either_way_and_a_small_one_is_wide():
    results = [
        each(A, TARGET, by=SITE)
        for each in (hl.BySlice(hl.Bootstrap(hl.Accuracy())), hl.Bootstrap(hl.BySlice(hl.Accuracy())))
    ]
    assert results[0] == results[1]
    assert width(results[0]["village"]) > 4 * width(results[0]["city"])
    paired = hl.BySlice(hl.Paired(hl.MetricSet({"top1": hl.Accuracy(), "auc": hl.AUROC()}, prefix="val/")))
    assert paired(A, B, TARGET, by=SITE)["city"]["val/auc"].verdict == "b is better"
    assert paired.overall()["val/top1"] == pytest.approx(hl.Paired(hl.Accuracy())(A, B, TARGET))
    assert paired.compute_flat()["city/val/top1/low"] == paired.compute()["city"]["val/top1"].low


def test_wrappers_go_into_sets_and_windows():
    members = {"plain": hl.Accuracy(), "sure": hl.Bootstrap(hl.Accuracy()), "sites": hl.BySlice(hl.Accuracy())}
    result = hl.MetricSet(members)(A, TARGET, by=SITE)
    assert result["sure"] == hl.Bootstrap(hl.Accuracy())(A, TARGET)
    assert (result["plain"], result["sites"]) == (result["sure"].value, hl.BySlice(hl.Accuracy())(A, TARGET, by=SITE))
    window = hl.Window(hl.Bootstrap(hl.Accuracy()), 2)
    for preds in B, A, A:
        window.update(preds, TARGET)
    assert width(result["sure"]) / width(pickle.loads(pickle.dumps(window)).compute()) == pytest.approx(2**0.5, 0.12)


def test_memory_is_bounded():
    metric, labels = hl.Bootstrap(hl.MetricSet([hl.F1(average="macro"), hl.ConfusionMatrix()])), np.arange(20_000) % 5
    tracemalloc.start()
    for _ in range(60):  # 19 MB of labels
        metric.update(labels, labels)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 6e6


def test_a_state_too_large_to_replicate_is_refused_with_a_remedy_that_works():
    labels = np.arange(400)
    with pytest.raises(ValueError, match=r"at most 256 MB.*pass buckets=209"):
        hl.Bootstrap(hl.ConfusionMatrix()).update(labels, labels)
    hl.Bootstrap(hl.ConfusionMatrix(), buckets=209).update(labels, labels)


class MeanOfBatches(hl.CustomMetric):
    def sums(self, preds, target, weight):
        return {"total": (preds - target).mean(), "batches": 1}

    def value(self, sums):
        return sums["total"] / sums["batches"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: hl.Bootstrap(hl.Accuracy), "takes a metric or a set"),
        (lambda: hl.Bootstrap(hl.Window(hl.Accuracy(), 2)), "Put a Window outside"),
        (lambda: hl.Paired(hl.Bootstrap(hl.Accuracy())), "around each other once"),
        (lambda: hl.BySlice(hl.BySlice(hl.Accuracy())), "several keys into by="),
        (lambda: hl.Bootstrap(hl.Accuracy(), confidence=95), "such as 0.95"),
        (lambda: hl.Bootstrap(hl.Accuracy(), confidence_level=0.9), "Did you mean confidence="),
        (
            lambda: hl.Paired(hl.Accuracy()).update(A, TARGET),
            r"update\(preds_a, preds_b, target, weight=..., group=...\)",
        ),
        (lambda: hl.Paired(hl.Accuracy()).update(A, B[1:], TARGET), "899"),
        (lambda: hl.MetricSet([hl.Paired(hl.Accuracy())]).update(A, TARGET), r"Use Paired\(MetricSet"),
        (lambda: hl.Bootstrap(hl.Accuracy(axis=0)).update(np.eye(3), [0, 1, 2]), "Put an axis of samples first"),
        (lambda: hl.Bootstrap(hl.CosineSimilarity()).update([1, 2], [2, 1]), "Put an axis of samples first"),
        (lambda: hl.Bootstrap(MeanOfBatches()).update([1, 2, 9], [0, 0, 0]), "no means or counts of batches"),
        (lambda: hl.Bootstrap(hl.MAE()).update([1, 2], [1, 2], group=["a", None]), "missing values"),
        (lambda: hl.Bootstrap(hl.MAE()).merge(hl.Bootstrap(hl.MAE(), buckets=64)), "Make both alike"),
        (lambda: hl.Bootstrap(hl.MAE()).merge(hl.Bootstrap(hl.MSE())), "Merge like with like"),
        (lambda: hl.Paired(hl.Mean()).update([1, 2], [1, 2, 3]), "for the same samples"),
        (lambda: hl.Bootstrap(hl.retrieval.MRR()).update([1, 2], [1, 0], query=[0, 0], group=[0, 1]), "one group"),
        (lambda: hl.Bootstrap(hl.MAE()).plot(), "Update the metric first"),
    ],
)
def test_bad_use_names_the_remedy(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


def test_batches_with_and_without_groups_do_not_mix():
    metric = hl.Bootstrap(hl.Accuracy())
    before = metric(A, TARGET)
    with pytest.raises(ValueError, match="Pass it with every batch, or with none"):
        metric.update(B, TARGET, group=SITE)
    assert metric.compute() == before


def stored_kinds():
    """The fixtures hold these, of version 1."""
    rows = np.arange(40)
    target, a, b = rows % 2, (rows * 7 % 11) / 10, (rows % 2 + rows * 5 % 7 / 4) / 3
    both = hl.MetricSet({"f1": hl.F1(), "auc": hl.AUROC()})
    made = (
        hl.Bootstrap(both, buckets=16),
        hl.Paired(hl.MAE(), buckets=16),
        hl.BySlice(hl.Bootstrap(hl.Accuracy(), buckets=16)),
    )
    made[0].update(a, target)
    made[1].update(a, b, target, group=rows // 2)
    made[2].update(b, target, by={"site": rows // 20, "kind": ["x"] * 40})
    return made


def test_stored_states_of_version_1_open_whole():
    dicts = json.loads((FIXTURES / "certainty-v1.json").read_text())
    pickles = pickle.loads((FIXTURES / "certainty-v1.pickle").read_bytes())
    for made, stored, unpickled in zip(stored_kinds(), dicts, pickles, strict=True):
        expected = made.compute_flat()
        made.reset()
        made.load_state_dict(stored)
        assert made.compute_flat() == pytest.approx(expected) == unpickled.compute_flat()


@pytest.mark.parametrize("change", [{"ids": [0]}, {"keys": []}, {"states": {}}, {"samples": None}, {"grouped": 3}])
def test_a_damaged_state_is_refused(change):
    metric = stored_kinds()[2]
    stored, before = metric.state_dict(), metric.compute()
    with pytest.raises(ValueError, match="damaged"):
        metric.load_state_dict(stored | {"parts": stored["parts"] | change})
    assert metric.compute() == before


def test_the_table_and_the_plot_show_each_slice_with_its_count():
    pytest.importorskip("matplotlib").use("Agg")
    metric = hl.BySlice(hl.Paired(hl.Recall(average=None, classes=["cat", "dog", "$x^$"])))
    assert str(metric) == repr(metric)
    result = metric(A, B, TARGET, by=SITE)["city"]
    title, heads, first, *_ = str(metric).splitlines()
    assert (title.endswith(": b - a"), heads.split()) == (True, ["samples", "value", "95%", "interval"])
    assert first.split()[:5] == ["city", "/", "cat", "880", f"{result.value[0]:.2f}"]
    assert "b is better" in first
    ax = metric.plot()
    ax.figure.canvas.draw()
    assert ax.get_yticklabels()[3].get_text() == "village / cat (n = 20)"
    assert ax.lines[1].get_xdata().tolist() == [result.low[0], result.high[0]]
