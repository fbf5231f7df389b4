# Each target makes the environment that it needs, in .venv.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint bench trials

demo: $(VENV)/.product
	@$(BIN)/interlock demo

test: $(VENV)/.development
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright
	$(BIN)/lint-imports

bench: $(VENV)/.development
	$(BIN)/python benchmarks/run.py $(ARGS)

trials: $(VENV)/.development
	$(BIN)/python benchmarks/trials/run.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Interlock needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	@touch $@

$(VENV)/.development: pyproject.toml | $(BIN)/python
	$(PIP) --editable '.[dev,postgres]'
	@touch $@ $(VENV)/.product
