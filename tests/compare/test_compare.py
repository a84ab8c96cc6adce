"""`hotloop compare` on real processes."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from command_line import call, python
from results import keys, stored
from wheels import build_toy

from hotloop.compare.child import small_parent

pytest.importorskip("scipy")
pytestmark = pytest.mark.slow
ONCE = "--max-runs", "1", "--warmup", "0"


def printing(rate):
    return python(f"print('{rate} samples/sec')")


def compare(capsys, first, second, *options):
    return call(capsys, "compare", "--run", first, "--run", second, *options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return not state or state.startswith("Z")


@pytest.mark.parametrize(
    ("rate", "runs", "verdict", "status"),
    [(50, 9, "slower", 1), (200, 3, "faster", 0), (100, 3, "same", 0), (50, 1, "inconclusive", 3)],
)
def test_the_verdict_sets_the_exit_status(capsys, rate, runs, verdict, status):
    on_stderr = python(f"import sys; print('Speed: {rate}.00 samples/sec', file=sys.stderr)")
    done = compare(capsys, printing(100), on_stderr, "--max-runs", runs, "--json", "--name", "a", "--name", "b")
    (found,) = done.json["comparisons"]
    assert (done.status, found["baseline"], found["candidate"], found["verdict"]) == (status, "a", "b", verdict)
    assert (found["speed_ratio"], found["runs"]) == (pytest.approx(rate / 100), min(runs, 4))
    assert done.json["metric"] == "samples_per_s"


def test_an_inconclusive_verdict_may_pass_and_a_slower_one_may_not(capsys):
    for runs, status in (1, 0), (3, 1):
        assert (
            compare(capsys, printing(100), printing(50), "--max-runs", runs, "--inconclusive", "pass").status == status
        )


def test_a_job_that_stalls_on_every_fourth_step_is_slower(capsys):
    code = "import sys\nfor n in range(1, 41): print('step', n, 100 if n % 4 else sys.argv[1], 'samples/sec')"
    done = compare(capsys, python(code, 100), python(code, 20), "--max-runs", 3, "--json")
    (found,) = done.json["comparisons"]
    assert (done.status, found["speed_ratio"], found["steady_ratio"]) == (1, pytest.approx(0.5), 1)
    assert [(each["median"], each["steady"]) for each in done.json["variants"]] == [(100, 100), (50, 100)]


def test_part_of_a_number_is_not_read_in_silence(capsys):
    done = compare(capsys, "echo v=1,000.0", "echo v=1,500.0", *ONCE, "--json", "--pattern", r"v=([\d.]+)")
    assert done.json["comparisons"][0]["speed_ratio"] == pytest.approx(1.5)
    assert "only part of a number" in done.json["warnings"][0]


def test_the_json_keeps_every_key_of_version_1(capsys):
    result = compare(capsys, printing(100), printing(50), *ONCE, "--json").json
    assert (result["version"], keys(stored("compare-v1")) - keys(result)) == (1, set())


def test_wall_time_is_measured_on_request_or_without_a_rate(capsys):
    done = compare(capsys, "true", "sleep 0.3", *ONCE, "--json")
    assert (done.json["metric"], done.json["variants"][1]["median"] >= 0.3) == ("wall_s", True)
    assert (
        "Measured wall time, which includes start-up"
        in compare(capsys, printing(1), printing(2), *ONCE, "--metric", "wall").out
    )


def test_a_pattern_finds_the_rate_and_quality_is_compared(capsys):
    commands = [python(f"print('pace={pace}'); print('val_loss: {loss}')") for pace, loss in ((10, 0.5), (30, 0.9))]
    result = compare(capsys, *commands, *ONCE, "--json", "--pattern", r"pace=(\d+)").json
    assert result["comparisons"][0]["speed_ratio"] == pytest.approx(3)
    assert "the final val_loss is 0.9" in result["warnings"][0]


def test_arguments_meet_no_shell_and_tmp_is_fresh(capsys, tmp_path):
    code = (
        "import os, sys; folder = sys.argv[2][6:]; os.mkdir(folder + '/out');"
        "print(folder, sys.argv[3:], os.environ['MODE'], file=open(sys.argv[1], 'a'))"
    )
    command = f"MODE=x {python(code, tmp_path / 'seen')} --out={{tmp}} $HOME * ; '{{a b}}'"
    done = compare(capsys, command, command, "--max-runs", 1)
    folders, rest = zip(*(line.split(" ", 1) for line in (tmp_path / "seen").read_text().splitlines()), strict=True)
    assert set(rest) == {"['$HOME', '*', ';', '{a b}'] x"}
    assert len(set(folders)) == 4
    assert not any(map(os.path.exists, folders))
    assert "No shell is used" in done.out


def test_peak_memory_is_the_commands_own(capsys):
    ballast = np.ones(200_000_000, np.uint8)
    result = compare(capsys, "true", python("b'x' * 80_000_000"), *ONCE, "--json").json
    small, large = (each["peak_memory_bytes"] for each in result["variants"])
    assert small < 20e6 < 80e6 < large < 120e6 < ballast.nbytes


@pytest.mark.parametrize(
    ("ending", "said"), [("sys.exit(1)", "exited with status 1"), ("os.kill(os.getpid(), 9)", "killed by signal 9")]
)
def test_a_crash_shows_the_end_of_its_output_as_text(capsys, ending, said):
    output = "9999 samples/sec\n" * 99 + " \x1b]0;title\x07\x1b[2J[/red]:fire:"
    code = f"import os, sys; print({output!r}, flush=True); {ending}"
    done = compare(capsys, printing(1), python(code), "--name", "a", "--name", "b")
    assert done.status == 2
    assert "b failed" in done.out
    assert said in done.out
    assert done.out.rstrip().endswith(" [/red]:fire:")
    assert "\x1b" not in done.out
    assert done.out.count("\n") < 30


@pytest.mark.parametrize(("ending", "options"), [("wait", ("--timeout", "0.5")), ("exit", ())])
def test_no_descendant_outlives_a_run(capsys, tmp_path, ending, options):
    stubborn = f"""sh -c '(trap "" TERM; exec sleep 99) & echo $! > {tmp_path}/pid; echo started; {ending}'"""
    failure = compare(capsys, "true", stubborn, *ONCE, *options, "--json").json["variants"][1]["failure"]
    assert failure == ({"error": "timed out after 0.5 s", "output": "started"} if options else None)
    wait_until(lambda: has_ended(int((tmp_path / "pid").read_text())))


@pytest.mark.skipif(sys.platform != "linux", reason="they are found in /proc")
@pytest.mark.parametrize(("leave", "seconds"), [("process_group", 0), ("process_group", 99), ("session", 99)])
def test_a_child_in_a_group_or_session_of_its_own_is_ended_too(capsys, tmp_path, leave, seconds):
    code = (
        f"import subprocess, os, sys, time; leave = os.{'setsid' if leave == 'session' else 'setpgrp'};"
        "child = subprocess.Popen(['sleep', '99'], preexec_fn=leave);"
        f"print(child.pid, file=open(sys.argv[1], 'w'), flush=True); time.sleep({seconds})"
    )
    compare(capsys, "true", python(code, tmp_path / "pid"), *ONCE, "--timeout", 1)
    wait_until(lambda: has_ended(int((tmp_path / "pid").read_text())))


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_a_reader_that_leaves_changes_neither_the_status_nor_the_report(capsys, tmp_path, options):
    pytest.importorskip("matplotlib")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as unread, contextlib.redirect_stdout(unread):
        done = compare(capsys, "true", "true", *ONCE, "--report", tmp_path / "r.html", *options)
    assert (done.status, done.err, (tmp_path / "r.html").exists()) == (3, "", True)


def test_a_closed_terminal_leaves_the_report(tmp_path):
    pytest.importorskip("matplotlib")
    hangs_later = "sh -c 'if [ -e once ]; then touch twice; exec sleep 99; fi; touch once'"
    arguments = "compare", "--run", "true", "--run", hangs_later, "--warmup", "0", "--report", "r.html"
    window, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "hotloop", *arguments],
        cwd=tmp_path,
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as hotloop:
        os.close(terminal)
        wait_until((tmp_path / "twice").exists)
        os.close(window)
        hotloop.send_signal(signal.SIGHUP)
    assert (hotloop.returncode, "Each run" in (tmp_path / "r.html").read_text()) == (130, True)


def test_the_small_parent_imports_nothing_on_the_clock():
    spy = (
        "import os, sys; from small_parent import main; me = os.getpid();"
        "sys.addaudithook(lambda event, what: event == 'import' and os.getpid() != me and os.write(2, b'import'));"
        "main(1, ['true'])"
    )
    command = [sys.executable, "-S", "-B", "-c", spy]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=Path(small_parent.__file__).parent, start_new_session=True, **pipes) as child:
        assert (child.stderr.read(), child.stdout.read().split()[0]) == (b"", b"0")


@pytest.mark.parametrize("start", [b"BZh", b"\x1f\x8b", b"\xfd7zXZ"])
def test_output_that_starts_like_an_archive_is_still_read(capsys, start):
    binary = python(f"import os; os.write(1, {start!r} + bytes(range(256)) + b'\\n50 samples/sec\\n')")
    (found,) = compare(capsys, printing(100), binary, *ONCE, "--json").json["comparisons"]
    assert found["speed_ratio"] == pytest.approx(0.5)


def test_a_pattern_that_finds_nothing_does_not_fall_back_on_wall_time(capsys):
    arguments = "echo pace=3", "echo pace=4", *ONCE, "--pattern", r"speed=(\d+)"
    done = compare(capsys, *arguments)
    assert (done.status, "no rate that --pattern finds" in done.out) == (2, True)
    assert compare(capsys, *arguments, "--metric", "wall_s").status == 3


def test_a_crash_behind_a_pipe_is_pointed_out(capsys):
    hidden = shlex.join(["sh", "-c", f"{python('1 / 0')} | cat"])
    assert "printed a traceback" in compare(capsys, "true", hidden, *ONCE, "--json").json["warnings"][0]


def test_variables_are_shown_with_the_command_but_for_secrets(capsys):
    done = compare(capsys, "MAX_TOKENS=8 HF_TOKEN='s3 cret' true", "A='b c' true", *ONCE, "--json")
    assert [each["command"] for each in done.json["variants"]] == ["MAX_TOKENS=8 HF_TOKEN=**** true", "A='b c' true"]
    assert "cret" not in done.out


def test_the_cut_of_a_long_output_uncovers_no_password(capsys):
    crash = python("print('https://me:' + 's3' + 'cret@host/', 'x' * 3984); raise SystemExit(1)")
    output = compare(capsys, "true", crash, *ONCE, "--json").json["variants"][1]["failure"]["output"]
    assert ("@host/" in output, "cret" in output) == (True, False)


def test_packages_on_pythonpath_are_those_that_ran(capsys, tmp_path):
    for version in "12":
        zipfile.ZipFile(build_toy(tmp_path, version, 1)).extractall(tmp_path / version)
    commands = [f"PYTHONPATH={tmp_path / version} {python('import toy')}" for version in "12"]
    assert compare(capsys, *commands, *ONCE, "--json").json["package_differences"] == {"toy": ["1", "2"]}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_children_and_keeps_the_finished_runs(tmp_path, number):
    hangs_later = "sh -c 'echo >> count; if [ $(wc -l < count) = 4 ]; then echo $$ > p; mv p pid; exec sleep 99; fi'"
    with subprocess.Popen(
        [sys.executable, "-m", "hotloop", "compare", "--run", "true", "--run", hangs_later, "--json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
    ) as hotloop:
        wait_until((tmp_path / "pid").exists)
        hotloop.send_signal(number)
        out = hotloop.stdout.read()
    wait_until(lambda: has_ended(int((tmp_path / "pid").read_text())))
    if number != signal.SIGKILL:
        result = json.loads(out)
        assert (hotloop.returncode, result["stopped"], result["comparisons"][0]["runs"]) == (130, "interrupted", 2)


def test_explain_lists_the_function_that_grew(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pad, seconds in (("old", 0, 0), ("new", 3, 0.15)):
        source = f"import time\ndef steady(): time.sleep(0.02)\ndef load(): time.sleep({seconds})\nsteady(); load()"
        Path(f"{name}.py").write_text("\n" * pad + source)
    done = compare(capsys, f"{sys.executable} old.py", f"{sys.executable} new.py", *ONCE, "--explain", "--json")
    functions = done.json["explanations"][0]["functions"]
    (load,) = (each for each in functions[:4] if each["function"] == "load")
    assert (load["calls"], load["line"]) == ([1, 1], 6)
    assert load["total_s"][1] >= 0.15
    assert "left no profile" in compare(capsys, "true", "true", *ONCE, "--explain").out


def test_markdown_and_a_page_come_from_one_call(capsys, tmp_path):
    pytest.importorskip("matplotlib")
    names = "--name", "main", "--name", "a|b"
    done = compare(capsys, printing(100), printing(50), *names, "--markdown", "--report", tmp_path / "r.html")
    assert done.out.startswith("### Against main: a\\|b is slower by 50%\n")
    assert "| a\\|b | slower | 0.500 | 0.500 to 0.500 | 50.0 | 50.0 | 4 |" in done.out
    assert "<h1>Against main: a|b is slower by 50%</h1>" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("compare", "two or more --run"),
        ("compare --run true", "two or more --run"),
        ("compare --env a --env b", "one command after --"),
        ("compare --run true --run true -- true", "not both"),
        ("compare --run true --run no-such-program", "no-such-program"),
        ("compare --run true --run https://me:secret@host", "****@host"),
        ("compare --run true --run 'x", "closing quotation"),
        ("compare --run true --run A=1", "empty"),
        ("compare --run true --run true --name a", "one --name for each"),
        ("compare --run true --run true --threshold 5", "0.02"),
        ("compare --run true --run true --threshold nan", "0.02"),
        ("compare --run true --run true --timeout soon", "5m"),
        ("compare --run true --run true --metric speed", "wall_s"),
        ("compare --run true --run true --pattern (", "pattern"),
        ("compare --run true --run true --json --markdown", "one of"),
        ("compare --run true --run true --report no/such/folder.html", "no folder"),
        ("compare --run true --run true --report .", "cannot write"),
        ("compare --run true --run true --seconds 5 --metric wall_s", "another --metric"),
        ("compare --run true --run true --seconds 5 --timeout 5", "longer than --seconds"),
        ("compare --run true --run true --inconclusive maybe", "fail, pass"),
        ("compare --run true --run true --setup make", "--rev or --git"),
        ("compare --rev a --rev b", "one command after --"),
        ("bisect", "or --git"),
        ("bisect --git -- true", "--good"),
        ("bisect --git --good a", "after --"),
        ("bisect toy -- true", "--good"),
        ("bisect toy --good 1 --bad 2", "after --"),
        ("bisect toy --good 2 --bad 1 -- true", "earlier"),
        ("bisect toy --good new --bad 1 -- true", "no version"),
        ("bisect toy==1 --good 1 --bad 2 -- true", "no package name"),
    ],
)
def test_bad_use_is_one_line(capsys, arguments, said):
    done = call(capsys, *arguments.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert said in done.err


@pytest.mark.parametrize(("module", "options"), [("scipy.stats", ()), ("matplotlib", ("--report", "r.html"))])
def test_a_missing_extra_is_named_before_anything_runs(capsys, monkeypatch, tmp_path, module, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    done = compare(capsys, "touch ran", "true", *options)
    assert (done.status, "[measure]" in done.err, os.listdir()) == (2, True, [])
