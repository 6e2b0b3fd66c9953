"""What the sensors report by themselves, whether or not a run starts: external tables, lag, files and warnings."""

import hashlib
from collections.abc import Collection, Iterator, Mapping

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.logs import logged
from lakehouse.orchestration.alerts import changed_alerts
from lakehouse.orchestration.check_results import CheckResults
from lakehouse.orchestration.checks import FILES_UNCHANGED, MAX_LAG, Outcome, check_names, files_outcome, lag_outcome
from lakehouse.orchestration.describe import alerts_of, metadata_of
from lakehouse.orchestration.partitions import asset_key
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View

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
    outcomes = {table: lag_outcome(view, table) for table in view.tables if table.max_lag is not None}
    # A failure's description holds the lag, which differs at each tick.
    return _changed(instance, MAX_LAG, outcomes, memory, fields=1)


def file_evaluations(instance: dg.DagsterInstance, view: View, memory: Memory) -> list[dg.AssetCheckEvaluation]:
    outcomes = {}
    for table in view.tables:
        with logged(f"Looking for changed files of {table.name}"):
            if table.has_ledger and view.state(table):
                outcomes[table] = files_outcome(view, table)
    return _changed(instance, FILES_UNCHANGED, outcomes, memory, fields=2)


def refresh_pages(instance: dg.DagsterInstance, view: View, failed: Collection[Table], memory: Memory) -> None:
    """Brings warnings up to date and restores hidden checks, as the live run does while there is one."""
    tables = [table for table in view.tables if table.is_ours]
    runs = [(run.run_id, run.status) for run in instance.get_runs(limit=20)]
    if has_changed(memory, "pages", (runs, [alerts_of(view, table, failed) for table in tables])):
        token = memory.pop("pages")  # if Dagster's storage fails midway, the next tick tries again
        for _, event in changed_alerts(instance, view, tables, failed):
            instance.report_runless_asset_event(event)
        results = CheckResults(instance, view.tables)
        for table in view.tables:
            for name in check_names(table):
                results.restore(table, name)
        memory["pages"] = token


def _changed(
    instance: dg.DagsterInstance, name: str, outcomes: Mapping[Table, Outcome], memory: Memory, fields: int
) -> list[dg.AssetCheckEvaluation]:
    """The outcomes whose first `fields` differ from those of Dagster's last result."""
    if not outcomes:
        return []
    is_new = has_changed(memory, name, {table.name: outcome[:fields] for table, outcome in outcomes.items()})
    results = CheckResults(instance, outcomes)
    stored = {table: results.outcome(table, name) for table in outcomes}
    return [
        results.evaluation(table, name, outcome)
        for table, outcome in outcomes.items()
        if (last[:fields] != outcome[:fields] if (last := stored[table]) else is_new)
    ]
