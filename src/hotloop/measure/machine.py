"""What this machine and this installation have."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

from hotloop.backends import runtime

_PACKAGES = "hotloop", "numpy", "torch", "triton", "jax", "torchmetrics", "torcheval", "scikit-learn", "mxnet"


def describe() -> dict[str, Any]:
    """Imports no framework."""
    backend = runtime.backend()
    versions = {}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "backend": backend,
        "backends": runtime.backends(),
        "instruction_set": runtime.instruction_set() if backend == "cpu" else None,
        "instruction_sets": runtime.instruction_sets(),
        "threads": runtime.get_num_threads(),
        "thread_runtime": runtime.core.thread_runtime() if runtime.HAS_EXTENSION else None,
        "cpu": _find("/proc/cpuinfo", r"model name\s*: (.+)") or platform.machine(),
        "cpu_count": os.cpu_count(),
        "system": platform.system(),
        "python": platform.python_version(),
        "versions": versions,
    }


def free_memory() -> int:
    """Bytes that this process could still take, within its container's limit. Off Linux, half of all memory."""
    available = _find("/proc/meminfo", r"MemAvailable:\s*(\d+)")
    free = int(available) * 1024 if available else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    for folder, limit_file, used_field in (
        ("", "memory.max", "anon"),
        ("memory", "memory.limit_in_bytes", "total_rss"),
    ):
        limit = _find(f"/sys/fs/cgroup/{folder}/{limit_file}", r"(\d+)")
        used = _find(f"/sys/fs/cgroup/{folder}/memory.stat", rf"\b{used_field} (\d+)")
        if limit and used:
            free = min(free, int(limit) - int(used))
    return free


def _find(path: str, pattern: str) -> str | None:
    try:
        found = re.search(pattern, Path(path).read_text())
    except OSError:
        return None
    return found[1] if found else None
