"""Stored results of `compare` and `bisect`: real ones from the replays, which are never rewritten."""

import json

from places import FIXTURES

# Their keys are data, such as the names of packages.
_MAPPINGS = "packages", "package_differences", "quality", "versions"


def stored(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def keys(value, path=""):
    """Every key at any depth, as in `.variants.runs.wall_s`."""
    if isinstance(value, list):
        return {key for each in value for key in keys(each, path)}
    if not isinstance(value, dict) or path.endswith(_MAPPINGS):
        return set()
    return {key for name, each in value.items() for key in (f"{path}.{name}", *keys(each, f"{path}.{name}"))}
