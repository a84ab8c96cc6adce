"""Times hotloop.detection.MAP against its engine alone, and measures how its time and memory grow.

    python benchmarks/detection.py [IMAGES]

The images have 7 objects and 100 detections each, of 80 classes, and come as torch tensors in batches of 16. The engine
is timed twice: from the same batches, which it needs joined into tables, and from tables that are ready. Exits 1 if
hotloop takes over 1.2 times as long as the first, or over 12 times its time or memory for a tenth of the images.
"""

import statistics
import sys
import time
import tracemalloc

import hotcoco
import numpy as np
import torch

import hotloop as hl

OBJECTS, DETECTIONS, CLASSES, BATCH = 7, 100, 80, 16


def batches_of(count):
    rng = np.random.default_rng(0)
    preds, target = [], []
    for _ in range(count):
        boxes, labels = rng.uniform(5, 200, (OBJECTS, 4)), rng.integers(CLASSES, size=OBJECTS)
        near = rng.integers(OBJECTS, size=DETECTIONS)
        guesses = np.where(rng.random(DETECTIONS) < 0.5, labels[near], rng.integers(CLASSES, size=DETECTIONS))
        found = torch.tensor(boxes[near] + rng.uniform(-4, 14, (DETECTIONS, 4))).float()
        preds.append(
            {"boxes": found, "scores": torch.tensor(rng.random(DETECTIONS)).float(), "labels": torch.tensor(guesses)}
        )
        target.append({"boxes": torch.tensor(boxes).float(), "labels": torch.tensor(labels)})
    return [(preds[start : start + BATCH], target[start : start + BATCH]) for start in range(0, count, BATCH)]


def by_hotloop(batches):
    metric = hl.detection.MAP(box_format="xywh")
    for batch in batches:
        metric.update(*batch)
    return metric.compute()["map"]


def tables_of(batches):
    def columns(side, *keys):
        images = [image for batch in batches for image in batch[side]]
        ids = np.repeat(np.arange(len(images)), [image["labels"].shape[0] for image in images])
        return [ids, *(torch.cat([image[key] for image in images]).numpy() for key in keys)]

    count = sum(len(preds) for preds, _ in batches)
    return count, columns(1, "labels", "boxes"), np.column_stack(columns(0, "boxes", "scores", "labels"))


def by_engine(count, target, preds):
    images, classes = [{"id": id} for id in range(count)], [{"id": id, "name": str(id)} for id in range(CLASSES)]
    truth = hotcoco.COCO.from_arrays(images, classes, *target)
    run = hotcoco.COCOeval(truth, truth.load_res(preds), "bbox")
    run.evaluate()
    run.accumulate()
    run.summary_lines()
    return run.stats[0]


def medians(jobs, rounds=7):
    """The jobs take turns."""
    seconds = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in seconds.items()}


def peak_bytes(batches):
    """Of Python and NumPy. The engine's own memory is not seen."""
    tracemalloc.start()
    by_hotloop(batches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(count=5000):
    batches, tenth = batches_of(count), batches_of(count // 10)
    tables = tables_of(batches)
    assert abs(by_hotloop(batches) - by_engine(*tables)) < 1e-12
    jobs = {
        "hotloop": lambda: by_hotloop(batches),
        "hotcoco, from the batches": lambda: by_engine(*tables_of(batches)),
        "hotcoco, from ready tables": lambda: by_engine(*tables),
        "hotloop, a tenth of the images": lambda: by_hotloop(tenth),
    }
    seconds = medians(jobs)
    ratios = [seconds["hotloop"] / each for each in seconds.values()]
    for (name, each), ratio in zip(seconds.items(), ratios, strict=True):
        print(f"{name:32}{each:7.3f} s   hotloop takes {ratio:.2f} times that")
    peak, small_peak = peak_bytes(batches), peak_bytes(tenth)
    print(f"memory outside the engine: {peak / 1e6:.0f} MB, {peak / small_peak:.1f} times that for a tenth")
    return int(ratios[1] > 1.2 or max(ratios[3], peak / small_peak) > 12)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
