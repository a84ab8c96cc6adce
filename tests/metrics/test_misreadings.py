"""Input with a second likely reading: it keeps its value, warns once, and the warning's remedy works."""

import copy
import json
import pickle

import numpy as np
import pytest
from oracle import close_to
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression

import hotloop as hl
from hotloop.integrations import mxnet

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
INDICATORS = RNG.integers(0, 2, (2, 40, 4))
MAPS = RNG.integers(0, 4, (2, 3, 5, 6))


def warned_once(message, metric, *batch):
    with pytest.warns(UserWarning, match=message) as told:
        value = metric(*batch)
    assert [each.filename for each in told] == [__file__]
    metric.update(*(np.asarray(each)[:1] for each in batch))
    metric.update(*batch)
    return value


@pytest.mark.usefixtures("route")
class TestMatricesOfIntegers:
    @pytest.mark.parametrize("make", [hl.F1, hl.Precision, hl.Recall, hl.Jaccard, hl.Specificity, hl.FBeta, hl.Dice])
    @pytest.mark.parametrize("dtype", [int, bool])
    def test_indicators_warn_in_every_metric_of_classes(self, make, dtype):
        preds, target = INDICATORS.astype(dtype)
        as_labels = make(average="macro")(preds.ravel(), target.ravel())
        assert warned_once("indicator.*task='multilabel'", make(average="macro"), preds, target) == as_labels
        assert make(average="macro", task="binary")(preds, target) == as_labels
        assert make(average="macro", task="multiclass")(preds, target) == as_labels

    def test_a_set_warns_once_and_the_remedy_gives_scikit_learns_value(self):
        members = hl.MetricSet([hl.Accuracy(), hl.ConfusionMatrix(), hl.Window(hl.F1(average="micro"), 2)])
        warned_once("indicator", members, *INDICATORS)
        right = sk.f1_score(*INDICATORS[::-1], average="micro")
        assert hl.F1(average="micro", task="multilabel")(*INDICATORS) == close_to(right)

    def test_where_both_readings_give_one_number_or_only_one_fits_nothing_is_said(self):
        preds, target = INDICATORS
        assert hl.F1()(preds, target) == close_to(sk.f1_score(target, preds, average="micro"))
        assert hl.MCC()(preds, target) == close_to(sk.matthews_corrcoef(target.ravel(), preds.ravel()))
        assert hl.Accuracy(num_classes=21)(preds, target) == (preds == target).mean()
        assert hl.Accuracy(axis=1)(preds[:, None], target[:, None]) == (preds == target).mean()
        assert hl.Accuracy()(*MAPS) == (MAPS[0] == MAPS[1]).mean()
        assert hl.Accuracy()(0 * preds, 0 * target) == hl.Accuracy()(preds[:, :1], preds[:, :1]) == 1

    @pytest.mark.parametrize("axis", [1, -1])
    @pytest.mark.parametrize("options", [{}, {"task": "multiclass", "num_classes": 4}, {"axis": 1}])
    def test_one_hot_masks_warn_with_their_axis(self, axis, options):
        masks = [np.moveaxis(np.eye(4, dtype=np.uint8)[each], -1, axis) for each in MAPS]
        warned_once(rf"one-hot.*argmax\({axis}\)", hl.Dice(average="macro", **options), *masks)
        right = sk.f1_score(MAPS[1].ravel(), MAPS[0].ravel(), average="macro")
        assert hl.Dice(average="macro", **options)(*(each.argmax(axis) for each in masks)) == close_to(right)

    @pytest.mark.parametrize("make", [hl.F1, hl.MCC, hl.CohenKappa, hl.BalancedAccuracy])
    def test_one_hot_rows_warn_where_indicators_do_not(self, make):
        warned_once("one-hot", make(), *np.eye(2, dtype=int)[INDICATORS[..., 0]])

    def test_a_batch_that_is_all_padding_with_the_label_1_passes(self):
        assert np.isnan(hl.Accuracy(ignore_index=1)(MAPS[0], np.ones_like(MAPS[1])))

    def test_a_warning_that_is_an_error_adds_nothing(self):
        metric = hl.Accuracy()
        with pytest.raises(UserWarning):
            metric.update(*INDICATORS)
        assert metric.state_dict() == hl.Accuracy().state_dict()


