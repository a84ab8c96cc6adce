"""The base of the records that kernels read at compile time."""

from __future__ import annotations

from typing import Any

import triton.language as tl


class Constant:
    """Triton 3.6 hands one to a function only if it answers as a constexpr does."""

    @property
    def type(self) -> Any:
        return tl.constexpr(self).type

    def _flatten_ir(self, handles: list[Any]) -> None:
        pass
