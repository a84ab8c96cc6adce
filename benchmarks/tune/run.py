"""Times whole training steps: stock PyTorch, PyTorch at its best, and hotloop.

python benchmarks/tune/run.py [--no-compile] [--save times.json] [MODEL ...]
python benchmarks/tune/run.py --chart times.json speed.svg

A step is forward, backward, clipping and AdamW. Each contender has a process of its own, since the allocator's settings
belong to a process, and they take turns. torch.compile can take minutes for each model, so --save adds each model to
its file as it ends, and --chart draws that file without timing anything.
"""

import argparse
import contextlib
import json
import math
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import chart
import models
import torch

import hotloop as hl
from hotloop.measure import load

ROUNDS, TURN_S = 9, 0.3
SETTLE_S = 0.25  # idle OpenMP workers spin for a while, which would look like other programs' work
SMALLEST_SHARE = 0.02


class Trainee:
    current = None  # in each contender's process

    def __init__(self, name, contender):
        torch.manual_seed(0)
        self.model, self.inputs, self.target, self.loss_fn = task = models.ALL[name]()
        self.model.train()
        self.gains, self.clip = {}, torch.nn.utils.clip_grad_norm_
        if contender == "hotloop":
            result = hl.tune(*task)
            self.model, self.clip = result.model, hl.optim.clip_grad_norm_
            self.gains = {attempt.name: attempt.speed_ratio for attempt in result.rewrites if attempt.kept}
            self.optimizer = hl.optim.AdamW(self.model.parameters(), lr=1e-5)
        else:
            self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=contender != "stock" or None)
        if contender == "compile":
            self.model = torch.compile(self.model)

    def step(self):
        """The loss, the step's seconds, and those of the clipping and the optimizer."""
        start = time.perf_counter()
        outputs = self.model(**self.inputs) if isinstance(self.inputs, dict) else self.model(self.inputs)
        loss = self.loss_fn(outputs, self.target)
        del outputs
        loss.backward()
        middle = time.perf_counter()
        self.clip(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        end = time.perf_counter()
        return loss.item(), end - start, end - middle


def start(name, contender):
    trainee = Trainee.current = Trainee(name, contender)
    torch.manual_seed(1)
    return [trainee.step()[0] for _ in range(3)], trainee.gains


def turn():
    Trainee.current.step()  # the first after a pause is slower
    steps = []
    while sum(seconds for _, seconds, _ in steps) < TURN_S:
        steps.append(Trainee.current.step())
    return [statistics.mean(step[part] for step in steps) for part in (1, 2)]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def shares(gains):
    """Of the logarithm of their product, so that the order does not matter."""
    total = sum(map(math.log, gains.values()))
    ranked = sorted(((math.log(gain) / total, name) for name, gain in gains.items()), reverse=True)
    return ", ".join(f"{name} {share:.0%}" for share, name in ranked if share >= SMALLEST_SHARE)


def contest(name, contenders):
    with contextlib.ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = {each: stack.enter_context(ProcessPoolExecutor(1, context)) for each in contenders}
        started = {each: worker.submit(start, name, each).result() for each, worker in workers.items()}
        turns = {each: [] for each in contenders}
        others = load.Load()
        for count in range(ROUNDS):
            for each in contenders[:: -1 if count % 2 else 1]:
                turns[each].append(workers[each].submit(turn).result())
            time.sleep(SETTLE_S)
            others.pause()
        peaks = {each: worker.submit(peak_megabytes).result() for each, worker in workers.items()}
    step_s, update_s = (
        {each: statistics.median(lap[part] for lap in turns[each]) for each in turns} for part in (0, 1)
    )
    (losses, gains), (stock_losses, _) = started["hotloop"], started["stock"]
    gains["hotloop.optim"] = 1 + (update_s["stock"] - update_s["hotloop"]) / step_s["hotloop"]
    drift = max(abs(ours / theirs - 1) for ours, theirs in zip(losses, stock_losses, strict=True))
    result = {"step_s": {each: [lap[0] for lap in turns[each]] for each in turns}, "machine": others.machine()}
    ratios = ", ".join(
        "{} {:.2f}× ({:.2f} to {:.2f})".format(each, bar.height, *bar.interval)
        for each in contenders[1:]
        if (bar := chart.speed(result, each))
    )
    print(f"{name}: stock {step_s['stock'] * 1e3:.0f} ms; {ratios}")
    print(f"  share of the gain: {shares(gains)}")
    print(
        f"  losses within {drift:.0e}; peak memory, with tuning, {peaks['hotloop'] / peaks['stock']:.2f}×", flush=True
    )
    for warning in load.warnings(result["machine"]):
        print(f"  {warning}")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=", ".join(models.ALL))
    parser.add_argument("--no-compile", action="store_true")
    parser.add_argument("--save", type=Path, metavar="JSON")
    parser.add_argument("--chart", type=Path, nargs=2, metavar=("JSON", "SVG"))
    options = parser.parse_args()
    if options.chart:
        try:
            return chart.draw(*options.chart)
        except (OSError, ValueError) as error:
            parser.error(str(error))
    if options.save and not options.save.parent.is_dir():
        parser.error(f"there is no folder {options.save.parent}")
    saved = json.loads(options.save.read_text()) if options.save and options.save.exists() else {}
    if unknown := set(options.models) - set(models.ALL):
        parser.error(f"no such model: {', '.join(unknown)}")
    for name in options.models or models.ALL:
        saved[name] = contest(name, ["stock", "fused", *["compile"] * (not options.no_compile), "hotloop"])
        if options.save:
            options.save.write_text(json.dumps(saved, indent=1))


if __name__ == "__main__":
    main()
