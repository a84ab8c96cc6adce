"""The sample of the tests that `make quick` runs: of the quick functions of every file, a few, with one case each.

A checksum of the name chooses, so the sample is the same on every run, needs no list, and takes in each new file.
"""

import zlib

FUNCTIONS_OF_A_FILE = 8
_LEFT_OUT = "slow", "triton", "gpu"


def sample(items):
    files = {}
    for item in sorted(items, key=lambda item: _checksum(item.nodeid)):
        if not any(map(item.get_closest_marker, _LEFT_OUT)):
            files.setdefault(item.path, {}).setdefault(item.nodeid.partition("[")[0], item)
    return {cases[name] for cases in files.values() for name in sorted(cases, key=_checksum)[:FUNCTIONS_OF_A_FILE]}


def _checksum(name):
    return zlib.crc32(name.encode())
