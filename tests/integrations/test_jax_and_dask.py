"""The recipes that need no adapter: updating under `jax.jit`, and merging the metrics of Dask's workers."""

import re
import subprocess
import sys

import numpy as np
import pytest
from places import ROOT

import hotloop as hl

sk = pytest.importorskip("sklearn.metrics")

_rng = np.random.default_rng(0)
X, LABELS = _rng.normal(size=(4, 8, 3)).astype("float32"), _rng.integers(3, size=(4, 8))
F1 = pytest.approx(sk.f1_score(LABELS.ravel(), X.argmax(2).ravel(), average="macro"), 1e-12)


def test_the_example_in_the_docs_updates_under_jit():
    pytest.importorskip("jax")
    (code,) = re.findall(r"```python\n(import jax.*?)```", (ROOT / "docs" / "frameworks.md").read_text(), re.S)
    names = {"hl": hl, "model": lambda params, x: params * x, "params": 2.0, "batches": zip(X, LABELS, strict=True)}
    exec(code, names)
    assert names["value"] == F1


def test_a_scan_of_training_steps_updates_in_order_outside_the_gradient():
    jax = pytest.importorskip("jax")
    from jax.experimental import io_callback

    metrics = hl.MetricSet({"f1": hl.F1(average="macro"), "last": hl.Window(hl.Accuracy(), 1)})

    def step(scale, batch):
        gradient, logits = jax.grad(lambda scale: ((scale * batch[0]).sum(), scale * batch[0]), has_aux=True)(scale)
        io_callback(metrics.update, None, logits, batch[1], ordered=True)
        return scale + 0 * gradient, None

    jax.jit(lambda: jax.lax.scan(step, 2.0, (X, LABELS)))()
    jax.effects_barrier()
    assert metrics.compute() == {"f1": F1, "last": sk.accuracy_score(LABELS[-1], X[-1].argmax(1))}


@pytest.mark.slow
def test_the_dask_example_merges_the_metrics_of_a_local_cluster():
    pytest.importorskip("distributed")
    done = subprocess.run([sys.executable, ROOT / "examples" / "dask_merge.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("8 shards on 2 worker processes\n")
