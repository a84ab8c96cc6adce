"""The runner of gpu-check. `run.py --rehearse` tries its real stages, which CI has no time for."""

import importlib
import json
import os
import subprocess
import sys
import time

import pytest
from places import ROOT

FOLDER = ROOT / "benchmarks" / "gpu_check"
CARD = """from types import SimpleNamespace as Has
card = Has(name="Old", major={major}, minor=5)
version, cuda = Has(hip={hip}), Has(is_available=lambda: True, get_device_properties=lambda index: card)"""


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module
    for script in FOLDER.glob("*.py"):
        sys.modules.pop(script.stem, None)


@pytest.fixture
def run_all(load, tmp_path):
    run = load("run")

    def run_all(*plan):
        limit_s = sum(stage.share_s for stage in plan)
        run.run_all(plan, {}, tmp_path / "out.json", dict(os.environ), tmp_path, time.monotonic(), limit_s)
        document = json.loads((tmp_path / "out.json").read_text())
        return document["outcome"], {stage["name"]: stage for stage in document["stages"]}

    return run_all


@pytest.fixture
def stage(load):
    return lambda name, code="", share_s=60, **how: load("stages").Stage(name, share_s, ["-S", "-c", code], **how)


def echo(out):
    return "passed", [], out.read_text()


def test_a_stage_that_fails_or_hangs_loses_no_other(run_all, stage, tmp_path):
    outcome, stages = run_all(
        stage("deaf", "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(99)", share_s=0.4),
        stage("broken", "raise SystemExit('no luck')"),
        stage("mute", read=lambda out: json.loads(out.read_text())),
        stage("sound", f"print(open({str(tmp_path / 'out.json')!r}).read())", read=echo),
    )
    assert outcome == "failed"
    assert [each["outcome"] for each in stages.values()] == ["timed out", "failed", "failed", "passed"]
    assert stages["broken"]["log"] == ["no luck"]
    meanwhile = json.loads(stages["sound"]["figures"])
    assert (meanwhile["outcome"], meanwhile["stages"][1]) == ("unfinished", stages["broken"])


def test_a_slow_stage_fails_nothing_unless_it_had_found_a_fault(run_all, stage):
    slow = {"code": "import time; time.sleep(99)", "share_s": 0.2, "read": lambda out: ("failed", [], "so far")}
    outcome, stages = run_all(stage("slow", **slow), stage("next"))
    assert (outcome, [each["outcome"] for each in stages.values()]) == ("unfinished", ["timed out", "passed"])
    assert stages["slow"]["figures"] == "so far"
    assert "--stage slow" in stages["slow"]["summary"][-1]
    assert run_all(stage("slow", **slow, has_fault=bool), stage("next"))[0] == "failed"


def test_nothing_runs_after_a_failed_build(run_all, stage):
    outcome, stages = run_all(stage("build", "1 / 0", needed_by_all=True), stage("next"))
    assert (outcome, stages["next"]["outcome"]) == ("failed", "not run")


def test_a_missed_target_is_told_apart_from_a_failure(run_all, stage):
    missed = stage("targets", read=lambda out: ("missed targets", [], None))
    assert run_all(stage("precompile", "1 / 0", decides=False), missed)[0] == "missed targets"
    assert run_all(missed, stage("tests", "1 / 0"))[0] == "failed"
    assert run_all(stage("tests"))[0] == "passed"


def test_each_stage_has_its_share_even_if_all_before_it_hang_and_the_whole_takes_under_10_minutes(load, tmp_path):
    run, (build, *plan) = load("run"), load("stages").plan(tmp_path, False)
    assert run.allowance([build, *plan], run.LIMIT_S) > 4 * build.share_s
    left = run.LIMIT_S - 30 - build.share_s  # after the search for a GPU, and a build of the usual length
    for place, stage in enumerate(plan):
        seconds = run.allowance(plan[place:], left)
        assert seconds >= stage.share_s - 1e-9
        left -= seconds
    assert left == pytest.approx(0)
    assert run.LIMIT_S < 600


@pytest.mark.slow
def test_the_stages_import_only_what_the_probe_asks_for(load, tmp_path):
    """A machine with a GPU may have no network, and lack the rest of the test extra."""
    for name in "torch", "triton", "torchmetrics":
        pytest.importorskip(name)
    extras = "cv2 dask distributed fairlearn hotcoco jax jiwer keras mlxtend pycocotools pytrec_eval rapidfuzz"
    extras += " rouge_score sacrebleu seqeval skimage torcheval"
    plan = load("stages").plan(tmp_path, False)
    files = [each for stage in plan for each in stage.arguments if str(each).startswith("tests/")]
    code = f"""if True:
        import sys
        sys.modules.update(dict.fromkeys({extras.split()}))
        sys.path.insert(0, {str(FOLDER)!r})
        import precompile, tuned, hotloop.cli, pytest
        sys.exit(pytest.main(["--collect-only", "-p", "no:cacheprovider", *{files}]))
    """
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    assert all(file in done.stdout for file in files)


