"""LightningMetric, MetricCheckpoint and MeterCallback in the real Trainer."""

import copy
import json
import pickle
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import ranks
from every_metric import FAMILIES, flat_truth, texts_of, with_arrays
from places import FIXTURES

import hotloop as hl

torch = pytest.importorskip("torch")
pl = pytest.importorskip("lightning.pytorch")
sk = pytest.importorskip("sklearn.metrics")

from tiny_lightning import DATA, LABELS, SCORES, Batches, Model, Steps, loader, trainer  # noqa: E402

from hotloop.integrations.distributed import EvalSampler  # noqa: E402
from hotloop.integrations.lightning import LightningMetric, MeterCallback, MetricCheckpoint  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:::pytorch_lightning")


def loss_of(rows):
    return pytest.approx(sk.log_loss(LABELS[rows], SCORES[rows], labels=range(3)), rel=1e-12)


def validation_of(count):
    labels, guesses = LABELS[:count], SCORES[:count].argmax(1)
    f1 = pytest.approx(sk.f1_score(labels, guesses, average="macro"), rel=1e-12)
    return {"val_acc": sk.accuracy_score(labels, guesses), "val_f1.macro": f1, "val_loss": loss_of(slice(count))}


def validations(run):
    values = {name: each for name, each in run.logger.values.items() if name.startswith("val_")}
    return [dict(zip(values, each, strict=True)) for each in zip(*values.values(), strict=True)]


def rows_in(wrapper):
    return wrapper.metric.state_dict()["state"]["rows"]


@pytest.mark.parametrize("name", ["lightning.pytorch", "pytorch_lightning"])
def test_steps_and_epochs_are_logged_in_float64_under_both_package_names(name, tmp_path):
    package = pytest.importorskip(name)
    model = type("Model", (Steps, package.LightningModule), {})()
    best = package.callbacks.ModelCheckpoint(tmp_path, monitor="val_loss")
    run = trainer(best, MetricCheckpoint(), MeterCallback(logger=None), package=package, enable_progress_bar=True)
    run.fit(model, loader(), loader(17))
    assert run.logger.values["loss_step"] == [loss_of(slice(start, start + 5)) for start in range(0, 23, 5)] * 2
    assert run.logger.values["loss_epoch"] == [loss_of(slice(23))] * 2
    assert validations(run) == [validation_of(17)] * 2  # and the sanity check is in neither
    assert best.best_model_score.item() == loss_of(slice(17))
    assert rows_in(model.loss) == rows_in(model.val["loss"]) == 0


def test_a_set_is_logged_on_step():
    class Stepwise(Model):
        def validation_step(self, batch):
            self.val(*batch)
            self.log_dict(self.val, on_step=True, on_epoch=False)

    run = trainer()
    run.validate(Stepwise(), loader(10), verbose=False)
    assert run.logger.values["val_loss"] == [loss_of(slice(5)), loss_of(slice(5, 10))]


def test_casting_the_model_costs_no_digits():
    model = Model().to(torch.bfloat16).half()
    model.loss.update(*DATA[:])
    assert model.loss.compute().item() == loss_of(slice(23))


def test_wrappers_of_one_set_share_nothing_and_give_arrays_as_tensors():
    metrics = hl.MetricSet({"f1": hl.F1(average=None)})
    train, val = LightningMetric(metrics, prefix="train_"), LightningMetric(metrics)
    test = train.clone(prefix="test_")
    train.update([0, 1], [0, 1])
    test.update([0, 1], [1, 0])
    assert train.compute()["train_f1"].tolist() == train["f1"].compute().tolist() == [1, 1]
    assert test.compute()["test_f1"].tolist() == [0, 0]
    assert val.metric.state_dict() == metrics.state_dict() == hl.MetricSet({"f1": hl.F1(average=None)}).state_dict()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_the_model_has_the_state_and_goes_its_own_way(duplicate):
    model = Model()
    model.val(*DATA[:10])
    twin = duplicate(model)
    twin.val(*DATA[10:])
    assert twin.val["loss"].compute().item() == twin.val.compute()["val_loss"].item() == loss_of(slice(23))
    assert model.val["loss"].compute().item() == loss_of(slice(10))


