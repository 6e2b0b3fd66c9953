"""`lakehouse verify`."""

from lakehouse.cli.project import open_project
from lakehouse.cli.terminal import out, talk
from lakehouse.declaring.table import Table
from lakehouse.operations.older_code import older_code_warning
from lakehouse.operations.verify import verify
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.times import show_instant
from lakehouse.plans.functions import Apply
from lakehouse.runtime.family import Verdict
from lakehouse.runtime.scheduling.damage import with_missing_file_explained
from lakehouse.runtime.scheduling.failures import describe_failure
from lakehouse.runtime.view import View


def verify_tables(module: str | None, name: str | None, ranges: Ranges) -> bool:
    all_right = True
    with open_project(module) as (project, context):
        for table in [project.table(name)] if name else project.tables:
            try:
                with talk.status(f"Checking {table.name}"):
                    verdict = verify(context, table, ranges)
            except Exception as error:  # a table that cannot be checked is not right, but the others may be
                talk.print(describe_failure(table, with_missing_file_explained(context, table, error)), style="red")
                all_right = False
                continue
            _show(table, verdict)
            if older := older_code_warning(View.of(context, [table]), table):
                out.print(f"  {older}", style="yellow", soft_wrap=True)
            all_right &= verdict.outcome != "wrong"
    return all_right


def advice(table: Table, verdict: Verdict) -> str:
    """Gives the cause of a difference if the lake shows one, and the way out."""
    rebuild = f"lakehouse backfill {table.name} --all"
    if not table.is_computed:
        return ""
    if verdict.has_other_writer:
        return f". Another writer has changed it. To repair it: {rebuild}"
    if verdict.is_by_older_code:
        return f". The code at {table.declared_at} has changed since they were written."
    if not (isinstance(table.root, Apply) and table.root.contract):
        return f". The cause is not known. To rebuild it: {rebuild}"
    return (
        f". The cause is not known. lh.testing.check can tell whether the code at {table.declared_at} breaks its "
        f"contract, and then the fault would return with the next batch. {table.root.contract} "
        f"To rebuild it: {rebuild}"
    )


def _show(table: Table, verdict: Verdict) -> None:
    difference = f"{verdict.missing:,} missing and {verdict.unexpected:,} unexpected"
    rebuild = f"lakehouse backfill {table.name} --all"
    text, style = {
        "right": (f"ok, {verdict.rows:,} rows" + ("" if table.is_computed else ", none twice"), "green"),
        "external": (
            "its rows are kept elsewhere"
            if table.is_ours
            else "written by another engine, so there is nothing to check",
            "default",
        ),
        "unbuilt": ("not built yet", "yellow"),
        "stale": (
            f"stale, {difference}: a lookup has changed since they were written. To refresh them: {rebuild}",
            "yellow",
        ),
        "wrong": (f"WRONG, {difference}{advice(table, verdict)}", "red"),
    }[verdict.outcome]
    pending = f" (not checked, because pending: {verdict.pending})" if verdict.pending else ""
    frozen = (
        f" (not checked before {show_instant(verdict.frozen)}, because its input has expired)" if verdict.frozen else ""
    )
    out.print(f"{table.name}: {text}{pending}{frozen}", style=style, soft_wrap=True)
    for sample in verdict.samples:
        out.print(f"  {sample}", soft_wrap=True)
