"""Progress bars: Keras, and tqdm with the tools built on it. A log may show many bars, of which one is the training.

Lightning's tqdm bar prints an average since the epoch's start. Old versions of Keras call a sample a step, which shows
only in "Train on N samples".
"""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict

from hotloop.logs.clock import Moment
from hotloop.logs.rules import NUMBER, Fields, Format, Kind, Rule, Statement, compiled, number
from hotloop.logs.track import Track

_KERAS_COUNTER = compiled(
    r"(?<!Epoch\s)(?<![\d,])<step>/(?:<total>|Unknown) (?:\[[=>.]{1,60}\]|[^\w\s-]{5,90})? -? <seconds>\Z"
)
_KERAS_SECONDS = compiled(r"(?:-|\n) <seconds>\Z")
_KERAS_IN_AN_EPOCH = re.compile(r"(?:=>\.{1,9}\]\s+-\s+ETA:[^\[\]\n]*\d|Epoch\s\d+/\d+)\s*\Z")
_KERAS_TIME = re.compile(r"(\d{1,9}(?:,\d{3})?)(ms|s|[^\s\d]{1,2}s)/(step|sample|epoch)")

_TQDM_COUNTER = compiled(r"#([kMG]?)(?:/#([kMG]?)|/\?|\s?[a-z]{2,8}) \Z")
_WIDGET_COUNTER = re.compile(r"%\s+[\d.kMG]+/[\d.kMG]+\s*\Z")
_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9}
_TQDM_EPOCH = compiled(r"[Ee]poch:? \[?<epoch>")
_TQDM_RATE = re.compile(rf"\s({NUMBER})([kM]?)\s?([a-zA-Z]+)/([a-zA-Z]+)")
_TQDM_UNITS = dict.fromkeys(("it", "iter", "batch", "batche", "step", "update"), "steps_per_s")
_TQDM_UNITS |= dict.fromkeys(("img", "image", "sample"), "samples_per_s")
_TQDM_UNITS |= {"tok": "tokens_per_s", "token": "tokens_per_s", "epoch": "epoch_s"}
_ULTRALYTICS_BAR = compiled(
    r"(?<!\S)(\d{1,5})/\d{1,5}\s [\d.]{1,8}G\s[\s\d.ena+-]{1,120}: \d{1,3}% [^\w\s]{1,40} "
    r"(\d{1,9})/(\d{1,9})\s#(Ki|i|s)(?:t/s|/it)"
)
_NOT_TRAINING = re.compile(
    r"(?<![a-z])(?:e?val(?:id\w*|uat\w*)?|test\w*|sanity|predict\w*|infer\w*|(?:down|up)?load(?:ing)?|fetching|map"
    r"|filter|tokeniz\w*|generating|resolving|extracting|writing|saving|scanning|caching|finding|shards"
    r"|calculating|computing|preprocessing|dev|top5_acc(?=:))(?![a-z_])"
    r"(?!.{0,3}(?:loss|acc))"
)


def _keras_heading(statement: Statement) -> None:
    """TensorFlow 1.14 and 1.15 print "Epoch 1/N" again as each validation begins, before the epoch's last line."""
    if statement.fields["epoch"] == 1 and _KERAS_IN_AN_EPOCH.search(statement.before):
        statement.fields["_ignored"] = True


def _keras_bar(statement: Statement) -> None:
    fields, before = statement.fields, statement.before
    found = _KERAS_COUNTER.search(before, max(0, len(before) - 130)) or _KERAS_SECONDS.search(before[-16:])
    if not found:  # an older bar in mid-epoch, which shows only the time left
        statement.series = "unfinished"
        return
    counter = {name: number(value) for name, value in found.groupdict().items() if value}
    total = counter.get("total", 0)
    statement.series = total
    fields.update(_bar=True, _under_heading=True, _total=total, _complete=counter.get("step", total) >= total)
    if total:
        fields["step"] = min(counter["step"], total)
    if fields["_complete"]:
        fields["epoch_s"] = fields["_clock"] = counter["seconds"]
    for digits, scale, per in _KERAS_TIME.findall(statement.body):
        seconds = number(digits) * {"s": 1, "ms": 1e-3}.get(scale, 1e-6)
        if seconds and per == "epoch":
            fields["epoch_s"] = seconds
        elif seconds:
            fields.setdefault("steps_per_s" if per == "step" else "samples_per_s", 1 / seconds)
            fields.update(_digits=len(digits), _clock=seconds * fields.get("step", 1))


