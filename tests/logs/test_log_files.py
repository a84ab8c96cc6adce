"""CSV, JSON and TensorBoard's events, and files that are no log."""

import csv
import gzip
import io
import json

import pytest
from command_line import call
from places import FIXTURES

from hotloop.logs import Reader, read_log, reader

HEADER = ["epoch", "samples_per_sec", "step", "train_loss", "val_loss"]
ROWS = [[0, 1812.5, 1000, 0.9, ""], [0, 1820.25, 2000, 0.8, ""], [0, "", 2000, "", 0.85], [0, 1818.125, 3000, 0.7, ""]]
READ = [({"samples_per_s": 1818.125}, [1000, 2000, 3000], {"loss": 0.7, "val_loss": 0.85})]


def gist(data):
    runs = read_log(data if isinstance(data, bytes) else data.encode()).runs
    return [(run.steady, [record.get("step") for record in run.records], run.final) for run in runs]


def table(header=HEADER, rows=ROWS, number=str, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(
        [header, *([cell if cell == "" else number(cell) for cell in row] for row in rows)]
    )
    return out.getvalue()


def german(number):
    return f"{number:,}".translate(str.maketrans(".,", ",."))


@pytest.mark.parametrize(
    "data",
    [
        table(),
        table().encode("utf-8-sig"),
        table(delimiter="\t").encode("utf-16"),
        gzip.compress(table(lineterminator="\r").encode()),
        table(quoting=csv.QUOTE_ALL),
        table(number="{:,}".format),
        table(number=german),
        "sep=;\r\n" + table(number=german, delimiter=";"),
        table(number=lambda each: f"{each:_}".replace("_", "\u202f"), delimiter=";"),
        "Run 7, after the fix,,,\n\n" + table().replace("\r\n", "\n,,,,\n\n") + "Average,1816.96,,,\n",
        table(["  Epoch", " Images/s", "Global Step", "Loss/train", "Loss/val"]),
        table(["epoch", "run-7 - perf/samplesPerSecond", "trainer/global_step", "run-7 - train/loss", "eval/loss"]),
        table(rows=[*ROWS[:2], HEADER, *ROWS[2:]]),
        table() + "0,18",
        table([*HEADER, "note", "eval_samples_per_second"], [[*row, "a,\n9 samples/s", 9000] for row in ROWS]),
    ],
    ids=range(15),
)
def test_a_table_reads_the_same_however_it_was_saved(data):
    assert gist(data) == READ


@pytest.mark.parametrize(
    ("column", "cell", "steady"),
    [
        ("step_time_ms", lambda n: 250, 4),
        ("Iter time (s)", lambda n: 0.25, 4),
        ("s/it", lambda n: 0.25, 4),
        ("it/s", lambda n: 4, 4),
        ("steps_per_min", lambda n: 240, 4),
        ("elapsed", lambda n: f"0:{(7 + n // 4) // 60:02}:{(7 + n // 4) % 60:02}", 4),
        ("_runtime", lambda n: 7 + n / 4, 4),
        ("Wall time", lambda n: 1_700_000_000.5 + n / 4, 4),
        ("timestamp", lambda n: 1_700_000_000_000 + 250 * n, 4),
        ("time", lambda n: f"2024-01-02T03:{n // 240:02}:{n // 4 % 60:02}", 4),
    ],
)
def test_any_name_for_a_time_or_a_rate_is_read_in_csv_and_json(column, cell, steady):
    rows = [{"step": n, column: cell(n), "data_time_ms": 3} for n in range(100, 900, 100)]
    as_lines = "".join(json.dumps(row) + "\n" for row in rows)
    as_columns = json.dumps({name: [row[name] for row in rows] for name in rows[0]}, indent=1)
    for data in table(list(rows[0]), [list(row.values()) for row in rows]), as_lines, json.dumps(rows), as_columns:
        assert [found for found, _, _ in gist(data)] == [{"steps_per_s": pytest.approx(steady)}]


@pytest.mark.parametrize(("name", "cell"), [("time", "00:50"), ("dur", "50.0000")])
def test_a_table_that_was_printed_with_blanks_is_read(name, cell):
    rows = "".join(f"{n:7}   \x1b[36m1.5\x1b[0m   0.7   {cell}\nBetter model found\n" for n in range(5))
    (run,) = read_log(f"Loading\nepoch  train_loss  valid_loss  {name}\n-----  ---  ---  ---\n{rows}".encode()).runs
    assert (run.steady, run.final) == ({"epoch_s": 50}, {"loss": 1.5, "val_loss": 0.7})


def test_a_long_table_is_sampled_and_keeps_its_ends():
    rows = [[n, 1000 + n / 100, 1 / n] for n in range(1, 20_001)]
    (run,) = read_log(table(["step", "img/s", "loss"], rows).encode(), records=1000).runs
    assert (200 < len(run.records) <= 501, run.records[0]["step"], run.records[-1]["step"]) == (True, 1, 20_000)
    assert (run.steady, run.final) == ({"samples_per_s": pytest.approx(1100, rel=0.02)}, {"loss": 1 / 20_000})


def test_a_cell_that_is_no_number_is_left_out_and_counted():
    (run,) = read_log(table(rows=[*ROWS, [0, "#DIV/0!", 4000]]).encode()).runs
    assert (len(run.records), run.notes) == (3, ["Cells that are no number were left out: 1."])


def test_a_time_that_keeps_rising_is_the_runs_and_one_that_does_not_is_the_epochs():
    for times in (93.5, 121.5, 150.5, 177.5), (93.5, 28.0, 29.0, 27.0):
        (run,) = read_log(table(["epoch", "time"], enumerate(times, 1)).encode()).runs
        assert [record["epoch_s"] for record in run.records] == [93.5, 28, 29, 27]


def test_rows_of_validation_and_of_other_ranks_are_not_the_trainings():
    rows = [
        {"rank": rank, "split": split, "step": n, "loss": loss, "perf": {"tokens_per_s": rate}}
        for rank in range(2)
        for n in (1, 2, 3)
        for split, loss, rate in (("train", 0.5, 900), ("val", 0.7, 5000))
    ]
    assert gist("\n".join(map(json.dumps, rows))) == [
        ({"tokens_per_s": 900}, [1, 2, 3], {"loss": 0.5, "val_loss": 0.7})
    ]


def test_json_lines_may_be_of_any_length_and_come_in_any_pieces(monkeypatch):
    losses = {f"d{at}.loss_part": 0.125 for at in range(2000)}
    rows = ({"lr": 1e-4, "data_time": 0.01, "loss": 10.5, **losses, "time": 0.8, "step": n} for n in (50, 100, 150))
    data = ("starting\n" + "".join(json.dumps(row) + "\n" for row in rows)).encode()
    assert gist(data) == [({"steps_per_s": 1.25}, [50, 100, 150], {"loss": 10.5})]
    monkeypatch.setattr(reader, "_BLOCK", 601)
    pieces = Reader()
    pieces.feed(data)
    assert pieces.finish().runs == read_log(data).runs


def test_a_cut_line_of_json_gives_no_number_and_costs_no_other_record():
    first, second, third, *rest = (FIXTURES / "meter-v1.jsonl").read_text().splitlines(keepends=True)
    cut = second[: second.index('"tokens_per_s": 4') + 17]
    expected = read_log("".join([first, third, *rest]).encode()).runs[0]
    for end in "\n", "":
        (run,) = read_log("".join([first, cut + end, third, *rest]).encode()).runs
        assert (run.records, run.notes) == (expected.records, ["Lines of JSON that are not whole were left out: 1."])


def test_messages_in_json_lines_are_read_as_text():
    rows = ({"log": f"step {n} 900 img/s\n", "stream": "stdout", "time": "2024-01-02T03:04:05Z"} for n in (1, 2))
    assert gist("\n".join(map(json.dumps, rows))) == [({"samples_per_s": 900}, [1, 2], {})]


@pytest.mark.slow
def test_the_files_of_a_real_trainer_are_read(tmp_path):
    pytest.importorskip("tensorboard")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels).square().mean()}

    data = [{"x": torch.ones(2), "labels": torch.ones(1)}] * 16
    options = {"logging_steps": 2, "max_steps": 8, "eval_strategy": "steps", "use_cpu": True, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(tmp_path, report_to="tensorboard", **options)
    trainer = transformers.Trainer(Model(2, 1), arguments, train_dataset=data, eval_dataset=data)
    summary = trainer.train().metrics
    trainer.save_state()
    *_, logged, evaluated, _ = trainer.state.log_history
    for path in tmp_path / "trainer_state.json", next(tmp_path.rglob("events.out.*")):
        (run,) = read_log(path).runs
        assert run.steady["samples_per_s"] == pytest.approx(summary["train_samples_per_second"])
        assert run.final == pytest.approx({"loss": logged["loss"], "val_loss": evaluated["eval_loss"]})


@pytest.mark.parametrize("new_style", [False, True])
@pytest.mark.parametrize(
    ("tag", "steady"), [("perf/tokens_per_sec", {"tokens_per_s": 900}), ("lr", {"steps_per_s": 4})]
)
def test_tensorboards_events_give_their_rate_or_else_that_of_their_steps(tmp_path, tag, steady, new_style):
    pytest.importorskip("tensorboard")
    with pytest.importorskip("torch.utils.tensorboard").SummaryWriter(tmp_path) as writer:
        for n in range(10, 200, 10):
            options = {"walltime": 1_700_000_000.125 + n / 4, "new_style": new_style}
            writer.add_scalar("Loss/train", 1 / n, n, **options)
            writer.add_scalar(tag, 900, n, **options)
            writer.add_scalar("Loss/val", 0.25, n // 50, **options)
            writer.add_scalar("val/tokens_per_sec", 5000, n, **options)
        writer.add_text("note", "9 samples/s")
    (path,) = tmp_path.iterdir()
    for data in path.read_bytes(), path.read_bytes()[:-9]:
        assert [(rates, final) for rates, _, final in gist(data)] == [
            (steady, pytest.approx({"loss": 1 / 190, "val_loss": 0.25}))
        ]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ((FIXTURES / "compare-v1.json").read_text(), "the result of 'hotloop compare'"),
        (json.dumps(json.loads((FIXTURES / "compare-v1.json").read_text())), "the result of 'hotloop compare'"),
        ((FIXTURES / "compare-v1.json").read_text()[:-99], "JSON is damaged"),
        ((FIXTURES / "bisect-v1.json").read_text(), "the result of 'hotloop bisect'"),
        ('{\n"steps_per_s": 9, "shares": {}, "findings": []}', "the result of 'hotloop profile'"),
        ('{\n"log_history": [{"step": 5, "loss": 0.5, "eval_steps_per_second": 9}]}', "only when training ends"),
        ('{\n"name": "x", "limits": [{"samples_per_s": 9}]}', "a JSON document without the rows"),
        ("PK\x03\x04 900 samples/s", "a zip file"),
        ("step;img/s\n1;1.234\n2;1.250\n", "line 2 has 1.234 for 'img/s', which may be a fraction or thousands"),
        ("step,time\n1,45352.99305556\n2,45352.99652778\n", "may be seconds or a spreadsheet's date"),
        ("step,img/s\n1,1,234.5\n", "line 2 has more cells than the header"),
        ("step,a - img/s,b - img/s\n1,900,500\n", "several columns for 'img/s'"),
    ],
    ids=range(12),
)
def test_a_file_that_is_no_log_or_is_ambiguous_is_refused_by_name(capsys, tmp_path, data, said):
    (tmp_path / "file").write_text(data)
    done = call(capsys, "logs", tmp_path / "file")
    assert (done.status, done.err.count("\n"), str(tmp_path / "file") in done.err) == (2, 1, True)
    assert said in done.err


def test_hotloops_own_output_for_a_log_is_no_log(capsys, tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "a.csv").write_text(table())
    done = call(capsys, "logs", tmp_path / "a.csv", "--json", "--report", tmp_path / "a.html")
    (tmp_path / "a.json").write_text(done.out)
    assert all("not a training log" in call(capsys, "logs", tmp_path / name).err for name in ("a.json", "a.html"))
