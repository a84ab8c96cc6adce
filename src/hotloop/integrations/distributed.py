"""Metrics over several processes, on torch.distributed. docs/distributed.md describes their use."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hotloop.extras import require
from hotloop.metrics.base import Stream
from hotloop.metrics.eager import eager

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["EvalSampler", "synced"]

S = TypeVar("S", bound=Stream[Any])


@eager
def synced(metric: S, group: Any = None) -> S:
    """A copy of `metric` that holds the batches of every process in `group`. `metric` itself does not change.

    Every process of the group must call this, and each gets the same bits, or the same ValueError.
    Without a process group it is a plain copy.
    """
    if place_in(group)[1] == 1:
        total = _checked(metric).clone()
        return total.local() if _is_in_a_job() else total
    # Errors wait for the last collective: raising sooner would leave the other ranks waiting in it.
    failure: Exception | None = None
    try:
        mine = pickle.dumps(_checked(metric)._to_pickle(), pickle.HIGHEST_PROTOCOL)  # a compact state dict
    except Exception as error:
        mine, failure = b"", error
    everyones = _gathered(mine, group)
    if all(everyones):
        try:
            total = _merged(everyones, like=metric)
        except Exception as error:
            failure = error
    complaint = b"" if failure is None else f"{type(failure).__name__}: {failure}".encode(errors="replace")
    for rank, text in enumerate(_gathered(complaint, group)):
        if text:
            raise ValueError(f"synced() failed on rank {rank}. {bytes(text).decode()}") from failure
    return total.local()  # it has nothing to warn of


def over_ranks(metric: S, group: Any = None) -> S:
    """For reading only: `synced`, without its copy where there is no process group."""
    return synced(metric, group) if _is_in_a_job() else metric


def _is_in_a_job() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def place_in(group: Any) -> tuple[int, int]:
    """This process's rank in `group`, and the group's size."""
    if not _is_in_a_job():
        return 0, 1
    rank = torch.distributed.get_rank(group)
    if rank < 0:
        raise ValueError(f"Rank {torch.distributed.get_rank()} is not in this group. Use it only on its members.")
    return rank, torch.distributed.get_world_size(group)


def _checked(metric: S) -> S:
    if not isinstance(metric, Stream):
        raise TypeError(f"synced takes a hotloop metric, or a MetricSet of several; got {type(metric).__name__}.")
    return metric


def _merged(packs: list[memoryview], like: S) -> S:
    """In one order on every rank, since float sums depend on it. By halves, so that kept scores are seldom copied."""
    empty = copy.deepcopy(like)
    empty.reset()

    def of_ranks(first: int, end: int) -> S:
        if end - first == 1:
            part = copy.deepcopy(empty)
            with _naming(f"Rank {first} has another metric"):
                part.load_state_dict(pickle.loads(packs[first]))
            return part
        middle = (first + end) // 2
        low, high = of_ranks(first, middle), of_ranks(middle, end)
        with _naming(f"Ranks {first} to {end - 1} have seen data of different shapes"):
            return low.merge(high)

    return of_ranks(0, len(packs))


@contextmanager
def _naming(problem: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{problem}. {error}") from error


def _gathered(mine: bytes, group: Any) -> list[memoryview]:
    """Every rank's bytes: one collective for their lengths, and another unless all are empty."""
    device = _device_for(group)

    def all_gather(tensor: torch.Tensor) -> torch.Tensor:
        rows = torch.empty((place_in(group)[1], len(tensor)), dtype=tensor.dtype, device=device)
        torch.distributed.all_gather(list(rows), tensor.to(device), group=group)
        return rows.cpu().numpy()

    lengths = all_gather(torch.tensor([len(mine)], device=device))[:, 0]
    if not lengths.any():
        return [memoryview(b"")] * len(lengths)
    padded = np.zeros(lengths.max(), np.uint8)
    padded[: len(mine)] = np.frombuffer(mine, np.uint8)
    return [row[:length].data for row, length in zip(all_gather(torch.from_numpy(padded)), lengths, strict=True)]


def _device_for(group: Any) -> torch.device:
    """The CPU, where the states are, if the group takes it. Else the current device of the kind that it takes."""
    config = torch.distributed.get_backend_config(group)  # such as "cpu:gloo,cuda:nccl"
    kinds = [pair.partition(":")[0] for pair in config.split(",")]
    return torch.device("cpu" if "cpu" in kinds else kinds[0])


class EvalSampler(torch.utils.data.DistributedSampler):  # Lightning would replace a sampler of any other type
    """Gives each sample to exactly one process, in order, so shards differ in length by up to one.

    `num_replicas` and `rank` default to those of `group`. They are read on use, so the sampler may be made before the
    process group is.
    """

    shuffle = drop_last = False
    seed = epoch = 0

    def __init__(
        self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None, *, group: Any = None
    ) -> None:
        if not isinstance(dataset, Sized):
            raise TypeError(
                f"EvalSampler needs a dataset with a length; got {type(dataset).__name__}. "
                "Shard a stream with itertools.islice(stream, rank, None, world_size)."
            )
        self.dataset, self._num_replicas, self._rank, self._group = dataset, num_replicas, rank, group
        if num_replicas is not None and rank is not None:
            self._shard()

    @property
    def num_replicas(self) -> int:
        return place_in(self._group)[1] if self._num_replicas is None else self._num_replicas

    @property
    def rank(self) -> int:
        if self._rank is not None:
            return self._rank
        rank, size = place_in(self._group)
        if self.num_replicas != size:
            raise ValueError(f"num_replicas is {self.num_replicas}, but the group has {size}. Pass rank too.")
        return rank

    @property
    def num_samples(self) -> int:
        return len(self)

    @property
    def total_size(self) -> int:
        return len(self.dataset)

    def _shard(self) -> range:
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"rank must be from 0 to num_replicas - 1; got {self.rank} of {self.num_replicas}.")
        return range(self.rank, len(self.dataset), self.num_replicas)

    def __iter__(self) -> Iterator[int]:
        return iter(self._shard())

    def __len__(self) -> int:
        return len(self._shard())
