"""hotloop profile"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from hotloop.cli import trials
from hotloop.cli.output import JsonFlag, ReportOption, as_bad_use, print_json, progress_bar, say
from hotloop.extras import require
from hotloop.measure.load import Load, warnings
from hotloop.profiling.command import Command

if TYPE_CHECKING:
    from hotloop.profiling.analysis.breakdown import Breakdown
    from hotloop.profiling.result import Profile

_WAIT_S, _TRY_PROFILE_S, _TRIAL_S = 60, 10, 3


def profile(
    context: typer.Context,
    command: trials.Command = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            parser=trials.parse_seconds, metavar="TIME", help="End the script this long after its first step."
        ),
    ] = None,
    try_: Annotated[
        bool, typer.Option("--try", help="Also try the fixes that need no edit. The script runs many times.")
    ] = False,
    max_runs: Annotated[int, typer.Option(min=3, max=1000, metavar="N", help="With and without each fix.")] = 8,
    wait: Annotated[
        float | None,
        typer.Option(
            parser=trials.parse_seconds,
            metavar="TIME",
            help=f"End a script that has not stepped by then. Default: {_WAIT_S} s more than --seconds.",
        ),
    ] = None,
    report: ReportOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say where an unedited PyTorch script's time goes, which lines cost most, and what to do about it.

    Exits with the script's status, or 0 if hotloop ended it.

    Example: hotloop profile --seconds 20 -- python train.py

    Example: hotloop profile --try --report out.html -- python train.py --out {tmp}
    """
    from hotloop.profiling import report as words  # `hotloop run` should not wait for these imports
    from hotloop.profiling.profile import profile as run_profile

    with as_bad_use(context):
        parsed = Command.parse(command or [])
        if try_:
            require("scipy.stats", "measure")
            _announce_runs(parsed)
        limit_s = seconds or (_TRY_PROFILE_S if try_ else None)
        load = Load()
        load.pause()
        try:
            document, loop = run_profile(
                parsed,
                seconds=limit_s,
                wait_s=wait or (limit_s and limit_s + _WAIT_S),
                output_to_stderr=as_json,
            )
        except OSError as error:
            raise ValueError(f"Cannot run {parsed.words[0]}: {error.strerror}.") from None
    load.pause()
    document["machine"] = load.machine()
    try:
        if not as_json:
            say()
            terminal = trials.Terminal(*words.headline(document))
            words.write_profile(document, terminal)
        if try_:
            _try_fixes(parsed, document, loop, seconds or _TRIAL_S, max_runs, load)
            document["machine"] = load.machine()
        if as_json:
            print_json(document)
        else:
            for warning in warnings(document["machine"]):
                terminal.warning(warning)
            if "compared_steps" in document:
                words.write_fixes(document, terminal)
    finally:  # printing can fail, as on a full disk
        if report:
            words.write_page(document, report)
    ended = document["ended"]
    raise typer.Exit(
        {"stopped": 0, "no_step": 0, "interrupted": trials.INTERRUPTED}.get(ended, document["exit_status"])
    )


def _announce_runs(command: Command) -> None:
    outputs = "Each run gets a fresh {tmp}."
    if not command.uses_scratch:
        outputs = "Each run writes its files again: to keep them apart, put {tmp} in the command's output paths."
    say(f"--try will run the script several times, for a few seconds each. {outputs}", "yellow", stderr=True)


def _try_fixes(
    command: Command, document: Profile, loop: Breakdown | None, seconds: float, max_runs: int, load: Load
) -> None:
    from hotloop.profiling import trying

    if loop is None or document["steps"] < 2 or document["ended"] not in ("finished", "stopped"):
        reason = "the script must first run two or more steps without an error"
        trying.skip_all(document, reason)
        say(f"\nNo fix is tried, as {reason}.", "yellow", stderr=True)
        return
    say(f"\nEach fix that could help gets up to {2 * max_runs} runs. Ctrl-C keeps what is done.", stderr=True)
    try:
        with progress_bar() as show:

            def before_a_run(doing: str, done: float, total: float | None) -> None:
                show(doing, done, total)
                load.pause()

            trying.Trials(command, loop, seconds, max_runs, before_a_run).run(document)
    except KeyboardInterrupt:
        document["ended"] = "interrupted"
