"""How much of a prediction is in its references."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, Literal

from hotloop.batches.texts import is_list
from hotloop.extras import require
from hotloop.metrics.base import Value
from hotloop.metrics.options import WithOptions, flag, one_of, option, positive, whole
from hotloop.states.ngrams import bleu_counts, bleu_scorer, chrf_counts, chrf_scorer
from hotloop.states.references import TextSums, exact_matches
from hotloop.states.rouge import rouge_scores
from hotloop.states.state import ratio

MEASURES = "precision", "recall", "f1"
Measure = Literal["precision", "recall", "f1"]


class _OfReferences(WithOptions[Value]):
    """`target` has an entry for each prediction: its reference, or the list of its references."""

    higher_is_better = True

    references: Literal["per_prediction"] | None = option(one_of, None, "per_prediction", default=None)


def _bleu_tokenizer(name: str, value: object) -> str | None:
    return one_of(name, value, *require("sacrebleu", "text").BLEU.TOKENIZERS)


class BLEU(_OfReferences[float]):
    """sacrebleu's corpus BLEU, from 0 to 100, with its options. It takes text that has not been tokenised.

    `target` has an entry for each prediction: its reference, or the list of its references. That is the transpose of
    sacrebleu's layout. `references="per_prediction"` confirms it for a batch that would fit both.

    >>> round(BLEU()(["the cat sat on a mat"], [["the cat sat on the mat", "a cat is on a mat"]]), 2)
    70.71
    """

    _bounds = 0.0, 100.0
    _statistic = bleu_counts

    tokenize: str = option(_bleu_tokenizer, default="13a")
    lowercase: bool = option(flag, default=False)
    max_ngram_order: int = option(whole, 1, 32, default=4)
    smooth_method: str = option(one_of, "exp", "floor", "add-k", "none", default="exp")
    smooth_value: float | None = option(positive, True, default=None)
    effective_order: bool = option(flag, default=False)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["smooth_value"] is not None and settings["smooth_method"] not in ("floor", "add-k"):
            raise ValueError("smooth_value needs smooth_method='floor' or 'add-k'. Pass one, or leave the value out.")
        bleu_scorer(settings)
        return settings

    def _suits(self, state: TextSums) -> bool:
        return state.has_size(2 + 2 * self.max_ngram_order)

    def _formula(self, state: TextSums) -> float:
        if not state.count:
            return math.nan
        (length, wanted, *counts), order = state.sums.tolist(), self.max_ngram_order
        smoothing = self.smooth_method, self.smooth_value, self.effective_order
        # sacrebleu takes only whole lengths, which weights do not give, so the brevity penalty is applied here.
        unpenalised = bleu_scorer(self._settings).compute_bleu(counts[:order], counts[order:], 1, 1, *smoothing, order)
        return min(float(unpenalised.score), 100.0) * math.exp(min(1 - wanted / length, 0)) if length else 0.0


class ChrF(_OfReferences[float]):
    """sacrebleu's corpus chrF, from 0 to 100, with its options. `word_order=2` gives chrF++. `target` is as for BLEU.

    >>> round(ChrF()(["the cat sat"], ["the cat sat down"]), 2)
    66.02
    """

    _bounds = 0.0, 100.0
    _statistic = chrf_counts

    char_order: int = option(whole, 1, 32, default=6)
    word_order: int = option(whole, 0, 32, default=0)
    beta: float = option(positive, default=2.0)
    lowercase: bool = option(flag, default=False)
    whitespace: bool = option(flag, default=False)
    eps_smoothing: bool = option(flag, default=False)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        chrf_scorer(settings)
        return settings

    def _suits(self, state: TextSums) -> bool:
        return state.has_size(3 * (self.char_order + self.word_order))

    def _formula(self, state: TextSums) -> float:
        scorer = chrf_scorer(self._settings)
        return float(scorer._compute_score_from_stats(state.sums.tolist()).score) if state.count else math.nan


def _rouge_types(name: str, value: Any) -> list[str]:
    types = list(value) if is_list(value) else [value]
    if not types or not all(isinstance(each, str) and re.fullmatch("rouge([1-9]|L|Lsum)", each) for each in types):
        raise ValueError(f"{name} must list some of 'rouge1' to 'rouge9', 'rougeL' and 'rougeLsum'; got {value!r}.")
    return list(dict.fromkeys(map(str, types)))


class ROUGE(_OfReferences[dict[str, float]]):
    """The mean over texts of rouge-score's F1, from 0 to 1, for each of `types`. `target` is as for BLEU.

    The best reference counts. `rougeLsum` takes each line for a sentence. Only a to z and digits are read, unless
    `tokenize` is "whitespace" or "char". `measure` may also be "precision" or "recall".

    >>> ROUGE(types=["rouge1", "rougeL"])(["sat the cat down"], ["The cat sat down."])
    {'rouge1': 1.0, 'rougeL': 0.75}
    """

    _bounds = 0.0, 1.0
    _statistic = rouge_scores

    types: Sequence[str] = option(_rouge_types, default=("rouge1", "rouge2", "rougeL", "rougeLsum"))
    measure: Measure = option(one_of, *MEASURES, default="f1")
    use_stemmer: bool = option(flag, default=False)
    tokenize: str | None = option(one_of, None, "ascii", "whitespace", "char", default=None)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["use_stemmer"] and settings["tokenize"] not in (None, "ascii"):
            raise ValueError(f"The stemmer is for English, not tokenize={settings['tokenize']!r}. Leave one out.")
        require("rapidfuzz", "text")
        require("rouge_score", "text")
        return settings | {"types": list(settings["types"])}

    def _suits(self, state: TextSums) -> bool:
        return state.has_size(len(MEASURES) * len(self.types))

    def _formula(self, state: TextSums) -> dict[str, float]:
        if not state.count:
            return dict.fromkeys(self.types, math.nan)
        means = state.sums[MEASURES.index(self.measure) :: len(MEASURES)] / state.count
        return dict(zip(self.types, means.tolist(), strict=True))


class ExactMatch(_OfReferences[float]):
    """The share of predictions that equal one of their references, from 0 to 1. `target` is as for BLEU.

    `squad=True` gives SQuAD's score, from 0 to 100, which ignores case, punctuation, articles and extra spaces.

    >>> answers = ["Paris", "the Nile."], ["Paris", ["Nile", "River Nile"]]
    >>> ExactMatch()(*answers), ExactMatch(squad=True)(*answers)
    (0.5, 100.0)
    """

    _bounds = 0.0, 1.0
    _statistic = exact_matches

    squad: bool = option(flag, default=False)

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings["squad"]:
            vars(self)["_bounds"] = 0.0, 100.0
        return settings

    def _suits(self, state: TextSums) -> bool:
        return state.has_size(1)

    def _formula(self, state: TextSums) -> float:
        return self._bounds[1] * ratio(float(state.sums.sum()), state.count)
