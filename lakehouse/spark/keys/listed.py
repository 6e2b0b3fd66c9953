"""Keys of simple types that the run holds in Arrow. Only by such keys can rows be looked up."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from lakehouse.caching import cached_property
from lakehouse.column_names import quote
from lakehouse.spark.keys.bounds import literal, within_any
from lakehouse.spark.keys.sets import KeySet, LookUp, filtered, is_among, joined

_FAMILIES = dict.fromkeys(("tinyint", "smallint", "int", "bigint"), "whole") | {
    name: name for name in ("string", "date", "timestamp")
}
# With more values than this, it takes too long to find the gaps between them.
_MAX_FOR_GAPS = 100_000
# Spark takes longer to plan a list of more values than to join them, if it goes into many plans.
_MAX_SPELLED = 500


def family_of(type_: str) -> str | None:
    """Values of one family are equal only if they are the same. A type without one cannot be listed."""
    return f"decimal of scale {type_.rpartition(',')[2]}" if type_.startswith("decimal(") else _FAMILIES.get(type_)


class Listed(KeySet):
    def __init__(self, session: SparkSession, keys: pa.Table, max_spelled: int | None = None) -> None:
        """`keys` are distinct. Up to `max_spelled` of a single column are written into a filter."""
        self._session, self._keys, self._max_spelled = session, keys, max_spelled or _MAX_SPELLED
        self.count = len(keys)

    @property
    def listed(self) -> int:
        return self.count

    def look_up(self, rows_with: LookUp) -> DataFrame | None:
        return rows_with(self._keys) if self.count else None  # Spark reads nothing for a filter that is always false.

    def select(self, rows: DataFrame) -> DataFrame:
        if self._is_spelled:
            return self._in_spark.select(rows)
        return self._in_spark.select(rows.where(self._near))

    def flag(self, rows: DataFrame) -> DataFrame:
        return self._in_spark.flag(rows)

    @property
    def _is_spelled(self) -> bool:
        return not self.count or (self._keys.num_columns == 1 and self.count <= self._max_spelled)

    @cached_property
    def _in_spark(self) -> KeySet:
        if self._is_spelled:
            return filtered(self._near, self.count)
        numbered = self._keys.rename_columns([f"_{index}" for index in range(self._keys.num_columns)])
        return joined(self._session.createDataFrame(numbered).toDF(*self._keys.column_names), self.count)

    @cached_property
    def _near(self) -> str:
        """A filter on the first column that keeps all the keys' rows, and by which Iceberg can skip others."""
        name, (values, spell) = self._keys.column_names[0], _plain(pc.unique(self._keys.column(0)))
        if len(values) <= self._max_spelled:
            return is_among(name, values.to_pylist(), spell)
        if len(values) <= _MAX_FOR_GAPS:
            ranges = [(value, value) for value in values.drop_null().to_pylist()]
        else:
            ranges = [(pc.min(values).as_py(), pc.max(values).as_py())]
        test = within_any(name, ranges, spell)
        return f"{test} OR {quote(name)} IS NULL" if values.null_count else test


def _plain(values: pa.Array) -> tuple[pa.Array, Callable[[Any], str]]:
    """The values as numbers or texts, and how to write one in SQL."""
    if pa.types.is_date(values.type):
        return values.cast(pa.int32()), "date_from_unix_date({})".format
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.int64()), "timestamp_micros({})".format
    return values, "{:f}BD".format if pa.types.is_decimal(values.type) else literal
