"""Keeps the first of the rows that are equal in a key and in their event time."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from lakehouse.column_names import BOOKKEEPING, SEQUENCE
from lakehouse.declaring.code.user_code import ROWS, require_key
from lakehouse.declaring.table import Output
from lakehouse.operators.appends import Appends
from lakehouse.planning.ranges import Ranges
from lakehouse.plans.functions import ByRow
from lakehouse.spark.columns import col, union, within
from lakehouse.spark.evaluation import built_once
from lakehouse.spark.keys.sets import is_worth_probing, probe
from lakehouse.spark.types import sortable

_NEW = "_new"


def first_copies(node: ByRow, rows: DataFrame, stretches: Sequence[Ranges] = ()) -> DataFrame:
    """Copies share their event time. So if each task reads one of the `stretches` of time, no row is shuffled."""
    if not node.dedupe_by:
        return rows
    if not stretches:
        return _ranked(node, rows).where("_first").drop("_first")
    parts = (first_copies(node, rows.where(within(node.event_time, each)).coalesce(1)) for each in stretches)
    # Spark would run a union of frames that it knows to have one task each in a single task.
    return union(part.coalesce(2) for part in parts)


def new_first_copies(node: ByRow, appends: Appends) -> Output:
    """Copies share their event time, so the input's old rows at those times are the only state that is needed."""
    new, table, time = appends.added[ROWS], appends.rows.old[ROWS], node.event_time
    if not (node.dedupe_by and table.count()):
        return Output(first_copies(node, new))
    old = table.all
    if is_worth_probing(appends.count_added, table.count()):  # One late row would otherwise have hours of rows sorted.
        old = probe(old, [time], new.select(col(time)))
    both = union([new.withColumn(_NEW, F.lit(True)), old.withColumn(_NEW, F.lit(False))])
    winners = _ranked(node, both, new).withColumn("_seen", F.bool_or(~F.col(_NEW)).over(_copies(node)))
    winners = winners.where(f"_first AND {_NEW}")
    # In ingestion order a new copy never ranks first. Ranked by value it may, which outdates a written row.
    is_ordered = SEQUENCE in new.columns and node.is_in_ingestion_order
    displacing = None if is_ordered else winners.where("_seen").select(col(time))
    return Output(winners.where("NOT _seen").drop("_first", "_seen", _NEW), outdated=displacing)


@built_once
def null_key(node: ByRow) -> Column:
    """The reason to quarantine a row whose key is null, since its copies cannot be identified."""
    return F.coalesce(*(F.when(col(name).isNull(), f"{name} is null") for name in node.dedupe_by))


@built_once
def _copies(node: ByRow) -> WindowSpec:
    """Event time comes first, since rows are nearly sorted by it already."""
    return Window.partitionBy(*map(col, dict.fromkeys([node.event_time, *node.dedupe_by])))


def _ranked(node: ByRow, rows: DataFrame, like: DataFrame | None = None) -> DataFrame:
    schema = (rows if like is None else like).schema
    require_key(schema, node.dedupe_by, "dedupe_by", node.scans[ROWS].table.name)
    order = [F.col(SEQUENCE)] if SEQUENCE in schema.names else []
    order += [sortable(field) for field in schema if field.name not in BOOKKEEPING]
    order += [] if like is None else [F.col(_NEW)]
    # With a filter on rank 1, Spark would also sort before the shuffle, which helps only if most rows are copies.
    is_first = F.lag(F.lit(True)).over(_copies(node).orderBy(*order)).isNull()
    return rows.where(null_key(node).isNull()).withColumn("_first", is_first)
