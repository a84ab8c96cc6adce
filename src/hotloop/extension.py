"""The C++ core, where it loads."""

from __future__ import annotations

try:
    import hotloop._core as core  # `from` would blame a missing file on a circular import
except ImportError as error:
    EXTENSION_ERROR: str | None = str(error)
else:
    EXTENSION_ERROR = None

HAS_EXTENSION = EXTENSION_ERROR is None

__all__ = ["EXTENSION_ERROR", "HAS_EXTENSION", "core"]
