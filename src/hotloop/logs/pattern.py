"""The user's own regular expression.

Where a group matches only part of a number such as 1,234.5, the whole number is read, and a note says so.
"""

from __future__ import annotations

import re

from hotloop.logs.rules import BEFORE, NUMBER, RATES, Fields, Format, Rule, Statement, number, to_rates

_WHOLE_NUMBER = re.compile(rf"(?P<digits>{NUMBER})(?P<scale>[kKM](?![A-Za-z]))?")
_IN_A_NUMBER = re.compile(r"[\d.,]*(?:\d[eE][-+]?\d*)?\Z")
PATTERN_GROUPS = (*RATES, "step_s", "step_ms", "step", "epoch", "loss", "accuracy", "perplexity")


class _UserRule(Rule):
    def __init__(self, pattern: str) -> None:
        super().__init__("")
        try:
            self.head = re.compile(pattern, re.MULTILINE)
        except re.error as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from None
        names = dict(self.head.groupindex)
        unnamed = sorted(set(range(1, self.head.groups + 1)) - set(names.values()))
        if unknown := names.keys() - set(PATTERN_GROUPS):
            raise ValueError(f"the pattern's group {min(unknown)!r} must be one of {', '.join(PATTERN_GROUPS)}")
        if names.keys().isdisjoint(PATTERN_GROUPS[:6]):
            if len(unnamed) != 1:
                raise ValueError(r"the pattern needs one group for the speed, as in 'speed=(?P<samples_per_s>[\d.]+)'")
            names["samples_per_s"] = unnamed[0]
        self._groups = names

    def statement(self, head: re.Match[str], end: int) -> Statement:
        text, start = head.string, head.start()
        fields: Fields = {"_loose": True}
        for name, group in self._groups.items():
            try:
                fields[name] = number((head[group] or "").rstrip(".,"))
            except ValueError:
                if not _WHOLE_NUMBER.fullmatch(head[group] or ""):
                    continue
            fields |= self._whole_number(head, name)
        to_rates(fields)
        before = text[max(0, start - BEFORE) : start]
        rest = text[head.end() : min(end, head.end() + BEFORE)].partition("\n")[0]
        body = before.rpartition("\n")[2] + head[0][:BEFORE] + rest
        return Statement(self, start, before, body, fields, "", text[head.end() : min(end, head.end() + BEFORE)])

    def _whole_number(self, head: re.Match[str], name: str) -> Fields:
        """Where a group took part of a number, as `[\\d.]+` does of 1,234.5: the whole of it, and a note."""
        text, (start, end) = head.string, head.span(self._groups[name])
        end = start + len(text[start:end].rstrip(".,"))
        start = end - len(text[start:end].lstrip())
        run = _IN_A_NUMBER.search(text, max(0, start - 40), start)
        numbers = _WHOLE_NUMBER.finditer(text, run.start() if run else start, end + 60)
        whole = next((each for each in numbers if each.start() <= start < each.end()), None)
        if not whole or (whole["digits"].rstrip(".") == text[start:end] and not whole["scale"]):
            return {}
        others = [head.span(group) for other, group in self._groups.items() if other != name]
        if any(begin < whole.end() and whole.start() < finish for begin, finish in others):  # as in "10,812.5"
            return {}
        if whole["digits"].rstrip(".") == text[start:end] and head.end() > end:  # the pattern spells the k out
            return {"_note": f"--pattern's {name} leaves out the '{whole['scale']}' after it, so it is not to scale."}
        if "," in text[max(start - 1, head.start()) : start] + text[end : min(end + 1, head.end())]:
            return {"_note": f"--pattern's {name} takes a comma beside it to part two numbers, not to be in one."}
        value = number(whole["digits"]) * {"k": 1e3, "K": 1e3, "M": 1e6}.get(whole["scale"], 1)
        if whole.span() == (start, end):
            return {name: value}
        return {
            name: value,
            "_note": f"--pattern's {name} matched only part of a number, so the whole number was read.",
        }


def from_pattern(pattern: str) -> Format:
    return Format("pattern", ("",), [_UserRule(pattern)], rank=2)
