"""Runs a source's `parse` so that each row that comes out still knows the record that it came from."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.declaring.carrying import carrying
from lakehouse.declaring.user_code import Function, place_of
from lakehouse.errors import LakehouseError
from lakehouse.readers.debezium import placeholder_test
from lakehouse.readers.values import PARSED, Request
from lakehouse.spark.columns import (
    BOOKKEEPING,
    DELETED,
    FORM,
    REASON,
    RECORD,
    RESCUED,
    SEQUENCE,
    SOURCE_FILE,
    as_json,
    col,
    union,
)

INPUT = "_input"

_DROPPED = "parse dropped this change, which leaves its key's earlier row; filter in a by_row over the current rows"


def parse_rows(parse: Function, rows: DataFrame, request: Request) -> tuple[DataFrame, StructType]:
    """Applies `parse` to the readable rows. Returns all the rows, and the schema of the columns that `parse` gave."""
    carried = [RECORD, FORM, *(place := request.place)]
    # A placeholder for an unchanged value must come out as it went in, or it would be taken for a new value.
    tests = [(f, test) for f in request.schema if request.has_envelope and (test := placeholder_test(f)) is not None]
    placeholders = [F.when(test, col(field.name)).alias(f"_kept{index}") for index, (field, test) in enumerate(tests)]
    readable = rows.where(F.col(REASON).isNull()).withColumn(INPUT, F.struct(*carried, *placeholders))
    if (parsed := carrying(INPUT, parse, readable.drop(REASON, RECORD, FORM, SOURCE_FILE, SEQUENCE))) is None:
        raise LakehouseError(
            f"The parse at {place_of(parse)} loses track of which record each row came from. "
            f"Keep the column {INPUT} in each of its selects."
        )
    own = StructType([field for field in parsed.schema if field.name not in (*BOOKKEEPING, *place, INPUT)])
    rescued = col(RESCUED) if RESCUED in parsed.columns else F.lit(None).cast("string")
    values, types = {name: col(name) for name in own.names}, {f.name: f.dataType.simpleString() for f in own}
    for index, (field, _) in enumerate(tests):
        if types.get(field.name) == field.dataType.simpleString():
            values[field.name] = F.coalesce(F.col(f"{INPUT}._kept{index}"), col(field.name)).alias(field.name)
    parsed = parsed.select(*values.values(), rescued.alias(RESCUED), *(f"{INPUT}.{name}" for name in carried))

    # Retrying a record that gave several rows would double those that were accepted.
    is_alone = F.count("*").over(Window.partitionBy(SOURCE_FILE, SEQUENCE)) == 1
    parsed = parsed.withColumns(
        {
            RECORD: F.when(is_alone, F.col(RECORD)).otherwise(as_json(*own.names, RESCUED)),
            FORM: F.when(is_alone, F.col(FORM)).otherwise(PARSED),
        }
    )
    parts = [parsed, rows.where(F.col(REASON).isNotNull()).select(REASON, *carried)]
    if DELETED in place:
        needed = readable if request.has_envelope else readable.where(DELETED)
        kept = parsed.select(F.col(SOURCE_FILE).alias("_kept_file"), F.col(SEQUENCE).alias("_kept_sequence"))
        is_kept = (F.col(SOURCE_FILE) == F.col("_kept_file")) & (F.col(SEQUENCE) == F.col("_kept_sequence"))
        parts.append(needed.select(F.lit(_DROPPED).alias(REASON), *carried).join(kept, is_kept, "left_anti"))
    return union(parts), own