@pytest.mark.usefixtures("route")
class TestTies:
    FLAT, FIRST = np.zeros((50, 100), np.float32), np.zeros(50, int)

    @pytest.mark.parametrize(
        "make", [hl.Accuracy, lambda: hl.TopKAccuracy(k=10), hl.MRR, lambda: hl.F1(average="macro")]
    )
    def test_a_constant_model_that_wins_by_the_labels_place_warns(self, make):
        assert warned_once("tied scores.*100% of rows.*shuffle", make(), self.FLAT, self.FIRST) == 1

    def test_so_does_one_with_several_true_labels_or_a_few_distinct_scores(self):
        warned_once("against 2%", hl.MRR(task="multilabel"), self.FLAT, self.FLAT + (np.arange(100) < 2))
        warned_once("against 20%", hl.TopKAccuracy(k=10), self.FLAT - np.arange(100) % 2, self.FIRST)

    def test_a_model_that_collapses_later_is_noticed(self):
        metric = hl.MetricSet([hl.CrossEntropy(from_logits=True, ignore_index=7), hl.TopKAccuracy(k=10)])
        scores = RNG.normal(size=self.FLAT.shape).astype(np.float32)
        for _ in range(3):
            metric.update(scores, self.FIRST)
        metric.reset()
        with pytest.warns(UserWarning, match="tied"):
            metric.update(0 * scores, self.FIRST)
        assert metric["TopKAccuracy"].state_dict()["state"]["rows"] == 50

    def test_ties_that_leave_the_value_at_chance_or_do_not_count_pass(self):
        metric, shuffled = hl.TopKAccuracy(k=10), np.arange(50) * 2
        for _ in range(100):
            metric.update(self.FLAT, shuffled)
        assert metric.compute() == 0.1
        scores, is_real = np.r_[self.FLAT[:45], np.eye(100)[:5]], np.arange(50) >= 45
        labels = np.r_[self.FIRST[:45], np.arange(5)]
        assert hl.Accuracy()(scores, labels, weight=is_real) == 1
        assert hl.Accuracy(ignore_index=-100)(scores, np.where(is_real, labels, -100)) == 1

    @pytest.mark.parametrize(("rows", "classes"), [(1, 20), (4, 100), (8, 1000)])
    def test_one_lucky_hit_of_a_model_that_starts_at_zero_passes(self, rows, classes):
        assert hl.Accuracy()(np.zeros((rows, classes)), np.arange(rows)) == 1 / rows

    def test_one_hit_among_very_many_classes_warns(self):
        warned_once("tied", hl.TopKAccuracy(k=10), np.zeros((2, 20_000)), self.FIRST[:2])

    def test_the_mxnet_drop_in_keeps_to_mxnets_rules(self):
        metric = mxnet.Accuracy()
        metric.update([self.FIRST], [self.FLAT])
        assert metric.get()[1] == 1


