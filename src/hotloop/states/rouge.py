"""The ROUGE scores of each text, added up."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

from hotloop.batches.texts import Referenced
from hotloop.caller import warn
from hotloop.extras import require
from hotloop.states.references import REFERENCES, TextSums
from hotloop.states.statistic import Request, statistic

Score = tuple[float, float, float]  # precision, recall and F1


@functools.cache
def _stemmer() -> Any:
    """rouge-score's, with a memory: stemming a word takes longer than all the rest."""
    return SimpleNamespace(stem=functools.lru_cache(2**16)(require("nltk.stem.porter", "text").PorterStemmer().stem))


def _tokenizer(tokenize: str | None, use_stemmer: bool) -> Callable[[str], list[str]]:
    if tokenize == "whitespace":
        return lambda text: text.lower().split()
    if tokenize == "char":
        return lambda text: list("".join(text.lower().split()))
    stemmer = _stemmer() if use_stemmer else None
    return functools.partial(require("rouge_score.tokenize", "text").tokenize, stemmer=stemmer)


def _score(hits: int, predicted: int, wanted: int) -> Score:
    if not hits:
        return 0.0, 0.0, 0.0
    precision, recall = hits / predicted, hits / wanted
    return precision, recall, 2 * precision * recall / (precision + recall)  # rouge-score's rounding breaks the ties


def _of_ngrams(said: list[str], right: list[str], n: int) -> Score:
    ours, theirs = (Counter(zip(*(words[at:] for at in range(n)), strict=False)) for words in (said, right))
    hits = sum(min(ours[ngram], theirs[ngram]) for ngram in ours.keys() & theirs.keys())
    return _score(hits, len(said) - n + 1, len(right) - n + 1)


def _warn_of_lost_letters(batch: Referenced, request: Request) -> None:
    if "letters" in request.warned:
        return
    for text in (text for references in batch.target for text in references if not text.isascii()):
        letters = "".join(filter(str.isalpha, text))
        if 2 * len(letters.encode("ascii", "ignore")) < len(letters):
            warn(
                f"As in rouge-score, ROUGE reads only a to z and digits, and so loses most of {text!r:.40}. Pass "
                "tokenize='whitespace' or 'char' to keep every letter, or tokenize='ascii' to go on like this.",
                UserWarning,
            )
            request.warned.add("letters")
            return


@statistic(REFERENCES, TextSums)
def rouge_scores(batch: Referenced, request: Request) -> TextSums:
    """A `Score` for each type, against the reference that gives that type its best F1."""
    settings = request.settings
    if settings["tokenize"] is None:
        _warn_of_lost_letters(batch, request)
    tokens_of = _tokenizer(settings["tokenize"], settings["use_stemmer"])
    common = require("rapidfuzz.distance.LCSseq", "text").similarity

    def score(kind: str, text: str, said: list[str], reference: str, right: list[str]) -> Score:
        if kind[-1].isdigit():
            return _of_ngrams(said, right, int(kind[-1]))
        if kind == "rougeL" or "\n" not in text + reference:
            return _score(common(said, right), len(said), len(right))
        # Over several lines it matters which of the longest subsequences is taken, so rouge-score must choose.
        scorer = require("rouge_score.rouge_scorer", "text").RougeScorer
        by_lines: Score = scorer([kind], tokenizer=SimpleNamespace(tokenize=tokens_of)).score(reference, text)[kind]
        return by_lines

    each = []
    for text, references in zip(batch.preds, batch.target, strict=True):
        said, rights = tokens_of(text), [(reference, tokens_of(reference)) for reference in references]
        scores = ([score(kind, text, said, *right) for right in rights] for kind in settings["types"])
        each.append([part for own in scores for part in max(own, key=itemgetter(2))])
    return TextSums.of(each, batch.weight)
