"""The retrieval metrics against trec_eval, scikit-learn, and the mean over every order of tied scores."""

import itertools
import math
import pickle

import ml_dtypes
import numpy as np
import pytest
import pytrec_eval
import torch
from fences import fenced
from sklearn.metrics import ndcg_score

import hotloop as hl
from hotloop.retrieval import MAP, MRR, NDCG, HitRate, Precision, Recall

pytestmark = pytest.mark.usefixtures("route")

KINDS = NDCG, Precision, Recall, HitRate, MRR, MAP


def close(expected):
    return pytest.approx(expected, rel=1e-11, abs=1e-14)


def every_metric(ks, min_relevance=None, **options):
    own = dict.fromkeys(KINDS, options | {"min_relevance": min_relevance}) | {NDCG: options}
    return hl.MetricSet({f"{kind.__name__}@{k}": kind(k=k, **own[kind]) for kind in KINDS for k in ks})


def by_trec_eval(queries, ks, min_relevance=1, weights=None):
    """`queries` has the scores and the relevance of each. Its scores are float32, and it breaks ties by name."""
    judged = {str(q): {str(i): int(gain) for i, gain in enumerate(gains)} for q, (_, gains) in enumerate(queries)}
    run = {
        str(q): {str(i): float(score) for i, score in enumerate(scores) if score > -math.inf}
        for q, (scores, _) in enumerate(queries)
    }
    cut = {"NDCG": "ndcg_cut", "Precision": "P", "Recall": "recall", "HitRate": "success", "MAP": "map_cut"}
    whole = {"NDCG": "ndcg", "Precision": "set_P", "Recall": "set_recall", "MAP": "map", "MRR": "recip_rank"}
    depths = ",".join(str(k) for k in ks if k)
    asked = {f"{name}.{depths}" for name in cut.values()} | set(whole.values())
    found = pytrec_eval.RelevanceEvaluator(judged, asked, relevance_level=min_relevance).evaluate(run)

    def value(own, name, k):
        if name == "MRR":
            return own["recip_rank"] * (not k or own["recip_rank"] >= 1 / k)
        return own[f"{cut[name]}_{k}"] if k else own["recip_rank"] > 0 if name == "HitRate" else own[whole[name]]

    return {
        f"{name}@{k}": np.average([value(found[q], name, k) for q in judged], weights=weights)
        for name in (kind.__name__ for kind in KINDS)
        for k in ks
    }


def of_one_order(gains, k, least):
    """The definitions, for a list from the top."""
    ranks = [rank for rank, gain in enumerate(gains[:k], 1) if gain >= least]
    relevant = sum(gain >= least for gain in gains) or 1
    gained, best = (sum(g / math.log2(i + 2) for i, g in enumerate(each[:k])) for each in (gains, sorted(gains)[::-1]))
    precisions = sum(hits / rank for hits, rank in enumerate(ranks, 1))
    first = 1 / ranks[0] if ranks else 0
    hits = len(ranks)
    return [gained / (best or 1), hits / (k or len(gains)), hits / relevant, hits > 0, first, precisions / relevant]


def untied(rng, size, grades=4):
    gains = rng.integers(grades, size=size) * (rng.random(size) < rng.choice([0.02, 0.3, 1]))
    return rng.permutation(size) - size * rng.integers(3) / 2, gains


@pytest.mark.parametrize("seed", range(8))
def test_flat_rows_equal_trec_eval_however_they_are_ordered_split_and_merged(seed):
    rng = np.random.default_rng(seed)
    queries = [untied(rng, rng.choice([1, 3, 20, 70, 500]), rng.choice([2, 4, 50])) for _ in range(25)]
    for scores, _ in queries:
        scores[1:][rng.random(len(scores) - 1) < 0.1] = -math.inf
    ks, least = [1, 3, 10, 100, None][: 2 + seed % 4], 1 + seed % 3
    weights = rng.random(25) if seed % 3 == 1 else None
    sizes = [len(scores) for scores, _ in queries]
    ids = rng.integers(-(2**63), 2**63, 25)
    columns = [*map(np.concatenate, zip(*queries, strict=True)), np.repeat(ids.astype(str) if seed % 2 else ids, sizes)]
    order = rng.permutation(sum(sizes)) if seed > 1 else np.arange(sum(sizes))
    parts = [every_metric(ks, least) for _ in range(3)]
    for rows in np.split(order, np.sort(rng.integers(len(order), size=6))):
        scores, gains, query = (column[rows] for column in columns)
        scores = scores.astype(np.float32) if seed in (2, 3) or rng.random() < 0.5 else scores
        weight = None if weights is None else np.repeat(weights, sizes)[rows]
        part = parts[rng.integers(3)]
        part.update(scores, gains, query=query, weight=weight)
        part.compute()  # what this notes down must not outlive the next batch
    whole = parts[0].merge(pickle.loads(pickle.dumps(parts[1]))).merge(parts[2])
    assert whole.compute() == close(by_trec_eval(queries, ks, least, weights))


