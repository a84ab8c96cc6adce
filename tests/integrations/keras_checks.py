"""KerasMetric in real fit and evaluate. Keras takes one back end in a process, so test_keras.py starts one for each."""

import base64
import functools
import pickle

import keras
import numpy as np
import pytest
from sklearn import metrics as sk

import hotloop as hl
from hotloop.integrations.keras import KerasMetric

BACKEND = keras.config.backend()
_rng = np.random.default_rng(0)
SCORES, LABELS = _rng.dirichlet(np.ones(3), 50).astype("float32"), _rng.integers(3, size=50)
WEIGHTS = _rng.random(50).astype("float32")
QUIET = {"batch_size": 16, "verbose": 0}


@pytest.fixture(autouse=True)
def no_inductor(monkeypatch):
    """Its C++ takes a minute, and the graph breaks are the same without it."""
    if BACKEND == "torch":
        import torch

        monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))


def compiled(**options):
    """Its outputs are its inputs, and stay so."""
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3, kernel_initializer="identity")])
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy", **options)
    return model


def metrics():
    by_class = hl.MetricSet({"recall": hl.Recall(average=None)}, prefix="each_")
    return [KerasMetric(hl.F1(average="macro")), KerasMetric(hl.AUROC(), name="auc"), KerasMetric(by_class)]


def truth(count, prefix=""):
    scores, labels = SCORES[:count], LABELS[:count]
    recalls = enumerate(sk.recall_score(labels, scores.argmax(1), average=None))
    values = {f"each_recall/{index}": each for index, each in recalls}
    values["f1"] = sk.f1_score(labels, scores.argmax(1), average="macro")
    values["auc"] = sk.roc_auc_score(labels, scores, multi_class="ovr")
    return {prefix + name: each for name, each in values.items()}


def but_the_loss(logs):
    return {name: each for name, each in logs.items() if not name.endswith("loss")}


# torch takes seconds to trace a step for each size of batch, so its compiled case has batches of one size.
STEPS = [({"jit_compile": False}, 50, 34), ({"jit_compile": True}, *((50, 34) if BACKEND == "jax" else (48, 32)))]
STEPS += [({"steps_per_execution": 2}, 50, 34)]


@pytest.mark.parametrize(("options", "train", "val"), STEPS, ids=str)
def test_each_epoch_has_the_value_of_all_its_batches(options, train, val):
    model, held_out = compiled(metrics=metrics(), **options), (SCORES[:val], LABELS[:val])
    history = model.fit(SCORES[:train], LABELS[:train], epochs=2, validation_data=held_out, **QUIET).history
    for epoch in range(2):
        logged = {name: each[epoch] for name, each in but_the_loss(history).items()}
        assert logged == pytest.approx(truth(train) | truth(val, "val_"), rel=1e-12)
    values = model.evaluate(SCORES[:16], LABELS[:16], return_dict=True, **QUIET)
    assert but_the_loss(values) == pytest.approx(truth(16), rel=1e-12)


def test_steps_have_the_running_value():
    model = compiled(metrics=[KerasMetric(hl.Accuracy()), KerasMetric(hl.Recall(average=None, num_classes=3))])
    steps = []
    listener = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: steps.append(logs))
    model.fit(SCORES, LABELS, shuffle=False, callbacks=[listener], **QUIET)
    for logs, end in zip(steps, (16, 32, 48, 50), strict=True):
        labels, guesses = LABELS[:end], SCORES[:end].argmax(1)
        assert logs["accuracy"] == pytest.approx(sk.accuracy_score(labels, guesses))
        assert logs["recall/2"] == pytest.approx(sk.recall_score(labels, guesses, average=None)[2])


def test_weights_and_a_column_of_labels():
    model = compiled(weighted_metrics=[KerasMetric(hl.Accuracy())])
    value = model.evaluate(SCORES, LABELS[:, None], sample_weight=WEIGHTS, **QUIET)[1]
    assert value == pytest.approx(sk.accuracy_score(LABELS, SCORES.argmax(1), sample_weight=WEIGHTS))


def test_masked_positions_do_not_count():
    tokens, labels = LABELS.reshape(10, 5), LABELS[::-1].reshape(10, 5)
    model = keras.Sequential([keras.Input((5,)), keras.layers.Embedding(3, 3, "identity", mask_zero=True)])
    model.compile(loss="sparse_categorical_crossentropy", metrics=[KerasMetric(hl.Accuracy())])
    assert model.evaluate(tokens, labels, **QUIET)[1] == pytest.approx((tokens == labels)[tokens > 0].mean())


def test_a_bad_batch_is_an_error_and_the_model_stays_usable():
    model = compiled()
    model.compile(loss=lambda y_true, y_pred: y_pred, metrics=[KerasMetric(hl.Accuracy())])
    with pytest.raises(ValueError, match="label"):
        model.evaluate(SCORES, LABELS + 1, **QUIET)
    assert model.evaluate(SCORES, LABELS, **QUIET)[1] == sk.accuracy_score(LABELS, SCORES.argmax(1))


def test_early_stopping_knows_which_way_is_better():
    model = compiled(metrics=[KerasMetric(hl.Accuracy(), name="up"), KerasMetric(hl.CrossEntropy(), name="down")])
    up, down = keras.callbacks.EarlyStopping("up"), keras.callbacks.EarlyStopping("down")
    model.fit(SCORES, LABELS, callbacks=[up, down], **QUIET)
    assert up.monitor_op(1, 0)
    assert down.monitor_op(0, 1)


def test_a_saved_model_comes_back_with_its_metrics(tmp_path):
    model = compiled(metrics=metrics())
    model.fit(SCORES, LABELS, **QUIET)
    model.save(tmp_path / "model.keras")
    values = keras.saving.load_model(tmp_path / "model.keras").evaluate(SCORES, LABELS, return_dict=True, **QUIET)
    assert but_the_loss(values) == pytest.approx(truth(50), rel=1e-12)


def test_a_config_that_holds_anything_but_a_metric_is_refused():
    with pytest.raises(ValueError, match="compile=False"):
        KerasMetric.from_config({"name": None, "metric": base64.b64encode(pickle.dumps(len)).decode()})


def test_bad_use_names_the_remedy(monkeypatch):
    with pytest.raises(TypeError, match="MetricSet"):
        KerasMetric([hl.Accuracy()])
    monkeypatch.setattr(keras.config, "backend", lambda: "tensorflow")
    with pytest.raises(NotImplementedError, match="not on tensorflow"):
        KerasMetric(hl.Accuracy())
