"""The edges of per-sample values, reports, operating points and the options that choose classes."""

import json
import math
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
from oracle import close_to
from places import FIXTURES
from sklearn import metrics as sk

import hotloop as hl
from hotloop.batches import placement

SCORES = np.array([[[0.5, 0.25, 0.25], [0.125, 0.25, 0.625]], [[0.25, 0.5, 0.25], [0.75, 0.125, 0.125]]])
LABELS, YES_NO = np.array([[0, 1], [1, 0]]), np.array([[1, 0, 1], [0, 0, 1]])
MACRO, MULTILABEL = {"average": "macro"}, {"task": "multilabel"}
# How to make each kind of state or setting, and a batch. The fixture holds each after one update.
STORED = {
    "Dice by image": (lambda: hl.Dice(average=None, per_sample=True, zero_division=math.nan), SCORES, LABELS),
    "perplexity by sequence": (lambda: hl.Perplexity(per_sample=True), SCORES, LABELS),
    "report": (lambda: hl.ClassificationReport(classes=["a", "b", "c"], labels=["b", "a"]), SCORES, LABELS),
    "multilabel report": (lambda: hl.ClassificationReport(threshold=[0.1, 0.3, 0.2], **MULTILABEL), SCORES[0], YES_NO),
    "weighted kappa": (lambda: hl.CohenKappa(weights="linear"), SCORES, LABELS),
    "bits per byte": (hl.BitsPerByte, SCORES, LABELS),
    "best F1": (hl.BestF1, SCORES, LABELS),
}


def fed(metric, name):
    metric.update(*STORED[name][1:], **({"num_bytes": [3, 4]} if name == "bits per byte" else {}))
    return metric


@pytest.mark.parametrize("name", STORED)
def test_stored_states_still_load_and_work_in_a_window_in_a_set(name):
    make, stored = STORED[name][0], json.loads((FIXTURES / "class-states-v1.json").read_text())[name]
    loaded, recent = make(), hl.MetricSet({"last": hl.Window(make(), 1)})
    loaded.load_state_dict(stored)
    assert loaded.state_dict() == stored
    right = fed(make(), name)
    for value in loaded.compute(), pickle.loads(pickle.dumps(fed(fed(recent, name), name))).compute()["last"]:
        assert str(value) == str(right.compute()) if "report" in name else value == close_to(right.compute())


@pytest.mark.parametrize("name", STORED)
def test_nothing_seen_is_nan(name):
    value = STORED[name][0]().compute()
    assert np.isnan(value["macro avg"]["f1-score"] if "report" in name else value).all()


def test_options_at_their_defaults_are_not_stored_and_nan_equals_itself():
    assert hl.F1(per_sample=False, labels=None, zero_division=0).settings == hl.F1().settings
    assert hl.F1(zero_division=float("nan")).merge(hl.F1(zero_division=np.nan)).settings["zero_division"] == "nan"
    with pytest.raises(ValueError, match="zero_division"):
        hl.F1(zero_division=1).merge(hl.F1())


