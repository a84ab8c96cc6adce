"""Puts rewrites on a model with no check to catch a fault, and compares it with the stock one."""

import io
import random

import torch

from hotloop.tuning import interception
from hotloop.tuning.clock import Clock
from hotloop.tuning.copying import duplicate
from hotloop.tuning.install import install
from hotloop.tuning.rewrites import EXACT, NESTING
from hotloop.tuning.workload import tensors_in

NAMES = [rewrite.name for rewrite in EXACT]
ROUNDING = {"rtol": 2e-4, "atol": 2e-4}


def pair(make, names=NAMES, dtype=torch.float32):
    both = []
    for _ in range(2):
        torch.manual_seed(0)
        both.append(make().to(dtype))
    both[1] = duplicate(both[1])
    install(both[1], names)
    return both


def rewriting(*names):
    return interception.intercepted(interception.Rules([each for each in NESTING if each.name in (names or NAMES)]))


def images(count=3, dtype=torch.float32):
    return torch.randn(count, 2, 8, 8, dtype=dtype)


def observe(model, batch):
    torch.manual_seed(1)
    random.seed(1)
    model.zero_grad()
    x = batch.clone().requires_grad_(batch.is_floating_point())
    outputs = tensors_in(model(x))
    if losses := [(out * torch.randn(out.shape)).sum() for out in outputs if out.requires_grad]:
        sum(losses).backward()
    gradients = {name: param.grad for name, param in model.named_parameters()}
    layouts = [(out.is_contiguous(), out.requires_grad) for out in outputs]
    return outputs, layouts, x.detach(), x.grad, gradients, model.state_dict()


def agree(stock, tuned, batch, **tolerance):
    torch.testing.assert_close(observe(tuned, batch), observe(stock, batch), **ROUNDING | tolerance)


def uses(step):
    """How many calls each rewrite changes."""
    with Clock().running() as clock:
        step()
    return {name: len(calls) for name, calls in clock.changed.items() if calls}


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)
