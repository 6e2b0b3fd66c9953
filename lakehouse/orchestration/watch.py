"""What the sensors report by themselves, whether or not a run starts: external tables, lag, files and warnings."""

import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.operations.lag import is_being_built
from lakehouse.orchestration.alerts import changed_alerts
from lakehouse.orchestration.check_results import CheckResults
from lakehouse.orchestration.checks import (
    FILES_UNCHANGED,
    MAX_LAG,
    Outcome,
    check_names,
    files_outcome,
    lag_outcome,
    table_outcome,
)
from lakehouse.orchestration.describe import alerts_of, metadata_of
from lakehouse.orchestration.partitions import asset_key
from lakehouse.orchestration.runs import find_runs
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View

_SECONDS_BETWEEN_LAGS = 60
_BEING_BUILT = Outcome(True, "It is being built for the first time.")

Memory = dict[str, str]
"""A sensor's cursor. It only saves effort, and Dagster stores it with every tick, so it holds short digests."""


def has_changed(memory: Memory, topic: str, value: object) -> bool:
    """Whether `value` differs from the last one seen for `topic`. It remembers `value` for the next tick."""
    before, memory[topic] = memory.get(topic), hashlib.sha256(repr(value).encode()).hexdigest()[:10]
    return before != memory[topic]


def observations(view: View, memory: Memory) -> Iterator[dg.AssetObservation]:
    """Yields an observation for each external table that has changed."""
    for table in view.tables:
        if not table.is_ours:
            try:
                state = view.built(table)
                if has_changed(memory, f"head {table.name}", (state.head_id, state.position.schema)):
                    yield dg.AssetObservation(asset_key(table), metadata=metadata_of(view, table))
            except Exception as error:
                if has_changed(memory, f"head {table.name}", message := describe_failure(table, error)):
                    yield dg.AssetObservation(asset_key(table), metadata={"error": message})


def lag_evaluations(instance: dg.DagsterInstance, view: View, memory: Memory) -> list[dg.AssetCheckEvaluation]:
    """A failure gives the lag, which differs at each tick. So it is written again only once a minute."""
    if not (tables := [table for table in view.tables if table.max_lag is not None]):
        return []
    results, now = CheckResults(instance, tables), view.context.clock().timestamp()
    outcomes = {table: _lag_outcome(view, table, results.outcome(table, MAX_LAG), memory) for table in tables}
    is_text_due = now - float(memory.get("lag told", 0)) >= _SECONDS_BETWEEN_LAGS
    if evaluations := _changed(results, MAX_LAG, outcomes, memory, with_text=is_text_due):
        memory["lag told"] = f"{now:.0f}"
    return evaluations


def _lag_outcome(view: View, table: Table, last: Outcome | None, memory: Memory) -> Outcome:
    """A new table has as long as its `max_lag` for its first build."""
    outcome, topic, now = lag_outcome(view, table), f"new {table.name}", view.context.clock().timestamp()
    with logged(f"Reading {table.name}", logging.INFO):  # The outcome has the error.
        if table.max_lag and not outcome.passed and last in (None, _BEING_BUILT) and is_being_built(view, table):
            if now - float(memory.setdefault(topic, f"{now:.0f}")) <= table.max_lag.total_seconds():
                return _BEING_BUILT
            return outcome
    memory.pop(topic, None)
    return outcome


def file_evaluations(instance: dg.DagsterInstance, view: View, memory: Memory) -> list[dg.AssetCheckEvaluation]:
    outcomes = {}
    for table in view.tables:
        with logged(f"Looking for changed files of {table.name}"):
            if table.has_ledger and view.state(table):
                outcomes[table] = files_outcome(view, table)
    if not outcomes:
        return []
    return _changed(CheckResults(instance, outcomes), FILES_UNCHANGED, outcomes, memory, with_text=True)


def refresh_pages(instance: dg.DagsterInstance, view: View, failed: Collection[Table], memory: Memory) -> None:
    """Brings warnings up to date and restores hidden checks, as the live run does while there is one."""
    tables = [table for table in view.tables if table.is_asset]
    outcomes = {table: table_outcome(view, table) for table in view.tables if table.checked and table not in failed}
    runs = [(run.run_id, run.status) for run in find_runs(instance, limit=20)]
    if has_changed(memory, "pages", (runs, [alerts_of(view, table, failed) for table in tables], outcomes)):
        token = memory.pop("pages")  # if Dagster's storage fails midway, the next tick tries again
        for _, event in changed_alerts(instance, view, tables, failed):
            instance.report_runless_asset_event(event)
        results = CheckResults(instance, view.tables)
        for table in view.tables:
            for name in check_names(table):
                if outcome := outcomes.get(table):
                    results.record(table, name, outcome)
                else:
                    results.restore(table, name)
        memory["pages"] = token


def _changed(
    results: CheckResults, name: str, outcomes: Mapping[Table, Outcome], memory: Memory, *, with_text: bool
) -> list[dg.AssetCheckEvaluation]:
    """The outcomes that differ from Dagster's last result: in whether they pass, or `with_text` in any way."""
    is_new = has_changed(memory, name, {table.name: outcome.passed for table, outcome in outcomes.items()})
    evaluations = []
    for table, outcome in outcomes.items():
        last = results.outcome(table, name)
        if is_new if last is None else last.passed != outcome.passed or (with_text and last != outcome):
            evaluations.append(results.evaluation(table, name, outcome))
    return evaluations
