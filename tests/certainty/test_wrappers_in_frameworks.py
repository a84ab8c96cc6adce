"""The wrappers over real ranks, in Lightning and in the Trainer, and the example."""

import runpy

import numpy as np
import pytest
import ranks
import torch
from places import ROOT
from tiny_lightning import LABELS, SCORES, Model, loader
from tiny_lightning import trainer as lightning_trainer
from tiny_transformers import MODES, encoder, language_model, one_by_one, texts, trainer

import hotloop as hl
from hotloop.integrations.distributed import synced
from hotloop.integrations.lightning import LightningMetric
from hotloop.integrations.transformers import ComputeMetrics

RIGHT, ONES = (np.random.default_rng(0).random(800) < 0.7) * 1, np.ones(800, int)
PATIENTS = [f"patient {row % 40}" for row in range(800)]


def on_a_rank(rank):
    own = slice(rank, None, 2)
    same, grouped, sliced = hl.Bootstrap(hl.Accuracy()), hl.Bootstrap(hl.Accuracy()), hl.BySlice(hl.Paired(hl.MAE()))
    same.update(RIGHT, ONES)
    grouped.update(RIGHT[400 * rank :][:400], ONES[:400], group=PATIENTS[400 * rank :][:400])
    sliced.update(RIGHT[own], ONES[own], ONES[own], by=f"rank {rank}")
    return [synced(each).compute() for each in (same, grouped, sliced)]


@pytest.mark.slow
def test_ranks_agree_draw_apart_and_keep_groups_together(tmp_path):
    first, second = ranks.run([on_a_rank], 2, tmp_path)[on_a_rank]
    assert first == second
    same, grouped, sliced = first
    alone = hl.Bootstrap(hl.Accuracy())(RIGHT, ONES)
    assert (alone.high - alone.low) / (same.high - same.low) == pytest.approx(2**0.5, 0.1)
    assert grouped == pytest.approx(hl.Bootstrap(hl.Accuracy())(RIGHT, ONES, group=PATIENTS))
    assert (sliced.counts, sliced["rank 1"].verdict) == ({"rank 0": 400, "rank 1": 400}, "b is better")


def test_lightning_logs_intervals_differences_and_slices():
    class Sure(Model):
        def __init__(self):
            super().__init__()
            self.sure = LightningMetric(hl.Bootstrap(hl.Accuracy()))
            self.gain = LightningMetric(hl.Paired(hl.CrossEntropy()))
            self.slices = LightningMetric(hl.BySlice(hl.Accuracy()))

        def validation_step(self, batch):
            self.sure.update(*batch)
            self.gain.update(torch.full_like(batch[0], 1 / 3), *batch)
            self.slices.update(*batch, by=batch[1])
            self.log_dict(self.sure)
            self.log_dict(self.gain)

        def on_validation_epoch_end(self):
            self.verdict = self.gain.compute().verdict
            self.log_dict(self.slices.compute_flat())

    (logged,) = lightning_trainer().validate(model := Sure(), loader(), verbose=False)
    plain = hl.Bootstrap(hl.Accuracy()), hl.Paired(hl.CrossEntropy()), hl.BySlice(hl.Accuracy())
    plain[0].update(SCORES, LABELS)
    plain[1].update(np.full_like(SCORES, 1 / 3), SCORES, LABELS)
    plain[2].update(SCORES, LABELS, by=LABELS)
    assert logged == pytest.approx(plain[0].compute_flat() | plain[1].compute_flat() | plain[2].compute_flat(), 1e-5)
    assert (len(logged), model.verdict) == (9, plain[1].compute().verdict)


@pytest.mark.parametrize("mode", ["whole", "batches, preprocessed"])
@pytest.mark.parametrize("ignore_index", [-100, None])
def test_the_trainer_resamples_whole_sequences_also_where_it_takes_the_padding_out(tmp_path, mode, ignore_index):
    score = ComputeMetrics(hl.Bootstrap(hl.Perplexity(from_logits=True, ignore_index=ignore_index)), causal=True)
    result = trainer(language_model(), tmp_path, score=score, **MODES[mode]).evaluate(samples := texts(11))
    expected = hl.Bootstrap(hl.Perplexity(from_logits=True))
    for number, (sample, output) in enumerate(zip(samples, one_by_one(language_model(), samples), strict=True)):
        expected.update(output.logits[0, 1:-1], sample["labels"][2:], group=number)
    found = [result[f"eval_perplexity_{name}"] for name in ("value", "low", "high")]
    assert found == pytest.approx(list(expected.compute()), 1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_in_the_trainer_select_gives_keys_and_a_second_model(tmp_path, mode):
    def select(logits, labels):
        return {"preds_a": labels * 0, "preds_b": logits, "target": labels, "by": labels > 0}

    model, samples = encoder(num_labels=3), texts(label=lambda ids: ids[0] % 3)
    score = ComputeMetrics(hl.BySlice(hl.Paired(hl.Accuracy())), causal=False, select=select)
    result = trainer(model, tmp_path, score=score, **MODES[mode]).evaluate(samples)
    guesses = np.array([output.logits.argmax().item() for output in one_by_one(model, samples)])
    labels = np.array([sample["labels"].item() for sample in samples])
    assert result["eval_True_value"] == pytest.approx((guesses == labels)[labels > 0].mean())
    assert result["eval_False_value"] == pytest.approx((guesses == labels)[labels == 0].mean() - 1)


def test_the_example_finds_the_better_classifier_and_draws(tmp_path, capsys):
    pytest.importorskip("matplotlib").use("Agg")
    runpy.run_path(str(ROOT / "examples" / "two_classifiers.py"))["main"](tmp_path / "picture.png")
    assert "b is better" in capsys.readouterr().out.splitlines()[1]
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
