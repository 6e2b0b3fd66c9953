"""`lh.query`: a table that equals a SQL query. The planner decides whether it is timed or keyed."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeVar, Unpack, overload

from lakehouse.declaring.code.statement import Statement, refusing
from lakehouse.declaring.code.user_code import Function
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
from lakehouse.declaring.screening import Expect, Expectation, expectations
from lakehouse.declaring.table import Checked, Input, Table, scans
from lakehouse.declaring.views import InlinedView, Readable, inlined, with_views_below
from lakehouse.errors import DeclarationError
from lakehouse.kinds.function_query import FunctionQuery, function_query
from lakehouse.kinds.sql_query import SqlQuery
from lakehouse.kinds.timed_query import TimedQuery
from lakehouse.operators.queries import Query
from lakehouse.operators.timed_query import QueryByTime
from lakehouse.planning.ranges import Grain
from lakehouse.plans.plan import tree_of
from lakehouse.plans.roots import Mode
from lakehouse.plans.times import Time, hides_event_time
from lakehouse.plans.timing import Timing, kept_times, timing_of
from lakehouse.sql.expressions import groups_by_constants
from lakehouse.sql.fragments import names_in
from lakehouse.sql.parsing import Refused, Unproven

# Each slice of a timed table reads all its reach, so beyond this it is cheaper to keep the rows by key.
_MAX_REACH = timedelta(days=8)
_FOR_PARTITIONS = ("partition", "since", "retention", "max_lag")

Read = TypeVar("Read")


class QueryOptions(Options, total=False):
    event_time: str | None
    incremental: Literal["auto", "required"]
    expect: Expect | None


@overload
def query(
    name: str, sql: str, *, inputs: Mapping[str, Readable] | None = None, **options: Unpack[QueryOptions]
) -> Table: ...


@overload
def query(
    name: str, *, inputs: Mapping[str, Readable], **options: Unpack[QueryOptions]
) -> Callable[[Function], FunctionQuery]: ...


def query(
    name: str,
    sql: str | None = None,
    *,
    inputs: Mapping[str, Readable] | None = None,
    **options: Unpack[QueryOptions],
) -> Table | Callable[[Function], FunctionQuery]:
    """A table that equals a deterministic Spark SQL query. `lakehouse explain` says how it is kept up to date.

    Without `sql` it decorates a function, which takes the frames of its `inputs` by keyword.

    Args:
        inputs: Any tables and views, under the names that the query gives them.
        event_time: A timestamp column of the result. By default, one that comes from an input's event time.
        incremental: With "required", it is an error if the query can only be computed in full.
        expect: SQL conditions on the result, by name, as for `lh.by_row`.
        tick: How often the time that it sees moves, if it reads the clock.
    """
    with declaring(name):
        known = named_inputs(inputs)
        if sql is None:
            return _decorator(name, dict(inputs or {}), _fields(name, "query", options, None))
    with refusing(name, place := users_line(), in_file=False):
        statement = Statement.of(sql, place, known)
        reads = tables_read(statement, known)
    with declaring(name):
        return declare(name, statement, reads, options)


def _decorator(
    name: str, named: Mapping[str, Readable], fields: Mapping[str, Any]
) -> Callable[[Function], FunctionQuery]:
    def decorate(function: Function) -> FunctionQuery:
        with declaring(name):
            if not callable(function):
                raise DeclarationError("It decorates a function. Give SQL right after the name.")
            return function_query(function, named, {**fields, "named": _if_any_view(named)})

    return decorate


def named_inputs(inputs: Mapping[str, Readable] | None) -> dict[str, Readable]:
    if not isinstance(inputs := inputs or {}, Mapping) or not all(isinstance(alias, str) for alias in inputs):
        raise DeclarationError(f'inputs is {inputs!r}. Give each table a name: {{"orders": orders}}.')
    found = {alias.lower(): readable(read, f"In inputs, {alias}") for alias, read in inputs.items()}
    if len(found) < len(inputs):
        raise DeclarationError("Two names in inputs differ only in letter case, which SQL ignores. Rename one.")
    return found


def readable(value: object, what: str) -> Readable:
    return value if isinstance(value, InlinedView) else a_table(value, what)


def tables_read(statement: Statement, tables: Mapping[str, Read]) -> dict[str, Read]:
    for alias, line in statement.tables.items():
        if alias not in tables:
            known = did_you_mean(alias, sorted(tables)) if tables else ""
            raise Refused(f"It reads {alias}, which is not among its tables.{known}", line)
    return {alias: tables[alias] for alias in statement.tables}


def declare(
    name: str,
    own: Statement,
    named: Mapping[str, Readable],
    keywords: Mapping[str, Any],
    checked: Checked | None = None,
    *,
    is_model: bool = False,
    compiled_for: Mapping[str, str] | None = None,
) -> Table:
    """A dbt model is to equal its query at once and after any edit, so it has partitions only if it needs them."""
    try:
        statement, reads = inlined(own, named)
    except Refused as refusal:
        raise DeclarationError(f"With its views written in: {refusal}") from None
    needs_time = keywords.keys() & {"event_time", *_FOR_PARTITIONS} or any(read.retention for read in reads.values())
    is_timeless = checked or (is_model and not needs_time)  # A check follows what retention deletes too.
    timing, kept = (None, {}) if is_timeless else _planned_by_time(statement, reads, keywords)
    grain = next((read.grain for read in reads.values() if read.grain), Grain.DAY) if timing else None
    fields = _fields(name, "check" if checked else "query", keywords, grain)
    rules = fields["expectations"]
    fields |= {"declared_at": statement.place, "statement": statement, "logic": (statement.nameless(reads),)}
    fields |= {"stamps": _stamps(statement, rules), "named": _if_any_view(named), "checked": checked}
    fields |= {"restarts_on_edit": bool(checked) or (is_model and not timing), "compiled_for": compiled_for or {}}
    fields["sql"] = statement.text
    # Before revision 1, ties fell any way, undated rows were left out, and constant keys gave a group of none.
    # A quarantine also knew the rows of some queries by another key.
    has_undated = any(read.event_time and not read.is_ours for read in reads.values())
    is_revised = not timing and (has_undated or bool(rules) or groups_by_constants(statement.parsed.tree))
    fields["oldest_revision"] = int(statement.has_ties or is_revised)
    table = _timed(fields, reads, timing) if timing else _keyed(fields, reads, kept)
    _ = table.declared_columns  # Its readers ask for these, and would otherwise go up a whole chain at once.
    return table


def _fields(name: str, kind: str, keywords: Mapping[str, Any], grain: Grain | None) -> dict[str, Any]:
    options: Any = dict(keywords)
    column = optional_column(options.pop("event_time", None), "event_time")
    is_required = choice(options.pop("incremental", "auto"), "incremental", "auto", "required") == "required"
    rules = expectations(options.pop("expect", None))
    fields = common(name, kind, options, grain) | {"expectations": rules, "has_quarantine": bool(rules)}
    fields |= {"event_time": column, "reads_undated_rows": True}
    return fields if grain else fields | {"must_be_incremental": is_required}


def _if_any_view(named: Mapping[str, Readable]) -> list[Readable]:
    return list(dict.fromkeys(named.values())) if with_views_below(named.values()) else []


def _timed(fields: dict[str, Any], reads: Mapping[str, Table], timing: Timing) -> Table:
    inputs = {alias: Input(read, timing.time.reach(alias)) for alias, read in reads.items()}
    root = QueryByTime(
        scans=scans(inputs),
        statement=fields["statement"],
        event_time=timing.column,
        timing=timing,
        mode=timing.mode,
        is_screened=bool(fields["expectations"]),
    )
    fields["event_time"] = timing.column
    return TimedQuery(**fields, inputs=inputs, root=root)


def _keyed(fields: dict[str, Any], reads: Mapping[str, Table], kept: Mapping[str, Time]) -> Table:
    inputs, column = (
        {alias: Input(read) for alias, read in reads.items()},
        fields["event_time"] or next(iter(kept), None),
    )
    root = Query(scans=scans(inputs), statement=fields["statement"], event_time=column)
    fields["event_time"] = column
    table = SqlQuery(**fields, time=kept.get(column or ""), inputs=inputs, root=root, key=())
    table.require_incremental_so_far()
    return table


def _planned_by_time(
    statement: Statement, reads: Mapping[str, Table], keywords: Mapping[str, Any]
) -> tuple[Timing | None, Mapping[str, Time]]:
    """The plan by time, if the table is to have partitions, and the columns that come from an event time."""
    column = optional_column(keywords.get("event_time"), "event_time")
    timing, kept = _times(statement, reads, column, bool(keywords.get("expect")))
    why = "No column of the query is an event time near which all of a row's input lies."
    # Windows that are written again whole would all get new stamps.
    if statement.readings or (timing and statement.stamps and timing.mode is Mode.REPLACE):
        timing, why = None, "Its rows change with the clock."
    asked = [key for key in _FOR_PARTITIONS if key in keywords]
    retained = [read.name for read in reads.values() if read.retention]
    if not timing and (asked or retained):
        cause = f"it takes no {asked[0]}=" if asked else f"it reads all history, and {retained[0]} has a retention"
        way_out = "Leave that out." if asked else "Read a query that sums that table up by time, or an lh.latest of it."
        raise DeclarationError(f"{why} So it has no partitions, and {cause}. {way_out}")
    suits_time = timing and timing.time.width <= _MAX_REACH and all(read.grain for read in reads.values())
    return timing if suits_time or asked or retained else None, kept


def _stamps(statement: Statement, rules: Sequence[Expectation]) -> list[str]:
    for rule in rules:
        for stamp in (stamp for stamp in statement.stamps if stamp.lower() in names_in(rule.condition)):
            raise DeclarationError(f"The expectation {rule.name} tests the stamp {stamp}. Use now() there instead.")
    return list(statement.stamps)


def _times(
    statement: Statement, reads: Mapping[str, Table], column: str | None, is_screened: bool
) -> tuple[Timing | None, Mapping[str, Time]]:
    """The plan by time, if there is one, and the columns that come from an event time."""
    times = {alias: read.event_time for alias, read in reads.items()}
    if not reads or hides_event_time(statement.parsed.tree):
        return None, {}
    try:
        root = tree_of(
            statement.parsed, statement.narrowed({alias: read.declared_columns for alias, read in reads.items()})
        )
        timing = timing_of(root, times, column, is_screened=is_screened) if root.inputs == reads.keys() else None
        return timing, kept_times(root, times)
    except Unproven:
        return None, {}
