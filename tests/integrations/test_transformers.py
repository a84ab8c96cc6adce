"""ComputeMetrics and MeterCallback in the real Trainer."""

import json
import math
import weakref
from pathlib import Path

import numpy as np
import pytest
import ranks
from every_metric import FAMILIES, assert_values

import hotloop as hl

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")
sk = pytest.importorskip("sklearn.metrics")

from tiny_transformers import MODES, collate, encoder, language_model, one_by_one, texts, trainer  # noqa: E402

from hotloop.integrations.transformers import ComputeMetrics, MeterCallback  # noqa: E402


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


def lm_score(ignore_index=-100):
    options = {"ignore_index": ignore_index}
    metrics = {"ppl": hl.Perplexity(from_logits=True, **options), "f1": hl.F1(average="macro", **options)}
    return ComputeMetrics(hl.MetricSet(metrics), causal=True)


def lm_values(result):
    return {name: result[f"eval_{name}"] for name in ("ppl", "f1")}


def lm_truth(samples, model=None):
    """Perplexity from the model's own loss, and F1 from scikit-learn."""
    outputs = one_by_one(model or language_model(), samples)
    labels = [sample["labels"][2:] for sample in samples]
    loss = np.average([output.loss.item() for output in outputs], weights=[len(each) for each in labels])
    guesses = torch.cat([output.logits[0, 1:-1].argmax(-1) for output in outputs])
    return pytest.approx({"ppl": math.exp(loss), "f1": sk.f1_score(torch.cat(labels), guesses, average="macro")}, 1e-5)


@pytest.mark.parametrize("ignore_index", [-100, None])
def test_a_causal_model_is_scored_on_the_next_token_without_prompt_or_padding(tmp_path, mode, ignore_index):
    run = trainer(language_model(), tmp_path, score=lm_score(ignore_index), **mode)
    for samples in (texts(11), texts(8, seed=1)):  # the second starts afresh
        assert lm_values(run.evaluate(samples)) == lm_truth(samples)


def test_on_one_batch_perplexity_is_that_of_the_trainers_loss(tmp_path, mode):
    result = trainer(language_model(), tmp_path, score=lm_score(), **mode).evaluate(texts(4))
    assert math.log(result["eval_ppl"]) == pytest.approx(result["eval_loss"], 1e-6)


def test_a_classifier_that_returns_a_tuple_gets_a_number_for_each_class(tmp_path, mode):
    model, samples = encoder(num_labels=3, output_hidden_states=True), texts(label=lambda ids: ids[0] % 3)
    score = ComputeMetrics(hl.F1(average=None, num_classes=3), causal=False)
    result = trainer(model, tmp_path, score=score, **mode).evaluate(samples)
    guesses = [output.logits.argmax().item() for output in one_by_one(model, samples)]
    truth = sk.f1_score([sample["labels"].item() for sample in samples], guesses, average=None)
    assert [result[f"eval_f1_{index}"] for index in range(3)] == pytest.approx(truth)
    assert score.latest.compute() == pytest.approx(truth)


def test_kept_scores_a_matrix_and_nested_results_fit_the_trainers_json(tmp_path, mode):
    class Counts(hl.CustomMetric):
        def sums(self, preds, target, weight):
            return {"rows": len(target), "ones": (target == 1).sum()}

        def value(self, sums):
            return sums

    model, samples = encoder(num_labels=3), texts(label=lambda ids: ids[0] % 3)
    metrics = hl.MetricSet({"auroc": hl.AUROC(from_logits=True), "matrix": hl.ConfusionMatrix(), "n": Counts()})
    run = trainer(model, tmp_path, score=ComputeMetrics(metrics, causal=False), **mode)
    result = json.loads(json.dumps(run.evaluate(samples)))
    chances = torch.cat([output.logits for output in one_by_one(model, samples)]).double().softmax(1)
    labels = [sample["labels"].item() for sample in samples]
    assert result["eval_auroc"] == pytest.approx(sk.roc_auc_score(labels, chances, multi_class="ovr"))
    assert result["eval_matrix"] == sk.confusion_matrix(labels, chances.argmax(1)).tolist()
    assert (result["eval_n_rows"], result["eval_n_ones"]) == (11, labels.count(1))


def classified():
    return encoder(num_labels=3).double(), texts(label=lambda ids: ids[0] % 3)


