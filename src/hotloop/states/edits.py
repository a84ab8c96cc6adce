"""Edit distances between pairs of texts."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hotloop.batches.rows import amount, weighted
from hotloop.batches.texts import Texts, read_texts
from hotloop.extras import require
from hotloop.states.state import State
from hotloop.states.statistic import Input, Request, statistic

TEXTS = Input(read_texts)


@dataclass
class Edits(State):
    rows: int = 0
    weight: float = 0.0
    edits: float = 0.0
    length: float = 0.0  # of the references

    def is_possible(self) -> bool:
        return super().is_possible() and bool(self.rows or self.weight or not self.edits + self.length)


def _words(text: str) -> list[str]:
    """As in jiwer, a lone tab or newline parts no words. No printable text has white space other than spaces."""
    if text.isprintable() or not text.strip():
        return text.split()
    return re.sub(r"\s\s+", " ", text).strip().split(" ")


def _edits(texts: Texts, units: Callable[[str], Sequence[str]]) -> Edits:
    distance = require("rapidfuzz.distance.Levenshtein", "text").distance
    pairs = zip(map(units, texts.preds), map(units, texts.target), strict=True)
    each = np.array([(distance(heard, said), len(said)) for heard, said in pairs])
    edits, length = (float(weighted(column, texts.weight).sum()) for column in each.T)
    return Edits(*amount(np.ones(len(each), bool), texts.weight), edits=edits, length=length)


@statistic(TEXTS, Edits)
def word_edits(texts: Texts, request: Request) -> Edits:
    return _edits(texts, _words)


@statistic(TEXTS, Edits)
def character_edits(texts: Texts, request: Request) -> Edits:
    return _edits(texts, str.strip)
