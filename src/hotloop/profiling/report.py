"""A profile in words and tables, for the terminal and for the page."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from hotloop.compare.report.comparison import Writer
from hotloop.measure.report import Page, bar_charts, plots
from hotloop.measure.text import duration, one_line, three_digits
from hotloop.profiling.result import Finding, Fix, Line, Profile

_PHASE_NAMES = {"metrics": "metrics and logging"}
_LEAST_SHOWN = 0.01


def headline(profile: Profile) -> tuple[str, list[str], str]:
    """The verdict, the lines below it, and its tone."""
    details = list(filter(None, [_ending(profile)]))
    if not profile["steps_per_s"]:
        verdict = "The script never stepped: no torch optimizer took a step in it, so there is no loop to divide."
        return verdict, [f"It ran for {duration(profile['wall_s'])}.", *details], "inconclusive"
    startup, loop, after = (duration(profile[key] or 0) for key in ("startup_s", "loop_s", "after_s"))
    steps, rate = profile["steps"], profile["steps_per_s"]
    pace = (
        f"{steps:,} step{'s' * (steps > 1)} at {three_digits(rate)} steps/s, {duration(1 / rate)} each. "
        f"Start-up{' and the first step' * (steps > 1)} took {startup}, the loop {loop}, and the rest {after}."
    )
    details = [pace, *details]
    if profile["slowest_rank"] is not None:
        details.append(f"The other ranks wait for rank {profile['slowest_rank']}, so the figures are that rank's.")
    elif len(profile["ranks"]) > 1 and profile["shown_rank"] is not None:
        details.append(f"No rank holds the others up. The figures are those of rank {profile['shown_rank']}.")
    if not profile["findings"]:
        model = profile["shares"]["forward"] + profile["shares"]["backward"]
        verdict = f"No findings: none of the known faults is here. The forward and backward passes take {model:.0%}."
        return verdict, details, "faster"
    count, first = len(profile["findings"]), profile["findings"][0]
    which = "1 finding, which takes" if count == 1 else f"{count} findings. The costliest takes"
    return f"{which} {_share(first)} of the loop's time. {first['problem']}", details, "inconclusive"


def write_profile(profile: Profile, out: Writer) -> None:
    for note in profile["notes"]:
        out.warning(note)
    if profile["steps_per_s"]:
        out.heading("Where a step's time goes")
        _write_shares(profile, profile["steps_per_s"], out)
    if isinstance(out, Page) and len(profile["step_times"]) > 1:
        out.heading("Step time over the run")
        caption = "From the end of one step to the end of the next, with any evaluation or checkpoint between."
        steps, seconds = zip(*profile["step_times"], strict=True)
        series = {"step time": (steps, [each * 1e3 for each in seconds])}
        out.plot(plots.rate_over_time(series, "step", "milliseconds"), caption)
    most = 30 if isinstance(out, Page) else 8
    _write_lines("Your costliest lines", profile["lines"], most, out)
    if isinstance(out, Page) or (profile["startup_s"] or 0) > max(profile["loop_s"] or 0, 10):
        _write_lines("Start-up, by its own time", profile["startup_lines"], 3, out)
    if waits := profile["device_waits"][:most]:
        out.heading("Waits for the GPU")
        rows = [
            (_place(each["file"], each["line"]), f"{each['per_step']:.3g}", f"{each['share']:.0%}") for each in waits
        ]
        out.table(("line", "in each step", "share"), rows)
    for number, finding in enumerate(profile["findings"], 1):
        _write_finding(number, finding, len(profile["ranks"]) > 1, out)


def write_fixes(profile: Profile, out: Writer) -> None:
    """Its last line is the command that keeps the gains."""
    fixes, total, command = profile["fixes"], profile["total"], profile["run_command"]
    out.heading("Fixes, each on top of those kept before it")
    if fixes:
        rows = [(_kept(fix), fix["name"], fix["verdict"], _ratio(fix), _result(fix)) for fix in fixes]
        out.table(("", "fix", "verdict", "speed (95% interval)", "result"), rows, words=5)
        if isinstance(out, Page):
            drawn = [*fixes, total] if total and total not in fixes else fixes  # the total is the headline's figure
            ratios = [plots.Ratio(e["name"], e["speed_ratio"] or 1, e["interval"], e["verdict"]) for e in drawn]
            out.plot(plots.ratios(ratios, 0.02))
        out.text(f"Speed leaves start-up out. The result is that of the first {profile['compared_steps']} steps.")
    for each in profile["not_tried"]:
        out.text(f"Left out, {each['name']}: {each['reason']}.")
    for fix in fixes:
        if (
            fix["verdict"] == "faster"
            and not fix["kept"]
            and (fix["changes_random_stream"] or fix["same_result"] is None)
        ):
            out.text(f"Add '{fix['name']}' yourself if other random numbers will do, as with another seed.")
    if any(fix["verdict"] == "inconclusive" for fix in fixes):
        out.text("A larger --max-runs or --seconds may settle what is inconclusive.")
    if command is None:
        out.heading("No fix was proven to be faster with the same result.")
        return
    out.heading(f"{_gain(total)} To keep it:" if total else "To keep the gains:")
    (out.verbatim if isinstance(out, Page) else out.text)(command)


def write_page(profile: Profile, path: Path) -> None:
    verdict, details, tone = headline(profile)
    if total := profile.get("total"):
        details.insert(0, f"With fixes that need no edit: {_gain(total)}")
    page = Page("hotloop profile", verdict, [*details, f"Command: {profile['command']}"], tone)
    write_profile(profile, page)
    if "fixes" in profile:
        write_fixes(profile, page)
    page.write(path, profile["machine"])


def _ending(profile: Profile) -> str | None:
    status = profile["exit_status"]
    return {
        "finished": None,
        "stopped": "hotloop ended the script at a step's edge."
        + f" It then exited with status {status}." * bool(status),
        "no_step": "hotloop ended it, as no step came in time. If its start-up takes longer, raise --wait.",
        "interrupted": "The script was interrupted. This is the profile so far.",
        "failed": f"The script failed with status {status}. This is the profile so far.",
    }[profile["ended"]]


def _write_shares(profile: Profile, rate: float, out: Writer) -> None:
    shares = {_PHASE_NAMES.get(phase, phase): share for phase, share in profile["shares"].items()}
    if isinstance(out, Page):
        out.plot(bar_charts.shares(shares, 1 / rate))
    else:
        rows = [(name, f"{share:.0%}", duration(share / rate)) for name, share in shares.items() if share >= 0.0005]
        out.table(("phase", "share", "per step"), rows)
    if len(profile["ranks"]) > 1:
        out.heading("Each rank" if profile["shown_rank"] is not None else "Each process")
        ranks = [
            (
                f"process {each['pid']}" if each["rank"] is None else f"rank {each['rank']}",
                f"{each['steps']:,}",
                *(f"{share:.0%}" for share in (*each["shares"].values(), each["waiting"])),
            )
            for each in profile["ranks"]
        ]
        out.table(("", "steps", *profile["shares"], "of which waiting"), ranks)


def _write_lines(title: str, lines: Sequence[Line], most: int, out: Writer) -> None:
    rows = []
    for line in (each for each in lines[:most] if each["share"] >= _LEAST_SHOWN):
        phase = (line["phase"] or "") + " (worker)" * line["in_worker"]
        text = one_line(line["text"], None if isinstance(out, Page) else 72)
        rows.append((f"{line['share']:4.0%}", phase, _place(line["file"], line["line"]), text))
        if line["phase"] is None and line["share"] >= 0.25 and not line["text"].startswith(("import ", "from ")):
            # A line such as trainer.train() says nothing by itself.
            callees = (each for each in line["callees"] if each["share"] >= _LEAST_SHOWN)
            rows += [("", "", f"{each['share']:4.0%} in", each["function"]) for each in callees]
    if rows:
        out.heading(title)
        shown = [0, 1, 2, 3] if any(row[1] for row in rows) else [0, 2, 3]
        header, *body = ([row[at] for at in shown] for row in (("share", "phase", "line", "source"), *rows))
        out.table(header, body, words=4)


def _write_finding(number: int, finding: Finding, has_ranks: bool, out: Writer) -> None:
    rank = f" on rank {finding['rank']}" if has_ranks and finding["rank"] is not None else ""
    out.heading(f"Finding {number}: {finding['id']}, {_share(finding)} of the loop's time{rank}")
    out.text(finding["problem"])
    if finding["file"] and finding["line"]:
        out.verbatim(f"{_place(finding['file'], finding['line'])}  {one_line(finding['text'], 160)}")
    advice, _, code = finding["remedy"].partition("\n")
    out.text(advice)
    out.verbatim(code)
    if finding["fix"]:
        out.text(f"With no edit: hotloop run --fix {finding['fix']}")


def _share(finding: Finding) -> str:
    if finding["bound"] == "at least" and finding["share"] < 0.005:
        return "an unmeasured share"
    return f"{finding['bound'] or ''} {finding['share']:.0%}".strip()


def _place(file: str, line: int) -> str:
    return f"{file.removeprefix(os.path.join(os.getcwd(), ''))}:{line}"


def _kept(fix: Fix) -> str:
    return "kept" if fix["kept"] else "dropped"


def _ratio(fix: Fix) -> str:
    interval = f" ({fix['interval'][0]:.2f} to {fix['interval'][1]:.2f})" if fix["interval"] else ""
    return f"{fix['speed_ratio']:.2f}×{interval}"


def _result(fix: Fix) -> str:
    if fix["changes_random_stream"]:
        return "not the same: it changes the random stream"
    if fix["same_result"] is None:
        return "unknown: the stock script does not repeat its own losses"
    if fix["same_result"]:
        return f"the same losses, to {fix['loss_difference']:.0e}" if fix["loss_difference"] else "the same losses"
    return "not the same: the losses differ" + (f" by {fix['loss_difference']:.2%}" if fix["loss_difference"] else "")


def _gain(total: Fix) -> str:
    return f"{_ratio(total)} as fast as stock. Result: {_result(total)}."
