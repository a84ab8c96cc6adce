"""Stalls, times, averages, ranks and validation in logs, from simulated jobs whose true rates are known."""

import datetime
import itertools
import json
import random

import pytest
from places import SHARED

import hotloop as hl
from hotloop.logs import read_log

MORE = SHARED / "logs" / "more"
MIDNIGHT_SOON = datetime.datetime(2024, 1, 31, 23, 59, 30)


def runs(text, *arguments):
    return read_log(text.encode(), *arguments).runs


def the_run(text, *arguments):
    (run,) = runs(text, *arguments)
    return run


class Step:
    def __init__(self, number, times, every):
        self.n, self.s, self.elapsed = number, times[number - 1], sum(times[:number])
        self.window, self.mean = sum(times[number - every : number]), self.elapsed / number
        self.now = MIDNIGHT_SOON + datetime.timedelta(seconds=self.elapsed)


def job(line, *, every=1, steps=200, stall=0.0, stalls_each=4):
    """Steps take 0.5 s, but the first takes 20 s more. `line` is a function of the `Step`, or a format for it."""
    times = [0.5 + 20 * (n == 1) + stall * (n % stalls_each == 0) for n in range(1, steps + 1)]
    line = line if callable(line) else line.format
    return "".join(line(Step(n, times, every)) + "\n" for n in range(every, steps + 1, every))


@pytest.mark.parametrize(
    ("line", "every"),
    [
        (lambda s: f"step {s.n} {32 / s.s:.2f} samples/sec", 1),
        (lambda s: f"{32 / s.s:.2f} samples/sec", 1),
        (lambda s: f"step {s.n} {32 * 2 / s.window:.2f} samples/sec", 2),
        # These print no stalled step, and only the clock shows the stalls.
        (lambda s: f"{s.now:%F %T} step {s.n} 64.00 samples/sec 2.00 it/s", 20),
        (lambda s: f"{s.now:%T.%f} step {s.n}/200 | step_time: 0.500 s", 20),
        (lambda s: f"Epoch: [0][{s.n}/200] Time 0.500 ({s.mean:.3f}) Data 0.001 (0.001)", 20),
        (
            lambda s: (
                f"{s.n / 2:.0f}%|# | {s.n}/200 [{s.elapsed // 60:02.0f}:{int(s.elapsed % 60):02}<00:10, 2.00it/s]"
            ),
            20,
        ),
    ],
)
def test_overall_counts_stalls_and_leaves_out_the_warm_up(line, every):
    for stall, steps_per_s in ((0, 2), (2, 1)):
        run = the_run(job(line, every=every, stall=stall))
        assert list(run.overall) == list(run.steady)
        for unit, rate in run.overall.items():
            assert rate == pytest.approx(steps_per_s * (32 if unit == "samples_per_s" else 1), rel=0.015)


@pytest.mark.parametrize("every", [1, 10])
def test_an_evaluation_in_nanogpt_counts_once_however_seldom_it_prints(every):
    def line(s):
        evaluation = f"step {s.n}: train loss 2.0, val loss 2.1\n" * (s.s == 30.5)
        return f"{evaluation}iter {s.n}: loss 2.5, time {1000 * s.s:.2f}ms"

    run = the_run(job(line, every=every, steps=1000, stall=30, stalls_each=50))
    assert (run.steady, run.overall) == ({"steps_per_s": 2}, {"steps_per_s": pytest.approx(50 / 55, rel=0.002)})


def test_a_meters_logs_give_its_overall_rates(tmp_path, caplog):
    chance = random.Random(0)
    ticks = itertools.accumulate(chance.choices([1, 1, 1, 9], k=10_000))
    with hl.Meter(5, warmup=12, path=tmp_path / "run.jsonl", clock=lambda: next(ticks)) as meter:
        for _ in range(63):
            meter.step(chance.randrange(1, 99))
    assert read_log(tmp_path / "run.jsonl").runs[0].overall == pytest.approx(meter.overall, rel=1e-12)
    assert the_run(caplog.text).overall == pytest.approx(meter.overall, rel=0.03)  # the first window's size is not said


