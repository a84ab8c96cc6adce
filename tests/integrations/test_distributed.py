"""synced and EvalSampler, alone and on three gloo processes."""

import contextlib
import io
import pickle
import runpy
import subprocess
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
import ranks
from every_metric import FAMILIES, PUBLIC, Bias, assert_values, of_rankings
from places import ROOT

import hotloop as hl
from hotloop.bench.metrics.inputs import shuffled_rows

torch = pytest.importorskip("torch")
sk = pytest.importorskip("sklearn.metrics")
stats = pytest.importorskip("scipy.stats")

from hotloop.integrations import distributed  # noqa: E402
from hotloop.integrations.distributed import EvalSampler, synced  # noqa: E402
from hotloop.integrations.torch import TorchMetric  # noqa: E402

dist = torch.distributed
SHARES = [slice(0, 700), slice(0, 0), slice(700, 1000)]  # uneven, and one is empty


def scores_and_labels(classes=5):
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.ones(classes), 1000), rng.integers(classes, size=1000)


def classification():
    return hl.MetricSet({"accuracy": hl.Accuracy(), "f1": hl.F1(average=None), "loss": hl.CrossEntropy()})


def whole_set(rank):
    scores, labels = scores_and_labels()
    metrics = classification()
    metrics.update(scores[SHARES[rank]], labels[SHARES[rank]])
    before = metrics.state_dict()
    synced(metrics)
    total = synced(metrics)
    return {"value": total.compute(), "state": total.state_dict(), "unchanged": metrics.state_dict() == before}


def every_family(rank):
    """Each rank in turn is the empty one."""
    scores, labels = scores_and_labels(3)
    totals = []
    for family, batch_of in FAMILIES.items():
        for turn in range(3):
            rows, metrics = SHARES[(rank + turn) % 3], family()
            if rows.stop:
                metrics.update(*batch_of(scores[rows], labels[rows]))
            totals.append((family, synced(metrics)))
    return totals


def spread_queries(rank):
    rows = shuffled_rows(*FAMILIES[of_rankings](*scores_and_labels(3)))
    metrics, (scores, relevance, ids) = of_rankings(), (each[rank::3] for each in rows)
    metrics.update(scores, relevance, query=ids)
    return synced(metrics).compute()


def many_scores():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=200_000)
    return (rng.random(len(labels)) + 0.2 * labels).round(4) / 1.2, labels


def other_states(rank):
    """States that grow with the data, and so differ in size between ranks; extremes; a user's own; a window."""
    rows = slice(200 * SHARES[rank].start, 200 * SHARES[rank].stop)
    scores, labels = (each[rows] for each in many_scores())
    pairs = hl.MetricSet([hl.AUROC(), hl.AveragePrecision(), hl.Spearman(), hl.ConfusionMatrix(), Bias()])
    values, recent = hl.MetricSet([hl.Mean(), hl.Sum(), hl.Min(), hl.Max()]), hl.Window(hl.Sum(), 2)
    pairs.update(scores, labels)
    values.update(scores)
    for value in [[1, 2, 4], [], [8]][rank]:
        recent.update(value)
    results = synced(pairs).compute() | synced(values).compute() | {"Window": synced(recent).compute()}
    return results | {"ConfusionMatrix": results["ConfusionMatrix"].tolist()}


def far_apart_sums(rank):
    metrics = hl.MetricSet([hl.MSE(), hl.Pearson()])
    metrics.update(*np.random.default_rng(rank).normal(1e6, 10.0 ** (3 * rank), (2, 50)))
    return synced(metrics).compute()


def collectives(rank):
    group, counts = dist.group.WORLD, []
    for size in (1, 20):
        metrics = hl.MetricSet({f"top{k}": hl.TopKAccuracy(k=k + 1) for k in range(size)})
        before = group._get_sequence_number_for_group()  # torch's own count, of collectives of every kind
        synced(metrics)
        counts.append(group._get_sequence_number_for_group() - before)
    return counts


class Fragile(hl.MAE):
    """Runs out of memory in one method, on one rank."""

    def __init__(self, method, rank):
        super().__init__()
        if rank == dist.get_rank():
            setattr(self, method, out_of_memory)


def out_of_memory(*args):
    raise MemoryError("too large")