def _tidy_keras(tracks: list[Track]) -> None:
    for track in tracks:
        # `evaluate` and `predict` draw the same bar as `fit`, but under no heading.
        training = [each for each in track.records if "epoch" in each] or [
            each for each in track.records if "loss" in each and "_total" in each and "step" in each
        ]
        track.records = training
        validated = {each["_series"] for each in training if each.get("_validated")}
        with_loss = {each["_series"] for each in training if "loss" in each}
        _keep_longest_bar(track, validated or with_loss)
        if not track.sampled:  # in mid-epoch the bar repeats a running average
            track.records = [each for each in track.records if each["_complete"]] or track.records
        for record in track.records:
            if "steps_per_s" in record and record["_total"] == record.get("_samples"):
                record["samples_per_s"] = record.pop("steps_per_s")
        if any(record.get("steps_per_s", 0) > 5000 for record in track.records):
            track.notes.append("Keras before 2.4 counts samples as steps, so this is probably samples/s.")
        rounded = [record for record in track.records if record.get("_digits") == 1]
        if rounded and all(record.get("epoch_s", 0) >= 10 for record in rounded):
            track.finest = "epoch_s"
            track.notes.append("Keras printed the time of a step with one digit, so s/epoch is the better measure.")
        elif rounded:
            track.notes.append("Keras printed times with one digit, so small differences cannot show.")


def _tqdm_bar(statement: Statement) -> None:
    fields, before = statement.fields, statement.before
    statement.series = "other"
    counter, rate = _TQDM_COUNTER.search(before, max(0, len(before) - 30)), _TQDM_RATE.search(statement.body, 0, 60)
    label = _label(before)
    if _NOT_TRAINING.search(label.lower()):
        fields["_ignored"] = True
        return
    if not counter or not rate or not number(counter[1]) or not number(rate[1]):
        return
    inverse = rate[3] == "s"
    unit = _TQDM_UNITS.get(rate[4 if inverse else 3].lower().removesuffix("s"))
    if not unit or not (inverse or rate[4] == "s"):
        return
    printed = number(rate[1])
    step, total = (number(counter[at] or "0") * _SCALES.get(counter[at + 1], 1) for at in (1, 3))
    per_s = (1 / printed if inverse else printed) * _SCALES.get(rate[2], 1)
    clock = 0
    for part in re.findall(r"\d+", re.split("[<,]", statement.body[:20])[0]):
        clock = 60 * clock + int(part)
    statement.series = total
    fields.update({unit: 1 / per_s if unit == "epoch_s" else per_s}, step=step, _total=total)
    fields.update(_complete=step == total, _clock=max(clock, min(step / per_s, 1)))
    fields["_trains"] = "train" in label.lower() or "loss" in label.lower() + statement.body.partition("\n")[0]
    if unit == "steps_per_s" and not counter[2]:
        fields["_time"] = Moment(clock, 1)
    if epoch := _TQDM_EPOCH.search(label):
        fields["epoch"] = number(epoch["epoch"])
    else:
        fields["_bar"] = True
    seconds = step / per_s
    error = seconds * 0.005 / printed  # two decimals
    if clock - error <= seconds <= clock + 1 + error:  # the rate can be the average since the bar began
        fields["_since_start"] = (unit, step, seconds, error) if error < 0.5 else (unit, step, clock + 0.5, 0.5)


