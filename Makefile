PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The editable install links each file, so it is redone when the list of files changes.
FILES := $(shell find fsm mapping executor -name '*.py' | sort | cksum | cut -d' ' -f1)
INSTALLED := $(VENV)/installed-$(FILES)

.PHONY: install demo test lint diagrams chaos verify traces mutation

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -d $(VENV) || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]' --config-settings editable_mode=strict
	rm -f $(VENV)/installed-*
	touch $@

demo: install
	$(BIN)/turnfsm demo

test: install
	$(BIN)/pytest -q -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

diagrams: install
	$(BIN)/turnfsm diagram diagrams

chaos: install
	$(BIN)/python -m tests.chaos

verify: install
	$(BIN)/python -m tests.verify

traces: install
	$(BIN)/python -m tests.traces.record

mutation: install
	$(BIN)/python -m tests.mutation
