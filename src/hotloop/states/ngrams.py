"""sacrebleu's counts of n-grams, for BLEU and chrF."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Any

from hotloop.batches.texts import Referenced
from hotloop.extras import require
from hotloop.states.references import REFERENCES, TextSums
from hotloop.states.statistic import Request, statistic

_TEXTS_AT_ONCE = 8  # sacrebleu holds the n-grams of all the references that it is given, which is slow for many


@functools.lru_cache(32)
def _scorer(name: str, **options: Any) -> Any:
    return getattr(require("sacrebleu", "text"), name)(**options)


def bleu_scorer(settings: Mapping[str, Any]) -> Any:
    options = {name: settings[name] for name in ("tokenize", "lowercase", "max_ngram_order")}
    return _scorer("BLEU", force=True, **options)


def chrf_scorer(settings: Mapping[str, Any]) -> Any:
    return _scorer("CHRF", **{name: value for name, value in settings.items() if name != "references"})


def _counted(scorer: Any, batch: Referenced) -> TextSums:
    each = []
    for start in range(0, len(batch.preds), _TEXTS_AT_ONCE):
        rows = slice(start, start + _TEXTS_AT_ONCE)
        # No public method gives the counts of each text, or any counts of chrF. sacrebleu skips the None that fills up.
        each += scorer._extract_corpus_statistics(batch.preds[rows], list(itertools.zip_longest(*batch.target[rows])))
    return TextSums.of(each, batch.weight)


@statistic(REFERENCES, TextSums)
def bleu_counts(batch: Referenced, request: Request) -> TextSums:
    """The lengths of the prediction and of its closest reference; each order's matches; each order's n-grams."""
    return _counted(bleu_scorer(request.settings), batch)


@statistic(REFERENCES, TextSums)
def chrf_counts(batch: Referenced, request: Request) -> TextSums:
    """For each order: the n-grams of the prediction, those of its best reference, and the matches."""
    return _counted(chrf_scorer(request.settings), batch)
