"""The warning about a busy machine."""

import os
import shlex
import subprocess
import sys
import time

import pytest
from command_line import call, python

import hotloop as hl
from hotloop.measure import load
from hotloop.measure.load import _core_seconds as real_core_seconds


def test_only_the_time_of_other_programs_counts(monkeypatch):
    cores, own = iter([(100, 1000), (107, 1010)]), iter([20, 24])
    monkeypatch.setattr(load, "_core_seconds", lambda: next(cores))
    monkeypatch.setattr(load, "_own_seconds", lambda: next(own))
    others = load.Load()
    assert (others.share, load.warnings(others.machine())) == (None, [])
    with others.watching():
        time.sleep(0.1)
    assert "other programs took 30% of the CPU" in load.warnings(others.machine())[0]
    assert load.warnings({"other_load": 0.05}) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_process_that_spins_on_our_core_is_seen(monkeypatch):
    monkeypatch.setattr(load, "_core_seconds", real_core_seconds)
    core, others = min(os.sched_getaffinity(0)), load.Load()
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {core})
    code = f"import os\nos.sched_setaffinity(0, [{core}])\nprint(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-S", "-c", code], stdout=subprocess.PIPE) as spinner:
        try:
            spinner.stdout.readline()
            others.pause()
        finally:
            spinner.kill()
    assert others.share > load.BUSY_SHARE


@pytest.fixture
def busy(monkeypatch):
    monkeypatch.setattr(load.Load, "share", 0.5)


@pytest.mark.parametrize(
    ("needs", "command", "options"),
    [
        ("numpy", "bench metrics", "--quick --metric mae --batch 16 --rival numpy"),
        ("torch", "bench train", "mlp --size 8 --epochs 2 --variant stock --device cpu --threads 1"),
        ("scipy", "compare", shlex.join(["--max-runs", "1", "--run", python("1"), "--run", python("2")])),
        ("numpy", "profile", shlex.join([sys.executable, "-c", "1"])),
    ],
    ids=["bench metrics", "bench train", "compare", "profile"],
)
def test_each_report_says_it(busy, capsys, tmp_path, needs, command, options):
    for module in (needs, "matplotlib"):
        pytest.importorskip(module)
    command, options, page = command.split(), shlex.split(options), tmp_path / "page.html"
    assert "Warning: The machine was busy" in call(capsys, *command, "--report", page, *options).out
    assert '</header>\n<p class="warning">The machine was busy' in page.read_text(encoding="utf-8")
    assert call(capsys, *command, "--json", *options).json["machine"]["other_load"] == 0.5


def test_a_sweep_says_it(busy):
    assert "The machine was busy" in str(hl.sweep(lambda size: size, [1], rounds=1))
