"""What the results say, as the document that `--json` prints."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from hotloop.bench.train.plan import VARIANTS, Plan
from hotloop.bench.train.workload import Workload
from hotloop.measure.load import Load
from hotloop.measure.statistics import ratio_of_mean_times, verdict
from hotloop.measure.sweep.crossover import MARGIN, Turns, crossover
from hotloop.measure.sweep.devices import present

FORMAT_VERSION = 1

Json = dict[str, Any]

# What a device pays besides compute, from its result and its own facts.
_OVERHEADS: dict[str, Callable[[Json, Json], float]] = {
    "resident": lambda result, device: result["transfer_s"],
    "copied": lambda result, device: result["transfer_each_epoch_s"],
    "cold": lambda result, device: result["transfer_s"] + result["warm_up_s"] + device["start_up_s"],
}


def document(plan: Plan, devices: list[Json], results: list[Json], load: Load | None = None) -> Json:
    workload, finished = plan.workload, [result for result in results if not result["error"]]
    notes = list(workload.notes)
    if not any(not device.is_cpu for device in plan.devices):
        why = "was found" if present() == ["cpu"] else "was chosen"
        notes.append(f"No GPU {why}, so only the CPU ran{' and there is no crossover' * workload.compares_devices}.")
    return {
        "version": FORMAT_VERSION,
        "workload": workload.name,
        "description": workload.description,
        "settings": {**workload.settings, "sizes": list(workload.sizes), "seeds": plan.seeds},
        "machine": (load or Load()).machine(),
        "devices": devices,
        "results": results,
        "comparisons": list(_comparisons(workload, finished)),
        "crossovers": list(crossovers(devices, finished)) if workload.compares_devices else [],
        "notes": notes,
    }


def by_device_and_size(results: list[Json]) -> dict[tuple[str, int], dict[str, list[Json]]]:
    """Each variant's runs, at the seeds at which both finished if there are any. The ratios and the bars share them."""
    grouped: dict[tuple[str, int], dict[str, list[Json]]] = {}
    for result in results:
        grouped.setdefault((result["device"], result["size"]), {}).setdefault(result["variant"], []).append(result)
    for variants in grouped.values():
        if shared := set.intersection(*({run["seed"] for run in runs} for runs in variants.values())):
            for runs in variants.values():
                runs[:] = [run for run in runs if run["seed"] in shared]
    return grouped


def turns_of(runs: list[Json]) -> list[float]:
    return [turn for run in runs for turn in _turns(run)]


def _comparisons(workload: Workload, results: list[Json]) -> Iterator[Json]:
    """hotloop against stock at each device and size, by the whole time of training."""
    by_cell = by_device_and_size(results)
    for (device, size), variants in by_cell.items():
        sides = [variants.get(variant, []) for variant in VARIANTS]
        if not {run["seed"] for run in sides[0]} & {run["seed"] for run in sides[1]}:
            continue
        ratio, interval = ratio_of_mean_times(turns_of(sides[0]), turns_of(sides[1]), candidates=len(by_cell))
        ends = [[run["history"][-1][workload.quality] for run in runs] for runs in sides]
        stock, ours = (None if None in values else statistics.fmean(values) for values in ends)
        agrees = stock is not None and ours is not None and abs(ours - stock) <= workload.tolerance
        quality = {"name": workload.quality, "stock": stock, "hotloop": ours, "tolerance": workload.tolerance}
        yield {
            "device": device,
            "size": size,
            "speed_ratio": ratio,
            "interval": interval,
            "verdict": verdict(ratio, interval, MARGIN),
            "quality": {**quality, "agrees": agrees},
        }


def crossovers(devices: list[Json], results: list[Json]) -> Iterator[Json]:
    """Each GPU against the CPU, at whichever thread count is quickest for each size."""
    cpus, gpus = ([device for device in devices if device["gpu"] == gpu] for gpu in (False, True))
    for gpu in gpus if cpus else []:
        for variant in dict.fromkeys(result["variant"] for result in results):
            own = [result for result in results if result["variant"] == variant]
            for mode, overhead in _OVERHEADS.items():
                on_cpu: dict[float, Any] = {}
                for cpu in cpus:
                    for size, turns in _burdened(own, cpu, overhead).items():
                        on_cpu[size] = min(turns, on_cpu.get(size, turns), key=statistics.median)
                found = crossover("cpu", on_cpu, gpu["device"], _burdened(own, gpu, overhead))
                yield {"variant": variant, "mode": mode, **asdict(found)}


def _burdened(results: list[Json], device: Json, overhead: Callable[[Json, Json], float]) -> Turns:
    """The seconds of each epoch, with its share of the overhead."""
    found: dict[float, list[float]] = {}
    for result in results:
        if result["device"] == device["device"]:
            turns = _turns(result)
            found.setdefault(result["size"], []).extend(turn + overhead(result, device) / len(turns) for turn in turns)
    return found


def _turns(result: Json) -> list[float]:
    return [record["seconds"] for record in result["history"]]
