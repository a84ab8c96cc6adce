# Each target but gpu-check makes the virtual environment that it needs.
PYTHON ?= python3
OUT_FILE ?= gpu-check.json
NATIVE := pyproject.toml CMakeLists.txt $(wildcard csrc/*/*)
KERNEL_TESTS := properties values edge_values curves states shapes_and_errors memory_safety threads frameworks optim kernels \
	image retrieval_values slices
KERNEL_FILES := $(wildcard $(KERNEL_TESTS:%=tests/*/test_%.py))

# The frameworks are compiled on first import, and the tests start many processes that import them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint sanitize install-check gpu-check clean

demo: .venv-demo/installed
	@.venv-demo/bin/python examples/digits.py
	@echo
	@.venv-demo/bin/hotloop bench metrics --quick --metric accuracy --metric macro-f1 --metric mse \
		--batch 16 --batch 100000 --rival numpy --rival scikit-learn
	@echo
	@echo 'Next, beside your own PyTorch: pip install ".[measure]"'
	@echo '  hotloop profile -- python train.py   finds what slows it   docs/profile.md'
	@echo '  hotloop.tune(model, x, y, loss_fn)   speeds up its step    docs/tune.md'
	@echo '  hotloop.Accuracy().update(x, y)      scores it as above    docs/metrics.md'

# A sample of the quick tests: see tests/support/quick.py.
quick: .venv/installed
	OMP_WAIT_POLICY=PASSIVE .venv/bin/pytest --quick --numprocesses 2 --dist worksteal

# Idle OpenMP workers must sleep, or they take the cores from the other test processes.
test: .venv/installed
	OMP_WAIT_POLICY=PASSIVE .venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Python is not built with ASan, so its runtime is preloaded; libstdc++ too, for C++ exceptions. Needs GCC on Linux.
# pytrec_eval, a reference, frees with the wrong operator.
sanitize: .venv-sanitize/installed
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:alloc_dealloc_mismatch=0 PYTHONMALLOC=malloc \
	.venv-sanitize/bin/python -m pytest --capture=sys -m "not slow" -k "not reference and not jax" $(KERNEL_FILES)

install-check:
	PYTHON=$(PYTHON) bash tests/install_check.sh

# Needs no network: it uses the packages of $(PYTHON), and changes none. REHEARSE=1 tries its stages on the CPU.
gpu-check:
	@$(PYTHON) benchmarks/gpu_check/run.py --out "$(OUT_FILE)" $(if $(filter-out 0,$(REHEARSE)),--rehearse)

clean:
	rm -rf .venv .venv-* build dist

.venv/installed: $(NATIVE)
	$(PYTHON) -m venv .venv
	HOTLOOP_REQUIRE_CORE=1 .venv/bin/pip install --quiet --no-compile --editable ".[test,lint]"
	touch $@

.venv-demo/installed: $(NATIVE)
	@echo "Building hotloop into .venv-demo. This takes a few minutes, once."
	@$(PYTHON) -m venv .venv-demo
	@.venv-demo/bin/pip install --quiet --disable-pip-version-check --editable ".[demo]"
	@touch $@

# Borrows the test environment's packages.
SITE_PACKAGES := -c "import sysconfig; print(sysconfig.get_path('purelib'))"
.venv-sanitize/installed: .venv/installed
	$(PYTHON) -m venv .venv-sanitize
	CXX=$(CXX) .venv-sanitize/bin/pip install --quiet --no-deps --editable . \
		--config-settings cmake.define.HOTLOOP_SANITIZE=ON --config-settings cmake.build-type=Debug
	.venv/bin/python $(SITE_PACKAGES) > "$$(.venv-sanitize/bin/python $(SITE_PACKAGES))/test_packages.pth"
	touch $@
