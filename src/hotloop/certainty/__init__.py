"""Error bars, A against B, and slices, for any metric. docs/certainty.md describes the method.

Each sample goes to one part: its slice's, and within that one of a few hundred random buckets. A part has the metric's
ordinary state, so a slice's value is a formula over merged parts, and an interval comes from leaving buckets out.
"""

from hotloop.certainty.results import Difference, Estimate, Slices
from hotloop.certainty.wrappers import Bootstrap, BySlice, Paired

__all__ = ["Bootstrap", "BySlice", "Difference", "Estimate", "Paired", "Slices"]
