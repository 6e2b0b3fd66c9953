"""Parquet. A column of the declared type is taken as it is; any other is read through its text."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.readers.formats import Opener, Request, match_columns
from lakehouse.readers.values import NESTED, Refused, typed_rows
from lakehouse.spark.columns import as_json, col, quote
from lakehouse.spark.failures import explain


def inspect(file: Opener, request: Request) -> "Parquet":
    try:
        with file.seekable() as stream:
            schema = pq.read_schema(stream)
    except pa.ArrowException as error:
        raise Refused("the file is not whole Parquet") from error
    if not match_columns(schema.names, request.schema):
        raise Refused("the file has none of the declared columns")
    return Parquet(tuple((field.name, field.type) for field in schema))


@dataclass(frozen=True)
class Parquet:
    columns: tuple[tuple[str, pa.DataType], ...]

    def read(self, paths: Sequence[str], request: Request) -> DataFrame:
        try:
            frame = self._with_micros(request.reader().parquet(*paths))
            found = frame.schema
        except AnalysisException as error:
            raise Refused(f"Spark cannot read the file: {explain(error)}") from error
        positions = match_columns(found.names, request.schema)
        exact, texts = {}, {}
        for name, index in positions.items():
            field = found[index]
            if field.dataType.simpleString() == request.schema[name].dataType.simpleString():
                exact[name] = col(field.name)
            elif isinstance(field.dataType, NESTED):
                texts[name] = F.to_json(col(field.name))
            else:
                texts[name] = col(field.name).cast("string")
        extra = [name for index, name in enumerate(found.names) if index not in positions.values()]
        nothing = F.lit(None).cast("string")
        return typed_rows(
            frame,
            request.schema,
            request.options,
            texts=texts,
            exact=exact,
            rescued=as_json(*extra) if extra else nothing,
            broken=nothing,
            record=as_json(*found.names),
        )

    def _with_micros(self, frame: DataFrame) -> DataFrame:
        """Spark hands over nanosecond times as plain numbers."""
        types = dict(frame.dtypes)
        for name, type_ in self.columns:
            if pa.types.is_timestamp(type_) and type_.unit == "ns" and types[name] == "bigint":
                time = F.expr(f"timestamp_micros(({quote(name)} - pmod({quote(name)}, 1000)) div 1000)")
                frame = frame.withColumn(name, time if type_.tz else time.cast("timestamp_ntz"))
        return frame
