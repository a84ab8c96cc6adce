"""How many edits turn a transcript into its reference."""

from __future__ import annotations

import math
from typing import Any

from hotloop.extras import require
from hotloop.metrics.options import WithOptions
from hotloop.states.edits import Edits, character_edits, word_edits


class _ErrorRate(WithOptions[float]):
    higher_is_better = False
    _bounds = 0.0, math.inf

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        require("rapidfuzz", "text")
        return settings

    def _formula(self, state: Edits) -> float:
        return state.edits / (state.length or 1) if state.rows + state.weight else math.nan


class WER(_ErrorRate):
    """The word error rate, as in jiwer: substitutions, deletions and insertions over the words of all references.

    `update` takes a string or a list of strings on each side. Case and punctuation count.

    >>> WER()(["the cat sat", "hello"], ["the cat sat down", "hello"])
    0.2
    """

    _statistic = word_edits


class CER(_ErrorRate):
    """The character error rate, as in jiwer. Spaces count, except at the ends of a text.

    >>> CER()("a cut", "a cat")
    0.2
    """

    _statistic = character_edits