def test_the_wrapper_works_inside_torch_compile():
    wrapper = LightningMetric(hl.CrossEntropy())
    step = torch.compile(lambda scores, labels: wrapper(scores * 1, labels), backend="eager")
    assert [step(*DATA[rows]).item() for rows in np.s_[:9, 9:]] == [loss_of(rows) for rows in np.s_[:9, 9:]]
    assert wrapper.compute().item() == loss_of(slice(23))


def test_bad_use_names_the_remedy():
    with pytest.raises(TypeError, match="MetricSet"):
        LightningMetric({"acc": hl.Accuracy()})
    with pytest.raises(ValueError, match=r"self\.log\(\)"):
        LightningMetric(hl.Accuracy(), prefix="val_")
    with pytest.raises(ValueError, match=r"self\.log\(\)"):
        LightningMetric(hl.Accuracy()).clone(prefix="val_")
    with pytest.raises(TypeError, match=r"self\.log\(name"):
        Model().log_dict(LightningMetric(hl.Accuracy()))
    with pytest.raises(TypeError, match="functions of a batch"):
        MeterCallback(tokens=512)
    with pytest.raises(TypeError, match="evry"):
        MeterCallback(evry=3)


def test_the_state_dict_holds_only_weights_unless_a_metric_is_persistent(tmp_path):
    model, other = Model(), Model()
    model.val.update(*DATA[:])
    weights = model.state_dict()
    assert all(name.startswith("layer.") for name in weights)
    model.val.persistent(True)
    model.load_state_dict(weights)
    torch.save(model.state_dict(), tmp_path / "model.pt")
    other.load_state_dict(torch.load(tmp_path / "model.pt", weights_only=True))
    assert {name: value.item() for name, value in other.val.compute().items()} == validation_of(23)


class Counting(Model):
    """Also keeps the loss over the whole run."""

    def __init__(self):
        super().__init__()
        self.lifetime = LightningMetric(hl.CrossEntropy())
        self.lifetime.persistent(True)

    def on_train_batch_start(self, batch, index):
        self.lifetime.update(*batch)

    def on_train_epoch_end(self):
        assert self.lifetime.compute() > 0  # a sync of its own, which the progress bar's must not cross


# When ModelCheckpoint saves, the Trainer's options, and the step of the checkpoint. An epoch has 3 steps.
MOMENTS = {
    "in an epoch": ({"every_n_train_steps": 2}, {}, 2),
    "on an epoch's last batch": ({"every_n_train_steps": 3}, {}, 3),
    "at an epoch's end": ({"save_on_train_epoch_end": True}, {}, 3),
    "after validation in an epoch": ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}, 2),
    "after validation at an epoch's end": ({"save_on_train_epoch_end": False}, {}, 3),
    "on stopping early": ({"save_on_train_epoch_end": True}, {"max_steps": 2}, 2),
}


def after_resuming(moment, loss):
    """The epochs that are logged, and each rank's rows over the whole run."""
    goes_on = moment.endswith("in an epoch")  # Lightning gives up an epoch that max_steps has ended
    return [loss] * (1 + goes_on), 20 if moment == "on stopping early" else 24


def saved(folder, moment, rank=0, model=Counting, callback=MetricCheckpoint, **options):
    when, more, step = MOMENTS[moment]
    saver = pl.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)
    trainer(saver, callback(), max_epochs=1, **more, **options).fit(model(), Batches(rank), loader(17, 5, EvalSampler))
    return Path(folder, f"step={step}.ckpt")


def resumed(path, rank=0, model=None, **options):
    run, model = trainer(MetricCheckpoint(), **options), model or Counting()
    run.fit(model, Batches(rank), loader(17, 5, EvalSampler), ckpt_path=path, weights_only=True)
    return run, model


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_resumed_run_counts_each_batch_once(tmp_path, moment):
    checks = []

    class Checked(Counting):
        def on_train_batch_end(self, outputs, batch, index):
            checks.append((rows_in(self.loss), 4 * (index + 1)))

        def on_validation_epoch_end(self):
            checks.append((rows_in(self.val["loss"]), 17))

    run, model = resumed(saved(tmp_path, moment), model=Checked(), num_sanity_val_steps=0)
    assert all(seen == expected for seen, expected in checks), checks
    assert (run.logger.values["loss_epoch"], rows_in(model.lifetime)) == after_resuming(moment, loss_of(slice(12)))


