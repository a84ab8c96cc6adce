"""Freed memory is kept for the next step. That affects the whole process, so it waits until the model trains.

To time it, `tune` turns it on and off again, which leaves glibc's thresholds at the most to which they would have
risen. Its gain is the system time that it saves, or else that of whole steps.
"""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from hotloop.measure import allocator
from hotloop.tuning.interception import is_transformed
from hotloop.tuning.rewrite import Function, Rewrite

_backward_has_run = threading.Event()  # a step may have many forward passes, and the allocator is tidied between steps


def _around(forward: Function) -> Function:
    def reusing_memory(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_transformed() or not (module.training and torch.is_grad_enabled()):
            return forward(module, *args, **kwargs)
        if _backward_has_run.is_set() or not allocator.is_reusing():
            _backward_has_run.clear()
            allocator.start_reusing()
        outputs = forward(module, *args, **kwargs)
        for output in tree_leaves(outputs):
            if isinstance(output, torch.Tensor) and output.grad_fn:
                output.grad_fn.register_prehook(lambda _: _backward_has_run.set())
        return outputs

    return reusing_memory


REWRITE = Rewrite("memory reuse", "glibc allocator under a model on the CPU", around=_around)