@pytest.mark.parametrize(
    "line",
    [
        lambda s: f"Epoch 1 | iter {s.n} step {s.n // 20} | loss train: 1.5, val: n/a | iter time: {1000 * s.s:.2f} ms",
        "step={0.n} data_time=0.01 step_time={0.s:.3f} eta=0:10:00",
        "[step {0.n}] loss 1.5 optimizer step time 0.01s, Time per step: {0.s:.3f}s",
        lambda s: f"{{'global_step': {s.n}, 'step_time_ms': {1000 * s.s:.1f}}}",
        "Training epoch 0, iteration {0.n}/249 | reduced_train_loss: 1.5 | train_step_timing in s: {0.s:.3f}",
        "epoch: 1/300, iter: {0.n}/1849, mem: 900Mb, iter_time: {0.s:.3f}s, data_time: 0.002s",
        "[TRAIN] epoch: 1, iter: {0.n}/2000, loss: 1.5, batch_cost: {0.s:.4f}, reader_cost: 0.01",
        "Train: [0/300][{0.n}/1251]\teta 0:10:00 lr 0.001\ttime {0.s:.4f} ({0.mean:.4f})\tloss 1.5 (1.6)",
        "Epoch: [3]  [{0.n}/500]  eta: 0:00:09  loss: 1.5 (1.6)  time: {0.s:.4f}  data: 0.0100",
        "Training  [{0.n}/125000]  eta: 1 day, 2:00:00  loss: 1.5 (1.6)  time: {0.s:.4f}  data: 0.0003",
        "(epoch: 1, iters: {0.n}, time: {0.s:.3f}, data: 0.002) G: 0.3",
        "completed step: {0.n}, seconds: {0.s:.3f}, loss: 1.5",
        lambda s: f"step {s.n} | loss 1.5 | {1000 * s.s:.2f} ms",
        lambda s: f"INFO: 1epoch:train:{s.n - 9}-{s.n}batch: iter_time=0.003, loss=1.5, train_time={s.s:.3f}",
        "step {0.n} | loss 1.5 | elapsed {0.elapsed:.1f}s",
        "step {0.n} | loss 1.5 | time {0.elapsed:.1f}s",
        "step {0.n} | loss 1.5 | elapsed time {0.window:.2f}s",
        "{0.now:%T} step {0.n} | loss 1.5 | time {0.window:.2f}s",
        "{0.now:%T} step {0.n} | loss 1.5 | time {0.s:.2f}s",
        lambda s: f"step:{s.n}/200 train_time:{1000 * s.elapsed:.0f}ms step_avg:{1000 * s.mean:.2f}ms",
        lambda s: f"iter {s.n} {{'train_speed(iter/s)': {1 / s.mean:.6f}}}",
        lambda s: f"step {s.n} loss 1.5 {1 / s.mean:.4f} it/s",
        "d2.utils.events:  eta: 0:03:35  iter: {0.n}  total_loss: 1.5  time: {0.mean:.4f}  data_time: 0.01",
        "{0.now:%F %T,%f} INFO [train.py:9] Epoch 1, batch {0.n}, loss[loss=1.5], lr: 1e-3",
        "[{0.now:%m/%d %T}] eta 0:10:00 step {0.n} loss 1.5",
        "I{0.now:%m%d %T.%f} 1401 train.py:9] step {0.n}: loss 1.5",
        "{0.now:%d.%m.%Y %I:%M:%S %p} - Iteration {0.n}",
        "{0.now:%FT%T.%f}Z global_step={0.n}\n{0.now:%FT%T.%f}Z saving the checkpoint of step 10",
        lambda s: f"[{1_700_000_000 + s.elapsed:.3f}] step {s.n} loss 1.5",
        "[{0.elapsed:.1f}s] step {0.n} loss 1.5",
        "step {0.n}: loss 1.5 ({0.s:.3f}s)",
        "step {0.n} finished in {0.s:.3f}s, loss 1.5",
        lambda s: f"step {s.n} loss 1.5 step_ms={1000 * s.s:.1f}",
        lambda s: f"step {s.n} fwd time: 100ms, bwd time: 200ms, total time: {1000 * s.s:.1f}ms",
        "step {0.n}: loss 1.5, 10 steps took {0.window:.3f} seconds",
        "step {0.n}: loss 1.5, time per 10 iters: {0.window:.3f}s",
        "step {0.n}: loss 1.5, {0.window:.2f} sec/10 iters",
        "Steps : {0.n}, Gen Loss Total : 1.5, s/b : {0.s:.3f}",
        lambda s: f"{s.n} | loss 1.5 | lr 5e-04 | {1000 * s.s:.2f}ms | mfu 12.00%",
        'json_stats: {{"_type": "train_iter", "dt": {0.s:.3f}, "dt_data": 0.01, "iter": "{0.n}/200", "loss": 1.5}}',
        "--> TIME: {0.now:%F %T} -- STEP: 7/100 -- GLOBAL_STEP: {0.n}",
        # The step starts again with each epoch, and neither has a name.
        lambda s: f"Train: [{s.n // 50}][{s.n % 50}/50]\tBT {s.s:.3f} (0.500)\tDT 0.001 (0.010)\tloss 1.5 (1.6)",
        lambda s: f"[{s.now:%F %T}] [{s.n // 50}/4][{s.n % 50}/50] Loss_D: 1.5",
        lambda s: f"{s.now:%F %T} [{s.n // 50}, {s.n % 50:5}] loss: 1.500",
        lambda s: f"{s.now:%F %T} DEBUG TRAIN Batch {s.n // 50}/{s.n % 50} loss 1.5 rank 0",
    ],
)
def test_a_labelled_time_an_average_or_a_clock_gives_the_true_rate(line):
    run = the_run(job(line, every=10))
    assert (run.steady, run.overall) == ({"steps_per_s": pytest.approx(2, rel=0.02)},) * 2


