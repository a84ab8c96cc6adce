"""A metric as text, for the config that Keras saves with a model."""

from __future__ import annotations

import base64
import io
import pickle
import sys
from typing import Any

from hotloop.metrics.base import Stream

_FAMILIES = tuple(f"hotloop.{name}." for name in ("metrics", "certainty", "text", "retrieval", "image", "detection"))


def to_text(metric: Stream[Any]) -> str:
    """Without its batches."""
    empty = metric.clone()
    empty.reset()
    return base64.b64encode(pickle.dumps(empty, 4)).decode()


def from_text(text: str) -> Any:
    return _MetricsOnly(io.BytesIO(base64.b64decode(text))).load()


class _MetricsOnly(pickle.Unpickler):
    """Keras promises that loading a model runs none of the file's code."""

    def find_class(self, module: str, name: str) -> Any:
        if module in sys.modules or module.startswith(_FAMILIES):
            found = super().find_class(module, name)
            if isinstance(found, type) and issubclass(found, Stream):
                return found
        raise ValueError(
            f"This model's metric needs {module}.{name}. If that is a metric, import it first. Otherwise pass "
            "compile=False to load_model, and compile the model again."
        )
