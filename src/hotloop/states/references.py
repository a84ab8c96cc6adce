"""What the statistics of a prediction and its references share, and the simplest of them: exact matches."""

from __future__ import annotations

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.batches.rows import amount
from hotloop.batches.texts import TRANSPOSE, Referenced, read_referenced
from hotloop.caller import warn
from hotloop.states.state import State, table
from hotloop.states.statistic import Input, Request, statistic

_ARTICLES = re.compile(r"\b(a|an|the)\b")
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass
class TextSums(State):
    rows: int = 0
    weight: float = 0.0
    sums: Array = table()  # as many as the statistic has for one text

    @classmethod
    def of(cls, each: Any, weight: Array | None) -> TextSums:
        """`each` has a row of numbers for each text."""
        rows = np.array(each, np.float64)
        return cls(*amount(np.ones(len(rows), bool), weight), rows.sum(axis=0) if weight is None else weight @ rows)

    @property
    def count(self) -> float:
        return self.rows + self.weight

    def has_size(self, size: int) -> bool:
        return len(self.sums) == size or not (len(self.sums) or self.count)


class _References(Input):
    def measure(self, batch: Referenced, requests: Sequence[Request]) -> list[State]:
        if unsure := [each for each in requests if not each.settings["references"] and "layout" not in each.warned]:
            _doubt_the_layout(batch, unsure)
        return super().measure(batch, requests)


REFERENCES = _References(read_referenced)


def _doubt_the_layout(batch: Referenced, requests: list[Request]) -> None:
    """N lists of N references also fit sacrebleu's layout. Several references in any other shape rule that out."""
    count, sizes = len(batch.preds), set(map(len, batch.target))
    if sizes != {count}:
        for request in requests if max(sizes) > 1 else ():
            request.warned.add("layout")
        return
    transposed = [list(each) for each in zip(*batch.target, strict=True)]
    if transposed == batch.target:
        return
    message = (
        f"target has {count} lists of {count} references, and {requests[0].metric} takes each list as those of one "
        f"prediction. If that is right, pass references='per_prediction'. {TRANSPOSE}"
    )
    if _shared_words(batch.preds, transposed) > 1.5 * _shared_words(batch.preds, batch.target) + 2:
        raise ValueError(f"The references look transposed: {message}")
    if not all("square" in request.warned for request in requests):
        warn(message, UserWarning)
        for request in requests:
            request.warned.add("square")


def _shared_words(preds: list[str], target: list[list[str]]) -> int:
    pairs = zip((set(text.split()) for text in preds), target, strict=True)
    return sum(len(words.intersection(text.split())) for words, references in pairs for text in references)


def _as_in_squad(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


@statistic(REFERENCES, TextSums)
def exact_matches(batch: Referenced, request: Request) -> TextSums:
    pairs = zip(batch.preds, batch.target, strict=True)
    if request.settings["squad"]:
        return TextSums.of([[_as_in_squad(text) in map(_as_in_squad, right)] for text, right in pairs], batch.weight)
    return TextSums.of([[text in right] for text, right in pairs], batch.weight)
