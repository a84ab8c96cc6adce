"""The log reader: each format, each way that a log gets mangled, and logs too long to keep."""

import bz2
import gzip
import itertools
import lzma
import math
import random
import re
import statistics
import textwrap

import pytest
from log_samples import SAMPLES
from places import FIXTURES, SHARED

import hotloop as hl
from hotloop.logs import Reader, read_log, reader, shared_unit, tracker

PUBLIC_LOGS = SHARED / "logs"
each_format = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def runs(text, *args, **options):
    return read_log(text if isinstance(text, bytes) else text.encode(), *args, **options).runs


def rates(run):
    return [{name: value for name, value in each.items() if name.endswith("_s")} for each in run.records]


def gist(found):
    """Without line breaks, a record may take in the values of the next line, so those are not compared."""
    return [(run.format, run.steady, repr(sorted(run.final.items())), rates(run)) for run in found]


def lines(change):
    return lambda text: "".join(change(line) for line in text.splitlines(keepends=True))


def coloured(text, escape="\x1b"):
    return re.sub(
        r"\d+\.\d+(?![\dEe])|(?<=[ \n])[A-Za-z]+:", lambda found: f"{escape}[1;32m{found[0]}{escape}[0m", text
    )


MANGLINGS = {
    "colour codes": coloured,
    "colour codes without their escape": lambda text: coloured(text, ""),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of UTF-16, unfinished": lambda text: gzip.compress(text.encode("utf-16"))[:-8],
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "a rank prefix": lines(lambda line: f"[rank0]:{line}"),
    "two ranks": lines(lambda line: f"0: {line}1: {line}"),
    "eight ranks": lines(lambda line: "".join(f"[rank{rank}]: {line}" for rank in range(8))),
    "a JSON string": lambda text: coloured(text, "\\u001b").replace("\n", "\\n").replace("\t", "\\t"),
    "doubled lines": lines(lambda line: 2 * line),
    "doubled by a second handler": lines(lambda line: f"INFO:main:{line}{line}"),
    "thousands commas": lambda text: re.sub(r"(?<![\d.,])[1-9]\d{3,}(?=\.\d)", lambda n: f"{int(n[0]):,}", text),
    "Markdown quoting": lines(lambda line: f"> > {line}>\n"),
    "Markdown emphasis": lambda text: "```\n" + re.sub(r"\d+\.\d+(?![\dEe])", r"**\g<0>**", text) + "```",
    "no line breaks": lambda text: text.replace("\n", " "),
    "all at once": lambda text: gzip.compress(
        coloured(lines(lambda line: 2 * f"> [rank0]: {line}")(text)).replace("\n", "\r\n").encode("utf-16")
    ),
    "no final line break": str.rstrip,
    "no-break spaces": lambda text: text.replace("\t", "    ").replace(" ", "\xa0"),
}


@each_format
def test_each_format_gives_its_steady_rates_and_final_values(sample):
    (run,) = runs(sample.text())
    assert run.format == sample.format
    assert run.steady == pytest.approx(sample.steady, rel=1e-3)
    assert run.final == pytest.approx(sample.final)
    assert len([record for record in run.records if next(iter(run.steady)) in record]) == 7


@pytest.mark.parametrize("mangle", MANGLINGS.values(), ids=MANGLINGS)
def test_a_mangled_log_reads_like_the_clean_one(mangle):
    for name, sample in SAMPLES.items():
        assert gist(runs(mangle(sample.text()))) == gist(runs(sample.text())), name


@each_format
def test_lines_that_are_glued_together_or_wrapped_give_the_same_steady_rates(sample):
    text = sample.text()
    wrapped = textwrap.fill(text, 72, break_long_words=False, break_on_hyphens=False).replace("\n", "\n> ")
    for mangled in (text.replace("\n", ""), wrapped + "\n"):
        assert [run.steady for run in runs(mangled)] == [pytest.approx(sample.steady, rel=1e-3)]


@each_format
def test_a_cut_last_line_never_gives_a_wrong_rate(sample):
    text = sample._replace(tail="").text()
    right = {(name, value) for record in rates(runs(text)[0]) for name, value in record.items()}
    for end in range(len(text) - len(sample.line(6, 700, 1250, 1.0)), len(text)):
        (run,) = runs(text[:end])
        for name, value in (each for record in rates(run) for each in record.items()):
            assert any(name == unit and value == pytest.approx(rate, rel=1e-3) for unit, rate in right) or (
                name == "epoch_s" and value == 1  # the whole seconds that precede Keras's finer figure
            ), text[:end][-60:]


