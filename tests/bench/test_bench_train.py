"""hotloop bench train. Quality is checked against plain training loops; speed is never asserted."""

import json
import math
import runpy
import sys

import pytest
from command_line import call
from places import ROOT

torch = pytest.importorskip("torch")
pytest.importorskip("scipy")
pytest.importorskip("matplotlib")

from torch.nn import functional as F  # noqa: E402

import hotloop  # noqa: E402
from hotloop.bench.train import cnn, findings, mlp, plan, runner, seq2seq  # noqa: E402
from hotloop.bench.train import report as words  # noqa: E402
from hotloop.compare.runs import Runner  # noqa: E402
from hotloop.compare.variants import Variant  # noqa: E402
from hotloop.measure.sweep.devices import Device  # noqa: E402
from hotloop.tuning.install import install  # noqa: E402
from hotloop.tuning.rewrites import EXACT  # noqa: E402

BRIEFLY = "--device", "cpu", "--threads", 1, "--tune-budget", 0.01


@pytest.fixture
def train(capsys):
    return lambda *arguments: call(capsys, "bench", "train", *arguments)


@pytest.fixture
def every_rewrite(monkeypatch):
    """Which rewrites `tune` keeps depends on the clock. Quality must hold with them all."""
    tune = hotloop.tune

    def tune_and_keep_all(*args, **options):
        result = tune(*args, **options)
        install(result.model, [rewrite.name for rewrite in EXACT])
        return result

    monkeypatch.setattr(hotloop, "tune", tune_and_keep_all, raising=False)


def first_model(workload, seed):
    torch.manual_seed(seed + 1)
    return workload.model()


