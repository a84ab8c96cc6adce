"""What the kernels add up for a pass, and which of it each metric gets. Nothing here depends on the batch's size."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from hotloop.backends.checks import HEAVIEST
from hotloop.backends.layout import Reading
from hotloop.backends.plan import Member, Pass
from hotloop.backends.request import Statistic
from hotloop.backends.triton.constant import Constant

LIMB_BITS = 26  # a float64 then falls into three limbs, and an int64 has room for 2**37 of them
HOT_CELLS = 256  # in a large batch, a table's first cells are spread over copies, so that atomics seldom collide
_MOST_COPIES, _MOST_DEPTH = 128, 2048
_TILE_ROWS_BITS = 12  # multilabel adds the weights of a tile's rows at once

# Every weight of a dtype is a multiple of 2**lowest, and below 2**highest. The others are integers.
_WEIGHT_RANGES = {
    "float16": (-24, 16),
    "bfloat16": (-133, 128),
    "float32": (-149, 128),
    **dict.fromkeys(("float64", "number"), (-1074, math.frexp(HEAVIEST)[1])),
    **dict.fromkeys(("bool", "int8", "uint8"), (0, 8)),
}

_SUMS = {
    Statistic.LOGIT_LOSS: "logit_loss",
    Statistic.PROBABILITY_LOSS: "probability_loss",
    Statistic.BRIER: "brier",
    Statistic.ABSOLUTE_ERROR: "absolute_error",
    Statistic.SQUARED_ERROR: "squared_error",
    Statistic.RELATIVE_ERROR: "relative_error",
    Statistic.COSINE: "cosine",
    Statistic.VALUE: "value",
}
_LARGEST = {
    Statistic.LARGEST_ERROR: "absolute_error",
    Statistic.LARGEST_VALUE: "value",
    Statistic.LARGEST_NEGATION: "negation",
}


@dataclass(frozen=True)
class Term(Constant):
    """A number that each program finds for its rows, in float64. `commit` merges the programs' in a fixed order."""

    name: str
    k: int = 0
    from_logits: bool = False
    merge: str = "sum"  # or "max", or "moments"

    @property
    def slots(self) -> int:
        return 8 if self.merge == "moments" else 1


