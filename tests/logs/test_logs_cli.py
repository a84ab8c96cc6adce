"""hotloop logs, as a user runs it."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from log_samples import SAMPLES
from places import SHARED

from hotloop import cli

PUBLIC_LOGS = SHARED / "logs"


@pytest.fixture
def logs(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder with a.log and b.log, where b is at 0.8 of a's speed."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["hotloop", "logs", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        assert (ended.value.code or 0) == status, err
        return err if status else json.loads(out) if "--json" in arguments else out

    monkeypatch.chdir(tmp_path)
    write("a.log", 1)
    write("b.log", 0.8)
    return run


def write(name, speed, sample="sockeye 3"):
    Path(name).write_text(SAMPLES[sample].text(speed), encoding="utf-8")


def test_one_log_has_records_and_a_steady_rate_and_no_comparison(logs):
    document = logs("a.log", "--json")
    (run,) = document["runs"]
    assert (run["source"], run["format"], run["steady"]["samples_per_s"]) == ("a.log", "sockeye", 1250)
    rates = {"samples_per_s": 312.5, "tokens_per_s": 6250, "steps_per_s": 3.12}
    assert run["records"][0] == {"epoch": 0, "step": 100, **rates, "perplexity": 2.5, "left_out": "warm-up"}
    assert "comparisons" not in document


def test_one_run_a_side_gets_a_ratio_and_the_reason_for_no_interval_without_the_extra(logs, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.stats", None)
    (comparison,) = logs("a.log", "b.log", "--json")["comparisons"]
    assert comparison["speed_ratio"] == pytest.approx(0.8)
    assert (comparison["interval"], comparison["verdict"]) == (None, "inconclusive")
    out = logs("a.log", "b.log")
    assert "b.log is 20% below a.log in median samples/s" in out
    assert "not independent samples" in out


def test_an_interval_that_rests_on_runs_in_one_file_says_so(logs):
    pytest.importorskip("scipy")
    Path("both.log").write_text("".join(SAMPLES["sockeye 3"].text(speed) for speed in (1, 1.02)), encoding="utf-8")
    notes = logs("old=both.log", "new=a.log", "new=b.log", "--json")["notes"]
    assert [note.partition(" runs.")[0] for note in notes if "too narrow" in note] == ["both.log counts as 2"]


def test_stalls_show_in_overall_and_decide_the_comparison(logs):
    pytest.importorskip("matplotlib")
    for name, stalled in ("a.log", 100), ("b.log", 20):
        Path(name).write_text("".join(f"step {n} {100 if n % 4 else stalled} samples/s\n" for n in range(1, 41)))
    document = logs("a.log", "b.log", "--json", "--report", "out.html")
    assert [(run["steady"], run["overall"]) for run in document["runs"]][1] == (
        {"samples_per_s": 100},
        {"samples_per_s": pytest.approx(50)},
    )
    assert [len(run["notes"]) for run in document["runs"]] == [0, 1]
    assert (document["comparisons"][0]["speed_ratio"], document["comparisons"][0]["basis"]) == (
        pytest.approx(0.5),
        "overall",
    )
    assert "50% below a.log in overall samples/s (0.500×). The steady rates, which leave" in logs("a.log", "b.log")
    plot = Path("out.html").read_text().split("<svg")[2]
    assert (plot.count("stroke-dasharray"), plot.count('stroke-width: 1.4"/>') >= 10) == (4, True)


def test_a_longer_epoch_is_slower(logs):
    write("a.log", 1, "singa")
    write("b.log", 0.5, "singa")
    assert logs("a.log", "b.log", "--json")["comparisons"][0]["speed_ratio"] == pytest.approx(0.5)


def test_runs_under_a_label_get_welchs_interval_on_the_log_scale(logs):
    stats, np = pytest.importorskip("scipy.stats"), pytest.importorskip("numpy")
    speeds = {"old": [1, 1.02, 0.96], "new": [0.8, 0.84, 0.82]}
    for label, each in speeds.items():
        for at, speed in enumerate(each):
            write(f"{label}-{at}.log", speed)
    (comparison,) = logs("old=old-*.log", "new=new-0.log", "new=new-[12].log", "--json")["comparisons"]
    expected = stats.ttest_ind(np.log(speeds["new"]), np.log(speeds["old"]), equal_var=False).confidence_interval()
    assert comparison["interval"] == pytest.approx(np.exp(expected))
    assert (comparison["baseline"], comparison["candidate"], comparison["verdict"]) == ("old", "new", "slower")


def test_copies_of_a_run_earn_no_interval(logs):
    document = logs("old=a.log", "old=a.log", "new=b.log", "new=b.log", "--json")
    assert document["comparisons"][0]["interval"] is None
    assert "counts once" in document["notes"][0]


def test_runs_without_a_shared_unit_are_listed_but_not_compared(logs):
    write("b.log", 1, "singa")
    assert logs("a.log", "b.log", "--json")["comparisons"][0]["speed_ratio"] is None
    assert "cannot be compared" in logs("a.log", "b.log")


def test_a_file_whose_name_looks_like_a_label_is_a_file(logs):
    write("lr=0.1.log", 1)
    assert logs("lr=0.1.log", "--json")["runs"][0]["source"] == "lr=0.1.log"


def test_a_nan_loss_is_null(logs):
    Path("a.log").write_text("iter 1: loss nan, time 9.00ms\n")
    (run,) = logs("a.log", "--json")["runs"]
    assert run["final"] == {"loss": None} == {"loss": run["records"][0]["loss"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["empty.log"], "no speeds in empty.log. If it has some, show where with a regular expression: --pattern"),
        (["a.log", "--pattern", r"rate (\d+)"], "--pattern matched no positive number"),
        (["a.log", "--pattern", "("], "not a regular expression"),
        (["a.log", "--pattern", "speed"], "needs one group"),
        (["a.log", "--pattern", r"(?P<speed>\d+)"], "must be one of samples_per_s"),
        (["a.log", "--format", "caffe"], "not one of"),
        (["a.log", "--format", "timm"], "no timm speeds"),
        (["a.log", "--threshold", "5"], "a fraction"),
        (["old=gone.log"], "there is no file gone.log"),
        (["."], "is a folder"),
        (["bad.gz"], "cannot read bad.gz"),
    ],
)
def test_bad_use_is_one_line(logs, arguments, message):
    Path("empty.log").touch()
    Path("bad.gz").write_bytes(gzip.compress(b"")[:10] + b"\xff" * 50)
    (line,) = logs(*arguments, status=2).splitlines()
    assert message in line


def test_the_report_leads_with_the_verdict_and_keeps_names_as_text(logs):
    pytest.importorskip("matplotlib")
    name = "<script>[red]\x1b[31m$x$.log"
    write(name, 0.5)
    out = logs("a.log", "b.log", name, "--report", "out.html")
    page = Path("out.html").read_text()
    assert "<script>[red]$x$.log is 50% below" in out
    assert "<h1>&lt;script&gt;[red]$x$.log is 50% below a.log" in page
    assert (page.count("<svg"), "<script" in page, "\x1b" in page + out) == (3, False, False)


def test_the_report_does_not_overwrite_a_log(logs):
    pytest.importorskip("matplotlib")
    assert "would overwrite a.log" in logs("--report", "a.log", "b.log", status=2)
    assert Path("a.log").read_text() == SAMPLES["sockeye 3"].text()


@pytest.mark.slow
def test_a_compressed_log_can_be_piped_in():
    data = gzip.compress(SAMPLES["timm"].text().encode())
    done = subprocess.run([sys.executable, "-m", "hotloop", "logs", "-", "--json"], input=data, capture_output=True)
    assert json.loads(done.stdout)["runs"][0]["steady"] == {"samples_per_s": 1250}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("a.log >/dev/full", 2, "No space left"),
        ("a.log --json >/dev/full", 2, "No space left"),
        ("a.log >/dev/full 2>&1", 2, ""),
        ("- <&-", 2, "standard input is closed"),
        ("a.log >&- 2>&-", 0, ""),
    ],
)
def test_a_full_or_closed_stream_is_no_traceback(logs, ending, status, said):
    done = subprocess.run(
        ["sh", "-c", f'"$0" -m hotloop logs {ending}', sys.executable], capture_output=True, text=True
    )
    assert (done.returncode, said in done.stderr, done.stderr.count("\n")) == (status, True, int(bool(said)))


@pytest.mark.skipif(not PUBLIC_LOGS.is_dir(), reason="needs ../shared/logs")
def test_the_logs_of_the_mxnet_slowdown(logs):
    comparisons = logs(*sorted(PUBLIC_LOGS.glob("mxnet-14563-*.log")), "--json")["comparisons"]
    assert [(round(100 - 100 * each["speed_ratio"]), each["interval"]) for each in comparisons] == [
        (39, None),
        (16, None),
    ]
