"""A table's checks: their names, their meanings and how each is evaluated."""

from collections.abc import Collection
from typing import NamedTuple

import dagster as dg

from lakehouse.declaring.table import Table
from lakehouse.operations.checks import check_warning, failures_in
from lakehouse.operations.lag import lag_warning
from lakehouse.orchestration.changes import Screening
from lakehouse.orchestration.markdown import literal
from lakehouse.runtime.family import family_of
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View
from lakehouse.storage.sides import QUARANTINE, side_name

SUCCEEDS = "last_batch_succeeded"
NONE_QUARANTINED = "no_rows_quarantined"
FILES_UNCHANGED = "read_files_unchanged"
MAX_LAG = "max_lag"


class Outcome(NamedTuple):
    passed: bool
    description: str | None = None
    severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.WARN


def checks_of(table: Table) -> dict[str, str]:
    """The name and the meaning of each check that belongs to the table's own step."""
    checks = {SUCCEEDS: "The last attempt to move this table worked, and no table upstream has failed."}
    if table.has_quarantine:
        checks[NONE_QUARANTINED] = f"The last batch sent no row to {side_name(table.name, QUARANTINE)}."
    if table.has_ledger:
        checks[FILES_UNCHANGED] = "No landed file was edited after it was read, other than by appending."
    return checks | {rule.name: literal(f"{rule.condition} (else {rule.action})") for rule in table.expectations}


def check_names(table: Table) -> list[str]:
    """The table of a check stands for that check, under the asset key of what it checks."""
    if table.checked:
        return [table.checked.name]
    return [*(checks_of(table) if table.is_ours else ()), *([] if table.max_lag is None else [MAX_LAG])]


def failure_outcome(message: str) -> Outcome:
    return Outcome(False, literal(message), dg.AssetCheckSeverity.ERROR)


def upstream_outcome(failed_upstream: Collection[str]) -> Outcome:
    """Returns the outcome for failures upstream. It is only a warning, so that one fault raises one error."""
    if not failed_upstream:
        return Outcome(True)
    return Outcome(False, literal(f"It waits for a fix of {', '.join(failed_upstream)}, which failed upstream."))


def screening_outcomes(table: Table, screening: Screening) -> dict[str, Outcome]:
    """Returns the outcomes of the expectation and quarantine checks, or none if no rows were screened."""
    if not screening.counts:
        return {}
    outcomes = {r.name: _no_rows(screening.counts[r.name], f"broke {r.condition}") for r in table.expectations}
    if table.has_quarantine:
        where = side_name(table.name, QUARANTINE)
        outcomes[NONE_QUARANTINED] = _no_rows(screening.quarantined, f"went to {where}, such as {screening.fault}")
    return outcomes


def files_outcome(view: View, table: Table) -> Outcome:
    altered = family_of(table).unread(view, table).altered
    message = f"Changed after they were read, and not read again: {', '.join(altered[:10])}"
    return Outcome(False, literal(message)) if altered else Outcome(True)


def table_outcome(view: View, check: Table) -> Outcome | None:
    """That of a check on a whole table, once it has one. No row is copied to Dagster, where `erase` cannot reach."""
    if failures_in(view, check) is None:
        return None
    if (warning := check_warning(view, check)) is None:
        return Outcome(True)
    return Outcome(False, literal(warning)) if check.checked and check.checked.only_warns else failure_outcome(warning)


def lag_outcome(view: View, table: Table) -> Outcome:
    try:
        warning = lag_warning(view, table)
    except Exception as error:  # a table that cannot be read is not fresh either
        warning = describe_failure(table, error)
    return Outcome(False, literal(warning)) if warning else Outcome(True)


def _no_rows(rows: int, what: str) -> Outcome:
    return Outcome(False, literal(f"{rows:,} row{'s' * (rows > 1)} {what}.")) if rows else Outcome(True)
