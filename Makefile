PYTHON ?= python3
VENV := .venv
INSTALL := $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench

demo: $(VENV)/.runtime
	$(VENV)/bin/trimtab demo

# In their own order the slow files of tests/cluster start early, and none is left running alone at the end.
test: $(VENV)/.dev
	$(VENV)/bin/pytest --numprocesses=4 --dist=loadfile --no-loadscope-reorder

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# DESCHEDULER=PATH adds the upstream descheduler. See docs/develop/benchmarks.md for each part and its sizes.
bench: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.engine
	$(VENV)/bin/python -m benchmarks.packing
	$(VENV)/bin/python -m benchmarks.packing --nodes 5000 --cycles 1
	$(VENV)/bin/python -m benchmarks.throughput
	$(VENV)/bin/python -m benchmarks.large_cluster $(if $(DESCHEDULER),--descheduler "$(DESCHEDULER)")
	$(VENV)/bin/python -m benchmarks.large_cluster --realistic $(if $(DESCHEDULER),--descheduler "$(DESCHEDULER)")
	$(VENV)/bin/python -m benchmarks.latency
	$(VENV)/bin/python -m benchmarks.preemption
	$(VENV)/bin/python -m benchmarks.audit
	$(VENV)/bin/python -m benchmarks.churn

$(VENV)/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Trimtab needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.runtime
