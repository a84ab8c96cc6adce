"""`classes=`: labels that are names."""

import enum
import json
import pickle

import numpy as np
import pytest
from oracle import close_to
from sklearn import metrics as sk

import hotloop as hl

pd = pytest.importorskip("pandas")

NAMES = ["dog", "cat", "emu"]  # not in the order of a sort
Animal = enum.Enum("Animal", NAMES)
Spelled = enum.Enum("Spelled", {name.upper(): name for name in NAMES})
Text = enum.Enum("Text", {name.upper(): name for name in NAMES}, type=str)
Counted = enum.IntEnum("Counted", NAMES)  # from 1

RNG = np.random.default_rng(0)
SCORES, LABELS = RNG.dirichlet(np.ones(3), 60), RNG.integers(3, size=60)
FORMS = {
    "list": list,
    "strings": np.array,
    "bytes": lambda names: np.array(names, "S"),
    "objects": lambda names: np.array(names, object),
    "series": pd.Series,
    "frame": pd.DataFrame,
    "categorical": lambda names: pd.Categorical(names, ["unused", *sorted(NAMES)]),
    "categorical series": lambda names: pd.Series(names, dtype="category"),
    "enum": lambda names: [Animal[name] for name in names],
    "enum by value": lambda names: pd.Series([Spelled(name) for name in names]),
    "str enum": lambda names: [Text(name) for name in names],
    "int enum": lambda names: [Counted[name] for name in names],
}


def named(labels):
    return [NAMES[each] for each in labels]


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("form", FORMS)
def test_names_give_scikit_learns_values_in_a_set_and_a_window(form):
    said, true = named(SCORES.argmax(1)), named(LABELS)
    each = hl.F1(average=None, classes=NAMES)
    scores = hl.MetricSet({"f1": each, "top1": hl.Accuracy(), "last": hl.Window(hl.ConfusionMatrix(classes=NAMES), 1)})
    scores.update(SCORES[:20], FORMS[form](true[:20]))
    scores = pickle.loads(pickle.dumps(scores))
    scores(FORMS[form](said[20:]), FORMS[form](true[20:]))
    values = scores.compute()
    assert values["f1"] == close_to(sk.f1_score(true, said, labels=NAMES, average=None))
    assert values["top1"] == close_to(sk.accuracy_score(true, said))
    assert (values["last"] == sk.confusion_matrix(true[20:], said[20:], labels=NAMES)).all()


@pytest.mark.parametrize("kind", [hl.TopKAccuracy, hl.MRR, hl.MCC, hl.AUROC, hl.ECE, hl.Brier, hl.Perplexity])
def test_every_kind_of_class_metric_takes_names_and_numbers(kind):
    metric = kind(classes=NAMES)
    assert metric(SCORES, named(LABELS)) == metric(SCORES, LABELS) == kind()(SCORES, LABELS)


@pytest.mark.triton
@pytest.mark.usefixtures("triton")
def test_names_go_with_scores_on_a_gpu():
    assert hl.Accuracy(classes=NAMES)(SCORES, named(LABELS)) == close_to((SCORES.argmax(1) == LABELS).mean())


@pytest.mark.parametrize(
    "classes", [Animal, Text, np.array(NAMES), pd.Index(NAMES), dict(enumerate(NAMES)), {"cat": 1, "emu": 2, "dog": 0}]
)
def test_classes_are_stored_as_a_plain_list(classes):
    metric = hl.Recall(average=None, classes=classes)
    assert metric.classes == metric._entry_names() == NAMES
    assert {type(name) for name in metric.classes} == {str}
    hl.Recall(average=None, classes=NAMES).load_state_dict(json.loads(json.dumps(metric.state_dict())))
    with pytest.raises(ValueError, match="classes="):
        metric.merge(hl.Recall(average=None, classes=sorted(NAMES)))
    assert "classes" not in hl.Recall().settings


