"""The timing loop, the metric benchmark and the command line."""

import importlib.util
import json
import re
import sys

import numpy as np
import oracle
import pytest
from oracle import close_to
from scipy import stats
from sklearn import metrics as sk

import hotloop as hl
from hotloop import cli
from hotloop.bench.metrics import choice, footprint, metric_sweep, placements
from hotloop.bench.metrics.attempt import Attempt, Data
from hotloop.bench.metrics.cases import CASES, FAMILY_CASES, FAMILY_SAMPLE, Cell, generate
from hotloop.bench.metrics.entrants import ENTRANTS, Entrant
from hotloop.bench.metrics.family_peers import LIBRARIES
from hotloop.bench.metrics.oracle import right_value
from hotloop.measure import machine
from hotloop.measure.sweep import devices
from hotloop.measure.timing import laps, race


class FakeTime:
    def __init__(self):
        self.now, self.order = 0.0, []

    def job(self, name, *seconds):
        """Takes each of `seconds` once, and then the last for ever."""
        costs = list(seconds)

        def run():
            self.now += costs.pop(0) if len(costs) > 1 else costs[0]
            self.order.append(name)

        return run

    def race(self, jobs, **options):
        return race(jobs, clock=lambda: self.now, **options)


def test_rivals_take_turns_after_a_warm_up():
    time = FakeTime()
    seconds = time.race({"a": time.job("a", 5, 0.02), "b": time.job("b", 0.03)}, rounds=3)
    assert seconds == pytest.approx({"a": 0.02, "b": 0.03})
    assert [set(time.order[at : at + 2]) for at in range(0, len(time.order), 2)] == [{"a", "b"}] * 4


def test_a_slow_job_sits_out_and_a_quick_one_is_repeated():
    time = FakeTime()
    seconds = time.race({"slow": time.job("slow", 3), "quick": time.job("quick", 1, 2**-10)}, rounds=5, turn_s=2**-7)
    assert seconds == {"slow": 3, "quick": 2**-10}
    assert (time.order.count("slow"), time.order.count("quick")) == (2, 2 + 4 * 8)


def test_a_job_that_fails_later_is_reported_and_the_others_go_on():
    time, failures, tries = FakeTime(), [], iter(range(2))

    def flaky():
        time.job("flaky", 1)()
        1 / (1 - next(tries))

    seconds = time.race({"flaky": flaky, "sound": time.job("sound", 1)}, failed=lambda name, _: failures.append(name))
    assert (seconds, failures) == ({"sound": 1}, ["flaky"])


