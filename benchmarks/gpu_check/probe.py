"""Prints what this machine has as JSON, or exits with one line that says what it lacks. Needs no hotloop."""

import contextlib
import json
import os
import platform
import re
import shutil
import sys
import sysconfig
import warnings
from importlib import metadata
from pathlib import Path

# The oldest that work. nanobind 2.5 brought NB_SUPPRESS_WARNINGS, and Triton's floor is that of the kernels.
NEEDED = {"torch": (2, 11), "triton": (3, 6), "nanobind": (2, 5), "scikit-build-core": (0, 11)} | dict.fromkeys(
    ("pip", "numpy", "rich", "typer", "pytest", "pytest-xdist", "scikit-learn", "scipy", "ml_dtypes", "torchmetrics"),
    (),
)


def find_gpu():
    try:
        import torch
    except (ImportError, OSError) as error:
        sys.exit(f"it needs torch with CUDA, and {sys.executable} has none ({error}). Set PYTHON to one that has.")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA GPU. To try the stages on the CPU, add REHEARSE=1.")
    card = torch.cuda.get_device_properties(0)
    return {
        "name": card.name,
        "capability": f"{card.major}.{card.minor}",
        "memory_bytes": card.total_memory,
        "count": torch.cuda.device_count(),
        "cuda": torch.version.cuda,
    }


def installed():
    versions = {}
    for name in (*NEEDED, "cmake"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def lacking(versions):
    for name, oldest in NEEDED.items():
        if name not in versions:
            yield name
        elif tuple(map(int, re.findall(r"\d+", versions[name])[:2])) < oldest:
            yield f"{name} {oldest[0]}.{oldest[1]} or later (it has {versions[name]})"
    if "cmake" not in versions and not shutil.which("cmake"):
        yield "CMake"
    if not (os.environ.get("CXX") or any(map(shutil.which, ("c++", "g++", "clang++")))):
        yield "a C++ compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        yield "Python's headers"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gpu = None if "--rehearse" in sys.argv else find_gpu()
    versions = installed()
    if missing := list(lacking(versions)):
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}. Install that, or set PYTHON to one that has it.")
    print(json.dumps({"gpu": gpu, "versions": {"python": platform.python_version(), **versions}}))
