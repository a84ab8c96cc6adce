"""Which back end, instruction set and threads are in use."""

from __future__ import annotations

import functools
import importlib.util
import operator
import os

from hotloop import extension
from hotloop.caller import warn
from hotloop.extension import EXTENSION_ERROR, HAS_EXTENSION

if HAS_EXTENSION:
    core = extension.core

MOST_THREADS = 1024

__all__ = ["HAS_EXTENSION", "core"]


def backends() -> list[str]:
    """The back ends that this installation has, slowest first."""
    has_triton = all(importlib.util.find_spec(module) for module in ("torch", "triton"))
    return _host_backends() + ["triton"] * has_triton


def _host_backends() -> list[str]:
    return ["reference", "cpu"] if HAS_EXTENSION else ["reference"]


def instruction_sets() -> list[str]:
    """The instruction sets that both this build and this CPU have, slowest first."""
    return core.instruction_sets() if HAS_EXTENSION else []


def backend() -> str:
    """The back end that a metric made now will use for arrays on the host."""
    if not HAS_EXTENSION and os.environ.get("HOTLOOP_BACKEND") != "reference":
        _warn_of_missing_core()
    return forced_backend() or _host_backends()[-1]


@functools.cache  # once for a process: Python's own record of warnings is cleared whenever a filter changes
def _warn_of_missing_core() -> None:
    warn(
        f"hotloop's C++ core did not load ({EXTENSION_ERROR}), so metrics run on NumPy, which is slower, and tune and "
        "hotloop.optim lack their kernels. Reinstall hotloop from a wheel or with GCC or Clang (on Windows, in WSL), "
        "or set HOTLOOP_BACKEND=reference to silence this.",
        UserWarning,
    )


def forced_backend() -> str | None:
    """The back end that a metric made now will use wherever the arrays lie, if any."""
    choice = os.environ.get("HOTLOOP_BACKEND")
    return choice if choice in _host_backends() else _choose("HOTLOOP_BACKEND", backends()) if choice else None


def sorts_natively() -> bool:
    """Whether kept rows are ranked by the C++ core, wherever they came from."""
    return HAS_EXTENSION and os.environ.get("HOTLOOP_BACKEND") != "reference"


def instruction_set() -> str:
    """The instruction set that a metric made now will use on the `cpu` back end."""
    return _choose("HOTLOOP_ISA", instruction_sets())


def _choose(variable: str, choices: list[str]) -> str:
    choice = os.environ.get(variable) or choices[-1]
    if choice not in choices:
        raise ValueError(f"{variable}={choice!r} is not available here. Unset it, or use one of: {', '.join(choices)}.")
    return choice


def set_num_threads(count: int | None) -> None:
    """Set how many threads a large update uses. The result does not depend on it.

    `None` restores the default, which follows `OMP_NUM_THREADS`, `torch.set_num_threads` and the CPU affinity.
    """
    if count is not None and not 1 <= operator.index(count) <= MOST_THREADS:
        raise ValueError(f"The thread count must be from 1 to {MOST_THREADS}, or None for the default; got {count}.")
    if HAS_EXTENSION:
        core.set_threads(0 if count is None else operator.index(count))


def get_num_threads() -> int:
    """How many threads a large update would use now."""
    return core.allowed_threads() if HAS_EXTENSION else 1
