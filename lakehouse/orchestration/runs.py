"""Finds Dagster's runs."""

import dagster as dg


def find_runs(
    instance: dg.DagsterInstance, wanted: dg.RunsFilter | None = None, limit: int | None = None
) -> list[dg.DagsterRun]:
    """The newest comes first."""
    return [record.dagster_run for record in instance.get_run_records(wanted, limit)]
