"""Gives the fields of a record their declared types, or says why it cannot. All formats end here."""

import re
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.options import ReadOptions
from lakehouse.spark.columns import REASON, RECORD, RESCUED

NESTED = (T.StructType, T.ArrayType, T.MapType)

# Spark alone would read "2026" as a New Year and "12:30" as a time today.
_DATED = r"^\d{4}-\d{2}-\d{2}([ T]|$)"
_WITHOUT_OFFSET = r"^\d{4}-\d{2}-\d{2}([ T][\d:.]*)?$"


class Refused(Exception):
    """No row of this file can be read. The message is the reason that the quarantine shows."""


def typed_rows(
    frame: DataFrame,
    schema: T.StructType,
    options: ReadOptions,
    *,
    texts: Mapping[str, Column],
    exact: Mapping[str, Column] | None = None,
    rescued: Column,
    broken: Column,
    record: Column,
) -> DataFrame:
    """The declared columns and `_rescued`, and for a bad row its `_reason` and `_record`.

    A declared column comes from `exact` as it is, or is read from `texts`, or is null.
    """
    columns, faults = [], [broken]
    for field in schema:
        if exact and field.name in exact:
            value = exact[field.name]
        elif field.name in texts:
            text = _present(texts[field.name], field.dataType, options)
            value = _read(text, field.dataType, options)
            fault = f"{field.name} is not a readable {field.dataType.simpleString()}"
            faults.append(F.when(text.isNotNull() & value.isNull(), fault))
        else:
            value = F.lit(None).cast(field.dataType)
        if not field.nullable:
            faults.append(F.when(value.isNull(), f"{field.name} is null"))
        columns.append(value.alias(field.name))
    return frame.select(*columns, rescued.alias(RESCUED), F.coalesce(*faults).alias(REASON), record.alias(RECORD))


def rescue(fields: Column) -> Column:
    """A map of undeclared fields as JSON, or null if it is empty."""
    return F.when(F.size(fields) > 0, F.to_json(fields))


def once(value: Column) -> Column:
    """A generator, so that Spark cannot copy a costly parse into every expression that uses it."""
    return F.explode(F.array(value))


def _present(text: Column, type_: T.DataType, options: ReadOptions) -> Column:
    if not isinstance(type_, T.StringType | T.BinaryType):
        text = F.nullif(F.trim(text), F.lit(""))
    return text if options.null_value is None else F.nullif(text, F.lit(options.null_value))


def _read(text: Column, type_: T.DataType, options: ReadOptions) -> Column:
    if isinstance(type_, T.TimestampType):
        return _timestamp(text, options)
    if isinstance(type_, T.DateType | T.TimestampNTZType):
        pattern = options.date_format if isinstance(type_, T.DateType) else options.timestamp_format
        return (F.try_to_timestamp(text, F.lit(pattern)) if pattern else _dated(text)).try_cast(type_)
    if isinstance(type_, T.IntegralType):
        # Tools that have no nullable integers write 3 as 3.0.
        number = text.try_cast("decimal(38,18)")
        return F.coalesce(text.try_cast(type_), F.when(number % 1 == 0, number.try_cast(type_)))
    if isinstance(type_, NESTED):
        # Without the wrapper, from_json gives null for the parts that it cannot read, and says nothing.
        wrapper = T.StructType().add("value", type_).add("_corrupt_record", "string")
        parsed = F.from_json(F.concat(F.lit('{"value":'), text, F.lit("}")), wrapper)
        return F.when(parsed["_corrupt_record"].isNull(), parsed["value"])
    return text.try_cast(type_)


def _timestamp(text: Column, options: ReadOptions) -> Column:
    if pattern := options.timestamp_format:
        value = F.try_to_timestamp(text, F.lit(pattern))
        is_local = F.lit(not re.search("[XxZzVO]", re.sub("'[^']*'", "", pattern)))
    else:
        value = _dated(text).try_cast("timestamp")
        is_local = text.rlike(_WITHOUT_OFFSET)
    if options.time_zone is None:
        return value
    return F.when(is_local, F.to_utc_timestamp(value, options.time_zone)).otherwise(value)


def _dated(text: Column) -> Column:
    return F.when(text.rlike(_DATED), text)
