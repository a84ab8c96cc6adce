"""The metrics of texts, tags, boxes and masks in the real Trainer, in Lightning and on two processes."""

import json
import warnings
from functools import partial

import numpy as np
import pytest
import ranks
from texts_and_boxes import FAMILIES, TAGS, by_pycocotools, family, twelve_of

import hotloop as hl

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
lightning = pytest.importorskip("lightning.pytorch")
jiwer = pytest.importorskip("jiwer")
sacrebleu = pytest.importorskip("sacrebleu")
rouge_scorer = pytest.importorskip("rouge_score.rouge_scorer")
seqeval = pytest.importorskip("seqeval.metrics")

import tiny_lightning  # noqa: E402
import tokenizers  # noqa: E402
from tiny_transformers import MODES, encoder, language_model, one_by_one, texts, trainer  # noqa: E402

from hotloop.integrations.distributed import synced  # noqa: E402
from hotloop.integrations.lightning import LightningMetric  # noqa: E402
from hotloop.integrations.transformers import ComputeMetrics  # noqa: E402

close = partial(pytest.approx, rel=1e-9, nan_ok=True)
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=list(MODES))
WORDS = ["<pad>", "</s>", *"abcdefghijk"]
GENERATING = {"seq2seq": True, "predict_with_generate": True, "generation_max_length": 7}


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(WORDS)}, "<pad>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="</s>")


def translator():
    torch.manual_seed(0)
    sizes = {"vocab_size": 13, "d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    config = transformers.T5Config(**sizes, decoder_start_token_id=0, initializer_factor=4.0)
    return transformers.T5ForConditionalGeneration(config).double().eval()


def translated(folder, **mode):
    metrics = {"wer": hl.text.WER(), "bleu": hl.text.BLEU(), "chrf": hl.text.ChrF(), "r": hl.text.ROUGE(types="rougeL")}
    score = ComputeMetrics(hl.MetricSet(metrics), causal=False, tokenizer=tokenizer())
    result = trainer(translator(), folder, score=score, **GENERATING, **mode).evaluate(texts(7, lambda ids: ids))
    return [result[f"eval_{name}"] for name in ("wer", "bleu", "chrf", "r_rougeL")]


@pytest.fixture(scope="module")
def translation_truth():
    model, sources = translator(), [sample["input_ids"] for sample in texts(7)]
    generated = [model.generate(ids[None], attention_mask=torch.ones(1, len(ids)), max_length=7)[0] for ids in sources]
    said, right = ([" ".join(WORDS[id] for id in ids if id > 1) for ids in side] for side in (generated, sources))
    rouge = [each["rougeL"].fmeasure for each in map(rouge_scorer.RougeScorer(["rougeL"]).score, right, said)]
    corpus = [function(said, [right]).score for function in (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf)]
    assert min(corpus) > 0
    return close([jiwer.wer(right, said), *corpus, np.mean(rouge)])


@every_mode
def test_generated_ids_are_decoded_without_padding_or_special_tokens(tmp_path, mode, translation_truth):
    assert translated(tmp_path, **mode) == translation_truth


def test_what_would_be_decoded_into_the_wrong_text_is_explained(tmp_path):
    wer = partial(ComputeMetrics, hl.text.WER(), causal=False, tokenizer=tokenizer())
    samples, model = texts(2, lambda ids: ids), language_model()
    with pytest.raises(ValueError, match="predict_with_generate=True"):
        trainer(translator(), tmp_path, score=wer(), seq2seq=True).evaluate(samples)
    with pytest.raises(ValueError, match="tokenizer="):
        trainer(translator(), tmp_path, score=wer(tokenizer=None), **GENERATING).evaluate(samples)
    model.generation_config.pad_token_id = model.config.pad_token_id = 0
    with pytest.warns(UserWarning, match="begin with its prompt"):
        trainer(model, tmp_path, score=wer(), **GENERATING | {"generation_max_length": 12}).evaluate(samples)
    with pytest.raises(ValueError, match="causal=False"):
        wer(causal=True)
    with pytest.raises(TypeError, match="loaded tokenizer"):
        wer(tokenizer="t5-small")


def test_select_may_cut_the_ids_and_bring_its_own_references():
    score = ComputeMetrics(
        hl.text.ExactMatch(), causal=False, tokenizer=tokenizer(), select=lambda ids, _: (ids[:, 1:], [["a", "b c"]])
    )
    assert score(transformers.EvalPrediction(np.array([[2, 3, 4, 1, -100]]), np.zeros((1, 1)))) == {"exactmatch": 1}


def test_ctc_merges_the_repeats_of_frames_and_not_those_of_labels(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({"l": 0, "a": 1, "|": 2, "<pad>": 3, "<unk>": 4}))
    letters = transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"))
    processor = transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), letters)
    logits = np.eye(5, dtype=np.float32)[[[1, 1, 0, 3, 0, 0, 2, 1], [1, 0, 0, 2, 1, 3, 3, 3]]]
    logits[1, -2:] = -100
    prediction = transformers.EvalPrediction(logits, np.array([[1, 0, 0, 2, 1, -100]] * 2))
    for each in letters, processor:
        score = ComputeMetrics(hl.text.CER(), causal=False, tokenizer=each)
        assert score(prediction) == {"cer": jiwer.cer(["all a"] * 2, ["all a", "al a"])}


