"""Gradient clipping by the joint norm."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from hotloop.backends import runtime
from hotloop.optim.base import instruction_set


def clip_grad_norm_(
    parameters: torch.Tensor | Iterable[torch.Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> torch.Tensor:
    """`torch.nn.utils.clip_grad_norm_`, with the same arguments and result.

    On the CPU the norm is one parallel pass over all gradients, and a second scales them only if it is too large.
    The sum is in float64. torch does the work if the norm is not finite.

    >>> weight = torch.nn.Parameter(torch.ones(2))
    >>> weight.grad = torch.tensor([3.0, 4.0])
    >>> clip_grad_norm_([weight], 1.0), weight.grad
    (tensor(5.), tensor([0.6000, 0.8000]))
    """
    params = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
    if not torch.compiler.is_compiling() and float(norm_type) == 2 and (isa := instruction_set()):
        gradients = tuple(gradient for param in params if (gradient := param.grad) is not None)
        mark_written = torch.autograd.graph.increment_version
        if gradients and (norm := runtime.core.optim.clip(gradients, float(max_norm), isa, mark_written)) is not None:
            return gradients[0].new_tensor(norm)
    # Given the spent generator, torch warns that it was empty.
    return torch.nn.utils.clip_grad_norm_(params or parameters, max_norm, norm_type, error_if_nonfinite, foreach)
