"""Builds hotloop into a folder on PYTHONPATH, with no network and no change to the installed packages."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from stages import ROOT

site = Path(sys.argv[1])
options = "--no-index --no-build-isolation --no-deps --no-cache-dir --disable-pip-version-check"
tools = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])  # an inactive venv's ninja
command = [sys.executable, "-m", "pip", "--isolated", "install", *options.split(), "--target", site, ROOT]
if subprocess.run(command, stdout=sys.stderr, env=os.environ | {"PATH": tools}, check=False).returncode:
    sys.exit("The build failed.")

sys.path_importer_cache.clear()  # the folder did not exist when Python started
found = importlib.import_module("hotloop").__file__
if not Path(found).is_relative_to(site):
    sys.exit(f"An editable install hides the new build ({found}). Set PYTHON to one without hotloop.")
importlib.import_module("hotloop._core")
print(json.dumps(importlib.import_module("hotloop.measure.machine").describe()))