def _label(before: str) -> str:
    """The text in front of a tqdm bar, back to the line's start or the bar before it."""
    percent = before.rfind("%|", -260)
    if (unsized := before.rfind(": |", -260)) > percent:  # a bar that does not know its length
        percent = unsized + 1
    if widget := _WIDGET_COUNTER.search(before, max(0, len(before) - 40)):  # copied from a notebook: no bar is drawn
        percent = widget.start()
    end = percent if percent >= 0 and "]" not in before[percent:] else len(before)
    label = before[max(0, end - 60) : end].rpartition("\n")[2]
    label = re.split(r"(?:/s|/it|=\S{1,20})\]|\}", label)[-1]
    return label if ":" in label[-16:] else ""


def _ultralytics_bar(statement: Statement) -> None:
    """Its line starts with the epoch. That of the validation after it starts with the names of columns."""
    fields, line = statement.fields, statement.before.rpartition("\n")[2]
    bar = _ULTRALYTICS_BAR.search(line[-200:] + statement.body[:4])
    if not bar:
        fields["_ignored"] = True
        return
    epoch, step, total, figure = (number(each) for each in bar.groups()[:4])
    statement.series = total
    fields.update(epoch=epoch, step=step, _total=total, _complete=step == total, _trains=True)
    if 0 < figure < math.inf:
        fields["steps_per_s"] = figure * (1000 if bar[5] == "Ki" else 1) if bar[5] != "s" else 1 / figure
        fields["_clock"] = step / fields["steps_per_s"]


def _rich_bar(statement: Statement) -> None:
    statement.series = statement.fields["_total"]
    statement.fields["_clock"] = 1


def _trainer_log(statement: Statement) -> None:
    fields = statement.fields
    if "_done" in fields and "_runtime" in fields:  # newer releases print four digits
        fields["_since_start"] = "tokens_per_s", fields["_done"], fields["_runtime"], 5e-4 * fields["_runtime"]
    fields["_position"] = fields.pop("epoch", 0), fields.get("_done", 0)


def _tidy_tqdm(tracks: list[Track]) -> None:
    for track in tracks:
        _keep_longest_bar(track, inner=track.format == "tqdm")
        bars = [record for record in track.records if "_total" in record]
        if track.format != "lightning" or not all("_since_start" in record for record in bars):
            for record in bars:
                record.pop("_since_start", None)  # tqdm's own default is a moving average
        if not any("samples_per_s" in record for record in track.records):
            for record in bars:
                if "_batch" in record and "steps_per_s" in record:
                    record["samples_per_s"] = record["_batch"] * record["steps_per_s"]
        if len({record["_pass"] for record in bars if "_bar" in record}) > 1:
            track.notes.append(
                "The bar starts again: read as epochs or ranks of one run. Split the file for more runs."
            )
    # After training, the Trainer draws a bar with no label for `evaluate` and `predict`.
    for earlier, track in reversed(list(itertools.pairwise(tracks))):
        if not earlier.ended:
            continue
        totals = {record.get("_total") for record in earlier.records}
        only_bars = all("_total" in record for record in track.records)
        # A second training would have the same length, and would print a summary on reaching it.
        if (
            only_bars
            and all(each["_total"] not in totals or each["_complete"] for each in track.records[-1:])
            and "loss" not in track.final()
        ):
            track.records = []
        begins = track.records[0]["_offset"] if track.records else math.inf
        earlier.readings += [each for each in track.readings if each.start < begins and "loss" not in each.values]
        track.readings = [each for each in track.readings if each not in earlier.readings]


