"""What the launcher hands to the CUDA driver, seen by a stub of it. Triton's own launcher is the oracle."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from routes import GPU

pytest.importorskip("torch")
triton = pytest.importorskip("triton")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(GPU or not shutil.which("cc"), reason="needs a C compiler, and no real driver beside the stub"),
]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    here, folder = Path(__file__).parent, tmp_path_factory.mktemp("driver")
    headers = Path(triton.__file__).parent / "backends" / "nvidia" / "include"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers}", "-o", folder / "libcuda.so.1"]
    subprocess.run([*build, here / "stub_driver.c"], check=True)
    settings = {"TRITON_INTERPRET": "0", "TRITON_STORE_BINARY_ONLY": "0", "TRITON_CACHE_DIR": str(folder / "cache")}
    settings |= dict.fromkeys(("LD_LIBRARY_PATH", "TRITON_LIBCUDA_PATH"), str(folder))
    command = [sys.executable, here / "stub_launches.py"]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def without(launches, *keys):
    return [{key: each for key, each in launch.items() if key not in keys} for launch in launches]


def test_an_update_is_two_direct_launches_with_its_own_addresses_and_stream(found):
    made = [(each["entry"], each["kernel"], each["stream"]) for each in found["plain"]]
    assert made == [("cuLaunchKernel", kernel, stream) for stream in found["streams"] for kernel in ("scan", "commit")]
    assert [scan["parameters"][:2] for scan in found["plain"][::2]] == found["inputs"]


def test_a_refused_launch_is_repeated_by_triton_with_the_same_grid_stream_and_parameters(found):
    ours, tritons = found["retried"][::2], found["retried"][1::2]
    assert ours == found["plain"]
    assert {each["entry"] for each in tritons} == {"cuLaunchKernelEx"}
    assert without(tritons, "entry") == without(ours, "entry")


def test_a_launch_that_triton_cannot_make_either_is_an_error(found):
    assert "the stub refused" in found["error"]


def test_without_ptx_tritons_launcher_takes_over_and_not_the_host(found):
    launches = found["binary only"]
    assert {each["entry"] for each in launches} == {"cuLaunchKernelEx"}
    assert without(launches, "entry", "parameters") == without(found["plain"], "entry", "parameters")
    assert [scan["parameters"][:2] for scan in launches[::2]] == found["inputs"]
