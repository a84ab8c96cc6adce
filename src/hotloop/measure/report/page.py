"""One HTML file with no script and nothing to fetch. Every method escapes the text that it is given."""

from __future__ import annotations

import datetime
import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hotloop.measure import load, machine
from hotloop.measure.report.plots import VERDICT_COLOURS, Plot
from hotloop.measure.text import printable

_STYLE = """
body { margin: 0 auto; padding: 1.5rem 1rem 3rem; max-width: 62rem; font: 16px/1.5 system-ui, sans-serif;
       color: #1f2328; background: #fff; overflow-wrap: anywhere }
header { border-left: 6px solid; padding: .6rem 1rem; background: #f6f8fa }
header p { margin: .3rem 0 0; color: #1f2328 }
h1 { margin: 0; font-size: 1.4rem; line-height: 1.3 }
h2 { margin: 2rem 0 .5rem; font-size: 1.1rem }
figure, .table { margin: 1rem 0; overflow-x: auto }
svg { display: block; width: 100%; min-width: 34rem; height: auto }
figcaption, footer { color: #59636e; font-size: .875rem }
footer { margin-top: 2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .925rem }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #d1d9e0; text-align: right; vertical-align: top }
td { white-space: nowrap }
th, td { overflow-wrap: normal }
.words { text-align: left; white-space: normal; min-width: 7rem }
pre { padding: .8rem; background: #f6f8fa; font-size: .825rem; white-space: pre-wrap }
.warning { padding: .5rem 1rem; background: #fff8c5; white-space: pre-wrap }
"""


class Page:
    """Starts with `verdict`, coloured by `tone` (a verdict's name), and `details`. Ends with the machine."""

    def __init__(self, title: str, verdict: str, details: Iterable[str] = (), tone: str = "") -> None:
        self._title = title
        colour = VERDICT_COLOURS.get(tone, "#1f2328")
        lines = "".join(_tag("p", line) for line in details)
        self._parts = [f'<header style="color: {colour}">{_tag("h1", verdict)}{lines}</header>']

    def heading(self, text: str) -> None:
        self._parts.append(_tag("h2", text))

    def text(self, text: str) -> None:
        self._parts.append(_tag("p", text))

    def warning(self, text: str) -> None:
        self._parts.append(_tag("p", text, "warning"))

    def verbatim(self, text: str) -> None:
        self._parts.append(_tag("pre", text))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], *, words: int = 1) -> None:
        """The first `words` columns are set left and may wrap; the others are figures. `header` may be empty."""

        def row(tag: str, cells: Sequence[object]) -> str:
            return f"<tr>{''.join(_tag(tag, cell, 'words' * (at < words)) for at, cell in enumerate(cells))}</tr>"

        body = "\n".join(row("td", cells) for cells in rows)
        self._parts.append(f'<div class="table"><table>{row("th", header) if header else ""}\n{body}</table></div>')

    def plot(self, plot: Plot, caption: str = "") -> None:
        self._parts.append(f"<figure>{plot.svg}{_tag('figcaption', caption)}</figure>")

    def write(self, path: Path, facts: Mapping[str, Any] | None = None) -> None:
        """`facts` is the document's `machine`, where the caller has it. A busy one is said under the verdict."""
        facts = facts or machine.describe()
        self._parts[1:1] = [_tag("p", each, "warning") for each in load.warnings(facts)]
        self.heading("Machine and versions")
        rows = [
            ("Processor", f"{facts['cpu']}, {facts['cpu_count']} CPUs"),
            ("System", f"{facts['system']}, Python {facts['python']}"),
            ("Beside hotloop", ", ".join(f"{name} {version}" for name, version in facts["versions"].items())),
        ]
        self.table((), rows, words=2)
        now = datetime.datetime.now(datetime.timezone.utc)
        lines = [
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"{_tag('title', self._title)}<style>{_STYLE}</style></head><body>",
            *self._parts,
            _tag("footer", f"{self._title}, {now:%Y-%m-%d %H:%M} UTC"),
            "</body></html>\n",
        ]
        path.write_text("\n".join(lines), encoding="utf-8")


def _tag(name: str, text: object, style: str = "") -> str:
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{html.escape(printable(text))}</{name}>"
