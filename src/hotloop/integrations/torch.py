"""A metric as a child of a `torch.nn.Module`. docs/frameworks.md describes its use."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from hotloop.extras import require
from hotloop.integrations.distributed import over_ranks, place_in, synced
from hotloop.integrations.wrapping import own_copy
from hotloop.metrics.base import Stream
from hotloop.metrics.eager import eager
from hotloop.states import storage

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["TorchMetric"]


class TorchMetric(torch.nn.Module):
    """A copy of `metric`, kept as `.metric`, whose state is in the `state_dict()` of any module that holds it.

    It has no parameters or buffers, so casting the model costs no digits, and DDP broadcasts nothing of it.
    `compute()` covers every process of `process_group`, so all of them must call it, unless `sync_on_compute` is False.
    """

    def __init__(self, metric: Stream[Any], *, sync_on_compute: bool = True, process_group: Any = None) -> None:
        super().__init__()
        self.metric = own_copy(metric, "TorchMetric")
        self.sync_on_compute, self.process_group = sync_on_compute, process_group

    @eager
    def update(self, *batch: Any, **options: Any) -> None:
        """Add a batch."""
        self.metric.update(*batch, **options)

    def forward(self, *batch: Any, **options: Any) -> Any:
        """Add a batch, and return its own value on this process."""
        return self.metric(*batch, **options)

    @eager
    def compute(self) -> Any:
        """The metric's value since the last reset."""
        return self._whole().compute()

    @eager
    def compute_flat(self, *, prefix: str = "") -> dict[str, float]:
        """That value as one dict of floats."""
        return self._whole().compute_flat(prefix=prefix)

    def _whole(self) -> Stream[Any]:
        return over_ranks(self.metric, self.process_group) if self.sync_on_compute else self.metric

    def reset(self) -> None:
        """Forget every batch."""
        self.metric.reset()

    @eager
    def gather(self) -> None:
        """Move every rank's batches to rank 0, so that its checkpoint holds them all. Every rank must call this."""
        total = synced(self.metric, self.process_group)
        if place_in(self.process_group)[0]:
            total.reset()
        self.metric.load_state_dict(total._to_pickle())

    def get_extra_state(self) -> torch.Tensor:
        """JSON in a tensor of bytes, since safetensors and much else take only tensors in a state dict."""
        stored = storage.envelope("TorchMetric", rank=place_in(self.process_group)[0], of=self.metric.state_dict())
        return torch.frombuffer(bytearray(json.dumps(stored).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: torch.Tensor) -> None:
        try:
            decoded = json.loads(state.cpu().numpy().tobytes())
        except (ValueError, TypeError):
            raise storage.damaged("a metric's `_extra_state` is text in bytes, and was cast or averaged") from None
        stored = storage.open_envelope(decoded, "TorchMetric", {"of"})
        self.metric.load_state_dict(stored["of"])
        rank, ranks = place_in(self.process_group)
        # All ranks usually load one rank's checkpoint, and a sync would then count its batches once for each.
        if self.sync_on_compute and stored["rank"] % ranks != rank:
            self.metric.reset()

    def extra_repr(self) -> str:
        return repr(self.metric)
