"""The meter, on a clock that the tests move."""

import json
import logging
import math
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from places import FIXTURES

import hotloop as hl

FIXTURE = FIXTURES / "meter-v1.jsonl"


class Clock:
    now = 100.0

    def __call__(self):
        return self.now

    def spend(self, seconds):
        self.now += seconds


@pytest.fixture
def clock():
    return Clock()


def train(clock, **options):
    """Two epochs of five batches. Each waits 0.25 s for data and computes for 0.75 s, but the first takes 8 s more."""

    def loader():
        for size in (4, 4, 4, 4, 2):
            clock.spend(0.25)
            yield size

    accuracy = hl.Accuracy()
    with hl.Meter(2, metrics=accuracy, clock=clock, **options) as meter:
        for epoch in range(2):
            for size in meter.epoch(loader()):
                with meter.phase("forward"):
                    clock.spend(0.5 if meter.windows or clock.now > 101 else 8.5)
                clock.spend(0.25)
                accuracy.update([1] * size, [int(epoch or size == 2)] * size)
                meter.step(size, tokens=10 * size, loss=size / (1 + epoch))
            with meter.evaluation() as values:
                clock.spend(60)
                values["accuracy"] = 0.5 + epoch / 4
    return meter


def test_rates_leave_out_the_warm_up_and_evaluation(clock):
    meter = train(clock)
    assert [window["samples_per_s"] for window in meter.windows] == [0.8, 4, 2, 4, 4, 3]
    assert [window["warmup"] for window in meter.windows] == [True] + [False] * 5
    assert meter.steady == {"samples_per_s": 4, "tokens_per_s": 40, "steps_per_s": 1}
    assert meter.close()["shares"] == pytest.approx({"data": 0.25, "forward": 0.5})


def test_an_epoch_weighs_uneven_batches_and_has_its_own_metric_values(clock):
    first, second = train(clock).epochs
    assert first["values"] == pytest.approx({"loss": (16 * 4 + 2 * 2) / 18, "accuracy": 2 / 18})
    assert second["values"] == pytest.approx({"loss": (16 * 2 + 2 * 1) / 18, "accuracy": 1})
    assert (first["epoch_s"], second["epoch_s"], second["elapsed_s"]) == (13, 5, 78)


def test_the_json_lines_are_those_of_version_1(clock, tmp_path):
    train(clock, path=tmp_path / "new" / "run.jsonl")
    written = (tmp_path / "new" / "run.jsonl").read_text().splitlines()
    for line, stored in zip(written, FIXTURE.read_text().splitlines(), strict=True):
        assert json.loads(line).items() >= json.loads(stored).items()


def test_hooks_give_the_same_records_as_the_loop(clock):
    meter = hl.Meter(2, clock=clock)
    clock.spend(30)
    meter.start_epoch()
    for size in (4, 4, 4, 4, 2):
        clock.spend(0.25)
        meter.start_step()
        meter.phase("forward").start()
        clock.spend(0.5 if clock.now > 131 else 8.5)
        meter.phase("forward").stop()
        clock.spend(0.25)
        meter.step(size, tokens=10 * size, loss=size)
    meter.start_evaluation()
    clock.spend(60)
    meter.step(1000)
    meter.end_evaluation()
    ours, theirs = meter.end_epoch({"accuracy": np.float64(2 / 18)}), train(Clock()).epochs[0]
    assert ours | {"elapsed_s": 0} == theirs | {"elapsed_s": 0}


def test_windows_end_on_an_update_when_gradients_accumulate(clock):
    meter = hl.Meter(4, clock=clock)
    for batch in range(1, 13):
        clock.spend(1)
        meter.step(8, updated=batch % 3 == 0)
    assert [(window["batch"], window["updates"]) for window in meter.windows] == [(6, 2), (9, 1), (12, 1)]
    assert meter.steady == {"samples_per_s": 8, "steps_per_s": 1 / 3}


def test_it_waits_for_the_device_only_at_the_edges_and_counts_that_wait(clock):
    waits = []
    meter = hl.Meter(10, warmup=3, clock=clock, wait=lambda: (waits.append(batch), clock.spend(5)))
    for batch in range(1, 26):  # noqa: B007
        meter.step(1)
    assert waits == [3, 10, 20]
    assert [window["samples_per_s"] for window in meter.windows] == [3 / 5, 7 / 5, 2]


def test_a_phase_is_split_between_windows_and_is_not_taken_for_data(clock):
    meter = hl.Meter(1, clock=clock)
    with meter.phase("all"):
        for _ in range(2):
            with meter.phase("save"):
                clock.spend(1)
            clock.spend(1)
            meter.start_step()
            clock.spend(2)
            meter.step()
    assert [window["shares"] for window in meter.windows] == [{"all": 1, "save": 0.25, "data": 0.25}] * 2


