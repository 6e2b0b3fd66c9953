"""Checks that the tables between a database's log and a fold keep every change as it is."""

import re

import sqlglot
from sqlglot import exp

from lakehouse.column_names import SEQUENCE
from lakehouse.declaring.code.user_code import Query
from lakehouse.declaring.table import Table
from lakehouse.errors import DeclarationError
from lakehouse.plans.functions import ByChangedRow, ByRow
from lakehouse.readers.changes.debezium import COLUMNS

# A column of such a type never holds a placeholder.
_SMALL_TYPE = re.compile(r"(tiny|small|big)?int|long|short|byte|float|double|decimal|boolean|date|timestamp")
_GENERATOR = re.compile(r"(explode|inline|stack)\w*\s*\(", re.IGNORECASE)


def require_every_change(log: Table, source: Table) -> None:
    table = log
    while table.inputs:
        if fault := _fault_of(table):
            raise DeclarationError(
                f"It folds the changes of {source.name}, but {table.name} {fault}. A change that is lost or altered "
                f"leaves a wrong row for ever. Read {source.name} here, and filter or compute after this table. "
                "If every change comes through whole, say so with unchecked=True."
            )
        (table,) = table.upstream


def _fault_of(table: Table) -> str | None:
    plan = table.root
    if not isinstance(plan, ByRow | ByChangedRow) or table.lookups or not isinstance(function := plan.function, Query):
        return "stands between them, and may leave changes out"
    if (isinstance(plan, ByRow) and plan.dedupe_by) or any(rule.action == "quarantine" for rule in table.expectations):
        return "may quarantine changes"
    try:
        select = sqlglot.parse_one(function.sql, dialect="spark")
    except sqlglot.errors.SqlglotError:
        return "has SQL that cannot be followed"
    clauses = {name for name, value in select.args.items() if value} - {"expressions", "from", "from_"}
    if clauses or len(list(select.find_all(exp.Query))) != 1 or _GENERATOR.search(function.sql):
        return "does more than select columns, and may leave changes out"
    plain = [each for each in select.expressions if isinstance(each, exp.Column | exp.Star)]
    names = {each.name.lower() for each in plain if not any(any(s.args.values()) for s in each.find_all(exp.Star))}
    if "*" not in names and (lost := [name for name in (*COLUMNS, SEQUENCE) if name not in names]):
        return f"does not select * or {', '.join(lost)}"
    types = {known.name.lower(): known.type for known in table.upstream[0].declared_columns.known if known.name}
    for computed in (each for each in select.expressions if not isinstance(each.unalias(), exp.Column | exp.Star)):
        for column in computed.find_all(exp.Column, exp.Star):
            if not _SMALL_TYPE.match(types.get(column.name.lower()) or ""):
                return f"computes from {column.name}, which may hold Debezium's placeholder for an unchanged value"
    return None
