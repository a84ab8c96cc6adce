"""Metrics of ranked lists, for search and recommendation."""

from hotloop.retrieval.metrics import MAP, MRR, NDCG, HitRate, Precision, Recall

__all__ = ["MAP", "MRR", "NDCG", "HitRate", "Precision", "Recall"]
