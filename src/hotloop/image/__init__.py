"""Metrics of pairs of images."""
