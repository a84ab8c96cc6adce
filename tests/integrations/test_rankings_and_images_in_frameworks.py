"""The retrieval and image metrics over several processes, and with batches that a GPU would hold."""

import numpy as np
import pytest
import ranks
import torch

import hotloop as hl
from hotloop.batches import placement
from hotloop.integrations.distributed import synced


def updated(rows):
    """Every query has rows on each rank, which number its name differently."""
    rng = np.random.default_rng(0)
    scores, gains, names = rng.random(60), rng.integers(3, size=60), rng.choice(list("abcde"), 60)
    preds, target = rng.random((2, 60, 1, 12, 12))
    ranking, ssim = hl.MetricSet([hl.retrieval.NDCG(k=3), hl.retrieval.MAP()]), hl.image.SSIM(data_range=1)
    ranking.update(scores[rows], gains[rows], query=names[rows])
    ssim.update(preds[rows], target[rows])
    return ranking, ssim


def values_of_all_ranks(rank):
    return [synced(metric).compute() for metric in updated(slice(rank, None, 2))]


@pytest.mark.slow
def test_a_query_may_span_ranks(tmp_path):
    first, second = ranks.run([values_of_all_ranks], 2, tmp_path)[values_of_all_ranks]
    assert first == second == [pytest.approx(metric.compute(), rel=1e-12) for metric in updated(slice(None))]


@pytest.mark.triton
def test_a_batch_on_a_gpu_goes_to_the_host_with_a_warning(monkeypatch):
    pytest.importorskip("triton")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    monkeypatch.delenv("HOTLOOP_BACKEND", raising=False)
    monkeypatch.setattr(placement, "kernel_device", lambda *_: device)
    monkeypatch.setattr(placement, "_said", set())
    scores, gains, ids = (torch.tensor(each, device=device) for each in ([0.9, 0.1], [0, 1], [5, 5]))
    with pytest.warns(UserWarning, match="MRR has no GPU kernels"):
        assert hl.retrieval.MRR()(scores, gains, query=ids) == 0.5
    image = torch.rand(1, 1, 11, 11, device=device)
    with pytest.warns(UserWarning, match="SSIM has no GPU kernels"):
        assert hl.image.SSIM(data_range=1)(image, image) == pytest.approx(1)
