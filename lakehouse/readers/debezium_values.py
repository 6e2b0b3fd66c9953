"""Turns Debezium's encodings of dates, times and decimals into the text that any reader's values have.

An embedded schema names each encoding. Without one, the declared type and the value must tell it.
This is SQL text, since as columns it would nest more deeply than Spark Connect allows.
"""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.text.names import PUNCTUATION, loose
from lakehouse.readers.values import Request
from lakehouse.spark.bounds import literal

FIELDS = "array<struct<field: string, name: string, parameters: struct<scale: string>>>"

_FAULT = "\0fault: "
_FIRST_MICROS, _LAST_MICROS = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1  # the years 1 to 9999
# As milliseconds, a number beyond this would lie after the year 9999.
_ONLY_MICROS = 254 * 10**12
_BASE64 = r"^(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$"
_KINDS = (
    (T.DateType, "date"),
    (T.TimestampType, "time"),
    (T.TimestampNTZType, "time"),
    (T.DecimalType, "decimal"),
    (T.NumericType, "number"),
    (T.StringType, "text"),
)


def decoded(row: str, fields: str, request: Request) -> Column:
    """Decodes the column `row`, a map of texts. The column `fields` has those of the embedded schema, or null."""
    types = {loose(field.name): field.dataType for field in request.schema}
    declared = ", ".join(f"{literal(name)}, {_described(type_)}" for name, type_ in types.items())
    facts = f"""struct(
        try_element_at(map({declared}), regexp_replace(lower(label), {literal(PUNCTUATION)}, '')) AS type,
        get(filter({fields}, each -> each.field = label), 0) AS field,
        if(text RLIKE '^-?[0-9]+$', try_cast(text AS decimal(19, 0)), NULL) AS number)"""
    value = _let(facts, "it", _value(request))
    return F.expr(f"transform_values({row}, (label, text) -> coalesce(if(text IS NULL, NULL, {value}), text))")


def fault_in(row: Column) -> Column:
    faults = F.filter(F.map_values(row), lambda text: text.startswith(_FAULT))
    return F.substring(F.get(faults, 0), len(_FAULT) + 1, 1000)


def _described(type_: T.DataType) -> str:
    kind = next((name for class_, name in _KINDS if isinstance(type_, class_)), "other")
    return f"struct('{kind}' AS kind, {getattr(type_, 'scale', 0)} AS scale)"


def _let(value: str, name: str, use: str) -> str:
    return f"get(transform(array({value}), {name} -> {use}), 0)"


def _fault(why: str) -> str:
    return f"concat({literal(_FAULT)}, label, {literal(f' {why}')})"


