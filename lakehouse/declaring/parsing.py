"""Runs a source's `parse` so that each row that comes out still knows the record that it came from."""

from collections.abc import Sequence

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.declaring.carrying import carrying
from lakehouse.declaring.user_code import Function, place_of
from lakehouse.errors import LakehouseError
from lakehouse.readers.values import PARSED
from lakehouse.spark.columns import (
    BOOKKEEPING,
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


def parse_rows(parse: Function, rows: DataFrame, place: Sequence[str]) -> tuple[DataFrame, StructType]:
    """Applies `parse` to the readable rows. Returns all the rows, and the schema of the columns that `parse` gave."""
    carried = [RECORD, FORM, *place]
    readable = rows.where(F.col(REASON).isNull()).withColumn(INPUT, F.struct(*carried))
    if (parsed := carrying(INPUT, parse, readable.drop(REASON, RECORD, FORM, SOURCE_FILE, SEQUENCE))) is None:
        raise LakehouseError(
            f"The parse at {place_of(parse)} loses track of which record each row came from. "
            f"Keep the column {INPUT} in each of its selects."
        )
    own = StructType([field for field in parsed.schema if field.name not in (*BOOKKEEPING, *place, INPUT)])
    rescued = col(RESCUED) if RESCUED in parsed.columns else F.lit(None).cast("string")
    parsed = parsed.select(*map(col, own.names), rescued.alias(RESCUED), f"{INPUT}.*")

    # Retrying a record that gave several rows would double those that were accepted.
    is_alone = F.count("*").over(Window.partitionBy(SOURCE_FILE, SEQUENCE)) == 1
    parsed = parsed.withColumns(
        {
            RECORD: F.when(is_alone, F.col(RECORD)).otherwise(as_json(*own.names, RESCUED)),
            FORM: F.when(is_alone, F.col(FORM)).otherwise(PARSED),
        }
    )
    return union([parsed, rows.where(F.col(REASON).isNotNull()).select(REASON, *carried)]), own
