"""The commands and their flags."""

import os
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from lakehouse.cli import signals, startup
from lakehouse.errors import LakehouseError
from lakehouse.planning.times import parse_duration, parse_instant

if TYPE_CHECKING:
    from lakehouse.planning.ranges import Ranges

Command = TypeVar("Command", bound=Callable[..., Any])


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            signals.interrupt_on_stop_signals()
            with startup.loading():
                return super().invoke(ctx)
        except (Exception, KeyboardInterrupt) as error:
            if (cause := _cause_of(error)) is None:
                raise
            from lakehouse.cli.terminal import DEBUG_VARIABLE, without_controls

            if os.environ.get(DEBUG_VARIABLE):
                raise
            raise click.ClickException(without_controls(" ".join([cause, *getattr(error, "__notes__", ())]))) from error


def _cause_of(error: BaseException) -> str | None:
    """None for a bug, and for what Click handles itself, such as a closed pipe."""
    if name := signals.stopped_by():  # Libraries turn an interrupt into all kinds of errors.
        return f"Stopped by {name}."
    is_expected = isinstance(error, LakehouseError | OSError) and not isinstance(error, BrokenPipeError)
    return str(error) if is_expected else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="lakehouse")
@click.option("--module", "-m", help="The module or file with `defs`.  [default: definitions.py]")
def main(module: str | None) -> None:
    """Keep Iceberg tables up to date from other Iceberg tables.

    Local data lives in LAKEHOUSE_HOME, by default .lakehouse/ in the current folder.
    """


def _module(command: Command) -> Command:
    """`--module` may stand before or after the command's name."""

    def either(ctx: click.Context, _: click.Parameter, value: str | None) -> str | None:
        return value or ctx.find_root().params.get("module")

    help_ = "The module or file with `defs`.  [default: definitions.py]"
    return click.option("--module", "-m", callback=either, help=help_)(command)


def _time_range(command: Command) -> Command:
    command = click.option("--to", "end", metavar="TIME", help="The end, excluded.")(command)
    return click.option("--from", "start", metavar="TIME", help="The start, such as 2026-01-31T09:00 (UTC).")(command)


def _output(command: Command) -> Command:
    help_ = "CSV has a ' before text that a spreadsheet would compute, unless it is raw."
    command = click.option("--escape-formulas/--raw", default=True, help=help_)(command)
    formats = ["table", "csv", "json"]
    return click.option("--format", "format_", type=click.Choice(formats), default="table", show_default=True)(command)


def _require_csv(format_: str, escape_formulas: bool) -> None:
    if not escape_formulas and format_ != "csv":
        raise click.UsageError("--raw goes with --format csv.")


_port = click.option("--port", "-p", type=click.IntRange(1, 65535), default=3000, show_default=True, help="Of the UI.")


def _ranges(start: str | None, end: str | None) -> "Ranges":
    from lakehouse.planning.ranges import Ranges

    first = None if start is None else parse_instant(start, "--from")
    last = None if end is None else parse_instant(end, "--to")
    if not (ranges := Ranges.between(first, last)):
        raise LakehouseError(f"--from {start} is not before --to {end}. Nothing was changed.")
    return ranges


def _chosen_ranges(start: str | None, end: str | None, everything: bool) -> "Ranges":
    if (start, end).count(None) != (2 if everything else 0):
        raise click.UsageError("Give --from and --to, or else --all.")
    return _ranges(start, end)


@main.command()
@_port
@click.option("--history", default="12h", show_default=True, help="How much history to generate.")
@click.option("--rate", type=click.FloatRange(0, 20_000), default=20, show_default=True, help="Impressions a second.")
@click.option("--traffic-for", metavar="DURATION", help="Stop the traffic after this long, and keep running.")
@click.option("--seed", default=1, show_default=True)
@click.option("--broken-rows", is_flag=True, help="Break one row in 2,000, to see the quarantine and its checks.")
def demo(port: int, history: str, rate: float, traffic_for: str | None, seed: int, broken_rows: bool) -> None:
    """Run the take-rate pipeline on generated traffic, with the Dagster UI."""
    from lakehouse.cli.demo import run_demo

    duration = None if traffic_for is None else parse_duration(traffic_for, "--traffic-for")
    run_demo(port, parse_duration(history, "--history"), rate, duration, seed, broken_rows)


