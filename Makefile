PYTHON ?= python3
EXTRAS ?= dev,dali
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test lint test-lowest test-gpu wheel check-wheel asan clean

setup: $(READY)

$(READY): pyproject.toml setup.py $(wildcard csrc/* csrc/cpu/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@

demo: $(READY)
	$(BIN)/mi-fast demo

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint check-wheel test-lowest
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

test-lowest: $(READY)
	$(BIN)/python -m tests.lowest

test-gpu: $(READY)
	$(BIN)/pytest --quiet -m gpu

# The CPU ops share the OpenMP library that torch brings. A copy of their own would be a second pool of threads.
wheel: $(READY)
	rm -rf dist wheelhouse
	$(BIN)/python -m build --quiet
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --exclude libgomp.so.1 --wheel-dir wheelhouse dist/*.whl \
		2> dist/auditwheel.log \
		|| { cat dist/auditwheel.log; false; }

check-wheel: wheel
	tests/check_wheel.sh wheelhouse/*.whl

asan: $(READY)
	tests/fuzz_native.sh

clean:
	rm -rf .venv build dist wheelhouse *.egg-info mi_fast/*.so kernels/*.so
