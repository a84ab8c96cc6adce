"""CSV as programs write it and as spreadsheets save it.

Commas, semicolons, tabs or bars may divide the cells, and up to 29 lines may stand above the header.
"""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hotloop.logs import clock, names, quality

_SEPARATORS = ",\t|;"
_BLANKS = " "
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MOST_TITLE_LINES = 30
_UNFINISHED = "\x1f"  # marks a last line without a line break, and is blank space to `strip`
_COUNTERS = "step", "epoch", "_rank", "_side"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_FIGURE = re.compile(r"[-+.]?\d[\d\s.,:'\u2019edhms+-]*|nan", re.I)
_HOLDS_A_VALUE = re.compile(r"\A[-+.]?\d[\d\s.,:/e+-]*\Z|[:=]\s*\d|\s\d+\.\d")
_SERIAL_DATE = re.compile(r"[45]\d{4}[.,]\d{5,}")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NOT_OF_THE_NUMBER = str.maketrans({"\u2212": "-"} | dict.fromkeys(" \xa0\u202f\u2009'\u2019%"))
_TOTAL_ROW = re.compile(r"\s*(?:(?:grand |sub)?totals?|sum|average|avg|mean|median)\b", re.I)


class Layout(NamedTuple):
    separator: str
    title_lines: int
    header: list[str]
    decimal_mark: str | None  # None where no number at the start of the file shows it


def layout_of(start: str) -> Layout | None:
    """Finds a header that names a rate or a time, with numbers under it."""
    lines = re.split(r"\r\n?|\n", start)
    filled = [at for at, line in enumerate(lines[:1000]) if line.strip(f'{_SEPARATORS}" ')]
    for at, separator in itertools.product(filled[:_MOST_TITLE_LINES], _SEPARATORS):
        if separator not in lines[at] and separator != _SEPARATORS[-1]:
            continue
        try:
            header = [_column(cell) for cell in next(_reader(lines[at : at + 1], separator), [])]
            speeds = [place for place, name in enumerate(header) if _tells_speed(name)]
            if not speeds or any(map(_HOLDS_A_VALUE.search, header)) or re.search(r"\d", header[speeds[0]]):
                continue
            rows = [row for row in _reader(lines[at + 1 : at + 2000], separator) if len(row) > speeds[0]]
        except csv.Error:
            continue
        cells = [row[place].strip() for row in rows for place in speeds if place < len(row) and row[place].strip()]
        numeric = sum(bool(_FIGURE.fullmatch(cell) or clock.stamp(cell[:32])) for cell in cells)
        is_sparse = not cells and len(rows) > 1 and len(rows[0]) == len(header) and any(map(_FIGURE.fullmatch, rows[0]))
        if 2 * numeric > len(cells) or is_sparse:
            _refuse_serial_dates(header, rows)
            return Layout(separator, at, header, _decimal_mark(rows, separator))
    return next(filter(None, (_printed_layout(lines, at) for at in filled)), None)


def _printed_layout(lines: list[str], at: int) -> Layout | None:
    """Columns that blanks set apart, as fastai, skorch and Chainer print them."""
    header = lines[at].split()
    counter = names.of_column(header[0]) if header else None
    if not counter or counter.field not in ("step", "epoch") or any(map(_FIGURE.fullmatch, header)):
        return None
    below = (_printed_row(line) for line in lines[at + 1 : at + 3])
    is_table = any(map(_tells_speed, header)) and any(len(row) == len(header) for row in below)
    return Layout(_BLANKS, at, header, ".") if is_table else None


def _printed_row(line: str) -> list[str]:
    """Empty for a line of other output."""
    cells = _COLOUR.sub("", line).split()
    return cells if all(map(_FIGURE.fullmatch, cells)) else []


