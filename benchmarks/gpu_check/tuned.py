"""Tunes a small language model, and trains it beside the stock one. Prints one line of JSON for each trial."""

import copy
import json
import sys

import torch
from torch import nn

import hotloop as hl

# The options of `tune`, and how far the losses may then be from stock's. Compiling would take minutes.
TRIALS = {"exact": ({}, 1e-3), "bfloat16": ({"bfloat16": True}, 2e-2)}
STEPS = 5


def loss_of(logits, labels):
    return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def losses(model, optimizer, ids, labels):
    torch.manual_seed(1)
    found = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model(ids), labels)
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def trial(name, device, width, words, budget_s):
    options, tolerance = TRIALS[name]
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(words, width), layer, nn.Linear(width, words)).to(device)
    ids, labels = torch.randint(words, (2, 16, width // 2), device=device)
    labels[:, : width // 4] = -100  # no loss on a prompt, so that some rows of the gradient are zero
    result, stock = hl.tune(model, ids, labels, loss_of, budget_s=budget_s, **options), copy.deepcopy(model)
    expected = losses(stock, torch.optim.AdamW(stock.parameters(), lr=1e-3, foreach=False), ids, labels)
    found = losses(result.model, hl.optim.AdamW(result.model.parameters(), lr=1e-3), ids, labels)
    agrees = all(abs(ours - theirs) <= tolerance * theirs for ours, theirs in zip(found, expected, strict=True))
    return {
        "error": None if agrees else f"the losses were {found}, and stock's {expected}",
        "timed": result.step_s is not None,
        "speedup": result.speedup if device == "cuda" else None,
        "rewrites": {each.name: "kept" if each.kept else each.reason for each in result.rewrites},
    }


if __name__ == "__main__":
    sizes = ("cpu", 32, 100, 3) if "--rehearse" in sys.argv else ("cuda", 512, 32_000, 6)
    for name in TRIALS:
        try:
            found = trial(name, *sizes)
        except Exception as error:
            found = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps({"trial": name, **found}), flush=True)