@main.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write the take-rate pipeline into DIR as a starter project."""
    from lakehouse.demo.template import write_project

    write_project(folder, start=datetime.now(UTC).date() - timedelta(days=1))
    click.echo(f"Wrote a project to {folder.resolve()}. Its README.md has the first steps.")


@main.command()
@_module
@_port
def dev(module: str | None, port: int) -> None:
    """Run the Dagster UI, its sensors and a warm Spark until Ctrl-C."""
    from lakehouse.cli.dev import run_dev

    run_dev(module, port)


@main.command()
@_module
@click.option("--follow", is_flag=True, help="Keep running as data arrives, until Ctrl-C.")
@click.option("--assume-complete", is_flag=True, help="Decide all rows, as if no more input were to come.")
@click.option("--now", metavar="TIME", help="The time that queries see, such as 2026-01-31T09:00 (UTC).")
@click.option("--select", "-s", multiple=True, metavar="TABLE", help="Only it and what it needs. TABLE+ adds readers.")
def run(module: str | None, follow: bool, assume_complete: bool, now: str | None, select: tuple[str, ...]) -> None:
    """Bring every table up to date, without the UI."""
    from lakehouse.cli.run import Run, run_tables

    time = None if now is None else parse_instant(now, "--now")
    run_tables(Run(module, follow, assume_complete, time, " ".join(select).split()))


@main.group()
def dbt() -> None:
    """Work with the dbt projects that the definitions name."""


@dbt.command(name="compile")
@_module
@click.option("--check", is_flag=True, help="Exit 1 if a model or a test cannot run.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, for each model and test.")
@click.option("--now", metavar="TIME", help="The time that macros see, such as 2026-01-31T09:00 (UTC).")
def compile_(module: str | None, check: bool, as_json: bool, now: str | None) -> None:
    """Have dbt compile them, and list how each model is kept, or why it cannot run. It changes no table."""
    from lakehouse.cli.dbt import compile_projects

    if not compile_projects(module, as_json, None if now is None else parse_instant(now, "--now")) and check:
        sys.exit(1)


@main.command()
@_module
@click.argument("table")
@_time_range
@click.option("--all", "everything", is_flag=True, help="All history, from the inputs as they are now.")
@click.option("--dry-run", is_flag=True, help="Print the slices and what follows downstream, and change nothing.")
@click.option("--cancel", is_flag=True, help="Drop what is still pending of TABLE's backfills. What was rebuilt stays.")
def backfill(
    module: str | None, table: str, start: str | None, end: str | None, everything: bool, dry_run: bool, cancel: bool
) -> None:
    """Rebuild a range of TABLE. The tables downstream follow.

    For a source, fills newly declared columns from _rescued, and converts retyped ones.
    If it is stopped, the same command goes on from where it was.
    """
    if cancel:
        if (start, end, everything, dry_run) != (None, None, False, False):
            raise click.UsageError("--cancel takes only the table.")
        from lakehouse.cli.backfill import cancel_backfills

        cancel_backfills(module, table)
        return
    ranges = _chosen_ranges(start, end, everything)

    from lakehouse.cli.backfill import run_backfill, show_forecast

    (show_forecast if dry_run else run_backfill)(module, table, ranges)


@main.command()
@_module
@click.option("--check", is_flag=True, help="Exit 1 if a table would stop.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, for each table.")
def plan(module: str | None, check: bool, as_json: bool) -> None:
    """Show what deploying this code would do, table by table. It needs no Spark, and changes nothing."""
    from lakehouse.cli.plan import show_plan

    if not show_plan(module, as_json) and check:
        sys.exit(1)


@main.command()
@_module
@click.argument("table")
@_time_range
@click.option("--all", "everything", is_flag=True, help="All history.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, for each table.")
def preview(
    module: str | None, table: str, start: str | None, end: str | None, everything: bool, as_json: bool
) -> None:
    """Show how a backfill with this code would change TABLE and its readers. It only reads the lake."""
    ranges = _chosen_ranges(start, end, everything)

    from lakehouse.cli.preview import show_preview

    show_preview(module, table, ranges, as_json)


@main.command()
@_module
@click.argument("table")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@click.option("--mine", is_flag=True, help="Vouch that it is this project's, where the lake cannot tell.")
def drop(module: str | None, table: str, yes: bool, mine: bool) -> None:
    """Delete TABLE, which the project no longer declares, with its side tables and files."""
    from lakehouse.cli.drop import drop_table

    drop_table(module, table, yes, mine)


@main.command()
@_module
@click.argument("table", required=False)
def pause(module: str | None, table: str | None) -> None:
    """Stop TABLE, or every table, in all runs. Nothing is lost: input waits until it is resumed."""
    from lakehouse.cli.pause import pause_tables

    pause_tables(module, table)


@main.command()
@_module
@click.argument("table", required=False)
def resume(module: str | None, table: str | None) -> None:
    """Let TABLE, or every table, go on after a pause."""
    from lakehouse.cli.pause import resume_tables

    resume_tables(module, table)


@main.command()
@_module
@click.argument("table")
@click.option("--retry", is_flag=True, help="Take the rows in again, under the declaration as it is now.")
@click.option("--samples", type=click.IntRange(0), default=3, show_default=True, help="For each reason.")
@click.option("--json", "as_json", is_flag=True, help="A JSON list with one object a reason.")
def quarantine(module: str | None, table: str, retry: bool, samples: int, as_json: bool) -> None:
    """Show what is in TABLE's quarantine, by reason."""
    from lakehouse.cli.quarantine import work_quarantine

    work_quarantine(module, table, retry, samples, as_json)