def test_the_benchmark_checks_against_right_values():
    def right(metric):
        preds, target = generate(CASES[metric].input, 200_000 // 10, CASES[metric].outputs or 100)
        return right_value(metric, preds, target).tolist(), preds.astype(float), target

    value, p, y = right("perplexity+top1+top5")
    top = [oracle.top_k(p, y, None, k) for k in (1, 5)]
    assert value == close_to([np.exp(oracle.logit_loss(p, y, None)), *top], False)
    for metric, average in (("f1", "binary"), ("macro-f1", "macro")):
        value, p, y = right(metric)
        assert value == close_to([oracle.f1(p.argmax(1), y, None, average)])
    value, p, y = right("pearson")
    assert value == close_to([oracle.pearson(p, y.astype(float), None)])
    assert right("rmse")[0] == close_to([sk.root_mean_squared_error(y.astype(float), p)])


def calibration_error(p, y):
    confidence, bins = p.max(1), np.digitize(p.max(1), np.linspace(0, 1, 16), right=True)
    return sum(abs((confidence - (p.argmax(1) == y))[bins == each].sum()) for each in set(bins)) / len(y)


# For the metrics whose oracle no scikit-learn entrant checks.
DEFINITIONS = {
    "specificity": lambda p, y: np.mean([sk.recall_score(y != c, p.argmax(1) != c) for c in range(p.shape[1])]),
    "mrr": lambda p, y: sk.label_ranking_average_precision_score(np.eye(p.shape[1])[y], p),
    "ece": calibration_error,
    "binned-auroc": lambda p, y: sk.roc_auc_score(y, np.ceil(p * 128)),
    "binned-average-precision": lambda p, y: sk.average_precision_score(y, np.ceil(p * 128)),
    "spearman": lambda p, y: stats.spearmanr(p, y)[0],
    "cosine": lambda p, y: 1 - sk.pairwise.paired_cosine_distances(p, y).mean(),
    "psnr": lambda p, y: 20 * np.log10(2 / sk.root_mean_squared_error(y, p)),
}


@pytest.mark.parametrize("metric", DEFINITIONS)
def test_the_oracle_follows_each_definition(metric):
    arrays = generate(CASES[metric].input, 500, 7)
    wide = [each.astype(float) if each.dtype.kind == "f" else each for each in arrays]
    assert right_value(metric, *arrays)[0] == pytest.approx(DEFINITIONS[metric](*wide), rel=1e-10)


@pytest.mark.parametrize(("metric", "reduce"), [("min", np.min), ("max", np.max), ("sum", np.sum)])
def test_the_oracle_joins_its_blocks(metric, reduce):
    (values,) = generate("values", 3 * 2**19, 1)
    assert right_value(metric, values)[0] == pytest.approx(reduce(values.astype(float)), rel=1e-12)


def test_a_sweep_has_each_metric_at_the_sizes_of_the_targets():
    sizes = {(cell.batch, cell.outputs) for cell in choice.choose().cells if cell.metric == "auroc"}
    assert {(16, 10), (16, 128), (100_000, 100)} <= sizes
    assert {cell.metric for cell in choice.choose(quick=True).cells} == CASES.keys() - FAMILY_CASES.keys()


def test_a_family_gets_only_a_small_batch_unless_it_is_chosen():
    def sizes(**how):
        return [(cell.batch, cell.outputs) for cell in choice.choose(**how).cells if cell.metric == "ssim"]

    assert (sizes(), sizes(batches=[100_000]), sizes(families=True)) == ([(16, 16)], [], [(8, 256)])
    assert sizes(metrics=["ssim"]) == [(8, 256), (16, 16)]
    assert sizes(metrics=["ssim"], outputs=[64]) == [(8, 64)]


def test_the_full_sweep_has_every_size():
    cells = choice.choose(metrics=["accuracy"], devices=["cpu"]).cells
    small = {(batch, outputs) for batch in (16, 64, 256, 1024) for outputs in (10, 128, 1024, 8192)}
    large = {(batch, outputs) for batch in (100_000, 1_000_000) for outputs in (100, 500)}
    assert {(cell.batch, cell.outputs) for cell in cells} == small | large


@pytest.fixture
def hotloop(monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["hotloop", *line.split()])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "present", lambda: ["cpu"])


@pytest.fixture
def torch(monkeypatch, no_gpu):
    """With `cpu:0` for a GPU. torch takes that name wherever it takes `cuda`."""
    monkeypatch.setattr(devices, "present", lambda: ["cpu", "cpu:0"])
    return pytest.importorskip("torch")


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(metric_sweep, "laps", lambda jobs, **how: laps(jobs, **how | {"rounds": 1, "turn_s": 0}))


def test_every_installed_rival_agrees_on_every_metric(hotloop, hasty):
    status, out, _ = hotloop("bench metrics --batch 16 --batch 256 --outputs 10 --json")
    report = json.loads(out)
    assert (status, report["version"]) == (0, 1)
    assert {result["metric"] for result in report["results"]} == set(CASES)
    for result in report["results"]:
        assert result["timings"]["hotloop"]["seconds"] > 0
        assert {timing["status"] for timing in result["timings"].values()} <= {"ok", "not offered"}, result
    timed = {name for result in report["results"] for name, each in result["timings"].items() if each["seconds"]}
    assert LIBRARIES.keys() & report["results"][0]["timings"].keys() <= timed


def test_the_families_are_one_table_with_their_own_rivals(hotloop, monkeypatch):
    for name in FAMILY_SAMPLE:
        monkeypatch.setitem(CASES, name, CASES[name]._replace(size=(4, 16)))
    costs = {"hotloop:": 1.0, "jiwer:": 2.0, "numpy:": 30.0}
    monkeypatch.setattr(metric_sweep, "laps", lambda jobs, **_: {key: [costs.get(key, 100.0)] for key in jobs})
    status, out, _ = hotloop("bench metrics --families")
    rows = {line.split()[0]: " ".join(line.split()) for line in out.splitlines()[5:]}
    assert (status, set(rows)) == (0, set(FAMILY_SAMPLE))
    assert rows["wer"] == "wer 4 × 16 1.00 s 30.0× 100× jiwer 2.00×"


