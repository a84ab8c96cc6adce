"""The Triton kernels become machine code for A100 and H100, which needs no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hotloop.batches.layout import BatchKind

pytest.importorskip("torch")
pytest.importorskip("triton")

from hotloop.backends.triton.spec import STATISTICS


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["80", "90"])
def test_every_variant_compiles_with_integer_atomics_alone(architecture):
    command = [sys.executable, Path(__file__).with_name("kernel_variants.py"), architecture]
    done = subprocess.run(command, env={**os.environ, "TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    variants = json.loads(done.stdout)

    def every(field):
        return {item for variant in variants.values() for item in variant[field]}

    assert every("statistics") == {each.name for each in STATISTICS}
    assert every("kinds") == {kind.value for kind in BatchKind}
    assert every("targets") == {architecture}
    assert all(len(variant["binaries"]) == 2 and all(variant["binaries"]) for variant in variants.values())
    assert every("atomics") == {"add.u64"}  # so no float sum can depend on their order
    for name in "odd vocabulary", "256k vocabulary", "segmentation", "binary", "regression":
        assert variants[name]["loads_vectors"], name
