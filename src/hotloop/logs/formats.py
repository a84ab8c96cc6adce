"""The formats. To add one, add an entry here and a sample to tests/logs/log_samples.py.

The sample is put through every kind of damage. In a rule, `#` is a number and `<step>` a counter:

    Format("mytool", ("Speed",), [Rule("Step <step>:", samples_per_s="Speed #")])
"""

from __future__ import annotations

import re

from hotloop.logs import generic, progress_bars, timed
from hotloop.logs.rules import Fields, Format, Kind, Rule, Statement, compiled, number
from hotloop.meter.output import VERSION

SUMMARY, VALUES, EVALUATION, CONTEXT = Kind.SUMMARY, Kind.VALUES, Kind.EVALUATION, Kind.CONTEXT

_SHARES = compiled(r'"shares": \{[^{}]{0,1000}\}|\s\d{1,4}%')
_WARM_UP = compiled(r'\(warm-up\)|"warmup": true')
_NEOX_SPEED = compiled(r"samples/sec: # \| \Z")
_MM_PLACE = compiled(r'"(epoch|iter|step)": #')
_ESTIMATED_LOSS = re.compile(r"step\s+([\d,]+):\s+train\s+loss")


def check_meter_version(version: float) -> None:
    if version > VERSION:
        raise ValueError("a newer hotloop wrote this log; upgrade hotloop to read it")


def _meter(statement: Statement) -> None:
    check_meter_version(statement.fields.pop("_version", VERSION))
    if _WARM_UP.search(statement.body, 0, 160):
        statement.fields["left_out"] = "warm-up"
    statement.body = _SHARES.sub("", statement.body)  # a phase may be called "loss"


def _first_batch(statement: Statement) -> None:
    """Where a line times one batch, the first of an epoch includes starting the data loader."""
    if statement.fields["step"] == 0:
        statement.fields.update(left_out="warm-up", _one_step=True)


def _nanogpt(statement: Statement) -> None:
    """An iteration's time includes the evaluation printed just before it."""
    if statement.fields["step"] in map(number, _ESTIMATED_LOSS.findall(statement.before)):
        statement.fields.update(left_out="evaluation", _one_step=True)
    _first_batch(statement)


def _detectron(statement: Statement) -> None:
    """`time` is the mean since the start, with four decimals."""
    if seconds := statement.fields.get("step_s"):
        statement.fields.update(_averages=("steps_per_s",), _rounding=5e-5 / seconds)


def _baselines(statement: Statement) -> None:
    """`fps` is the mean since the start. Both it and the seconds are rounded down."""
    fields = statement.fields
    if fields.get("samples_per_s") and "step" in fields:
        seconds = fields["step"] / (fields["samples_per_s"] + 0.5)
        by_rate, by_clock = (seconds, seconds / 2 / fields["samples_per_s"]), (fields.pop("_elapsed", 0) + 0.5, 0.5)
        timing = by_clock if by_rate[1] > 0.5 < by_clock[0] else by_rate
        fields["_since_start"] = "samples_per_s", fields["step"], *timing


def _last_batch(statement: Statement) -> None:
    if statement.fields["_batch"] < statement.fields["_last"]:
        statement.fields["_ignored"] = True


def _neox_speed(statement: Statement) -> None:
    if speed := _NEOX_SPEED.search(statement.before[-60:]):
        statement.fields["samples_per_s"] = number(speed[1])


def _not_on_test_data(statement: Statement) -> None:
    if "test" in statement.body.partition("|")[0]:
        statement.fields["_ignored"] = True


def _mm_json(statement: Statement) -> None:
    """The head is the learning rate, which mmengine gives only in training. MMCV names the mode instead."""
    if '"val"' in statement.before[-80:].rpartition("{")[2]:
        statement.fields["_ignored"] = True
    for name, value in _MM_PLACE.findall(statement.before.rpartition("{")[2] + statement.body.partition("}")[0]):
        statement.fields["epoch" if name == "epoch" else "step"] = number(value)