@pytest.mark.parametrize(
    ("candidates", "ks"), [(2, [1, 5]), (31, [3]), (32, [10]), (100, [10, 11]), (900, [100]), (900, [300, None])]
)
def test_a_padded_matrix_equals_trec_eval(candidates, ks):
    rng = np.random.default_rng(candidates)
    queries = [untied(rng, rng.integers(candidates // 2, candidates + 1), rng.choice([2, 4, 500])) for _ in range(20)]
    scores, gains = rng.choice([1e9, math.nan], (21, candidates)), np.full((21, candidates), -100)
    for row, (own_scores, own_gains) in enumerate(queries):  # the last row is all padding
        places = rng.permutation(candidates)[: len(own_scores)]
        scores[row, places], gains[row, places] = own_scores, own_gains
    for weights in None, rng.random(21):
        expected = by_trec_eval(queries, ks, weights=None if weights is None else weights[:20])
        first, second = every_metric(ks, ignore_index=-100), every_metric(ks, ignore_index=-100)
        for metric, rows in (first, slice(7)), (second, slice(7, None)):
            metric.update(scores[rows], gains[rows], weight=None if weights is None else weights[rows])
        assert first.merge(second).compute() == close(expected)
        assert second(scores, gains, weight=weights, query=np.arange(21)) == close(expected)


@pytest.mark.parametrize("candidates", [1024, 1025, 4096, 9000])
def test_a_few_relevant_items_in_a_whole_catalogue(candidates):
    rng = np.random.default_rng(candidates)
    ramp = np.arange(candidates) * 1.0
    scores = np.array([ramp, -ramp, *(rng.permutation(ramp) for _ in range(3))])
    gains = rng.integers(1, 4, scores.shape) * (rng.random(scores.shape) < [[0.002], [0.002], [0.002], [0.02], [0.2]])
    gains[scores > scores.max(axis=1, keepdims=True) - 20] = rng.integers(2, size=100)
    scores[2, : candidates * 3 // 4] = -math.inf
    for ks in [1, 10], [500], [3, None]:
        assert every_metric(ks, 2)(scores, gains) == close(by_trec_eval(list(zip(scores, gains, strict=True)), ks, 2))
    tied = np.floor(scores / 7)[[0, 1, 3, 4]]
    assert NDCG(k=10)(tied, gains[[0, 1, 3, 4]]) == close(ndcg_score(gains[[0, 1, 3, 4]], tied, k=10))


@pytest.mark.parametrize("seed", range(4))
def test_ties_give_the_mean_over_all_their_orders(seed):
    rng = np.random.default_rng(seed)
    ks, least = [1, 2, 3, 5, 9, None], (0.5, 2)[seed % 2]
    metrics = every_metric(ks, least)
    for _ in range(12):
        size = rng.integers(1, 7)
        scores, gains = -rng.integers(rng.integers(1, 4), size=size), rng.choice([0, 0, 0.5, 2, 3], size)
        ties = [gains[scores == score] for score in np.unique(scores)[::-1]]
        orders = [sum(order, ()) for order in itertools.product(*map(itertools.permutations, ties))]
        expected = np.transpose([np.mean([of_one_order(order, k, least) for order in orders], axis=0) for k in ks])
        assert list(metrics([scores * 1.0], [gains]).values()) == close(list(expected.ravel()))


@pytest.mark.parametrize("levels", [1, 3, 40])
@pytest.mark.parametrize(("candidates", "k"), [(50, 5), (300, 10), (300, None), (700, 150)])
def test_ndcg_equals_scikit_learn_on_ties_and_any_gain(levels, candidates, k):
    rng = np.random.default_rng(levels)
    scores = rng.integers(levels, size=(12, candidates)) - 20.0
    gains, weight = (
        rng.random(scores.shape) * (rng.random(scores.shape) < np.linspace(0, 1, 12)[:, None]),
        np.arange(12),
    )
    assert NDCG(k=k)(scores, gains, weight=weight + 1) == close(
        ndcg_score(gains, scores, k=k, sample_weight=weight + 1)
    )


@pytest.mark.parametrize("relevant", [1, 200])
def test_a_constant_model_scores_at_chance(relevant):
    size, k = 5000, 10
    values = every_metric([k, None])(np.zeros((1, size)), [np.arange(size) < relevant])
    harmonic = sum(1 / rank for rank in range(1, size + 1))
    none_among = [math.comb(size - relevant, n) / math.comb(size, n) for n in range(k + 1)]
    assert values["Precision@10"] == close(relevant / size)
    assert values["Recall@10"] == close(k / size)
    assert values["HitRate@10"] == close(1 - none_among[k])
    assert values["MRR@10"] == close(sum((none_among[n] - none_among[n + 1]) / (n + 1) for n in range(k)))
    assert values["MAP@None"] == close(((relevant - 1) * size + (size - relevant) * harmonic) / size / (size - 1))


def test_a_perfect_ranking_of_negative_scores_is_exactly_1():
    values = every_metric([3])([[-1.0, -2.0, -3.0, -4.0]], [[3, 2, 2, 0]])
    assert set(values.values()) == {1.0}


@pytest.mark.parametrize("query", [None, 7])
def test_nan_and_minus_infinity_are_never_hits_but_still_count_as_relevant(query):
    metrics = every_metric([4, None])
    with pytest.warns(RuntimeWarning, match="1 row of preds held NaN"):
        values = metrics([[math.nan, -math.inf, math.inf, -1e308]], [[1, 1, 0, 1]], query=query)
    best = 1 + 1 / math.log2(3) + 0.5
    at_4 = [1 / math.log2(3) / best, 1 / 4, 1 / 3, 1, 1 / 2, 1 / 6]
    assert list(values.values())[::2] == close(at_4)
    assert values["Precision@None"] == close(1 / 3)  # a NaN is a miss, and a mask shortens the list
    assert set(metrics([[-math.inf] * 40], [[1] * 40], query=query).values()) == {0.0}


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.uint8, np.int64])
def test_any_dtype_and_strides_are_read_in_place(dtype):
    rng = np.random.default_rng(0)
    for size in 1, 7, 33, 70:
        scores, gains = rng.integers(30, size=(5, size)), rng.integers(3, size=(5, size))
        expected = every_metric([2, None])(scores * 1.0, gains, query=range(5))
        for at_end, turn in itertools.product([True, False], [False, True]):
            pair = [fenced((each.T if turn else each).astype(dtype), at_end) for each in (scores, gains)]
            pair = [each.T[::-1] if turn else each for each in pair]
            assert every_metric([2, None])(*pair, query=range(5)) == close(expected)
            if size > 1:
                assert every_metric([2, None])(*pair) == close(expected)


def test_kept_rows_lose_no_digits():
    assert MRR()(np.array([1, 1 + 1e-15]), [0, 1], query=0) == MRR()([2**40, 2**40 + 1], [0, 1], query=0) == 1
    assert Recall(k=1)([2.0, 1.0], [256, 1e-300], query=0) == 0.5
    assert Recall(k=1, min_relevance=256)([2.0, 1.0], [256, 1], query=0) == 1
    assert MRR()([1.0, 2.0], [1, 1], query=np.array([2**64 - 1, 2**64 - 2], np.uint64)) == 1


def test_the_threads_change_no_bit():
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(150, 60, generator=generator, requires_grad=True).bfloat16()
    gains, ids = torch.randint(3, (150, 60), generator=generator), torch.randint(99, (150, 60), generator=generator)
    values = []
    for threads in 1, 3:
        hl.set_num_threads(threads)
        values.append([every_metric([5])(scores, gains, query=query) for query in (None, ids)])
    assert values[0] == values[1]
    assert values[0][0]["NDCG@5"] == close(ndcg_score(gains, scores.detach().double(), k=5))


@pytest.mark.parametrize("levels", [2, 90, 5000])
@pytest.mark.parametrize("share", [0.02, 0.1, 1])
def test_long_lists_place_the_candidates_without_gain_between_and_within_ties(levels, share):
    rng = np.random.default_rng(levels)
    scores = rng.integers(levels, size=(4, 2003)) - levels / 2
    gains = rng.integers(1, 4, scores.shape) * (rng.random(scores.shape) < share)
    for k in 400, None:
        assert NDCG(k=k)(scores, gains) == close(ndcg_score(gains, scores, k=k))
