"""Runs keras_checks.py on each back end."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_keras_metric_in_fit_and_evaluate(backend, tmp_path):
    if not all(map(importlib.util.find_spec, ("keras", "sklearn", backend))):
        pytest.skip(f"needs Keras, scikit-learn and {backend}")
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", Path(__file__).with_name("keras_checks.py")]
    settings = {"KERAS_BACKEND": backend, "KERAS_HOME": str(tmp_path)}
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
