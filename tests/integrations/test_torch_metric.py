"""TorchMetric as a child of a module. test_distributed.py has it under DDP."""

import copy
import json

import numpy as np
import pytest
from every_metric import FAMILIES, assert_values
from places import FIXTURES

import hotloop as hl

torch = pytest.importorskip("torch")
sk = pytest.importorskip("sklearn.metrics")

from hotloop.integrations.torch import TorchMetric  # noqa: E402

_rng = np.random.default_rng(0)
SCORES, LABELS = _rng.dirichlet(np.ones(3), 30), _rng.integers(3, size=30)


class Model(torch.nn.Module):
    def __init__(self, metric=None):
        super().__init__()
        self.layer, self.scores = torch.nn.Linear(3, 3), TorchMetric(metric or hl.CrossEntropy())

    def forward(self, rows):
        return self.scores(torch.tensor(SCORES[rows]) * 1, torch.tensor(LABELS[rows]))


def loss_of(rows):
    return pytest.approx(sk.log_loss(LABELS[rows], SCORES[rows], labels=range(3)), rel=1e-12)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_metric_resumes_from_the_models_checkpoint(family, tmp_path):
    model, resumed = Model(family()), Model(family())
    model.scores.update(*FAMILIES[family](SCORES[:11], LABELS[:11]))
    torch.save(model.state_dict(), tmp_path / "model.pt")
    resumed.load_state_dict(torch.load(tmp_path / "model.pt", weights_only=True))
    resumed.scores.update(*FAMILIES[family](SCORES[11:], LABELS[11:]))
    assert_values(resumed.scores.compute(), family, SCORES, LABELS)


def test_safetensors_takes_the_state_dict():
    safetensors, model, resumed = pytest.importorskip("safetensors.torch"), Model(), Model()
    model(slice(9))
    resumed.load_state_dict(safetensors.load(safetensors.save(model.state_dict())))
    assert resumed.scores.compute_flat(prefix="val/") == {"val/CrossEntropy": loss_of(slice(9))}


def test_a_copy_goes_its_own_way_and_a_cast_costs_no_digits():
    metric = hl.CrossEntropy()
    model = Model(metric)
    assert model(slice(9)) == loss_of(slice(9))
    twin = copy.deepcopy(model).to("cpu", torch.bfloat16)
    twin(slice(9, 30))
    assert (model.scores.compute(), twin.scores.compute()) == (loss_of(slice(9)), loss_of(slice(30)))
    twin.scores.reset()
    assert np.isnan([twin.scores.compute(), metric.compute()]).all()


def test_a_compiled_model_counts_each_batch_once():
    class Updating(Model):
        def forward(self, scores, labels):
            self.scores.update(scores * 1, labels)
            return self.layer(scores.float()).sum(), self.scores(scores + 0, labels)

    model = Updating()
    step = torch.compile(model, backend="aot_eager")
    for rows in np.s_[:10, 10:20, 20:]:
        loss, value = step(torch.tensor(SCORES[rows]), torch.tensor(LABELS[rows]))
        loss.backward()
        assert value == loss_of(rows)
    assert model.scores.compute() == loss_of(slice(30))
    assert model.scores.metric.state_dict()["state"]["rows"] == 60


def test_version_1_loads():
    model, text = Model(hl.Accuracy()), (FIXTURES / "torch-metric-v1.json").read_bytes()
    model.scores.load_state_dict({"_extra_state": torch.tensor(list(text), dtype=torch.uint8)})
    assert model.scores.compute() == 0.5
    assert json.loads(bytes(model.state_dict()["scores._extra_state"].tolist())) == json.loads(text)


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing():
    model = Model()
    model(slice(9))
    with pytest.raises(ValueError, match="'Accuracy', not CrossEntropy"):
        model.load_state_dict(Model(hl.Accuracy()).state_dict())
    with pytest.raises(ValueError, match="cast or averaged"):
        model.load_state_dict({name: each.half() for name, each in Model().state_dict().items()})
    assert model.scores.compute() == loss_of(slice(9))
    with pytest.raises(TypeError, match="MetricSet"):
        TorchMetric([hl.Accuracy()])
