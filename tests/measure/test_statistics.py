"""Verdicts, intervals and the rule for stopping."""

import itertools
import math
import runpy

import numpy as np
import pytest
from places import ROOT

from hotloop.measure.statistics import Trial, independent_ratio, interleave, mean_interval, ratio_of_mean_times, verdict

stats = pytest.importorskip("scipy.stats")
SIMULATION = runpy.run_path(str(ROOT / "benchmarks" / "false_alarms.py"))
simulate, alarmed = SIMULATION["simulate"], SIMULATION["alarmed"]


def noisy(speeds, noise, seed=0):
    rng = np.random.default_rng(seed)
    return lambda name: speeds[name] * math.exp(rng.normal(0, noise))


@pytest.mark.parametrize(
    ("ratio", "interval", "expected"),
    [
        (0.9, (0.85, 0.999), "slower"),
        (1.1, (1.001, 1.2), "faster"),
        (0.99, (0.985, 0.995), "same"),
        (0.99, (0.97, 0.999), "inconclusive"),
        (0.9, (0.8, 1.01), "inconclusive"),
        (0.5, None, "inconclusive"),
    ],
)
def test_a_verdict_needs_both_the_interval_and_the_threshold(ratio, interval, expected):
    assert verdict(ratio, interval, 0.02) == expected


@pytest.mark.parametrize(("pairs", "cut"), [(3, 0), (6, 0), (7, 1), (12, 2), (30, 5)])
def test_the_interval_is_yuens(pairs, cut):
    values = np.random.default_rng(pairs).standard_t(3, pairs) * 0.1
    values -= values.mean()
    trial = Trial(["a", "b"], threshold=0, max_runs=pairs)
    for value in values:
        trial.add({"a": 7, "b": 7 * math.exp(value)})
    oracle = stats.ttest_ind(values, np.zeros(pairs), equal_var=False, trim=(cut + 0.01) / pairs)
    expected = np.exp(oracle.confidence_interval(0.95 if pairs <= 4 else 0.975))
    assert trial.results()["b"].interval == pytest.approx(expected, rel=1e-6)


def test_constant_speeds_are_decided_at_the_first_look():
    found = interleave({"a": 100, "b": 100, "c": 50}.get, "abc")
    assert [(each.verdict, each.runs) for each in found.values()] == [("same", 4), ("slower", 4)]
    assert found["c"].interval == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize(("runs", "expected"), [(1, "inconclusive"), (2, "inconclusive"), (3, "slower")])
def test_fewer_than_three_pairs_give_a_ratio_and_no_interval(runs, expected):
    found = interleave(noisy({"a": 2, "b": 1}, 0.01), "ab", max_runs=runs)["b"]
    assert (found.verdict, found.interval is None, found.more_runs) == (expected, runs < 3, 3 - runs or None)
    assert found.speed_ratio == pytest.approx(0.5, rel=0.05)


def test_blocks_are_random_and_then_mirrored():
    order = []
    speed = noisy(dict.fromkeys("abc", 1), 0.2)
    interleave(lambda name: order.append(name) or speed(name), "abc", max_runs=20, seed=1)
    blocks = ["".join(order[at : at + 3]) for at in range(0, 60, 3)]
    assert all(sorted(block) == list("abc") for block in blocks)
    assert blocks[1::2] == [block[::-1] for block in blocks[::2]]
    assert len(set(blocks[::2])) > 2


def test_a_decided_candidate_runs_no_more():
    order = []
    speed = noisy({"a": 1, "b": 1, "c": 0.1}, 0.1)
    interleave(lambda name: order.append(name) or speed(name), "abc", seed=0)
    assert [order.count(name) for name in "abc"] == [30, 30, 4]


def test_the_time_budget_ends_a_trial():
    found = interleave(noisy({"a": 1, "b": 1}, 0.2), "ab", budget_s=5.5, clock=itertools.count().__next__)
    assert found["b"].runs == 5


def test_the_estimate_of_more_runs_is_about_enough():
    asked = [interleave(noisy({"a": 1, "b": 0.95}, 0.1, seed), "ab", seed=seed)["b"] for seed in range(30)]
    total = int(np.median([each.runs + each.more_runs for each in asked if each.verdict == "inconclusive"]))
    assert 40 < total < 600
    again = [interleave(noisy({"a": 1, "b": 0.95}, 0.1, seed), "ab", max_runs=total, seed=seed) for seed in range(30)]
    assert sum(each["b"].verdict == "slower" for each in again) >= 15


@pytest.mark.parametrize("machine", ["Normal", "Two modes", "Skewed, outliers, drift", "Normal, frequent stalls"])
def test_false_alarms_are_rare_and_a_small_slowdown_is_found(machine):
    assert np.mean([alarmed(simulate(machine, [1], seed)[0]) for seed in range(150)]) <= 0.05
    assert np.mean([simulate(machine, [0.95], seed)[0][0].verdict == "slower" for seed in range(60)]) >= 0.9


def test_candidates_share_the_error_rate():
    values = np.log([0.9, 1.0, 1.05, 1.2])
    trial = Trial("abcde", max_runs=4)
    for value in np.exp(values):
        trial.add({"a": 1} | dict.fromkeys("bcde", value))
    expected = np.exp(stats.ttest_1samp(values, 0).confidence_interval(1 - 0.05 / 4))
    assert trial.results()["e"].interval == pytest.approx(expected)


def test_unpaired_groups_get_welchs_interval():
    before, after = np.log([100, 104, 98]), np.log([80, 85, 79, 81])
    parts = [side.var(ddof=1) / len(side) for side in (before, after)]
    freedom = sum(parts) ** 2 / (parts[0] ** 2 / 2 + parts[1] ** 2 / 3)
    expected = stats.t.interval(0.975, freedom, after.mean() - before.mean(), math.sqrt(sum(parts)))
    assert independent_ratio(np.exp(before), np.exp(after), candidates=2)[1] == pytest.approx(np.exp(expected))
    assert independent_ratio([100], [50, 50]) == (pytest.approx(0.5), None)
    assert independent_ratio([4, 4], [4, 4]) == (1, (1, 1))


@pytest.mark.parametrize("speed", [0, -1, math.nan, math.inf])
def test_an_impossible_speed_is_refused(speed):
    with pytest.raises(ValueError, match="positive"):
        interleave({"a": 1, "b": speed}.get, "ab")
    with pytest.raises(ValueError, match="positive"):
        independent_ratio([1], [speed])


@pytest.mark.parametrize("count", [3, 10, 50])
def test_intervals_of_mean_times_hold_the_truth_95_times_in_100(count):
    rng, held = np.random.default_rng(count), []
    for _ in range(1000):
        before, after = rng.gamma(100, 3 / 100, count), rng.gamma(25, 2 / 25, count)  # means of 3 and 2
        (low, high), (least, most) = ratio_of_mean_times(before, after)[1], mean_interval(after)
        held.append((low < 1.5 < high, least < 2 < most))
    assert np.mean(held, 0) == pytest.approx([0.95, 0.95], abs=0.025)
