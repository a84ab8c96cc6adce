"""The result of `bisect` in words and tables."""

from __future__ import annotations

import re
from pathlib import Path

from hotloop.compare.report import comparison as compare
from hotloop.compare.results import BisectionResult, Step
from hotloop.measure.rates import RATES
from hotloop.measure.report import Page, plots
from hotloop.measure.text import one_line


def headline(result: BisectionResult) -> tuple[str, list[str], str]:
    verdict, details, tone = _headline(result)
    return _short(verdict), list(map(_short, details)), tone


def _headline(result: BisectionResult) -> tuple[str, list[str], str]:
    fast, slow, noun, commits = result["last_fast"], result["first_slow"], _noun(result), result.get("commits", {})
    if slow is None or result["confirmation"] is None:
        of = "" if commits else f" of {result['package']}"
        return f"No first slow {noun}{of} was found", [result["reason"] or ""], "inconclusive"
    found = result["confirmation"]["comparisons"][0]
    ratio, interval = compare.ratio_cells(found)
    details = [compare.commit_line(slow, commits)] if commits else []
    details.append(f"It runs at {ratio} times the speed of {fast}, the last fast {noun} (95% interval {interval}).")
    details += [
        f"It came in with the merge {compare.commit_line(each, commits)}." for each in result.get("merges", [])[::-1]
    ]
    if between := result["skipped_between"]:
        details.append(f"The slowdown may have come with {' or '.join(between)}, which had to be skipped.")
    whole, first = result["steps"][0], next(step for step in result["steps"] if step["release"] == slow)
    if (
        first["interval"]
        and whole["interval"]
        and whole["interval"][1] < first["interval"][0] * (1 - first["threshold"])
    ):
        details.append(f"{whole['release']} is slower still. For the next slowdown, use --good {slow}.")
    if unmeasured := result["not_measured_before"]:
        which = ", ".join(unmeasured) if len(unmeasured) <= 4 else f"{len(unmeasured)} earlier {noun}s"
        details.append(f"Not measured, and taken to be fast: {which}. --every measures each {noun}.")
    name, size = slow if commits else f"{result['package']} {slow}", compare.change(found["speed_ratio"] or 1)
    return f"{name} is the first slow {noun}{' that runs' if between else ''}, slower by {size}", details, "slower"


def _noun(result: BisectionResult) -> str:
    return "commit" if "commits" in result else "release"


def _short(text: str) -> str:
    return re.sub(r"\b([0-9a-f]{10})(?:[0-9a-f]{30}|[0-9a-f]{54})\b", r"\1", text)


def _label(release: str, result: BisectionResult) -> str:
    commit = result.get("commits", {}).get(release)
    return f"{_short(release)} ({one_line(commit['subject'], 32)})" if commit else release


def write_table(result: BisectionResult, out: compare.Writer) -> None:
    if steps := _steps(result):
        metric = steps[0]["metric"]
        out.heading(f"Against {_label(result['releases'][0], result)}")
        rows = [
            [
                _label(step["release"], result),
                {True: "slow", False: "fast", None: "unfinished"}[step["slow"]] if result["steps"][0]["slow"] else "",
                step["verdict"],
                *compare.ratio_cells(step),
                compare.value_cell(step["median"], metric),
                step["runs"],
                f"{step['threshold'] * 100:.3g}%",
            ]
            for step in steps
        ]
        header = [
            _noun(result),
            "taken as",
            "verdict",
            "speed ratio",
            "95% interval",
            RATES[metric].name,
            "runs",
            "threshold",
        ]
        out.table(header, rows, words=3)


def write_details(result: BisectionResult, out: compare.Writer) -> None:
    confirmation = result["confirmation"]
    shown = confirmation["warnings"] if confirmation else []
    of_steps = (each for step in result["steps"] for each in step["warnings"] if each not in shown)
    for warning in map(_short, dict.fromkeys((*result.get("warnings", ()), *of_steps))):
        out.warning(warning)
    for skipped in result["skipped"]:
        out.heading(f"Skipped: {_label(skipped['release'], result)} {skipped['reason']}")
        if skipped["output"]:
            out.verbatim(skipped["output"])
    if confirmation:
        out.heading("The final pair")
        out.text(compare.measured(confirmation))
        compare.write_table(confirmation, out)
        compare.write_details(confirmation, out)


def write_page(result: BisectionResult, path: Path) -> None:
    page = Page("hotloop bisect", *headline(result))
    write_table(result, page)
    if steps := _steps(result):
        good = _short(result["releases"][0])
        rows = [plots.Ratio(good, 1.0), *(compare.ratio_row(_label(step["release"], result), step) for step in steps)]
        if result["confirmation"] and (slow := result["first_slow"]):  # the figure of the headline
            pair = _short(f"the final pair: {slow} against {result['last_fast']}")
            rows.append(compare.ratio_row(pair, result["confirmation"]["comparisons"][0]))
        page.plot(plots.ratios(rows), f"The speed of each measured {_noun(result)} against {good}, with its interval.")
    write_details(result, page)
    if result["confirmation"]:
        compare.write_runs(result["confirmation"], page)
    page.write(path, result["machine"])


def _steps(result: BisectionResult) -> list[Step]:
    return sorted(result["steps"], key=lambda step: result["releases"].index(step["release"]))