class Everything(Model):
    def __init__(self):
        super().__init__()
        self.sets = torch.nn.ModuleList(LightningMetric(each(), prefix=f"{each.__name__}/") for each in FAMILIES)
        self.arrays = {}

    def on_train_batch_start(self, batch, index):
        for (family, batch_of), metrics in zip(FAMILIES.items(), self.sets, strict=True):
            metrics(*batch_of(*batch))
            if family is not with_arrays:
                self.log_dict(metrics, on_step=True, on_epoch=True)

    def on_train_epoch_end(self):
        for name, value in self.sets[-1].compute_flat().items():
            self.arrays.setdefault(f"{name}_epoch", []).append(value.item())
        self.sets[-1].reset()


def everything_resumed(rank, folder="everything", **options):
    path = saved(folder, "in an epoch", rank, Everything, **options)
    run, model = resumed(path, rank, Everything(), **options)
    return run.logger.values | model.arrays


def assert_logged(logged, family, rows, suffix, at):
    truth = flat_truth(family, SCORES[rows], LABELS[rows])
    values = {name: logged[f"{family.__name__}/{name}{suffix}"][at] for name in truth}
    assert values == pytest.approx(truth, 1e-12, nan_ok=suffix == "_step")


def assert_both_epochs(logged, rows):
    for family in FAMILIES:
        for epoch in range(2):
            assert_logged(logged, family, rows, "_epoch", epoch)


def test_every_metric_is_logged_resumed_and_reset(tmp_path):
    logged = everything_resumed(0, tmp_path)
    assert_both_epochs(logged, slice(12))
    for family in FAMILIES.keys() - {with_arrays}:
        assert_logged(logged, family, slice(8, 12), "_step", -1)


def test_a_window_goes_on_after_resuming_and_gives_its_running_value(tmp_path):
    class Smoothed(Model):
        def __init__(self):
            super().__init__()
            self.recent = LightningMetric(hl.Window(hl.CrossEntropy(), 2), sync_on_compute=False)
            self.recent.persistent(True)

        def on_train_batch_start(self, batch, index):
            self.recent.update(*batch)
            self.log("recent", self.recent.compute())

    run, _ = resumed(saved(tmp_path, "in an epoch", model=Smoothed), model=Smoothed())
    assert run.logger.values["recent"][:2] == [loss_of(slice(4, 12)), loss_of(np.r_[8:12, 0:4])]


def test_a_wrapper_plots():
    axes, matrix = pytest.importorskip("matplotlib.figure").Figure().subplots(), LightningMetric(hl.ConfusionMatrix())
    matrix.update(*DATA[:])
    matrix.plot(axes)
    assert axes.images[0].get_array().tolist() == sk.confusion_matrix(LABELS, SCORES.argmax(1)).tolist()


class TwoLoaders(Model):
    def __init__(self):
        super().__init__()
        self.each = torch.nn.ModuleList(self.val.clone() for _ in range(2))

    def validation_step(self, batch, index, dataloader_idx):
        self.each[dataloader_idx].update(*batch)
        self.log_dict(self.each[dataloader_idx])


def two_loaders(rank, **options):
    run = trainer(MetricCheckpoint(), **options)
    run.fit(TwoLoaders(), Batches(rank), [loader(count, 4, EvalSampler) for count in (17, 9)])
    return validations(run)


def of_two_loaders():
    values = enumerate(map(validation_of, (17, 9)))
    return [{f"{name}/dataloader_idx_{index}": each[name] for index, each in values for name in each}] * 2


def test_each_validation_loader_gets_its_own_values():
    assert two_loaders(0) == of_two_loaders()


class SharedByLoaders(Model):
    def validation_step(self, batch, index, dataloader_idx):
        self.val.update(*batch)
        self.log_dict(self.val)


def test_a_wrapper_shared_by_two_loaders_is_refused():
    with pytest.raises(ValueError, match=r"validation loader 1 still holds .* validation loader 0\..*clone\(\)"):
        trainer().validate(SharedByLoaders(), [loader(17), loader(3)], verbose=False)