def test_what_is_not_installed_is_skipped_with_a_note(hotloop, hasty, monkeypatch):
    monkeypatch.setattr(choice, "FAMILY_SAMPLE", ("entity-f1", "bleu"))
    for module in "sacrebleu", "seqeval":
        monkeypatch.setitem(sys.modules, module, None)
    status, out, _ = hotloop("bench metrics --families --batch 4")
    assert status == 0
    assert "Skipped bleu: install sacrebleu.\nNot installed, and so not timed: seqeval.\n" in out
    status, _, error = hotloop("bench metrics --metric bleu")
    assert (status, "bleu needs sacrebleu" in error) == (2, True)


def test_every_rival_agrees_in_every_placement(hotloop, hasty, torch):
    status, out, _ = hotloop("bench metrics --batch 16 --outputs 10 --device cpu:0 --json")
    results = json.loads(out)["results"]
    assert status == 0
    assert {(result["device"], result["placement"]) for result in results} == {
        ("cpu:0", "device/device"),
        ("cpu:0/cpu", "device/host"),
        ("cpu/cpu:0", "host/device"),
    }
    assert [result["placement"] for result in results if result["metric"] == "mean"] == ["device/device"]
    for result in results:
        assert result["timings"]["hotloop"]["seconds"] > 0 < result["timings"]["copy-numpy"]["seconds"]
        assert {timing["status"] for timing in result["timings"].values()} <= {"ok", "not offered"}, result


def test_without_a_gpu_nothing_speaks_of_one(hotloop, hasty):
    line = "bench metrics --quick --metric mae --batch 16 --batch 64"
    report = json.loads(hotloop(f"{line} --json")[1])
    assert (report["gpu"], report["crossovers"]) == (None, [])
    assert not any(words in hotloop(line)[1] for words in ("copy", "device", "On cpu", "wins"))


@pytest.mark.parametrize("peer", ["torch", "torchmetrics", "torcheval"])
@pytest.mark.parametrize(
    ("metric", "at", "moved", "to"),
    [
        ("perplexity+top1+top5", "cpu:0/cpu", 1, "cpu:0"),
        ("f1", "cpu/cpu:0", 1, "cpu"),
        ("mse", "cpu:0/cpu", 1, "cpu:0"),
        ("mse", "cpu/cpu:0", 0, "cpu:0"),
    ],
)
def test_a_peer_moves_the_smaller_tensor_once_in_each_timed_call(torch, monkeypatch, peer, metric, at, moved, to):
    pytest.importorskip(peer)
    cell = Cell(metric, 16, CASES[metric].outputs or 10, at)
    arrays = generate(cell.case.input, cell.batch, cell.outputs)
    tensors, moves, real = tuple(map(torch.from_numpy, arrays)), [], torch.Tensor.to
    entry = ENTRANTS[peer].enter(cell, Data(arrays, tensors, at))

    def watched(tensor, *where, **options):
        if where and isinstance(where[0], str):
            moves.append((tensor.data_ptr(), where[0]))
        return real(tensor, *where, **options)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    entry.update()
    entry.update()
    assert moves == [(tensors[moved].data_ptr(), to)] * 2


def test_each_turn_on_a_device_starts_and_ends_with_a_wait_for_it(hotloop, hasty, torch, monkeypatch):
    events = []
    monkeypatch.setattr(devices.Device, "wait", lambda device: events.append(device.name))
    monkeypatch.setitem(
        ENTRANTS,
        "hotloop",
        Entrant("numpy", lambda *_: Attempt(lambda: events.append("call"), None), lambda cell: 0, True),
    )
    hotloop("bench metrics --metric mae --batch 16 --outputs 10 --rival numpy")
    assert events == ["call"] * 2 + ["cpu:0", "call", "cpu:0"] * 2 * 3


