"""Compiling a kernel, and launching it with little work on the host.

A kernel's arguments are numbers in nested tuples, and last a constant. The first numbers are addresses, which
change from launch to launch. The others do not.
"""

from __future__ import annotations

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
Launch = Callable[[tuple[int, ...], int], None]  # takes the addresses and the stream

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


def with_addresses(arguments: Arguments, addresses: tuple[int, ...]) -> Arguments:
    numbers = itertools.chain(addresses, _flat(arguments[:-1])[len(addresses) :])
    return *_refilled(arguments[:-1], numbers), arguments[-1]


def launch_of(binary: Any, grid: Grid, arguments: Arguments, address_count: int) -> Launch:
    """Calls the driver with parameters that are packed once. Triton's launcher would double an update's time."""
    runner = binary[grid]  # loads it on the current device

    def through_triton(addresses: tuple[int, ...], stream: int) -> None:
        runner(*with_addresses(arguments, addresses), stream=stream)

    if not has_plain_parameters(binary, arguments):
        return through_triton
    numbers = _flat(arguments[:-1]) + [0] * _TRITONS_OWN
    values = (ctypes.c_int64 * len(numbers))(*numbers)
    first = ctypes.addressof(values)
    pointers = (ctypes.c_void_p * len(numbers))(*range(first, first + ctypes.sizeof(values), 8))
    write, queue = struct.Struct(f"{address_count}q").pack_into, ctypes.c_void_p()
    shape = *grid, 32 * _WARPS, 1, 1, binary.metadata.shared
    call = functools.partial(_driver().cuLaunchKernel, ctypes.c_void_p(binary.function), *shape, queue, pointers, None)

    def launch(addresses: tuple[int, ...], stream: int) -> None:
        write(values, 0, *addresses)
        queue.value = stream
        if call():  # nothing ran. Triton gives a new thread its context, and names any other error.
            through_triton(addresses, stream)

    return launch


def has_plain_parameters(binary: Any, arguments: Arguments) -> bool:
    """Whether this version of Triton has laid them out as `launch_of` expects."""
    scratch = [getattr(binary.metadata, f"{kind}_scratch_size", None) for kind in ("global", "profile")]
    return scratch == [0, 0] and _parameters(binary) == ["64"] * (len(_flat(arguments[:-1])) + _TRITONS_OWN)


@functools.cache
def _parameters(binary: Any) -> list[str]:
    """The bits of each."""
    declaration = binary.asm["ptx"].partition(".entry")[2].partition(")")[0]
    return re.findall(r"\.param\s+\D*(\d+)", declaration)


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _flat(argument: Any) -> list[int]:
    return [number for part in argument for number in _flat(part)] if isinstance(argument, tuple) else [argument]


def _refilled(argument: Any, values: Iterator[Any]) -> Any:
    if not isinstance(argument, tuple):
        return next(values)
    return getattr(argument, "_make", tuple)([_refilled(part, values) for part in argument])
