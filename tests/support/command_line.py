"""Calls the `hotloop` command in this process, which saves importing SciPy for each call."""

import json
import shlex
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from hotloop import cli


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def call(capsys, *arguments):
    with mock.patch.object(sys, "argv", ["hotloop", *map(str, arguments)]), pytest.raises(SystemExit) as ending:
        cli.main()
    return Done(ending.value.code or 0, *capsys.readouterr())


def python(code, *arguments):
    return shlex.join([sys.executable, "-S", "-c", code, *map(str, arguments)])