@each_format
def test_two_runs_in_one_file_are_told_apart(sample):
    found = runs(sample.text() + sample.text(0.5))
    if sample is SAMPLES["no steps"]:
        assert len(found) == 1  # nothing shows where the second starts
    else:
        assert gist(found) == gist(runs(sample.text()) + runs(sample.text(0.5)))
        assert found[1].speed(shared_unit(found)) / found[0].speed(shared_unit(found)) == pytest.approx(0.5, rel=0.01)


@each_format
def test_the_size_of_the_blocks_changes_nothing(sample, monkeypatch):
    data = (coloured("noise\n" * 600 + sample.text()) * 3 + "\nnoise" * 600).encode("utf-16")
    whole = runs(data)
    monkeypatch.setattr(reader, "_BLOCK", 601)
    pieces = Reader()
    for start in range(0, len(data), 77):
        pieces.feed(data[start : start + 77])
    assert pieces.finish().runs == whole


def test_runs_of_different_tools_keep_their_order():
    text = "".join(SAMPLES[name].text() for name in ("timm", "keras 3", "nanogpt", "trainer"))
    assert [run.format for run in runs(text)] == ["timm", "keras", "nanogpt", "huggingface"]


def test_ranks_that_lag_or_follow_in_bulk_are_one_run():
    text = SAMPLES["torchtitan"]._replace(tail="").text()
    first, second = (lines(lambda line, rank=rank: f"[rank{rank}]:{line}")(text) for rank in (0, 1))
    assert gist(runs(first + second)) == gist(runs(text))
    rows = text.splitlines(keepends=True)
    assert gist(runs("".join(rows[:4] + rows[2:]))) == gist(runs(text))


def test_warm_up_spikes_skipped_steps_and_nan_are_left_out_and_named():
    times = [900, 300, 100, 101, 99, 700, 100, 60, 50]
    text = "".join(
        f"iteration {at}/ 99 | elapsed time per iteration (ms): {time}.0 | lm loss: {'nan' if time == 50 else 2} | "
        f"number of skipped iterations: {int(time == 60)} |\n"
        for at, time in enumerate(times)
    )
    (run,) = runs(text)
    reasons = ["warm-up", "warm-up", None, None, None, "spike", None, "skipped steps", "NaN loss"]
    assert [record.get("left_out") for record in run.records] == reasons
    assert run.steady == {"steps_per_s": 10}
    assert math.isnan(run.final["loss"])