@pytest.mark.parametrize(
    "line",
    [
        "Epoch {0.n}/200 - loss: 0.5 - time: {0.s:.2f}s",
        "Epoch {0.n} took {0.s:.2f} seconds",
        "epoch {0.n} train_loss 0.5 val_loss 0.6 epoch_time={0.s:.2f}",
        "Epoch {0.n}: total time {0.elapsed:.2f}s",
        "{0.now:%F %T.%f} Epoch {0.n}: loss 0.5",
        "Epoch: {0.n:04} loss_train: 1.5 loss_val: 0.7 acc_val: 0.6 time: {0.s:.4f}s",
        "Epoch: {0.n:03}, Loss: 1.5, Train: 0.9, Val: 0.8, Test: 0.7 Time: {0.s:.2f}s",
        "Epoch {0.n} completed in {0.s:.2f} seconds",
        "Time for epoch {0.n} is {0.s} sec",
        "Epoch {0.n} Loss 1.5\nTime taken for 1 epoch: {0.s:.2f} secs",
        "trainer INFO: Epoch[{0.n}] Complete. Time taken: {0.s}s\nevaluator INFO: Epoch[1] Complete. Time taken: 9s",
    ],
)
def test_a_time_beside_an_epoch_is_that_of_the_epoch(line):
    assert the_run(job(line)).steady == {"epoch_s": pytest.approx(0.5)}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("step {0.n} | time {0.window:.2f}s", "If it is that of the 10 steps since the line before"),
        ("step {0.n} | step_time {0.s:.2f}", "has no unit"),
        ("Step {0.n}, Throughput: 900.5", "taken to be samples/s"),
        ("step {0.n} | input tok/s 900 | label tok/s 200", "The first is read"),
        ("{0.now:%T.%f} [{0.n}/200] loss 1.5", "taken to be the step"),
        ("step {0.n} | avg tok/s 900", "calls tokens/s an average"),
        ("Step {0.n}/900; acc: 31.18; 5092/261 tok/s; 66 sec", "the second is read"),
    ],
)
def test_a_figure_with_two_readings_says_which_was_taken(line, said):
    notes = [note for note in the_run(job(line, every=10)).notes if "prints no rate" not in note]
    assert [said in note for note in notes] == [True]


