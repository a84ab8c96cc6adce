"""How a batch gets out of a Keras step on torch, and a result into it."""

from __future__ import annotations

from typing import Any

import torch

from hotloop.integrations.distributed import over_ranks
from hotloop.metrics.base import Stream
from hotloop.metrics.eager import eager


class Steps:
    """A compiled step breaks its graph at these calls, so they always get real tensors."""

    def __init__(self, metric: Stream[Any]) -> None:
        self.metric = metric

    @eager
    def update(self, *batch: Any, weight: Any) -> None:
        self.metric.update(*batch, weight=weight)

    @eager
    def read(self) -> dict[str, Any]:
        # Tensors, since the compiler would take floats for constants. Keras syncs its own metrics in each step too.
        flat = over_ranks(self.metric).compute_flat()
        return {key: torch.tensor(value, dtype=torch.float64, device="cpu") for key, value in flat.items()}

    def reset(self) -> None:
        self.metric.reset()
