"""hotloop bench train"""

from __future__ import annotations

import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

from hotloop.cli.output import (
    JsonFlag,
    ReportOption,
    as_bad_use,
    print_json,
    print_table,
    progress_bar,
    say,
    warn_if_busy,
)
from hotloop.extras import require
from hotloop.measure import machine
from hotloop.measure.load import Load


class Workload(str, enum.Enum):
    mlp = "mlp"
    cnn = "cnn"
    seq2seq = "seq2seq"


class Variant(str, enum.Enum):
    stock = "stock"
    hotloop = "hotloop"


def train(
    context: typer.Context,
    workload: Annotated[Workload, typer.Argument(help="What to train.")],
    quick: Annotated[bool, typer.Option("--quick", help="Less data and fewer epochs: under a minute.")] = False,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="cnn: a folder of MNIST's four IDX files.")] = None,
    size: Annotated[
        list[int] | None, typer.Option(min=1, max=10**12, metavar="N", help="mlp, cnn: training samples.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, max=10**6, metavar="N", help="mlp (50), cnn (10).")] = None,
    batches: Annotated[int | None, typer.Option(min=1, max=10**7, metavar="N", help="seq2seq (500).")] = None,
    seed: Annotated[
        list[int] | None, typer.Option(min=0, max=2**31, metavar="N", help="For the weights and batches (0).")
    ] = None,
    device: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these: cpu, cuda, mps.")] = None,
    threads: Annotated[list[int] | None, typer.Option(min=1, max=1024, metavar="N", help="CPU threads.")] = None,
    variant: Annotated[list[Variant] | None, typer.Option(help="Only this one.")] = None,
    tune_budget: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="For hotloop.tune on each device (30).")
    ] = None,
    report: ReportOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model as stock PyTorch and with hotloop, on each device, and show quality beside speed.

    --size, --seed, --device and --threads can be repeated. Exits 1 if a run fails.

    Example: hotloop bench train mlp --quick

    Example: hotloop bench train cnn --data mnist --seed 0 --seed 1 --seed 2 --report cnn.html
    """
    require("torch", "torch")
    require("scipy.stats", "measure")
    from hotloop.bench.train import findings, plan, runner  # they import torch, which --help should not wait for
    from hotloop.bench.train import report as words

    with as_bad_use(context):
        machine.describe()
        chosen = plan.choose(
            workload.value,
            quick=quick,
            devices=device or (),
            threads=threads or (),
            variants=[each.value for each in variant or ()],
            seeds=seed or (),
            tune_budget_s=tune_budget,
            size=size,
            epochs=epochs,
            batches=batches,
            data=data,
        )
    say(f"{chosen.workload.name}: {chosen.workload.description}", "bold", stderr=as_json)
    interrupted, load = False, Load()
    with progress_bar() as show, load.watching():
        # On a terminal, a line must go through the stream that the progress bar draws on.
        on_stderr = as_json or (sys.stdout.isatty() and sys.stderr.isatty())
        run = runner.Runner(chosen, lambda line: print(line, file=sys.stderr if on_stderr else None, flush=True), show)
        try:
            run.run()
        except KeyboardInterrupt:
            interrupted = True
    document = findings.document(chosen, list(run.devices.values()), run.results, load)
    document["notes"] += ["Interrupted: only what had finished is shown."] * interrupted
    if as_json:
        print_json(document)
    else:
        for table in words.tables(document):
            say(f"\n{table.title}", "bold")
            print_table(table.header, table.rows, words=table.words)
        for paragraph, style in ((words.conclusions(document), "bold"), (words.warnings(document), "")):
            if paragraph:
                say("\n".join(["", *paragraph]), style)
        warn_if_busy(document["machine"])
    if report:
        words.write(document, report)
    raise typer.Exit(130 if interrupted else int(any(result["error"] for result in run.results)))