@pytest.mark.usefixtures("route")
class TestThresholds:
    LOGITS, LABELS = np.round(RNG.normal(size=24) * 30), RNG.integers(0, 2, 24)
    CHANCES = np.r_[0, 1, np.round(RNG.random(22), 1)]

    @pytest.mark.parametrize("make", [hl.Accuracy, hl.F1, hl.MCC, hl.ConfusionMatrix])
    def test_a_threshold_of_0_on_logits_warns(self, make):
        with pytest.raises(ValueError, match=r"from_logits=True, and threshold=0\.5"):
            make(threshold=0)(self.LOGITS, self.LABELS)
        with pytest.warns(UserWarning, match=r"yes to every score.*threshold=0\.5"):
            metric = make(threshold=0, from_logits=True)
        assert np.array_equal(metric(self.LOGITS, self.LABELS), make()(np.ones(24, int), self.LABELS))

    @pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
    @pytest.mark.parametrize(("from_logits", "bins"), [(True, None), (False, None), (False, 5)])
    def test_every_threshold_of_a_curve_gives_its_point(self, dtype, from_logits, bins):
        scores = (self.LOGITS if from_logits else self.CHANCES).astype(dtype)
        area = hl.AUROC(from_logits=from_logits, bins=bins)
        area.update(scores, self.LABELS)
        for false_alarms, recall, threshold in zip(*area.curves()[0], strict=True):
            ways = [copy.deepcopy({"threshold": threshold})]
            ways += [{"min_score": json.loads(json.dumps(threshold))}] * (bins is None)
            for way in ways:
                point = hl.MetricSet([make(from_logits=from_logits, **way) for make in (hl.Specificity, hl.Recall)])
                assert list(point(scores, self.LABELS).values()) == close_to([1 - false_alarms, recall])

    def test_the_thresholds_are_scikit_learns_numbers_and_arithmetic_makes_them_plain(self):
        area = hl.AUROC(from_logits=True)
        area.update(self.LOGITS / 30, self.LABELS)
        thresholds = area.curves()[0][2]
        assert thresholds.tolist() == sk.roc_curve(self.LABELS, self.LOGITS / 30, drop_intermediate=False)[2].tolist()
        for chance in (1 / (1 + np.exp(-thresholds)))[3], 1 / (1 + np.exp(-thresholds[3])):
            assert hl.Recall(threshold=chance, from_logits=True).settings["threshold"] == chance
        within = thresholds[(thresholds > 0) & (thresholds < 1)][0]
        with pytest.warns(UserWarning, match="curve with from_logits=True.*min_score="):
            assert hl.Recall(threshold=within).threshold == within

    def test_min_score_is_stored_and_must_agree(self):
        metric = hl.Recall(min_score=-2, from_logits=True)
        metric.update([-2.0, -2.5], [1, 1])
        twin = pickle.loads(pickle.dumps(metric))
        assert (twin([-2.0], [1]), twin.compute()) == (1, 2 / 3)
        with pytest.raises(ValueError, match="min_score="):
            hl.Recall(from_logits=True).load_state_dict(metric.state_dict())
        with pytest.raises(ValueError, match="not both"):
            hl.Recall(min_score=0.2, threshold=0.3)
        with pytest.raises(ValueError, match=r"min_score=0\.2 applies to binary scores"):
            hl.Recall(min_score=0.2)([[0.5, 0.5]], [1])


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("two", [[[0.8, 0.2], [0.3, 0.7]], [0.2, 0.7]])
def test_brier_joins_any_numbers_of_classes_that_share_a_scale(two):
    three, four = np.array([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]), np.full((2, 4), 0.25)
    binary, metric = hl.Brier(), hl.Brier()
    binary.update(two, [0, 1])
    for scores in three, four:
        metric.update(scores, [0, 2])
    for twin in metric, pickle.loads(pickle.dumps(metric)):
        for join in lambda twin: twin.update(two, [0, 1]), lambda twin: twin.merge(binary), binary.merge:
            with pytest.raises(ValueError, match="a column for each class"):
                join(twin)
    metric.update([[0.8, 0.2, 0, 0]], [0])
    scores = np.r_[np.c_[three, [0, 0]], four, [[0.8, 0.2, 0, 0]]]
    assert metric.compute() == close_to(sk.brier_score_loss([0, 2, 0, 2, 0], scores, labels=range(4)))


class TestLibrariesThatPassTheTargetFirst:
    X, Y = np.arange(8.0)[:, None], np.array([0, 0, 1, 0, 1, 1, 1, 1])

    def test_scikit_learn(self):
        model, metric = LogisticRegression(C=0.01).fit(self.X, self.Y), hl.Precision()
        scorer = sk.make_scorer(metric)
        assert "Precision" in repr(scorer)
        with pytest.warns(UserWarning, match=r"scikit-learn calls Precision with \(y_true, y_pred\)"):
            assert scorer(model, self.X, self.Y) == sk.recall_score(self.Y, model.predict(self.X))
        scorer(model, self.X, self.Y)
        remedy = sk.make_scorer(lambda y_true, y_pred: metric(y_pred, y_true))
        assert remedy(model, self.X, self.Y) == sk.precision_score(self.Y, model.predict(self.X))

    @pytest.mark.filterwarnings("ignore::DeprecationWarning:keras")
    def test_keras(self, monkeypatch):
        monkeypatch.setenv("KERAS_BACKEND", "torch")
        pytest.importorskip("torch")
        keras = pytest.importorskip("keras")
        model = keras.Sequential([keras.Input((1,)), keras.layers.Identity()])
        preds, target, metric = self.X + 1, self.X + 3, hl.MAPE()
        model.compile(loss="mse", metrics=[hl.MAPE()])
        with pytest.warns(UserWarning, match=r"Keras calls MAPE with \(y_true, y_pred\)"):
            assert "mape" in model.evaluate(preds, target, verbose=0, return_dict=True)
        model.compile(loss="mse", metrics=[lambda y_true, y_pred: metric(y_pred, y_true)])
        value = model.evaluate(preds, target, verbose=0)[1]
        assert value == pytest.approx(sk.mean_absolute_percentage_error(target, preds), 1e-6)
