"""Which cells and entrants a run of the metric benchmark has."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hotloop.bench.metrics import placements
from hotloop.bench.metrics.cases import CASES, FAMILY_CASES, FAMILY_SAMPLE, MAIN_CASES, Case, Cell
from hotloop.bench.metrics.entrants import ENTRANTS, label
from hotloop.bench.metrics.family_peers import LIBRARIES
from hotloop.bench.metrics.inputs import KINDS
from hotloop.bench.metrics.placements import HOST, PLACEMENTS

SMALL_BATCHES, SMALL_OUTPUTS = (16, 64, 256, 1024), (10, 128, 1024, 8192)
LARGE_BATCHES, LARGE_OUTPUTS = (100_000, 1_000_000), (100, 500)
QUICK_BATCHES, QUICK_SMALL_OUTPUTS, QUICK_LARGE_OUTPUTS = (16, 1024, 100_000), (10,), (100,)
SMALLEST = 16, 10  # a full run with this size gives each of FAMILY_CASES a small batch too
# For the other metrics outside MAIN_CASES. Their peers would take hours over every size.
FEW_SIZES, QUICK_FEW_SIZES = {(16, 10), (16, 128), (1024, 128), (100_000, 100)}, {(16, 10)}
# With a device these lead up to the large batches, at their widths, so that a crossover falls between two near sizes.
LADDER, QUICK_LADDER = (16, 64, 256, 1024, 4096, 16_384), (16, 128, 1024, 8192)


class Sweep(NamedTuple):
    cells: list[Cell]
    entrants: list[str]
    quick: bool
    with_footprint: bool
    notes: Sequence[str] = ()  # on what is left out because it is not installed


def choose(
    *,
    metrics: Sequence[str] = (),
    batches: Sequence[int] = (),
    outputs: Sequence[int] = (),
    devices: Sequence[str] = (),
    placed: Sequence[str] = (),
    rivals: Sequence[str] = (),
    quick: bool = False,
    families: bool = False,
) -> Sweep:
    """An empty filter means all. Raises ValueError for a choice that is not available."""
    named, metrics = metrics, _among("metric", metrics or FAMILY_SAMPLE * families, list(CASES))
    metrics = [name for name in metrics if named or families or not (quick and CASES[name].size)]
    lacking = {name: CASES[name].needs for name in metrics if not importlib.util.find_spec(CASES[name].needs)}
    if refused := [name for name in named if name in lacking]:
        raise ValueError(f"{refused[0]} needs {lacking[refused[0]]}, which is not installed. Install it with pip.")
    metrics = [name for name in metrics if name not in lacking]
    installed = [name for name, entrant in ENTRANTS.items() if importlib.util.find_spec(entrant.module)]
    labels = _among("installed rival", list(map(label, rivals)), list(map(label, installed[1:])))
    entrants = [name for name in installed if name == "hotloop" or label(name) in labels]
    _among("placement", placed, list(PLACEMENTS))
    devices = placements.choose(_among("device", devices, placements.available()), placed)
    with_gpu = devices != [HOST]
    if not with_gpu and (idle := [name for name in entrants if name in rivals and ENTRANTS[name].copies_to_host]):
        raise ValueError(f"--rival {idle[0]} needs input on a GPU, and this run has none. Leave it out.")
    sizes = list(_sizes(batches, outputs, quick, with_gpu))
    cells = []
    for name in metrics:
        case, is_chosen = CASES[name], bool(named or families)
        if case.size and is_chosen:
            own = _family_sizes(case, batches, outputs, with_small=not families)
        elif case.size:
            own = [_small_size(case)] * (SMALLEST in sizes)
        else:
            for_all = is_chosen or batches or outputs or name in MAIN_CASES
            own = [size for size in sizes if for_all or size in (QUICK_FEW_SIZES if quick else FEW_SIZES)]
        only_on_host = KINDS[case.input].only_on_host or (case.size and not named)
        cells += [
            Cell(name, batch, width if case.size else case.outputs or width, at)
            for batch, width in own
            for at in devices
            if case.fewest_outputs <= width <= case.most_outputs and (at == HOST or not only_on_host)
        ]
    cells = [cell for cell in cells if cell.case.input != "values" or not placements.is_mixed(cell.device)]
    if families and HOST not in devices:
        raise ValueError(f"--families runs on the host, so it needs --device {HOST}.")
    if left_out := set(named) - {cell.metric for cell in cells}:
        name = min(left_out)
        if CASES[name].input == "values":
            raise ValueError(f"{name} takes no labels, so it needs --placement {PLACEMENTS[0]} or {PLACEMENTS[1]}.")
        if KINDS[CASES[name].input].only_on_host and HOST not in devices:
            raise ValueError(f"{name} runs on the host, so it needs --device {HOST}.")
        fewest, most = CASES[name].fewest_outputs, CASES[name].most_outputs
        raise ValueError(f"{name} needs --outputs {f'{most} or less' if min(outputs) > most else f'{fewest} or more'}.")
    with_footprint = "macro-f1" in metrics and HOST in devices and not (batches or outputs)
    # Cells with the same data follow each other, so that it is made once.
    cells = sorted(dict.fromkeys(cells), key=lambda cell: (data_key(cell), devices.index(cell.device)))
    absent = (
        [name for name in _rivals_of(metrics) if name not in installed] if (named or families) and not rivals else []
    )
    return Sweep(cells, entrants, quick or families, with_footprint, _notes(lacking, absent))


def _small_size(case: Case) -> tuple[int, int]:
    return SMALLEST[0], case.outputs or SMALLEST[1]


def _family_sizes(
    case: Case, batches: Sequence[int], outputs: Sequence[int], with_small: bool
) -> list[tuple[int, int]]:
    batch, width = case.size or SMALLEST
    small = [_small_size(case)] if with_small and not (batches or outputs) else []
    return [*small, *itertools.product(batches or [batch], outputs or [width])]


def _rivals_of(metrics: Sequence[str]) -> list[str]:
    """Those that the families among these metrics are usually set beside."""
    general = ["torchmetrics", "scikit-learn"] if FAMILY_CASES.keys() & metrics else []
    return general + [name for name, (_, scorers) in LIBRARIES.items() if scorers.keys() & metrics]


def _notes(lacking: Mapping[str, str], absent: Sequence[str]) -> list[str]:
    skipped = f"Skipped {', '.join(lacking)}: install {', '.join(dict.fromkeys(lacking.values()))}."
    return [skipped] * bool(lacking) + [f"Not installed, and so not timed: {', '.join(absent)}."] * bool(absent)


def _sizes(batches: Sequence[int], outputs: Sequence[int], quick: bool, with_gpu: bool) -> Iterator[tuple[int, int]]:
    small, large = (QUICK_SMALL_OUTPUTS, QUICK_LARGE_OUTPUTS) if quick else (SMALL_OUTPUTS, LARGE_OUTPUTS)
    for batch in batches or (QUICK_BATCHES if quick else SMALL_BATCHES + LARGE_BATCHES):
        yield from ((batch, width) for width in outputs or (small if batch < LARGE_BATCHES[0] else large))
    if with_gpu and not batches:
        yield from itertools.product(QUICK_LADDER if quick else LADDER, outputs or large)


def _among(noun: str, chosen: Sequence[str], known: list[str]) -> list[str]:
    if unknown := [name for name in chosen if name not in known]:
        raise ValueError(f"There is no {noun} {unknown[0]!r}. Choose from: {', '.join(known)}.")
    return [name for name in known if name in chosen or not chosen]


def data_key(cell: Cell) -> tuple[int, int, str]:
    return cell.batch, cell.outputs, cell.case.input
