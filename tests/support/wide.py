"""Builds hundreds of empty tables without Spark."""

from dataclasses import replace

from pyspark.sql import types as T

from lakehouse.planning.progress import Position
from lakehouse.runtime.create import create
from lakehouse.runtime.view import View
from lakehouse.runtime.work import step_now
from lakehouse.writing.batch import Batch
from tests.support.chains import chain

# By namespace. An aggregate reads its own stored columns, so it cannot wait for its first batch to add them.
_OTHER_COLUMNS = {
    "hourly": {"shop": T.StringType(), "orders": T.LongType(), "cents": T.LongType()},
    "totals": {"shop": T.StringType()},
}


def build_empty(context, tables):
    """`tables` are in dependency order. Most get only their event time, and a first batch adds the rest."""
    for table in tables:
        columns = {table.event_time: T.TimestampType()} if table.event_time else {}
        columns |= _OTHER_COLUMNS.get(table.name.partition(".")[0], {})
        state = create(context, table, T.StructType([T.StructField(*column) for column in columns.items()])).state
        if table.upstream and table.event_time:
            list(step_now(View.of(context, [table]), table))
        elif table.upstream:
            reads = (context.store.load(read.name) for read in table.upstream)
            inputs = {read.name: Position(read.uuid, read.head_id) for read in reads}
            Batch(context, table, state).publish(replace(state.progress.next("advance"), inputs=inputs))


def built_chains(context, count):
    """Five tables for each."""
    context.tables = [table for number in range(count) for table in chain(number)]
    build_empty(context, context.tables)
    return context.tables
