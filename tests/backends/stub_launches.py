"""Updates a metric through the real compiler and launchers, on stub_driver.c, and prints the launches as JSON.

test_launcher.py runs it, with the stub as libcuda.so.1. The tensors are on the CPU, and no kernel runs.
"""

import ctypes
import json
import os
import re
import sys
import tempfile
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaDriver

import hotloop as hl
from hotloop.backends.triton import accelerator, devices, driver

STREAMS = 0x7F00_0000_0010, 0x7F00_0000_0020  # wider than 32 bits, as real ones are
BATCHES = [(torch.rand(300, 7), torch.zeros(300, dtype=torch.int64)) for _ in STREAMS]
launches, failing, parameter_counts = [], set(), {}


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_char_p, *[ctypes.c_void_p] * 3)
def on_launch(entry, kernel, shape, stream, parameters):
    entry, kernel = entry.decode(), kernel.decode()
    places = (ctypes.POINTER(ctypes.c_int64) * parameter_counts[kernel]).from_address(parameters)
    launch = {"kernel": kernel, "shape": list((ctypes.c_uint * 7).from_address(shape)), "stream": stream}
    launches.append({"entry": entry, **launch, "parameters": [place[0] for place in places]})
    return 201 if entry in failing else 0  # CUDA_ERROR_INVALID_CONTEXT, as in a new thread


class StubDevice(devices.Device):
    """Only what would ask torch for CUDA is replaced."""

    def __init__(self):
        self.place, self._kernels, self.current = torch.device("cpu"), {}, STREAMS[0]
        self.stream = lambda: self.current

    def selected(self):
        return devices._ALREADY

    def is_capturing(self):
        return False

    def hand_over(self, buffer):
        buffer.stream = self.current

    def target(self):
        return GPUTarget("cuda", 90, 32)


def counting(*arguments):
    binary = driver.compiled(*arguments)
    if "ptx" in binary.asm:
        parameter_counts[binary.name] = len(re.findall(r"^\s*\.param", binary.asm["ptx"].partition(".entry")[2], re.M))
    return binary


def updater():
    """A function that adds both batches to a new metric, each on its own stream, and returns their launches."""
    device, gpu = StubDevice(), accelerator.TritonAccelerator(hl.Accuracy()._accumulators, may_decline=True)

    def update():
        launches.clear()
        with mock.patch.object(accelerator, "device_at", return_value=device):
            for device.current, batch in zip(STREAMS, BATCHES, strict=True):
                if gpu.take(device.place, *batch, None, report=False) is None:
                    sys.exit("The batch went to the host.")
        return list(launches)

    return update


def main():
    ctypes.c_void_p.in_dll(ctypes.CDLL("libcuda.so.1"), "on_launch").value = ctypes.cast(
        on_launch, ctypes.c_void_p
    ).value
    sys.setdlopenflags(os.RTLD_LAZY)  # the stub has only the functions that get called
    triton.runtime.driver.set_active(CudaDriver())
    triton.runtime.driver.active.get_current_device = lambda: 0
    devices.compiled = counting

    found, update = {"streams": STREAMS, "inputs": [[each.data_ptr() for each in b] for b in BATCHES]}, updater()
    found["plain"] = update()
    failing.add("cuLaunchKernel")
    found["retried"] = update()
    failing.add("cuLaunchKernelEx")
    try:
        update()
    except RuntimeError as error:
        found["error"] = str(error)
    failing.clear()
    with tempfile.TemporaryDirectory() as cache:  # a kernel that is in the cache has its PTX
        os.environ.update(TRITON_STORE_BINARY_ONLY="1", TRITON_CACHE_DIR=cache)
        found["binary only"] = updater()()
    print(json.dumps(found))


if __name__ == "__main__":
    main()
