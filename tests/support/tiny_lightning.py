"""A tiny LightningModule whose predictions never change, so that scikit-learn can say what it should log."""

import lightning.pytorch
import numpy as np
import torch

import hotloop as hl
from hotloop.integrations.lightning import LightningMetric

_rng = np.random.default_rng(0)
SCORES, LABELS = _rng.dirichlet(np.ones(3), 23), _rng.integers(3, size=23)
DATA = torch.utils.data.TensorDataset(torch.tensor(SCORES), torch.tensor(LABELS))


def loader(count=23, batch_size=5, sampler=None):
    subset = torch.utils.data.Subset(DATA, range(count))
    return torch.utils.data.DataLoader(subset, batch_size, sampler=sampler and sampler(subset))


class Batches:
    """Three of four rows for each rank, and a state by which Lightning resumes it in mid-epoch."""

    def __init__(self, rank=0):
        self.start, self.done = 11 * rank, 0

    def __len__(self):
        return 3

    def __iter__(self):
        self.done %= 3
        while self.done < 3:
            self.done += 1
            yield DATA[self.start + 4 * self.done - 4 : self.start + 4 * self.done]

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


class Steps:
    def __init__(self, **options):
        super().__init__()
        self.layer = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 1)).double()
        self.loss = LightningMetric(hl.CrossEntropy(), **options)
        metrics = hl.MetricSet({"acc": hl.Accuracy(), "f1.macro": hl.F1(average="macro"), "loss": hl.CrossEntropy()})
        self.val = LightningMetric(metrics, prefix="val_", **options)

    def training_step(self, batch):
        self.loss(*batch)
        self.log("loss", self.loss, on_step=True, on_epoch=True, prog_bar=True)
        return self.layer(batch[0]).sum() * 0 + 3.0

    def validation_step(self, batch):
        self.layer(batch[0])
        self.val.update(*batch)
        self.log_dict(self.val)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Model(Steps, lightning.pytorch.LightningModule):
    pass


def trainer(*callbacks, package=lightning.pytorch, **options):
    class History(package.loggers.Logger):
        name = version = "history"

        def __init__(self):
            self.values = {}

        def log_hyperparams(self, *args):
            pass

        def log_metrics(self, metrics, step=None):
            for name, value in metrics.items():
                self.values.setdefault(name, []).append(value)

    saves = any(isinstance(each, package.callbacks.ModelCheckpoint) for each in callbacks)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": saves}
    defaults = {"accelerator": "cpu", "max_epochs": 2, "log_every_n_steps": 1, **quiet}
    return package.Trainer(callbacks=list(callbacks), logger=History(), **defaults | options)
