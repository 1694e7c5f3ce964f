PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable

.PHONY: install demo test test-cluster bench bench-quick

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) ".[dev,cluster,caliop]"
	touch .venv/.installed $@

.venv/.installed-bench: .venv/.installed
	$(INSTALL) ".[bench]"
	touch $@

demo: install
	$(BIN)/atmos demo

# mypy cannot follow setuptools' package-dir, so it checks a copy with assets/ and resources/ inside the package.
test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed && cp -R atmos_dagster build/typed/
	cp -R assets resources build/typed/atmos_dagster/
	$(BIN)/mypy build/typed/atmos_dagster
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadgroup

# Needs redis-server and PostgreSQL's programs; it starts its own servers.
test-cluster: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -m cluster tests/test_cluster.py

bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks

bench-quick: .venv/.installed-bench
	$(BIN)/python -m benchmarks --quick