@pytest.mark.parametrize("logs_first", [False, True])
def test_a_wrapper_shared_by_training_and_validation_is_refused(logs_first):
    class Shared(Model):
        def training_step(self, batch):
            self.loss(*batch)
            self.log("loss", self.loss)
            return self.layer(batch[0]).sum()

        def validation_step(self, batch):
            steps = [lambda: self.loss.update(*batch), lambda: self.log("val_loss", self.loss)]
            for step in reversed(steps) if logs_first else steps:
                step()

    with pytest.raises(ValueError, match="'val_loss' in validation still holds the batches of training"):
        trainer().fit(Shared(), loader(), loader(17))


def test_a_wrapper_may_serve_loaders_that_are_pooled_on_purpose_or_reset_between():
    class Pooled(SharedByLoaders):
        def on_validation_batch_start(self, batch, index, dataloader_idx):
            if not index:
                self.val.reset()
            self.loss.update(*batch)

        def on_validation_epoch_end(self):
            self.log("pooled", self.loss)

    results = trainer().validate(Pooled(), [loader(17), loader(9)], verbose=False)
    assert results[1]["val_loss/dataloader_idx_1"] == loss_of(slice(9))
    assert results[1]["pooled"] == loss_of(np.r_[0:17, 0:9])


@pytest.mark.parametrize("change", ["a renamed field", "no read of the step's value"])
def test_the_guard_warns_when_a_release_of_lightning_would_turn_it_off(monkeypatch, change):
    from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultMetric

    with warnings.catch_warnings():
        warnings.filterwarnings("error", "hotloop cannot see")
        trainer(max_epochs=1).fit(Model(), loader(), loader())
    if change == "a renamed field":
        monkeypatch.setattr("hotloop.integrations.lightning.log_guard._FIELDS", ("another_name",))
    else:
        monkeypatch.setattr(_ResultMetric, "update", lambda self, value, batch_size: setattr(self, "value", value))
    with pytest.warns(UserWarning, match="hotloop cannot see what this release of Lightning logs"):
        assert trainer().validate(Model(), loader(17), verbose=False) == [validation_of(17)]


class Range(NamedTuple):
    low: float
    high: float


class Bracketed(hl.Accuracy):
    def transform(self, value):
        return {7: Range(value / 2, value)}


class Several(Model):
    def __init__(self):
        super().__init__()
        recall = hl.Recall(average=None, classes=["cat", "dog", "eel"])
        inner = hl.MetricSet({"recall": recall, "hits": Bracketed()}, prefix="by_")
        recent = hl.Window(hl.MetricSet({"acc": hl.Accuracy()}), 99)
        self.val = LightningMetric(hl.MetricSet({"in": inner, "recent": recent}, prefix="train/")).clone(prefix="val_")
        self.alone = LightningMetric(Bracketed(), prefix="val_")

    def validation_step(self, batch):
        for each in self.val, self.alone:
            each(*batch)
            self.log_dict(each, on_step=True, on_epoch=True)


def several_of(rows, suffix):
    labels, guesses = LABELS[rows], SCORES[rows].argmax(1)
    hits, recalls = sk.accuracy_score(labels, guesses), sk.recall_score(labels, guesses, average=None)
    values = {f"in/by_recall/{name}": each for name, each in zip(("cat", "dog", "eel"), recalls, strict=True)}
    values |= {f"{name}/7/{end}": hits / by for name in ("in/by_hits", "Bracketed") for end, by in ENDS.items()}
    return {f"val_{name}{suffix}": each for name, each in (values | {"recent/acc": hits}).items()}


ENDS = {"low": 2, "high": 1}


def several_logged(rank, **options):
    run, model = trainer(MetricCheckpoint(), **options), pickle.loads(pickle.dumps(Several()))
    run.fit(model, Batches(rank), loader(17, 9, EvalSampler))
    return run.logger.values, {name: each.item() for name, each in model.alone.compute_flat().items()}


def assert_several_epochs(logged):
    epochs = {name: each for name, each in logged.items() if name.startswith("val_") and name.endswith("_epoch")}
    assert epochs == {name: [pytest.approx(each, 1e-12)] * 2 for name, each in several_of(slice(17), "_epoch").items()}


