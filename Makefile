PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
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
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile
