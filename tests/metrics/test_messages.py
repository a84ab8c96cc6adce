"""An error names the public class, gives hotloop's spelling, and suggests only what works."""

import inspect
import re

import numpy as np
import pytest

import hotloop as hl
from hotloop.bench.metrics.cases import CASES

CLASSIFIERS = [kind for kind in map(vars(hl).get, hl.__all__) if hasattr(kind, "task")]


def message_of(attempt, *arguments, **keywords):
    with pytest.raises((TypeError, ValueError)) as caught:
        attempt(*arguments, **keywords)
    return str(caught.value)


@pytest.mark.parametrize("name", CASES)
def test_a_call_with_wrong_arguments_names_the_public_class(name):
    metric = CASES[name].make()
    public = "|".join({type(metric).__name__, *(each.request.metric for each in metric._accumulators)})
    for add in metric, metric.update:
        for message in message_of(add, 1, 1, 1), message_of(add, y_pred=1), message_of(add, 1, 1, sample_weight=1):
            assert re.match(rf"({public})\b.*weight=\.\.\.", message)
    for message in message_of(metric.compute, 1, 1), message_of(metric.merge), message_of(metric.reset, all=True):
        assert message.startswith(f"{type(metric).__name__}.")


def test_each_keyword_of_torchmetrics_is_taken_or_answered():
    tm, segmentation = map(pytest.importorskip, ("torchmetrics", "torchmetrics.segmentation"))
    peers = {
        hl.Accuracy: tm.classification.MultilabelAccuracy,
        hl.TopKAccuracy: tm.classification.MulticlassStatScores,
        hl.F1: tm.classification.MultilabelF1Score,
        hl.Dice: segmentation.DiceScore,
        hl.Jaccard: segmentation.MeanIoU,
        hl.CohenKappa: tm.classification.MulticlassCohenKappa,
        hl.AveragePrecision: tm.classification.MulticlassAveragePrecision,
        hl.ECE: tm.classification.MulticlassCalibrationError,
        hl.MSE: tm.MeanSquaredError,
        hl.ExplainedVariance: tm.ExplainedVariance,
        hl.CosineSimilarity: tm.CosineSimilarity,
        hl.Mean: tm.MeanMetric,
    }
    for ours, theirs in peers.items():
        unknown = set(inspect.signature(theirs.__init__).parameters) - set(inspect.signature(ours).parameters)
        for keyword in unknown - {"self", "kwargs", "average"} | {"sync_on_compute"}:
            message = message_of(ours, **{keyword: 1})
            assert message.startswith(f"{ours.__name__} has no option {keyword}=. ")
            assert "Its options are" not in message
    assert "Pass n=." in message_of(hl.Window, hl.Mean(), window=5)
    assert "Name the members" in message_of(hl.MetricSet, [hl.Mean()], postfix="_val")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", CLASSIFIERS, ids=lambda kind: kind.__name__)
def test_a_metric_suggests_only_tasks_and_inputs_that_it_takes(kind):
    chances, one_hot = np.array([[0.2, 0.8], [0.6, 0.4]]), np.eye(2)
    declared = inspect.signature(kind).parameters
    options = {name: 0.5 for name, each in declared.items() if each.default is each.empty}
    options |= {"average": "micro" if kind is hl.BestThreshold else "macro"} if "average" in declared else {}
    more = {"num_bytes": [1, 1]} if kind is hl.BitsPerByte else {}

    def is_finite(value):
        return np.isfinite(value["macro avg"]["recall"] if isinstance(value, dict) else value).all()

    mistakes = [
        ((chances, one_hot), (chances, one_hot)),
        (([0.0, 1.0], [0, 2]), ([0.0, 1.0], [0, 2])),
        (([-3.0, 1.0], [0, 1]), ([0, 1], [0, 1])),
    ]
    for bad, mended in mistakes:
        try:
            kind(**options)(*bad, **more)
        except ValueError as error:
            for task in re.findall(r"(?:[Pp]ass|or) task='(\w+)'", str(error)):
                assert is_finite(kind(task=task, **options)(*mended, **more))
            if "pass integers" in str(error):
                assert is_finite(kind(**options)(np.int64(mended[0]), mended[1], **more))


def test_a_mask_of_255_and_a_missing_label_get_their_own_remedies():
    scores, mask = np.array([[0.9, 0.1]]), np.array([[255, 0]], np.uint8)
    assert "pass target > 0" in message_of(hl.Dice(task="binary"), scores, mask)
    assert "pass preds > 0" in message_of(hl.Dice(task="binary"), mask, mask > 0)
    assert hl.Dice(task="binary")(scores, mask > 0) == 1
    assert "fill it with -100 and pass ignore_index=-100" in message_of(hl.Accuracy(), [1, 0], [1, np.nan])
    assert "average=" not in message_of(hl.F1(task="binary"), [1, 2], [1, 2])
