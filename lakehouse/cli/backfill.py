"""`lakehouse backfill`."""

from collections.abc import Sequence

from rich.filesize import decimal

from lakehouse.cli.display import Display
from lakehouse.cli.project import Project, open_project
from lakehouse.cli.signals import interrupt_on_stop_signals
from lakehouse.cli.terminal import out, talk
from lakehouse.errors import LakehouseError
from lakehouse.kinds.ingested import Ingested
from lakehouse.kinds.table import Computed
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.times import show_duration
from lakehouse.runtime.backfill import Backfill, with_followers
from lakehouse.runtime.context import Context
from lakehouse.runtime.fill import Fill
from lakehouse.runtime.forecast import Forecast, forecast
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.runner import Runner
from lakehouse.runtime.survey import load


def run_backfill(module: str | None, name: str, ranges: Ranges) -> None:
    interrupt_on_stop_signals()
    with open_project(module, for_history=True) as (project, context), Display(context, show_failures=False) as display:
        table = _rebuildable(project, name, ranges)
        try:
            if isinstance(table, Ingested):
                _fill(context, table, ranges, display)
            else:
                rebuild(context, [table], ranges, display)
        except KeyboardInterrupt:
            by_runs = "" if isinstance(table, Ingested) else ", and so does any run"
            raise LakehouseError(f"Stopped. The same command goes on from here{by_runs}.") from None


def rebuild(context: Context, tables: Sequence[Computed], ranges: Ranges, display: Display) -> None:
    backfill, names = Backfill(context, tables, ranges, display), ", ".join(table.name for table in tables)
    backfill.run()
    backfill.require_done([*tables, *backfill.followers])
    if backfill.has_work:
        talk.print(f"Rebuilt {names}{' and the tables downstream' * bool(backfill.followers)}.")
    else:
        talk.print(_nothing_to_do(names, ranges))


def _fill(context: Context, table: Ingested, ranges: Ranges, display: Display) -> None:
    if load(context, table) is None:
        raise LakehouseError(f"{table.name} has no rows yet. Start with: lakehouse run")
    fill, written = Fill(context, table, ranges), 0
    for commit in fill.run():
        display.committed(commit)
        written += commit.written
    for reason, rows in fill.unfit.items():
        display.warned(f"{rows:,} of the values stay in _rescued: {reason}.")
    if table.parse and not fill.has_retyped:
        raise LakehouseError(
            f"{table.name} has a parse, which cannot run on stored rows. Take the field from _rescued in a "
            "by_row table, with get_json_object, and backfill that."
        )
    if not (written or fill.has_retyped):
        talk.print(f"No row of {table.name} has a value for a column that it lacks, so nothing was written.")
        return
    readers = [t for t in context.tables if isinstance(t, Computed) and table in (i.table for i in t.inputs.values())]
    followers = with_followers(context.tables, readers)
    if fill.has_retyped and followers:  # their columns change too
        rebuild(context, followers, ALL_TIME, display)
    else:
        runner = Runner(context, with_upstream(followers), display)
        runner.catch_up()
        runner.failures.raise_any()
    talk.print(f"Filled the declared columns of {table.name}{'; the tables downstream followed' * bool(followers)}.")


def show_forecast(module: str | None, name: str, ranges: Ranges) -> None:
    with open_project(module) as (project, context):
        if isinstance(table := _rebuildable(project, name, ranges), Ingested):
            raise LakehouseError(f"Only the rows of {name} tell what a backfill would fill, so it has no --dry-run.")
        plan = forecast(context, table, ranges)
    if plan.slices and not any(plan.slices.values()):
        out.print(_nothing_to_do(name, ranges))
        return
    for table, slices in plan.slices.items():
        whole, size = Ranges.union(s.ranges for s in slices), decimal(sum(s.size for s in slices))
        role = "" if table.name == name else " follows"
        out.print(f"{table.name}{role}: {whole}, in {len(slices):,} slice{'s' * (len(slices) != 1)}, reading {size}")
        for slice_ in slices:
            out.print(f"  {slice_.ranges}  {decimal(slice_.size):>9}")
    for keyed in plan.keyed:
        out.print(
            f"{keyed.name}: every key, at once" if keyed.name == name else f"{keyed.name} follows: the changed keys"
        )
    if plan.slices:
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


def _rebuildable(project: Project, name: str, ranges: Ranges) -> Computed | Ingested:
    table = project.table(name)
    if not isinstance(table, Computed | Ingested):
        raise LakehouseError(
            f"{name} is written by another engine, so it has nothing to rebuild. Backfill a table that reads it."
        )
    if not table.event_time and ranges != ALL_TIME:
        raise LakehouseError(f"{name} has no event time, so it has no ranges. Backfill it with --all.")
    return table


def _nothing_to_do(name: str, ranges: Ranges) -> str:
    return f"Neither {name} nor its inputs have rows for {ranges}, so there is nothing to rebuild."
