"""Work over time after the warm-up, stalls included: the rate that the user pays for.

Each record stands for the steps since the one before, and records without steps count as equal work. Where the log's
clock shows time that the printed rates miss, the clock is used.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from statistics import median

from hotloop.logs import clock
from hotloop.logs.rules import Fields
from hotloop.measure.rates import is_time

_NO_REAL_WORK = "skipped steps", "NaN loss"


def overall(records: Sequence[Fields], reasons: Sequence[str | None], unit: str, steady: float, even: bool) -> float:
    """`reasons` are why each record is not in the steady rate. `even` is for a sample, whose gaps mean nothing."""
    start = next(at for at, reason in enumerate(reasons) if reason != "warm-up")
    steps = [1.0] * len(records) if even else _steps(records)
    counted = [at for at in range(start, len(records)) if reasons[at] not in _NO_REAL_WORK]
    if is_time(unit):
        return float(sum(records[at][unit] for at in counted) / len(counted))
    # The time of a step says more than its tokens, whose number can vary.
    pace = "steps_per_s" if all("steps_per_s" in records[at] for at in counted) else unit
    usual = median(records[at][pace] for at in counted if not reasons[at])
    work = seconds = 0.0
    for at in counted:
        record, count = records[at], steps[at]
        if "_one_step" in record:  # the steps around it had no such stall
            work += record[unit] / record[pace] + (count - 1) * steady / usual
            seconds += 1 / record[pace] + (count - 1) / usual
        else:
            took = record.get("_seconds") or count / record[pace]
            work, seconds = work + record[unit] * took, seconds + took
    if len(counted) < len(records) - start or "_seconds" in records[start]:
        return work / seconds
    return _by_the_clock(records[start:], unit, work / seconds, steady)


def _steps(records: Sequence[Fields]) -> list[float]:
    """How many each record stands for. A gap far above the usual is taken for missing lines, but in a bar."""
    gap = clock.usual_gap(records)
    counts = [gap]
    for earlier, record in itertools.pairwise(records):
        count = record["step"] - earlier["step"] if "step" in record and "step" in earlier else 0
        counts.append(count if 0 < count <= 8 * gap or (count > 0 and "_total" in record) else gap)
    return counts


def _by_the_clock(records: Sequence[Fields], unit: str, printed: float, steady: float) -> float:
    """Printed rates can miss time, as between the steps that they cover. The log's clock misses none."""
    windows = clock.windows(records)
    if not windows:
        return printed
    steps, seconds = sum(each.work for each in windows), sum(each.seconds for each in windows)
    pieces = 1 + sum(
        a["_time"] > b["_time"] for a, b in itertools.pairwise(each for each in records if "_time" in each)
    )
    size, error = 1.0, 0.02 + pieces * windows[0].tick / seconds
    if unit != "steps_per_s" and all("steps_per_s" in record for record in records):
        size = median(record[unit] / record["steps_per_s"] for record in records)
    elif unit != "steps_per_s":  # the work in a step shows in the windows without a stall
        size = median(each.record[unit] * each.seconds / each.work for each in windows)
        error += windows[0].tick / median(each.seconds for each in windows)
        if len(windows) < 3:
            return printed
    found = size * steps / seconds
    # A clock that is ahead of every printed rate was stamped late, as by a buffered pipe.
    return found if abs(found / printed - 1) > error and found < 1.1 * max(steady, printed) else printed
