"""The back ends that tests run on, and tensors for the Triton kernels."""

import importlib.util
import os

import numpy as np
import pytest

from hotloop.backends import runtime

if importlib.util.find_spec("torch"):
    import torch

    GPU = torch.cuda.is_available()
else:
    GPU = False

DEVICE = "cuda" if GPU else "cpu"
HOST_ROUTES = ["reference", *runtime.instruction_sets()]


def on_every_route(seeds):
    """Triton takes the first third of the seeds, since it interprets or compiles each. ALL_SEEDS=1 gives it all."""
    cases = [(route, seed) for route in HOST_ROUTES for seed in range(seeds)]
    for_triton = range(seeds if os.environ.get("ALL_SEEDS") else seeds // 3)
    cases += [pytest.param("triton", seed, marks=pytest.mark.triton) for seed in for_triton]
    return pytest.mark.parametrize(("route", "seed"), cases, indirect=["route"])


def on_triton():
    return os.environ.get("HOTLOOP_BACKEND") == "triton"


def on_device(array):
    """A tensor with the same values and strides. What torch cannot lay out so stays a NumPy array."""
    if not array.size or not array.flags.aligned or min(array.strides, default=0) < 0:
        return array
    strides = [stride // array.itemsize for stride in array.strides]
    offset = array.ctypes.data % 16 // array.itemsize
    span = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, strides, strict=True))
    memory = np.lib.stride_tricks.as_strided(array.view(f"i{array.itemsize}"), (span,), (array.itemsize,))
    bits = torch.from_numpy(np.concatenate([np.zeros(offset, memory.dtype), memory])).to(DEVICE, copy=True)
    return bits.view(getattr(torch, array.dtype.name)).as_strided(array.shape, strides, offset)


def hurry_the_interpreter(monkeypatch):
    """It patches triton.language anew at every call of a function, which takes half its time. Once a launch will do."""
    from triton.runtime import interpreter

    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def once(function):
        package = function.__module__.partition(".")[0]
        if package not in patched:
            patched.add(package)
            return patch(function)

    monkeypatch.setattr(interpreter, "_patch_lang", once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", lambda *args: (patched.clear(), launch(*args)))