@pytest.mark.parametrize(
    ("line", "steady"),
    [
        ("Throughput: 1,234.5 images/s", {"samples_per_s": 1234.5}),
        ("1234,56 Samples/Sec", {"samples_per_s": 1234.56}),
        ("1.5e+03 examples / second", {"samples_per_s": 1500}),
        ("12.5k tok/s", {"tokens_per_s": 12500}),
        ("loss 2.5 tok/s 900", {"tokens_per_s": 900}),
        ("step 3 | dt: 9.00ms | tok/sec: 900.5", {"tokens_per_s": 900.5}),
        ("samples per second = 40", {"samples_per_s": 40}),
        ("speed=40 samples/s, 2 it/s", {"samples_per_s": 40, "steps_per_s": 2}),
        ("40 samples/s (avg 30 samples/s)", {"samples_per_s": 40}),
        ("800 tokens/s, 100 tokens/s/gpu", {"tokens_per_s": 800}),
        ("RunningAvgSamplesPerSec=30.5, CurrSamplesPerSec=40.5", {"samples_per_s": 40.5}),
        ("| epoch 1 | 200/900 batches | lr 20.00 | ms/batch 25.00 | loss 5.5", {"steps_per_s": 40}),
        ("Epoch: [0] [ 10/500] img/s: 812.5 loss: 6.9", {"samples_per_s": 812.5}),
        ("step 9, loss = 2.1 (400.0 examples/sec; 0.250 sec/batch)", {"samples_per_s": 400, "steps_per_s": 4}),
        ("12.5 K tokens/s", {"tokens_per_s": 12500}),
        ("1\u202f234.5 samples/s", {"samples_per_s": 1234.5}),
        ("30000 samples/min", {"samples_per_s": 500}),
        ("train_loss 2.5 tok/s 900", {"tokens_per_s": 900}),
        ("time: 12.5 tokens/s 900", {"tokens_per_s": 900}),
        ("speed 500 samples/sec: 12 batches done", {"samples_per_s": 500}),
        ("{&quot;tokens_per_second&quot;: 900}", {"tokens_per_s": 900}),
        ("step 5 | val_loss 2.5 | 900 tok/s", {"tokens_per_s": 900}),
        ("took 90 s/epoch", {"epoch_s": 90}),
        ("train: 40 samples/s, val: 900 samples/s", {"samples_per_s": 40}),
        ("12it [00:03,  4.00it/s]", {"steps_per_s": 4}),
        (" 10%|#  | 640/6400 [00:02<00:18, 320.00img/s]", {"samples_per_s": 320}),
    ],
)
def test_any_line_with_a_unit_of_speed_is_read(line, steady):
    assert [run.steady for run in runs(line + "\n")] == [steady]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "loss 0.5\nsaved to out/2 samples/second_try/3 images/s.png\n",
        "0.0 samples/sec\nnan samples/sec\n-5 samples/sec\n1e999 samples/sec\n",
        "model.bin: 100%|███| 440M/440M [00:04<00:00, 99.0MB/s]\n",
        "Map: 100%|███| 900/900 [00:01<00:00, 870.12 examples/s]\n",
        "Testing: 100%|███| 90/90 [00:01<00:00, 87.12it/s]\n",
        "1/1 [==========] - 0s 20ms/step\n",
        "eval step 10: 500 samples/s\n",
        "predict_samples_per_second = 200.1\n",
        random.Random(0).randbytes(50_000),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_what_is_not_a_training_speed_is_not_read(text):
    assert runs(text) == []


def test_final_values_are_found_without_speeds():
    log = read_log(b"loss 0.9\nloss: 0.5, nll_loss: 7\nTest accuracy = 0.93\n")
    assert log.final == {"loss": 0.5, "test_accuracy": 0.93}


def test_equal_lines_without_steps_all_count():
    assert len(runs("50 samples/sec\n" * 5)[0].records) == 5
    assert runs("50 samples/sec\n" * 4 + "60 samples/sec\n70 samples/sec\n")[0].steady == {"samples_per_s": 50}


def test_steps_may_start_again_under_an_epoch_heading():
    text = "".join(f"Epoch {epoch}\nbatch 10: 50 img/s\nbatch 20: 51 img/s\nbatch 30: 52 img/s\n" for epoch in range(3))
    assert [len(run.records) for run in runs(text)] == [9]


def test_an_epochs_closing_line_starts_no_run_and_is_no_window():
    text = "".join(
        f"epoch {epoch} step 10: 50 img/s\nepoch {epoch} step 20: 52 img/s\nepoch {epoch} done: 45 img/s\n"
        for epoch in range(3)
    )
    assert [(run.steady, len(run.records)) for run in runs(text)] == [({"samples_per_s": 51}, 6)]


def test_a_rate_beside_only_held_out_values_gives_way_to_the_trainings():
    text = "".join(f"step {at} loss 0.5 | 500 img/s\nstep {at} val_loss 0.6 | 2000 img/s\n" for at in range(4))
    assert [(run.steady, run.final) for run in runs(text)] == [({"samples_per_s": 500}, {"loss": 0.5, "val_loss": 0.6})]


def test_keras_fitted_one_epoch_at_a_time_counts_each():
    text = "".join(
        f"100/100 [======] - {time // 10}s {time}ms/step - loss: 0.{9 - at}\n" * 2
        for at, time in enumerate((900, 250, 250, 250))
    )
    assert [(run.steady, len(run.records)) for run in runs(text)] == [({"steps_per_s": 4, "epoch_s": 25}, 4)]


