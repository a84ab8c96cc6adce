#!/usr/bin/env bash
# Builds the last commit's sdist and a wheel from that, and runs the wheel outside the checkout.
# Where wheels of NumPy 1.23 and MXNet exist, the wheel also takes the quick metric tests beside those.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv tools
"${PYTHON:-python3}" -m venv wheel
git clone --quiet "$checkout" clone
tools/bin/pip install --quiet build
tools/bin/python -m build --outdir dist clone > build.log 2>&1 || { cat build.log; exit 1; }
wheel/bin/pip install --quiet dist/*.whl
wheel/bin/hotloop info
wheel/bin/python - <<'PYTHON'
from importlib.resources import files

import hotloop as hl
from hotloop.backends import runtime

assert runtime.backend() == "cpu"
assert hl.Accuracy()([[0.1, 0.9], [0.8, 0.2]], [1, 1]) == 0.5
assert (files(hl) / "py.typed").is_file() and (files(hl) / "_core.pyi").is_file()
PYTHON

oldest=(--only-binary :all: "numpy==1.23.*" mxnet==1.9.1 "scipy<1.12" "scikit-learn<1.8" "ml_dtypes<0.6" pytest-xdist)
if wheel/bin/python -c "import platform, sys; sys.exit(sys.version_info >= (3, 12) or platform.machine() != 'x86_64')"; then
  echo "== testing the wheel with NumPy 1.23 and MXNet"
  wheel/bin/pip install --quiet "${oldest[@]}"
  (cd clone && OMP_WAIT_POLICY=PASSIVE ../wheel/bin/pytest --numprocesses 2 -m "not slow" -k "not baseline" \
    tests/*/test_{mxnet,mxnet_real,frameworks,values,edge_values,curves,states,shapes_and_errors,meter}.py)
else
  echo "== NumPy 1.23 and MXNet have no wheels for this Python and CPU: not tested"
fi
