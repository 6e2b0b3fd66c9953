"""Calls a table's code on frames that stand in for its inputs, for Spark's plan of it."""

from collections.abc import Callable
from functools import partial

from pyspark.sql.types import StructField, StructType, TimestampType

from lakehouse.contracts.operators import Plan
from lakehouse.declaring.code.plans import StandIns
from lakehouse.declaring.code.user_code import ROWS
from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.declaring.table import Table
from lakehouse.operators.functions import code_on
from lakehouse.runtime.view import View
from lakehouse.spark.types import to_spark


def call_code(view: View, table: Table) -> Callable[[], Plan]:
    """Raises what the code raises. The function that it returns reads the plan."""
    spark = view.context.spark
    stand_ins = StandIns(spark.session)
    frames = {alias: stand_ins.input(alias, _schema(view, read)) for alias, (read, _) in table.inputs.items()}
    for alias, lookup in table.lookups.items():  # The code may read these, as to make a dict of one.
        frames[alias] = stand_ins.lookup(spark.empty(view.built(lookup).iceberg))
    result = (
        table.parsed(partial(stand_ins.input, ROWS)) if isinstance(table, Ingested) else code_on(table.root, frames)
    )
    return lambda: stand_ins.plan_of(result)


def _schema(view: View, table: Table) -> StructType:
    """Its columns, as the code of its readers gets them."""
    stored = to_spark(view.built(table).iceberg.schema())
    return StructType([StructField(f.name, TimestampType()) if f.name == table.event_time else f for f in stored])