@pytest.mark.parametrize(
    "rest",
    [
        " 99/100 [====>.] - ETA: 0s - loss: 0.2Epoch 1/4\n20/100 [=>....] - 2s 100ms/step - loss: 0.3\n"
        "100/100 [======] - 25s 250ms/step - loss: 0.2 - val_loss: 0.3\n",
        "Epoch 1/4\n50/50 - 5s - loss: 0.3\n100/100 - 25s - loss: 0.2 - val_loss: 0.3\n",
    ],
    ids=["verbose=1", "verbose=2"],
)
def test_the_heading_that_tensorflow_1_prints_before_validation_starts_no_run(rest):
    text = "".join(f"Epoch {epoch}/4\n{rest}" for epoch in range(1, 5))
    assert [(run.steady["epoch_s"], len(run.records)) for run in runs(2 * text)] == [(25, 4)] * 2


def test_bars_copied_from_a_notebook_keep_their_labels():
    text = "Epoch 9: 100%\n 60/60 [00:30<00:00, 2.00it/s]\nTesting: 100%\n 900/900 [01:40<00:00, 9.00it/s]\n"
    assert [run.records for run in runs(text)] == [[{"epoch": 9, "step": 60, "steps_per_s": 2}]]


def test_ep_is_an_epoch():
    assert len(runs("".join(f"Ep {epoch} it {at}: 50 img/s\n" for epoch in "12" for at in "123"))) == 1


def test_one_skipped_step_in_a_hundred_leaves_no_record_out():
    text = "".join(
        f"iteration {at}00/ 900 | elapsed time per iteration (ms): {time}.0 | number of skipped iterations: {skips}\n"
        for at, (time, skips) in enumerate([(900, 0), (80, 30), (100, 1), (100, 1), (100, 1)], 1)
    )
    (run,) = runs(text)
    assert [record.get("left_out") for record in run.records] == ["warm-up", "skipped steps", None, None, None]


def test_the_first_fairseq_has_no_colon_after_the_epoch():
    text = "".join(f"| epoch 002  {at}00 / 900 loss=3.25 (3.50), wps=70{at}, wpb=800, bsz=16\n" for at in (1, 2, 3))
    text += "| epoch 002 | train loss 3.40 | train ppl 10.56 | s/checkpoint 1000 | words/s 690\n"
    assert [(run.format, run.steady, run.final["loss"]) for run in runs(text)] == [
        ("fairseq", {"tokens_per_s": 702}, 3.4)
    ]


def test_mxnets_nodes_are_one_run():
    text = "".join(f"Node[{node}] Epoch[0] Batch [{at}]\tSpeed: 9{node} samples/sec\n" for node in "01" for at in "123")
    assert len(runs(text)) == 1


def test_of_nested_bars_the_one_over_batches_counts():
    text = ""
    for epoch in range(1, 4):
        text += "".join(f" 50%|# | {n}/40 [00:{n // 4:02}<00:05,  4.00it/s]\r" for n in (20, 40))
        text += f" 50%|# | 9/9 [00:01<00:00,  9.00it/s]\r 33%|# | {epoch}/3 [00:{11 * epoch}<00:11, 11.00s/it]\r"
    assert [run.steady for run in runs(text)] == [{"steps_per_s": 4}]


def test_bars_copied_from_a_terminal_each_count():
    text = "".join(f"100%|##| 80/80 [00:20<00:00,  {rate}it/s]\n" * 2 for rate in (2.05, 4.01, 4.02, 4.03))
    assert [run.steady for run in runs(text)] == [{"steps_per_s": 4.02}]


def test_the_trainers_predict_is_no_run_even_with_as_many_steps_as_its_training():
    text = SAMPLES["trainer"].text()
    bar = " 50%|# | 350/700 [00:05<00:05, 70.00it/s]\n100%|##| 700/700 [00:10<00:00, 70.00it/s]\n"
    assert gist(runs(text + bar)) == gist(runs(text))


def test_nanogpts_iterations_that_evaluate_are_left_out_however_many():
    text = "".join(
        f"step {at}: train loss 2.0, val loss 2.1\niter {at}: loss 2.5, time 5000.00ms\n"
        + f"iter {at + 5}: loss 2.5, time 100.00ms\n" * (at < 30)
        for at in range(10, 60, 10)
    )
    assert [run.steady for run in runs(text)] == [{"steps_per_s": 10}]


