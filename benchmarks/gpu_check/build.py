"""Builds hotloop into a folder on PYTHONPATH, with no network and no change to the installed packages.

It calls CMake itself, since pip would insist on the versions of the build tools that pyproject.toml names.
"""

import importlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nanobind
from probe import tool
from stages import ROOT

site = Path(sys.argv[1])
shutil.copytree(ROOT / "src" / "hotloop", site / "hotloop", ignore=shutil.ignore_patterns("_core*.so", "__pycache__"))
folder = site.with_name("cmake")
settings = {"CMAKE_BUILD_TYPE": "Release", "Python_EXECUTABLE": sys.executable, "nanobind_DIR": nanobind.cmake_dir()}
generator = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={tool('ninja')}"] if tool("ninja") else []
for step in (
    ["-S", ROOT, "-B", folder, *generator, *(f"-D{name}={value}" for name, value in settings.items())],
    ["--build", folder],
    ["--install", folder, "--prefix", site],
):
    environ = os.environ | {"HOTLOOP_REQUIRE_CORE": "1"}
    if subprocess.run([tool("cmake"), *step], stdout=sys.stderr, env=environ, check=False).returncode:
        sys.exit("The build failed.")

sys.path_importer_cache.clear()  # the folder did not exist when Python started
found = importlib.import_module("hotloop").__file__
if not Path(found).is_relative_to(site):
    sys.exit(f"An editable install hides the new build ({found}). Use a Python without hotloop.")
importlib.import_module("hotloop._core")
print(json.dumps(importlib.import_module("hotloop.measure.machine").describe()))
