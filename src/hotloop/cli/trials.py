"""The options, error handling and printing that `compare` and `bisect` share."""

from __future__ import annotations

import math
import re
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from hotloop.cli.output import as_bad_use, print_json, print_table, progress_bar, say
from hotloop.compare.comparison import Settings
from hotloop.compare.environments.builder import Builder
from hotloop.compare.environments.installer import InstallError
from hotloop.compare.git.worktrees import Worktrees
from hotloop.compare.results import BisectionResult, ComparisonResult
from hotloop.compare.runs import Runner
from hotloop.compare.workflow import Workflow
from hotloop.extras import MissingExtra
from hotloop.measure import load
from hotloop.measure.rates import RATES, WALL
from hotloop.measure.report.markdown import Markdown
from hotloop.measure.text import one_line, printable
from hotloop.profiling import steps

ERROR, UNDECIDED, INTERRUPTED = 2, 3, 130
_METRIC_ALIASES = {"wall": WALL, "time": WALL} | {rate.name: key for key, rate in RATES.items()}
_TONES = {"slower": "bold red", "faster": "bold green", "same": "bold", "inconclusive": "bold yellow"}


def parse_seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(s|m|h|)", str(text))
    seconds = float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1) if found else 0
    if not 0 < seconds <= 500 * 3600:
        raise typer.BadParameter("give a time above 0 and up to 500 hours, such as 90, 90s, 5m or 2h.")
    return seconds


def _fraction(text: str) -> float:
    try:
        value = float(str(text).removesuffix("%")) / (100 if str(text).endswith("%") else 1)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1:
        raise typer.BadParameter("give a fraction from 0 up to 1, such as 0.02 or 2%.")
    return value


def _metric(text: str | None) -> str | None:
    if text not in (None, "auto", *RATES, *_METRIC_ALIASES):
        raise typer.BadParameter(f"choose from auto, {', '.join(RATES)}.")
    return None if text in (None, "auto") else _METRIC_ALIASES.get(str(text), text)


def one_of(*choices: str) -> Callable[[str | None], str | None]:
    def check(text: str | None) -> str | None:
        if text is not None and text not in choices:
            raise typer.BadParameter(f"choose from {', '.join(choices)}.")
        return text

    return check


def _option(*names: str, panel: str, help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, **settings)


_ENVIRONMENTS, _MEASURING = "Environments", "Measuring"
Command = Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", help="{tmp} is a fresh folder each run.")]
Python = Annotated[
    str | None, _option(panel=_ENVIRONMENTS, metavar="3.X|PATH", help="3.7 or later. Default: hotloop's.")
]
With = Annotated[list[str] | None, _option("--with", panel=_ENVIRONMENTS, metavar="SPEC", help="Also install in each.")]
NoDeps = Annotated[
    list[str] | None,
    _option("--no-deps", panel=_ENVIRONMENTS, metavar="SPEC", help="Also install in each, without its dependencies."),
]
Rebuild = Annotated[bool, _option("--rebuild", panel=_ENVIRONMENTS, help="Do not reuse cached environments.")]
AllowShared = Annotated[
    bool, _option("--allow-shared-files", panel=_ENVIRONMENTS, help="Only warn if two packages write the same files.")
]
Setup = Annotated[
    str | None, _option(panel=_ENVIRONMENTS, metavar="COMMAND", help="A shell command that builds each commit.")
]
Seconds = Annotated[
    float | None,
    _option(panel=_MEASURING, parser=parse_seconds, metavar="TIME", help="End each run this long after its warm-up."),
]
RatesOf = Annotated[
    str | None,
    _option(
        panel=_MEASURING,
        callback=one_of("rank", "job"),
        metavar="rank|job",
        help="With several ranks: whose work a rate counts.",
    ),
]
Metric = Annotated[
    str | None,
    _option(panel=_MEASURING, callback=_metric, help=f"{', '.join(RATES)}. Default: the first that all runs give."),
]
Pattern = Annotated[
    str | None, _option(panel=_MEASURING, metavar="REGEX", help="Finds the rate, as in 'hotloop logs'.")
]
Threshold = Annotated[
    float | None,
    _option(
        panel=_MEASURING, parser=_fraction, metavar="FRACTION", help="The least change that counts. Default: 0.02."
    ),
]
MaxRuns = Annotated[int, _option(panel=_MEASURING, min=1, max=10**6, metavar="N", help="For each variant.")]
Warmup = Annotated[
    int, _option(panel=_MEASURING, min=0, max=10**6, metavar="N", help="Runs of each that do not count.")
]
Budget = Annotated[
    float | None,
    _option(
        "--time-budget", panel=_MEASURING, parser=parse_seconds, metavar="TIME", help="For a comparison, such as 10m."
    ),
]
Timeout = Annotated[float | None, _option(panel=_MEASURING, parser=parse_seconds, metavar="TIME", help="For one run.")]
QualityTolerance = Annotated[
    float,
    _option(panel=_MEASURING, parser=_fraction, metavar="FRACTION", help="Warn if final quality differs by more."),
]
Seed = Annotated[int | None, _option(panel=_MEASURING, metavar="N", help="Fixes the order of the runs.")]
Explain = Annotated[bool, typer.Option("--explain", help="Profile both sides, and list the functions that grew most.")]
MarkdownFlag = Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")]