def test_keras_runs_are_compared_by_epoch_where_the_step_has_one_digit():
    text = "Epoch {}/2\n100/100 [====] - {}s 2s/step - loss: 0.3\n"
    found = runs("".join(text.format(epoch, time) for time in (151, 240) for epoch in (1, 2)))
    assert [run.steady[shared_unit(found)] for run in found] == [151, 240]


def test_an_estimators_rates_all_count_when_the_loss_is_printed_less_often():
    text = "".join(f"global_step/sec: {rate}\n" for rate in (50, 51, 52)) + "loss = 0.5, step = 301\n"
    assert rates(runs(text)[0]) == [{"steps_per_s": rate} for rate in (50, 51, 52)]


def test_keras_evaluating_on_its_training_data_is_not_training():
    text = SAMPLES["keras 3"]._replace(tail="").text()
    bar = "".join(f"{at}/500 ━━━━━━━━━━ 5s 12ms/step - loss: 7.0000\r" for at in (1, 250, 500))
    assert gist(runs(text + 2 * bar)) == gist(runs(text))


def test_singas_benchmark_is_read():
    text = "Throughput = 90.5 per second\nTotal=0.25\nThroughput = 70.5 per second\n"
    assert [run.steady for run in runs(text)] == [{"samples_per_s": 90.5}, {"samples_per_s": 70.5}]


def test_the_names_of_a_meters_phases_and_metrics_are_not_misread(tmp_path, caplog):
    clock = itertools.count().__next__
    with hl.Meter(2, metrics={"true_rate": lambda: 1}, path=tmp_path / "run.jsonl", clock=clock) as meter:
        for _ in meter.epoch(range(6)):
            with meter.phase("loss"):
                meter.step(4, loss=7.0)
    for (run,) in (read_log(tmp_path / "run.jsonl").runs, runs(caplog.text)):
        assert [record.get("left_out") for record in run.records] == ["warm-up", None, None, None]
        assert {run.final["loss"], *(record["loss"] for record in run.records)} == {7}


def test_a_pattern_reads_other_formats():
    text = "".join(f"#{at} took {time} ms, cost {at / 2}.\n" for at, time in enumerate((900, 250, 250, 250)))
    (run,) = runs(text, r"^#(?P<step>\d+) took (?P<step_ms>\S+) ms, cost (?P<loss>\S+)$")
    assert (run.format, run.steady, run.final) == ("pattern", {"steps_per_s": 4}, {"loss": 1.5})
    assert runs(text, r"took (\d+)")[0].records[0] == {"samples_per_s": 900}


def test_a_format_can_be_chosen():
    assert runs(SAMPLES["meter"].text(), format="lightning")[0].steady == {"steps_per_s": 3}


def test_the_meters_stored_lines_open_and_newer_ones_are_refused():
    text = (FIXTURES / "meter-v1.jsonl").read_text()
    (run,) = runs(text)
    assert run.steady == {"samples_per_s": 4, "tokens_per_s": 40, "steps_per_s": 1, "epoch_s": 9}
    assert run.final == pytest.approx({"loss": 34 / 18, "accuracy": 1, "val_accuracy": 0.75})
    with pytest.raises(ValueError, match="upgrade hotloop"):
        runs(text.replace('"hotloop_meter": 1', '"hotloop_meter": 2'))


def test_a_meter_and_both_of_its_logs_agree(tmp_path, caplog):
    ticks = itertools.accumulate(random.Random(0).choices(range(1, 9), k=10_000))
    for _ in range(2):
        with hl.Meter(5, warmup=12, path=tmp_path / "run.jsonl", clock=lambda: next(ticks)) as meter:
            for size in random.Random(1).choices(range(1, 99), k=63):
                meter.step(size, loss=1 / size)
    for found in (read_log(tmp_path / "run.jsonl").runs, runs(caplog.text)):
        assert len(found) == 2
        assert found[1].steady == pytest.approx(meter.steady, rel=1e-4)


