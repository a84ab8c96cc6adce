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
NEEDED = {"torch": (2, 11), "triton": (3, 6), "nanobind": (2, 5)} | dict.fromkeys(
    ("numpy", "rich", "typer", "pytest", "pytest-xdist", "scikit-learn", "scipy", "ml_dtypes", "torchmetrics"),
    (),
)


def find_gpu():
    try:
        import torch
    except (ImportError, OSError) as error:
        sys.exit(f"it needs torch with CUDA, and {sys.executable} has none ({error}). Use a Python that has.")
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA GPU. --rehearse or REHEARSE=1 runs on the CPU.")
    card = torch.cuda.get_device_properties(0)
    if torch.version.hip or (card.major, card.minor) < (8, 0):
        kind = "runs on ROCm" if torch.version.hip else f"has compute capability {card.major}.{card.minor}"
        sys.exit(f"{card.name} {kind}, and the kernels need an NVIDIA GPU of compute capability 8.0 or more.")
    return {
        "name": card.name,
        "capability": f"{card.major}.{card.minor}",
        "memory_bytes": card.total_memory,
        "count": torch.cuda.device_count(),
        "cuda": torch.version.cuda,
    }


def tool(name):
    """Also among the programs of a virtual environment that is not active."""
    return shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)


def installed():
    versions = {}
    for name in NEEDED:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def lacking(versions):
    for name, oldest in NEEDED.items():
        if name not in versions:
            yield name
        elif tuple(map(int, re.findall(r"\d+", versions[name])[:2])) < oldest:
            yield f"{name} {oldest[0]}.{oldest[1]} or later (it has {versions[name]})"
    if not tool("cmake"):
        yield "CMake"
    if not (tool("ninja") or shutil.which("make")):
        yield "Ninja or make"
    if not (os.environ.get("CXX") or any(map(shutil.which, ("c++", "g++", "clang++")))):
        yield "a C++ compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        yield "Python's headers"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gpu = None if "--rehearse" in sys.argv else find_gpu()
    versions = installed()
    if missing := list(lacking(versions)):
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}. Install that, or use a Python that has it.")
    print(json.dumps({"gpu": gpu, "versions": {"python": platform.python_version(), **versions}}))
