PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
WHOLE_COMMANDS := tests/commands tests/compatibility/release_f454e70/program
IN_TWO := --numprocesses 2 --dist loadgroup

.PHONY: demo shop dbt test test-fast test-commands test-end-to-end test-services test-long serve chaos soak bench lint setup services pins

demo: setup  ## The take-rate pipeline on generated traffic, with the Dagster UI
	@exec $(BIN)/lakehouse demo $(ARGS)

shop: setup  ## PostgreSQL and Debezium feed current rows, history and revenue. Needs a JDK.
	@exec $(BIN)/python examples/shop/run.py $(ARGS)

dbt: setup  ## A dbt project on generated changes, with the Dagster UI
	@exec $(BIN)/python examples/dbt/run.py $(ARGS)

test: setup  ## Against real Spark, Iceberg and Dagster
	$(BIN)/pytest --ignore tests/end_to_end --ignore tests/services $(WHOLE_COMMANDS:%=--ignore %) -m "not long" $(IN_TWO) $(ARGS)

test-fast: $(INSTALLED)  ## All that needs no Spark
	$(BIN)/pytest --ignore tests/end_to_end --ignore tests/services -m "not spark and not long" $(IN_TWO) $(ARGS)

test-commands: setup  ## Whole commands, and a program written against the last release
	$(BIN)/pytest $(WHOLE_COMMANDS) -m "not long" $(IN_TWO) $(ARGS)

test-end-to-end: setup  ## The slow ones: a browser, an install and replays. Needs Chromium.
	$(BIN)/pytest tests/end_to_end -m "not long" $(ARGS)

test-services: services  ## A Spark cluster, PostgreSQL, S3, a REST catalog and a short chaos run
	$(BIN)/pytest tests/services -m "not long" $(ARGS)

serve: services  ## Starts a catalog and prints its settings. NAME=rest, seaweedfs, login, postgres, glue or hive
	@$(BIN)/python -m tests.services.catalogs $(NAME)

chaos: services  ## Live traffic and backfills through 100 faults. ARGS="--seed 2 --faults 20"
	$(BIN)/python -m tests.services.chaos $(ARGS)

soak: setup  ## 2,000 commits on one table, which must not slow it down
	$(BIN)/python -m benchmarks.soak $(ARGS)

bench: setup  ## NAME=replay, live, capacity, hop, growth, wide, idle, rest, commands, changes, dumps, dbt, dbt_project, tpch, tpcds, joins, as_queries, one_query, features or ledger
	$(BIN)/python -m benchmarks.$(or $(NAME),$(error Name one: make bench NAME=replay)) $(ARGS)

test-long: services  ## What CI has no time for
	$(BIN)/pytest -m long $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m benchmarks.chart --check

setup: $(INSTALLED)
	@$(BIN)/python -m lakehouse.spark.setup.jars

services: setup  ## Needs micromamba and a JDK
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
	uv pip compile pyproject.toml --extra dev --extra postgres --extra tls --extra hive --extra dbt --universal --python-version 3.11 --no-header --no-annotate --quiet -o requirements.txt