def test_a_long_run_is_sampled_evenly_and_keeps_its_ends_its_evaluation_and_its_neighbours(monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK", 1 << 15)
    noise = random.Random(0)
    speeds = [round(noise.gauss(1000 + at / 100, 20), 2) for at in range(30_000)]
    rows = [
        f"Epoch[0] Batch [{at}]\tSpeed: {speed} samples/sec\taccuracy={at / 1e5:f}\n" for at, speed in enumerate(speeds)
    ]
    rows.insert(20_011, "Epoch[0] Validation-accuracy=0.5\n")
    short = SAMPLES["gluoncv"].text()
    first, long, *last = runs(short + "".join(rows) + short + "noise\n" * 9000 + short, records=2000)
    assert gist([first, *last]) == gist(runs(short) * 3)
    assert 400 < len(long.records) <= 1001
    assert [long.records[at]["step"] for at in (0, -1)] == [0, 29_999]
    assert statistics.mean(record["step"] for record in long.records) == pytest.approx(15_000, rel=0.06)
    assert long.steady["samples_per_s"] == pytest.approx(statistics.median(speeds), rel=0.03)
    assert long.final == {"accuracy": 0.29999, "val_accuracy": 0.5}
    assert "even sample" in long.notes[0]


def test_the_number_of_runs_is_bounded_and_said(monkeypatch):
    monkeypatch.setattr(tracker, "MOST_RUNS", 5)
    found = runs(SAMPLES["nanogpt"].text() * 20)
    assert [len(run.records) for run in found] == [7] * 4 + [7 * 16]
    assert "over 5 runs" in found[-1].notes[0]


def test_shuffled_fragments_of_all_formats_never_raise():
    chance = random.Random(0)
    words = re.findall(r"\s+|\d+|[A-Za-z_]+|.", "".join(sample.text() for sample in SAMPLES.values()))
    odd = ["0", "0.0", "1e999", "9" * 400, "1,2,3", "nan", "\n", "İ", ".", "-", "0000"]
    for _ in range(150):
        starts = chance.choices(range(len(words)), k=6)
        pieces = [word for start in starts for word in words[start : start + 300]]
        for at in chance.choices([at for at, word in enumerate(pieces) if word.isdigit()], k=60):
            pieces[at] = chance.choice(odd)
        for run in runs("".join(pieces)):
            assert all(0 < rate < math.inf for rate in run.steady.values())
            assert run.steady


# The first steady rate of each run, to 3%, model-labelled from the logs.
SHARED_RATES = {
    "estimator-1": [1044], "estimator-2": [3170], "fairseq-1": [397_500], "fairseq-2": [57_800], "fairseq-3": [307],
    "fairseq-4": [12_800], "hf-1": [1 / 112], "hf-2": [196_608 / 3.55], "hf-3": [1024 / 6.39], "keras-1": [1e6 / 82],
    "keras-3": [1e6 / 572], "keras-4": [1 / 0.0295], "megatron-1": [4 / 1.38], "megatron-2": [8 / 0.381],
    "megatron-3": [2048 / 423], "mmengine-1": [5], "mmengine-2": [1 / 0.035], "mmengine-3": [1 / 2.73],
    "mxnet-1": [690], "mxnet-2": [2750], "nanogpt-1": [1 / 0.895], "nanogpt-2": [1 / 1.097], "singa-1": [4.19],
    "singa-3": [2.64, 1.53], "sockeye-1": [53.4], "sockeye-3": [163], "sockeye-4": [72.8, 49.8, 65.8, 43.3],
    "sockeye-6": [1357], "timm-1": [505], "timm-2": [792], "timm-3": [423], "torchtitan-1": [6785],
    "torchtitan-2": [5864], "tqdm-1": [1 / 112.7], "tqdm-2": [1 / 2.82, 1 / 2.97], "mxnet-14563-1.3.1": [1560],
    "mxnet-14563-1.4.1": [950], "mxnet-14563-1.5.0": [1306],
}  # fmt: skip


@pytest.mark.skipif(not PUBLIC_LOGS.is_dir(), reason="needs ../shared/logs")
@pytest.mark.parametrize("name", SHARED_RATES)
def test_real_logs_read_rightly_however_they_are_mangled(name):
    text = (PUBLIC_LOGS / f"{name}.log").read_bytes().decode()
    found = runs(text)
    assert [next(iter(run.steady.values())) for run in found] == pytest.approx(SHARED_RATES[name], rel=0.03)
    for how, mangle in MANGLINGS.items():
        assert gist(runs(mangle(text.rstrip("\n") + "\n"))) == gist(found), how
