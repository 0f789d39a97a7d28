PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: example test lint docs serve-docs benchmarks calibration

example: $(VENV)/has-package
	$(BIN)/posterity fit examples/apples.csv

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# --strict fails on a broken link or anchor. --clean, because the cache does not track the argument parsers.
docs: $(VENV)/has-docs
	$(BIN)/python -m zensical build --clean --strict

serve-docs: docs
	$(BIN)/python -m http.server --bind 127.0.0.1 --directory site $(ARGS)

benchmarks: $(VENV)/has-benchmarks $(VENV)/lifelines/has-lifelines
	$(BIN)/python -m benchmarks --lifelines $(VENV)/lifelines/bin/python $(ARGS)

calibration: $(VENV)/has-benchmarks
	$(BIN)/python -m studies $(ARGS)

# $(call require-python,INTERPRETER,REMEDY) stops the build if the interpreter is too old.
require-python = @$(1) -c 'import sys; sys.version_info >= (3, 14) or sys.exit(\
	"posterity needs Python 3.14 or later, and $(1) is %d.%d: $(2)" % sys.version_info[:2])'

$(BIN)/python:
	$(call require-python,$(PYTHON),run make PYTHON=python3.14)
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-package: pyproject.toml | $(BIN)/python
	$(call require-python,$(BIN)/python,delete $(VENV) and run make again)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(call require-python,$(BIN)/python,delete $(VENV) and run make again)
	$(BIN)/pip install -q -e ".[dask,arviz]" --group $*
	touch $@

$(VENV)/lifelines/has-lifelines: pyproject.toml | $(VENV)/has-benchmarks
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install -q --group lifelines
	touch $@
