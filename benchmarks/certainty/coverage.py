"""How often a 95% interval holds the truth, in seeded simulation, and how wide it is beside scipy.stats.bootstrap's.

    python benchmarks/certainty/coverage.py [--trials 2000] [--rows 50 500] [NAME ...]

The truth is the plain metric on two million samples. With 2,000 trials a share is sure to about one point.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import hotloop as hl

Rng = np.random.Generator
Batch = tuple[tuple[Any, ...], dict[str, Any]]


def labels(rng: Rng, n: int, shares: tuple[float, ...], right: float) -> Batch:
    target = rng.choice(len(shares), n, p=shares)
    return (np.where(rng.random(n) < right, target, rng.choice(len(shares), n, p=shares)), target), {}


def scores(rng: Rng, n: int, models: int = 1) -> Batch:
    target = (rng.random(n) < 0.3) * 1
    shared = 1.2 * target + 0.8 * rng.standard_normal(n)
    return (*(shared + 0.6 * rng.standard_normal(n) for _ in range(models)), target), {}


def patients(rng: Rng, n: int) -> Batch:
    """About five rows each, which share most of their error."""
    group = rng.integers(0, max(n // 5, 1), n)
    return (rng.standard_normal(n)[group] + 0.5 * rng.standard_normal(n), np.zeros(n)), {"group": group}


def sequences(rng: Rng, n: int) -> Batch:
    """Four tokens of five kinds. Some sequences are easier than others."""
    target, logits = rng.integers(0, 5, (n, 4)), rng.standard_normal((n, 4, 5), np.float32)
    return (logits + (target[..., None] == np.arange(5)) * rng.gamma(3, 0.5, (n, 1, 1)), target), {}


def queries(rng: Rng, n: int) -> Batch:
    relevance = rng.choice(3, (n, 12), p=(0.8, 0.15, 0.05))
    return (relevance + 1.5 * rng.standard_normal((n, 12)), relevance), {}


def equals(rng: Rng, n: int) -> Batch:
    (a, b, target), _ = scores(rng, n, models=2)
    return ((a > 0.9) * 1, (b > 0.9) * 1, target), {}


class Case(NamedTuple):
    make: Callable[[], Any]
    draw: Callable[[Rng, int], Batch]
    is_paired: bool = False


CASES = {
    "accuracy": Case(hl.Accuracy, partial(labels, shares=(0.5, 0.5), right=0.8)),
    "rare-class-f1": Case(partial(hl.F1, average="macro"), partial(labels, shares=(0.6, 0.38, 0.02), right=0.7)),
    "auroc": Case(hl.AUROC, scores),
    "grouped-mae": Case(hl.MAE, patients),
    "perplexity": Case(partial(hl.Perplexity, from_logits=True), sequences),
    "ndcg": Case(partial(hl.retrieval.NDCG, k=10), queries),
    "precision-at-recall": Case(partial(hl.PrecisionAtRecall, min_recall=0.8), scores),
    "paired-accuracy": Case(hl.Accuracy, equals, is_paired=True),
    "paired-auroc": Case(hl.AUROC, partial(scores, models=2), is_paired=True),
}


@cache
def truth_of(name: str) -> float:
    case = CASES[name]
    return 0.0 if case.is_paired else case.make()(*case.draw(np.random.default_rng(0), 2_000_000)[0])


def interval(case: Case, batch: Batch, seed: int) -> Any:
    return (hl.Paired if case.is_paired else hl.Bootstrap)(case.make(), seed=seed)(*batch[0], **batch[1])


def coverage(name: str, rows: int, trials: int) -> tuple[float, float]:
    """Among the intervals that were given; and the share that were not."""
    rng, case = np.random.default_rng(rows), CASES[name]
    _, low, high = np.array([interval(case, case.draw(rng, rows), trial) for trial in range(trials)]).T
    given = ~np.isnan(low)
    return float(np.mean(((low <= truth_of(name)) & (truth_of(name) <= high))[given])), float(np.mean(~given))


def width_ratio(name: str, rows: int = 500, trials: int = 15) -> float:
    rng, case, ratios = np.random.default_rng(1), CASES[name], []
    for trial in range(trials):
        arrays, named = batch = case.draw(rng, rows)
        units = named.get("group", np.arange(rows))
        members = [np.flatnonzero(units == unit) for unit in np.unique(units)]

        def value(chosen: Any, arrays: Any = arrays, members: Any = members, metric: Any = case.make()) -> float:  # noqa: B008
            *preds, target = (each[np.concatenate([members[unit] for unit in chosen])] for each in arrays)
            values = [metric(each, target) for each in preds]
            return values[1] - values[0] if case.is_paired else values[0]

        theirs = stats.bootstrap([np.arange(len(members))], value, n_resamples=1000, vectorized=False, random_state=rng)
        ours = interval(case, batch, trial)
        ratios.append((ours.high - ours.low) / np.ptp(theirs.confidence_interval))
    return float(np.median(ratios))


def row(name: str, sizes: list[int], trials: int) -> str:
    hl.set_num_threads(1)
    found = [coverage(name, rows, trials) for rows in sizes]
    cells = [f"{held:.1%}" + f" ({lacking:.0%} NaN)" * (lacking >= 0.005) for held, lacking in found]
    return f"| {name} | {' | '.join(cells)} | {width_ratio(name):.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(CASES)}")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 100, 500, 2000])
    given = parser.parse_args()
    print(f"| | {' | '.join(f'{rows} rows' for rows in given.rows)} | Width / SciPy's BCa at 500 |")
    with ProcessPoolExecutor() as pool:
        for line in pool.map(partial(row, sizes=given.rows, trials=given.trials), given.names or CASES):
            print(line, flush=True)
