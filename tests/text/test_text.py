"""The word and character error rates, against jiwer."""

import math
import sys

import numpy as np
import pytest
from texts_and_boxes import streamed

import hotloop as hl

jiwer = pytest.importorskip("jiwer")

WORDS = ["a", "A", "the", "cat", "cat,", "é", "猫", "\t", "\n", " ", "", "\xa0", "a\tb"]


def sentences(rng, count):
    return [" ".join(rng.choice(WORDS, rng.integers(0, 9))) for _ in range(count)]


@pytest.mark.parametrize(("kind", "reference"), [(hl.text.WER, jiwer.wer), (hl.text.CER, jiwer.cer)])
@pytest.mark.parametrize("seed", range(30))
def test_it_equals_jiwer_over_any_split_and_merge(seed, kind, reference):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 12))
    heard, said = sentences(rng, count), sentences(rng, count)
    assert streamed(kind, rng, heard, said) == reference(said, heard)


def test_a_weight_counts_a_pair_that_many_times():
    heard, said, weight = ["a b", "c", "x"], ["a c d", "c", "y z"], [2, 3, 0]
    repeated = (np.repeat(side, weight).tolist() for side in (said, heard))
    assert hl.text.WER()(heard, said, weight=weight) == jiwer.wer(*repeated)


def test_single_strings_arrays_and_empty_texts():
    for heard, said in ("a b", "a c d"), ("a b", ""), ("", ""), ("", "a"):
        assert hl.text.WER()(heard, said) == hl.text.WER()(np.array([heard]), (said,)) == jiwer.wer(said, heard)
        assert hl.text.CER()(heard, said) == jiwer.cer(said, heard)
    assert math.isnan(hl.text.WER()([], []))


@pytest.mark.parametrize(
    ("heard", "said", "more", "message"),
    [
        (["a", "b"], ["a"], {}, "2 texts and target has 1"),
        ([["a", "b"]], ["a b"], {}, "join lists of words"),
        (np.array([[1, 2]]), ["a"], {}, "Decode token ids"),
        (["a"], [None], {}, "target must be a string"),
        (b"a", "a", {}, "must be a string"),
        ({"a", "b"}, ["a", "b"], {}, "must be a string"),
        (["a"], None, {}, "takes a target"),
        (["a"], ["a"], {"weight": [1, 2]}, "one weight for each text"),
        (["a"], ["a"], {"weight": [-1]}, "weight holds -1"),
        (["a"], ["a"], {"query": [1]}, "no query="),
    ],
)
def test_bad_input_is_explained_and_adds_nothing(heard, said, more, message):
    metric = hl.text.WER()
    with pytest.raises((ValueError, TypeError), match=message):
        metric.update(heard, said, **more)
    assert metric.state_dict() == hl.text.WER().state_dict()


def test_without_the_extra_it_is_named_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidfuzz", None)
    with pytest.raises(ImportError, match=r"\[text\]"):
        hl.text.WER()