def rows(lines: Iterable[str], layout: Layout) -> Iterator[dict[str, str]]:
    """The cells that mean something, with numbers as Python spells them."""
    wanted = [(at, name) for at, name in enumerate(layout.header) if names.of_column(name) or quality.name_of(name)]
    if twice := [name for _, name in wanted if _tells_speed(name) and layout.header.count(name) > 1]:
        raise ValueError(f"it has several columns for '{twice[0]}'; save each run in a file of its own")
    width = max(at for at, name in enumerate(layout.header) if name) + 1
    if layout.separator == _BLANKS:
        whole = (_printed_row(line) for line in lines if line.endswith(("\n", "\r")))
        yield from ({name: row[at] for at, name in wanted} for row in whole if len(row) == len(layout.header))
        return
    reader = _reader((line if line.endswith(("\n", "\r")) else line + _UNFINISHED for line in lines), layout.separator)
    try:
        for row in reader:
            if reader.line_num <= layout.title_lines + 1 or not any(row) or _TOTAL_ROW.match(row[0]):
                continue
            if any(map(str.strip, row[len(layout.header) :])) and _NUMBER.match(row[0].strip()):
                raise ValueError(
                    f"line {reader.line_num} has more cells than the header; put numbers that hold "
                    f"'{layout.separator}' in quotes"
                )
            if len(row) < width and row[-1].endswith(_UNFINISHED):  # it is still being written
                continue
            cells = ((name, row[at].strip()) for at, name in wanted if at < len(row))
            yield {name: _plain(cell, name, layout, reader.line_num) for name, cell in cells if cell}
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV ({error})") from None


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _column(cell: str) -> str:
    """W&B puts the run's name in front, and adds two columns for the range."""
    return "" if cell.endswith(("__MIN", "__MAX")) else cell.strip(" \t\xa0#").rpartition(" - ")[2]


def _tells_speed(name: str) -> bool:
    meaning = names.of_column(name)
    return meaning is not None and meaning.field not in _COUNTERS


def _refuse_serial_dates(header: list[str], rows: list[list[str]]) -> None:
    for at, name in enumerate(header):
        cells = [row[at] for row in rows if at < len(row) and row[at]]
        is_time = (meaning := names.of_column(name)) and meaning.field in ("_stamp", "_lap_s", "_total_s")
        serials = [cell for cell in cells if _SERIAL_DATE.fullmatch(cell)]
        if is_time and 2 * len(serials) > len(cells) and len({cell[:3] for cell in serials}) < 3:
            raise ValueError(
                f"'{name}' has {serials[0]}, which may be seconds or a spreadsheet's date; format it as a date and "
                "time, or round it to milliseconds"
            )


def _decimal_mark(rows: list[list[str]], separator: str) -> str | None:
    for cell in (cell.translate(_NOT_OF_THE_NUMBER) for row in rows for cell in row):
        marks = re.findall("[.,]", cell)
        if marks and _NUMBER.fullmatch(cell) and not _EITHER_WAY.fullmatch(cell):
            if marks.count(marks[-1]) == 1:
                return str(marks[-1])
            if re.fullmatch(r"\d{1,3}(?:[.,]\d{3})+", cell):  # not a date
                return "," if marks[-1] == "." else "."
    return "." if separator == "," else None


def _plain(cell: str, name: str, layout: Layout, line: int) -> str:
    if layout.decimal_mark == "." and cell.isascii() and cell.replace(".", "", 1).isdigit():
        return cell
    digits = unicodedata.normalize("NFKC", cell).translate(_NOT_OF_THE_NUMBER)
    if not _NUMBER.fullmatch(digits):
        return cell
    mark = layout.decimal_mark
    meaning = names.of_column(name)
    if _EITHER_WAY.fullmatch(digits) and meaning and meaning.field == "step":
        return re.sub("[.,]", "", digits)
    if _EITHER_WAY.fullmatch(digits) and not mark and ("," in digits or layout.separator == ";"):
        raise ValueError(
            f"line {line} has {cell} for '{name}', which may be a fraction or thousands; save the file with "
            "decimal points, commas between cells, and no thousands separator"
        )
    if not _EITHER_WAY.fullmatch(digits):
        mark = _decimal_mark([[digits]], "") or mark
    return digits.replace(".", "").replace(",", ".") if mark == "," else digits.replace(",", "")