def _keep_longest_bar(track: Track, among: set[object] | None = None, inner: bool = False) -> None:
    """With `inner`, a bar over batches is preferred to the bar over epochs that encloses it."""
    passes: dict[object, dict[object, float]] = defaultdict(dict)
    for record in track.records:
        if "_total" in record and (not among or record["_series"] in among):
            passes[record["_series"]][record["_pass"], record.get("epoch")] = record.get("_clock", 0)
    if not passes:
        return
    seconds = {series: sum(clocks.values()) for series, clocks in passes.items()}
    best = max(seconds, key=seconds.__getitem__)
    if inner and len(passes[best]) == 1:
        enclosed = [each for each in passes if len(passes[each]) > 1 and seconds[each] > 0.6 * seconds[best]]
        best = max(enclosed, key=seconds.__getitem__, default=best)
    # An unnamed bar that ran longer than one with a loss, and no more often, is that of something else.
    training = {record["_series"] for record in track.records if record.get("_trains")}
    if inner and best not in training:
        alike = [each for each in passes if each in training and len(passes[each]) >= len(passes[best])]
        best = max(alike, key=seconds.__getitem__, default=best)
    track.records = [each for each in track.records if "_total" not in each or each["_series"] == best]
    track.readings = [each for each in track.readings if not isinstance(each.series, float) or each.series == best]


KERAS = Format(
    "keras",
    ("s/step", "s/sample", "s - ", "Train on", "Epoch 1/"),
    [
        Rule(r"Epoch <epoch>/\d", Kind.CONTEXT, read=_keras_heading),
        Rule(r"Train on <_samples> samples", Kind.CONTEXT, series="samples"),
        Rule(
            r"s(?<=\ds)(?=\s -\s [a-z\d]\w{0,40}[:/]|\s [\d,]{1,9}\S{1,3}/s[ta])",
            read=_keras_bar,
            _validated=r"val_\w{1,40}: #",
        ),
    ],
    tidy=_tidy_keras,
)

_TRAINER_RATES: Fields = {
    f"{unit}_per_s": f"train_{unit}_per_second'? [:=] '?#" for unit in ("samples", "tokens", "steps")
}

TQDM = Format(
    "tqdm",
    (
        "/s]",
        "/s,",
        "it/s",
        "s/it",
        "s/step",
        "s/batch",
        "s/epoch",
        "{'",
        "train metrics",
        "Running training",
        "Total train",
    ),
    [
        Rule(r"\[\d{1,4}:\d\d(?::\d\d)?(?=<|,\s)", read=_tqdm_bar),
        Rule(r"(?:it/s|s/it)(?<=[\dK]....)(?=\s\s?\d{1,4}[:.]\d)", read=_ultralytics_bar),
        Rule(
            r"Epoch <epoch>(?:/-?\d{1,9})? [^\w\s]{3,200} <step>/<_total> \d{1,4}:\d\d:\d\d",
            read=_rich_bar,
            steps_per_s="#it/s",
        ),
        Rule(
            r"\{'loss':",
            read=_trainer_log,
            tokens_per_s=_TRAINER_RATES["tokens_per_s"],
            epoch="'epoch': '?#",
            _done="'num_input_tokens_seen': '?#",
            _runtime="'train_runtime': '?#",
        ),
        Rule(r"\{'train_runtime'", Kind.SUMMARY, once=True, ends_run=True, **_TRAINER_RATES),
        Rule(r"train metrics \*", Kind.SUMMARY, once=True, ends_run=True, **_TRAINER_RATES),
        Rule(r"\{'eval_", Kind.EVALUATION),
        Rule(r"eval metrics \*", Kind.EVALUATION),
        Rule(r"Running training \*", Kind.VALUES, ends_run=True),
        Rule(r"Total train batch size \(", Kind.CONTEXT, _batch=r"\) = (\d{1,3}(?:,\d{3})+|\d{1,9})"),
    ],
    aliases={
        **dict.fromkeys(("'learning_rate'", "train_runtime", "Running training *"), "huggingface"),
        **dict.fromkeys(("v_num", "Sanity Check", "Validation DataLoader", "GPU available:", "• 0:"), "lightning"),
    },
    rank=3,
    tidy=_tidy_tqdm,
)