def every_family(folder, **mode):
    model, samples = classified()
    values = {}
    for family, batch_of in FAMILIES.items():

        def select(logits, labels, batch_of=batch_of):
            labels = torch.as_tensor(labels)
            return (*batch_of(torch.as_tensor(logits).softmax(1), labels), labels)[:2]

        score = ComputeMetrics(family(), causal=False, select=select)
        json.dumps(trainer(model, folder, score=score, **mode).evaluate(samples))
        values[family] = score.latest.compute()
    return values


def assert_every_family(values):
    model, samples = classified()
    scores = torch.cat([output.logits for output in one_by_one(model, samples)]).softmax(1)
    for family in FAMILIES:
        assert_values(values[family], family, scores, collate(samples)["labels"], 1e-9)


def test_every_metric_is_scored(tmp_path, mode):
    assert_every_family(every_family(tmp_path, **mode))


def test_a_mean_takes_the_values_whose_next_label_counts():
    prediction = transformers.EvalPrediction(np.array([[1.0, 2, 4, 8]]), np.array([[5, -100, 5, 5]]))
    assert ComputeMetrics(hl.Mean(), causal=True)(prediction) == {"mean": 3.0}


def test_one_process_keeps_all_of_a_last_batch_that_is_longer_than_the_remainder(tmp_path):
    samples = texts(9)
    run = trainer(language_model(), tmp_path, score=lm_score(), preprocess=True)
    run._get_eval_sampler = lambda dataset: range(8)
    assert lm_values(run.evaluate(samples)) == lm_truth(samples[:8])


def test_token_labels_are_not_shifted(tmp_path, mode):
    model, samples = encoder(per_token=True, num_labels=3), texts(label=lambda ids: ids % 3)
    result = trainer(model, tmp_path, score=ComputeMetrics(hl.Accuracy(), causal=False), **mode).evaluate(samples)
    guesses = torch.cat([output.logits[0].argmax(-1) for output in one_by_one(model, samples)])
    assert result["eval_accuracy"] == sk.accuracy_score(torch.cat([sample["labels"] for sample in samples]), guesses)


def test_in_regression_minus_100_is_a_number(tmp_path, mode):
    model, samples = encoder(num_labels=1), texts(8, label=lambda ids: -100.0 * (ids[0] % 2))
    result = trainer(model, tmp_path, score=ComputeMetrics(hl.MSE(), causal=False), **mode).evaluate(samples)
    assert result["eval_mse"] == pytest.approx(result["eval_loss"], 1e-6)


def scored(metric, preds, target, **options):
    score = ComputeMetrics(metric, causal=False, **options)
    score(transformers.EvalPrediction(preds, target))
    return score.latest.compute()


def test_minus_100_among_several_outputs_is_scored_only_when_told_to(tmp_path, mode):
    model = encoder(num_labels=2, problem_type="regression")
    samples = texts(8, label=lambda ids: -50.0 * (ids[:2] % 3))
    labels, preds = collate(samples)["labels"], torch.cat([each.logits for each in one_by_one(model, samples)])
    assert (labels == -100).any()
    result = trainer(model, tmp_path, score=ComputeMetrics(hl.R2(), causal=False, padded=False), **mode)
    assert result.evaluate(samples)["eval_r2"] == pytest.approx(sk.r2_score(labels, preds), 1e-5)
    with pytest.raises(ValueError, match=r"padded=True.*padded=False"):
        scored(hl.R2(), preds.numpy(), labels.numpy())


@pytest.mark.parametrize(("outputs", "head", "padded"), [((), (), True), ((2,), (2,), True), ((), (1,), None)])
def test_in_padded_regression_each_token_is_a_sample_also_in_a_full_batch(outputs, head, padded):
    preds, target = np.random.default_rng(0).normal(size=(2, 4, 3, *outputs))
    kept = np.arange(3) < np.array([[3], [3], [1], [2]])
    target[~kept] = -100
    batches = (np.split(each, 2) for each in (preds.reshape(4, 3, *head), target))
    assert scored(hl.R2(), *batches, padded=padded) == pytest.approx(sk.r2_score(target[kept], preds[kept]))


def test_single_values_are_left_out_only_where_all_are_pooled():
    depths, truth = np.ones((1, 2, 2)), np.array([[[2.0, -100], [4, 6]]])
    assert scored(hl.MAE(), depths, truth, padded=True) == 3
    with pytest.raises(ValueError, match="average='micro'"):
        scored(hl.RMSE(), depths, truth, padded=True)


