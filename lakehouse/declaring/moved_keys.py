"""Follows a row from one key to another. Debezium does that itself only for the primary key."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_, or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, StringType, StructField

from lakehouse.declaring.capture import with_kind
from lakehouse.declaring.lineage import Inputs
from lakehouse.readers.debezium import REMOVAL
from lakehouse.readers.text.names import PUNCTUATION, loose
from lakehouse.spark.columns import DEBEZIUM, DELETED, LOG_POSITION, col

_OLD = "_old_key"


def with_moves(changes: DataFrame, key: Sequence[StructField], inputs: Mapping[str, Inputs], stop: str) -> DataFrame:
    """Adds a delete of the old key for each update that has changed it. Fails with `stop` if that cannot be read."""
    has_moved, olds = [], []
    for field in key:
        reads = inputs.get(field.name, Inputs(frozenset(), False))
        entries = _old_values(sorted(reads.names))
        if reads.is_copy and isinstance(field.dataType, StringType | IntegralType):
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


def _old_values(columns: Sequence[str]) -> Column:
    """The entries of an update's old row that differ from its new one in these columns."""
    entries = F.map_entries(F.from_json(F.col(DEBEZIUM)["before"], "map<string,string>"))
    names = [loose(name) for name in columns]
    return F.filter(entries, lambda entry: F.regexp_replace(F.lower(entry["key"]), PUNCTUATION, "").isin(names))
