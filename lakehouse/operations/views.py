"""Runs a person's SQL, which may name the project's views beside the catalog's tables."""

from collections.abc import Sequence
from contextlib import suppress

from pyspark.sql import DataFrame, SparkSession

from lakehouse.column_names import quote
from lakehouse.declaring.table import or_placeholder
from lakehouse.declaring.views import InlinedView
from lakehouse.kinds.view import as_table
from lakehouse.operators.functions import code_on
from lakehouse.sql.names import tables_named, with_plain_names
from lakehouse.sql.parsing import Refused, parse_if_possible


def with_views(session: SparkSession, sql: str, views: Sequence[InlinedView]) -> DataFrame:
    by_name = {view.name.lower(): view for view in views}
    with suppress(Refused):  # It is no query, and Spark says what it makes of it.
        parsed = parse_if_possible(sql)
        if named := by_name.keys() & tables_named(parsed, by_name):
            for name in named:
                _rows(session, by_name[name]).createOrReplaceTempView(quote(name))
            sql = with_plain_names(parsed, named).text
    return session.sql(sql)


def _rows(session: SparkSession, view: InlinedView) -> DataFrame:
    table = as_table(view)
    frames = {alias: session.table(".".join(map(quote, read.name.split(".")))) for alias, read in table.reads.items()}
    return code_on(table.root, or_placeholder(frames, session))
