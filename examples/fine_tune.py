"""Fine-tunes distilgpt2 on a text file with Trainer, stock and then tuned, and compares the losses and the times.

python examples/fine_tune.py [TEXT_FILE] [--steps 50]

Needs hotloop[examples], and downloads the model. Exits with 1 if the two loss curves differ.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, Trainer, TrainingArguments

import hotloop as hl

LENGTH, BATCH_SIZE, TOLERANCE = 128, 4, 1e-3


def train(model, blocks, steps):
    """The loss at each step, and the seconds that all took."""
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": not sys.stderr.isatty()}
        options = {"per_device_train_batch_size": BATCH_SIZE, "max_steps": steps, "logging_steps": 1, "use_cpu": True}
        rows = [{"input_ids": block, "labels": block} for block in blocks]
        trainer = Trainer(model, TrainingArguments(folder, **options, **quiet), train_dataset=rows)
        trainer.remove_callback(PrinterCallback)
        seconds = trainer.train().metrics["train_runtime"]
    return [line["loss"] for line in trainer.state.log_history if "loss" in line], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("text", nargs="?", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"give a text file in UTF-8: {error}")
    ids = torch.tensor(AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids)
    if len(ids) < BATCH_SIZE * LENGTH:
        parser.error(f"the text has {len(ids)} tokens; give one with at least {BATCH_SIZE * LENGTH}")
    blocks = ids[: len(ids) - len(ids) % (BATCH_SIZE * LENGTH)].view(-1, LENGTH)

    # Stock goes first, since memory reuse will change the allocator for the whole process.
    stock_losses, stock_s = train(AutoModelForCausalLM.from_pretrained(options.model), blocks, options.steps)

    batch = {"input_ids": blocks[:BATCH_SIZE], "labels": blocks[:BATCH_SIZE]}
    result = hl.tune(AutoModelForCausalLM.from_pretrained(options.model), batch, budget_s=60)
    print(result, end="\n\n")
    tuned_losses, tuned_s = train(result.model, blocks, options.steps)

    gap = max(abs(ours - theirs) for ours, theirs in zip(tuned_losses, stock_losses, strict=True))
    for name, losses, seconds in (("stock", stock_losses, stock_s), ("tuned", tuned_losses, tuned_s)):
        print(f"{name}: {seconds:.0f} s for {options.steps} steps, loss from {losses[0]:.4f} to {losses[-1]:.4f}")
    print(f"The tuned run was {stock_s / tuned_s:.2f}× as fast. No step's losses differ by more than {gap:.1e}.")
    sys.exit(gap > TOLERANCE)


if __name__ == "__main__":
    main()
