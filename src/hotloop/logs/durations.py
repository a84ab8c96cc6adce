"""Turns times into rates. A bare "time" may be one step's, a window's or the whole run's, which only the run shows.

One that keeps rising is the run's clock. Any other is one step's, unless timestamps show that it covers all steps
since the line before.
"""

from __future__ import annotations

import itertools
import math
from statistics import median

from hotloop.logs import clock, names
from hotloop.logs.rules import RATES, Fields, to_rates
from hotloop.logs.track import Track

_FEWEST_TICKS = 5


def fields_of(meaning: names.Meaning, label: str, moment: clock.Moment, *, has_unit: bool) -> Fields:
    fields: Fields = {} if has_unit else {"_note": f"'{label.strip()}' has no unit, and is taken to be in seconds."}
    if meaning.field.startswith("_"):
        return {"_timed": True, meaning.field: moment, f"{meaning.field}_label": label.strip(), "_doubt": fields}
    fields |= {meaning.field: moment.seconds, "_rounding": moment.tick / 2 / (moment.seconds or 1)}
    return fields | average_fields(label, "steps_per_s") if meaning.field == "step_s" else fields


def average_fields(label: str, unit: str) -> Fields:
    if names.SINCE_START.search(label):
        return {"_averages": (unit,)}
    return {"_may_be_average": unit} if names.AVERAGE.search(label) else {}


def tidy(tracks: list[Track]) -> None:
    for track in tracks:
        windows = [record for record in track.records if not record["_summary"]]
        records = windows or track.records
        by_step = [record for record in records if "step" in record]
        by_epoch = [record for record in records if "step" not in record and "epoch" in record]
        if len(by_epoch) > 8 * len({each["epoch"] for each in by_epoch}) and any("_lap_s" in each for each in by_epoch):
            by_epoch = []  # too many for ranks, so they time something within the epoch
        _clock_from_means(by_step)
        if any(record.keys() & RATES for record in by_step):
            _set_clock(by_step, "_total_s", "step")
        elif not _from_times(track, by_step, "step"):
            _from_clock(track, by_step, "step")
        if not any(record.keys() & RATES for record in by_epoch) and not _from_times(track, by_epoch, "epoch"):
            _from_clock(track, [] if any(each.keys() & RATES for each in by_step) else by_epoch, "epoch")
        for record in records:
            to_rates(record)
        track.records = [record for record in track.records if record.keys() & RATES]


def _clock_from_means(records: list[Fields]) -> None:
    """In `Time 1.2 (1.4)` the second figure is the mean so far, and so also covers the steps that are not printed."""
    from_zero = any(record["step"] == 0 for record in records)
    for record in records:
        if "_mean_s" in record and "_time" not in record:
            count = record["step"] + from_zero
            record["_time"] = clock.Moment(record["_mean_s"].seconds * count, record["_mean_s"].tick * count)


def _set_clock(records: list[Fields], field: str, counter: str) -> bool:
    """Takes a time for the run's clock if it keeps rising: in step with the counter, unless its label says "total"."""
    having = [record for record in records if field in record]
    pairs = [(a, b) for a, b in itertools.pairwise(having) if b[counter] > a[counter]]
    slopes = [(b[field].seconds - a[field].seconds) / (b[counter] - a[counter]) for a, b in pairs]
    if not slopes or sum(slope >= 0 for slope in slopes) < 0.85 * len(slopes) or max(slopes) <= 0:
        return False
    last = pairs[-1][1]
    in_step = sum(slopes) / len(slopes) * last[counter] / (last[field].seconds or math.inf) > 0.2 or median(slopes) > 0
    grown = max(each[field].seconds for each in having) / (having[0][field].seconds or 1e-9)
    if not (in_step and (grown > 1.5 or len(slopes) >= (2 if field == "_total_s" else 8))):
        return False
    for record in having:
        record["_time"] = record[field]
    return True


def _from_times(track: Track, records: list[Fields], counter: str) -> bool:
    """False where the rates are to come from the clock."""
    if not any("_lap_s" in record for record in records) or _set_clock(records, "_lap_s", counter):
        field = "_lap_s" if any("_lap_s" in record for record in records) else "_total_s"
        if field == "_lap_s" or _set_clock(records, field, counter):
            first = next(record for record in records if field in record)
            if counter == "epoch" and first["epoch"] == 1:  # the clock began with it
                first["epoch_s"] = first[field].seconds
            _note_doubt(track, first)
            return False
    else:
        field = "_lap_s"
        _set_clock(records, "_total_s", counter)
    having = [record for record in records if field in record]
    if not having:
        return False
    gap = 1 if counter == "epoch" or track.sampled else clock.usual_gap(having)
    label, typical = having[0][f"{field}_label"], median(record[field].seconds for record in having)
    covered = gap if field == "_total_s" else 1
    timed = clock.windows(having, counter)
    if timed and 0 < typical < math.inf:
        in_one = median(each.seconds / each.work for each in timed)
        covered = min((1, gap), key=lambda steps: abs(math.log(typical / steps / in_one)))
        if not 0.5 < typical / covered / in_one < 1.5:  # it times something else, or in another unit
            return False
    else:
        _note_doubt(track, having[0])
        if gap > 1:
            readings = "one step", f"the {gap:g} steps since the line before"
            taken, other = readings[::-1] if covered > 1 else readings
            track.note(
                f"'{label}' is taken to be the time of {taken}. If it is that of {other}, the rates are {gap:g} times "
                f"too {'high' if covered > 1 else 'low'}; a ratio of two such logs holds either way."
            )
    for record in having:
        record[f"{counter}_s"] = record[field].seconds / covered
    return True


def _note_doubt(track: Track, record: Fields) -> None:
    if "_note" in record["_doubt"]:
        track.note(record["_doubt"]["_note"])


def _from_clock(track: Track, records: list[Fields], counter: str) -> None:
    timed = clock.windows(records, counter)
    if not timed and (rest := list(clock.intervals(records, counter))):
        whole = rest[-1]._replace(work=sum(each.work for each in rest), seconds=sum(each.seconds for each in rest))
        if len(rest) > 1 and whole.seconds >= _FEWEST_TICKS * whole.tick:
            timed = [whole]
            track.note(f"The log's clock is coarse, so the rate may be off by {whole.tick / whole.seconds:.0%}.")
    if track.format == "timestamps" and len(records) < 3:
        return
    for each in timed:
        each.record.update({f"{counter}_s": each.seconds / each.work, "_seconds": each.seconds})
    if timed:
        track.note(f"The log prints no rate, so it is worked out from the {counter}s and the time that passed.")