def test_the_batch_size_from_which_the_device_wins_is_named(hotloop, torch, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")

    def seconds(cell, name):
        if cell.device == "cpu":
            return cell.batch / 1000
        return cell.batch / 100 if name == "copy-numpy" else 1.0 if cell.device == "cpu:0" else 1e9

    def entrant(name):
        return ENTRANTS[name]._replace(enter=lambda cell, _: Attempt(lambda: seconds(cell, name), None))

    for name in ("hotloop", "copy-numpy"):
        monkeypatch.setitem(ENTRANTS, name, entrant(name))
    monkeypatch.setattr(metric_sweep, "laps", lambda jobs, **_: {key: [job()] * 3 for key, job in jobs.items()})
    line = "bench metrics --quick --metric mae --outputs 2 --rival copy-numpy"
    found = json.loads(hotloop(f"{line} --json")[1])["crossovers"]
    assert {(each["placement"], each["baseline"]): each["from_batch"] for each in found if each["wins_at"]} == {
        ("device/device", "copy-numpy"): 128,
        ("device/device", "hotloop on cpu"): 1024,
    }
    assert [each["batches"] for each in found] == [[16, 128, 1024, 8192, 100_000]] * 6
    out = hotloop(f"{line} --placement host/host --placement device/device --report {tmp_path}/out.html")[1]
    assert "mae 2 16 to 100,000 128 1,024" in " ".join(out.split())
    assert "On cpu:0: hotloop is 10.2× as fast as a copy to the host and NumPy" in hotloop(f"{line} --all")[1]
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert page.index("from which hotloop on cpu:0 wins") < page.index("<h2>mae on cpu")
    assert "mae 2 16 to 100,000 never -" in " ".join(hotloop(f"{line} --placement device/host")[1].split())


def test_with_a_device_each_width_of_the_large_batches_is_reached_from_16_rows(torch):
    cells = choice.choose(metrics=["top5"], placed=["device/device"]).cells
    assert [cell.batch for cell in cells if cell.outputs == 500] == [16, 64, 256, 1024, 4096, 16_384, 10**5, 10**6]


def test_memory_is_guarded_where_it_is_needed(hotloop, hasty, torch, monkeypatch):
    def statuses(free_on_device):
        monkeypatch.setattr(placements, "free_memory", lambda device: 1e9 if device == "cpu" else free_on_device)
        line = "bench metrics --metric top5 --batch 100 --outputs 100 --rival torch --rival copy-numpy --json"
        results = json.loads(hotloop(line)[1])["results"]
        return {
            r["placement"]: [name for name, t in r["timings"].items() if t["status"] == "no memory"] for r in results
        }

    all_of_them = ["hotloop", "copy-numpy", "torch"]
    assert statuses(50_000) == {
        "host/host": [],
        "device/device": ["torch"],
        "device/host": ["torch"],
        "host/device": [],
    }
    assert list(statuses(10_000).values()) == [[], all_of_them, all_of_them, []]


def test_a_full_gpu_is_no_failure(hotloop, hasty, torch, monkeypatch):
    def full(cell, data):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setitem(ENTRANTS, "hotloop", ENTRANTS["hotloop"]._replace(enter=full))
    status, out, _ = hotloop("bench metrics --metric mae --batch 16 --outputs 10 --device cpu:0 --rival read --json")
    assert (status, json.loads(out)["results"][0]["timings"]["hotloop"]["status"]) == (0, "no memory")


def test_cuda_names_the_first_of_several_gpus(monkeypatch):
    monkeypatch.setattr(devices, "present", lambda: ["cpu", "cuda:0", "cuda:1"])
    cells = choice.choose(metrics=["mae"], batches=[16], outputs=[10], devices=["cuda"]).cells
    assert [cell.device for cell in cells] == ["cuda", "cuda/cpu", "cpu/cuda"]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--device cpu --placement device/host", "add --device cpu:0"),
        ("--device cpu:0 --placement host/host", "add --device cpu."),
        ("--metric mean --placement device/host", "takes no labels"),
        ("--metric ssim --device cpu:0", "needs --device cpu."),
        ("--families --device cpu:0", "needs --device cpu."),
    ],
)
def test_filters_that_exclude_each_other_are_bad_use(hotloop, torch, options, remedy):
    status, _, error = hotloop(f"bench metrics {options}")
    assert (status, remedy in error) == (2, True)


def test_the_drop_in_enters_wherever_mxnet_does(hotloop, hasty):
    if not importlib.util.find_spec("mxnet"):
        pytest.skip("needs MXNet")
    results = json.loads(hotloop("bench metrics --batch 16 --outputs 10 --rival mxnet --rival drop-in --json")[1])
    statuses = [[each["timings"][name]["status"] for name in ("mxnet", "drop-in")] for each in results["results"]]
    assert set(map(tuple, statuses)) == {("ok", "ok"), ("not offered", "not offered")}


