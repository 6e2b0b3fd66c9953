"""Parquet. A column of the declared type is taken as it is; any other is read through its text."""

from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, StringType

from lakehouse.column_names import RECORD, quote
from lakehouse.readers.files.executors import Job, for_each, place
from lakehouse.readers.text import arrow
from lakehouse.readers.text.content import MAX_FIELDS, File, Refused, require_modest_expansion
from lakehouse.readers.text.names import match_columns
from lakehouse.readers.values.fields import JSON, Request, as_text, converter
from lakehouse.spark.columns import as_json, col, to_json

Columns = tuple[pa.Schema, tuple[str, ...]]
"""A file's Arrow types and its physical ones. Files that are equal in these are read together."""


def columns_of(file: File, request: Request) -> Columns:
    """Reads a file's column types from its footer alone, and refuses a file that cannot be ingested."""
    with arrow.opened(file) as parquet:
        footer, schema = parquet.metadata, parquet.schema_arrow.remove_metadata()
    require_modest_expansion(file.size, sum(footer.row_group(i).total_byte_size for i in range(footer.num_row_groups)))
    if footer.num_rows and not (request.in_folders or match_columns(schema.names, request.schema.names)):
        raise Refused("the file has none of the declared columns")
    if not len(schema) == len({name.lower() for name in schema.names}) <= MAX_FIELDS:
        raise Refused(f"the file has two column names that differ at most in case, or more than {MAX_FIELDS:,} columns")
    return schema, tuple(footer.schema.column(index).physical_type for index in range(footer.num_columns))


def by_arrow(spark: SparkSession, jobs: Sequence[Job], schema: pa.Schema) -> DataFrame:
    types = [(field.name, arrow.for_spark(pa.nulls(0, field.type)).type) for field in schema]
    return for_each(spark, jobs, lambda file, *_: arrow.batches(file), types)


def parse_parquet(frame: DataFrame, schema: pa.Schema, request: Request) -> DataFrame:
    """Converts `frame`, which has the file's columns and then `FILE` and `ORDER`, to the declared columns."""
    for found, field in zip(frame.schema, schema, strict=False):
        if pa.types.is_timestamp(field.type) and found.dataType.simpleString() == "bigint":  # nanoseconds
            time = F.expr(f"timestamp_micros({quote(found.name)} div 1000 - if({quote(found.name)} % 1000 < 0, 1, 0))")
            frame = frame.withColumn(found.name, time if field.type.tz else time.cast("timestamp_ntz"))
    fields, positions = frame.schema.fields, match_columns(schema.names, request.schema.names)
    exact, texts = {}, {}
    for name, index in positions.items():
        field, declared = fields[index], request.schema[name].dataType
        if field.dataType.simpleString() == declared.simpleString():
            exact[name] = col(field.name)
        elif isinstance(declared, BinaryType):
            exact[name] = as_text(field).cast("binary")
        else:
            texts[name] = as_text(field)
    extra = [schema.names[index] for index in sorted({*range(len(schema))} - {*positions.values()})]
    strings = {name: value for name, value in (texts | exact).items() if request.schema[name].dataType == StringType()}
    not_text = (F.when(~F.is_valid_utf8(v), f"{name} is not text; declare it binary") for name, v in strings.items())
    nothing = F.lit(None).cast("string")
    rescued, broken = as_json(*extra) if extra else nothing, F.coalesce(*not_text, nothing)
    labels = rescued, broken, F.struct(*map(col, schema.names)), F.lit(JSON)
    # Only a rejected row needs its text. Written after the conversion, it is not computed for the others.
    return converter(request, texts, labels, exact, place())(frame).withColumn(RECORD, to_json(F.col(RECORD)))
