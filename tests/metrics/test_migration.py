"""docs/migration.md against the real torchmetrics and torcheval, at the versions that it names."""

import importlib
import math
import re
from importlib import metadata
from operator import attrgetter

import numpy as np
import pytest
from places import ROOT

import hotloop as hl

torch = pytest.importorskip("torch")
tm = pytest.importorskip("torchmetrics")
te = pytest.importorskip("torcheval.metrics")
tc, ts = tm.classification, importlib.import_module("torchmetrics.segmentation")

PAGE = (ROOT / "docs" / "migration.md").read_text(encoding="utf-8")
for _peer in "torchmetrics", "torcheval":
    if not metadata.version(_peer).startswith(re.findall(rf"{_peer} ([\d.]*\d)", PAGE)[0]):
        pytest.skip(f"the page describes another version of {_peer}", allow_module_level=True)
pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = torch.Generator().manual_seed(0)
SCORES, LABELS = torch.randn(300, 4, generator=RANDOM).softmax(1), torch.randint(4, (300,), generator=RANDOM)
X, Y = torch.rand(2, 300, 3, generator=RANDOM) + 1
CLASSES, BINARY, MULTILABEL = (SCORES, LABELS), (X[:, 0] - 1, LABELS % 2), (X - 1, (Y > 1.5).long())
TOKENS, VECTORS, MATRICES, VALUES = (SCORES[None], LABELS[None]), (X[:, 0], Y[:, 0]), (X, Y), (X[:, 0],)
MAP = SCORES.argmax(1).reshape(1, 15, 20), LABELS.reshape(1, 15, 20)
MACRO, EACH_LABEL = {"average": "macro"}, {"average": "macro", "task": "multilabel"}
INDEX = {"input_format": "index"}
MAPS, QUERIES = tuple(each.reshape(3, 5, 20) for each in MAP), (*BINARY, torch.arange(300) // 10)
RETRIEVAL = {"NDCG": "NormalizedDCG"} | {name: name for name in ("Precision", "Recall", "HitRate", "MRR", "MAP")}


def value(metric, *batches):
    for batch in batches:
        arrays = list(map(torch.as_tensor, batch))
        query = {"query": arrays.pop()} if len(arrays) == 3 and isinstance(metric, hl.Metric) else {}
        metric.update(*arrays, **query)
    result = metric.compute()
    return np.ravel(result[0] if isinstance(result, tuple) else result).astype(float).tolist()  # without a threshold


def per_class(ours, name, **options):
    yield BINARY, ours(**options), getattr(tc, f"Binary{name}")(**options)
    yield CLASSES, ours(**MACRO, **options), getattr(tc, f"Multiclass{name}")(num_classes=4, **options)
    yield MULTILABEL, ours(**EACH_LABEL, **options), getattr(tc, f"Multilabel{name}")(num_labels=3, **options)


# A batch, and the metrics that the page calls the same.
NAMES = [
    (CLASSES, hl.Accuracy(), tm.Accuracy(task="multiclass", num_classes=4), te.MulticlassAccuracy()),
    (BINARY, hl.Accuracy(), tc.BinaryAccuracy(), te.BinaryAccuracy()),
    (MULTILABEL, hl.Accuracy(task="multilabel"), tc.MultilabelExactMatch(3), te.MultilabelAccuracy()),
    (MULTILABEL, hl.Accuracy(task="binary"), tc.MultilabelAccuracy(3), te.MultilabelAccuracy(criteria="hamming")),
    (([0, 2, 1], [0, 0, 1]), hl.Recall(**MACRO), tc.MulticlassAccuracy(3)),
    (([0, 2, 1], [0, 0, 1]), hl.BalancedAccuracy(), te.MulticlassAccuracy(num_classes=3, **MACRO)),
    (CLASSES, hl.TopKAccuracy(k=2), tc.MulticlassAccuracy(4, 2, "micro"), te.MulticlassAccuracy(k=2)),
    *per_class(hl.Precision, "Precision"),
    *per_class(hl.Recall, "Recall"),
    *per_class(hl.F1, "F1Score"),
    *per_class(hl.FBeta, "FBetaScore", beta=2.0),
    *per_class(hl.Specificity, "Specificity"),
    *per_class(hl.Jaccard, "JaccardIndex"),
    *per_class(hl.AUROC, "AUROC"),
    *per_class(hl.AveragePrecision, "AveragePrecision"),
    (BINARY, hl.Precision(), te.BinaryPrecision()),
    (BINARY, hl.Recall(), te.BinaryRecall()),
    (BINARY, hl.F1(), te.BinaryF1Score()),
    (CLASSES, hl.Precision(average="micro"), te.MulticlassPrecision()),
    (CLASSES, hl.Recall(average="micro"), te.MulticlassRecall()),
    (CLASSES, hl.F1(average="micro"), tm.F1Score(task="multiclass", num_classes=4), te.MulticlassF1Score()),
    (MAPS, hl.Jaccard(per_sample=True, **MACRO), ts.MeanIoU(4, **INDEX)),
    (MAPS, hl.Dice(per_sample=True, **MACRO), ts.DiceScore(4, **MACRO, **INDEX)),
    (MAPS, hl.Dice(per_sample=True, labels=[1, 2, 3], **MACRO), ts.DiceScore(4, False, **MACRO, **INDEX)),
    (CLASSES, hl.CohenKappa(weights="quadratic"), tc.MulticlassCohenKappa(4, weights="quadratic")),
    (BINARY, hl.AUROC(max_fpr=0.2), tc.BinaryAUROC(max_fpr=0.2)),
    (BINARY, hl.PrecisionAtRecall(min_recall=0.41), tc.BinaryPrecisionAtFixedRecall(0.41)),
    (BINARY, hl.RecallAtPrecision(min_precision=0.51), tc.BinaryRecallAtFixedPrecision(0.51)),
    (BINARY, hl.RecallAtSpecificity(min_specificity=0.41), tc.BinarySensitivityAtSpecificity(0.41)),
    (BINARY, hl.SpecificityAtRecall(min_recall=0.41), tc.BinarySpecificityAtSensitivity(0.41)),
    *((QUERIES, getattr(hl.retrieval, a)(), getattr(tm.retrieval, f"Retrieval{b}")()) for a, b in RETRIEVAL.items()),
    ((SCORES.T[None], LABELS[None]), hl.F1(axis=1, **MACRO), tc.MulticlassF1Score(4)),
    (CLASSES, hl.MCC(), tc.MulticlassMatthewsCorrCoef(4)),
    (MULTILABEL, hl.MCC(task="multilabel"), tc.MultilabelMatthewsCorrCoef(3)),
    (CLASSES, hl.CohenKappa(), tc.MulticlassCohenKappa(4)),
    (CLASSES, hl.ConfusionMatrix(), tc.MulticlassConfusionMatrix(4), te.MulticlassConfusionMatrix(4)),
    (MULTILABEL, hl.ConfusionMatrix(task="multilabel"), tc.MultilabelConfusionMatrix(3)),
    (CLASSES, hl.AUROC(), te.MulticlassAUROC(num_classes=4)),
    (CLASSES, hl.AveragePrecision(), te.MulticlassAUPRC(num_classes=4)),
    (BINARY, hl.AUROC(bins=10), tc.BinaryAUROC(thresholds=11)),
    (
        BINARY,
        hl.AveragePrecision(bins=10),
        tc.BinaryAveragePrecision(thresholds=11),
        te.BinaryBinnedAUPRC(threshold=11),
    ),
    (CLASSES, hl.ECE(bins=15), tc.MulticlassCalibrationError(4, n_bins=15)),
    (BINARY, hl.ECE(bins=15), tc.BinaryCalibrationError(n_bins=15)),
    (TOKENS, hl.Perplexity(from_logits=True), tm.text.Perplexity(), te.Perplexity()),
    (MATRICES, hl.MAE(), tm.MeanAbsoluteError()),
    (MATRICES, hl.MSE(), tm.MeanSquaredError(), te.MeanSquaredError()),
    (MATRICES, hl.MSE(average=None), tm.MeanSquaredError(num_outputs=3), te.MeanSquaredError(multioutput="raw_values")),
    (MATRICES, hl.RMSE(average="micro"), tm.MeanSquaredError(squared=False)),
    (MATRICES, hl.R2(), tm.R2Score(), te.R2Score()),
    (MATRICES, hl.R2(average=None), tm.R2Score(multioutput="raw_values")),
    (MATRICES, hl.ExplainedVariance(), tm.ExplainedVariance()),
    (MATRICES, hl.MAPE(), tm.MeanAbsolutePercentageError()),
    (MATRICES, hl.PSNR(data_range=1), tm.image.PeakSignalNoiseRatio(1.0), te.PeakSignalNoiseRatio(1.0)),
    (VECTORS, hl.Pearson(), tm.PearsonCorrCoef()),
    (VECTORS, hl.Spearman(), tm.SpearmanCorrCoef()),
    (MATRICES, hl.CosineSimilarity(), tm.CosineSimilarity(reduction="mean")),
    (VALUES, hl.Mean(), tm.MeanMetric(), te.Mean()),
    (VALUES, hl.Sum(), tm.SumMetric(), te.Sum()),
    (VALUES, hl.Min(), tm.MinMetric(), te.Min()),
    (VALUES, hl.Max(), tm.MaxMetric(), te.Max()),
]


@pytest.mark.parametrize("row", NAMES, ids=lambda row: type(row[2]).__name__)
def test_names_on_one_row_give_one_value(row):
    batch, ours, *peers = row
    expected = value(ours, batch)
    for peer in peers:
        assert value(peer, batch) == pytest.approx(expected, rel=1e-4)


def test_the_peers_that_need_one_more_step():
    assert np.mean(value(te.HitRate(k=2), CLASSES)) == pytest.approx(hl.TopKAccuracy(k=2)(*CLASSES))
    assert np.mean(value(te.ReciprocalRank(), CLASSES)) == pytest.approx(hl.MRR()(*CLASSES))
    area, _ = te.BinaryBinnedAUROC(threshold=11).update(*BINARY).compute()
    assert area.item() == pytest.approx(hl.AUROC(bins=10)(*BINARY))
    batches = list(zip(X[:5], Y[:5], strict=True))
    windowed = te.WindowedMeanSquaredError(max_num_updates=2, enable_lifetime=False)
    for peer in tm.wrappers.Running(tm.MeanSquaredError(), window=2), windowed:
        assert value(peer, *batches) == pytest.approx(value(hl.Window(hl.MSE(), 2), *batches))


def test_the_names_that_need_one_more_step_here():
    assert value(tc.MultilabelHammingDistance(3), MULTILABEL) == pytest.approx(
        [1 - hl.Accuracy(task="binary")(*MULTILABEL)]
    )
    each = value(tc.MulticlassF1Score(4, multidim_average="samplewise"), MAPS)
    assert np.mean(each) == pytest.approx(hl.F1(per_sample=True, **MACRO)(*MAPS))
    images = torch.rand(1, 1, 176, 176, generator=RANDOM)
    pair = images, (images + 0.2 * torch.rand(images.shape, generator=RANDOM)) / 1.2
    for ours, name in (hl.image.SSIM, ""), (hl.image.MSSSIM, "MultiScale"):
        peer = getattr(tm.image, f"{name}StructuralSimilarityIndexMeasure")(data_range=1.0)
        assert value(peer, pair) == pytest.approx(value(ours(data_range=1), pair), abs=2e-3)  # its borders are padded


def test_the_names_of_the_text_metrics():
    pytest.importorskip("sacrebleu")
    heard, said = ["the cat sat on a mat today.", "hello big world"], ["the cat sat on the mat today.", "hello world"]
    for ours, peer in (hl.text.WER, tm.text.WordErrorRate), (hl.text.CER, tm.text.CharErrorRate):
        assert peer()(heard, said).item() == pytest.approx(ours()(heard, said))
    for ours, peer in [
        (hl.text.BLEU(), tm.text.SacreBLEUScore()),
        (hl.text.BLEU(tokenize="none"), tm.text.BLEUScore()),
        (hl.text.ChrF(word_order=2, eps_smoothing=True), tm.text.CHRFScore()),
    ]:
        assert 100 * peer(heard, [[each] for each in said]).item() == pytest.approx(ours(heard, said), 1e-5)
    theirs = tm.text.ROUGEScore(rouge_keys="rougeL")(heard, said)["rougeL_fmeasure"].item()
    assert theirs == pytest.approx(hl.text.ROUGE()(heard, said)["rougeL"])


def test_dice_score_leaves_out_the_classes_that_an_image_lacks():
    ours = hl.Dice(per_sample=True, labels=[1], zero_division=math.nan, **MACRO)
    assert value(ours, ONE_EMPTY) == pytest.approx(value(ts.DiceScore(2, False, **MACRO, **INDEX), ONE_EMPTY))


@pytest.mark.parametrize(
    ("kind", "theirs", "ours"),
    [
        ("text.BLEU", "n_gram", "max_ngram_order"),
        ("text.BLEU", "smooth", "smooth_method"),
        ("text.ChrF", "n_char_order", "char_order"),
        ("text.ChrF", "n_word_order", "word_order"),
        ("text.ROUGE", "rouge_keys", "types"),
        ("image.MSSSIM", "betas", "scale_weights"),
        ("detection.MAP", "class_metrics", "per_class"),
        ("detection.MAP", "max_detection_thresholds", "max_detections"),
    ],
)
def test_a_keyword_of_torchmetrics_gets_its_spelling_here(kind, theirs, ours):
    with pytest.raises(TypeError, match=f"Pass {ours}="):
        attrgetter(kind)(hl)(**{theirs: 1})


def test_merging_has_these_names():
    first, second = ([hl.Sum(), tm.SumMetric(), te.Sum()] for _ in range(2))
    for metric in first + second:
        metric.update(torch.tensor([2.0]))
    first[0].merge(second[0])
    first[1].merge_state(second[1])
    first[2].merge_state([second[2]])
    assert [value(metric) for metric in first] == [[4.0]] * 3


def typed(dtype, *arrays):
    return tuple(torch.tensor(each, dtype=dtype) for each in arrays)


def accuracies(classes):
    return hl.Accuracy(), tc.MulticlassAccuracy(classes, average="micro"), te.MulticlassAccuracy()


def top_two():
    return hl.TopKAccuracy(k=2), tc.MulticlassAccuracy(8, 2, "micro"), te.MulticlassAccuracy(k=2)


def aurocs():
    return hl.AUROC(), tc.BinaryAUROC(), te.BinaryAUROC()


def squared_errors():
    return hl.MSE(), tm.MeanSquaredError(), te.MeanSquaredError()


ABSENT = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1]], [0, 1]
TWO_MAPS = [[[1, 1, 1, 0]], [[1, 0, 0, 0]]], [[[1, 1, 1, 0]], [[0, 1, 0, 0]]]
ONE_EMPTY = [[[1, 1]], [[0, 0]]], [[[1, 0]], [[0, 0]]]

