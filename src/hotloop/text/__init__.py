"""Metrics of text. All but ExactMatch and EntityF1 need the `text` extra."""

from hotloop.text.entities import EntityF1
from hotloop.text.error_rates import CER, WER
from hotloop.text.overlaps import BLEU, ROUGE, ChrF, ExactMatch

__all__ = ["BLEU", "CER", "ROUGE", "WER", "ChrF", "EntityF1", "ExactMatch"]
