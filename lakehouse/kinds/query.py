"""`lh.query`: a table that equals a SQL query. The planner decides whether it is timed or keyed."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal, Unpack

from lakehouse.declaring.code.statement import Statement, refusing
from lakehouse.declaring.code.user_code import as_markdown
from lakehouse.declaring.options import (
    Options,
    a_table,
    choice,
    common,
    declaring,
    did_you_mean,
    optional_column,
    users_line,
)
from lakehouse.declaring.screening import Expect, expectations
from lakehouse.declaring.table import Input, Table, scans
from lakehouse.errors import DeclarationError
from lakehouse.kinds.keyed_query import KeyedQuery
from lakehouse.kinds.timed_query import TimedQuery
from lakehouse.operators.queries import Query
from lakehouse.operators.timed_query import QueryByTime
from lakehouse.planning.ranges import Grain
from lakehouse.plans.plan import tree_of
from lakehouse.plans.times import Time
from lakehouse.plans.timing import Timing, kept_times, timing_of
from lakehouse.sql.expressions import groups_by_constants
from lakehouse.sql.parsing import Refused, Unproven

# Each slice of a timed table reads all its reach, so beyond this it is cheaper to keep the rows by key.
_MAX_REACH = timedelta(days=8)
_FOR_PARTITIONS = ("partition", "since", "retention", "max_lag")


def query(
    name: str,
    sql: str,
    *,
    inputs: Mapping[str, Table],
    event_time: str | None = None,
    incremental: Literal["auto", "required"] = "auto",
    expect: Expect | None = None,
    **options: Unpack[Options],
) -> Table:
    """A table that equals a deterministic Spark SQL query. `lakehouse explain` says how it is kept up to date.

    Args:
        inputs: Any tables, under the names that the query gives them.
        event_time: A timestamp column of the result. By default, one that comes from an input's event time.
        incremental: With "required", it is an error if the query can only be computed in full.
        expect: SQL conditions on the result, by name, as for `lh.by_row`.
    """
    with declaring(name):
        if not isinstance(inputs, Mapping) or not all(isinstance(alias, str) for alias in inputs):
            raise DeclarationError(f'inputs is {inputs!r}. Give each table a name: {{"orders": orders}}.')
        tables = {alias.lower(): a_table(table, f"In inputs, {alias}") for alias, table in inputs.items()}
        if len(tables) < len(inputs):
            raise DeclarationError("Two names in inputs differ only in letter case, which SQL ignores. Rename one.")
    with refusing(name, place := users_line(), in_file=False):
        statement = Statement.of(sql, place)
        reads = tables_read(statement, tables)
    with declaring(name):
        return declare(
            name, statement, reads, {"event_time": event_time, "incremental": incremental, "expect": expect, **options}
        )


def tables_read(statement: Statement, tables: Mapping[str, Table]) -> dict[str, Table]:
    for alias, line in statement.tables.items():
        if alias not in tables:
            known = did_you_mean(alias, sorted(tables)) if tables else ""
            raise Refused(f"It reads {alias}, which is not among its tables.{known}", line)
    return {alias: tables[alias] for alias in statement.tables}


def declare(name: str, statement: Statement, reads: Mapping[str, Table], keywords: Mapping[str, Any]) -> Table:
    options: Any = dict(keywords)
    column = optional_column(options.pop("event_time", None), "event_time")
    is_required = choice(options.pop("incremental", "auto"), "incremental", "auto", "required") == "required"
    rules, asked = expectations(options.pop("expect", None)), [key for key in _FOR_PARTITIONS if key in options]
    retained = [read.name for read in reads.values() if read.retention]
    timing, kept = _times(statement, reads, column, bool(rules))
    suits_time = timing and timing.time.width <= _MAX_REACH and all(read.grain for read in reads.values())
    timing = timing if suits_time or asked or retained else None
    if not timing and (asked or retained):
        cause = f"it takes no {asked[0]}=" if asked else f"it reads all history, and {retained[0]} has a retention"
        raise DeclarationError(
            f"No column of the query is an event time near which all of a row's input lies. "
            f"So it has no partitions, and {cause}. "
            + ("Leave that out." if asked else "Read a query that sums that table up by time, or an lh.latest of it.")
        )
    grain = next((read.grain for read in reads.values() if read.grain), Grain.DAY) if timing else None
    fields: dict[str, Any] = common(name, "query", options, grain) | {
        "declared_at": statement.place,
        "statement": statement,
    }
    fields |= {"expectations": rules, "has_quarantine": bool(rules)}
    fields["description"] = fields["description"] or as_markdown(statement.text)
    fields |= {"logic": (statement.nameless(reads),), "reads_undated_rows": True}
    # Before revision 1, ties fell any way, undated rows were left out, and constant keys gave a group of none.
    has_undated = any(read.event_time and not read.is_ours for read in reads.values())
    is_revised = statement.has_ties or (not timing and (has_undated or groups_by_constants(statement.parsed.tree)))
    fields["oldest_revision"] = int(is_revised)
    table: Table
    if timing:
        inputs, column = {alias: Input(read, timing.time.reach(alias)) for alias, read in reads.items()}, timing.column
        plan: dict[str, Any] = {"timing": timing, "mode": timing.mode, "is_screened": bool(rules)}
        by_time = QueryByTime(scans=scans(inputs), statement=statement, event_time=column, **plan)
        table = TimedQuery(**fields, event_time=column, inputs=inputs, root=by_time)
    else:
        inputs, column = {alias: Input(read) for alias, read in reads.items()}, column or next(iter(kept), None)
        fields |= {"event_time": column, "time": kept.get(column or "")}
        root = Query(scans=scans(inputs), statement=statement, event_time=column)
        table = KeyedQuery(**fields, inputs=inputs, root=root, key=(), must_be_incremental=is_required)
        table.require_incremental_so_far()
    _ = table.declared_columns  # Its readers ask for these, and would otherwise go up a whole chain at once.
    return table


def _times(
    statement: Statement, reads: Mapping[str, Table], column: str | None, is_screened: bool
) -> tuple[Timing | None, Mapping[str, Time]]:
    """The plan by time, if there is one, and the columns that come from an event time."""
    times = {alias: read.event_time for alias, read in reads.items()}
    try:
        root = tree_of(
            statement.parsed, statement.narrowed({alias: read.declared_columns for alias, read in reads.items()})
        )
        timing = timing_of(root, times, column, is_screened=is_screened) if root.inputs == reads.keys() else None
        return timing, kept_times(root, times)
    except Unproven:
        return None, {}
