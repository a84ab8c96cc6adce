"""Turns ids into the texts that a text metric takes."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers

from hotloop.integrations.transformers.padding import IGNORED


def checked_tokenizer(tokenizer: Any, causal: bool) -> Any:
    """The tokenizer itself, also of a processor."""
    tokenizer = tokenizer.tokenizer if isinstance(tokenizer, transformers.ProcessorMixin) else tokenizer
    if not hasattr(tokenizer, "decode"):
        raise TypeError(f"tokenizer must be a loaded tokenizer or processor; got {tokenizer!r:.60}.")
    if causal:
        raise ValueError(
            "Decoded texts are not shifted, so tokenizer= needs causal=False. The ids that a decoder-only model "
            "generates begin with its prompt: cut that off with select=."
        )
    return tokenizer


def _is_ctc(tokenizer: Any) -> bool:
    """Such a tokenizer merges repeated ids, which is right for the model's frames and wrong for the labels."""
    join = getattr(tokenizer, "convert_tokens_to_string", None)
    return join is not None and "group_tokens" in inspect.signature(join).parameters


def predicted_ids(preds: Any, tokenizer: Any) -> Any:
    """Logits stand for a text only in a CTC model. Any other has seen the labels before each position."""
    if getattr(preds, "ndim", 0) != 3:
        return preds
    if not _is_ctc(tokenizer):
        raise ValueError(
            f"The predictions are logits of {tuple(preds.shape)}, not generated ids. Use Seq2SeqTrainer with "
            "predict_with_generate=True. To score teacher forcing, take the argmax with select=."
        )
    best, ids = torch.as_tensor(preds).max(-1)
    return ids.masked_fill(best == IGNORED, IGNORED)  # the frames that the Trainer has added


def decoded(ids: Any, tokenizer: Any, are_labels: bool) -> Any:
    """Anything but rows of numbers stays as it is: `select` may have decoded one side."""
    if getattr(ids, "ndim", 0) != 2 or getattr(ids.dtype, "kind", "") in ("O", "U"):
        return ids
    if "int" not in str(ids.dtype):
        raise ValueError(f"Only integer ids can be decoded; got {ids.dtype}. Choose the ids with select=.")
    # In CTC the padding token is the blank, which parts double letters and so must stay until they are merged.
    options = {"group_tokens": not are_labels} if _is_ctc(tokenizer) else {"skip_special_tokens": True}
    return [tokenizer.decode([each for each in row if each != IGNORED], **options).strip() for row in ids.tolist()]