def test_a_set_is_compared_with_its_slowest_member(hotloop, monkeypatch):
    costs = {"hotloop:": 3.0, "dearest-member:top5": 2.0}
    monkeypatch.setattr(metric_sweep, "laps", lambda jobs, **_: {key: [costs.get(key, 1.0)] for key in jobs})
    line = "bench metrics --metric ten-metrics --batch 16 --outputs 10 --device cpu --rival"
    out = hotloop(f"{line} slowest-member --all")[1]
    assert "slowest-member, 16 × 10: top5" in out
    assert "hotloop is 0.67× as fast as the slowest member of a set alone (ten-metrics at 16 × 10)." in out
    assert "dearest" not in out + hotloop("bench metrics --help")[1]
    (result,) = json.loads(hotloop(f"{line} dearest-member --json")[1])["results"]
    assert result["timings"]["dearest-member"]["seconds"] == 2.0
    assert len(CASES["ten-metrics"].make()) == 10


def test_by_default_one_table_shows_common_metrics_and_sums_up_the_rest(hotloop, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr(choice, "QUICK_BATCHES", (16, 32, 64))
    monkeypatch.setattr(footprint, "measure", lambda: None)
    costs = iter([0.5, *range(2, 1000)])  # of NumPy, in each case
    monkeypatch.setattr(metric_sweep, "laps", lambda jobs, **_: {"hotloop:": [1], "numpy:": [next(costs)]})
    out = hotloop("bench metrics --quick --rival numpy")[1]
    rows = [" ".join(line.split()) for line in out.splitlines()]
    count = len(choice.choose(quick=True).cells)
    assert (out.count("\n─"), len(rows) <= 24, max(map(len, out.splitlines()[1:])) <= 80) == (1, True, True)
    assert [row.split()[1] for row in rows if row.startswith("accuracy")] == ["16", "64"]
    assert rows[-3:-1] == [f"median of all cases {(count + 1) / 2:.1f}×", "lowest of all cases 0.50×"]

    out = hotloop(f"bench metrics --quick --metric mae --metric r2 --rival numpy --all --report {tmp_path}/out.html")[1]
    assert ("mae on cpu" in out, "r2 on cpu" in out) == (True, True)
    headline, first_chart = (tmp_path / "out.html").read_text(encoding="utf-8").split("<svg")[:2]
    assert f">{re.search(r'<h1>hotloop is (.*?×)', headline)[1]}<" in first_chart


def test_only_a_large_batch_is_set_beside_a_plain_read(hotloop, hasty):
    line = "bench metrics --metric mae --outputs 100 --rival read --batch 16"
    results = json.loads(hotloop(f"{line} --batch 10000 --json")[1])["results"]
    assert [result["timings"]["read"]["status"] for result in results] == ["not offered", "ok"]
    assert hotloop(line)[1].splitlines()[3].split() == ["metric", "batch", "hotloop"]


def test_a_metric_that_keeps_its_scores_is_timed_through_compute(hotloop, hasty, monkeypatch):
    calls = []
    for name in ("reset", "compute"):
        real = getattr(hl.AUROC, name)
        monkeypatch.setattr(hl.AUROC, name, lambda self, name=name, real=real: calls.append(name) or real(self))
    assert hotloop("bench metrics --metric auroc --batch 16 --outputs 10 --device cpu --rival read")[0] == 0
    assert calls[-4:] == ["reset", "compute"] * 2


def test_the_report_has_the_verdict_first_then_plots_and_the_machine(hotloop, hasty, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    monkeypatch.setitem(ENTRANTS, "broken", Entrant("numpy", lambda *_: int("<script>"), lambda cell: 0))
    line = f"bench metrics --metric mae --batch 16 --rival numpy --rival broken --json --report {tmp_path}/out.html"
    status, out, _ = hotloop(line)
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert (status, json.loads(out)["version"], "<script" in page) == (0, 1, False)
    marks = "as fast as hand-written NumPy", "<svg", "<td>8,192", "&lt;script&gt;", f"numpy {np.__version__}"
    assert sorted(marks, key=page.index) == list(marks)

    monkeypatch.setitem(CASES, "mae", CASES["mae"]._replace(make=hl.MSE))
    assert hotloop(f"{line} --outputs 10")[0] == 1
    assert "<h1>hotloop on mae at 16 × 10: wrong value" in (tmp_path / "out.html").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_macro_f1_at_a_large_vocabulary_is_shown_to_stay_under_20_mb(hotloop, monkeypatch):
    monkeypatch.setattr(choice, "QUICK_BATCHES", (16,))
    line = "bench metrics --quick --metric macro-f1 --rival read"
    memory = json.loads(hotloop(f"{line} --json")[1])["footprint"]
    assert 3 * 8 * memory["classes"] <= memory["macro_f1_peak_bytes"] < 20e6
    assert "MB, and a confusion matrix is refused." in hotloop(f"{line} --all")[1]
    assert json.loads(hotloop(f"{line} --batch 16 --json")[1])["footprint"] is None


def test_a_peer_that_fails_is_wrong_or_is_too_big_is_a_marked_cell(hotloop, monkeypatch):
    def broken(cell, data):
        raise RuntimeError("[bold]broke\nbadly")

    monkeypatch.setitem(ENTRANTS, "broken", Entrant("numpy", broken, lambda cell: 0))
    monkeypatch.setitem(ENTRANTS, "sloppy", Entrant("numpy", lambda *_: Attempt(print, lambda: 7), lambda cell: 0))
    monkeypatch.setitem(ENTRANTS, "greedy", Entrant("numpy", broken, lambda cell: 1e15))
    line = "bench metrics --quick --metric mae --batch 16 --rival broken --rival sloppy --rival greedy"
    status, out, _ = hotloop(line)
    assert status == 0
    assert any(row.split()[-3:] == ["failed", "wrong", "memory"] for row in out.splitlines())
    assert "RuntimeError: [bold]broke" in out
    timings = json.loads(hotloop(f"{line} --json")[1])["results"][0]["timings"]
    assert [timing["status"] for timing in timings.values()] == ["ok", "failed", "wrong value", "no memory"]


def test_a_wrong_value_of_our_own_fails_the_run(hotloop, monkeypatch):
    monkeypatch.setitem(CASES, "mae", CASES["mae"]._replace(make=hl.MSE))
    assert hotloop("bench metrics --quick --metric mae --batch 16 --rival numpy")[0] == 1


def test_torchevals_perplexity_is_not_started_on_a_million_rows():
    cell = choice.choose(metrics=["perplexity"], batches=[10**6], outputs=[100]).cells[0]
    assert ENTRANTS["torcheval"].extra_bytes(cell) > 4e12 > machine.free_memory()


def test_input_that_would_not_fit_is_marked(hotloop):
    status, out, _ = hotloop("bench metrics --metric mse --batch 1000000000000 --outputs 1000 --device cpu --json")
    assert (status, json.loads(out)["results"][0]["timings"]["hotloop"]["status"]) == (0, "no memory")


def test_ctrl_c_keeps_the_finished_cells(hotloop, monkeypatch):
    def interrupt(cell, data):
        if cell.batch == 64:
            raise KeyboardInterrupt

    monkeypatch.setitem(ENTRANTS, "last", Entrant("numpy", interrupt, lambda cell: 0))
    status, out, _ = hotloop("bench metrics --quick --metric mae --batch 16 --batch 64 --rival last --json")
    assert (status, {result["batch"] for result in json.loads(out)["results"]}) == (130, {16})


@pytest.mark.parametrize(
    "line",
    [
        "nonsense",
        "info --nonsense",
        "bench metrics --metric nonsense",
        "bench metrics --rival nonsense",
        "bench metrics --device nonsense",
        "bench metrics --placement nonsense",
        "bench metrics --placement device/host",
        "bench metrics --rival copy-numpy",
        "bench metrics --batch 0",
        "bench metrics --batch nonsense",
        "bench metrics --metric top5 --outputs 3",
        "bench metrics --metric ssim --outputs 10",
        "bench metrics --metric confusion-matrix --outputs 10000",
        "bench metrics --report no/such/folder.html",
    ],
)
def test_bad_use_is_one_line_and_status_2(hotloop, line):
    status, out, error = hotloop(line)
    assert (status, out, error.count("\n")) == (2, "", 1)


@pytest.mark.parametrize("variable", ["HOTLOOP_BACKEND", "HOTLOOP_ISA"])
@pytest.mark.parametrize("line", ["info", "bench metrics"])
def test_an_unknown_route_is_named(hotloop, monkeypatch, variable, line):
    monkeypatch.setenv(variable, "nonsense")
    status, _, error = hotloop(line)
    assert status == 2
    assert f"{variable}='nonsense'" in error


@pytest.mark.parametrize("line", ["", "info", "bench", "bench metrics"])
def test_help_has_an_example(hotloop, line):
    status, out, _ = hotloop(f"{line} --help")
    assert status == 0
    assert "Example:" in out


def test_info_shows_the_route_in_use(hotloop, route):
    facts = json.loads(hotloop("info --json")[1])
    assert (facts["instruction_set"] or facts["backend"]) == route
    assert facts["threads"] >= 1
    assert route in hotloop("info")[1]
