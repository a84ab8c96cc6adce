"""Compiling a kernel, and launching it with little work on the host.

A kernel takes addresses, which change from launch to launch; sizes, which change with the batch's shape; and last
a constant. Addresses and sizes are numbers in nested tuples.
"""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import triton
from triton.compiler import ASTSource

Grid = tuple[int, int, int]
Arguments = tuple[Any, ...]
Launch = Callable[[tuple[int, ...], int], None]  # takes the addresses, flat, and the stream
Kernel = Callable[[Grid, Arguments], Launch]  # takes the sizes

_WARPS = 4
# Without fused multiply-adds, the compiled code rounds as the interpreter does.
_OPTIONS = {"num_warps": _WARPS, "num_stages": 1, "enable_fp_fusion": False}
_TRITONS_OWN = 2  # parameters that it appends, for scratch memory that these kernels do not use


def signature_of(argument: Any) -> Any:
    """Every number is an int64, so that no value calls for another compilation."""
    return _refilled(argument, itertools.repeat("i64"))


def compiled(kernel: Any, arguments: Arguments, target: Any) -> Any:
    """Needs no GPU."""
    signature = dict(zip(kernel.arg_names, (*signature_of(arguments[:-1]), "constexpr"), strict=True))
    source = ASTSource(kernel, signature, {kernel.arg_names[-1]: arguments[-1]})
    return triton.compile(source, target=target, options=_OPTIONS)


def nested(addresses: tuple[int, ...], like: Arguments) -> Arguments:
    return tuple(_refilled(like, iter(addresses)))


def loaded(binary: Any, like: Arguments, sizes_like: Arguments, constant: object) -> Kernel:
    """Calls the driver with parameters that are packed once. Triton's launcher would double an update's time."""
    binary[1, 1, 1]  # loads it on the current device
    count, is_plain = len(_flat(like)), has_plain_parameters(binary, (*like, *sizes_like, constant))
    write = struct.Struct(f"{count}q").pack_into

    def bound(grid: Grid, sizes: Arguments) -> Launch:
        def through_triton(addresses: tuple[int, ...], stream: int) -> None:
            binary[grid](*nested(addresses, like), *sizes, constant, stream=stream)

        if not is_plain:
            return through_triton
        values = array.array("q", [0] * count + _flat(sizes) + [0] * _TRITONS_OWN)
        first = values.buffer_info()[0]
        places = array.array("Q", range(first, first + 8 * len(values), 8))
        pointers = (ctypes.c_void_p * len(values)).from_buffer(places)
        function, queue = ctypes.c_void_p(binary.function), ctypes.c_void_p()
        shape = *grid, 32 * _WARPS, 1, 1, binary.metadata.shared
        call = functools.partial(_driver().cuLaunchKernel, function, *shape, queue, pointers, None)

        def launch(addresses: tuple[int, ...], stream: int) -> None:
            write(values, 0, *addresses)
            queue.value = stream
            if call():  # nothing ran. Triton gives a new thread its context, and names any other error.
                through_triton(addresses, stream)

        return launch

    return bound


def has_plain_parameters(binary: Any, arguments: Arguments) -> bool:
    """Whether this version of Triton has laid them out as `loaded` expects."""
    scratch = [getattr(binary.metadata, f"{kind}_scratch_size", None) for kind in ("global", "profile")]
    code = binary.asm.get("ptx", "")  # TRITON_STORE_BINARY_ONLY=1 keeps none, and so nothing shows the layout
    declaration = code.partition(".entry")[2].partition(")")[0]
    bits = re.findall(r"\.param\s+\D*(\d+)", declaration)
    return scratch == [0, 0] and bits == ["64"] * (len(_flat(arguments[:-1])) + _TRITONS_OWN)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _flat(arguments: Arguments) -> list[int]:
    numbers: list[int] = []
    for part in arguments:
        numbers += _flat(part) if isinstance(part, tuple) else [part]
    return numbers


def _refilled(argument: Any, values: Iterator[Any]) -> Any:
    if not isinstance(argument, tuple):
        return next(values)
    return getattr(argument, "_make", tuple)([_refilled(part, values) for part in argument])