def with_outputs(count):
    metric = hl.RMSE()
    metric.update(np.ones((2, count)), np.ones((2, count)))
    return metric


def with_classes(count):
    metric = hl.AUROC()
    metric.update(*scores_and_labels(count))
    return metric


# What ranks 0 and 2 pass, what rank 1 passes, and what all are told.
MISMATCHES = {
    "settings": (lambda: hl.TopKAccuracy(k=2), lambda: hl.TopKAccuracy(k=3), "k=3"),
    "metric": (hl.MAE, hl.MSE, "Rank 1 has another metric. This state dict is of 'MSE', not MAE"),
    "bins": (hl.AUROC, lambda: hl.AUROC(bins=9), "bins=9"),
    "own settings": (lambda: Bias(scale=1), lambda: Bias(scale=2), "scale=2"),
    "window": (lambda: hl.Window(hl.MAE(), 2), lambda: hl.Window(hl.MAE(), 3), "n=3"),
    "in a window": (lambda: hl.Window(hl.MAE(), 2), lambda: hl.Window(hl.MSE(), 2), "'MSE', not MAE"),
    "classes": (lambda: with_classes(3), lambda: with_classes(4), "Ranks 1 to 2 have seen data of different shapes"),
    "members": (classification, lambda: hl.MetricSet([hl.Accuracy()]), "Build both sets alike"),
    "outputs": (lambda: with_outputs(2), lambda: with_outputs(3), "rows of 3 outputs"),
    "no metric": (hl.MAE, lambda: {"mae": hl.MAE()}, "rank 1. TypeError: synced takes a hotloop metric"),
    "sending": (*[lambda: Fragile("_to_pickle", 1)] * 2, "rank 1. MemoryError: too large"),
    "merging": (*[lambda: Fragile("merge", 2)] * 2, "rank 2. MemoryError: too large"),
}


def mismatches(rank):
    messages = {}
    for name, (usual, odd, _) in MISMATCHES.items():
        with pytest.raises(ValueError, match="synced") as caught:
            synced(odd() if rank == 1 else usual())
        messages[name] = str(caught.value)
    return messages


def error_of(rank, metric):
    metric.update([float(rank)], [0.0])
    return metric


def local_class(rank):
    class Mine(hl.MAE):
        pass

    metric = error_of(rank, Mine())
    metric.rank = rank
    total = synced(metric)
    return total.compute(), type(total) is Mine, total.rank


def subgroup(rank):
    group = dist.new_group([1, 2])
    if rank == 0:
        with pytest.raises(ValueError, match="Rank 0 is not in this group"):
            synced(hl.MAE(), group)
        return None
    return synced(error_of(rank, hl.MAE()), group).compute(), list(EvalSampler(range(3), group=group))


def samplers(rank):
    """881 of 1,000 right, the first two among them, which DistributedSampler repeats."""
    preds, target = torch.ones(1000, dtype=int), (torch.arange(1000) < 881).long()
    dataset, values = torch.utils.data.TensorDataset(preds, target), []
    for sampler in (EvalSampler(dataset), torch.utils.data.DistributedSampler(dataset, shuffle=False)):
        accuracy = hl.Accuracy()
        for batch in torch.utils.data.DataLoader(dataset, 37, sampler=sampler):
            accuracy.update(*batch)
        values.append(synced(accuracy).compute())
    return values


def warnings_of_one_rank(rank):
    def metered(metrics):
        with hl.Meter(1, metrics=metrics, logger=None) as meter:
            meter.step(1)

    reads = {
        "plain": lambda metrics: (metrics.compute(), metrics.compute()),
        "flat": lambda metrics: metrics.compute_flat(),
        "member": lambda metrics: metrics["mae"].compute(),
        "after the Meter": lambda metrics: (metered(metrics), metrics.compute()),
        "after a sync": lambda metrics: (synced(metrics), metrics.compute()),
        "Meter": metered,
        "call": lambda metrics: metrics([1.0], [2.0]),
        "local": lambda metrics: (metrics.local().compute(), metrics["mae"].compute(), metrics.clone().compute()),
        "synced": lambda metrics: (synced(metrics).compute(), synced(metrics)["mae"].compute()),
        "wrapper": lambda metrics: TorchMetric(metrics, sync_on_compute=False).compute(),
    }
    found = {}
    for name, read in reads.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            read(error_of(rank, hl.MetricSet({"mae": hl.MAE()})))
        found[name] = [(each.filename, str(each.message)) for each in caught]
    return found


