"""Metrics of boxes and masks. They need the `detection` extra."""
