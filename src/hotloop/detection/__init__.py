"""Metrics of boxes and masks. They need the `detection` extra."""

from hotloop.detection.average_precision import MAP

__all__ = ["MAP"]
