"""Any result as one vector of numbers, and back."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array

Path = tuple[Any, ...]


def _as_mapping(value: Any) -> Any:
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else value


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value := _as_mapping(value), Mapping):
        for key, each in value.items():
            yield from _leaves(each, (*path, key))
    elif isinstance(value, numbers.Real) or np.asarray(value).dtype.kind in "fiub":
        yield path, value
    else:
        raise TypeError(f"An interval needs a number, an array or a dict of those; the metric gave {value!r:.60}.")


class Entries:
    """The numbers of a result. Other results of the same metric may lack some, such as a class's: those are NaN."""

    def __init__(self, *results: Any) -> None:
        self.shapes: dict[Path, tuple[int, ...]] = {}
        for result in results:
            for path, leaf in _leaves(result):
                shape = np.shape(leaf)
                self.shapes[path] = max(shape, self.shapes.get(path, shape))
        self.values = self.of(results[0])

    def of(self, result: Any) -> Array:
        if type(result) is float and self.shapes == {(): ()}:
            return np.array([result])
        leaves, vectors = dict(_leaves(result)), [np.zeros(0)]
        for path, shape in self.shapes.items():
            own = np.asarray(leaves.get(path, math.nan), np.float64)
            if own.shape != shape:
                own, given = np.full(shape, math.nan), own
                if given.ndim == own.ndim:
                    both = tuple(map(slice, map(min, given.shape, shape)))
                    own[both] = given[both]
            vectors.append(own.ravel())
        return np.concatenate(vectors)

    def rebuilt(self, make: Callable[[Any, Callable[[Array], Any]], Any], result: Any) -> Any:
        """`make(leaf, take)` replaces each leaf of `result`. `take` finds that leaf's share of any vector."""
        leaves, tree, start = dict(_leaves(result)), {}, 0  # type: ignore[var-annotated]
        for path, shape in self.shapes.items():
            span = slice(start, start := start + math.prod(shape))

            def take(vector: Array, span: slice = span, shape: tuple[int, ...] = shape) -> Any:
                return vector[span].reshape(shape) if shape else vector[span].tolist()[0]

            made, node = make(leaves.get(path, math.nan), take), tree
            if not path:
                return made
            for key in path[:-1]:
                node = node.setdefault(key, {})
            node[path[-1]] = made
        return tree
