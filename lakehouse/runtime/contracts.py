"""Checks a table's code against the contract of its kind, once in each process, before that code commits anything.

A doubt is kept in a property of the table, so that `status` and Dagster can show it without Spark.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from weakref import WeakSet

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.operators import FIRST_MARK, parse_plan
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.logs import logged
from lakehouse.runtime.commit.batch import Commit
from lakehouse.runtime.view import View
from lakehouse.spark.plans import analyzed_plan, no_rows
from lakehouse.spark.types import to_spark
from lakehouse.storage.schemas import conform_settings

_PROPERTY = "lakehouse.doubt"
_OFF = "If the code is right for your data, say so with unchecked=True."

_checked = WeakSet[Table]()


def checked(view: View, table: Table, step: Callable[[], Iterator[Commit]]) -> Iterator[Commit]:
    """Runs a step unless the table's code is sure to be wrong. Its first commit carries any warning."""
    if table in _checked or not table.has_contract:
        yield from step()
        return
    findings = [] if table.is_unchecked else _findings(view, table)
    if wrong := next((finding for finding in findings if finding.is_wrong), None):
        raise LakehouseError(f"{_described(table, wrong, 'breaks')} Nothing was written. {wrong.advice} {_OFF}")
    doubt = (
        f"{table.name}: {_described(table, findings[0], 'may break')} {findings[0].advice} {_OFF}" if findings else ""
    )
    for commit in step():
        if table not in _checked:
            if commit.state.iceberg.properties.get(_PROPERTY, "") != doubt:
                conform_settings(view.context.store, commit.state, (), {_PROPERTY: doubt})
            _checked.add(table)
            commit = replace(commit, warnings=[*commit.warnings, *filter(None, [doubt])])
        yield commit


def doubt_about(view: View, table: Table) -> str | None:
    """The warning from the last check of the table's code."""
    state = view.state(table) if table.has_contract and not table.is_unchecked else None
    return (state.iceberg.properties.get(_PROPERTY) or None) if state else None


def _described(table: Table, finding: Finding, verb: str) -> str:
    kind = f"lh.{table.kind}" if table.upstream else "parse"
    return f"The code at {table.declared_at} {verb} the contract of {kind}: {finding.construct} {finding.why}."


def _findings(view: View, table: Table) -> list[Finding]:
    session = view.context.spark.session

    def frame(schema: StructType, is_input: bool) -> DataFrame:
        return no_rows(session, schema, FIRST_MARK if is_input else 0)

    with logged(f"Checking the code of {table.name}", logging.INFO):  # If the code itself fails, its step says how.
        schemas = {alias: to_spark(view.built(read).iceberg.schema()) for alias, read in table.reads.items()}
        frames = {alias: frame(schema, alias in table.inputs) for alias, schema in schemas.items()}
        result = table.code_on(frames, lambda schema: frame(schema, True))
        return list(table.breaches(parse_plan(analyzed_plan(result)), schemas))
    return []