@main.command()
@_module
@click.option("--json", "as_json", is_flag=True, help="A JSON list with one object a table.")
@click.option("--format", "format_", type=click.Choice(["table", "json", "prometheus"]), default="table")
def status(module: str | None, as_json: bool, format_: str) -> None:
    """Show where each table stands and what it waits for."""
    if as_json and format_ == "prometheus":
        raise click.UsageError("Give --json or --format, not both.")
    from lakehouse.cli.status import show_status

    show_status(module, "json" if as_json else format_)


@main.command()
@_module
def doctor(module: str | None) -> None:
    """Try all that a run will need: Java, the catalog, the warehouse and each source. Exits 1 on a failure."""
    from lakehouse.cli.doctor import examine

    if not examine(module):
        sys.exit(1)


@main.command()
@_module
@click.argument("table", required=False)
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, for each table.")
def explain(module: str | None, table: str | None, as_json: bool) -> None:
    """Show how TABLE, or every table, is kept up to date, and why. It needs no Spark."""
    from lakehouse.cli.explain import show_plans

    show_plans(module, table, as_json)


@main.command()
@_module
@click.argument("table", required=False)
@_time_range
def verify(module: str | None, table: str | None, start: str | None, end: str | None) -> None:
    """Compare stored rows with the batch query. Exits 1 on a difference."""
    from lakehouse.cli.verify import verify_tables

    if not verify_tables(module, table, _ranges(start, end)):
        sys.exit(1)


@main.command()
@_module
@click.argument("table", required=False)
@click.option("--rows", type=click.IntRange(0, 1000), default=10, show_default=True, help="Failures to show of each.")
def check(module: str | None, table: str | None, rows: int) -> None:
    """Evaluate the checks on TABLE, or all checks, and show their failures. Exits 1 on any."""
    from lakehouse.cli.check import run_checks

    if not run_checks(module, table, rows):
        sys.exit(1)


@main.command()
@_module
@click.argument("query")
@click.option("--latest", is_flag=True, help="Read each table as it is now, even if another is behind it.")
@_output
def sql(module: str | None, query: str, latest: bool, format_: str, escape_formulas: bool) -> None:
    """Run Spark SQL on the lake, with its tables at one moment. Only the result goes to standard output."""
    _require_csv(format_, escape_formulas)

    from lakehouse.cli.sql import run_query

    run_query(module, query, latest, format_, escape_formulas)


@main.command()
@_module
@click.argument("tables", nargs=-1, required=True)
@click.option("--tag", metavar="NAME", help="Also give each snapshot this new Iceberg tag, for other engines.")
@click.option("--keep", metavar="DURATION", default="7d", show_default=True, help="How long the tag stays.")
@click.option("--json", "as_json", is_flag=True, help="One object, with each table's snapshot.")
def pin(module: str | None, tables: tuple[str, ...], tag: str | None, keep: str, as_json: bool) -> None:
    """Show the snapshots of the latest moment that TABLES have in common."""
    from lakehouse.cli.pin import pin_tables

    pin_tables(module, tables, tag, parse_duration(keep, "--keep"), as_json)


@main.command()
@_module
@click.argument("table")
@click.option("--after", type=int, metavar="ID", help="A snapshot, as `status --json` gives.  [default: the start]")
@click.option("--until", type=int, metavar="ID", help="A later snapshot.  [default: the newest]")
@_output
def changes(
    module: str | None, table: str, after: int | None, until: int | None, format_: str, escape_formulas: bool
) -> None:
    """Show the rows that came and went in TABLE after a snapshot. Deletes come first, and an update is one of each."""
    _require_csv(format_, escape_formulas)

    from lakehouse.cli.sql import show_changes

    show_changes(module, table, after, until, format_, escape_formulas)


@main.command()
@_module
def maintain(module: str | None) -> None:
    """Apply retention, compact, expire snapshots and delete orphan files, now. Runs may go on meanwhile."""
    from lakehouse.cli.maintain import maintain_tables

    maintain_tables(module)


@main.command()
@_module
@click.argument("table")
@click.option("--where", metavar="SQL", required=True, help="Which rows, such as: profile_id = 'p42'")
def erase(module: str | None, table: str, where: str) -> None:
    """Delete rows of TABLE for good, with all that derives from them.

    TABLE and the tables downstream lose all their old snapshots. It lists what it cannot reach.
    If it is stopped, the same command goes on.
    """
    from lakehouse.cli.erase import erase_rows

    erase_rows(module, table, where)
