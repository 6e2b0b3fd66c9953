"""Brings a small result into the run, which can write its file sooner than Spark can plan a write."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, DataType, MapType, StringType, StructType

from lakehouse.column_names import quote

# The nth row may have an nth of this in texts and lists. So 100,000 rows have at most a dozen times as much.
_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Fetched:
    rows: pa.Table
    schema: StructType

    def where(self, is_kept: pa.ChunkedArray) -> "Fetched":
        return Fetched(self.rows.filter(is_kept), self.schema)

    def without(self, name: str) -> "Fetched":
        return Fetched(self.rows.drop_columns(name), StructType([field for field in self.schema if field.name != name]))

    def fields_of(self, name: str) -> "Fetched":
        """The fields of a column of structs, as columns."""
        schema = self.schema[name].dataType
        assert isinstance(schema, StructType)
        return Fetched(pa.table(self.rows[name].flatten(), schema.names), schema)


def fetch(rows: DataFrame, max_rows: int) -> Fetched | None:
    """Returns None if the rows are too many or too large."""
    if not max_rows:
        return None
    size = _sum([size for field in rows.schema for size in _sizes(quote(field.name), field.dataType)])
    fitting = f"if({size} * (monotonically_increasing_id() + 1) <= {_BYTES}, struct(*), NULL)"
    schema = rows.schema.toNullable()  # Arrow refuses a null struct that has a field which cannot be null.
    found = rows.limit(max_rows + 1).select(F.expr(fitting).cast(schema).alias("row")).toArrow()
    if len(found) > max_rows or found["row"].null_count:
        return None
    return Fetched(found, StructType().add("row", schema)).fields_of("row")


def in_spark(session: SparkSession, rows: DataFrame | Fetched) -> DataFrame:
    return session.createDataFrame(rows.rows, rows.schema) if isinstance(rows, Fetched) else rows


def _sum(terms: Sequence[str]) -> str:
    """Spark cannot parse a chain of a thousand additions, so this adds halves."""
    if half := len(terms) // 2:
        return f"({_sum(terms[:half])} + {_sum(terms[half:])})"
    return f"bigint({terms[0]})" if terms else "0L"


def _sizes(value: str, type_: DataType) -> Iterator[str]:
    if isinstance(type_, StructType):
        for field in type_:
            yield from _sizes(f"{value}.{quote(field.name)}", field.dataType)
    elif isinstance(type_, StringType | BinaryType):
        yield f"coalesce(octet_length({value}), 0)"
    elif isinstance(type_, ArrayType | MapType):
        yield f"coalesce(octet_length(string({value})), 0)"
