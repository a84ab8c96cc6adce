"""What each stage runs, its share of the time, and how its result is read."""

import collections
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

MUST_PASS = "test_update_never_waits", "test_graph_"
BENCH_METRICS = "accuracy", "top5", "macro-f1", "cross-entropy", "perplexity+top1+top5", "mse"
BENCH_BATCHES, BENCH_OUTPUTS = (16, 128, 1024, 8192, 100_000), 100
BENCH_RIVALS = "read", "copy-numpy", "torch", "torchmetrics"
MLP_SIZES = 100, 1000, 10_000, 100_000
# torch takes cpu:0 wherever it takes cuda, so that a rehearsal goes through every placement.
_WITH_A_STAND_IN = """from hotloop.measure.sweep import devices
devices.present = lambda: ["cpu", "cpu:0"]
from hotloop.cli import main
main()"""


@dataclass(frozen=True)
class Stage:
    name: str
    share_s: float
    arguments: list  # of Python
    read: Callable = lambda out: ("passed", [], None)  # from its output to its outcome, some lines and its figures
    environ: dict = field(default_factory=dict)
    needed_by_all: bool = False
    decides: bool = True  # whether its failure is the check's
    has_fault: Callable = lambda figures: False  # for a stage that ran out of time: whether it had found one by then


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def workers():
    """Each is a process with its own context on the GPU."""
    return max(min(cores() - 2, 14), min(cores(), 2))


def plan(work, rehearse):
    """The property tests come last, since they compile some 500 kernels and can use all the time that is left."""
    flag = ["--rehearse"] * rehearse
    side_by_side = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "PASSIVE"}

    def failed(figures):  # xdist may call a worker crashed that the deadline has stopped
        return any("crashed while running" not in text for text in figures["failures"].values())

    def erred(figures):
        return any(each["error"] for each in figures)

    def trials(name, share_s, script, read):
        return Stage(name, share_s, [HERE / script, *flag], read, has_fault=erred)

    def tests(name, share_s, selection, **how):
        report = work / f"{name}.xml"
        arguments = ["-m", "pytest", *selection, f"--junitxml={report}", f"--basetemp={work / name}", "--tb=short"]
        arguments += ["-p", "no:cacheprovider", f"--numprocesses={workers()}", "--dist=worksteal"]
        return Stage(name, share_s, arguments, lambda _: read_tests(report, **how), side_by_side, has_fault=failed)

    profile = ["-m", "hotloop", "profile", "--json", "--seconds", 3, "--", sys.executable, HERE / "profiled.py", *flag]
    bench = ["-c", _WITH_A_STAND_IN, "bench"] if rehearse else ["-m", "hotloop", "bench"]
    metrics = [*bench, "metrics", "--quick", "--json", "--outputs", BENCH_OUTPUTS]
    metrics += _each("--metric", BENCH_METRICS) + _each("--rival", BENCH_RIVALS)
    metrics += _each("--batch", BENCH_BATCHES[:2] if rehearse else BENCH_BATCHES)
    mlp = [*bench, "train", "mlp", "--json", "--epochs", 10, "--tune-budget", 3]
    mlp += _each("--size", MLP_SIZES[:1] if rehearse else MLP_SIZES)
    jobs = {"CMAKE_BUILD_PARALLEL_LEVEL": str(cores())}
    files = [
        "tests/metrics/test_properties.py",
        *(["-k", "test_class_scores"] if rehearse else ["tests/backends/test_triton.py"]),
    ]
    return [
        Stage("build", 60, [HERE / "build.py", work / "site"], read_build, jobs, needed_by_all=True),
        Stage("precompile", 35, [HERE / "precompile.py", *flag], environ=side_by_side, decides=False),
        tests("gpu-tests", 60, ["-m", "gpu", "tests/backends/test_gpu.py"], must_pass=MUST_PASS, rehearse=rehearse),
        trials("targets", 45, "targets.py", partial(read_targets, rehearse=rehearse)),
        trials("tune", 35, "tuned.py", read_tuning),
        Stage("profile", 25, profile, partial(read_profile, rehearse=rehearse)),
        Stage("bench-metrics", 55, metrics, partial(read_metrics, rehearse=rehearse)),
        Stage("bench-mlp", 45, mlp, partial(read_mlp, rehearse=rehearse)),
        tests("triton-tests", 180, ["-m", "triton", *files]),
    ]


def _each(option, values):
    return [word for value in values for word in (option, value)]


def read_build(out):
    return "passed", [], json.loads(out.read_text())


