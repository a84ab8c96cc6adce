"""The step that the optimizers share: the kernel takes the parameters that it can, and torch takes the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch

from hotloop.backends import runtime

Group = dict[str, Any]


class InPlaceOptimizer(torch.optim.Optimizer):
    """Goes before one of torch's optimizers in a class's bases, which supplies the arguments and the state format.

    The kernel takes dense CPU tensors of float32, float64 or bfloat16, and rounds bfloat16 wherever torch does. On the
    CPU, torch's `foreach=False` takes the rest: other dtypes, tensor subclasses, shared memory, a gradient that is
    sparse or differs in layout or dtype, and SGD's first step with dampening.
    """

    _stock: ClassVar[Any]  # that optimizer
    _rule: ClassVar[str]  # the kernel's name for it
    _moments: ClassVar[tuple[str, ...]]  # the keys of state that has a parameter's shape

    def _options(self, group: Group) -> tuple[Any, ...]:
        """In the order of csrc/optim/rules.h."""
        raise NotImplementedError

    def _first_state(self, param: torch.Tensor, group: Group) -> dict[str, torch.Tensor]:
        """What a parameter's state lacks before its first step."""
        raise NotImplementedError

    def _check_sparse(self, group: Group) -> None:
        """Raises if this group cannot take a sparse gradient."""
        raise NotImplementedError

    # There is no `__init__` here, so that `inspect` and editors show torch's. That calls this.
    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        self._isa = instruction_set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._isa = instruction_set()  # a pickle may come from another CPU

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """With `fused=True`, GradScaler leaves the unscaling to `step`. Only torch's fused kernels do that."""
        return bool(self.defaults.get("fused")) and not self._uses_cpu()

    @_step_supports_amp_scaling.setter
    def _step_supports_amp_scaling(self, _: bool) -> None:
        pass

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient. Returns the loss that `closure` computes, if one is given."""
        if torch.compiler.is_compiling() or self.defaults["differentiable"] or not self._uses_cpu():
            return self._stock_step()(self, closure)
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if refused := self._run_kernel(self.param_groups):
            self._step_around(refused)
        return loss

    def _uses_cpu(self) -> bool:
        return any(param.is_cpu for group in self.param_groups for param in group["params"])

    def _run_kernel(self, groups: list[Group]) -> set[int]:
        """Updates all parameters, or else none. Returns the ids of those that the kernel refuses."""
        if self._isa is None:
            return {id(param) for group in groups for param in group["params"] if param.grad is not None}
        work = [(group["params"], tuple(map(float, self._options(group)))) for group in groups if group["params"]]
        mark_written = torch.autograd.graph.increment_version  # or a stale graph would give wrong gradients silently
        return set(map(id, runtime.core.optim.step(self._rule, work, self.state, self._isa, mark_written)))

    def _step_around(self, refused: set[int]) -> None:
        awkward = [(param, group) for group in self.param_groups for param in group["params"] if id(param) in refused]
        for param, group in awkward:
            self._check(param, group)
        listed = Counter(id(param) for param, _ in awkward)
        prepared = [self._prepare(param, group) for param, group in awkward if listed[id(param)] == 1]
        if any(prepared):
            refused = self._run_kernel(self.param_groups)
        # torch goes first, because only it can still fail.
        groups = self.param_groups
        while refused:
            self._run_torch(groups, refused)
            groups = [{**group, "params": [p for p in group["params"] if id(p) not in refused]} for group in groups]
            refused = self._run_kernel(groups)

    def _check(self, param: torch.Tensor, group: Group) -> None:
        """Raises, before anything is written, what torch would raise midway."""
        if param.grad.is_sparse:
            self._check_sparse(group)
        for key, moment in self._held_moments(param):
            if moment.shape != param.shape:
                raise RuntimeError(
                    f"The optimizer's {key} has shape {tuple(moment.shape)}, but its parameter has "
                    f"{tuple(param.shape)}. Load the state that was saved with this model, or make a new optimizer."
                )

    def _prepare(self, param: torch.Tensor, group: Group) -> bool:
        """Gives a parameter state in its own memory layout. Returns whether anything changed."""
        if not (_is_plain(param) and _is_plain(param.grad)):
            return False
        changes = self._first_state(param, group)
        for key, moment in self._held_moments(param):
            if _is_plain(moment) and moment.stride() != param.stride():
                wanted = torch.empty_like(param, dtype=moment.dtype)
                if wanted.stride() == param.stride():
                    changes[key] = wanted.copy_(moment.detach())
        if changes:
            self.state[param].update(changes)
        return bool(changes)

    def _held_moments(self, param: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
        state = self.state.get(param, {})
        return ((key, state[key]) for key in self._moments if state.get(key) is not None)

    def _run_torch(self, groups: list[Group], chosen: set[int]) -> None:
        parts = []
        for group in groups:
            params = [param for param in group["params"] if id(param) in chosen]
            # On the CPU torch's fused kernels give wrong updates for some layouts, and `foreach` is only a loop.
            parts.append({**group, "params": [p for p in params if p.is_cpu], "foreach": False, "fused": False})
            parts.append({**group, "params": [p for p in params if not p.is_cpu]})
        stand_in = object.__new__(self._stock)
        vars(stand_in).update(vars(self), param_groups=[part for part in parts if part["params"]])
        self._stock_step()(stand_in)

    def _stock_step(self) -> Any:
        """torch's step, without the wrapper that would run the hooks a second time."""
        step = self._stock.step
        return step.__wrapped__ if getattr(step, "hooked", False) else step


def instruction_set() -> str | None:
    """None if torch is to do all the work."""
    return runtime.instruction_set() if runtime.backend() == "cpu" else None


def _is_plain(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided
