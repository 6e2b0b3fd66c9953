"""Follows a row from one key to another. Debezium does that itself only for the primary key."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_, or_

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from lakehouse.column_names import DELETED, LOG_POSITION
from lakehouse.declaring.sources.lineage import Inputs
from lakehouse.operators.folds.capture import with_kind
from lakehouse.readers.changes.old_values import entries_sql, needs_no_decoding
from lakehouse.readers.changes.positions import REMOVAL
from lakehouse.spark.columns import col

_OLD = "_old_key"


def with_moves(changes: DataFrame, key: Sequence[StructField], inputs: Mapping[str, Inputs], stop: str) -> DataFrame:
    """Adds a delete of the old key for each update that has changed it. Fails with `stop` if that cannot be read."""
    has_moved, olds = [], []
    for field in key:
        reads = inputs.get(field.name, Inputs(frozenset(), False))
        entries = F.expr(entries_sql(sorted(reads.names)))
        if reads.is_itself(field.name) and needs_no_decoding(field):
            old = F.get(entries, 0)["value"].try_cast(field.dataType)
        else:
            old = F.raise_error(stop).cast(field.dataType) if stop else F.lit(None).cast(field.dataType)
        has_moved.append(moved := (F.size(entries) > 0).eqNullSafe(True))
        olds.append(F.when(moved, old).otherwise(col(field.name)).alias(field.name))
    # A row with a null in its key was never in the table.
    is_move = reduce(and_, (old.isNotNull() for old in olds), reduce(or_, has_moved))
    old_key = F.when(is_move, F.array(F.lit(None), F.struct(*olds)))
    is_delete = F.col(_OLD).isNotNull()
    values = {field.name: F.coalesce(F.col(_OLD)[field.name], col(field.name)) for field in key} | {
        DELETED: F.col(DELETED) | is_delete,
        LOG_POSITION: F.when(is_delete, with_kind(F.col(LOG_POSITION), REMOVAL)).otherwise(F.col(LOG_POSITION)),
    }
    return changes.select("*", F.explode_outer(old_key).alias(_OLD)).withColumns(values).drop(_OLD)
