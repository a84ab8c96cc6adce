"""BLEU, chrF, ROUGE and exact match, against sacrebleu, rouge-score and torchmetrics' SQuAD score."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from texts_and_boxes import sentences, streamed

import hotloop as hl
from hotloop.text import BLEU, ROUGE, ChrF, ExactMatch

sacrebleu = pytest.importorskip("sacrebleu")
rouge_scorer = pytest.importorskip("rouge_score.rouge_scorer")

KINDS = [BLEU, ChrF, ROUGE, ExactMatch]
SURE = {"references": "per_prediction"}


def corpus(seed, longest=14):
    rng = np.random.default_rng(seed)
    preds = sentences(rng, rng.integers(1, 25), longest)
    target = [sentences(rng, rng.integers(1, 2 + seed % 3), longest) for _ in preds]
    for text, references in zip(preds, target, strict=True):
        if rng.random() < 0.4:
            references[-1] = text + " the" * rng.integers(2)
    return rng, preds, target


def by_sacrebleu(scorer, preds, target):
    return pytest.approx(scorer.corpus_score(preds, list(itertools.zip_longest(*target))).score, 1e-12)


BLEU_OPTIONS = [{}, {"lowercase": True, "tokenize": "intl"}, {"max_ngram_order": 2, "tokenize": "char"}]
BLEU_OPTIONS += [{"smooth_method": "add-k", "smooth_value": 2}, {"smooth_method": "floor", "effective_order": True}]
BLEU_OPTIONS += [{"smooth_method": "none", "tokenize": "none"}, {"tokenize": "zh"}]
CHRF_OPTIONS = [{}, {"word_order": 2}, {"beta": 1, "lowercase": True}, {"char_order": 3, "whitespace": True}]
CHRF_OPTIONS += [{"eps_smoothing": True}]


@pytest.mark.parametrize("seed", range(42))
def test_bleu_equals_sacrebleu_over_any_split_and_merge(seed):
    (rng, preds, target), options = corpus(seed, 4 + seed % 2 * 10), BLEU_OPTIONS[seed % 7]
    value = streamed(partial(BLEU, **options, **SURE), rng, preds, target)
    assert value == by_sacrebleu(sacrebleu.BLEU(**options), preds, target)


@pytest.mark.parametrize("seed", range(30))
def test_chrf_equals_sacrebleu_over_any_split_and_merge(seed):
    (rng, preds, target), options = corpus(seed, 3 + seed % 2 * 10), CHRF_OPTIONS[seed % 5]
    value = streamed(partial(ChrF, **options, **SURE), rng, preds, target)
    assert value == by_sacrebleu(sacrebleu.CHRF(**options), preds, target)


def test_the_private_methods_of_sacrebleu_still_give_what_is_stored():
    texts = ["a b c"], [["a b d e"], [None]]
    assert sacrebleu.BLEU(max_ngram_order=2)._extract_corpus_statistics(*texts) == [[3, 4, 2, 1, 3, 2]]
    chrf = sacrebleu.CHRF(char_order=1, word_order=1, beta=1)
    assert chrf._extract_corpus_statistics(*texts) == [[3, 4, 2, 3, 4, 2]]
    assert chrf._compute_score_from_stats([3.0, 4.0, 2.0] * 2).score == pytest.approx(400 / 7)


@pytest.mark.parametrize("seed", range(36))
def test_rouge_equals_the_mean_of_rouge_score_over_any_split_and_merge(seed):
    rng, preds, target = corpus(seed)
    types, part, stems = ["rouge1", "rouge2", "rouge3", "rougeL", "rougeLsum"], rng.integers(3), bool(seed % 2)
    measure = ["precision", "recall", "f1"][part]
    make = partial(ROUGE, types=types, measure=measure, use_stemmer=stems, tokenize="ascii", **SURE)
    each = list(map(rouge_scorer.RougeScorer(types, stems).score_multi, target, preds))
    truth = {name: np.mean([scores[name][part] for scores in each]) for name in types}
    assert streamed(make, rng, preds, target) == pytest.approx(truth, 1e-12)


def test_rouge_says_once_that_it_drops_other_scripts_and_can_keep_them(recwarn):
    assert ROUGE(types="rouge1", tokenize="whitespace")("Кот спит", "кот ест") == {"rouge1": 0.5}
    assert ROUGE(types="rougeLsum", tokenize="char")("猫が\n寝る", "寝る\n猫だ") == {"rougeLsum": 0.75}
    assert ROUGE(tokenize="ascii")("кот", "кот")["rouge1"] == 0 < ROUGE()("café", "café")["rouge1"]
    assert not recwarn
    metric = ROUGE()
    assert metric("кот", "кот") == metric("кот", "кот")
    (warning,) = recwarn
    assert "tokenize='whitespace'" in str(warning.message)


@pytest.mark.parametrize("seed", range(15))
def test_exact_match_equals_the_squad_score_and_plain_equality(seed):
    squad = pytest.importorskip("torchmetrics.functional.text").squad
    rng, preds, target = corpus(seed, 4)
    answers = [{"id": str(id), "prediction_text": text} for id, text in enumerate(preds)]
    questions = [{"id": str(id), "answers": {"text": references}} for id, references in enumerate(target)]
    as_squad = round(squad(answers, questions)["exact_match"].item() * len(preds) / 100)
    plain = sum(references.count(text) > 0 for text, references in zip(preds, target, strict=True))
    for options, hits, scale in ({"squad": True}, as_squad, 100), ({}, plain, 1):
        truth = scale * hits / len(preds)
        assert streamed(partial(ExactMatch, **options, **SURE), rng, preds, target) == pytest.approx(truth, 1e-12)
        assert ExactMatch(**options).clone()._bounds == (0, scale)


@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_counts_a_text_that_many_times_and_may_be_a_fraction(kind):
    preds = ["the cat sat on it", "a b c d e f", "x", "it is so"]
    target, weight = ["the cat sat on it", "a b c d x f g h", "y z", "it is"], np.array([2, 3, 0, 1])
    repeated = kind()(np.repeat(preds, weight), np.repeat(target, weight))
    assert kind()(preds, target, weight=weight) == pytest.approx(repeated)
    assert kind()(preds, target, weight=weight / 7) == pytest.approx(repeated)


@pytest.mark.parametrize("kind", KINDS)
def test_the_forms_of_references_agree_and_nothing_gives_nan(kind):
    text, one, two = "a b c d e", "a b c d f", "b c d e"
    assert kind()(text, one) == kind()([text], [one]) == kind()((text,), [[one]])
    assert kind()(text, [one, two]) == kind()([text], [(one, two)]) == kind()([text], np.array([[one, two]]))
    for metric in kind(), kind():
        metric.update([], [])
        metric.update("a", "a", weight=0)
        assert all(map(math.isnan, metric.compute_flat().values()))


PREDS = ["the cat sat on the mat", "it is raining in town today", "we like green tea"]
TARGET = [[text, f"so {text}", f"{text} now"] for text in PREDS]


@pytest.mark.parametrize("kind", KINDS)
def test_sacrebleus_layout_is_refused_even_where_it_has_the_right_shape(kind):
    for count in 1, 2, 3:
        with pytest.raises(ValueError, match=r"list\(zip\(\*target\)\)"):
            kind().update(PREDS, list(zip(*TARGET, strict=True))[:count])


def test_a_square_of_references_warns_once_unless_the_layout_is_known(recwarn):
    sure, taught = BLEU(**SURE), BLEU()
    taught.update(PREDS[:2], TARGET[:2])
    assert sure(PREDS, TARGET) == taught(PREDS, TARGET) == pytest.approx(100)
    assert not recwarn
    both = hl.MetricSet([BLEU(), ChrF()])
    assert both(PREDS, TARGET) == both(PREDS, TARGET) == pytest.approx({"BLEU": 100, "ChrF": 100})
    (warning,) = recwarn
    assert "references='per_prediction'" in str(warning.message)
    assert warning.filename == __file__
    with pytest.raises(ValueError, match="look transposed"):
        both(PREDS, list(zip(*TARGET, strict=True)))


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        (["a"], ["a", "b"], "1 texts and target has 2"),
        (["a"], [[]], "no reference"),
        (["a"], [["a", math.nan]], "holds nan.*give None"),
        (["a"], [[None]], "no reference"),
        (["a"], [{"text": ["a"]}], "must be a string"),
        ([["a", "b"]], [[["a", "b"]]], "join lists of words"),
        (["a"], np.array([[1, 2]]), "Decode token ids"),
    ],
)
def test_bad_input_is_explained_and_adds_nothing(preds, target, message):
    metrics = hl.MetricSet([kind() for kind in KINDS])
    before = metrics.state_dict()
    with pytest.raises((ValueError, TypeError), match=message):
        metrics.update(preds, target)
    assert metrics.state_dict() == before


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (BLEU, {"tokenize": "moses"}, "'13a'"),
        (BLEU, {"smooth_value": 1}, "add-k"),
        (ROUGE, {"types": ["rougeW"]}, "rougeLsum"),
        (ROUGE, {"use_stemmer": True, "tokenize": "char"}, "English"),
    ],
)
def test_bad_options_are_explained(kind, options, message):
    with pytest.raises(ValueError, match=message):
        kind(**options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_with_too_many_sums_is_refused(kind):
    metric = kind()
    metric.update("a", "a")
    stored = metric.state_dict()
    stored["state"]["sums"].append(1.0)
    with pytest.raises(ValueError, match="damaged"):
        metric.load_state_dict(stored)


def test_none_fills_up_a_short_list_of_references_as_in_sacrebleu():
    preds, sets = ["a b c", "e f g h i", "j k"], [["a b c d e f g", "e f g h i", None], [None, "f", "j k"]]
    for ours, theirs in (BLEU, sacrebleu.BLEU), (ChrF, sacrebleu.CHRF):
        assert ours()(preds, list(zip(*sets, strict=True))) == pytest.approx(theirs().corpus_score(preds, sets).score)
