"""Gathers the values that some expressions have in a few rows, to narrow what is read of a large table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, StructField

from lakehouse.spark.bounds import covering, literal, within_any
from lakehouse.spark.columns import quote
from lakehouse.spark.keys import KeySet, filtered, in_both, is_among, joined

_MAX_ROWS = 100_000
# Spark takes longer to plan a list of more values than to join them.
_MAX_LISTED = 500
# Ranges serve in place of a list if at least one in this many of their numbers is wanted.
_DENSITY = 8

# For the types whose values can be listed: the family within which they compare, how to read one, how to write one.
_LISTABLE: dict[str, tuple[str, str, Callable[[Any], str]]] = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint"), ("whole", "{}", literal)),
    "string": ("string", "{}", literal),
    "date": ("date", "unix_date({})", "date_from_unix_date({})".format),
    "timestamp": ("timestamp", "unix_micros({})", "timestamp_micros({})".format),
}


@dataclass(frozen=True, eq=False)
class Values:
    """The values of one expression. Filtering by them may let others through, but always the same ones."""

    type: DataType
    listed: Sequence[Any] | None
    """The values other than null, if they are few and simple."""

    has_null: bool
    count: int
    frame: Callable[[], DataFrame]
    """The distinct values other than null, in one column."""

    def with_null(self, has_null: bool) -> "Values":
        return replace(self, has_null=has_null)

    @property
    def is_empty(self) -> bool:
        return not (self.count or self.has_null)

    def keys(self, column: StructField) -> KeySet:
        name, own = column.name, _LISTABLE.get(self.type.simpleString())
        theirs, nulls = _LISTABLE.get(column.dataType.simpleString()), [None] * self.has_null
        if not self.count:
            return filtered(is_among(name, nulls), 1)
        near = "true"
        if self.listed is not None and own and theirs and own[0] == theirs[0]:
            if len(self.listed) <= _MAX_LISTED:
                return filtered(is_among(name, [*self.listed, *nulls], own[2]), self.count)
            ranges = covering([(value, value) for value in self.listed])
            near = within_any(name, ranges, own[2]) + f" OR {quote(name)} IS NULL" * self.has_null
            if own[0] == "whole" and sum(high - low for low, high in ranges) < _DENSITY * self.count:
                return filtered(near, self.count)
        keys = self.frame().toDF(name)
        return joined(keys.union(keys.sparkSession.range(1).selectExpr("NULL")) if nulls else keys, near, self.count)


def gather(rows: DataFrame) -> tuple[list[Values], bool]:
    """The values of each column, and whether the rows are few. It usually takes one Spark job."""
    rows = rows.toDF(*(f"_{index}" for index in range(len(rows.columns))))
    fields = rows.schema.fields
    forms = [_LISTABLE.get(field.dataType.simpleString()) for field in fields]
    read = [
        (form[1] if form else "if({} IS NULL, NULL, 1)").format(f.name) for f, form in zip(fields, forms, strict=True)
    ]
    found = rows.selectExpr(*read).toDF(*rows.columns).limit(_MAX_ROWS + 1).toArrow()
    if found.num_rows > _MAX_ROWS:
        rows = rows.distinct().localCheckpoint()
        if (count := rows.count()) <= _MAX_ROWS:
            return gather(rows)[0], False
        nulls = rows.selectExpr(*(f"bool_or({field.name} IS NULL)" for field in fields)).collect()[0]
        return [Values(f.dataType, None, nulls[i], count, _frame(rows, f)) for i, f in enumerate(fields)], False
    values = []
    for field, form, column in zip(fields, forms, found.columns, strict=True):
        known = pc.unique(column.drop_null()) if form else column.drop_null()
        listed = known.to_pylist() if form else None
        values.append(Values(field.dataType, listed, column.null_count > 0, len(known), _frame(rows, field)))
    return values, True


def keys_among(wanted: Mapping[str, Values], rows: DataFrame) -> KeySet:
    """The keys in which each named column of `rows` has one of its values."""
    return reduce(in_both, (values.keys(rows.schema[name]) for name, values in wanted.items()))


def _frame(rows: DataFrame, field: StructField) -> Callable[[], DataFrame]:
    return cache(lambda: rows.select(field.name).where(f"{field.name} IS NOT NULL").distinct().localCheckpoint())