# For each row of the page's table: a batch, and the metric of each library that has a number there.
DIFFERENCES = {
    "Multiclass accuracy": (
        ([0, 0, 0, 0], [0, 0, 0, 1]),
        (hl.Accuracy(), tc.MulticlassAccuracy(2), te.MulticlassAccuracy()),
    ),
    "Multilabel accuracy": (
        ([[1, 0], [1, 1]], [[1, 0], [1, 0]]),
        (hl.Accuracy(task="multilabel"), tc.MultilabelAccuracy(2), te.MultilabelAccuracy()),
    ),
    "Binary logits": (([0.2, 0.3], [1, 1]), (hl.Accuracy(from_logits=True), tc.BinaryAccuracy(), te.BinaryAccuracy())),
    "At the threshold": (([0.5], [1]), (hl.Accuracy(), tc.BinaryAccuracy(), te.BinaryAccuracy())),
    "Top 2 of eight ties, label 0": (([[0.0] * 8], [0]), top_two()),
    "The same, label 3": (([[0.0] * 8], [3]), top_two()),
    "Accuracy of NaN scores, label 0": (([[math.nan] * 3], [0]), accuracies(3)),
    "Accuracy without data": (None, accuracies(3)),
    "Macro F1, `ignore_index=0`": (
        ([0, 1, 0, 2], [0, 1, 1, 2]),
        (hl.F1(ignore_index=0, **MACRO), tc.MulticlassF1Score(3, ignore_index=0)),
    ),
    "Macro recall": (
        ([0, 1], [0, 1]),
        (hl.Recall(num_classes=3, **MACRO), tc.MulticlassRecall(3), te.MulticlassRecall(num_classes=3, **MACRO)),
    ),
    "MCC of a constant": (([1, 1, 1], [1, 1, 0]), (hl.MCC(), tc.BinaryMatthewsCorrCoef())),
    "AUROC of one class": (([0.2, 0.7], [1, 1]), aurocs()),
    "Macro AUROC, the same": (
        ABSENT,
        (hl.AUROC(), tc.MulticlassAUROC(3), te.MulticlassAUROC(num_classes=3)),
    ),
    "Macro average precision, the same": (
        ABSENT,
        (hl.AveragePrecision(), tc.MulticlassAveragePrecision(3), te.MulticlassAUPRC(num_classes=3)),
    ),
    "AUROC of logits": (([20.0, 30.0], [0, 1]), aurocs()),
    "ECE at a bin's edge": (([0.5, 0.55], [1, 0]), (hl.ECE(bins=10), tc.BinaryCalibrationError(10))),
    "Dice without `per_sample`": (TWO_MAPS, (hl.Dice(**MACRO), ts.DiceScore(2, **MACRO, **INDEX))),
    "Mean IoU, the same": (TWO_MAPS, (hl.Jaccard(**MACRO), ts.MeanIoU(2, **INDEX))),
    "Dice of each image, without the background": (
        ONE_EMPTY,
        (hl.Dice(per_sample=True, labels=[1], **MACRO), ts.DiceScore(2, False, **MACRO, **INDEX)),
    ),
    "Mean IoU of each image, the same": (ONE_EMPTY, (hl.Jaccard(per_sample=True, **MACRO), ts.MeanIoU(2, **INDEX))),
    "Perplexity of probabilities": (([[[0.9, 0.1]]], [[0]]), (hl.Perplexity(), tm.text.Perplexity(), te.Perplexity())),
    "uint8 MSE": (typed(torch.uint8, [0], [20]), squared_errors()),
    "float16 MSE": (typed(torch.float16, [0], [300]), squared_errors()),
    "float32 R²": (
        typed(torch.float32, [10_001, 10_002, 10_004], [10_001, 10_002, 10_003]),
        (hl.R2(), tm.R2Score(), te.R2Score()),
    ),
    "Default RMSE": (([[1.0, 7.0]], [[0.0, 0.0]]), (hl.RMSE(), tm.MeanSquaredError(squared=False))),
    "MAPE": (([1.0], [0.0]), (hl.MAPE(), tm.MeanAbsolutePercentageError())),
    "Pearson": (
        typed(torch.float32, [[1, 1], [2, 2]], [[1, 2], [2, 1]]),
        (hl.Pearson(), tm.PearsonCorrCoef(2)),
    ),
    "Cosine similarity": (([[1.0, 2.0]] * 2,) * 2, (hl.CosineSimilarity(), tm.CosineSimilarity())),
    "Spearman of a constant": (([1.0, 1.0, 1.0], [1.0, 2.0, 3.0]), (hl.Spearman(), tm.SpearmanCorrCoef())),
    "Mean": (([1.0, math.nan],), (hl.Mean(), tm.MeanMetric(), te.Mean())),
    "Retrieval MRR": (([-1.0, -2.0], [1, 0], [0, 0]), (hl.retrieval.MRR(), tm.retrieval.RetrievalMRR())),
    "Retrieval MAP at 1": (([2.0, 1.0], [1, 1], [0, 0]), (hl.retrieval.MAP(k=1), tm.retrieval.RetrievalMAP(top_k=1))),
}
ROWS = re.findall(r"^\| (.+) \|$", PAGE.partition("## Where values differ")[2].partition("\n## ")[0], re.M)[1:]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: re.split(r":| \|", row)[0])
def test_each_difference_is_as_the_page_says(row):
    case, *cells = (cell.strip() for cell in row.split("|"))
    batch, metrics = DIFFERENCES[case.partition(":")[0]]
    for cell, metric in zip(filter(None, cells), metrics, strict=True):
        if cell == "An error":
            with pytest.raises(RuntimeError):
                value(metric, batch)
        else:
            said = [float(each.replace(",", "")) for each in re.findall(r"NaN|inf|-?\d[\d.,e]*", cell)]
            assert value(metric, *[batch] * bool(batch)) == pytest.approx(said, rel=6e-3, nan_ok=True)
