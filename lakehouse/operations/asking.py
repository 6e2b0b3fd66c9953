"""Runs a person's SQL, which may name the project's views, with the project's tables at one moment."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from pyspark.sql import DataFrame

from lakehouse.column_names import quote
from lakehouse.declaring.table import Table, or_placeholder
from lakehouse.declaring.views import InlinedView, Readable, tables_of
from lakehouse.execution.context import Context
from lakehouse.kinds.view import as_table
from lakehouse.operators.functions import code_on
from lakehouse.runtime.moments.together import NoCommonMoment, at_common_moment, held_back, share_a_source
from lakehouse.runtime.view import View
from lakehouse.sql.names import names_snapshots, tables_named, with_plain_names, without_catalog
from lakehouse.sql.parsing import Refused, parse_if_possible

Note = Callable[[str], None]


def ask(context: Context, sql: str, known: Sequence[Readable], note: Note, *, latest: bool = False) -> DataFrame:
    """With `latest`, or if the query names snapshots itself, each table is read as Spark finds it."""
    session, by_name = context.spark.session, {read.name.lower(): read for read in known}
    session.catalog.setCurrentCatalog(context.store.name)
    with suppress(Refused):  # It is no query, and Spark says what it makes of it.
        parsed = without_catalog(parse_if_possible(sql), context.store.name)
        named = {name: by_name[name] for name in tables_named(parsed, by_name) if name in by_name}
        tables = list(dict.fromkeys(table for read in named.values() for table in tables_of(read)))
        pinned = {} if latest or names_snapshots(parsed) else _at_one_moment(context, tables, note)
        if given := {name: read for name, read in named.items() if isinstance(read, InlinedView) or read in pinned}:
            for name, read in given.items():
                _rows(context, read, pinned).createOrReplaceTempView(quote(name))
            sql = with_plain_names(parsed, given).text
    return session.sql(sql)


def _at_one_moment(context: Context, tables: Sequence[Table], note: Note) -> dict[Table, DataFrame]:
    if not (share_a_source(tables) and all(map((view := View.of(context, tables)).state, tables))):
        return {}
    try:
        moment = at_common_moment(view, tables)
    except NoCommonMoment as error:
        raise NoCommonMoment(f"{error} To read each as it is now, add --latest.") from None
    if awaited := held_back(view, tables):
        note(
            f"This is the tables' last common moment, and a later one waits for {awaited}. For each as it is: --latest"
        )
    return {table: context.spark.at(moment.built(table).iceberg, moment.built(table).head_id) for table in tables}


def _rows(context: Context, read: Readable, pinned: Mapping[Table, DataFrame]) -> DataFrame:
    session = context.spark.session
    if isinstance(read, Table):
        return pinned[read] if read in pinned else session.table(".".join(map(quote, read.name.split("."))))
    table = as_table(read)
    frames = {alias: _rows(context, below, pinned) for alias, below in table.reads.items()}
    return code_on(table.root, or_placeholder(frames, session))
