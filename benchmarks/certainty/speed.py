"""What error bars and slices cost: beside the plain metric's update, and beside torchmetrics, SciPy and fairlearn.

python benchmarks/certainty/speed.py
"""

from functools import partial
from typing import Any

import numpy as np
import torch
import torchmetrics
from fairlearn.metrics import MetricFrame
from scipy import stats
from sklearn.metrics import accuracy_score

import hotloop as hl
from hotloop.measure.timing import race

ROWS, CLASSES, SLICES, REPLICATES = 100_000, 100, 50, 200
METRICS = {
    "accuracy": hl.Accuracy,
    "macro F1": partial(hl.F1, average="macro"),
    "cross-entropy": partial(hl.CrossEntropy, from_logits=True),
    "ECE": partial(hl.ECE, from_logits=True),
}


def once(metric: Any, *batch: Any, **named: Any) -> Any:
    metric.reset()
    metric.update(*batch, **named)
    return metric.compute()


def main() -> None:
    torch.manual_seed(0)
    (a, b), target, keys = torch.rand(2, ROWS, CLASSES), torch.randint(CLASSES, [ROWS]), torch.randint(SLICES, [ROWS])
    print(f"An update of {ROWS:,} × {CLASSES}, as a multiple of the plain metric's:")
    for name, make in METRICS.items():
        seconds = race(
            {
                "plain": partial(make().update, a, target),
                "Bootstrap": partial(hl.Bootstrap(make()).update, a, target),
                "Paired": partial(hl.Paired(make()).update, a, b, target),
                "BySlice": partial(hl.BySlice(make()).update, a, target, by=keys),
            },
            turn_s=0.05,
        )
        plain = seconds.pop("plain")
        print(f"  {name:14}", *(f"{wrapper} {each / plain:5.2f}  " for wrapper, each in seconds.items()))
    small = race({"small": partial(hl.Bootstrap(hl.Accuracy()).update, a[:32], target[:32])})["small"]
    print(f"Bootstrap's update of 32 rows takes {small * 1e6:.0f} µs.")

    def by_scipy() -> Any:
        right = (a.argmax(1) == target).numpy()
        return stats.bootstrap([right], np.mean, n_resamples=REPLICATES, method="percentile", batch=20)

    def by_fairlearn() -> Any:
        arrays = {"y_true": target.numpy(), "y_pred": a.argmax(1).numpy(), "sensitive_features": keys.numpy()}
        return MetricFrame(metrics=accuracy_score, **arrays).by_group

    theirs = torchmetrics.Accuracy("multiclass", num_classes=CLASSES)
    jobs = {
        "Bootstrap": partial(once, hl.Bootstrap(hl.Accuracy()), a, target),
        "SciPy": by_scipy,
        "torchmetrics": partial(once, torchmetrics.BootStrapper(theirs, REPLICATES), a, target),
        "BySlice": partial(once, hl.BySlice(hl.Accuracy()), a, target, by=keys),
        "fairlearn": by_fairlearn,
    }
    print(f"Accuracy from the scores to the result, with {REPLICATES} replicates or {SLICES} slices:")
    for name, each in race(jobs, rounds=3).items():
        print(f"  {name:14} {each * 1e3:8.1f} ms")


if __name__ == "__main__":
    main()