def test_nested_sets_class_names_dicts_and_named_tuples_are_logged_number_by_number():
    logged, after_the_reset = several_logged(0)
    assert_several_epochs(logged)
    steps = several_of(slice(9, 17), "_step")
    assert {name: logged[name][-1] for name in steps} == pytest.approx(steps, 1e-12)
    assert list(after_the_reset) == ["val_Bracketed/7/low", "val_Bracketed/7/high"]
    assert np.isnan(list(after_the_reset.values())).all()
    assert Several().alone(*DATA[:])["val_7"].high.item() == sk.accuracy_score(LABELS, SCORES.argmax(1))


def test_keys_that_only_the_data_tells_are_logged_at_the_epochs_end():
    class Late(Model):
        def __init__(self):
            super().__init__()
            self.val = LightningMetric(hl.MetricSet({"recall": hl.Recall(average=None)}), prefix="val_")

    class AsAdvised(Late):
        def validation_step(self, batch):
            self.val.update(*batch)

        def on_validation_epoch_end(self):
            self.log_dict(self.val.compute_flat())
            self.val.reset()

    with pytest.warns(UserWarning, match=r"compute_flat\(\)"):
        trainer().validate(Late(), loader(), verbose=False)
    recalls = enumerate(sk.recall_score(LABELS, SCORES.argmax(1), average=None))
    expected = {f"val_recall/{index}": each for index, each in recalls}
    assert trainer().validate(AsAdvised(), loader(), verbose=False) == [pytest.approx(expected, 1e-12)]


def test_a_report_logs_every_class_that_it_was_told_of_and_warns_of_others():
    names = ["cat", "dog", "eel", "absent"]
    guesses, labels = ([names[each] for each in column] for column in (SCORES.argmax(1), LABELS))

    class Reporting(Model):
        def __init__(self, preds, target, **options):
            super().__init__()
            self.batch, self.val = (
                (preds, target),
                LightningMetric(hl.MetricSet({"r": hl.ClassificationReport(**options)})),
            )

        def validation_step(self, batch):
            self.val.update(*self.batch)
            self.log_dict(self.val)

    (logged,) = trainer().validate(Reporting(guesses, labels, classes=names), loader(1), verbose=False)
    report = sk.classification_report(labels, guesses, output_dict=True)
    expected = {"r/accuracy": report.pop("accuracy")} | {f"r/absent/{column}": np.nan for column in report["cat"]}
    expected |= {f"r/{name}/{column}": each for name, row in report.items() for column, each in row.items()}
    assert logged == pytest.approx(expected, 1e-12, nan_ok=True)
    with pytest.warns(UserWarning, match="leaves out 12 values.*classes="):
        trainer().validate(Reporting(SCORES, LABELS), loader(1), verbose=False)


def test_keywords_and_lists_of_strings_reach_the_metric():
    jiwer, ids = pytest.importorskip("jiwer"), np.arange(23) % 2
    heard, said = texts_of(SCORES, LABELS)

    class Searching(Model):
        def __init__(self):
            super().__init__()
            self.ndcg, self.wer = LightningMetric(hl.retrieval.NDCG()), LightningMetric(hl.text.WER())

        def validation_step(self, batch, index):
            rows = slice(5 * index, 5 * index + 5)
            self.ndcg.update(batch[0][:, 0], batch[1], query=ids[rows])
            self.wer(heard[rows], said[rows])
            self.log_dict({"ndcg": self.ndcg, "wer": self.wer})

    ndcg = np.mean([sk.ndcg_score([LABELS[ids == each]], [SCORES[ids == each, 0]]) for each in range(2)])
    expected = {"ndcg": ndcg, "wer": jiwer.wer(said, heard)}
    assert trainer().validate(Searching(), loader(), verbose=False) == [pytest.approx(expected, 1e-10)]


def test_a_wrapper_from_an_earlier_releases_pickle_goes_on():
    wrapper = pickle.loads((FIXTURES / "lightning-wrapper-v1.pickle").read_bytes())
    wrapper([0, 1], [0, 1])
    assert {name: each.compute().item() for name, each in wrapper.items()} == {"val_acc": 0.75}


