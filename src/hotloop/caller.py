"""Warnings that point at the user's line."""

from __future__ import annotations

import sys
import warnings


def warn(message: str, category: type[Warning]) -> None:
    """Points at the first caller outside hotloop and torch's wrappers."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("hotloop.", "torch._dynamo.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
