"""Jobs that print no rate, run for hours, or have several ranks."""

import shlex
import sys

import pytest
from command_line import call, python

from hotloop.compare import explain, runs, variants
from hotloop.profiling import steps

pytest.importorskip("scipy")
pytestmark = pytest.mark.slow

# It writes when each of its steps ended, which is the truth to compare with.
TRAINING = """
import sys, time, torch
weight = torch.ones(1, requires_grad=True)
optimizer, ends = torch.optim.SGD([weight], lr=0.01), []
try:
    for step in range(1, int(sys.argv[2]) + 1):
        time.sleep(0.5 * (step == 1) + 0.01 + 0.04 * (step % 4 == 0))
        weight.sum().backward()
        optimizer.step()
        ends.append(time.monotonic())
finally:
    print(*ends, file=open(sys.argv[1], "w"))
"""
FOR_HOURS = "import time\nwhile True: time.sleep(0.05); print('{} samples/sec')"


def run(command, **options):
    return runs.Runner(counter=steps, **options)(variants.prepare("job", command))


@pytest.mark.parametrize(("count", "seconds"), [(80, None), (10**9, 1.5)])
def test_a_job_without_a_rate_is_measured_by_its_steps_and_can_be_ended_cleanly(tmp_path, count, seconds):
    pytest.importorskip("torch")
    found = run([sys.executable, "-c", TRAINING, str(tmp_path / "ends"), str(count)], seconds=seconds)
    ends = [float(each) for each in (tmp_path / "ends").read_text().split()]
    assert found.error is None
    assert found.counted_steps == len(ends) + bool(seconds)  # the step that is stopped writes nothing
    overall = [(len(ends) - at - 1) / (ends[-1] - ends[at]) for at in range(1, len(ends) // 2 + 2)]
    assert 0.8 * min(overall) < found.values["steps_per_s"] < 1.2 * max(overall)
    assert found.steady["steps_per_s"] > found.values["steps_per_s"]


def test_a_job_that_prints_rates_for_hours_is_ended(capsys):
    commands = [word for rate in (100, 50) for word in ("--run", python(FOR_HOURS.format(rate)))]
    done = call(capsys, "compare", *commands, "--seconds", 0.5, "--max-runs", 1, "--warmup", 0, "--json")
    assert (done.json["comparisons"][0]["speed_ratio"], done.json["seconds"]) == (pytest.approx(0.5), 0.5)
    assert all(each["wall_s"] > 0.5 and each["peak_memory_bytes"] for each in done.json["variants"])


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("print('9 samples/sec'); raise SystemExit(1)", "exited with status 1"),
        ("print('9 samples/sec')", "before --seconds were up"),
    ],
)
def test_a_job_that_ends_sooner_is_a_failure(code, said):
    assert said in run(shlex.split(python(code)), seconds=500).error


def test_a_job_that_neither_steps_nor_prints_is_given_up(monkeypatch):
    monkeypatch.setattr(runs, "_LONGEST_START_S", 0)
    assert "printed no rate" in run(["sleep", "999"], seconds=0.02).error


@pytest.mark.parametrize(("left", "rate"), [("00:30", 100), ("9:00:00", 7)])
def test_a_bar_that_will_soon_be_full_does_not_start_the_seconds(left, rate):
    preparing = f"for n in range(1, 20): time.sleep(0.05); print(f' 1%|#| {{n}}/999 [00:00<{left}, 7.00it/s]')"
    job = f"import itertools, time\n{preparing}\n" + (
        "for n in itertools.count(1): time.sleep(0.05); print(f'step {n} 100 steps/sec')"
        if rate == 100
        else preparing.replace("1, 20", "20, 999")
    )
    assert run(shlex.split(python(job)), seconds=0.1).values["steps_per_s"] == rate


def test_under_seconds_the_profiles_are_of_equal_work(tmp_path):
    job = "import sys, time\ndef step(): time.sleep(1 / int(sys.argv[1]))\nwhile 1: step(); print(sys.argv[1], 'img/s')"
    (tmp_path / "job.py").write_text(job)
    given = []

    def execute(variant):
        given.append((variant.name, variant.share_of_seconds))
        return runs.Runner(seconds=0.1, counter=steps)(variant)

    sides = [variants.prepare(rate, [sys.executable, str(tmp_path / "job.py"), rate]) for rate in ("80", "20")]
    (found,) = explain.explain(sides, execute, lambda *_: None, "samples_per_s")
    assert (found["reason"], given[:4]) == (None, [("80", 1), ("20", 1), ("80", 0.25), ("20", 1)])


def test_scaling_out_under_torchrun_is_not_called_slower(capsys, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "job.py").write_text("import os\nprint(f'{120 - 20 * int(os.environ[\"WORLD_SIZE\"])} samples/sec')")
    launcher = f"{sys.executable} -m torch.distributed.run --master-addr 127.0.0.1 --standalone --nproc-per-node"
    commands = [word for ranks in "12" for word in ("--run", f"{launcher} {ranks} {tmp_path}/job.py")]
    done = call(capsys, "compare", *commands, "--max-runs", 1, "--warmup", 0, "--rates-of", "rank", "--json")
    assert [(each["ranks"], each["median"]) for each in done.json["variants"]] == [(1, 100), (2, 160)]