_METER_JSON = r'"hotloop_meter": <_version>, "kind": '
_METER_KEYS: Fields = {rate: f'"{rate}": #' for rate in ("samples_per_s", "tokens_per_s", "steps_per_s")}
_METER_UNITS: Fields = {"samples_per_s": "# samples/s", "tokens_per_s": "# tokens/s", "steps_per_s": "# updates/s"}
_SPEED: Fields = {
    "samples_per_s": "peed: # samples/s",
    "tokens_per_s": "sec # tokens/s",
    "steps_per_s": "sec # updates/s",
}
_FAIRSEQ: Fields = {
    "step": r'num_updates"? [:=]? "?#',
    "tokens_per_s": r'wps"? [:=]? "?#',
    "steps_per_s": r'ups"? [:=]? "?#',
}
_MM_TIME = r"time(?<![\w/]time): #"

FORMATS = [
    Format(
        "hotloop",
        ("meter]", "hotloop_meter"),
        [
            Rule(_METER_JSON + '"window", "epoch": <epoch>, "batch": <step>', read=_meter, **_METER_KEYS),
            Rule(_METER_JSON + '"epoch", "epoch": <epoch>', SUMMARY, read=_meter, epoch_s='"epoch_s": #'),
            Rule(_METER_JSON + '"evaluation"', EVALUATION),
            Rule(_METER_JSON + '"summary"', VALUES, read=_meter, ends_run=True),
            Rule(r"\[meter\] epoch <epoch> batch <step> [(:]", read=_meter, **_METER_UNITS),
            Rule(r"\[meter\] epoch <epoch> took", SUMMARY, read=_meter, epoch_s="took # s"),
            Rule(r"\[meter\] evaluation", EVALUATION),
            Rule(r"\[meter\] steady", VALUES, read=_meter, ends_run=True),
        ],
        rank=0,
    ),
    Format(
        "mxnet",
        ("Epoch[", "Iter[", "[Epoch", "u/sec=", "Updates/sec", "Validation-"),
        [
            Rule(r"Epoch ?\[<epoch>\],? Batch \[(?:[\d,]{1,15}-)?<step>\]", **_SPEED),
            Rule(r"Iter\[<epoch>\] Batch \[<step>\]", **_SPEED),
            Rule(r"\[Epoch <epoch>\]? \[?Batch <step>[\]/]", **_SPEED),
            Rule(r"E=<epoch> B=<step> s/", samples_per_s="s/sec=#", tokens_per_s="tok/sec=#", steps_per_s="u/sec=#"),
            Rule(r"Epoch\[<epoch>\] Time", SUMMARY, epoch_s="cost=#"),
            Rule(r"\[Epoch <epoch>\] (?:speed|time|Training cost)", SUMMARY, epoch_s="cost[:=] #", **_SPEED),
            Rule(r"\[Epoch <epoch>\] train=", SUMMARY, accuracy="train=#", val_accuracy="val=#", epoch_s="time: #"),
            Rule(
                r"Checkpoint \[\d{1,9}\] Updates=<step>", SUMMARY, series="checkpoint", once=True, steps_per_s="/sec=#"
            ),
            Rule(r"\] (?:Train-|training:)", VALUES),
            Rule(r"\] [Vv]alidation[-:]", EVALUATION),
        ],
        aliases=dict.fromkeys(("sockeye", "pdates/sec", "u/sec="), "sockeye"),
    ),
    Format(
        "singa",
        ("Starting", "Evaluation", "Throughput ="),
        [
            Rule("Starting Epoch <epoch>:", CONTEXT),
            Rule("Training loss =", VALUES),
            Rule("Evaluation accuracy =", epoch_s="Elapsed Time = # s"),
            Rule(r"Throughput =(?= [\d.,]{1,40} per second)", once=True, samples_per_s="= #"),
        ],
    ),
    Format(
        "fairseq",
        ("wps", "valid_"),
        [
            Rule(r'\{"epoch": <epoch>, "(?:update|loss)"', **_FAIRSEQ),
            Rule(r'\{"epoch": <epoch>, "train_', SUMMARY, **_FAIRSEQ),
            Rule(r'\{"epoch": \d{1,9}, "(?:valid|dev|test)', EVALUATION),
            Rule(r"epoch <epoch>(?::|\s \d{1,9} / \d{1,9} loss=)", **_FAIRSEQ),
            Rule(r"epoch <epoch> \| (?:train )?loss", SUMMARY, **_FAIRSEQ),
            Rule(r"epoch \d{1,9} \| valid on", EVALUATION),
        ],
    ),
    Format(
        "timm",
        ("Time:",),
        [
            Rule(r"Train: <epoch> \[ <step>/", read=_first_batch, samples_per_s="Time: #s, #/s"),
            Rule(r"Test(?: \(EMA\))?: \[ <_batch>/<_last>", EVALUATION, read=_last_batch),
        ],
    ),
    Format(
        "nanogpt",
        (": loss", "train loss"),
        [
            Rule("iter <step>(?: step \\d{1,12})?: loss", read=_nanogpt, step_ms="time:? # ms"),
            Rule(r"step \d{1,12}: train loss", VALUES),
        ],
    ),
    Format(
        "megatron",
        ("iteration",),
        [
            Rule(
                r"iteration <step>/ [\d,]{1,15} \|",
                read=_neox_speed,
                step_ms=r"per iteration \(ms\): #",
                step_s=r"per iteration \(s\): #",
                _batch="global batch size: #",
                _skipped="skipped iterations: #",
            ),
            Rule("validation (?:loss|results) at", EVALUATION, read=_not_on_test_data),
        ],
    ),
    Format(
        "torchtitan",
        ("tps:", "wps:"),
        [
            Rule(r"step(?<!validate\sstep): <step> loss:", tokens_per_s=r"[tw]ps(?<![a-z_].ps): #"),
            Rule(r"validate step:", EVALUATION),
        ],
    ),
    Format(
        "mmengine",
        ("data_time", "(val)"),
        [
            Rule(r"Epoch(?:\(train\))? \[<epoch>\] \[ <step>/", step_s=_MM_TIME),
            Rule(r"Iter(?:\(train\))? \[ <step>/", step_s=_MM_TIME),
            Rule(r'"lr":(?=[^{}]{1,200}"data_time")', read=_mm_json, step='"step": #', step_s='"time": #'),
            Rule(r"\((?:val|test)\) \[", EVALUATION),
        ],
    ),
    Format(
        "estimator",
        ("step/sec", ", step = "),
        [
            Rule(
                r"global_step/sec: [\d.,]{0,24}",
                spans=True,
                steps_per_s=r"\Aglobal_step/sec: #",
                step=r"loss = \S{1,30} step = #|step(?<!_step) = #, loss",
                loss=r"loss = #(?:, step| \()",
                samples_per_s=r"examples(?<!Average\sexamples)/sec: #",
            ),
            Rule(
                "Average examples/sec:", series="examples", samples_per_s=r"sec: [\d.,e+]{1,30} \(#\)", step="step = #"
            ),
            Rule(r"loss = [^\s,]{1,30}, step = <step>", VALUES),
            Rule(r"step(?<!_step) = <step>, loss =", VALUES),
            Rule(r"Saving dict for global step", EVALUATION),
        ],
    ),
    Format(
        "detectron2",
        ("total_loss",),
        [Rule(r"iter: <step> total_loss:(?=[^\n]{1,1400}data_time)", read=_detectron, step_s=_MM_TIME)],
    ),
    Format(
        "stable-baselines",
        (" fps ",),
        [
            Rule(
                r"fps \|(?<=\s\s\|)",
                read=_baselines,
                samples_per_s=r"\Afps \| # \|",
                step=r"total.timesteps \| # \|",
                _elapsed=r"time_elapsed \| # \|",
                loss=r"\| loss \| # \|",
            )
        ],
    ),
    Format(
        "espnet",
        ("epoch:train:",),  # its `iter_time` is the wait for data
        [Rule(r"<epoch>epoch:train:\d{1,9}-<step>batch:", step_s="train_time=#")],
    ),
    Format(
        "olmo",
        ("throughput/",),
        [
            Rule(
                r"\[(?:step|batch)=<step>/",
                samples_per_s="throughput/samples_per_sec: #",
                tokens_per_s=r"throughput/(?:device/tokens_per_second|device/TPS|tokens_per_sec)[:=] #",
                steps_per_s=r"throughput/(?:device/batches_per_second|device/BPS|batches_per_sec)[:=] #",
            )
        ],
        aliases={"Train throughput/": "composer"},
    ),
    progress_bars.KERAS,
    progress_bars.TQDM,
    generic.GENERIC,
    timed.LABELLED,
    timed.TIMESTAMPS,
]
