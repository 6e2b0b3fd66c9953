"""Parquet. A column of the declared type is taken as it is; any other is read through its text."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, StringType

from lakehouse.readers.text.content import File, Refused, require_modest_expansion
from lakehouse.readers.text.names import match_columns
from lakehouse.readers.values import JSON, Request, as_text, typed_rows
from lakehouse.spark.columns import as_json, col, quote
from lakehouse.spark.failures import explain


class Columns(NamedTuple):
    """Files that are equal in these are read together."""

    fields: tuple[tuple[str, pa.DataType], ...]
    physical_types: tuple[str, ...]


def columns_of(file: File, request: Request) -> Columns:
    """From the footer alone."""
    with file.system.open_input_file(file.path) as stream:
        try:
            footer = pq.read_metadata(stream)
            schema = footer.schema.to_arrow_schema()
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise Refused("the file is not whole Parquet") from error
    expanded = sum(footer.row_group(index).total_byte_size for index in range(footer.num_row_groups))
    require_modest_expansion(file.size, expanded)
    if footer.num_rows and not match_columns(schema.names, request.schema.names):
        raise Refused("the file has none of the declared columns")
    physical = (footer.schema.column(index).physical_type for index in range(footer.num_columns))
    return Columns(tuple((field.name, field.type) for field in schema), tuple(physical))


def read(
    reader: DataFrameReader, paths: Sequence[str], columns: Columns, request: Request, place: Sequence[Column]
) -> DataFrame:
    try:
        frame = _with_micros(reader.parquet(*paths), columns)
        found = frame.schema
    except AnalysisException as error:
        raise Refused(f"Spark cannot read the file: {explain(error)}") from error
    positions = match_columns(found.names, request.schema.names)
    exact, texts = {}, {}
    for name, index in positions.items():
        field, declared = found[index], request.schema[name].dataType
        if field.dataType.simpleString() == declared.simpleString():
            exact[name] = col(field.name)
        elif isinstance(declared, BinaryType):
            exact[name] = as_text(field).cast("binary")
        else:
            texts[name] = as_text(field)
    extra = [name for index, name in enumerate(found.names) if index not in positions.values()]
    strings = {name: value for name, value in (texts | exact).items() if request.schema[name].dataType == StringType()}
    not_text = (
        F.when(~F.is_valid_utf8(value), f"{name} is not text; declare it binary") for name, value in strings.items()
    )
    nothing = F.lit(None).cast("string")
    return typed_rows(
        frame,
        request,
        texts=texts,
        exact=exact,
        rescued=as_json(*extra) if extra else nothing,
        broken=F.coalesce(*not_text, nothing),
        record=as_json(*found.names),
        form=F.lit(JSON),
        place=place,
    )


def _with_micros(frame: DataFrame, columns: Columns) -> DataFrame:
    """Spark hands over nanosecond times as plain numbers."""
    types = dict(frame.dtypes)
    for name, type_ in columns.fields:
        if pa.types.is_timestamp(type_) and type_.unit == "ns" and types[name] == "bigint":
            time = F.expr(f"timestamp_micros({quote(name)} div 1000 - if({quote(name)} % 1000 < 0, 1, 0))")
            frame = frame.withColumn(name, time if type_.tz else time.cast("timestamp_ntz"))
    return frame