@pytest.mark.parametrize("seed", range(20))
def test_rates_of_windows_are_not_taken_for_averages_since_the_start(seed):
    chance, count = random.Random(seed), random.Random(seed).randrange(6, 60)
    trend = chance.choice([lambda n: 1, lambda n: 1 + n / count, lambda n: 1 + (n > count / 2), lambda n: 1 - 0.8**n])
    text = "".join(f"step {n}0 {900 * trend(n) * chance.gauss(1, 0.03):.1f} img/s\n" for n in range(1, count + 1))
    assert the_run(text).increments == []


@pytest.mark.parametrize(
    ("line", "steady"),
    [
        ("step 5 | loss 2.5 | tps 9,000 | mfu 30%", {"tokens_per_s": 9000}),
        ("12.5k TPS", {"tokens_per_s": 12500}),
        ("fps step: 900 fps total: 600 epoch: 3", {"samples_per_s": 600}),
        ("step 5 qps: 64.5", {"samples_per_s": 64.5}),
        ("step 5 | 8.25 ktok/s", {"tokens_per_s": 8250}),
        ("step=5 tgs (tokens/gpu/second)=900.5 lr=1e-4", {"tokens_per_s": 900.5}),
        ("tick 5 kimg 20.0 sec/tick 5.0 sec/kimg 12.50 maintenance 0.1", {"samples_per_s": 80}),
        ("step 5 grad 0.5 tok/s 900 lr 0.001", {"tokens_per_s": 900}),
        ("step 5 gpu 900 tok/s 12 GB", {"tokens_per_s": 900}),
        ("SPS: 1234", {"samples_per_s": 1234}),
        ("Updates 10, num timesteps 880, FPS 700", {"samples_per_s": 700}),
        ("[Iter 30/100] batch_cost: 0.0018s, ips: 17735.31, eta: 0:00:00", {"samples_per_s": 17735.31}),
        ("ips: 300.5 tokens/s", {"tokens_per_s": 300.5}),
        ("Step 50/ 5000; acc: 5.35; lr: 1.00000;  84/336 tok/s;    890 sec", {"tokens_per_s": 336}),
        ("Epoch  1, 50/900; acc: 4.48; 3599 src tok/s; 3678 tgt tok/s; 98 s elapsed", {"tokens_per_s": 3678}),
        ("|    fps     | 26   |\n|    time_elapsed  | 136  |\n|    total_timesteps | 3584 |", {"samples_per_s": 26}),
        ("[batch=5/90]:\n\t Train throughput/samples_per_sec: 40.5\n\t Train time/total: 0.1", {"samples_per_s": 40.5}),
    ],
)
def test_abbreviations_and_pairs_are_read(line, steady):
    assert the_run(line + "\n").steady == steady


@pytest.mark.parametrize(
    "text",
    [
        "Stream #0:0: Video: h264, 640x480, 30 fps\nNamespace(fps=30)\nnode ips: 10.0.0.1\n",
        "Total time: 12.5s\nloading took 3 s\n",
        job("step {0.n} data time: 0.01 s, forward_time=0.2, time remaining: 100s, eta: 00:09:00", every=50),
        job("Test: [{0.n}/200] Time 0.100 (0.200) Loss 0.5", every=50),
        job("{0.now:%T} val step {0.n} loss 0.5", every=50),
        job("step {0.n} 900 img/s phase=val", every=50),
        job("2024-01-01 00:00:00 step {0.n}", every=50),
        job("[dev] step {0.n} loss 0.7 900 ex/s", every=50),
        job("step {0.n}: saving done in 3.5s\nloading 10 batches took 2.0 s", every=50),
    ],
    ids=range(9),
)
def test_other_times_and_abbreviations_are_not_read(text):
    assert runs(text) == []


