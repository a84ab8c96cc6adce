#!/usr/bin/env bash
# Builds the last commit's sdist and a wheel from that, and runs the wheel outside the checkout.
# Then installs that sdist where there is no compiler.
# Where wheels of NumPy 1.23 and MXNet exist, the wheel also takes the quick metric tests beside those.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv tools
"${PYTHON:-python3}" -m venv wheel
git clone --quiet "$checkout" clone
tools/bin/pip install --quiet build cmake nanobind ninja scikit-build-core
HOTLOOP_REQUIRE_CORE=1 tools/bin/python -m build --outdir dist clone > build.log 2>&1 || { cat build.log; exit 1; }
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

echo "== installing without a compiler"
install_with() {  # these variables, and none of the system's programs
  env -i PATH="$scratch/tools/bin" "$@" tools/bin/pip install --no-build-isolation --no-deps --no-index \
    --no-cache-dir --target plain dist/*.tar.gz > plain.log 2>&1
}
install_with HOTLOOP_REQUIRE_CORE=1 && { echo "The core was required, and was left out."; exit 1; }
grep --quiet "No C++ compiler was found" plain.log || { cat plain.log; exit 1; }
install_with CXX=no-such-compiler && { echo "A compiler that was asked for was ignored."; exit 1; }
install_with || { cat plain.log; exit 1; }
PYTHONPATH=plain wheel/bin/python - <<'PYTHON'
import warnings

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    import hotloop as hl

    assert hl.Accuracy()([[0.1, 0.9], [0.8, 0.2]], [1, 1]) == 0.5
    assert hl.AUROC()([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]) == 0.75
assert ["metrics run on NumPy" in str(each.message) for each in caught] == [True], caught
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