def test_one_wrapper_serves_validation_and_then_the_test():
    class Tested(Model):
        test_step = Model.validation_step

    run, model = trainer(), Tested()
    assert run.validate(model, loader(17), verbose=False) == [validation_of(17)]
    assert run.test(model, loader(9), verbose=False) == [validation_of(9)]


def test_logging_on_step_after_update_warns_that_nothing_is_logged():
    class Silent(Model):
        def validation_step(self, batch):
            self.loss.update(*batch)
            self.log("loss", self.loss, on_step=True, on_epoch=False)

    run = trainer()
    with pytest.warns(UserWarning, match=r"nothing is logged\. Call metric\(preds, target\)"):
        run.validate(Silent(), loader(), verbose=False)
    assert "loss" not in run.logger.values


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_model_with_wrappers_can_be_scripted():
    class Scripted(Several):
        def forward(self, x):
            return self.layer(x)

    model = Scripted().eval()
    assert torch.equal(model.to_torchscript()(DATA[:][0]), model(DATA[:][0]))


def test_validating_a_checkpoint_starts_with_empty_metrics(tmp_path):
    path, model = saved(tmp_path, "after validation in an epoch"), Counting()
    results = trainer(MetricCheckpoint()).validate(model, loader(9), path, verbose=False, weights_only=True)
    assert results == [validation_of(9)]
    assert rows_in(model.loss) == 0


def test_a_checkpoint_from_before_the_metrics_resumes(tmp_path):
    class Before(Model):
        def __init__(self):
            super().__init__()
            del self.loss, self.val

        def training_step(self, batch):
            return self.layer(batch[0]).sum()

        def validation_step(self, batch):
            pass

    run, _ = resumed(saved(tmp_path, "in an epoch", model=Before, callback=pl.Callback))
    assert run.logger.values["loss_epoch"] == [loss_of(slice(8, 12)), loss_of(slice(12))]


@pytest.mark.filterwarnings("ignore:Be aware that when using", "ignore:.*LeafSpec")
def test_a_metric_whose_settings_changed_warns_and_starts_empty(tmp_path):
    path, model = saved(tmp_path, "in an epoch"), Counting()
    model.loss = LightningMetric(hl.CrossEntropy(num_classes=3))
    with pytest.warns(UserWarning, match="loss starts empty.*num_classes"):
        run, _ = resumed(path, model=model)
    assert run.logger.values["loss_epoch"][0] == loss_of(slice(8, 12))
    assert rows_in(model.lifetime) == 24


def test_version_1_from_two_processes_resumes_on_one_and_a_newer_version_is_refused(tmp_path):
    path = saved(tmp_path, "in an epoch")
    checkpoint = torch.load(path, weights_only=True)
    checkpoint |= json.loads((FIXTURES / "lightning-metrics-v1.json").read_text())
    torch.save(checkpoint, path)
    assert resumed(path)[0].logger.values["loss_epoch"][0] == loss_of(np.r_[0:12, 11:19])
    checkpoint["hotloop_metrics"]["version"] += 1
    torch.save(checkpoint, path)
    with pytest.raises(ValueError, match="Upgrade hotloop"):
        resumed(path)


def test_the_meter_counts_samples_tokens_and_updates_and_only_training_time(tmp_path):
    class Timed(Model):
        now = 0.0

        def on_before_backward(self, loss):
            self.now += 1

        def on_validation_batch_start(self, *args):
            self.now += 100

        def on_save_checkpoint(self, checkpoint):
            self.now += 1000

    model, path = Timed(), tmp_path / "meter.jsonl"
    callback = MeterCallback(2, tokens=lambda batch: batch[0].numel(), path=path, clock=lambda: model.now)
    saver = pl.callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=2)
    run = trainer(callback, saver, accumulate_grad_batches=2, val_check_interval=4)
    run.fit(model, loader(), loader(17))
    run.validate(model, loader(), verbose=False)
    keys = "epoch", "batches", "updates", "samples", "tokens", "epoch_s", "values"
    assert [[epoch[key] for key in keys] for epoch in callback.meter.epochs] == [
        [number, 5, 3, 23, 69, 5, {"loss": 3}] for number in (1, 2)
    ]
    assert callback.meter.steady["samples_per_s"] == 5
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert [record["values"] for record in records if record["kind"] == "evaluation"] == [validation_of(17)] * 2
    assert records[-1]["kind"] == "summary"