@contextmanager
def guarded(context: typer.Context) -> Iterator[None]:
    """Keeps errors off exit status 1, which is a verdict, and takes a request to terminate as Ctrl-C."""
    if context.params["as_json"] and context.params["markdown"]:
        context.fail("Choose one of --json and --markdown.")
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    with as_bad_use(context):
        try:
            yield
        except (InstallError, OSError) as error:
            say(f"{context.command_path}: {error}\n{getattr(error, 'output', '')}".rstrip(), stderr=True)
            raise typer.Exit(ERROR) from None
        except (ValueError, MissingExtra, typer.Exit):
            raise
        except Exception:
            traceback.print_exc()
            raise typer.Exit(ERROR) from None
        finally:
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)


def _measuring(context: typer.Context) -> tuple[Runner, Settings]:
    """From the options that both commands have."""
    given = context.params
    settings = Settings(
        metric=given["metric"],
        threshold=Settings.threshold if given["threshold"] is None else given["threshold"],
        max_runs=given["max_runs"],
        warmup=given["warmup"],
        budget_s=given["time_budget"] or math.inf,
        quality_tolerance=given["quality_tolerance"],
        seed=given["seed"],
        seconds=given["seconds"],
        rates_of=given["rates_of"],
    )
    runner = Runner(given["pattern"], given["timeout"], settings.metric, seconds=settings.seconds, counter=steps)
    return runner, settings


@contextmanager
def workflow(context: typer.Context, *, builds: bool, commits: bool) -> Iterator[Workflow]:
    """`builds` asks for environments even where no option does."""
    given = context.params
    if given["setup"] and not commits:
        raise ValueError("--setup builds commits, so it goes with --rev or --git. For packages, use --with.")
    runner, settings = _measuring(context)
    with ExitStack() as stack:
        builder = None
        worktrees = stack.enter_context(Worktrees(given["setup"])) if commits else None
        if builds or given["python"] or given["with_"] or given["no_deps"]:
            options = {"rebuild": given["rebuild"], "allow_clashes": given["allow_shared_files"]}
            builder = stack.enter_context(
                Builder(given["python"], given["with_"] or (), given["no_deps"] or (), **options)
            )
        yield Workflow(runner, settings, stack.enter_context(progress_bar()), builder, given["explain"], worktrees)


def present(
    result: ComparisonResult | BisectionResult, words: ModuleType, *, as_json: bool, markdown: bool, report: Path | None
) -> None:
    """`words` is the report module of the command. The page comes last, so that trouble with it loses nothing."""
    try:
        if as_json:
            print_json(result)
        else:
            _print_words(result, words, markdown)
    finally:  # printing can fail, as on a full disk
        if report:
            words.write_page(result, report)


def _print_words(result: ComparisonResult | BisectionResult, words: ModuleType, markdown: bool) -> None:
    verdict, details, tone = words.headline(result)
    out = Markdown(verdict, details) if markdown else Terminal(verdict, details, tone)
    for warning in load.warnings(result["machine"]):
        out.warning(warning)
    words.write_table(result, out)
    words.write_details(result, out)
    if markdown:
        facts = result["machine"]
        out.text(f"Machine: {facts['cpu']}, {facts['cpu_count']} CPUs, {facts['system']}.")
        say(out)


class Terminal:
    def __init__(self, verdict: str, details: Iterable[str], tone: str) -> None:
        say(verdict, _TONES[tone])
        for line in details:
            say(line)
        self._under_heading = False

    def heading(self, text: str) -> None:
        say(f"\n{one_line(text)}", "bold")
        self._under_heading = True

    def text(self, text: str) -> None:
        say(text)

    def warning(self, text: str) -> None:
        say(f"\nWarning: {one_line(text)}", "yellow")

    def verbatim(self, text: str) -> None:
        say("\n".join(f"  | {line}" for line in printable(text).splitlines()))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], *, words: int = 1) -> None:
        if not self._under_heading:
            say()
        print_table(header, rows, words=words)
