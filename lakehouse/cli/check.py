"""`lakehouse check`."""

from lakehouse.cli.display import Display
from lakehouse.cli.project import open_project
from lakehouse.cli.sql import print_table
from lakehouse.cli.terminal import out, without_controls
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.operations.checks import failures_in
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View
from lakehouse.runtime.work import due
from lakehouse.spark.types import sortable


def run_checks(module: str | None, name: str | None, shown: int) -> bool:
    """Brings the checks up to their inputs as those are now. Returns whether they all pass."""
    with open_project(module) as (project, context):
        subject = project.readable(name) if name else None
        checks = [t for t in project.tables if t.checked and subject in (None, t, t.checked.subject)]
        if not checks:
            raise LakehouseError(
                f"{name or 'The project'} has no checks. Give lh.definitions some, such as lh.unique(...)."
            )
        with Display(show_failures=False) as display:
            (scheduler := Scheduler(context, checks, display)).catch_up()
        view = View.of(context, checks)
        verdicts = [_report(view, check, scheduler.failures.error_of(check), shown) for check in checks]
        return all(verdicts)


def _report(view: View, check: Table, error: Exception | None, shown: int) -> bool:
    assert check.checked is not None
    label, count = f"{check.checked.subject.name}, {check.checked.name}", failures_in(view, check)
    if error or count is None or check.name in view.paused:
        cause = describe_failure(check, error) if error else f"It waits for {due(view, check).waits_for or 'a run'}."
        out.print(without_controls(f"{label}: NOT EVALUATED. {cause}"), style="red", soft_wrap=True)
        return False
    verdict, style = ("WARNS", "yellow") if check.checked.only_warns else ("FAILS", "red")
    out.print(
        f"{label}: {verdict}, {count:,}" if count else f"{label}: ok", style=style if count else "green", soft_wrap=True
    )
    if count and shown:
        state = view.built(check)
        rows = view.context.spark.at(state.iceberg, state.head_id)
        print_table(rows.orderBy(*map(sortable, rows.schema)).limit(shown))
        if count > shown:
            out.print(f'For all of them: lakehouse sql "SELECT * FROM {check.name}"', soft_wrap=True)
    return not count or check.checked.only_warns