def test_the_metric_and_not_the_dtype_says_whether_minus_100_is_a_number():
    assert scored(hl.MAE(), np.zeros(2), np.array([-100, 2])) == 51
    assert scored(hl.Accuracy(), np.eye(2), np.array([-100.0, 1.0])) == 1


@pytest.mark.parametrize("mode", [name for name in MODES if "whole" not in name or "pre" in name], indirect=True)
def test_no_logits_outlive_the_next_batch(tmp_path, mode):
    model, held, seen = language_model(), [], []

    def watch(module, inputs, logits):
        held.append(sum(storage() is not None for storage in seen))
        seen.append(weakref.ref(logits.untyped_storage()))

    model.lm_head.register_forward_hook(watch)
    trainer(model, tmp_path, score=lm_score(), **mode).evaluate(texts(20))
    assert held == [0] * 5


def test_with_preprocess_predict_gives_predicted_labels_or_the_logits_of_unlabelled_data(tmp_path):
    model, samples = encoder(num_labels=3), texts(label=lambda ids: ids[0] % 3)
    logits = torch.cat([output.logits for output in one_by_one(model, samples)]).numpy()
    run = trainer(model, tmp_path, score=ComputeMetrics(hl.Accuracy(), causal=False), preprocess=True)
    unlabelled = [{name: sample[name] for name in ("input_ids", "attention_mask")} for sample in samples]
    assert run.predict(unlabelled).predictions == pytest.approx(logits, abs=1e-4)
    output = run.predict(samples)
    assert output.predictions.tolist() == logits.argmax(1).tolist()
    assert output.metrics["test_accuracy"] == sk.accuracy_score(output.label_ids, output.predictions)


@pytest.mark.parametrize("same_loader", [False, True])
def test_an_evaluation_that_was_cut_short_leaves_nothing_behind(tmp_path, mode, same_loader):
    class Interrupt(transformers.TrainerCallback):
        batches = 0

        def on_prediction_step(self, *args, **options):
            self.batches += 1
            if self.batches == 2:
                raise KeyboardInterrupt

    run = trainer(language_model(), tmp_path, score=lm_score(), callbacks=[Interrupt()], **mode)
    if same_loader:  # as with persistent workers
        loader = run.get_eval_dataloader()
        run.get_eval_dataloader = lambda dataset: loader
    with pytest.raises(KeyboardInterrupt):
        run.evaluate()
    assert lm_values(run.evaluate()) == lm_truth(texts())


def test_evaluation_during_training_picks_the_best_model(tmp_path, mode):
    steps = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 2, "save_steps": 2, "max_steps": 2}
    best = {"metric_for_best_model": "ppl", "greater_is_better": False}
    run = trainer(language_model(), tmp_path, score=lm_score(), data=texts(9), **steps, **best, **mode)
    run.train()  # evaluates while the training loader stands on its short last batch
    (logged,) = [record for record in run.state.log_history if "eval_ppl" in record]
    assert lm_values(logged) == lm_truth(texts(), run.model)
    assert run.state.best_metric == logged["eval_ppl"]


def test_select_chooses_among_outputs_and_labels():
    starts, ends = np.eye(3), np.eye(3)[::-1]
    prediction = transformers.EvalPrediction((starts, ends), (np.array([0, 1, 2]), np.array([2, 2, 2])))
    with pytest.raises(ValueError, match="select="):
        ComputeMetrics(hl.Accuracy(), causal=False)(prediction)
    score = ComputeMetrics(hl.Accuracy(), causal=False, select=lambda outputs, labels: (outputs[1], labels[1]))
    assert score(prediction) == {"accuracy": 1 / 3}