def test_steps_before_the_first_hook_are_not_taken_for_data(clock):
    meter = hl.Meter(3, clock=clock)
    clock.spend(6)
    meter.step()
    for _ in range(2):
        clock.spend(1)
        meter.start_step()
        clock.spend(1)
        record = meter.step()
    assert record["shares"] == {"data": 0.1}


def test_leaving_the_loop_ends_the_epoch_and_keeps_the_metric(clock):
    accuracy = hl.Accuracy()
    meter = hl.Meter(metrics={"top1": accuracy, "lr": lambda: 0.1}, clock=clock)
    for _ in meter.epoch(range(9)):
        accuracy.update([1], [1])
        meter.step(1)
        break
    assert meter.epochs[0]["values"] == {"top1": 1, "lr": 0.1}
    assert accuracy.compute() == 1


def test_a_loop_may_only_end_its_epochs(clock):
    error = hl.MAE()
    meter = hl.Meter(metrics=hl.MetricSet({"error": error}), clock=clock)
    for epoch in (1, 2):
        error.update([0.0], [epoch])
        meter.step(1)
        assert meter.end_epoch()["values"] == {"error": epoch}
    assert [record["epoch"] for record in meter.windows + meter.epochs] == [1, 2, 1, 2]


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax.numpy"])
def test_losses_and_counts_may_be_arrays(framework):
    array = pytest.importorskip(framework).asarray
    meter = hl.Meter(3)
    meter.step(array(2), tokens=array(1), loss=array(4.0))
    meter.step(2, tokens=array(0), loss=array([math.nan]))
    record = meter.step(2, tokens=array(3), loss=array([7.0, 9.0]))
    assert (record["samples"], record["tokens"], record["values"]) == (6, 4, {"loss": 7})
    assert json.loads(json.dumps(record)) == record


@pytest.mark.parametrize("dtype", ["uint8", "float16", "int32"])
def test_counts_are_not_added_in_their_own_narrow_type(dtype):
    count = 2**30 + 1 if dtype == "int32" else 201
    meter = hl.Meter(50)
    for _ in range(50):
        record = meter.step(np.array(count, dtype), tokens=np.array([count], dtype))
    assert (record["samples"], record["tokens"]) == (50 * count, 50 * count)


@pytest.mark.parametrize("bad", [{"tokens": np.ones((4, 3))}, {"tokens": "9"}, {"loss": {}}])
def test_a_refused_step_fails_at_once_and_counts_for_nothing(bad):
    meter = hl.Meter(2)
    with pytest.raises(TypeError):
        meter.step(4, **bad)
    meter.step(1)
    assert meter.step(1)["samples"] == 2


def test_a_pass_over_held_out_data_neither_ends_the_epoch_nor_resets_its_metrics(clock):
    mean = hl.Mean()
    with hl.Meter(metrics=mean, clock=clock) as meter:
        for value in meter.epoch([1.0, 3.0]):
            mean.update([value])
            meter.step(1)
            with meter.evaluation():
                assert list(meter.epoch("ab")) == ["a", "b"]
    assert [(each["epoch"], each["batches"], each["values"]) for each in meter.epochs] == [(1, 2, {"mean": 2})]


def test_a_loss_on_a_device_is_not_read_in_the_step_and_its_graph_is_freed():
    torch = pytest.importorskip("torch")
    loss = torch.ones(3, device="meta", requires_grad=True).sum()  # reading a meta tensor raises
    meter, alive = hl.Meter(), weakref.ref(loss)
    meter.step(3, tokens=torch.ones((), dtype=torch.int64, device="meta"), loss=loss)
    del loss
    assert alive() is None


def test_a_diverged_loss_is_null_and_a_cut_line_does_not_spoil_the_next_run(tmp_path):
    path = tmp_path / "run.jsonl"
    path.write_text('{"hotloop_meter": 1, "ki')
    hl.Meter(1, path=path).step(1, loss=math.nan)
    assert json.loads(path.read_text().splitlines()[1])["values"] == {"loss": None}


def test_a_file_that_stops_taking_lines_warns_and_training_goes_on(tmp_path):
    meter = hl.Meter(1, path=tmp_path / "run.jsonl")
    (tmp_path / "run.jsonl").unlink()
    (tmp_path / "run.jsonl").mkdir()
    with pytest.warns(UserWarning, match="cannot write"):
        assert meter.step(1)["samples"] == 1