class TestPerSample:
    PREDS, TARGET = np.array([[0, 1, 2, 2], [0, 0, 1, 0]]), np.array([[0, 1, 2, 1], [0, 0, 1, 1]])  # no 2 in the second

    @pytest.mark.parametrize(("zero_division", "second"), [(0, 1 / 3), (1, 5 / 6), (math.nan, 2 / 3)])
    def test_a_listed_class_that_an_image_lacks_counts_as_zero_division(self, zero_division, second):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            metric = hl.Dice(per_sample=True, labels=[1, 2], zero_division=zero_division, **MACRO)
            assert metric(self.PREDS, self.TARGET) == close_to((2 / 3 + second) / 2)
            unlisted = hl.Dice(per_sample=True, **MACRO)(self.PREDS, self.TARGET)
        assert unlisted == close_to(((1 + 4 / 3) / 3 + (4 / 5 + 2 / 3) / 2) / 2)

    def test_without_zero_division_that_is_0_and_warns_once(self):
        metric = hl.Dice(per_sample=True, labels=[1, 2], **MACRO)
        with pytest.warns(UserWarning, match="zero_division=1") as caught:
            assert metric(self.PREDS, self.TARGET) == metric(self.PREDS, self.TARGET) == close_to(0.5)
        assert len(caught) == 1

    @pytest.mark.parametrize("kind", [hl.Jaccard, hl.Specificity])
    @pytest.mark.parametrize("zero_division", [0, 1, math.nan])
    def test_a_class_that_comes_up_late_does_not_depend_on_the_batches(self, kind, zero_division):
        whole, parts = (kind(average=None, per_sample=True, zero_division=zero_division) for _ in range(2))
        for i in 1, 0:
            parts.update(self.PREDS[i : i + 1], self.TARGET[i : i + 1])
        assert parts.compute() == close_to(whole(self.PREDS, self.TARGET))

    @pytest.mark.parametrize("length", [4, 400])
    def test_nan_is_never_a_hit_and_a_bad_label_adds_nothing(self, length):
        scores, labels = np.tile([0.9, 0.1, 0.0], (2, length, 1)), np.zeros((2, length), int)
        scores[1, : length // 2] = np.nan
        members = hl.MetricSet([hl.Accuracy(per_sample=True), hl.Recall(per_sample=True, **MACRO), hl.MRR()])
        with pytest.warns(RuntimeWarning, match=f"{length // 2} rows"):
            assert members(scores, labels) == {"Accuracy": 0.75, "Recall": 0.75, "MRR": 0.75}
        assert math.isnan(hl.Perplexity(per_sample=True)(scores, labels))
        assert hl.Perplexity(per_sample=True)(scores, labels, weight=[1, 0]) == close_to(1 / 0.9)
        before, labels[1, -1] = members["Accuracy"].state_dict(), 3
        with pytest.raises(ValueError, match="label 3"):
            members["Accuracy"].update(scores, labels)
        assert members["Accuracy"].state_dict() == before

    def test_many_short_sequences_of_many_classes_need_little_memory(self):
        said, true = np.random.default_rng(0).integers(3, size=(2, 400, 8)) * 5000
        metric, dense = (hl.F1(per_sample=True, **MACRO) for _ in range(2))
        tracemalloc.start()
        value, peak = metric(said, true), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert value == close_to(dense(said // 5000, true // 5000))
        assert peak < 20e6

    def test_sequences_of_several_blocks_keep_their_weights(self):
        rng = np.random.default_rng(0)
        (said, true), weight = rng.integers(3, size=(2, 9000, 33)), rng.random(9000)
        right = np.average((said == true).mean(1), weights=weight)
        assert hl.Accuracy(per_sample=True)(said, true, weight=weight) == close_to(right)
        assert hl.F1(per_sample=True, average="micro")(said, true, weight=weight) == close_to(right)

    @pytest.mark.parametrize("length", [4, 400])
    @pytest.mark.parametrize("average", ["macro", None])
    @pytest.mark.parametrize("task", [None, "multilabel"])
    def test_a_batch_of_padding_changes_nothing(self, length, average, task):
        metric = hl.Dice(per_sample=True, average=average, task=task, ignore_index=-1, zero_division=1)
        ones = np.ones((2, length, 2), int)
        assert np.isnan(metric(ones, -ones)).all()
        assert np.all(metric(ones, ones) == 1)
        assert np.all(pickle.loads(pickle.dumps(metric)).compute() == 1)

    def test_one_hot_masks_still_warn(self):
        with pytest.warns(UserWarning, match="one-hot"):
            hl.Dice(per_sample=True, axis=1, **MACRO).update(*[np.eye(3, dtype=int)[self.TARGET].swapaxes(1, 2)] * 2)


def test_the_report_prints_scikit_learns_table():
    said, true = ["cat", "dog", "dog", "emu", "cat"], ["cat", "cat", "dog", "emu", "emu"]
    metric = hl.ClassificationReport(classes=["cat", "dog", "emu", "yak"])
    report = metric(said, true)
    assert report == json.loads(json.dumps(report)) == sk.classification_report(true, said, output_dict=True)
    assert str(metric).split() == str(report).split() == sk.classification_report(true, said).split()
    assert report.table(digits=4).split() == sk.classification_report(true, said, digits=4).split()


def test_soft_targets_need_no_option_on_the_host():
    assert hl.BinaryCrossEntropy()([0.5, 1.0, 0.0], [0.25, 1.0, 0.0]) == close_to(math.log(2) / 3)
    with pytest.raises(ValueError, match="whole numbers"):
        hl.MetricSet([hl.BinaryCrossEntropy(), hl.Accuracy()]).update([0.5], [0.25])


def test_a_nan_score_is_wrong_under_each_labels_threshold():
    with pytest.warns(RuntimeWarning, match="1 row"):
        assert hl.Accuracy(threshold=[0.1, 0.9], **MULTILABEL)([[0.5, 0.5], [0.5, np.nan]], [[1, 0], [1, 0]]) == 0.5


def test_a_weighted_kappa_has_no_distance_for_nan_scores():
    with pytest.warns(RuntimeWarning):
        assert math.isnan(hl.CohenKappa(weights="linear")(np.r_[np.eye(3), [[np.nan] * 3]], [0, 1, 2, 0]))


class TestOperatingPoints:
    def test_thresholds_are_members_of_a_set_and_survive_json_as_min_score(self):
        logits, true = np.float32([-2.0, 0.1, 0.7, 0.9, 1.5, 0.8]), [0, 0, 1, 1, 1, 0]
        kinds = {"f1": hl.BestF1, "cut": hl.BestThreshold}
        members = {name: kind(from_logits=True) for name, kind in kinds.items()}
        sure = hl.BestThreshold(min_precision=1, from_logits=True)
        values = json.loads(json.dumps(hl.MetricSet(members | {"sure": sure})(logits, true)))
        assert values == {"f1": 6 / 7, "cut": float(logits[2]), "sure": float(logits[3])}
        assert hl.F1(min_score=values["cut"], from_logits=True)(logits, true) == 6 / 7

    @pytest.mark.parametrize("protocol", [2, 5])
    @pytest.mark.parametrize("options", [{}, {"average": None, **MULTILABEL}])
    def test_a_pickled_threshold_still_gives_its_point(self, options, protocol):
        logits, true = np.c_[[0.1, 0.7, 0.9], [0.2, 0.3, -1.0]], np.c_[[0, 1, 1], [0, 1, 0]]
        batch, best = (logits, true) if options else (logits[:, 0], true[:, 0]), hl.BestF1(from_logits=True, **options)
        best.update(*batch)
        stored = pickle.loads(pickle.dumps(best.threshold(), protocol))
        assert np.all(hl.F1(threshold=stored, from_logits=True, **options)(*batch) == 1)

    @pytest.mark.parametrize("bins", [None, 20])
    def test_the_thresholds_of_class_logits_warn_where_single_logits_would_be_cut(self, bins):
        rng = np.random.default_rng(0)
        logits, true = rng.normal(size=(40, 3)) + 5, rng.integers(3, size=40)
        of_logits, of_chances = (hl.BestF1(bins=bins, average=None, from_logits=each) for each in (True, False))
        of_logits.update(logits, true)
        with pytest.warns(UserWarning, match="Give both metrics the softmax"):
            hl.F1(threshold=of_logits.threshold(), from_logits=True, average=None, **MULTILABEL)
        chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        of_chances.update(chances, true)
        again = hl.F1(threshold=of_chances.threshold(), average=None, **MULTILABEL)
        assert again(chances, np.eye(3, dtype=int)[true]) == pytest.approx(of_logits.compute())

    def test_a_point_that_no_threshold_reaches_says_no_to_all(self):
        metric = hl.RecallAtPrecision(min_precision=0.9)
        assert metric([0.9, 0.8, 0.1], [0, 1, 0]) == 0
        assert metric.threshold() == math.inf
        assert hl.Recall(threshold=metric.threshold())([0.9, 0.8, 0.1], [0, 1, 0]) == 0
        assert hl.BestF1()([0.9, 0.1], [0, 0]) == 0
        assert math.isnan(hl.SpecificityAtRecall(min_recall=0.5)([0.9, 0.1], [1, 1]))
        assert math.isnan(hl.BestF1().threshold())

    def test_a_masked_score_is_never_a_threshold(self):
        metric, batch = hl.BestF1(from_logits=True), ([-math.inf, -math.inf, 1.0], [1, 1, 1])
        assert metric(*batch) == hl.F1(threshold=metric.threshold(), from_logits=True)(*batch) == 0.5

    def test_labels_leave_a_class_out_of_an_area(self):
        each = hl.AUROC(average=None)(SCORES, LABELS + 1)
        metric = hl.AUROC(average=None, classes=["a", "b", "c"], labels=["c", "b"])
        assert metric(SCORES, LABELS + 1).tolist() == each[[2, 1]].tolist()
        assert metric._entry_names() == ["c", "b"]


@pytest.mark.triton
@pytest.mark.usefixtures("triton")
@pytest.mark.parametrize("name", ["Dice by image", "multilabel report", "bits per byte"])
def test_what_has_no_kernel_goes_to_the_host_with_a_warning(name, monkeypatch):
    metric = STORED[name][0]()
    monkeypatch.setattr(metric._feed, "forced", None)
    monkeypatch.setattr(placement, "kernel_device", lambda *_: pytest.importorskip("torch").device("cpu"))
    monkeypatch.setattr(placement, "_said", set())
    with pytest.warns(UserWarning, match="has no GPU kernels"):
        fed(metric, name)
    assert metric.state_dict() == fed(STORED[name][0](), name).state_dict()


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda: hl.F1(labels=[1]), "pass average='macro'"),
        (lambda: hl.F1(labels=["cat"], **MACRO), "with classes= their names"),
        (lambda: hl.F1(labels=["cat"], classes=["a", "b"], **MACRO), "labels holds 'cat'"),
        (lambda: hl.F1(labels=[1, 1], **MACRO), "each class once"),
        (lambda: hl.F1(labels=[], **MACRO), "at least one"),
        (lambda: hl.F1(labels=[3], num_classes=3, **MACRO), "from 0 to 2"),
        (lambda: hl.F1(labels=[0], ignore_index=0, **MACRO), "is ignore_index"),
        (lambda: hl.F1(labels=[3], **MACRO)(SCORES, LABELS), "labels has 3, but there are 3 classes"),
        (lambda: hl.AUROC(labels=[1])([0.5], [1]), "score for each class"),
        (lambda: hl.F1(zero_division="warn"), "0, 1 or NaN"),
        (lambda: hl.F1(average="samples"), "per_sample=True"),
        (lambda: hl.Accuracy(per_sample=True)(SCORES[0], LABELS[0]), "along the first axis"),
        (lambda: hl.Accuracy(per_sample=True, axis=0)(SCORES.T, LABELS), "along the first axis"),
        (lambda: hl.Accuracy(per_sample=True)(SCORES, LABELS, weight=[1, -1]), "weight holds -1"),
        (lambda: hl.PSNR(data_range=1, per_sample=True, average=None), "Leave average unset"),
        (lambda: hl.F1(threshold=[0.5, 0.5]), "needs task='multilabel'"),
        (lambda: hl.Accuracy(threshold=[0.5, 2], **MULTILABEL), "min_score="),
        (lambda: hl.Accuracy(threshold=[0.5, 0.5], **MULTILABEL)(SCORES[0], YES_NO), "has 3 classes"),
        (lambda: hl.Accuracy(threshold=[0.5] * 3, **MULTILABEL)(SCORES[0] * 9, YES_NO), "from_logits=True"),
        (lambda: hl.BinaryCrossEntropy()([0.5], [1.5]), "from 0 to 1"),
        (lambda: hl.CohenKappa(weights="linear", **MULTILABEL), "leave it unset"),
        (lambda: hl.BitsPerByte()(SCORES, LABELS), "Pass num_bytes="),
        (lambda: hl.BitsPerByte()(SCORES, LABELS, num_bytes=7), "num_bytes is"),
        (lambda: hl.BitsPerByte()(SCORES, LABELS, num_bytes=[1, -1]), "not negative"),
        (lambda: hl.BitsPerByte()(SCORES, LABELS, num_bytes=[1, 1], weight=LABELS), "one for each token too"),
        (lambda: hl.BitsPerByte(token_bytes=[1])(SCORES, LABELS), "id 1, but token_bytes has 1"),
        (lambda: hl.BitsPerByte(token_bytes=[1, 1])(SCORES, LABELS, num_bytes=[1, 1]), "one way only"),
        (lambda: hl.AUROC(max_fpr=0), "above 0"),
        (lambda: hl.BestThreshold(min_recall=0.5, min_precision=0.5), "not both"),
        (lambda: hl.ClassificationReport(classes=["accuracy", "speed"]), "another name"),
        (lambda: hl.Dice(include_background=False), "as labels="),
        (lambda: hl.Accuracy(multidim_average="samplewise"), "per_sample=True"),
    ],
)
def test_bad_options_and_batches_name_their_remedy(attempt, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        attempt()
