"""Counts of the entities that tags such as B-PER and I-PER mark."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.batches.rows import amount
from hotloop.batches.tags import Tagged, Tags, read_tagged
from hotloop.states import storage
from hotloop.states.state import OfRows, are_amounts, within
from hotloop.states.statistic import Input, Request, statistic

TAGS = Input(read_tagged)

# For each scheme: its prefixes, those that an entity may begin with, and those that it may end with.
SCHEMES = {
    None: ("BIES", "BIES", "BIES"),
    "IOB2": ("BI", "B", "BI"),
    "IOE2": ("IE", "IE", "E"),
    "IOBES": ("BIES", "BS", "ES"),
    "BILOU": ("BILU", "BU", "LU"),
}


@dataclass
class Entities(OfRows):
    hits: float = 0.0
    predicted: float = 0.0
    support: float = 0.0

    def is_possible(self) -> bool:
        return super().is_possible() and within(self.hits, min(self.predicted, self.support))


@dataclass
class EntitiesByType(OfRows):
    types: Mapping[str, Array] = field(default_factory=dict)  # the hits, predicted and support of each

    def merged(self, other: EntitiesByType) -> EntitiesByType:
        types = {name: self.types.get(name, 0) + other.types.get(name, 0) for name in {**self.types, **other.types}}
        counts = self.rows + other.rows, self.weight + other.weight, self.nan_rows + other.nan_rows
        return EntitiesByType(*counts, types)  # type: ignore[arg-type]

    def to_plain(self, compact: bool) -> dict[str, Any]:
        return {**vars(self), "types": {name: self.types[name].tolist() for name in sorted(self.types)}}

    @classmethod
    def from_plain(cls, stored: Mapping[str, Any]) -> EntitiesByType:
        types, rest = stored.get("types"), {name: value for name, value in stored.items() if name != "types"}
        if not isinstance(types, Mapping) or not all(isinstance(name, str) for name in types):
            raise storage.damaged("it has no counts by name under 'types'")
        types = storage.from_plain(types, like=dict.fromkeys(types, np.zeros(0)))
        if not all(len(each) == 3 and are_amounts(each) and within(each[0], each[1:]) for each in types.values()):
            raise storage.damaged("its counts contradict each other")
        return cls(**vars(OfRows.from_plain(rest)), types=types)


def parsed(tags: Sequence[str], scheme: str | None) -> list[tuple[str, str]]:
    """The prefix and the type of each. A bare prefix has the type "_", as in seqeval."""
    prefixes = SCHEMES[scheme][0]
    for tag in tags:
        if not re.fullmatch(f"O|[{prefixes}](-.+)?", tag):
            raise ValueError(
                f"{tag!r:.40} is not a tag{f' of {scheme}' if scheme else ''}. Write 'O', or one of the prefixes "
                f"{', '.join(prefixes)} and a type, as in 'I-PER'. L and U need scheme='BILOU'."
            )
    return [(tag[0], tag[2:] or "_") for tag in tags]


def tags_of(settings: Mapping[str, Any]) -> list[str] | None:
    """`classes`, in which the padding may have any name. To predict it is to predict no entity."""
    classes = settings["classes"]
    return classes and ["O" if place == settings["ignore_index"] else tag for place, tag in enumerate(classes)]


def _known(tags: Tags, kept: Array, name: str, request: Request) -> tuple[Array, list[tuple[str, str]]]:
    """The ids of the tokens that count, and what each id stands for."""
    ids, names = tags.ids[kept], tags_of(request.settings) if tags.names is None else tags.names
    if names is None:
        raise ValueError(f"{name} holds numbers, so {request.metric} needs their tags: classes=['O', 'B-PER', ...].")
    if tags.columns not in (0, len(names)):
        raise ValueError(f"preds has {tags.columns} scores on its last axis, for {len(names)} classes. Give one each.")
    if (outside := ids[(ids < 0) | (ids >= len(names))]).size:
        raise ValueError(
            f"{name} holds the id {outside[0]}, but there are {len(names)} classes. List every tag in classes=, and "
            "mark padding in target with ignore_index."
        )
    if tags.is_nan is not None:
        ids[tags.is_nan[kept]] = len(names)
    return ids, parsed([*names, "O"], request.settings["scheme"])


def _spans(ids: Array, tags: list[tuple[str, str]], types: list[str], rows: Array, scheme: str | None) -> Array:
    """The first token, the last token and the type of each entity, as three rows."""

    def has(prefixes: str, ids: Array) -> Array:
        return np.array([prefix in prefixes for prefix, _ in tags])[ids]

    kinds = np.array([types.index(name) for _, name in tags])[ids]
    goes_on = has("BI", ids[:-1]) & has("IEL", ids[1:]) & (kinds[:-1] == kinds[1:]) & (rows[:-1] == rows[1:])
    edges = np.flatnonzero(np.concatenate([[True], ~goes_on, [len(ids) > 0]]))
    first, last = edges[:-1], edges[1:] - 1
    _, openers, closers = SCHEMES[scheme]
    return np.stack([first, last, kinds[first]])[:, has(openers, ids[first]) & has(closers, ids[last])]


@statistic(TAGS, EntitiesByType)
def entities_by_type(batch: Tagged, request: Request) -> EntitiesByType:
    preds, target, weight = batch
    count, scheme, ignored = len(target.lengths), request.settings["scheme"], request.settings["ignore_index"]
    kept = np.ones(len(target.ids), bool) if target.names is not None or ignored is None else target.ids != ignored
    rows = np.repeat(np.arange(count), target.lengths)[kept]
    sides = _known(preds, kept, "preds", request), _known(target, kept, "target", request)
    types = sorted({name for _, tags in sides for _, name in tags})
    found, wanted = (_spans(ids, tags, types, rows, scheme) for ids, tags in sides)
    wanted_from = np.full((3, len(rows)), -1)
    wanted_from[:, wanted[0]] = wanted
    hits = found[:, (wanted_from[:, found[0]] == found).all(axis=0)]
    weights = np.ones(count) if weight is None else weight
    counts = np.stack([np.bincount(kind, weights[rows[at]], len(types)) for at, _, kind in (hits, found, wanted)], 1)
    nan_rows = 0 if preds.is_nan is None else int((weights[rows[preds.is_nan[kept]]] > 0).sum())
    seen = {name: own for name, own in zip(types, counts.astype(np.float64), strict=True) if own.any()}
    return EntitiesByType(*amount(np.ones(count, bool), weight), nan_rows, seen)


@statistic(TAGS, Entities)
def entities(batch: Tagged, request: Request) -> Entities:
    state: Any = entities_by_type.measure(batch, request)
    return Entities(state.rows, state.weight, state.nan_rows, *sum(state.types.values(), np.zeros(3)).tolist())
