"""Copies of the user's model, which behave as it does and share nothing with it.

A hook that is a bound method is copied with its object, as `copy.deepcopy` does.
"""

from __future__ import annotations

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from hotloop.tuning.native import is_plain


class Entangled(Exception):
    """A copy of the model would not stand alone."""


def duplicate(model: nn.Module, share_weights: bool = False) -> nn.Module:
    """`deepcopy`, which by itself unties parameters that share memory, and fails on a tensor kept from a graph.

    With `share_weights`, the copy's parameters are new objects over the same memory.
    """
    memo: dict[int, Any] = {}
    try:
        for param in model.parameters():
            if type(param) is nn.Parameter:
                values = param.detach() if share_weights else copy.deepcopy(param.detach(), memo)
                memo[id(param)] = nn.Parameter(values, param.requires_grad)
                vars(memo[id(param)]).update(vars(param))
                if getattr(param, "grad_dtype", param.dtype) != param.dtype:
                    memo[id(param)].grad_dtype = param.grad_dtype
        for value in _attributes(model):
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
        twin = copy.deepcopy(model, memo)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise Entangled(f"the model cannot be copied ({error})") from error
    if not _parts(model).isdisjoint(_parts(twin)) or not all(param.is_leaf for param in twin.parameters()):
        raise Entangled("a copy stays linked to the model, as TorchScript's does; tune the plain model")
    return twin


def copy_gradient_hooks(model: nn.Module, twin: nn.Module) -> None:
    for param, copied in zip(model.parameters(), twin.parameters(), strict=True):
        for hook in (param._backward_hooks or {}).values():
            copied.register_hook(hook)
        for hook in (param._post_accumulate_grad_hooks or {}).values():
            copied.register_post_accumulate_grad_hook(hook)


def refuse_closures(model: nn.Module) -> None:
    """A function is never copied, so one that captured `self` would go on using the user's model."""
    parts = _parts(model)
    for value in _attributes(model):
        if isinstance(value, FunctionType) and not parts.isdisjoint(map(id, _captured(value))):
            raise Entangled(f"{value.__qualname__} captures the model, so a copy would share it; use a method instead")


class OffLimits(TorchFunctionMode):
    """Stops any operation on the user's tensors, which a copy may reach through a global variable."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._names = {id(tensor): name for name, tensor in (*model.named_parameters(), *model.named_buffers())}

    def reach(self, name: str, tensor: torch.Tensor) -> None:
        raise Entangled(f"a copy of the model still uses the original's {name}")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in tree_leaves((args, kwargs)):
            if id(value) in self._names:
                self.reach(self._names[id(value)], value)
        return func(*args, **(kwargs or {}))


class Backup(OffLimits):
    """Puts back the attributes, tensors and gradients, which a `loss_fn` that uses the user's model may change.

    To spare memory, a parameter's values are kept only once an operation has reached it within this mode.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.reached: str | None = None
        scopes = [vars(module) for module in model.modules()]
        values = [value for scope in scopes for value in scope.values()]
        self._dicts = [(each, list(each.items())) for each in (*scopes, *values) if type(each) in (dict, OrderedDict)]
        self._lists = [(each, each.copy()) for each in values if type(each) is list]
        self._contents: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        for value in _attributes(model):
            if not isinstance(value, nn.Parameter):
                self._keep(value)
        self._gradients = [(param, param.grad) for param in model.parameters()]

    def reach(self, name: str, tensor: torch.Tensor) -> None:
        self.reached = self.reached or name
        self._keep(tensor)

    def hide_gradients(self) -> None:
        for param, _ in self._gradients:
            param.grad = None

    def restore(self) -> None:
        for mapping, items in self._dicts:
            for key in mapping.keys() - dict(items).keys():
                del mapping[key]
            mapping.update(items)
        for sequence, members in self._lists:
            sequence[:] = members
        for tensor, before in self._contents.values():
            if tensor.shape != before.shape:
                tensor.data = before.clone()
            elif not have_same_values(tensor, before):
                tensor.data.copy_(before)
        for param, gradient in self._gradients:
            param.grad = gradient

    def _keep(self, value: Any) -> None:
        if id(value) not in self._contents and is_plain(value) and not value.is_meta:
            self._contents[id(value)] = value, value.detach().clone()


def have_same_values(one: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(
        torch.equal(one, other) or (one.shape == other.shape and torch.allclose(one, other, 0, 0, equal_nan=True))
    )


def _parts(model: nn.Module) -> set[int]:
    return set(map(id, (*model.modules(), *model.parameters(), *model.buffers())))


def _attributes(model: nn.Module) -> Iterator[Any]:
    """With those in lists and dicts, such as the hooks."""
    for module in model.modules():
        yield from tree_leaves(
            [list(value.values()) if isinstance(value, dict) else value for value in vars(module).values()]
        )


def _captured(function: FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            yield cell.cell_contents