def read_tests(report, must_pass=(), rehearse=False):
    """A skip is never a pass: some test must pass, and so must every test whose name starts as in `must_pass`."""
    ends, faults, skips = [], {}, collections.Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        if not (name := case.get("name")):  # it was running when the time ran out
            continue
        fault, skip = next((each for each in case if each.tag in ("failure", "error")), None), case.find("skipped")
        ends.append((name, "failed" if fault is not None else "passed" if skip is None else "skipped"))
        if fault is not None:
            faults[f"{case.get('classname')}::{name}"] = fault.get("message", ""), fault.text or ""
        elif skip is not None:
            skips[skip.get("message")] += 1
    counts = {end: sum(each == end for _, each in ends) for end in ("passed", "failed", "skipped")}
    groups = {prefix: {end for name, end in ends if name.startswith(prefix)} for prefix in must_pass}
    unproven = [prefix for prefix, found in groups.items() if found != {"passed"}]
    lines = [", ".join(f"{count} {end}" for end, count in counts.items())]
    lines += [
        f"Not shown: {prefix}*, which were {' and '.join(sorted(groups[prefix])) or 'not found'}."
        for prefix in unproven
    ]
    lines += [f"{name}: {' '.join(message.split())}" for name, (message, _) in list(faults.items())[:10]]
    if faults or not counts["passed"] or unproven:
        outcome = "skipped" if rehearse and not faults and all(groups.values()) else "failed"
    else:
        outcome = "passed"
    failures = {name: text[-3000:] for name, (_, text) in list(faults.items())[:200]}
    return outcome, lines, {**counts, "reasons_for_skips": dict(skips), "failures": failures}


def _trials_in(out):
    return [json.loads(line) for line in out.read_text().splitlines() if line.startswith("{") and line.endswith("}")]


def read_tuning(out):
    figures, lines = _trials_in(out), []
    for each in figures:
        kept = [name for name, verdict in each.get("rewrites", {}).items() if verdict == "kept"]
        found = (
            f"kept {', '.join(kept) or 'nothing'}, and the losses agree" if each.get("timed") else "nothing was timed"
        )
        lines.append(f"{each['trial']}: {each['error'] or found}")
    is_sound = figures and all(not each["error"] and each["timed"] for each in figures)
    return "passed" if is_sound else "failed", lines, figures


def read_profile(out, rehearse=False):
    """The host of profiled.py spends its time in `.item()`, so only the GPU's events can tell whose work that is."""
    document = json.loads(out.read_text())
    shares = document["shares"]
    forward, backward = shares.get("forward", 0), shares.get("backward", 0)
    checks = {
        "It saw no steps.": document["steps"] > 0,
        "Forward and backward have too little.": forward + backward > 0.7,
    }
    if not rehearse:
        checks["Backward has twice the products of forward, but less time."] = backward > forward
        checks["It did not time with CUDA events."] = any("CUDA events" in note for note in document["notes"])
        checks["It missed the wait at .item()."] = any(each["per_step"] > 0.5 for each in document["device_waits"])
    faults = [fault for fault, holds in checks.items() if not holds]
    lines = [f"{document['steps']} steps: " + ", ".join(f"{name} {each:.0%}" for name, each in shares.items() if each)]
    return "failed" if faults else "passed", faults + lines * (not rehearse), None if rehearse else document


def read_targets(out, rehearse=False):
    figures = _trials_in(out)
    faults = [f"{_name(each)}: {each['error']}" for each in figures if each["error"]]
    lines, judged = [], collections.defaultdict(list)
    for each in figures:
        if each["met"] is not None:
            judged[each["target"]].append(each)
    for target, trials in judged.items():
        missed = [each for each in trials if not each["met"]]
        low, high = (pick(trials, key=lambda each: each["figure"]) for pick in (min, max))
        verdict = f"MISSED in {len(missed)} of {len(trials)}" if missed else f"met in all {len(trials)}"
        span = " to ".join(f"{each['figure']:.3g} ({_name(each)})" for each in (low, high))
        lines += [f"{target}, {low['goal']}: {verdict}", f"  from {span}"]
    if rehearse:
        lines.append(f"{len(figures)} trials ran. None is judged.")
    missed_any = any(each["met"] is False for each in figures)
    return "failed" if faults or not figures else "missed targets" if missed_any else "passed", lines + faults, figures


def _name(trial):
    return f"{trial['metric']}, {trial['rows']:,} × {trial['outputs']:,} {trial['dtype']}"


def read_metrics(out, rehearse=False):
    document = json.loads(out.read_text())
    faults = [
        f"{each['metric']} at {each['batch']:,} on {each['device']}: {ours['status']} ({ours['detail']})"
        for each in document["results"]
        if (ours := each["timings"]["hotloop"])["status"] != "ok"
    ]
    if all(each["placement"] == "host/host" for each in document["results"]):
        faults.append("Nothing ran on a device.")
    wins = [
        f"{each['metric']} on {each['device']} beats copy-numpy from {each['from_batch']:,} rows"
        for each in document["crossovers"]
        if (each["placement"], each["baseline"]) == ("device/device", "copy-numpy") and each["from_batch"]
    ]
    return "failed" if faults else "passed", faults or wins * (not rehearse), None if rehearse else document


def read_mlp(out, rehearse=False):
    document = json.loads(out.read_text())
    faults = [
        f"{each['variant']} on {each['device']} at {each['size']:,}: {each['error']}"
        for each in document["results"]
        if each["error"]
    ]
    if not any(device["gpu"] for device in document["devices"]):
        faults.append("Nothing ran on a device.")
    return "failed" if faults else "passed", faults, None if rehearse else document
