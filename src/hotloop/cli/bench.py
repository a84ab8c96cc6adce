"""hotloop bench"""

from __future__ import annotations

import contextlib
import sys
from typing import Annotated

import typer

from hotloop.bench.metrics import crossovers, findings, footprint, metric_sweep, summary
from hotloop.bench.metrics import report as page
from hotloop.bench.metrics.cases import CASES
from hotloop.bench.metrics.entrants import ENTRANTS, label
from hotloop.bench.metrics.placements import PLACEMENTS
from hotloop.cli.bench_train import train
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
from hotloop.measure import load, machine

app = typer.Typer(help="Run a benchmark.\n\nExample: hotloop bench metrics --quick")
app.command()(train)


@app.command()
def metrics(
    context: typer.Context,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer sizes and rounds: under a minute.")] = False,
    families: Annotated[
        bool, typer.Option("--families", help="Time a sample of each family, at realistic sizes.")
    ] = False,
    metric: Annotated[list[str] | None, typer.Option(help=f"Only these: {', '.join(CASES)}.")] = None,
    batch: Annotated[list[int] | None, typer.Option(min=1, max=10**15, help="Rows in a batch.")] = None,
    outputs: Annotated[list[int] | None, typer.Option(min=1, max=10**15, help="Classes or values in a row.")] = None,
    device: Annotated[list[str] | None, typer.Option(help="Only these: cpu, cuda, mps.")] = None,
    placement: Annotated[
        list[str] | None, typer.Option(help=f"Only these, for predictions/labels: {', '.join(PLACEMENTS)}.")
    ] = None,
    rival: Annotated[
        list[str] | None, typer.Option(help=f"Only these: {', '.join(map(label, list(ENTRANTS)[1:]))}.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Print every case, in a table for each metric.")] = False,
    report: ReportOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Time one update of each metric beside hand-written code and the installed peers.

    It prints one table of common metrics, or of those that you name. --all, --json and --report give every case, and a
    plain read of each large batch. With a GPU, it also names the batch size from which the GPU wins.

    --families sets reports, rankings, texts, images and boxes beside their own libraries, in about a minute. There the
    outputs are candidates, words, an image's side in pixels, or detections. --quick leaves these metrics out.

    Each filter can be repeated. Exits 1 if hotloop itself fails or gives a wrong value.

    Example: hotloop bench metrics --metric top5 --batch 256 --batch 100000 --outputs 1000
    """
    results, memory = [], None
    interrupted, others = False, load.Load()
    with contextlib.redirect_stdout(sys.stderr):  # peers may print
        with as_bad_use(context):
            machine.describe()
            sweep = metric_sweep.choose(
                metrics=metric or (),
                batches=batch or (),
                outputs=outputs or (),
                devices=device or (),
                placed=placement or (),
                rivals=rival or (),
                quick=quick,
                families=families,
            )
        try:
            with progress_bar() as show, others.watching():
                memory = footprint.measure() if sweep.with_footprint else None
                pending = metric_sweep.run(sweep)
                for done, cell in enumerate(sweep.cells):
                    show(f"{cell.metric} {cell.batch:,} × {cell.outputs:,}", done, len(sweep.cells))
                    results.append(next(pending))
        except KeyboardInterrupt:
            interrupted = True
    document = metric_sweep.report(results, memory, others)
    facts, results = document["machine"], document["results"]
    left_out = [*sweep.notes, *[f"Interrupted after {len(results)} of {len(sweep.cells)} cases."] * interrupted]
    legend, sentences = findings.legend(document) + left_out, findings.sentences(results, memory)
    groups, wins = list(findings.groups(results, sweep.entrants)), list(crossovers.tables(document["crossovers"]))
    if as_json:
        print_json(document)
    elif every:
        _print_tables(legend, groups + wins)
        say("\n".join(["", *sentences]), "bold")
    else:
        shown = summary.usual_results(results, any_metric=bool(metric or families), any_size=bool(batch or outputs))
        if families and not rival:
            table = summary.of_families(shown, sweep.entrants)
        else:
            table = summary.table(results, shown, sweep.entrants, any_rival=bool(rival))
        names = {each["metric"] for each in shown}
        shown_wins = crossovers.tables([each for each in document["crossovers"] if each["metric"] in names])
        _print_tables(findings.legend(document, brief=True) + left_out, [table, *shown_wins])
        for fault in findings.faults(results):
            say(fault, "bold")
        if len(shown) < len(results):
            say(f"--all prints all {len(results)} cases. --metric NAME or --families chooses other rows.", "dim")
    if not as_json:
        warn_if_busy(facts)
    faulty = bool(findings.faults(results))
    if report:
        page.write(report, sentences, " ".join(legend), wins + groups, facts, faulty, findings.chart_rows(results))
    if interrupted or faulty:
        raise typer.Exit(130 if interrupted else 1)


def _print_tables(legend: list[str], groups: list[page.Group]) -> None:
    say("\n".join(legend))
    for group in groups:
        say(f"\n{group.title}".rstrip(), "bold")
        print_table(group.header, group.rows, words=int(group.header[0] == "metric"))
        for note in group.notes:
            say(f"  {note}", "dim")