@pytest.mark.slow
def test_a_line_cut_by_a_full_disk_spoils_no_other(tmp_path):
    code = """if True:
        import os, resource, hotloop
        meter, limits = hotloop.Meter(1, path="run.jsonl", logger=None), resource.getrlimit(resource.RLIMIT_FSIZE)
        meter.step(1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("run.jsonl") + 50, limits[1]))
        meter.step(1), meter.step(1), hotloop.Meter(path="run.jsonl")
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        meter.step(1), meter.step(1)
    """
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code], cwd=tmp_path, check=True)
    first, cut, *rest = (tmp_path / "run.jsonl").read_text().splitlines()
    assert (len(cut), [json.loads(line)["batch"] for line in (first, *rest)]) == (50, [1, 4, 5])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("before", "redirection"),
    [
        ("", "2>/dev/full"),
        ("", "2>&-"),
        ("sys.stderr.close()", ""),
        ("logging.basicConfig(); sys.stderr.close()", ""),
    ],
)
def test_a_full_or_closed_stream_neither_ends_the_training_nor_changes_its_status(before, redirection):
    code = f"import logging, sys, hotloop\n{before}\nprint(hotloop.Meter(1, path='/dev/full').step(4)['samples'])"
    done = subprocess.run(["sh", "-c", f'"$0" -c "$1" {redirection}', sys.executable, code], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"4\n")


def test_a_long_run_keeps_its_latest_records_and_the_figures_of_all(clock, monkeypatch):
    monkeypatch.setattr("hotloop.meter.meter.MOST_RECORDS", 10)
    monkeypatch.setattr("hotloop.meter.totals.MOST_RATES", 500)
    monkeypatch.setattr("hotloop.meter.totals._MOST_WINDOWS", 3)
    times, sizes = np.linspace(1, 3, 6000), []
    meter = hl.Meter(1, warmup=0, clock=clock, logger=None)
    for half in np.split(times, 2):
        for seconds in meter.epoch(half):
            clock.spend(float(seconds))
            meter.step(6)
        sizes.append(len(pickle.dumps(meter)))
    assert sizes[1] < 1.05 * sizes[0]
    assert [window["batch"] for window in meter.windows] == list(range(5991, 6001))
    assert meter.epochs[1]["epoch_s"] == pytest.approx(times[3000:].sum())
    assert meter.overall["samples_per_s"] == pytest.approx(3)
    assert meter.steady["samples_per_s"] == pytest.approx(3, rel=0.05)


def test_it_waits_for_each_gpu_in_use_and_starts_no_other(monkeypatch):
    torch, waited = pytest.importorskip("torch"), []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda index: index in (1, 3), raising=False)
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    hl.Meter(1).step(1)
    assert waited == [1, 3]


def test_each_line_is_in_the_file_at_once_and_a_rotated_file_is_left_at_the_epochs_end(tmp_path):
    path = tmp_path / "run.jsonl"
    meter = hl.Meter(1, path=path)
    meter.step(1)
    assert json.loads(path.read_text())["batch"] == 1
    meter.end_epoch()
    path.rename(tmp_path / "old.jsonl")
    meter.step(1)
    assert json.loads(path.read_text())["batch"] == 2


def test_a_copy_of_a_meter_writes_after_the_original_has_closed_its_file(tmp_path):
    meter = hl.Meter(1, path=tmp_path / "run.jsonl")
    meter.step(1)
    copy = pickle.loads(pickle.dumps(meter))
    meter.close()
    copy.step(5)
    assert json.loads((tmp_path / "run.jsonl").read_text().splitlines()[-1])["samples"] == 5


def test_lines_go_through_logging(clock, caplog):
    train(clock)
    assert {(record.name, record.levelno) for record in caplog.records} == {("hotloop.meter", logging.INFO)}
    assert caplog.messages[1] == (
        "[meter] epoch 1 batch 4: 4 samples/s, 40 tokens/s, 1 updates/s, loss=4, accuracy=0, data 25%, forward 50%"
    )
    caplog.clear()
    train(Clock(), logger=None)
    assert not caplog.records


@pytest.mark.slow
def test_without_logging_set_up_lines_reach_stderr_and_no_framework_loads():
    code = "import sys, hotloop; hotloop.Meter(1).step(4); print({'torch', 'jax', 'scipy'} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"
    assert done.stderr.startswith("[meter] epoch 1 batch 1 (warm-up): ")


def test_a_meter_survives_pickling(tmp_path):
    meter = hl.Meter(2, path=tmp_path / "run.jsonl")
    with meter.phase("forward"):
        meter.step(3)
    assert pickle.loads(pickle.dumps(meter)).step(4)["samples"] == 7


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: hl.Meter(0), "every is a whole number"),
        (lambda: hl.Meter(warmup=0.5), "warmup is a whole number"),
        (lambda: hl.Meter(metrics=[hl.MAE()]), "or a dict"),
        (lambda: hl.Meter().step([1, 2]), r"len\(x\)"),
        (lambda: hl.Meter(1).step(np.ones((4, 3))), r"len\(x\)"),
        (lambda: hl.Meter().step(1, loss={"loss": 1}), "a number or a tensor"),
    ],
)
def test_bad_use_names_the_remedy(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use()