@pytest.mark.parametrize(
    "figures",
    [
        "tokens_per_sec: 8K | tokens_per_sec_per_gpu: 2K",
        "Tokens/s/GPU: 2.00K | Tokens/s: 8.00K",
        "2000 tok/s/gpu, 8000 tok/s",
        "avg 7000 tok/s | 8000 tok/s",
        "data 90000 tok/s | train 8000 tok/s",
    ],
)
@pytest.mark.parametrize("start", ["step {0.n} | ", ""])
def test_of_several_rates_in_a_line_the_whole_jobs_training_is_read(start, figures):
    run = the_run(job(start + figures, every=20))
    assert (run.steady, run.overall, len(run.records), run.notes) == (*({"tokens_per_s": 8000},) * 2, 10, [])


def test_a_closing_rate_stands_beside_the_times_of_the_steps():
    run = the_run(job("iter {0.n} | loss 1.5 | iter time: 500 ms", every=10) + "Tok/sec: 1234.5\n")
    assert (run.steady, len(run.notes)) == ({"steps_per_s": 2, "tokens_per_s": 1234.5}, 1)


@pytest.mark.parametrize(
    ("ending", "held_out"),
    [
        ("Test set: Average loss: 0.7, Accuracy: 9000/10000 (90%)", {"test_loss": 0.7, "test_accuracy": 0.9}),
        ("Validation | loss 0.7 | acc 0.9", {"val_loss": 0.7, "val_accuracy": 0.9}),
        ("epoch 3 val loss 0.7 acc 0.9", {"val_loss": 0.7, "val_accuracy": 0.9}),
        ("Test: [39/39] Time 0.1 (0.1) Loss 0.2 (0.7)\n * Acc@1 90.0", {"test_loss": 0.7, "test_accuracy": 90}),
        ("Evaluating...\nloss: 0.7", {"val_loss": 0.7}),
        ("DEV : loss 0.7", {"val_loss": 0.7}),
        ("step 30 loss 0.7 2000 img/s [val]", {"val_loss": 0.7}),
        ("Loss/val: 0.7", {"val_loss": 0.7}),
        ("loss train: 0.5, val: 0.7", {"val_loss": 0.7}),
        ("Validating: 100%|##| 9/9 [00:01<00:00, 9.00it/s, loss=0.7]", {"val_loss": 0.7}),
    ],
)
def test_a_validation_loss_is_not_the_trainings(ending, held_out):
    assert the_run(job("step {0.n} loss 0.5 900 img/s", every=50) + ending + "\n").final == {"loss": 0.5, **held_out}


@pytest.mark.parametrize("figure", ["{rate} img/s", "step_time: {seconds}s"])
@pytest.mark.parametrize("counts_on", [False, True])
def test_lines_under_a_validations_heading_are_not_the_trainings(figure, counts_on):
    def lines(steps, rate):
        return "".join(f"batch {n} loss {250 / rate} {figure.format(rate=rate, seconds=1 / rate)}\n" for n in steps)

    text = ""
    for epoch in range(3):
        heading = "" if counts_on else f"Epoch {epoch}\n"
        text += heading + lines([n + 300 * epoch * counts_on for n in (100, 200, 300)], 500)
        text += "Validating...\n" + lines((10, 20, 30, 40), 2000)
    run = the_run(text)
    assert (len(run.records), *run.overall.values(), run.final) == (9, 500, {"loss": 0.5, "val_loss": 0.125})


def test_the_bar_of_a_long_validation_is_not_the_trainings():
    plain = "100%|##| 40/40 [00:10<00:00, 4.00it/s, loss=0.{0}]\n100%|##| 90/90 [00:30<00:00, 3.0{0}it/s]\n"
    yolo = (
        "      {0}/9    2.1G    0.5453    2.251   12   640: 100% ━━━━━━━━━━━━ 40/40 4.0it/s 10.0s\n"
        "      Class   Images   Box(P    R   mAP50  mAP50-95): 100% ━━━━━━━━━━━━ 40/40 1.1s/it 44.0s\n"
    )
    for epoch in plain, yolo:
        assert the_run("".join(map(epoch.format, "123"))).steady == {"steps_per_s": 4}


