PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The editable install links each file, so it is redone when the list of files changes.
FILES := $(shell find fsm mapping executor -name '*.py' | sort | cksum | cut -d' ' -f1)
INSTALLED := $(VENV)/installed-$(FILES)
# Omnigent needs Python 3.12+ and older libraries, so it has an environment of its own.
OMNIGENT := .venv-omnigent
PEERS := .venv-peers
PLUGIN := examples/omnigent_plugin

.PHONY: install demo test test-omnigent test-wheel lint diagrams chaos verify traces mutation bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || "$$(tests/find-python '3.1[1-9]' $(PYTHON))" -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]' --config-settings editable_mode=strict
	rm -f $(VENV)/installed-*
	touch $@

demo: install
	$(BIN)/turnfsm demo

test: install
	$(BIN)/pytest -q -n 2

$(OMNIGENT)/installed-$(FILES): pyproject.toml $(shell find $(PLUGIN)/src -name '*.py') $(PLUGIN)/pyproject.toml
	test -x $(OMNIGENT)/bin/pip || "$$(tests/find-python '3.1[2-9]' $(PYTHON))" -m venv $(OMNIGENT)
	$(OMNIGENT)/bin/pip install --quiet --editable '.[test,omnigent]' --config-settings editable_mode=strict
	$(OMNIGENT)/bin/pip install --quiet --no-deps ./$(PLUGIN)
	rm -rf $(OMNIGENT)/installed-* $(PLUGIN)/build
	touch $@

test-omnigent: $(OMNIGENT)/installed-$(FILES)
	$(OMNIGENT)/bin/mypy --config-file tests/omnigent/mypy.ini
	$(OMNIGENT)/bin/pytest -q -n 2 tests/omnigent
	$(OMNIGENT)/bin/pytest -q -n 2 tests/mcp_tools/test_calls.py tests/mcp_tools/test_servers.py

test-wheel:
	tests/wheel/run wheel "$$(tests/find-python 3.11 $(PYTHON))" ag-ui http openai databricks
	tests/wheel/run git "$$(tests/find-python 3.13 $(PYTHON))" ag-ui http openai databricks
	tests/wheel/run wheel "$$(tests/find-python 3.13 $(PYTHON))" omnigent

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

$(PEERS)/installed-$(FILES): pyproject.toml benchmarks/requirements.txt
	test -x $(PEERS)/bin/pip || "$$(tests/find-python '3.1[2-9]' $(PYTHON))" -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --editable . --config-settings editable_mode=strict \
		--requirement benchmarks/requirements.txt
	rm -f $(PEERS)/installed-*
	touch $@

bench: install $(PEERS)/installed-$(FILES)
	$(PEERS)/bin/python benchmarks/peers.py --chart docs/performance.svg
	$(PEERS)/bin/python benchmarks/long_session.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/interfaces.py
