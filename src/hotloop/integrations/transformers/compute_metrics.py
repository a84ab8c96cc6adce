"""The Trainer's `compute_metrics`, in both of its modes."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from hotloop.batches.arrays import as_array
from hotloop.caller import warn
from hotloop.certainty import Estimate
from hotloop.extras import require
from hotloop.feed import Feed
from hotloop.integrations.distributed import synced
from hotloop.integrations.transformers.batches import as_small_as, batches_in, logits_among, members_of, shifted
from hotloop.integrations.transformers.decoding import checked_tokenizer, decoded, predicted_ids
from hotloop.integrations.transformers.generation import doubt_of_generation, doubt_of_prompts
from hotloop.integrations.transformers.padding import IGNORED, without_padding
from hotloop.integrations.transformers.sequences import Habits, habits_of
from hotloop.metrics.base import Stream
from hotloop.metrics.custom import CustomMetric

accelerate = require("accelerate", "transformers")

_FLATTENED = (
    "To leave out the labels of -100, {} gets each token as a sample, and its sums differ for whole sequences. "
    "For sequences, skip the labels that equal -100 in its sums. For tokens, pass ComputeMetrics(..., padded=True)."
)


class _Arguments(dict[str, Any]):
    def first(self, samples: int) -> _Arguments:
        return _Arguments({name: None if each is None else each[:samples] for name, each in self.items()})


class ComputeMetrics:
    """Pass it to the Trainer as `compute_metrics`, and its `preprocess` as `preprocess_logits_for_metrics`.

    `causal` says whether position i predicts label i + 1, as in a decoder-only language model. `select(outputs,
    labels)` returns the `(preds, target)` to score, where they are not the logits and the labels; or a dict of
    all the arguments of `update`, such as `by`, which are then neither shifted nor freed of padding. `padded` says
    whether a label of -100 is padding, which regression and a CustomMetric can leave open. `tokenizer` decodes
    generated ids and labels for a text metric. `metric` is copied; `latest` is that copy as the last evaluation left
    it, over all processes.
    """

    # Here too, for pickles that were made without them.
    _wants_tokens = False
    _habits: list[Habits] | None = None
    _has_warned = False
    _tokenizer: Any = None

    def __init__(
        self,
        metric: Stream[Any],
        *,
        causal: bool,
        select: Callable[[Any, Any], tuple[Any, Any] | Mapping[str, Any]] | None = None,
        padded: bool | None = None,
        tokenizer: Any = None,
    ) -> None:
        if not isinstance(metric, Stream):
            raise TypeError(
                f"ComputeMetrics takes a hotloop metric, or a MetricSet of several; got {type(metric).__name__}."
            )
        self._causal, self._select = causal, select
        self._tokenizer = None if tokenizer is None else checked_tokenizer(tokenizer, causal)
        self._padded = True if padded is None and causal else padded
        self._wants_tokens = padded is True
        self._takes_target = metric._feed.takes_target
        self._empty = copy.deepcopy(metric)
        self._empty.reset()
        self.latest = copy.deepcopy(self._empty)
        self._start(None)

    def _start(self, evaluation: object) -> None:
        self._evaluation = evaluation
        self._metric = copy.deepcopy(self._empty)
        self._is_preprocessed = False
        self._sequences = 0

    def preprocess(self, logits: Any, labels: Any) -> Any:
        """Scores this process's batch, and leaves the Trainer only the predicted labels to gather and hold."""
        if labels is None:
            return logits  # nothing to score, so the caller of predict() wants them
        self._follow_the_evaluation()
        self._is_preprocessed = True
        preds, target = self._pair(logits, labels)
        self._add(preds, target, first_row=accelerate.PartialState().process_index * len(target))
        if not hasattr(preds, "ndim"):  # `select` has made texts or boxes of them
            if not hasattr(labels, "ndim"):
                return logits
            return as_small_as(labels, logits_among(logits, labels), self._metric)
        return as_small_as(target, preds, self._metric) if self._tokenizer is None else preds

    def __call__(self, prediction: Any, compute_result: bool | None = None) -> dict[str, Any]:
        """The Trainer passes `compute_result` only with `batch_eval_metrics`, and looks for it by name."""
        outputs, labels = prediction.predictions, prediction.label_ids
        # The whole set comes as NumPy after its loader has ended, and the loader at hand may be the training one.
        is_batch = compute_result is not None and not isinstance(labels, np.ndarray)
        if is_batch:
            self._follow_the_evaluation()
        if not self._is_preprocessed:
            if compute_result is None:
                self._start(None)
            for batch in batches_in(outputs, labels, is_batch):
                preds, target = self._pair(*batch)
                self._add(
                    preds,
                    target,
                    first_row=0
                    if is_batch and torch.is_tensor(target if hasattr(target, "ndim") else batch[1])
                    else None,
                )
        return self._finish() if compute_result or compute_result is None else {}

    def _follow_the_evaluation(self) -> None:
        """Forgets an evaluation that an error or Ctrl-C cut short. The Trainer gives no sign of a new one."""
        *earlier, loader = accelerate.state.GradientState().dataloader_references
        # A loader is listed once more each time that it starts, until it runs to its end.
        evaluation = None if loader is None else (weakref.ref(loader), sum(each is loader for each in earlier))
        if evaluation != self._evaluation:
            self._start(evaluation)

    def _pair(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        """A dict of arguments stands in for preds, and its first for the target, which gives the batch's length."""
        chosen = self._select(outputs, labels) if self._select else (logits_among(outputs, labels), labels)
        if isinstance(chosen, Mapping):
            if self._causal or self._tokenizer is not None:
                raise ValueError("A dict from select= goes to update as it is. Pass causal=False and no tokenizer.")
            return _Arguments(chosen), next(iter(chosen.values()))
        preds, target = chosen
        return preds if self._tokenizer is None else predicted_ids(preds, self._tokenizer), target

    def _add(self, preds: Any, target: Any, first_row: int | None) -> None:
        """`first_row` is the batch's place among those of all processes, if it may hold repeated samples."""
        state = accelerate.state.GradientState()
        is_sharded = first_row is not None and accelerate.PartialState().num_processes > 1
        if is_sharded and state.end_of_dataloader and state.remainder > 0:
            # accelerate fills up the last batch with repeats, and Seq2SeqTrainer leaves them in after gathering.
            real = max(state.remainder - first_row, 0)
            preds, target = preds.first(real) if isinstance(preds, _Arguments) else preds[:real], target[:real]
        if isinstance(preds, _Arguments):
            self._metric.update(**preds)
            return
        if self._tokenizer is not None:
            self._warn_once(None if self._select else doubt_of_prompts())
            preds, target = decoded(preds, self._tokenizer, False), decoded(target, self._tokenizer, True)
        elif self._select is None and self._takes_target:
            self._warn_once(doubt_of_generation(preds, target, self._metric))
        if self._causal:
            preds, target = shifted(preds, target)
        self._update(preds, target)

    def _update(self, preds: Any, target: Any) -> None:
        """A member that skips padding itself gets the sequences whole, and the other members their tokens."""
        members, habits = members_of(self._metric), self._habits_for(preds, target)
        rest = [member for member, own in zip(members, habits, strict=True) if not own.skips_padding]
        flattens = self._wants_tokens and any(isinstance(member, CustomMetric) for member in rest)
        batch = without_padding(preds, target, rest, self._padded, flattens) if rest else (preds, target)
        for member, own in zip(members, habits, strict=True):
            if own.counts_sequences and not own.skips_padding and batch[1] is not target:
                self._warn_once(_FLATTENED.format(type(member).__name__))
        if batch[1] is target or len(rest) == len(members):
            self._metric.update(*(batch if self._takes_target else batch[:1]), **self._groups(target, batch[1]))
            return
        if len(members) != len(self._metric._accumulators):
            raise ValueError("Inside Bootstrap, the members of a set must all skip padding. Pass ignore_index=-100.")
        for skips, arrays in (False, batch), (True, (preds, target)):
            pairs = zip(self._metric._accumulators, habits, strict=True)
            Feed([each for each, own in pairs if own.skips_padding == skips]).take((*arrays, None), {}, True, False)

    def _groups(self, target: Any, without: Any) -> dict[str, Any]:
        """Once the padding is gone, each token is a sample. Bootstrap must still keep a sequence's together."""
        if getattr(target, "ndim", 0) < 2 or not any("group" in each.keywords for each in self._metric._feed.inputs):
            return {}
        kept: Any = np.ones(len(target), bool) if without is target else as_array(target != IGNORED, "labels")
        while kept.sum() != len(without):  # a token of several outputs
            kept = kept.any(axis=-1)
        first = (accelerate.PartialState().process_index << 40) + self._sequences
        self._sequences += len(target)
        return {"group": first + np.nonzero(kept)[0]}

    def _habits_for(self, preds: Any, target: Any) -> list[Habits]:
        members = members_of(self._empty)
        are_sequences = getattr(target, "ndim", 0) > 1 and preds.shape[: target.ndim] == target.shape
        if self._wants_tokens or self._padded is False or not are_sequences:
            return [Habits()] * len(members)
        self._habits = self._habits or [habits_of(member, preds, target) for member in members]
        return self._habits

    def _warn_once(self, message: str | None) -> None:
        if message and not self._has_warned:
            self._has_warned = True
            warn(message, UserWarning)

    def _finish(self) -> dict[str, Any]:
        metric, is_local = self._metric, self._is_preprocessed
        self._start(None)
        if is_local and accelerate.PartialState().num_processes > 1:
            if not torch.distributed.is_initialized():
                raise RuntimeError("preprocess needs torch.distributed. Use batch_eval_metrics=True without it.")
            metric = synced(metric)
        self.latest = metric.local()  # it holds every process's batches, gathered by the Trainer or synced above
        value = metric.compute()
        name = metric._title() if isinstance(value, Estimate) else type(metric).__name__
        path = () if isinstance(value, Mapping) else (str(name).lower(),)
        return _logged(path, metric._labelled(value), value)


def _logged(path: tuple[str, ...], tree: Any, value: Any) -> dict[str, Any]:
    """`tree` is `value` with its names. Unlike in `compute_flat`, "_" joins the keys, and a matrix stays whole."""
    if isinstance(value, np.ndarray | list) and np.ndim(value) > 1:
        return {"_".join(path): np.asarray(value).tolist()}
    if not isinstance(tree, dict):
        return {"_".join(path): tree}
    parts = value if isinstance(value, Mapping) else {}
    branches = (_logged((*path, str(key)), each, parts.get(key)) for key, each in tree.items())
    return {name: number for branch in branches for name, number in branch.items()}
