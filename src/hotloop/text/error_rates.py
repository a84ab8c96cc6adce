"""How many edits turn a transcript into its reference."""

from __future__ import annotations

import math
from typing import Any

from hotloop.extras import require
from hotloop.metrics.options import WithOptions
from hotloop.states.edits import Edits, word_edits


class WER(WithOptions[float]):
    """The word error rate, as in jiwer: substitutions, deletions and insertions over the words of all references.

    `update` takes a string or a list of strings on each side. Case and punctuation count.

    >>> WER()(["the cat sat", "hello"], ["the cat sat down", "hello"])
    0.2
    """

    higher_is_better = False
    _bounds = 0.0, math.inf
    _statistic = word_edits

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        require("rapidfuzz", "text")
        return settings

    def _formula(self, state: Edits) -> float:
        return state.edits / (state.length or 1) if state.rows + state.weight else math.nan
