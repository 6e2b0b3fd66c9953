"""`lakehouse backfill`."""

from collections.abc import Sequence

from rich.filesize import decimal

from lakehouse.cli.display import Display
from lakehouse.cli.project import open_project, rebuildable
from lakehouse.cli.terminal import out, talk
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.operations.backfill import Backfill, with_followers
from lakehouse.operations.forecast import Forecast, forecast
from lakehouse.operations.status import mixed_warning
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.times import show_duration
from lakehouse.runtime.control import cancel, open_backfills, require_not_paused
from lakehouse.runtime.family import family_of, load
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.view import View


def run_backfill(module: str | None, name: str, ranges: Ranges) -> None:
    with open_project(module, for_history=True) as (project, context), Display(show_failures=False) as display:
        table = rebuildable(project, name, ranges)
        try:
            if not table.is_computed:
                _fill(context, table, ranges, display)
            else:
                rebuild(context, [table], ranges, display)
        except KeyboardInterrupt as stop:
            by_runs = "" if not table.is_computed else ", and so does any run"
            stop.add_note(f"The same command goes on from here{by_runs}.")
            raise


def rebuild(context: Context, tables: Sequence[Table], ranges: Ranges, display: Display) -> None:
    backfill, names = Backfill(context, tables, ranges, display), ", ".join(table.name for table in tables)
    backfill.run()
    backfill.require_done([*tables, *backfill.followers])
    if backfill.has_work:
        talk.print(f"Rebuilt {names}{' and the tables downstream' * bool(backfill.followers)}.")
    else:
        talk.print(_nothing_to_do(names, ranges))


def _fill(context: Context, table: Table, ranges: Ranges, display: Display) -> None:
    if load(context, table) is None:
        raise LakehouseError(f"{table.name} has no rows yet. Start with: lakehouse run")
    require_not_paused(context, [table])
    written, has_retyped = family_of(table).fill(context, table, ranges, display)
    is_mirror = table.kind == "mirror"
    if not (written or has_retyped or is_mirror):
        talk.print(f"No row of {table.name} has a value for a column that it lacks, so nothing was written.")
        return
    readers = [t for t in context.tables if table in (i.table for i in t.inputs.values())]
    followers = with_followers(context.tables, readers)
    if has_retyped and followers:  # their columns change too
        rebuild(context, followers, ALL_TIME, display)
    else:
        scheduler = Scheduler(context, with_upstream(followers), display)
        scheduler.catch_up()
        scheduler.failures.raise_any()
    done = f"Made {table.name} equal to its files" if is_mirror else f"Filled the declared columns of {table.name}"
    talk.print(f"{done}{'; the tables downstream followed' * bool(followers)}.")


def cancel_backfills(module: str | None, name: str) -> None:
    with open_project(module) as (project, context):
        view, table = View.of(context, project.tables), project.table(name)
        view.sides(table)  # raises if the table cannot be read
        if not (causes := open_backfills(view, table)):
            raise LakehouseError(f"{name} has no backfill under way. Nothing was changed.")
        commits = list(cancel(view, causes))
        view = view.reloaded([commit.table for commit in commits])
    out.print(f"Cancelled in {', '.join(commit.table.name for commit in commits)}. What was rebuilt stays.")
    for commit in commits:
        record = commit.state.progress
        if warning := mixed_warning(view, commit.table):
            out.print(warning, style="yellow")
        if needed := Ranges.union(record.causes.get(cause, NOTHING) for cause in causes) - record.droppable:
            out.print(
                f"{commit.table.name} is still rebuilt for {needed}, where its input or its columns have changed."
            )


def show_forecast(module: str | None, name: str, ranges: Ranges) -> None:
    with open_project(module) as (project, context):
        if not (table := rebuildable(project, name, ranges)).upstream:
            raise LakehouseError(f"Only the rows of {name} tell what a backfill would fill, so it has no --dry-run.")
        plan = forecast(context, table, ranges)
    if table.grain and not any(plan.slices.values()):
        out.print(_nothing_to_do(name, ranges))
        return
    for table, slices in plan.slices.items():
        if not slices and table.name != name:
            out.print(f"{table.name} follows: the partitions in which rows change")
            continue
        whole, size = Ranges.union(s.ranges for s in slices), decimal(sum(s.size or 0 for s in slices))
        role = "" if table.name == name else " follows"
        out.print(f"{table.name}{role}: {whole}, in {len(slices):,} slice{'s' * (len(slices) != 1)}, reading {size}")
        for slice_ in slices:
            out.print(f"  {slice_.ranges}  {decimal(slice_.size or 0):>9}")
    for keyed in plan.keyed:
        out.print(f"{keyed.name}: every key" if keyed.name == name else f"{keyed.name} follows: the changed keys")
    if any(plan.slices.values()):
        _show_bound(plan)
    talk.print("Nothing was changed.")


def _show_bound(plan: Forecast) -> None:
    if plan.max_drift is None or plan.out_of_orderness is None:
        out.print("Out-of-orderness has no bound, because max_drift is None.")
    else:
        bound, drift = plan.out_of_orderness, plan.max_drift
        out.print(
            f"Out-of-orderness is at most {show_duration(bound)}: "
            f"the drift of {show_duration(drift)} plus the widest slice, {show_duration(bound - drift)}."
        )


def _nothing_to_do(name: str, ranges: Ranges) -> str:
    return f"Neither {name} nor its inputs have rows for {ranges}, so there is nothing to rebuild."
