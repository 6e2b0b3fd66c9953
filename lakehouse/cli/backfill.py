"""`lakehouse backfill`."""

from rich.filesize import decimal

from lakehouse.cli.display import Display
from lakehouse.cli.processes import interrupt_on_stop_signals
from lakehouse.cli.project import Project, open_project
from lakehouse.cli.terminal import out, talk
from lakehouse.errors import LakehouseError
from lakehouse.kinds.external import External
from lakehouse.kinds.table import Computed
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.times import show_duration
from lakehouse.runtime.backfill import Backfill
from lakehouse.runtime.forecast import Forecast, forecast


def run_backfill(module: str | None, name: str, ranges: Ranges) -> None:
    interrupt_on_stop_signals()
    with open_project(module) as (project, context), Display(context, show_failures=False) as display:
        table = _computed(project, name, ranges)
        backfill = Backfill(context, [table], ranges, display)
        try:
            backfill.run()
        except KeyboardInterrupt:
            raise LakehouseError("Stopped. The same command goes on from here, and so does any run.") from None
        backfill.require_done([table, *backfill.followers])
    if backfill.has_work:
        talk.print(f"Rebuilt {name}{' and the tables downstream' * bool(backfill.followers)}.")
    else:
        talk.print(_nothing_to_do(name, ranges))


def show_forecast(module: str | None, name: str, ranges: Ranges) -> None:
    with open_project(module) as (project, context):
        plan = forecast(context, _computed(project, name, ranges), ranges)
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


def _computed(project: Project, name: str, ranges: Ranges) -> Computed:
    table = project.table(name)
    if isinstance(table, Computed):
        if not table.event_time and ranges != ALL_TIME:
            raise LakehouseError(f"{name} has no event time, so it has no ranges. Backfill it with --all.")
        return table
    what = "is written by another engine" if isinstance(table, External) else "is read from files, each once"
    raise LakehouseError(f"{name} {what}, so it has nothing to rebuild. Backfill a table that reads it.")


def _nothing_to_do(name: str, ranges: Ranges) -> str:
    return f"Neither {name} nor its inputs have rows for {ranges}, so there is nothing to rebuild."