@pytest.mark.parametrize(
    ("graph", "other", "outcome", "rehearsed"),
    [
        ("", "<skipped message='needs two GPUs'/>", "passed", "passed"),
        ("<skipped/>", "", "failed", "skipped"),
        (None, "", "failed", "failed"),
        ("", "<failure message='wrong'/>", "failed", "failed"),
        ("", "<error message='collection failure'/>", "failed", "failed"),
    ],
)
def test_a_skipped_or_absent_check_is_no_pass(load, tmp_path, graph, other, outcome, rehearsed):
    stages, report = load("stages"), tmp_path / "report.xml"
    ends = {"test_update_never_waits[mae]": "", "test_graph_replays": graph, "test_other": other}
    cases = [f"<testcase name='{name}'>{end}</testcase>" for name, end in ends.items() if end is not None]
    report.write_text(f"<testsuite>{''.join(cases)}</testsuite>")
    assert [stages.read_tests(report, stages.MUST_PASS, each)[0] for each in (False, True)] == [outcome, rehearsed]


@pytest.mark.parametrize(
    ("torch", "words"),
    [
        ("raise ImportError('absent')", "needs torch with CUDA"),
        ("__version__ = '2'\nclass cuda: is_available = bool", "finds no CUDA GPU"),
        (CARD.format(major=7, hip=None), "Old has compute capability 7.5, and the kernels need"),
        (CARD.format(major=9, hip="'6.2'"), "Old runs on ROCm"),
    ],
)
def test_without_a_supported_gpu_it_stops_with_one_line(tmp_path, torch, words):
    (tmp_path / "torch.py").write_text(torch)
    environ = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, FOLDER / "run.py"], cwd=tmp_path, env=environ, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert words in done.stderr
    assert not (tmp_path / "gpu-check.json").exists()


def test_a_missing_or_old_build_tool_is_named(load):
    probe = load("probe")
    versions = dict.fromkeys(probe.NEEDED, "10.0.0+cu130") | {"nanobind": "2.4.0"}
    del versions["pytest-xdist"]
    assert list(probe.lacking(versions))[:2] == ["nanobind 2.5 or later (it has 2.4.0)", "pytest-xdist"]


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ({}, "passed"),
        ({"shares": {"forward": 0.01, "backward": 0.02, "metrics": 0.97}}, "failed"),  # the host's view
        ({"device_waits": []}, "failed"),
        ({"notes": []}, "failed"),
    ],
)
def test_a_profile_must_charge_the_gpus_work_to_its_phases(load, tmp_path, change, outcome):
    sound = {"steps": 9, "shares": {"forward": 0.35, "backward": 0.65}, "device_waits": [{"per_step": 1.0}]}
    (tmp_path / "out").write_text(json.dumps(sound | {"notes": ["The shares are timed with CUDA events."]} | change))
    assert load("stages").read_profile(tmp_path / "out")[0] == outcome


@pytest.mark.parametrize(
    ("trial", "outcome"),
    [
        ({"error": None, "timed": True, "rewrites": {"zero rows": "kept"}}, "passed"),
        ({"error": None, "timed": False, "rewrites": {}}, "failed"),
        ({"error": "the losses differ"}, "failed"),
    ],
)
def test_tuning_must_time_a_step_and_keep_the_losses(load, tmp_path, trial, outcome):
    (tmp_path / "out").write_text(json.dumps({"trial": "exact", **trial}))
    assert load("stages").read_tuning(tmp_path / "out")[0] == outcome


@pytest.fixture
def targets(load):
    pytest.importorskip("torch")
    pytest.importorskip("torchmetrics")
    return load("targets")


def test_each_target_is_measured_and_judged(load, targets, monkeypatch, tmp_path):
    costs = {"hotloop_s": 1.3, "reduction_s": 1.0, "torchmetrics_s": 6.5}
    monkeypatch.setattr(
        targets, "race", lambda jobs, **_: {name: (job(), costs[name])[1] for name, job in jobs.items()}
    )
    monkeypatch.setattr(targets, "turn", lambda job, calls: 20e-6 * calls)
    trials = [targets.Trial(target, targets.LANGUAGE_SET, 300, 50, "bfloat16") for target in targets.GOALS]
    (tmp_path / "out").write_text("\n".join(json.dumps(targets.judge(trial, "cpu:0")) for trial in trials))
    outcome, lines, figures = load("stages").read_targets(tmp_path / "out")
    assert [each["figure"] for each in figures] == pytest.approx([1.3, 20, 5])
    assert (outcome, [each["met"] for each in figures]) == ("missed targets", [False, True, True])
    assert lines[0] == "bandwidth, at most 1.25× a plain reduction: MISSED in 1 of 1"
    assert targets.judge(trials[0], "cpu")["figure"] is None


def test_a_wrong_value_has_no_figure(load, targets, monkeypatch, tmp_path):
    monkeypatch.setitem(targets.CASES, "mse", targets.CASES["mse"]._replace(make=targets.CASES["mae"].make))
    (tmp_path / "out").write_text(json.dumps(targets.judge(targets.Trial("bandwidth", "mse", 64, 1), "cpu:0")))
    outcome, lines, (trial,) = load("stages").read_targets(tmp_path / "out")
    assert (outcome, trial["figure"], "hotloop gave" in lines[0]) == ("failed", None, True)


def test_bandwidth_is_judged_on_a_gigabyte_or_more(targets):
    trials = [trial for trial in targets.trials(False) if trial.target == "bandwidth"]
    assert min(trial.rows * trial.outputs * getattr(targets.torch, trial.dtype).itemsize for trial in trials) >= 2**30