@pytest.mark.parametrize("shape", [(2, 5, 3, 4), (2, 4, 4, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_preprocess_leaves_only_the_labels_of_a_segmentation_map(dtype, shape):
    score = ComputeMetrics(hl.Accuracy(axis=1), causal=False)
    maps = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    guesses = score.preprocess(maps, maps.argmax(1))
    assert torch.equal(guesses, maps.argmax(1))
    assert score(transformers.EvalPrediction(guesses.numpy(), guesses.numpy())) == {"accuracy": 1.0}


def test_an_auxiliary_loss_before_the_logits_is_passed_over():
    prediction = transformers.EvalPrediction((np.zeros(1), np.eye(3)[None]), np.array([[2, 0, 1]]))
    assert ComputeMetrics(hl.Accuracy(), causal=True)(prediction) == {"accuracy": 1.0}
    one_for_each_batch = transformers.EvalPrediction((np.zeros(2), np.eye(3)), np.arange(3))
    assert ComputeMetrics(hl.Accuracy(), causal=False)(one_for_each_batch) == {"accuracy": 1.0}


def test_bad_use_names_the_remedy():
    with pytest.raises(TypeError, match="MetricSet"):
        ComputeMetrics([hl.Accuracy()], causal=False)
    with pytest.raises(ValueError, match="causal=False"):
        ComputeMetrics(hl.Accuracy(), causal=True)(transformers.EvalPrediction(np.eye(2), np.arange(2)))
    maps = transformers.EvalPrediction(np.ones((1, 2, 2, 2)), np.array([[[0, 1], [1, -100]]]))
    for metric in hl.Accuracy(axis=1), hl.Accuracy(axis=3), hl.Window(hl.Accuracy(axis=1), 2):
        with pytest.raises(ValueError, match="ignore_index"):
            ComputeMetrics(metric, causal=False)(maps)


class ExactMatch(hl.CustomMetric):
    def sums(self, preds, target, weight):
        right = (preds.argmax(-1) == target) | (target == -100)
        return {"right": right.reshape(len(right), -1).all(1).sum(), "count": len(right)}

    def value(self, sums):
        return sums["right"] / sums["count"]


class OfTokens(ExactMatch):
    def sums(self, preds, target, weight):
        return {"right": (preds.argmax(-1) == target).sum(), "count": target.size}


class OfRows(ExactMatch):
    def sums(self, preds, target, weight):
        return {"right": (preds.argmax(-1) == target).sum(), "count": len(target)}


PADDED = np.eye(2)[[[1, 1, 0], [1, 1, 0]]], np.array([[1, 1, 1], [1, 1, -100]])


@pytest.mark.filterwarnings("error")
def test_a_users_metric_that_skips_padding_gets_sequences_and_the_others_tokens():
    assert scored(ExactMatch(), *PADDED) == 0.5
    assert scored(ExactMatch(), *PADDED, padded=True) == 0.8
    metrics = hl.MetricSet([ExactMatch(), OfTokens(), hl.Accuracy()])
    for metric in metrics, hl.Window(metrics, 2):
        assert scored(metric, *PADDED) == {"ExactMatch": 0.5, "OfTokens": 0.8, "Accuracy": 0.8}


def test_a_users_metric_that_may_be_of_sequences_keeps_its_tokens_and_warns(recwarn):
    in_batches = [np.split(each, 2) for each in PADDED]
    assert scored(OfRows(), *PADDED, padded=True) == scored(OfRows(), *in_batches, padded=True) == 0.8
    assert not recwarn
    with pytest.warns(UserWarning, match="OfRows gets each token as a sample.*padded=True"):
        assert scored(OfRows(), *PADDED) == 0.8


def test_generated_ids_are_not_scored_against_the_labels_in_silence(tmp_path):
    sizes = {"vocab_size": 13, "d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, decoder_start_token_id=0))
    options = {"seq2seq": True, "predict_with_generate": True, "generation_max_length": 12}
    samples = texts(4, label=lambda ids: ids)

    def predicted(model, preprocess=False, **more):
        score = ComputeMetrics(hl.Accuracy(ignore_index=-100), causal=False, **more)
        run = trainer(model, tmp_path, score=score, preprocess=preprocess, **options)
        model.generation_config.pad_token_id = model.config.pad_token_id = 0
        return run.predict(samples)

    for preprocess in False, True:
        with pytest.raises(ValueError, match=r"start token.*select=.*predict_with_generate=False"):
            predicted(model, preprocess)
    output = predicted(model, select=lambda ids, labels: (ids[:, 1:], labels[:, :-1]))
    ids, labels = output.predictions[:, 1:].ravel(), output.label_ids[:, :-1].ravel()
    assert output.metrics["test_accuracy"] == sk.accuracy_score(labels[labels >= 0], ids[labels >= 0])
    with pytest.warns(UserWarning, match="may not line up"):
        predicted(language_model())


def test_generated_ids_are_known_by_their_lag_where_there_is_no_trainer(recwarn):
    labels = np.arange(2, 14).reshape(2, 6)
    assert scored(hl.Accuracy(), labels, labels) == 1
    assert not recwarn
    with pytest.warns(UserWarning, match="one position behind"):
        assert scored(hl.Accuracy(), np.c_[[0, 0], labels[:, :-1]], labels) == 0


class Clock(transformers.TrainerCallback):
    """A training batch takes one second, and anything else minutes."""

    def __init__(self, model):
        self.now = 0.0
        model.lm_head.register_forward_hook(lambda module, *_: self.wait(1 if module.training else 100))

    def wait(self, seconds):
        self.now += seconds

    def on_save(self, *args, **options):
        self.wait(1000)


@pytest.mark.parametrize("strategy", ["steps", "epoch"])
def test_the_meter_counts_real_samples_tokens_and_updates_and_only_training_time(tmp_path, strategy):
    model, data = language_model(), texts(11)
    clock = Clock(model)
    callback = MeterCallback(2, path=tmp_path / "meter.jsonl", clock=lambda: clock.now)
    plan = {"eval_strategy": strategy, "save_strategy": strategy, "eval_steps": 2, "save_steps": 4}
    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
    run = trainer(model, tmp_path, callbacks=[clock, callback], data=data, eval_on_start=True, **plan, **sizes)
    run.train()
    run.evaluate()
    tokens = collate(data)["attention_mask"].sum().item()
    keys = "epoch", "batches", "updates", "samples", "tokens", "epoch_s"
    assert [[epoch[key] for key in keys] for epoch in callback.meter.epochs] == [
        [number, 6, 3, 11, tokens, 6] for number in (1, 2)
    ]
    assert callback.meter.steady["steps_per_s"] == 0.5
    records = [json.loads(line) for line in (tmp_path / "meter.jsonl").read_text().splitlines()]
    losses = [record["values"]["eval_loss"] for record in records if record["kind"] == "evaluation"]
    assert losses == [record["eval_loss"] for record in run.state.log_history if "eval_loss" in record][:-1]
    assert records[-1]["kind"] == "summary"
    assert not model._forward_pre_hooks


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter([{name: value[:4] for name, value in sample.items()} for sample in texts(11)])


SHARDED = {
    **{(name, count): (options, count) for name, options in MODES.items() for count in (11, 9, 16)},
    ("Seq2SeqTrainer, batches", 11): ({"seq2seq": True, "batch_eval_metrics": True}, 11),
    ("Seq2SeqTrainer, preprocessed", 11): ({"seq2seq": True, "preprocess": True}, 11),
    ("a stream, batches", 11): ({"batch_eval_metrics": True}, None),
    ("a stream, preprocessed", 11): ({"preprocess": True}, None),
}


def sharded_evaluations(rank):
    results = {}
    for case, (options, count) in SHARDED.items():
        run = trainer(language_model(), "out", score=(score := lm_score()), **options)
        assert run.args.world_size == 2
        values = lm_values(run.evaluate(texts(count) if count else Stream()))
        results[case] = values, score.latest["ppl"].state_dict()["state"]["rows"]
    return results


def sharded_families(rank):
    return every_family("out", preprocess=True)


def metered_training(rank):
    callback = MeterCallback(1, path="meter.jsonl")
    sizes = {"per_device_train_batch_size": 2, "num_train_epochs": 1}
    trainer(language_model(), "out", callbacks=[callback], data=texts(8), **sizes).train()
    torch.distributed.barrier()
    kinds = [json.loads(line)["kind"] for line in Path("meter.jsonl").read_text().splitlines()]
    return callback.meter.epochs[0]["samples"], kinds


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    return ranks.run([sharded_evaluations, sharded_families, metered_training], 2, tmp_path_factory.mktemp("ranks"))


@pytest.mark.slow
@pytest.mark.parametrize("case", SHARDED, ids=str)
def test_two_processes_count_each_token_once(on_two, case):
    first, second = (results[case] for results in on_two[sharded_evaluations])
    samples = texts(SHARDED[case][1]) if SHARDED[case][1] else list(Stream())
    assert first == second
    assert first[0] == lm_truth(samples)
    assert first[1] == sum(len(sample["labels"]) - 2 for sample in samples)


@pytest.mark.slow
def test_two_processes_score_every_metric(on_two):
    for values in on_two[sharded_families]:
        assert_every_family(values)


@pytest.mark.slow
def test_of_two_processes_only_the_first_writes_the_meters_file(on_two):
    assert on_two[metered_training] == [(4, ["window", "window", "epoch", "summary"])] * 2
