"""How many of the entities in tagged sequences are found whole."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from hotloop.metrics.class_names import class_names
from hotloop.metrics.options import WithOptions, average_of, one_of, option, whole
from hotloop.states.entities import SCHEMES, Entities, EntitiesByType, entities, entities_by_type, parsed, tags_of
from hotloop.states.statistic import Request
from hotloop.text.overlaps import MEASURES, Measure


def _ignored_id(name: str, value: object) -> int | None:
    return None if value is None else whole(name, value, -(2**63), 2**63 - 1)


class EntityF1(WithOptions[Any]):
    """seqeval's F1 of whole entities, from 0 to 1. `measure` may also be "precision" or "recall".

    `update` takes lists of sequences of tags. With `classes`, a list of the tags or a model's `id2label`, it also takes
    ids of (sequences, tokens), and as `preds` scores of (sequences, tokens, classes). Tokens whose target is
    `ignore_index` are left out. A `scheme` is seqeval's strict mode, in which an entity with a wrong prefix is none.
    `average=None` gives a dict by type. If `ignore_index` is a place in `classes`, any name may stand there but "O".

    >>> EntityF1()([["B-PER", "I-PER", "O", "B-LOC"]], [["B-PER", "I-PER", "O", "B-ORG"]])
    0.5
    >>> EntityF1(classes=["O", "B-PER", "I-PER"], average=None)([[1, 0, 2, 0]], [[1, -100, 2, 0]])
    {'PER': 1.0}
    """

    higher_is_better = True
    _bounds = 0.0, 1.0

    classes: Sequence[str] | Mapping[int, str] | None = option(class_names, default=None)
    ignore_index: int | None = option(_ignored_id, default=-100)
    average: Literal["micro", "macro", "weighted", "none"] | None = option(
        average_of, "micro", "macro", "weighted", default="micro"
    )
    measure: Measure = option(one_of, *MEASURES, default="f1")
    scheme: Literal["IOB2", "IOE2", "IOBES", "BILOU"] | None = option(one_of, *SCHEMES, default=None)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if dict(enumerate(settings["classes"] or ())).get(settings["ignore_index"]) == "O":
            raise ValueError(
                f"ignore_index={settings['ignore_index']} is the tag 'O'. Leaving out its tokens would forgive every "
                "false entity on them. Give padding a target of -100, which is the default ignore_index."
            )
        parsed(tags_of(settings) or (), settings["scheme"])
        return settings

    def _request(self) -> Request:
        return self._ask(entities if self.average == "micro" else entities_by_type)

    def _score(self, hits: float, predicted: float, support: float) -> float:
        tries = {"precision": predicted, "recall": support, "f1": (predicted + support) / 2}[self.measure]
        return float(hits / tries) if tries else 0.0

    def _formula(self, state: Entities | EntitiesByType) -> Any:
        has_data = state.rows + state.weight > 0
        if isinstance(state, Entities):
            return self._score(state.hits, state.predicted, state.support) if has_data else math.nan
        scores = {name: self._score(*state.types[name]) for name in sorted(state.types)}
        if self.average is None:  # with `classes`, the keys are the same for every batch
            listed = {name for prefix, name in parsed(tags_of(self._settings) or (), self.scheme) if prefix != "O"}
            return {name: scores.get(name, math.nan) for name in sorted({*listed, *scores})}
        weights = [state.types[name][2] if self.average == "weighted" else 1 for name in scores]
        if not sum(weights):
            return 0.0 if has_data and self.average == "weighted" else math.nan
        return float(np.average(list(scores.values()), weights=weights))
