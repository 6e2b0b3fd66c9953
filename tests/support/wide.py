"""Builds hundreds of empty tables without Spark, by giving each the columns that Spark would find."""

from dataclasses import replace

from pyspark.sql import types as T

from lakehouse.planning.progress import Position
from lakehouse.runtime.commit.batch import Batch
from lakehouse.runtime.commit.create import create
from lakehouse.runtime.view import View
from lakehouse.runtime.work import step_now
from tests.support.chains import chain

_TYPES = {"placed_at": T.TimestampType(), "window_start": T.TimestampType(), "t": T.TimestampType()}


def build_empty(context, tables):
    """`tables` are in dependency order. Each gets only its event time, and its first batch adds the other columns."""
    for table in tables:
        name = table.event_time or "shop"
        state = create(context, table, T.StructType([T.StructField(name, _TYPES.get(name, T.StringType()))])).state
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
