"""Runs a source's `parse` so that each row that comes out still knows the record that it came from."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from lakehouse.column_names import BOOKKEEPING, DEBEZIUM, DELETED, FORM, REASON, RECORD, RESCUED, SEQUENCE, SOURCE_FILE
from lakehouse.declaring.code.carrying import carrying
from lakehouse.declaring.code.user_code import Function, place_of
from lakehouse.declaring.sources.lineage import Inputs
from lakehouse.errors import LakehouseError
from lakehouse.readers.changes import old_values
from lakehouse.readers.changes.placeholders import placeholder_test
from lakehouse.readers.values.fields import PARSED, Request
from lakehouse.spark.columns import as_json, col, union

INPUT = "_input"

_DROPPED = "parse dropped this change, which leaves its key's earlier row; filter in a by_row over the current rows"


def parse_rows(
    parse: Function, rows: DataFrame, request: Request, inputs: Mapping[str, Inputs], *, is_checked: bool
) -> tuple[DataFrame, StructType]:
    """Applies `parse` to the readable rows. Returns all the rows, and the schema of the columns that `parse` gave.

    With an envelope, `inputs` says what those columns come from.
    """
    carried = [RECORD, FORM, *(place := request.place)]
    tests = [(f, test) for f in request.schema if request.has_envelope and (test := placeholder_test(f)) is not None]
    placeholders = [F.when(test, col(field.name)).alias(f"_kept{index}") for index, (field, test) in enumerate(tests)]
    is_parsed = F.col(REASON).isNull()
    if request.has_envelope:  # A truncate has no row.
        is_parsed &= ~F.col(DEBEZIUM)["op"].eqNullSafe("t")
    readable = rows.where(is_parsed).withColumn(INPUT, F.struct(*carried, *placeholders))
    if (parsed := carrying(INPUT, parse, readable.drop(REASON, RECORD, FORM, SOURCE_FILE, SEQUENCE))) is None:
        raise LakehouseError(
            f"The parse at {place_of(parse)} loses track of which record each row came from. "
            f"Keep the column {INPUT} in each of its selects."
        )
    own = StructType([field for field in parsed.schema if field.name not in (*BOOKKEEPING, *place, INPUT)])
    rescued = col(RESCUED) if RESCUED in parsed.columns else F.lit(None).cast("string")
    values = _with_placeholders(parse, own, [field for field, _ in tests], inputs if is_checked else {})
    parsed = parsed.select(*values, rescued.alias(RESCUED), *(f"{INPUT}.{name}" for name in carried))

    # Retrying a record that gave several rows would double those that were accepted.
    is_alone = F.count("*").over(Window.partitionBy(SOURCE_FILE, SEQUENCE)) == 1
    labels = {
        RECORD: F.when(is_alone, F.col(RECORD)).otherwise(as_json(*own.names, RESCUED)),
        FORM: F.when(is_alone, F.col(FORM)).otherwise(PARSED),
    }
    if request.has_envelope:  # What parse drops or masks must not be stored as an old value.
        labels[DEBEZIUM] = old_values.with_only([name for name, reads in inputs.items() if reads.is_itself(name)])
    parsed = parsed.withColumns(labels)
    parts = [parsed, rows.where(~is_parsed).select(REASON, *carried)]
    if DELETED in place:
        needed = readable if request.has_envelope else readable.where(DELETED)
        kept = parsed.select(F.col(SOURCE_FILE).alias("_kept_file"), F.col(SEQUENCE).alias("_kept_sequence"))
        is_kept = (F.col(SOURCE_FILE) == F.col("_kept_file")) & (F.col(SEQUENCE) == F.col("_kept_sequence"))
        parts.append(needed.select(F.lit(_DROPPED).alias(REASON), *carried).join(kept, is_kept, "left_anti"))
    return union(parts), own


def _with_placeholders(
    parse: Function, results: StructType, large: Sequence[StructField], inputs: Mapping[str, Inputs]
) -> list[Column]:
    """Gives a result the placeholder of the `large` column that it comes from, so that it inherits its earlier value.

    That is right only for a result that comes from nothing else, and has the same type. Any other stops the batch.
    """
    columns = []
    for result in results:
        value, reads = col(result.name), inputs[result.name].names if result.name in inputs else {result.name}
        for index, field in enumerate(large):
            kept = F.col(f"{INPUT}._kept{index}")
            if reads == {field.name} and result.dataType.simpleString() == field.dataType.simpleString():
                value = F.coalesce(kept, value)
            elif field.name in reads and inputs:
                stop = (
                    f"Debezium left {field.name} out of a change, since it is large and stayed the same, and the parse "
                    f"at {place_of(parse)} computes {result.name} from it. Nothing of this batch was published. "
                    f"Keep {field.name} in the parse, and compute {result.name} in a table after lh.latest."
                )
                value = F.when(kept.isNotNull(), F.raise_error(stop)).otherwise(value)
        columns.append(value.alias(result.name))
    return columns