@every_mode
def test_entities_in_token_classification_beside_a_metric_of_tokens(tmp_path, mode):
    model = encoder(per_token=True, id2label=dict(enumerate(TAGS)))
    samples = texts(label=lambda ids: torch.where(ids > 10, -100, ids % 5))
    of_entities = partial(hl.text.EntityF1, classes=model.config.id2label)
    metrics = hl.MetricSet({"acc": hl.Accuracy(), "f1": of_entities(), "of": of_entities(average=None)})
    result = trainer(model, tmp_path, score=ComputeMetrics(metrics, causal=False), **mode).evaluate(samples)
    labels = [sample["labels"] for sample in samples]
    guesses = [output.logits[0].argmax(-1) for output in one_by_one(model, samples)]
    right, said = (
        [[TAGS[id] for id in ids[own >= 0]] for ids, own in zip(side, labels, strict=True)]
        for side in (labels, guesses)
    )
    truth = [seqeval.accuracy_score(right, said), seqeval.f1_score(right, said)]
    values = [result[f"eval_{name}"] for name in ("acc", "f1", "of_LOC", "of_PER")]
    assert values == close([*truth, *seqeval.f1_score(right, said, average=None)])
    assert truth[1] > 0
    assert {type(value) for value in values} == {float}


class Detector(torch.nn.Module):
    def forward(self, boxes, scores, labels):
        return {"loss": torch.zeros(()), "boxes": boxes, "scores": scores}


@pytest.mark.parametrize("mode", [name for name in MODES if name != "whole"])
def test_a_detector_whose_labels_are_a_list_of_dicts_logs_flat_floats(tmp_path, mode):
    rng = np.random.default_rng(0)
    boxes, scores = rng.uniform(10, 100, (7, 3, 4)), rng.random((7, 3))
    target = [{"boxes": own[: index % 3] + 3, "labels": np.zeros(index % 3, int)} for index, own in enumerate(boxes)]

    def found(outputs, labels):
        return [{"boxes": own, "scores": sure, "labels": [0] * 3} for own, sure in zip(*outputs, strict=True)], labels

    def collate(rows):
        labels = [{key: torch.tensor(value) for key, value in target[row].items()} for row in rows]
        return {"boxes": torch.tensor(boxes[rows]), "scores": torch.tensor(scores[rows]), "labels": labels}

    metric = hl.detection.MAP(box_format="xywh", per_class=True, classes=["cat"])
    score = ComputeMetrics(metric, causal=False, select=found)
    options = {"eval_do_concat_batches": False, "remove_unused_columns": False}
    run = trainer(Detector(), tmp_path, score=score, **MODES[mode] | options)
    run.data_collator = collate
    result, truth = run.evaluate(range(7)), twelve_of(by_pycocotools(*found((boxes, scores), target)))
    assert {name: result[f"eval_{name}"] for name in truth} == close(truth)
    assert result["eval_map_per_class_cat"] == close(truth["map"])
    assert {type(value) for name, value in result.items() if "_ma" in name} == {float}
    if mode == "whole, not joined":
        run.args.eval_do_concat_batches = True
        with pytest.raises(ValueError, match="eval_do_concat_batches=False"):
            run.evaluate(range(4))


def at_once(name):
    metrics, preds, target = family(name)
    metrics.update(preds, target)
    return close(metrics.compute_flat())


@pytest.mark.parametrize("name", FAMILIES)
def test_lightning_logs_every_value(name):
    metrics, preds, target = family(name)

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.metrics = LightningMetric(metrics)

        def validation_step(self, start):
            self.metrics.update(preds[start : start + 3], target[start : start + 3])
            if name != "boxes":
                self.log_dict(self.metrics, batch_size=3)

        def on_validation_epoch_end(self):
            if name == "boxes":  # the data decides the keys of its classes
                self.log_dict(self.metrics.compute_flat())

    (logged,) = tiny_lightning.trainer().validate(
        Module(), torch.utils.data.DataLoader(range(0, 7, 3), None), verbose=False
    )
    assert logged == pytest.approx(at_once(name).expected, 1e-6, nan_ok=True)


def synced_families(rank):
    values = {}
    for name in FAMILIES:
        for split, rows in {"strided": slice(rank, None, 2), "one is empty": slice(7 * rank)}.items():
            metrics, preds, target = family(name)
            metrics.update(preds[rows], target[rows])
            values[name, split] = synced(metrics).compute_flat()
    return values


def sharded_translations(rank):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        values = [translated("out", **mode) for mode in ({"preprocess": True}, {"batch_eval_metrics": True})]
        score = ComputeMetrics(hl.Accuracy(), causal=False)
        whole = score(transformers.EvalPrediction(np.eye(2), np.arange(2))) | {"latest": score.latest.compute()}
    return values, whole, [str(each.message) for each in caught if "synced" in str(each.message)]


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    return ranks.run([sharded_translations, synced_families], 2, tmp_path_factory.mktemp("ranks"))


@pytest.mark.slow
def test_synced_gives_the_value_of_one_process(on_two):
    for values in on_two[synced_families]:
        assert len(values) == 2 * len(FAMILIES)
        for (name, _), value in values.items():
            assert value == at_once(name)


@pytest.mark.slow
def test_two_processes_decode_each_text_once_and_are_not_told_to_sync(on_two, translation_truth):
    assert on_two[sharded_translations] == [([translation_truth] * 2, {"accuracy": 1, "latest": 1}, [])] * 2