def test_the_second_name_is_yes_and_padding_may_stand_among_names():
    assert hl.Recall(classes=["ham", "spam"])([0.9, 0.8, 0.1], ["spam", "ham", "ham"]) == 1
    metric = hl.Accuracy(classes=NAMES, ignore_index=-100)
    assert metric([["dog", "cat"], ["emu", "dog"]], [[-100, "cat"], ["dog", -100]]) == 0.5


def test_a_metric_of_texts_in_the_same_set_gets_the_names():
    pytest.importorskip("rapidfuzz")
    both = hl.MetricSet([hl.text.WER(), hl.Accuracy(classes=NAMES)])
    assert both(["dog", "cat"], ["dog", "emu"]) == {"WER": 0.5, "Accuracy": 0.5}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (
            ["dog", "cats"],
            "target holds 'cats', which is not among the classes 'dog', 'cat', 'emu'. Did you mean 'cat'",
        ),
        (pd.Categorical(["dog", "yak"]), "'yak'.*Add it to classes="),
        (pd.Categorical(["dog", None]), "missing label"),
        (["dog", None], "missing label"),
        ([0, 3], "label 3, outside 0 to 2"),
    ],
)
def test_an_unknown_name_is_explained_and_adds_nothing(target, message):
    metric = hl.Accuracy(classes=NAMES)
    with pytest.raises(ValueError, match=message):
        metric.update(["dog", "cat"], target)
    assert metric.state_dict() == hl.Accuracy(classes=NAMES).state_dict()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: hl.Accuracy()(["dog"], ["dog"]), "classes="),
        (lambda: hl.Accuracy(classes="dog"), "must be a list"),
        (lambda: hl.Accuracy(classes=set(NAMES)), "must be a list"),
        (lambda: hl.Accuracy(classes=["a", "a"]), "each class once"),
        (lambda: hl.Accuracy(classes=[1, 2]), "places of their classes"),
        (lambda: hl.Accuracy(classes={"a": 1, "b": 2}), "0 to 1"),
        (lambda: hl.Accuracy(classes=NAMES, num_classes=2), "3 entries for 2"),
        (lambda: hl.Accuracy(classes=["spam"]), "name both"),
        (lambda: hl.Accuracy(classes=NAMES)(SCORES[:, :2], LABELS % 2), "has 2 classes"),
        (lambda: hl.Accuracy(classes=NAMES[:2], task="multilabel")([[0, 1]], [NAMES[:2]]), "only names the columns"),
        (lambda: hl.MetricSet([hl.MCC(classes=NAMES), hl.MRR(classes=NAMES[::-1])])(SCORES, named(LABELS)), "differ"),
    ],
)
def test_names_that_could_be_misread_are_refused(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


def test_an_int_enum_whose_values_are_not_its_places_warns():
    with pytest.warns(UserWarning, match="not a value of Counted"):
        assert hl.Accuracy(classes=Counted)([[0.9, 0.1, 0.0]], [Counted.dog]) == 1


def test_plots_use_the_names():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    matrix, area = hl.ConfusionMatrix(classes=NAMES), hl.AUROC(classes=NAMES)
    hl.MetricSet([matrix, area]).update(SCORES, LABELS)
    left, right = figure.subplots(1, 2)
    assert [tick.get_text() for tick in matrix.plot(left).get_yticklabels()] == NAMES
    assert [text.get_text()[:3] for text in area.plot(right).get_legend().get_texts()] == NAMES


def test_an_empty_array_of_names_is_an_empty_batch():
    metric, names = hl.Accuracy(classes=["cat", "dog"]), np.array(["cat", "dog"])
    metric.update(names[:0], names[:0])
    assert metric.state_dict()["state"]["rows"] == 0


def test_id2label_may_come_straight_from_json():
    assert hl.F1(classes={"1": "spam", "0": "ham"}).classes == ["ham", "spam"]
