"""Tells values apart that Spark calls equal: 0.0 and -0.0, or two texts under a collation."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, DoubleType, FloatType, MapType, StringType, StructField, StructType

from lakehouse.column_names import quote
from lakehouse.spark.columns import col, to_json
from lakehouse.spark.types import sortable

_INEXACT = re.compile(r"map<|\b(float|double|collate)\b(?!:)")


def is_kept_by_grouping(field: StructField) -> bool:
    """Whether a GROUP BY can give the column's very values back as its keys."""
    return not _INEXACT.search(field.dataType.simpleString())


def identity(field: StructField) -> list[Column]:
    """Values by which to group, so that a group's rows all have the very same value in a column."""
    name = quote(field.name)
    if is_kept_by_grouping(field) or "map<" in field.dataType.simpleString():
        return [sortable(field)]
    if isinstance(field.dataType, FloatType | DoubleType):
        return [col(field.name), F.expr(f"if({name} = 0, startswith(string({name}), '-'), false)")]
    return [to_json(F.struct(col(field.name)))]


def without_collations(rows: DataFrame) -> DataFrame:
    """Gives every text the plain type in which Iceberg stores it."""
    if " collate " not in rows.schema.simpleString():
        return rows
    return rows.select(*(col(field.name).cast(_plain(field.dataType)).alias(field.name) for field in rows.schema))


def _plain(type_: DataType) -> DataType:
    if isinstance(type_, StructType):
        return StructType([StructField(field.name, _plain(field.dataType)) for field in type_])
    if isinstance(type_, ArrayType):
        return ArrayType(_plain(type_.elementType))
    if isinstance(type_, MapType):
        return MapType(_plain(type_.keyType), _plain(type_.valueType))
    return StringType() if isinstance(type_, StringType) else type_
