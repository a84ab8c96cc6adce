"""Builds hotloop offline, runs every check and benchmark that needs a GPU, and writes one JSON file.

    python benchmarks/gpu_check/run.py [--out gpu-check.json] [--stage NAME]... [--rehearse]

Exits 1 if a stage fails, 2 if the machine cannot run it, and 3 if nothing failed but a stage ran out of time.
A missed speed target is no failure.
"""

import argparse
import contextlib
import datetime
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import stages
from stages import HERE, ROOT

FORMAT_VERSION = 1
LIMIT_S = 570  # so that a machine which allows a command 10 minutes gives the file back
PROBE_S = 60
GRACE_S = 6  # between Ctrl-C, on which a stage writes what it has, and the kill
REHEARSAL_SLACK = 4  # a rehearsal has few cores, and no time limit to keep
REHEARSAL = "A rehearsal on the CPU at tiny sizes. It says nothing about a GPU."
CUT_SHORT = "timed out", "interrupted"
EXIT_STATUS = {"failed": 1, "unfinished": 3, "missed targets": 0, "passed": 0}  # the worst first


def environment(work, rehearse):
    """The fresh build, its own caches, and no setting that would force a route."""
    forcing = "HOTLOOP_BACKEND", "HOTLOOP_ISA", "TRITON_INTERPRET", "PYTEST_ADDOPTS"
    return {name: value for name, value in os.environ.items() if name not in forcing} | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(work / "site"), os.environ.get("PYTHONPATH")])),
        "TRITON_CACHE_DIR": str(work / "triton"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes most of the GPU
        **({"CUDA_VISIBLE_DEVICES": ""} if rehearse else {}),
    }


def execute(command, environ, out, log, seconds):
    """The exit status, or why it was stopped. It ends within `seconds`, and leaves nothing running."""
    with out.open("wb") as stdout, log.open("wb") as stderr:
        child = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
    grace = min(GRACE_S, seconds / 2)
    try:
        return child.wait(seconds - grace)
    except (subprocess.TimeoutExpired, KeyboardInterrupt) as reason:
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt, ProcessLookupError):
            os.killpg(child.pid, signal.SIGINT)
            child.wait(grace)
        return "interrupted" if isinstance(reason, KeyboardInterrupt) else "timed out"
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process can be stuck in the driver
            child.wait(0.5)


def run_stage(stage, environ, work, seconds):
    out, log, start = work / f"{stage.name}.out", work / f"{stage.name}.log", time.monotonic()
    status = execute([sys.executable, *map(str, stage.arguments)], environ | stage.environ, out, log, seconds)
    try:
        outcome, lines, figures = stage.read(out)
    except Exception as error:  # a stage that died can leave anything
        outcome, lines, figures = "failed", [f"It left no result ({type(error).__name__}: {error})."], None
    if isinstance(status, str):
        has_fault = status == "timed out" and figures is not None and stage.has_fault(figures)
        outcome = "failed" if has_fault else status
        lines = [*lines, f"It was stopped. To give it all the time, run again with --stage {stage.name}."]
    elif status:
        outcome, lines = "failed", [*lines, f"It exited with status {status}."]
    record = {"outcome": outcome, "seconds": round(time.monotonic() - start, 1), "summary": lines, "figures": figures}
    if outcome in ("failed", *CUT_SHORT):
        record["log"] = _end_of(log) + ([] if out.read_bytes().startswith(b"{") else _end_of(out))
    return record


def _end_of(path):
    return [line[:400] for line in path.read_text(errors="replace").splitlines()[-60:]]


def allowance(stages_left, seconds_left):
    """For the first of them. Time that is saved goes to all the rest, and no stage can take another's."""
    stage, *rest = stages_left
    share = stage.share_s / sum(each.share_s for each in stages_left)
    if stage.needed_by_all and rest:  # stopping it would lose them all
        share = max(share, 0.75)
    return share * max(seconds_left, 0)


def run_all(plan, document, path, environ, work, start, limit_s):
    records = {stage.name: {"name": stage.name, "outcome": "not run"} for stage in plan}
    document |= {"outcome": "unfinished", "seconds": 0, "stages": list(records.values())}
    write(document, path)
    for place, stage in enumerate(plan):
        record = records[stage.name]
        record |= run_stage(stage, environ, work, allowance(plan[place:], start + limit_s - time.monotonic()))
        document["seconds"] = round(time.monotonic() - start, 1)
        write(document, path)
        show(record)
        if record["outcome"] == "interrupted" or (stage.needed_by_all and record["outcome"] != "passed"):
            break
    outcomes = [records[stage.name]["outcome"] for stage in plan if stage.decides]
    outcomes = ["unfinished" if each in (*CUT_SHORT, "not run") else each for each in outcomes]
    document["outcome"] = next((each for each in EXIT_STATUS if each in outcomes), "passed")
    write(document, path)


def write(document, path):
    """Whole or not at all, so that a kill loses only the stage in progress."""
    draft = path.with_name(f"{path.name}.part")
    draft.write_text(json.dumps(document, indent=1) + "\n")
    draft.replace(path)


def show(record):
    print(f"{record['name']}: {record['outcome']} ({record['seconds']:.0f} s)")
    for line in [*record["summary"][:25], *record.get("log", [])[-12:]]:
        print(f"    {line[:200]}")
    sys.stdout.flush()


def stop(reason):
    print(f"gpu-check: {reason}", file=sys.stderr)
    sys.exit(2)


def probe(environ, work, rehearse):
    out, log = work / "probe.out", work / "probe.log"
    status = execute([sys.executable, HERE / "probe.py", *["--rehearse"] * rehearse], environ, out, log, PROBE_S)
    if status:
        stop(_end_of(log)[-1] if status == 1 else f"the search for a GPU did not finish ({status}).")
    return json.loads(out.read_text().splitlines()[-1])


def main():
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="where the JSON file goes")
    parser.add_argument("--rehearse", action="store_true", help=REHEARSAL)
    names = [stage.name for stage in stages.plan(Path(), False) if not stage.needed_by_all]
    parser.add_argument(
        "--stage", action="append", choices=names, help="only the build and this stage; may be repeated"
    )
    parser.add_argument("--seconds", type=float, help=f"the time for everything (default: {LIMIT_S})")
    options = parser.parse_args()
    path, rehearse = options.out.resolve(), options.rehearse
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        stop(f"cannot write {path}. Give --out a file in a folder that exists.")
    # A handler also undoes a shell's ignoring of Ctrl-C, which the stages would inherit.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpu-check-", ignore_cleanup_errors=True) as folder:
        work = Path(folder)
        environ = environment(work, rehearse)
        document = {
            "version": FORMAT_VERSION,
            "rehearsal": rehearse,
            "date": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            "cores": stages.cores(),
            **probe(environ, work, rehearse),
        }
        print(REHEARSAL if rehearse else document["gpu"]["name"], flush=True)
        plan = [
            each for each in stages.plan(work, rehearse) if each.needed_by_all or each.name in (options.stage or names)
        ]
        limit_s = options.seconds or LIMIT_S * (REHEARSAL_SLACK if rehearse else 1)
        run_all(plan, document, path, environ, work, start, limit_s)
    verdict = document["outcome"].replace("missed targets", "the checks passed, but speed targets were MISSED")
    print(f"gpu-check{' rehearsal' * rehearse}: {verdict} ({document['seconds']:.0f} s). See {path}")
    return EXIT_STATUS[document["outcome"]]


if __name__ == "__main__":
    sys.exit(main())