def test_the_defaults_are_the_documented_workloads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(plan, "present", lambda: ["cpu"])
    chosen = plan.choose("mlp")
    assert [size // 1000 for size in chosen.workload.sizes] == [5, 10, 20, 30, 40, 50, 60, 80, 100]
    assert (chosen.workload.turns, chosen.devices) == (50, [Device("cpu", 1), Device("cpu", 8)])
    assert [tuple(p.shape) for p in chosen.workload.model().parameters()][::2] == [(256, 1000), (32, 256)]
    chosen = plan.choose("cnn")
    assert (chosen.workload.turns, chosen.devices) == (10, [Device("cpu", 8)])
    shapes = [tuple(p.shape) for p in chosen.workload.model().parameters()][::2]
    assert shapes == [(20, 1, 5, 5), (50, 20, 5, 5), (500, 800), (10, 500)]
    monkeypatch.setattr(plan, "present", lambda: ["cpu", "cuda:0", "cuda:1"])
    assert plan.choose("mlp").devices == [Device("cpu", 8), Device("cuda:0"), Device("cuda:1")]
    assert plan.choose("mlp", devices=["cuda"]).devices == [Device("cuda:0")]


def test_mlp_follows_gradient_descent_at_each_thread_count(train, every_rewrite, monkeypatch):
    threads, seen, loss = torch.get_num_threads(), set(), mlp.Mlp.loss
    monkeypatch.setattr(mlp.Mlp, "loss", lambda *args: (seen.add(torch.get_num_threads()), loss(*args))[1])
    done = train("mlp", "--size", 40, "--size", 20, "--epochs", 3, "--seed", 7, *BRIEFLY, "--threads", 3, "--json")
    assert (done.status, torch.get_num_threads(), seen) == (0, threads, {1, 3})
    assert len(done.json["results"]) == 8
    for result in done.json["results"]:
        workload = mlp.Mlp(quick=False)
        model, (x, y) = first_model(workload, 7), workload.data(result["size"], 7)
        for record in result["history"]:
            expected = ((model(x) - y) ** 2).mean()
            assert record["loss"] == pytest.approx(expected.item(), rel=1e-5)
            for param, grad in zip(model.parameters(), torch.autograd.grad(expected, model.parameters()), strict=True):
                param.data -= 0.01 * grad
        assert result["compute_s"] == pytest.approx(sum(record["seconds"] for record in result["history"]))
        assert (len(result["history"]), result["transfer_s"], result["transfer_each_epoch_s"]) == (3, 0, 0)
    assert [each["quality"]["agrees"] for each in done.json["comparisons"]] == [True] * 4
    assert done.json["crossovers"] == []
    assert "No GPU" in done.json["notes"][0]


def test_cnn_follows_a_plain_training_loop(train, every_rewrite, monkeypatch, tmp_path):
    monkeypatch.setattr(cnn, "_GENERATED", 500)
    done = train("cnn", "--size", 100, "--epochs", 2, *BRIEFLY, "--json", "--report", tmp_path / "cnn.html")
    workload = cnn.Cnn(quick=False)
    model, (x, y, held_out, answers) = first_model(workload, 0), workload.data(100, 0)
    optimizer = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9, weight_decay=1e-5)
    shuffler = torch.Generator().manual_seed(0)
    for epoch in range(2):
        order, outputs = torch.randperm(100, generator=shuffler), []
        for batch in order.split(64):
            outputs.append(model(x[batch]))
            optimizer.zero_grad()
            F.cross_entropy(outputs[-1], y[batch]).backward()
            optimizer.step()
        expected = {
            "loss": F.cross_entropy(torch.cat(outputs), y[order]).item(),
            "accuracy": (torch.cat(outputs).argmax(1) == y[order]).double().mean().item(),
            "val_accuracy": (model(held_out).argmax(1) == answers).double().mean().item(),
        }
        for result in done.json["results"]:
            assert {key: result["history"][epoch][key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert done.err.count(f"train loss {expected['loss']:.4f}, train accuracy {expected['accuracy']:.4f}, eval") == 2
    page = (tmp_path / "cnn.html").read_text()
    assert (page.count("<svg"), "The images are generated" in page) == (3, True)


@pytest.mark.slow
def test_cnn_reaches_93_percent_on_real_digits(train, every_rewrite, monkeypatch, tmp_path):
    pytest.importorskip("mlxtend")
    monkeypatch.setattr(sys, "argv", ["mlxtend_digits.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "mlxtend_digits.py"), run_name="__main__")
    done = train("cnn", "--data", tmp_path, "--seed", 1, "--variant", "hotloop", *BRIEFLY, "--json")
    assert done.json["results"][0]["history"][-1]["val_accuracy"] >= 0.93


def test_an_error_in_evaluation_fails_only_its_own_run(train, monkeypatch):
    def evaluate(self):
        if self._entry.seed == 1:
            raise MemoryError
        return 0.5

    monkeypatch.setattr(cnn, "_GENERATED", 50)
    monkeypatch.setattr(cnn._Training, "_evaluate", evaluate)
    done = train("cnn", "--size", 4, "--epochs", 2, "--seed", 1, "--seed", 0, "--variant", "stock", *BRIEFLY, "--json")
    assert (done.status, [result["error"] for result in done.json["results"]]) == (1, ["MemoryError", None])


def test_logs_reads_the_epochs_of_cnn(train, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(cnn, "_GENERATED", 50)
    done = train("cnn", "--size", 10, "--epochs", 3, "--variant", "stock", *BRIEFLY, "--json")
    (tmp_path / "log").write_text(done.err)
    (run,) = call(capsys, "logs", tmp_path / "log", "--json").json["runs"]
    for read, true in zip(run["records"], done.json["results"][0]["history"], strict=True):
        assert read["samples_per_s"] == pytest.approx(10 / true["seconds"], abs=0.06)
        assert (read["epoch"], read["loss"]) == pytest.approx((true["epoch"], true["loss"]), abs=1e-4)


def test_a_part_of_files_that_are_sorted_by_label_has_every_label(tmp_path):
    for part in ("train", "t10k"):
        labels = bytes(label for label in range(10) for _ in range(20))
        pixels = b"".join(bytes([label * 25]) * 784 for label in labels)
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(bytes.fromhex("00000801 000000c8") + labels)
        header = bytes.fromhex("00000803 000000c8 0000001c 0000001c")
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(header + pixels)
    workload = cnn.Cnn(quick=False, data=tmp_path)
    images, labels, held_out, _ = workload.data(100, 0)
    assert (workload.sizes, len(held_out), set(labels.tolist()), workload.notes) == ([200], 200, set(range(10)), ())
    torch.testing.assert_close(images.mean((1, 2, 3)), labels * 25 / 255)
    with pytest.raises(ValueError, match="has 200 training images"):
        cnn.Cnn(quick=False, data=tmp_path, size=[201])


def test_seq2seq_learns_and_logs_what_logs_and_compare_read(train, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(seq2seq, "BATCH", 16)
    monkeypatch.setattr(seq2seq, "_LAYERS", 1)
    done = train("seq2seq", "--batches", 150, *BRIEFLY, "--report", tmp_path / "page.html")
    (tmp_path / "log").write_text(done.out)
    stock, ours = call(capsys, "logs", tmp_path / "log", "--json").json["runs"]
    for run in (stock, ours):
        assert [record["step"] for record in run["records"]] == [50, 100, 150]
        first, _, last = (record["perplexity"] for record in run["records"])
        assert 1 < last < first / 2
        for record in run["records"]:
            assert record["perplexity"] == pytest.approx(math.exp(record["loss"]), rel=1e-4)
            assert record["samples_per_s"] == pytest.approx(16 * record["steps_per_s"], rel=1e-3)
            assert record["tokens_per_s"] == pytest.approx(8 * record["samples_per_s"], rel=0.05)
    assert ours["records"][-1]["perplexity"] == pytest.approx(stock["records"][-1]["perplexity"], abs=0.02)
    replay = Runner()(Variant("log", [sys.executable, "-c", f"print({done.out!a})"], {"PYTHONUTF8": "1"}))
    assert replay.values["tokens_per_s"] in (stock["overall"]["tokens_per_s"], ours["overall"]["tokens_per_s"])
    assert replay.quality["val_perplexity"] == ours["final"]["val_perplexity"]


def test_the_copier_cannot_see_the_token_that_it_predicts():
    workload = seq2seq.Seq2seq(quick=True)
    model, ((source, so_far), target) = workload.model(), workload.example(workload.data(64, 0))
    assert torch.equal(so_far[:, 1:], target[:, :-1])
    changed = so_far.clone()
    changed[:, 3:] = 7
    torch.testing.assert_close(model(source, changed)[:, :3], model(source, so_far)[:, :3])


def test_a_second_device_has_its_transfers_timed_apart(tmp_path):
    """To torch, "cpu:0" is another device than "cpu", so moving a tensor there copies it."""
    chosen = plan.choose("mlp", size=[16, 32], epochs=2, tune_budget_s=0.01)
    chosen = chosen._replace(devices=[Device("cpu", 1), Device("cpu:0")])
    run = runner.Runner(chosen, print, lambda *_: None)
    run.run()
    for result in run.results:
        moved = result["device"] == "cpu:0"
        assert (result["transfer_s"] > 0, result["transfer_each_epoch_s"] > 0) == (moved, moved)
    document = json.loads(json.dumps(findings.document(chosen, list(run.devices.values()), run.results)))
    assert [each["sizes"] for each in document["crossovers"]] == [[16, 32]] * 6
    words.write(document, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(part in page for part in ("stock, data copied each epoch: cpu:0 beats cpu", "transfer to cpu:0, once"))
    assert "No GPU" not in page


def test_the_crossover_moves_with_transfer_and_start_up():
    def result(device, size, epoch_s, copy_s=0.0):
        costs = {"transfer_s": copy_s, "transfer_each_epoch_s": 10 * copy_s, "warm_up_s": 0}
        return {"variant": "stock", "device": device, "size": size, "history": [{"seconds": epoch_s}] * 10, **costs}

    devices = [
        {"device": name, "gpu": name == "gpu", "start_up_s": 900 * (name == "gpu")} for name in ("1", "8", "gpu")
    ]
    results = []
    for size in (1, 10, 100, 1000):
        results += [result("1", size, 8 * size), result("8", size, size), result("gpu", size, 5 + size / 10, size / 2)]
    found = {each["mode"]: each["from_size"] for each in findings.crossovers(devices, results)}
    assert found == {"resident": 10, "copied": 100, "cold": 1000}


def test_the_headline_is_the_quotient_of_the_bars_when_an_epoch_stalls_and_a_seed_fails():
    def result(variant, seed, *epochs):
        history = [{"seconds": each, "val_accuracy": 0.9} for each in epochs]
        facts = {"variant": variant, "device": "cpu", "size": 8, "seed": seed, "history": history}
        return {**facts, "error": None if epochs else "MemoryError", "compute_s": sum(epochs)}

    results = [result("stock", 0, 1, 1.1, 0.9, 1), result("hotloop", 0, 1, 1, 1, 5)]
    results += [result("stock", 1, 9, 9, 9, 9), result("hotloop", 1)]
    document = findings.document(plan.choose("cnn", quick=True, devices=["cpu"]), [], results)
    (stock,), (ours,) = words.bars(document)[1].values()
    assert (stock.height, ours.height) == (4, 8)
    assert 0 < ours.interval[0] < stock.interval[0] < 4 < stock.interval[1] < 8 < ours.interval[1]
    assert "trains at 0.50× the speed of stock PyTorch (95% interval " in words.conclusions(document)[0]


def test_a_difference_in_quality_is_said(train, monkeypatch):
    monkeypatch.setattr(hotloop.optim, "SGD", lambda params, lr: torch.optim.SGD(params, lr=math.inf))
    done = train("mlp", "--size", 8, "--epochs", 2, *BRIEFLY)
    assert all(part in done.out for part in ("to a different quality", "differs by more than 0.0001", "nan"))


def test_a_size_that_does_not_fit_or_an_interrupt_loses_nothing(train, monkeypatch):
    arguments = "mlp", "--size", 8, "--epochs", 1, "--variant", "stock", *BRIEFLY
    done = train(*arguments, "--size", 10**12)
    assert (done.status, "GB of memory" in done.out, "Compute" in done.out) == (1, True, True)
    data = mlp.Mlp.data

    def interrupt_at_16(self, size, seed):
        if size == 16:
            raise KeyboardInterrupt
        return data(self, size, seed)

    monkeypatch.setattr(mlp.Mlp, "data", interrupt_at_16)
    done = train(*arguments, "--size", 16, "--json")
    assert (done.status, [result["size"] for result in done.json["results"]]) == (130, [8])


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("", "mlp, cnn, seq2seq"),
        ("rnn", "'mlp', 'cnn', 'seq2seq'"),
        ("mlp --data .", "--data is for cnn"),
        ("seq2seq --epochs 2", "--epochs is for mlp and cnn"),
        ("seq2seq --batches 70", "multiple of 50"),
        ("cnn --data absent", "There is no folder absent"),
        ("mlp --device tpu", "Choose from: cpu"),
        ("mlp --size 0", "--size"),
        ("mlp --tune-budget nan", "positive number"),
        ("mlp --report absent/page.html", "create it first"),
    ],
)
def test_bad_use_is_one_line(train, line, remedy):
    done = train(*line.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert remedy in done.err
