"""The F1 of entities, against seqeval."""

import math
from functools import partial

import numpy as np
import pytest
from texts_and_boxes import TAGS, streamed

import hotloop as hl
from hotloop.text import EntityF1

labeling = pytest.importorskip("seqeval.metrics.sequence_labeling")
schemes = pytest.importorskip("seqeval.scheme")

pytestmark = pytest.mark.filterwarnings("ignore:.*ill-defined")
PREFIXES = {None: "BIES", "IOB2": "BI", "IOE2": "IE", "IOBES": "BIES", "BILOU": "BILU"}


def tagged(rng, tags):
    target = [rng.choice(tags, rng.integers(0, 14)).tolist() for _ in range(rng.integers(3, 12))]
    return [[tag if rng.random() < 0.8 else str(rng.choice(tags)) for tag in row] for row in target], target


@pytest.mark.parametrize("scheme", PREFIXES)
@pytest.mark.parametrize("seed", range(12))
def test_it_equals_seqeval_over_any_split_and_merge(seed, scheme):
    rng = np.random.default_rng(seed)
    tags = ["O", "O", *(prefix + name for prefix in PREFIXES[scheme] for name in ("-PER", "-PER", "-A-B", ""))]
    (preds, target), strict = (
        tagged(rng, tags),
        {"mode": "strict", "scheme": getattr(schemes, scheme)} if scheme else {},
    )
    measure = ["f1", "precision", "recall"][seed % 3]
    for average in "micro", "macro", "weighted", None:
        value = streamed(partial(EntityF1, scheme=scheme, average=average, measure=measure), rng, preds, target)
        truth = getattr(labeling, f"{measure}_score")(target, preds, average=average, **strict)
        assert (value if average else list(value.values())) == pytest.approx(truth, 1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_ids_and_scores_with_padding_give_the_value_of_their_tags(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    target = np.where(rng.random((7, 11)) < 0.3, -100, rng.integers(5, size=(7, 11)))
    scores = (np.eye(5)[target % 5] + rng.integers(2, size=(7, 11, 5))).astype(np.float32)  # with ties
    ids = scores.argmax(-1)
    said, right = ([np.take(TAGS, side[i][target[i] >= 0]).tolist() for i in range(7)] for side in (ids, target))
    truth, make = labeling.f1_score(right, said), partial(EntityF1, classes=dict(enumerate(TAGS)))
    ragged = [[row[: 11 - (target[i, -1] < 0)] for i, row in enumerate(side)] for side in (scores, target)]
    tensors = torch.tensor(scores).bfloat16(), torch.tensor(target)
    for batch in (ids, target), (scores, target), (ids.tolist(), target.tolist()), ragged, tensors:
        assert streamed(make, rng, *batch) == pytest.approx(truth, 1e-12)
    assert make()(np.take(TAGS, ids), target) == pytest.approx(truth, 1e-12)


def test_it_shares_a_set_with_a_metric_of_tokens():
    both = hl.MetricSet([hl.Accuracy(ignore_index=-100), EntityF1(classes=TAGS)])
    assert both(np.eye(5)[[[1, 2, 0, 3]]], np.array([[1, 0, -100, 3]])) == {"Accuracy": 2 / 3, "EntityF1": 0.5}


def test_a_weight_counts_a_sequence_that_many_times():
    preds, target = [["B-A", "B-B"], ["B-A"], ["B-C"]], [["B-A", "O"], ["B-B"], ["B-C"]]
    repeated = ([side[0], side[0], side[1]] for side in (target, preds))
    assert EntityF1(average="macro")(preds, target, weight=[2, 1, 0]) == labeling.f1_score(*repeated, average="macro")


def test_without_entities_or_data():
    assert EntityF1()([["O"], []], [["O"], []]) == EntityF1()([[]], [[]]) == 0
    assert EntityF1(classes=TAGS, average="weighted")([[1]], [[-100]]) == 0
    assert math.isnan(EntityF1(average="macro")([["O"]], [["O"]]))
    assert math.isnan(EntityF1()([], []))
    by_type = EntityF1(classes=TAGS, average=None)([[1]], [[1]])
    assert by_type == pytest.approx({"LOC": math.nan, "PER": 1}, nan_ok=True)


def test_nan_scores_are_no_entity():
    with pytest.warns(RuntimeWarning, match="1 row of preds held NaN"):
        assert EntityF1(classes=TAGS)(np.array([[[0, np.nan, 0, 0, 0]]]), [[1]]) == 0


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        (["B-PER"], ["B-PER"], r"pass \[preds\]"),
        (np.array([1, 2]), np.array([1, 2]), r"\(sequences, tokens\)"),
        ([["O"]], [["O"], ["O"]], "1 sequences and target has 2"),
        ([["O", "O"], ["O"]], [["O"], ["O", "O"]], "Sequence 0 has 2 tokens"),
        ([["PER"]], [["O"]], "'PER' is not a tag"),
        ([["U-PER"]], [["O"]], "scheme='BILOU'"),
        ([["O", "O"]], [["O", -100]], "mixes strings"),
        ([[5]], [[1]], "id 5"),
        ([[1]], [[-1]], "ignore_index"),
        (np.ones((1, 2, 4)), [[1, 1]], "4 scores on its last axis"),
        (np.ones((1, 2)), [[1, 1]], "integer ids"),
    ],
)
def test_bad_input_is_explained_and_adds_nothing(preds, target, message):
    metric = EntityF1(classes=TAGS)
    with pytest.raises((ValueError, TypeError), match=message):
        metric.update(preds, target)
    assert metric.state_dict() == EntityF1(classes=TAGS).state_dict()


def test_ids_need_classes_that_are_tags():
    with pytest.raises(ValueError, match="classes="):
        EntityF1()([[1]], [[1]])
    with pytest.raises(ValueError, match="'LABEL_0' is not a tag"):
        EntityF1(classes=["LABEL_0", "LABEL_1"])


@pytest.mark.parametrize("types", [None, {"PER": [2, 1, 1]}, {"PER": [1, 1]}, {"PER": "x"}])
def test_a_damaged_state_is_refused(types):
    stored = EntityF1(average=None).state_dict()
    stored["state"]["types"] = types
    with pytest.raises(ValueError, match="damaged"):
        EntityF1(average=None).load_state_dict(stored)


def test_the_padding_may_be_among_the_classes_under_any_name_but_o():
    classes = ["<pad>", "O", "B-PER", "I-PER"]
    expected = labeling.f1_score([["B-PER", "O", "B-PER", "I-PER"]], [["B-PER", "O", "B-PER", "O"]])
    batch = [[2, 1, 2, 0, 2]], [[2, 1, 2, 3, 0]]
    assert EntityF1(classes=classes, ignore_index=0, average=None)(*batch) == {"PER": expected}
    with pytest.raises(ValueError, match="forgive every false entity"):
        EntityF1(classes=classes[1:], ignore_index=0)
