PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-end-to-end test-services test-long chaos soak bench lint setup services pins

demo: setup  ## The take-rate pipeline on generated traffic, with the Dagster UI
	@exec $(BIN)/lakehouse demo $(ARGS)

test: setup  ## Against real Spark, Iceberg and Dagster
	$(BIN)/pytest --ignore tests/end_to_end --ignore tests/services --numprocesses 2 --dist loadgroup $(ARGS)

test-end-to-end: setup  ## The slow ones: a browser, an install and replays. Needs Chromium.
	$(BIN)/pytest tests/end_to_end -m "not long" $(ARGS)

test-services: services  ## A Spark cluster, PostgreSQL, S3, a REST catalog and a short chaos run
	$(BIN)/pytest tests/services $(ARGS)

chaos: services  ## Live traffic and backfills through 100 faults. ARGS="--seed 2 --faults 20"
	$(BIN)/python -m tests.services.chaos $(ARGS)

soak: setup  ## 2,000 commits on one table, which must not slow it down
	$(BIN)/python -m benchmarks.soak $(ARGS)

bench: setup  ## NAME=replay, live, hop or growth
	$(BIN)/python -m benchmarks.$(or $(NAME),$(error Name one: make bench NAME=replay)) $(ARGS)

test-long: setup  ## What CI has no time for
	$(BIN)/pytest -m long $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(INSTALLED)
	@$(BIN)/python -m lakehouse.spark.jars

services: setup  ## Needs micromamba, Maven and a JDK
	@$(BIN)/python -m tests.services.install

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("lakehouse needs Python 3.11 or newer. Name one with: make PYTHON=...")'
	@echo "Installing the pinned packages into .venv. This takes a few minutes, once."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements.txt
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@$(BIN)/python -m compileall -q lakehouse
	@touch $@

pins:  ## After changing the dependencies in pyproject.toml. Needs uv.
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate --quiet -o requirements.txt
