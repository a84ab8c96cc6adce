"""hotloop info"""

from __future__ import annotations

import typer

from hotloop.cli.output import JsonFlag, as_bad_use, print_json
from hotloop.measure import machine


def info(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Show the back ends, instruction set and threads in use.

    Example: OMP_NUM_THREADS=1 hotloop info
    """
    with as_bad_use(context):
        facts = machine.describe()
    if as_json:
        print_json(facts)
        return
    instruction_sets = ", ".join(facts["instruction_sets"]) or "none"
    lines = {
        "back end": f"{facts['backend']} (available: {', '.join(facts['backends'])})",
        "instruction set": f"{facts['instruction_set'] or 'none'} (available: {instruction_sets})",
        "threads": f"{facts['threads']} ({facts['thread_runtime'] or 'none'})",
        "machine": f"{facts['cpu']}, {facts['cpu_count']} CPUs, {facts['system']}, Python {facts['python']}",
        "installed": ", ".join(f"{name} {version}" for name, version in facts["versions"].items()),
    }
    for name, text in lines.items():
        print(f"{name:17}{text}")
