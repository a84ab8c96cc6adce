"""A sweep of the user's own functions."""

from __future__ import annotations

import inspect
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from hotloop.measure import load
from hotloop.measure.sweep import engine
from hotloop.measure.sweep.crossover import size_text
from hotloop.measure.sweep.devices import Device, present
from hotloop.measure.sweep.result import Result
from hotloop.measure.timing import Job

Function = Callable[..., Any]

_TURN_S = 0.02


def sweep(
    function: Function | Mapping[str, Function],
    sizes: Iterable[float],
    devices: Iterable[Any] | None = None,
    *,
    rounds: int = 9,
    wait: Job | None = None,
) -> Result:
    """Times `function(size, device)`, or each in a dict of rivals, at every size on every device. Print the result.

    If `function` returns a function of no arguments, only that is timed, and the rest is set-up. `devices` are names;
    by default, the CPU and, if torch is imported, its GPUs. torch, JAX and MXNet are waited for. For another library
    that queues work, pass a `wait` that blocks until it has finished.
    """
    functions, places = _functions(function), _devices(devices)
    ways = {name: _way_to_pass_device(each) for name, each in functions.items()}
    if blind := [name for name, way in ways.items() if way is None]:
        if devices is None:
            places = [Device("cpu")]
        elif len(places) > 1:
            raise TypeError(f"To run on several devices, {blind[0]} must be a function(size, device).")
    if not isinstance(rounds, numbers.Integral) or rounds < 1:
        raise ValueError(f"rounds is how many turns each cell gets, at least 1; got {rounds!r}.")
    if wait is not None and not callable(wait):
        raise TypeError(f"wait is a function that blocks until the device has finished; got {wait!r}.")
    cells: list[engine.Cell] = []
    notes: dict[str, None] = {}
    others = load.Load()

    def set_up(name: str, size: float, device: Device) -> Job:
        whole = partial(functions[name], size)
        if ways[name] == "place":
            whole = partial(whole, device.name)
        elif ways[name] == "name":
            whole = partial(whole, device=device.name)
        returned = whole()
        if _is_job(returned):
            return _waiting_for_jax(returned, _finished(returned()))
        notes[f"{name} returned no function to time, so its whole call was timed."] = None
        return _waiting_for_jax(whole, _finished(returned))

    for size in _sizes(sizes):
        variants = {name: partial(set_up, name, size) for name in functions}
        errors: list[Exception] = []
        try:
            with others.watching():
                found = engine.measure(
                    variants,
                    size,
                    places,
                    rounds=rounds,
                    turn_s=_TURN_S,
                    wait=wait or (lambda: None),
                    failed=errors.append,
                )
        except KeyboardInterrupt:
            if not cells:
                raise
            notes[f"Interrupted at size {size_text(size)}."] = None
            break
        if not cells and len(errors) == len(found):  # a bug rather than a limit, so its traceback is what helps
            raise errors[0]
        cells += found
    return Result(cells, [*notes, *load.warnings({"other_load": others.share})])


def _takes(function: Any, *args: object, **named: object) -> bool:
    try:
        inspect.signature(function).bind(*args, **named)
    except TypeError:
        return False
    except ValueError:  # some compiled functions have no signature
        pass
    return True


def _way_to_pass_device(function: Function) -> str | None:
    """By "name", by "place", or None for a function of the size alone. Other optional arguments are left alone."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return "place"
    if "device" in parameters and _takes(function, 1, device="cpu"):
        return "name"
    takes_any = any(each.kind == each.VAR_POSITIONAL for each in parameters.values())
    return None if _takes(function, 1) and not takes_any else "place"


def _is_job(returned: Any) -> bool:
    """A model that a function returns is callable too, but not without its input."""
    return callable(returned) and _takes(getattr(returned, "forward", returned))


def _finished(output: object) -> object:
    if inspect.isgenerator(output) or inspect.iscoroutine(output):
        output.close()
        raise TypeError("A generator or coroutine does no work when called. Run it inside the function, as by list().")
    return output


def _waiting_for_jax(job: Job, its_output: object) -> Job:
    """JAX has no call that waits for a device, only for results."""
    jax = sys.modules.get("jax")
    if jax and any(isinstance(leaf, jax.Array) for leaf in jax.tree_util.tree_leaves(its_output)):
        block = jax.block_until_ready
        block(its_output)
        return lambda: block(job())
    return job


def _functions(function: Any) -> dict[str, Function]:
    named = function if isinstance(function, Mapping) else {getattr(function, "__name__", "function"): function}
    if not named:
        raise ValueError("The dict of functions is empty. Give at least one, as in {'mine': function}.")
    for each in named.values():
        if not (_takes(each, 1) or _takes(each, 1, "cpu") or _takes(each, 1, device="cpu")):
            raise TypeError(f"sweep calls function(size, device) or function(size); got {each!r}.")
    return {str(name): each for name, each in named.items()}


def _sizes(sizes: Any) -> list[float]:
    listed = list(sizes) if isinstance(sizes, Iterable) else []
    plain = [size.item() if getattr(size, "shape", None) == () else size for size in listed]
    if not plain or not all(isinstance(size, int | float) and 0 < size < math.inf for size in plain):
        raise ValueError(f"sizes is a list of positive numbers, such as [1000, 10_000]; got {sizes!r:.60}.")
    return sorted({round(size) if math.isclose(size, round(size), rel_tol=1e-12) else size for size in plain})


def _devices(devices: Any) -> list[Device]:
    if devices is None:
        devices = present()
    listed = devices if isinstance(devices, Iterable) and not isinstance(devices, str) else [devices]
    if not (names := dict.fromkeys(map(str, listed))):
        raise ValueError("devices is empty. Leave it out for all that are present, or name some, such as ['cpu'].")
    return [Device(name) for name in names]
