"""Precision, recall, F1 and support of every class, as a dict that prints as a table."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hotloop.batches.dtypes import Array
from hotloop.metrics.outcome_ratios import OfOutcomes, f1, precision, recall
from hotloop.metrics.per_sample import of_samples
from hotloop.states.classes import ClassCounts, class_counts
from hotloop.states.outcomes import Outcomes
from hotloop.states.samples import CountsAndMeans, counts_and_means
from hotloop.states.state import ratio
from hotloop.states.statistic import Request

_FRACTIONS = {"precision": precision, "recall": recall, "f1-score": f1}
_SUMMARIES = "accuracy", "micro avg", "macro avg", "weighted avg", "samples avg"


class Report(dict[str, Any]):
    """The dict of scikit-learn's `classification_report(output_dict=True)`. `print` shows it as a table."""

    def table(self, digits: int = 2) -> str:
        support = self["macro avg"]["support"]
        lines = [["", *_FRACTIONS, "support"]]
        for name, row in self.items():
            if name in _SUMMARIES[:2]:
                lines.append([])
            row = {"f1-score": row, "support": support} if name == "accuracy" else row
            scores = [f"{row[column]:.{digits}f}" if column in row else "" for column in _FRACTIONS]
            lines.append([name, *scores, f"{row['support']:.{digits * bool(row['support'] % 1)}f}"])
        first = max(map(len, self))
        rest = 2 + max(len(cell) for line in lines for cell in line[1:])
        return "\n".join("".join(cell.rjust(rest if i else first) for i, cell in enumerate(line)) for line in lines)

    def __str__(self) -> str:
        return self.table()


class ClassificationReport(OfOutcomes[Report]):
    """A row for each class that occurs, or that `labels` lists, and the averages. Printing the metric shows it too.

    >>> report = ClassificationReport(classes=["cat", "dog"])(["cat", "dog", "dog"], ["cat", "cat", "dog"])
    >>> report["cat"]
    {'precision': 1.0, 'recall': 0.5, 'f1-score': 0.6666666666666666, 'support': 2.0}
    """

    higher_is_better = True
    _bounds = 0.0, 1.0

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        if taken := set(settings["classes"] or ()) & set(_SUMMARIES):
            raise ValueError(f"The report has a row of its own named {min(taken)!r}. Give that class another name.")
        return super()._checked(settings)

    def _request(self) -> Request:
        counts = self._ask(class_counts)
        if not self._is_multilabel:
            return counts
        return counts_and_means.request(counts.metric, of_samples(counts, self._of_samples).settings)

    def _suits(self, state: ClassCounts) -> bool:
        classes = 2 if self._settings["task"] == "binary" else self._settings["num_classes"]
        return state.has_classes(classes, self._is_multilabel)

    def _scores(self, each: Outcomes, average: str | None) -> Array:
        """The last axis is precision, recall and F1."""
        compared = self._compared(each, average)
        return np.stack([self._averaged(fraction, compared, average) for fraction in _FRACTIONS.values()], axis=-1)

    def _of_samples(self, each: Outcomes) -> tuple[Array, Array]:
        scores = self._scores(self._chosen(each), "micro")[:, 0]
        return scores, ~np.isnan(scores)

    def _formula(self, state: ClassCounts) -> Report:
        every = Outcomes.of_state(state, self._least_classes(lists_all=self._is_multilabel))
        each, has_rows = self._chosen(every), bool(state.rows + state.weight)

        def row(scores: Any, support: Any = each.support.sum()) -> dict[str, float]:  # noqa: B008
            shown = scores if has_rows else [math.nan] * 3
            return {**dict(zip(_FRACTIONS, map(float, shown), strict=True)), "support": float(support)}

        names, scores = self._class_names(), self._scores(each, None)
        listed = np.flatnonzero(each.occurs)
        report = Report({names[i] if names else str(i): row(scores[i], each.support[i]) for i in listed})
        labels = self._settings.get("labels")
        if self._is_multilabel or (labels is not None and np.delete(every.occurs, labels).any()):
            report["micro avg"] = row(self._scores(each, "micro")[0])
        else:
            report["accuracy"] = ratio(float(each.hits.sum()), float(each.support.sum()))
        for average in "macro", "weighted":
            report[f"{average} avg"] = row(self._scores(each, average)[0])
        if isinstance(state, CountsAndMeans):
            report["samples avg"] = row([ratio(total, weight) for total, weight, _ in state.sums.tolist()])
        return report

    def __str__(self) -> str:
        return str(self.compute())