def _value(request: Request) -> str:
    """The decoded `text`, or null if it is to stay as it is. A time that is declared a number stays a number."""
    encoding, handling = "substring_index(it.field.name, '.', -1)", request.options.decimal_handling
    micros = f"""CASE WHEN {encoding} LIKE 'Nano%' THEN floor(it.number / 1000)
        WHEN {encoding} LIKE 'Micro%' THEN it.number ELSE it.number * 1000 END"""
    # Smaller numbers are read as any epoch number is: by their digits, or else not at all.
    is_micros = f"it.number = 0 OR abs(it.number) BETWEEN {_ONLY_MICROS} AND {_LAST_MICROS} OR abs(it.number) > 9E18"
    times = f"""CASE
        WHEN coalesce({encoding} = 'Date', it.type.kind = 'date') THEN {_time("it.number * 86400000000", "yyyy-MM-dd")}
        WHEN {encoding} LIKE '%Timestamp' THEN {_time(micros)}
        WHEN {encoding} LIKE '%Time' AND it.type.kind = 'text' THEN {_time_of_day(micros)}
        WHEN {encoding} IS NULL AND it.type.kind = 'time' AND {request.options.epoch_unit is None} AND ({is_micros})
            THEN {_time("it.number")} END"""

    is_base64 = f"text != '' AND text RLIKE '{_BASE64}'"
    may_be_bytes = f"it.field IS NULL AND it.type.kind = 'decimal' AND {handling in (None, 'precise')} AND {is_base64}"
    doubt = 'may be a number or Base64, so pass the option decimalHandling, "precise" or "string", as the connector has'
    parts = f"""CASE
        WHEN {encoding} = 'VariableScaleDecimal' OR it.field IS NULL AND it.type.kind != 'text' AND text LIKE '{{%'
            THEN from_json(text, 'value string, scale int')
        WHEN {encoding} = 'Decimal' AND {is_base64} THEN struct(text AS value, int(it.field.parameters.scale) AS scale)
        WHEN {may_be_bytes} THEN struct(text AS value, it.type.scale AS scale) END"""
    decimal = f"if(parts IS NULL, NULL, coalesce({_DECIMAL}, {_fault('has more than 38 digits, or is not Base64')}))"
    return f"""coalesce(
        if(it.number IS NOT NULL AND it.type.kind IN ('date', 'time', 'text'), {times}, NULL),
        if({handling is None} AND {may_be_bytes} AND text RLIKE '^[+]?[0-9]+([Ee][+]?[0-9]+)?$', {_fault(doubt)}, NULL),
        if(it.type.kind IN ('decimal', 'number', 'text'), {_let(parts, "parts", decimal)}, NULL))"""


def _time(micros: str, pattern: str = "yyyy-MM-dd HH:mm:ss.SSSSSS") -> str:
    beyond = f"if(it.type.kind = 'text', text, {_fault('is not in the years 1 to 9999; declare it string')})"
    written = f"date_format(timestamp_micros(bigint(micros)), '{pattern}')"
    return _let(micros, "micros", f"if(micros BETWEEN {_FIRST_MICROS} AND {_LAST_MICROS}, {written}, {beyond})")


def _time_of_day(micros: str) -> str:
    """MySQL's times may be negative, or longer than a day."""
    hours, rest = "abs(micros) DIV 3600000000", "date_format(timestamp_micros(abs(micros)), 'mm:ss.SSSSSS')"
    return _let(
        f"try_cast({micros} AS bigint)",
        "micros",
        f"format_string('%s%02d:%s', if(micros < 0, '-', ''), {hours}, {rest})",
    )


# `parts.value` is Base64 of a big-endian two's complement number. Spark converts 8 bytes at most, so it goes in halves.
# The high one is rounded towards zero, or the least numbers would overflow on their way.
_HALVES = """struct(
    cast(conv(substring(lpad(bytes, 32, if(bytes >= '8', 'F', '0')), 1, 16), 16, -10) AS decimal(19, 0)) AS high,
    cast(conv(substring(lpad(bytes, 32, if(bytes >= '8', 'F', '0')), 17), 16, 10) AS decimal(20, 0)) AS low,
    if(bytes >= '8', 1, 0) AS borrow)"""
_WHOLE = f"try_add(try_multiply(h.high + h.borrow, {2**64}), h.low - h.borrow * {2**64})"
_UNSCALED = _let(
    "hex(try_to_binary(parts.value, 'base64'))",
    "bytes",
    f"if(length(bytes) BETWEEN 2 AND 32, {_let(_HALVES, 'h', _WHOLE)}, NULL)",
)
_POINTED = """CASE
    WHEN parts.scale BETWEEN 1 AND 1000 THEN overlay(digits, '.', length(digits) - parts.scale + 1, 0)
    WHEN parts.scale BETWEEN -38 AND 0 THEN digits || repeat('0', -parts.scale) END"""
_SIZE = "replace(string(whole), '-')"  # Spark's abs would round to 34 digits.
_DIGITS = f"lpad({_SIZE}, greatest(length({_SIZE}), least(parts.scale, 1000) + 1), '0')"
_DECIMAL = _let(_UNSCALED, "whole", f"if(whole < 0, '-', '') || {_let(_DIGITS, 'digits', _POINTED)}")
