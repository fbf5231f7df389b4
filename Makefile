# Each target makes the environment that it needs, in .venv.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Tests often wait for a process, so four workers suit even two cores.
PYTEST := $(BIN)/pytest -q -n 4 --dist worksteal

.PHONY: demo test test-system lint docs bench trials

demo: $(VENV)/.product
	@$(BIN)/interlock demo

test: $(VENV)/.development
	$(PYTEST) -m "not system" $(ARGS)

# Crash trials and sweeps, random inputs, notebooks, `langgraph dev`, MCP servers, browsers and PostgreSQL.
test-system: $(VENV)/.development
	$(PYTEST) -m system $(ARGS)

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright
	$(BIN)/lint-imports
	.ci/lint-page

docs: $(VENV)/.development
	$(BIN)/python tests/test_manual.py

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