def test_the_meter_of_a_resumed_run_goes_on_in_the_same_epoch(tmp_path):
    callback = MeterCallback(logger=None)
    trainer(callback).fit(Counting(), Batches(), loader(), ckpt_path=saved(tmp_path, "in an epoch"))
    assert [(epoch["epoch"], epoch["batches"]) for epoch in callback.meter.epochs] == [(1, 1), (2, 3)]


def ddp():
    return {"devices": 2, "strategy": "ddp"}


def synced_fit(rank):
    """Rank 0 has a progress bar and one validation batch more."""
    run = trainer(MeterCallback(path="meter.jsonl"), enable_progress_bar=True, **ddp())
    run.fit(Model(), Batches(rank), loader(17, 4, EvalSampler))
    torch.distributed.barrier()
    kinds = [json.loads(line)["kind"] for line in Path("meter.jsonl").read_text().splitlines()]
    return run.logger.values["loss_step"], run.logger.values["loss_epoch"], validations(run), kinds


def local_fit(rank):
    run = trainer(max_epochs=1, **ddp())
    run.fit(Model(sync_on_compute=False), Batches(rank), loader())
    return run.logger.values["loss_epoch"]


def resumed_fits(rank):
    results = {}
    for index, moment in enumerate(MOMENTS):
        run, model = resumed(saved(str(index), moment, rank, **ddp()), rank, enable_progress_bar=True, **ddp())
        results[moment] = run.logger.values["loss_epoch"], validations(run)[-1], rows_in(model.lifetime)
    return results


def everything_on_two(rank):
    return everything_resumed(rank, **ddp())


def two_loaders_on_two(rank):
    return two_loaders(rank, **ddp())


def several_on_two(rank):
    return several_logged(rank, **ddp())[0]


def compute_with_news_on_one_rank(rank):
    wrapper = LightningMetric(hl.MAE())
    wrapper.update([1.0], [0.0])
    first = wrapper.compute().item()
    if rank:
        wrapper.update([4.0], [0.0])
    return first, wrapper.compute().item()


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    checks = [synced_fit, local_fit, resumed_fits, everything_on_two, two_loaders_on_two, compute_with_news_on_one_rank]
    return ranks.run([*checks, several_on_two], 2, tmp_path_factory.mktemp("ranks"))


@pytest.mark.slow
class TestTwoProcesses:
    BOTH = np.r_[0:12, 11:23]

    def test_steps_are_local_and_epochs_cover_both(self, on_two):
        for rank, (steps, epochs, validated, _) in enumerate(on_two[synced_fit]):
            assert steps[0] == loss_of(slice(11 * rank, 11 * rank + 4))
            assert epochs == [loss_of(self.BOTH)] * 2
            assert validated == [validation_of(17)] * 2

    def test_only_the_first_writes_the_meters_file(self, on_two):
        assert on_two[synced_fit][0][3] == ["window", "evaluation", "epoch"] * 2 + ["summary"]

    def test_without_sync_each_logs_its_own(self, on_two):
        assert on_two[local_fit] == [[loss_of(slice(12))], [loss_of(slice(11, 23))]]

    @pytest.mark.parametrize("moment", MOMENTS)
    def test_a_resumed_run_counts_each_batch_of_each_rank_once(self, on_two, moment):
        epochs, rows = after_resuming(moment, loss_of(self.BOTH))
        assert [results[moment] for results in on_two[resumed_fits]] == [(epochs, validation_of(17), rows)] * 2

    def test_every_metric_covers_both_after_resuming(self, on_two):
        for logged in on_two[everything_on_two]:
            assert_both_epochs(logged, self.BOTH)

    def test_each_validation_loader_covers_both(self, on_two):
        assert on_two[two_loaders_on_two] == [of_two_loaders()] * 2

    def test_results_with_several_numbers_cover_both(self, on_two):
        for logged in on_two[several_on_two]:
            assert_several_epochs(logged)

    def test_a_rank_without_new_batches_still_joins_the_sync(self, on_two):
        assert on_two[compute_with_news_on_one_rank] == [(1.0, 2.0)] * 2
