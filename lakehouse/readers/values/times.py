"""Reads times from text. Ambiguous text is read as null, with advice on the option that would settle it."""

import re
from decimal import Decimal

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.options import ReadOptions

MICROS_IN = {"s": Decimal(10**6), "ms": Decimal(1000), "us": Decimal(1), "ns": Decimal("0.001")}
# Text must match these patterns, or Spark would read "2026" as January 1, "12:30" as today, and "CST" as Chicago.
_LOCAL = r"\d{4}-\d\d?-\d\d?(?:[ T]\d[\d:.]*+)?"
_ISO = rf"^{_LOCAL}\s*+(?:Z|(?:UTC|GMT)?(?:[+-][\d:]++)?|\w+/[\w/+-]+)$"
_YEAR_FIRST = r"^(\d{4})[/.](\d\d?)[/.]"
_NO_SECONDS = r"(?<=\d)([ T]\d\d?:\d\d)(?![\d:])"  # Spark accepts a zone only after the seconds.
_WITH_MONTH_NAME = r"^(?:\d\d?[ -][A-Za-z]{3,9}[ -]|[A-Za-z]{3,9} \d\d?, )\d{4}(?: \d\d?:\d\d(?::\d\d)?)?$"
_MONTH_NAME_PATTERNS = "[d MMMM yyyy][d MMM yyyy][d-MMM-yyyy][MMMM d, yyyy][MMM d, yyyy][ H:mm[:ss]]"
_HUGE_YEAR = r"(?<!\d)[+-]\d{6}"  # Such a year fails the task, even in try_to_timestamp.

_NUMBER = r"^-?\d+(?:\.\d+)?(?:E\d+)?$"  # This excludes 1.77E+12, which a spreadsheet has rounded.
_COMPACT_HOUR = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-3])$"


def read(text: Column, type_: T.DataType, options: ReadOptions) -> Column:
    """Reads a time by the declared pattern, or else as ISO 8601, an epoch number, or with its month in English."""
    is_date = isinstance(type_, T.DateType)
    zone = options.time_zone if isinstance(type_, T.TimestampType) else None

    def iso(spelling: Column) -> Column:
        value = spelling.try_cast(type_)
        return F.when(spelling.rlike(f"^{_LOCAL}$"), _in_zone(value, zone)).otherwise(value) if zone else value

    pattern = options.date_format if is_date else options.timestamp_format
    ways = [F.when(text.rlike(_ISO), iso(text))]
    if not is_date and (options.epoch_unit or not pattern):
        ways.append(F.when(text.rlike(_NUMBER), _epoch(text, options.epoch_unit).try_cast(type_)))
    respelled = F.regexp_replace(F.regexp_replace(text, _YEAR_FIRST, "$1-$2-"), _NO_SECONDS, "$1:00")
    named = _in_zone(F.try_to_timestamp(text, F.lit(_MONTH_NAME_PATTERNS)), zone).try_cast(type_)
    value = F.coalesce(*ways, F.when(respelled.rlike(_ISO), iso(respelled)).when(text.rlike(_WITH_MONTH_NAME), named))
    if not pattern:
        return value
    has_zone = re.search("[XxZzVO]", re.sub("'[^']*'", "", pattern))
    by_pattern = F.try_to_timestamp(F.when(~text.rlike(_HUGE_YEAR), text), F.lit(pattern))
    return F.coalesce(_in_zone(by_pattern, None if has_zone else zone).try_cast(type_), value)


def advice(text: Column, type_: T.DataType) -> Column:
    is_date = isinstance(type_, T.DateType)
    option = "dateFormat" if is_date else "timestampFormat"
    options = option if is_date else f"epochUnit, or {option}"
    return (
        F.when(
            text.rlike(r"^\d\d?[/.-]\d\d?[/.-]\d"),
            f"; its day or its month may come first, so pass the option {option}, such as dd/MM/yyyy",
        )
        .when(text.rlike(r"^[2-5]\d{4}(?:\.\d+)?$"), "; it may be a spreadsheet's count of days, so save it as a date")
        .when(text.rlike(r"^-?[\d.]+$"), f"; the number tells no unit, so pass the option {options}")
        .when(text.rlike(rf"^{_LOCAL}$") | ~text.rlike(r"\d"), "")
        .otherwise(f"; if it is not ISO 8601, pass the option {option}")
    )


def _in_zone(value: Column, zone: str | None) -> Column:
    return F.to_utc_timestamp(value, zone) if zone else value


def _epoch(text: Column, unit: str | None) -> Column:
    """Reads an epoch number. If no `unit` is given, its digits tell the unit, for times between 2001 and 2286."""
    size = text.cast("double")
    if unit:
        factor = F.when((size * float(MICROS_IN[unit])).between(-6e16, 25e16), MICROS_IN[unit])
    else:
        factor = F.when(text.rlike(_COMPACT_HOUR), None)
        for micros in MICROS_IN.values():
            factor = factor.when((size * float(micros)).between(1e15, 1e16 - 2), micros)
    return F.timestamp_micros(F.floor(text.try_cast("decimal(29,9)") * factor).cast("bigint"))