class Scored(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.total = torch.nn.Linear(1, 1), TorchMetric(hl.Sum())

    def forward(self, x):
        self.total.update(x)
        return self.layer(x).sum()


def in_ddp(rank):
    """Then every rank loads rank 0's checkpoint, as saved before and after `gather`."""
    model = torch.nn.parallel.DistributedDataParallel(Scored())
    for _ in range(2):
        model(torch.tensor([10.0**rank])).backward()
    totals = [model.module.total.compute()]
    for _ in range(2):
        checkpoint, resumed = [model.module.state_dict()], Scored()
        dist.broadcast_object_list(checkpoint)
        resumed.load_state_dict(checkpoint[0])
        totals.append(resumed.total.compute())
        model.module.total.gather()
    return [*totals, model.module.total.compute()]


def example(rank):
    """Comes last: it makes its own process group, from the variables that torchrun would set."""
    dist.barrier()
    dist.destroy_process_group()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = runpy.run_path(str(ROOT / "examples" / "distributed_eval.py"))["main"]()
    return status, printed.getvalue().partition("\n")[0]


@pytest.fixture(scope="module")
def on_three(tmp_path_factory):
    checks = [
        whole_set,
        every_family,
        spread_queries,
        other_states,
        far_apart_sums,
        collectives,
        mismatches,
        local_class,
        subgroup,
        samplers,
        warnings_of_one_rank,
        in_ddp,
        example,
    ]
    return ranks.run(checks, 3, tmp_path_factory.mktemp("ranks"))


@pytest.mark.slow
class TestThreeProcesses:
    def test_uneven_and_empty_ranks_give_the_value_of_all_the_data(self, on_three):
        scores, labels = scores_and_labels()
        for outcome in on_three[whole_set]:
            assert outcome["value"]["accuracy"] == sk.accuracy_score(labels, scores.argmax(1))
            assert outcome["value"]["f1"] == pytest.approx(sk.f1_score(labels, scores.argmax(1), average=None), 1e-12)
            assert outcome["value"]["loss"] == pytest.approx(sk.log_loss(labels, scores), 1e-12)

    def test_the_local_state_stays_and_a_second_sync_counts_nothing_twice(self, on_three):
        for outcome in on_three[whole_set]:
            assert outcome["unchanged"]
            assert outcome["state"]["members"]["accuracy"]["state"]["rows"] == 1000

    def test_every_metric_gives_the_value_of_one_process_in_the_same_bits(self, on_three):
        for (family, total), *others in zip(*on_three[every_family], strict=True):
            assert_values(total.compute(), family, *scores_and_labels(3))
            assert {repr(other.state_dict()) for _, other in others} == {repr(total.state_dict())}  # NaN is in some

    def test_the_rows_of_a_query_may_be_on_any_rank(self, on_three):
        whole = of_rankings()(*FAMILIES[of_rankings](*scores_and_labels(3)))
        assert on_three[spread_queries] == [pytest.approx(whole, 1e-12)] * 3

    def test_large_states_of_uneven_size_and_a_full_window_sync(self, on_three):
        scores, labels = many_scores()
        first, *others = on_three[other_states]
        assert others == [first, first]
        assert first.pop("ConfusionMatrix") == sk.confusion_matrix(labels, scores > 0.5).tolist()
        truth = {
            "AUROC": sk.roc_auc_score(labels, scores),
            "AveragePrecision": sk.average_precision_score(labels, scores),
            "Spearman": stats.spearmanr(scores, labels)[0],
            "Bias": (scores - labels).mean(),
            "Window": 2 + 4 + 8,
        }
        truth |= {name: getattr(scores, name.lower())() for name in ("Mean", "Sum", "Min", "Max")}
        assert first == pytest.approx(truth, 1e-10)

    def test_every_rank_gets_the_same_bits(self, on_three):
        first, *others = on_three[far_apart_sums]
        assert others == [first, first]
        x, y = np.hstack([np.random.default_rng(rank).normal(1e6, 10.0 ** (3 * rank), (2, 50)) for rank in range(3)])
        assert first == pytest.approx({"MSE": sk.mean_squared_error(x, y), "Pearson": stats.pearsonr(x, y)[0]}, 1e-10)

    def test_a_set_of_any_size_takes_three_collectives(self, on_three):
        assert on_three[collectives] == [[3, 3]] * 3

    @pytest.mark.parametrize("case", MISMATCHES)
    def test_trouble_on_one_rank_is_the_same_error_on_all(self, on_three, case):
        (message,) = {messages[case] for messages in on_three[mismatches]}
        assert MISMATCHES[case][2] in message

    def test_a_class_that_pickle_cannot_find_syncs_and_keeps_its_own_attributes(self, on_three):
        assert on_three[local_class] == [(1.0, True, rank) for rank in range(3)]

    def test_a_subgroup_covers_only_its_members(self, on_three):
        assert on_three[subgroup] == [None, (1.5, [0, 2]), (1.5, [1])]

    def test_eval_sampler_gives_the_true_accuracy_where_distributed_sampler_does_not(self, on_three):
        assert on_three[samplers] == [[881 / 1000, 883 / 1002]] * 3

    def test_a_plain_compute_warns_once_unless_one_rank_is_meant_or_all_are_covered(self, on_three):
        for rank, found in enumerate(on_three[warnings_of_one_rank]):
            warned = [name for name, caught in found.items() if caught]
            assert warned == ["plain", "flat", "member", "after the Meter", "after a sync"]
            for name in warned:
                ((file, message),) = found[name]
                assert file == __file__
                assert f"batches of rank {rank}, in a job of 3" in message

    def test_a_child_of_a_ddp_model_covers_all_ranks_and_a_checkpoint_counts_nothing_twice(self, on_three):
        assert on_three[in_ddp] == [[222, 2, 222, 222]] * 3

    def test_the_example_agrees_with_one_process(self, on_three):
        assert on_three[example] == [(0, "1001 samples on 3 processes"), (0, ""), (0, "")]


def test_the_families_hold_every_public_metric():
    assert not PUBLIC - {type(member) for family in FAMILIES for member in family().values()}


@pytest.mark.slow
def test_compute_does_not_import_torch():
    code = "import sys, hotloop; hotloop.MAE().compute(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_a_process_group_synced_is_a_copy():
    metric = error_of(2, hl.MAE())
    total = error_of(4, synced(metric))
    assert (metric.compute(), total.compute()) == (2.0, 3.0)
    with pytest.raises(TypeError, match="MetricSet"):
        synced([metric])


@pytest.mark.parametrize(("backend", "kind"), [("gloo", "cpu"), ("nccl", "cuda"), ("cuda:nccl,cpu:gloo", "cpu")])
def test_the_device_is_one_that_the_back_end_takes(backend, kind):
    config = str(dist.distributed_c10d.BackendConfig(backend))
    with mock.patch.object(dist, "get_backend_config", return_value=config):
        assert distributed._device_for(None) == torch.device(kind)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 10, 999])
