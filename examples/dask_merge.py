"""Score shards in the worker processes of a Dask cluster, merge their metrics, and check against one process.

python examples/dask_merge.py
"""

import math
import sys

import dask.bag
import numpy as np
from dask.distributed import Client, LocalCluster

import hotloop as hl

SHARDS = range(8)


def predictions(shard: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands for loading a shard and running a model on it. The shards differ in size and in difficulty."""
    rng = np.random.default_rng(shard)
    labels = rng.integers(5, size=200 * (shard + 1))
    return np.eye(5)[labels] * (4 - shard / 2) + rng.normal(size=(len(labels), 5)), labels


def scored(shards: list[int]) -> hl.MetricSet:
    metrics = hl.MetricSet(
        {"accuracy": hl.Accuracy(), "macro F1": hl.F1(average="macro"), "AUROC": hl.AUROC(from_logits=True)}
    )
    for shard in shards:
        metrics.update(*predictions(shard))
    return metrics


def merged(parts: list[hl.MetricSet]) -> hl.MetricSet:
    first, *others = parts
    total = first.clone()  # Dask may run a task again, so a task must not change its input
    for other in others:
        total.merge(other)
    return total


def main() -> int:
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        total = dask.bag.from_sequence(SHARDS, partition_size=1).reduction(scored, merged, split_every=4).compute()
        print(f"{len(SHARDS)} shards on {len(client.nthreads())} worker processes")
    values, alone = total.compute(), scored(list(SHARDS)).compute()
    print(f"{'':10}{'merged':>12}{'one process':>14}")
    for name, value in values.items():
        print(f"{name:10}{value:12.6f}{alone[name]:14.6f}")
    return 0 if all(math.isclose(value, alone[name], rel_tol=1e-12) for name, value in values.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