@pytest.mark.parametrize("seed", range(10))
def test_old_frames_of_a_bar_start_no_run(seed):
    chance, shown = random.Random(seed), []
    frames = [
        (f"Epoch {epoch}: {n}%|# ", f"| {n}/100 [00:{n // 2:02}<00:10, 2.00it/s, v_num=0]\n")
        for epoch in range(3)
        for n in range(2, 100, 2)
    ]
    for at, (label, frame) in enumerate(frames):
        shown.append(label + frame)
        if at > 3 and chance.random() < 0.3:
            label, frame = frames[chance.randrange(max(1, at - 20), at)]
            shown.append(chance.choice([label, "[0.5, 0.7], "]) + frame)
    assert the_run("".join(shown)).records == the_run("".join(map("".join, frames))).records


@pytest.mark.parametrize(
    "prefix", ["", "[GPU{}] ", "INFO rank={} ", "[{}] ", "(RayTrainWorker pid=77{}) ", "Rank {} | "]
)
@pytest.mark.parametrize("block", [1, 3, 25])
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_that_lag_each_other_are_one_run_and_two_such_jobs_are_two(prefix, block, ranks):
    def text(seed, rate):
        chance, done, lines = random.Random(seed), [0] * ranks, []
        while min(done) < 100:
            rank = chance.choice([each for each in range(ranks) if done[each] <= min(min(done) + 2 * block, 99)])
            steps = range(done[rank] + 1, min(done[rank] + block, 100) + 1)
            lines += [f"{prefix.format(rank)}step {n}0 loss 0.5 {rate + rank / 10} img/s\n" for n in steps]
            done[rank] += block
        return "".join(lines)

    for seed in range(4):
        found = runs(text(seed, 900) + text(seed + 9, 500))
        assert [round(run.overall["samples_per_s"], -1) for run in found] == [900, 500]
        assert [run.ranks for run in found] == [ranks if prefix else 1] * 2
        assert all("rank" in "".join(run.notes) for run in found)


def test_a_second_run_that_prints_less_often_or_begins_later_is_no_rank():
    for steps in range(20, 101, 20), range(50, 200, 10):
        assert len(runs("".join(f"step {n} 900 img/s\n" for n in (*range(10, 91, 10), *steps)))) == 2


@pytest.mark.parametrize(
    ("pattern", "printed", "rate"),
    [
        (r"speed=([\d.]+)", "1,234.5", 1234.5),
        (r"speed=([\d.]+)", "1.2345e+03", 1234.5),
        (r"speed=([\d.]+)", "1.5k", 1500),
        (r"speed=(\d+)", "12.5", 12.5),
        (r"([\d.]+) fast", "1,234.5", 1234.5),
        (r"([\d.]+) fast", "1.2345e+03", 1234.5),
        (r".*(\d+) fast", "812", 812),
    ],
)
def test_a_pattern_that_takes_part_of_a_number_gets_the_whole_and_a_note(pattern, printed, rate):
    run = the_run(f"speed={printed} fast\n" * 3, pattern)
    assert (run.steady, ["only part" in note for note in run.notes]) == ({"samples_per_s": rate}, [True])


def test_a_pattern_may_part_numbers_at_a_comma():
    run = the_run("10,812.5\n20,812.5\n", r"(?P<step>\d+),(?P<samples_per_s>[\d.]+)")
    assert (run.steady, run.notes) == ({"samples_per_s": 812.5}, [])


@pytest.mark.skipif(not MORE.is_dir(), reason="needs ../shared/logs/more")
def test_real_logs_of_todays_tools_give_their_first_and_last_rates():
    for entry in json.loads((MORE / "index.json").read_text()):
        (run,) = read_log(MORE / entry["file"]).runs
        rates = [record[entry["key"]] for record in run.records if entry["key"] in record]
        assert (rates[0], rates[-1]) == pytest.approx((entry["first"], entry["last"])), entry["file"]