@dataclass(frozen=True)
class Table(Constant):
    """A histogram that all programs add to. It holds fixed-point integers, so the order of atomics cannot matter."""

    name: str
    cells: int
    lowest: int = 0  # the exponent of the lowest bit
    limbs: int = 1
    per_class: int = 0  # cells
    bins: int = 0
    from_logits: bool = False

    @property
    def is_open(self) -> bool:
        """It has room to spare, and the kernels note how many classes are in use."""
        return self.name in ("class_counts", "confusion")

    @property
    def depth(self) -> int:
        return power_of_two(self.limbs)

    @property
    def copies(self) -> int:
        return min(_MOST_COPIES, _MOST_DEPTH // self.depth)

    @property
    def hot_cells(self) -> int:
        return min(self.cells, HOT_CELLS)

    @property
    def room(self) -> int:
        """In the staging buffer: the copies of the hot cells, and then every cell once."""
        return (self.hot_cells * self.copies + self.cells) * self.limbs


@dataclass(frozen=True)
class Share(Constant):
    """One metric's part of a pass. Its tally holds a header, each slot of each term for each column, and the table."""

    terms: tuple[Term, ...]
    columns: int
    table: Table | None = None
    keeps_rows: bool = False

    @property
    def sums(self) -> int:
        return sum(term.slots for term in self.terms) * self.columns


@dataclass(frozen=True)
class Recipe(Constant):
    reading: str
    has_weights: bool
    ignore_index: int | None
    two_classes: bool
    cut: float
    low: float  # probabilities lie in [low, high]
    high: float
    mass_slack: float
    floor: float
    offset: float
    shares: tuple[Share, ...]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(dict.fromkeys(term for share in self.shares for term in share.terms))

    @cached_property
    def tables(self) -> tuple[Table, ...]:
        return tuple(dict.fromkeys(share.table for share in self.shares if share.table))

    @cached_property
    def slots(self) -> int:
        return sum(term.slots for term in self.terms)

    @cached_property
    def columns(self) -> int:
        """For how many columns the terms are kept apart."""
        return self.shares[0].columns

    def _has(self, *names: str, from_logits: bool | None = None) -> bool:
        parts: tuple[Term | Table, ...] = (*self.terms, *self.tables)
        return any(part.name in names and from_logits in (None, part.from_logits) for part in parts)

    # What a scan must find. Triton can read a property at compile time, but cannot call a method.

    @cached_property
    def keeps_rows(self) -> bool:
        return any(share.keeps_rows for share in self.shares)

    @cached_property
    def sums_down_columns(self) -> bool:
        return self.reading in ("pairs", "multilabel")

    @cached_property
    def is_open(self) -> bool:
        return any(table.is_open for table in self.tables)

    @cached_property
    def needs_rank(self) -> bool:
        return self._has("hits", "reciprocal_rank", "cell", "named", "calibration")

    @cached_property
    def needs_first_true(self) -> bool:
        return self._has("reciprocal_rank")

    @cached_property
    def needs_argmax(self) -> bool:
        return self._has("class_counts", "confusion")

    @cached_property
    def needs_softmax(self) -> bool:
        """Its values decide bins and small differences, so it is found in float64."""
        return self._has("brier", "calibration", "score_bins", from_logits=True)

    @cached_property
    def needs_mass(self) -> bool:
        return self.needs_softmax or self._has("logit_loss")

    @cached_property
    def needs_top(self) -> bool:
        return self.needs_mass or self.needs_argmax or self._has("calibration")

    @cached_property
    def needs_logit_loss(self) -> bool:
        return self._has("logit_loss")

    @cached_property
    def needs_probability_loss(self) -> bool:
        return self._has("probability_loss")

    @cached_property
    def needs_probabilities(self) -> bool:
        return self._has("brier", "score_bins", from_logits=False)

    @cached_property
    def needs_logit_bins(self) -> bool:
        return self._has("score_bins", from_logits=True)

    @cached_property
    def needs_whole_row(self) -> bool:
        """A loss on probabilities alone is a gather."""
        gathers = all(term.name in ("amount", "probability_loss") for term in self.terms)
        return not gathers or self.keeps_rows or self.reading == "soft_targets"


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _room_for(classes: int) -> int:
    """Four sizes to a doubling, so that a number of classes that varies needs few kernels."""
    step = max(power_of_two(classes) // 8, 16)
    return math.ceil(classes / step) * step


def recipe_of(step: Pass, weight_dtype: str | None) -> Recipe:
    reading = step.layout.reading
    decides = reading in (Reading.BINARY_SCORES, Reading.MULTILABEL)
    low, high = (step.decision.low, step.decision.high) if decides else (-step.slack, 1 + step.slack)
    shares = tuple(_share(step, member, weight_dtype) for member in step.members)
    return Recipe(
        reading.name.lower(),
        weight_dtype is not None,
        step.ignore_index,
        step.classes == 2,
        step.decision.cut,
        low,
        high,
        step.mass_slack,
        step.floor,
        step.offset,
        shares,
    )


def _share(step: Pass, member: Member, weight_dtype: str | None) -> Share:
    request, statistic = member.request, member.request.statistic
    columns = max(step.layout.columns, 1) if step.layout.reading == Reading.PAIRS else 1
    from_logits = request.from_logits and statistic.reads_chances
    amount, nan_rows = Term("amount"), Term("nan_rows")
    if statistic in _SUMS:
        return Share((amount, Term(_SUMS[statistic], from_logits=from_logits)), columns)
    if statistic in _LARGEST:
        return Share((amount, Term(_LARGEST[statistic], merge="max")), columns)
    if statistic in (Statistic.MOMENTS, Statistic.ERROR_MOMENTS):
        of = "value" if statistic == Statistic.MOMENTS else "error"
        return Share((Term("rows"), Term(of, merge="moments")), columns)
    if statistic in (Statistic.SCORES, Statistic.PAIRS):
        return Share((amount,), 1, keeps_rows=True)
    if statistic in (Statistic.HITS, Statistic.RECIPROCAL_RANK):
        name = "hits" if statistic == Statistic.HITS else "reciprocal_rank"
        return Share((amount, nan_rows, Term(name, request.k)), 1)

    multilabel = step.layout.reading == Reading.MULTILABEL
    if not statistic.reads_chances and step.classes == 2 and not multilabel:
        cells = (Term("cell", k) for k in range(4))  # too few for atomics
        named = (Term("named", k) for k in range(2 if weight_dtype else 0))
        return Share((amount, nan_rows, *cells, *named), 1)
    if statistic.reads_chances and not multilabel:
        nan_rows = Term("nan_chances", from_logits=from_logits)
    return Share((amount, nan_rows), 1, _table(step, member, weight_dtype))


def _table(step: Pass, member: Member, weight_dtype: str | None) -> Table:
    request, statistic, bins = member.request, member.request.statistic, member.request.bins or 0
    lowest, highest = (0, 1) if weight_dtype is None else _WEIGHT_RANGES.get(weight_dtype, (0, 65))

    def limbs() -> int:
        return math.ceil((highest - lowest) / LIMB_BITS)

    if statistic == Statistic.CALIBRATION:
        lowest = max(lowest - 3 * LIMB_BITS, -1074)  # for weight × confidence
        return Table("calibration", 3 * bins, lowest, limbs(), bins=bins, from_logits=request.from_logits)
    if statistic == Statistic.SCORE_BINS:
        return Table("score_bins", 2 * bins * member.width, lowest, limbs(), bins=bins, from_logits=request.from_logits)
    if step.layout.reading == Reading.MULTILABEL:
        highest += _TILE_ROWS_BITS
        return Table("label_cells", 4 * member.width, lowest, limbs())
    classes = _room_for(step.label_limit)
    if statistic == Statistic.CONFUSION:
        return Table("confusion", classes**2, lowest, limbs())
    per_class = 4 if weight_dtype else 3  # hits, false alarms, misses; and mentions by rows of weight 0
    return Table("class_counts", per_class * classes, lowest, limbs(), per_class)