@pytest.mark.parametrize("processes", [1, 2, 3, 8])
def test_the_shards_hold_each_sample_once(length, processes):
    shards = [EvalSampler(range(length), processes, rank) for rank in range(processes)]
    assert sorted(index for shard in shards for index in shard) == list(range(length))
    assert [len(shard) for shard in shards] == [len(list(shard)) for shard in shards]
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


def test_without_a_process_group_the_sampler_gives_everything():
    sampler = pickle.loads(pickle.dumps(EvalSampler(range(4))))
    sampler.set_epoch(3)
    assert list(sampler) == [0, 1, 2, 3]


def test_a_sampler_that_cannot_shard_says_why():
    with pytest.raises(ValueError, match="got 2 of 2"):
        EvalSampler(range(4), 2, 2)
    with pytest.raises(ValueError, match="Pass rank too"):
        list(EvalSampler(range(4), 2))
    with pytest.raises(TypeError, match="islice"):
        EvalSampler(iter([]))


@pytest.mark.slow
def test_a_missing_framework_is_named_with_what_to_install():
    code = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["torch", "lightning", "pytorch_lightning", "transformers", "accelerate"]))
        for name in ("distributed", "lightning", "transformers"):
            try:
                __import__(f"hotloop.integrations.{name}")
            except ImportError as error:
                print(str(error).rpartition("run: ")[2])
    """
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == [f'pip install ".[{extra}]"' for extra in ("torch", "lightning", "transformers")]
