"""Compiles the Triton kernels for one GPU architecture, without a GPU, and prints what came of it as JSON.

Run as `python kernel_variants.py 90`, without TRITON_INTERPRET. Between them the variants take every kind of batch,
every statistic, every float dtype and every way to walk a batch.
"""

import json
import re
import sys

import torch
from triton.backends.compiler import GPUTarget

import hotloop as hl
from hotloop.backends.triton import devices, driver
from hotloop.backends.triton.accelerator import TritonAccelerator

F16, BF16, F32, F64, I64 = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int64


def blank(dtype, *shape):
    return torch.empty(shape, dtype=dtype, device="meta")


def language_model(**options):
    logits = {"from_logits": True, "ignore_index": -100, **options}
    return [hl.Perplexity(**logits), hl.Accuracy(**logits), hl.MRR(**logits), hl.F1(average="macro", **logits)]


def of_chances(**options):
    return [hl.Brier(**options), hl.ECE(**options), hl.AUROC(bins=10, **options), hl.AveragePrecision(**options)]


def regression(**options):
    return [make(**options) for make in (hl.MAE, hl.MSE, hl.MAPE, hl.MaxError, hl.R2, hl.Pearson)]


def variants():
    """Metrics, preds, target and weight."""
    shifted, multilabel = blank(BF16, 4, 65, 50_257)[:, :-1], {"task": "multilabel", "average": "macro"}
    rows, wide = 2**17, (2**12, 100)
    return {
        "odd vocabulary": (language_model(), shifted, blank(I64, 4, 65)[:, 1:], None),
        "256k vocabulary": (language_model(), blank(F16, 64, 2**18), blank(I64, 64), blank(F32, 64)),
        "segmentation": (
            [hl.ConfusionMatrix(axis=1), hl.TopKAccuracy(axis=1, ignore_index=255)],
            blank(F32, 4, 21, 64, 64),
            blank(torch.uint8, 4, 64, 64),
            None,
        ),
        "two classes": ([*of_chances(from_logits=True), hl.F1()], blank(F32, 16, 2), blank(F32, 16), blank(F64, 16)),
        "probabilities": ([*of_chances(), hl.CrossEntropy()], blank(F64, *wide), blank(I64, wide[0]), None),
        "gather": ([hl.CrossEntropy()], blank(F32, *wide), blank(I64, wide[0]), None),
        "soft targets": (
            [
                hl.CrossEntropy(task="multiclass", from_logits=True),
                hl.Perplexity(task="multiclass"),
            ],
            blank(F32, 16, 10),
            blank(F16, 16, 10),
            None,
        ),
        "binary": ([*of_chances(), hl.BinaryCrossEntropy(), hl.F1()], blank(F32, rows), blank(torch.bool, rows), None),
        "binary logits": (
            [hl.BinaryCrossEntropy(from_logits=True), hl.Brier(from_logits=True)],
            blank(BF16, rows),
            blank(F16, rows),
            blank(BF16, rows),
        ),
        "labels": ([hl.MCC(), hl.ConfusionMatrix(num_classes=100)], blank(I64, rows), blank(torch.int32, rows), None),
        "multilabel": (
            [hl.F1(**multilabel), hl.AUROC(bins=10, **multilabel), hl.AveragePrecision(**multilabel)],
            blank(F16, *wide),
            blank(I64, *wide),
            blank(F32, wide[0]),
        ),
        "multilabel ranks": ([hl.MRR(task="multilabel")], blank(F32, 16, 5), blank(I64, 16, 5), None),
        "regression": (regression(), blank(F32, rows), blank(BF16, rows), None),
        "by output": (regression(average=None), blank(F16, *wide), blank(F32, *wide), blank(F32, *wide)),
        "vectors": ([hl.CosineSimilarity(), hl.Spearman(average=None)], blank(BF16, *wide), blank(F32, *wide), None),
        "values": ([hl.Mean(), hl.Min(), hl.Window(hl.Max(), 9)], blank(F32), None, 32),
    }


class Compiler(devices.Device):
    def __init__(self, architecture):
        self.place, self.architecture, self.stream, self.kernels = torch.device("meta"), architecture, lambda: 0, {}

    def is_capturing(self):
        return False

    def load(self, kernel, addresses, sizes, constant):
        arguments = *addresses, *sizes, constant
        binary = driver.compiled(kernel, arguments, GPUTarget("cuda", self.architecture, 32))
        assert driver.has_plain_parameters(binary, arguments), "this Triton needs its own, slower launcher"
        self.kernels[kernel.__name__] = binary
        return lambda grid, sizes: None


def main(architecture):
    compiler, found = Compiler(architecture), {}
    for name, (metrics, *batch) in variants().items():
        accelerator = TritonAccelerator(hl.MetricSet(metrics)._accumulators, may_decline=False)
        workspace = accelerator._plan(compiler, *batch).workspace
        code = "".join(kernel.asm["ptx"] for kernel in compiler.kernels.values())
        found[name] = {
            "statistics": [each.request.statistic.name for each in workspace.layouts],
            "kinds": [spec.kind for spec in workspace.specs],
            "targets": sorted(set(re.findall(r"\.target sm_(\d+)", code))),
            "binaries": [len(kernel.asm["cubin"]) for kernel in compiler.kernels.values()],
            "atomics": sorted(set(re.findall(r"\b(?:atom|red)\.\S*\.(\w+\.\w+)\s", code))),
            "loads_vectors": "ld.global.v4" in compiler.kernels["scan"].asm["ptx"],
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main(int(sys.argv[1]))
