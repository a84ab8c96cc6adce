"""The parts in a state dict: the keys, and for each part its id, its number of samples and a state in each column."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hotloop.certainty.columns import Column, Listed, Stacked, size_of
from hotloop.certainty.keys import MOST_SLICES, Key
from hotloop.certainty.table import Drawing, Parts, Samples, Table, parts_of
from hotloop.states import storage
from hotloop.states.state import State


def to_plain(state: Parts, names: Sequence[str], compact: bool) -> dict[str, Any]:
    parts = list(parts_of(state.table)) if state.table else []
    return {
        "grouped": state.is_grouped,
        "keys": [_plain(key) for key in state.table.keys] if state.table else [],
        "ids": [part.id for part in parts],
        "samples": [part.samples for part in parts],
        "states": {name: [part.states[i].to_plain(compact) for part in parts] for i, name in enumerate(names)},
    }


def from_plain(stored: Mapping[str, Any], wholes: Mapping[str, State], drawing: Drawing) -> Parts:
    """`wholes` has each column's state of all the data."""
    try:
        keys = {_key(key): number for number, key in enumerate(stored["keys"])}
        like = np.zeros(0, np.int64)
        ids, samples = (storage.from_plain({name: stored[name]}, {name: like})[name] for name in ("ids", "samples"))
        states = [[whole.from_plain(each) for each in stored["states"][name]] for name, whole in wholes.items()]
        is_grouped, listed_keys = stored["grouped"], len(stored["keys"])
    except (AttributeError, KeyError, TypeError) as error:
        raise storage.damaged(f"its parts cannot be read ({error!r})") from error
    fits = {len(samples), len(np.unique(ids)), *map(len, states)} == {len(ids)} and bool((samples > 0).all())
    fits = fits and len(keys) == listed_keys <= MOST_SLICES and isinstance(is_grouped, bool)
    fits = fits and np.array_equal(np.unique(ids // drawing.buckets), np.arange(len(keys)))
    for whole, own in zip(wholes.values(), states, strict=True):
        fits = fits and all(not each.width or each.width == whole.width for each in own)
    if not fits:
        raise storage.damaged("its parts do not fit their keys and each other")
    if not len(ids):
        return Parts()
    columns: dict[int, Column] = {i: Listed.of(ids, each) for i, each in enumerate(states)}
    table = Table(keys, drawing.buckets, Stacked(ids, Samples, {"count": samples}), columns)
    part_size = sum(size_of(each) for each in wholes.values() if not each.keeps_rows)
    return Parts(drawing, 0, int(samples.sum()), is_grouped, part_size, table)


def _plain(key: Key) -> Any:
    return list(map(_plain, key)) if isinstance(key, tuple) else key


def _key(plain: Any) -> Key:
    if not isinstance(plain, list | tuple | str | int | float | None):
        raise TypeError(f"{plain!r:.60} is no key")
    return tuple(map(_key, plain)) if isinstance(plain, list | tuple) else plain
