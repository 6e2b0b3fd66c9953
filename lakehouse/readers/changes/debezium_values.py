"""Turns Debezium's encodings of dates, times and decimals into the text that any reader's values have.

An embedded schema names each encoding. Without one, the declared type, the value and the options must tell it.

This is SQL text, as in `encoded`. The expression for one value finds it in `text`, and what is known of it in `it`:
its `path`, its `field` in the embedded schema, its declared `type`, and the `number` that it spells, if any.
"""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.changes.encoded import MAX_DIGITS, decimal_text, let, time_of_day_text, time_text
from lakehouse.readers.formats.json_values import OBJECT, marked_sql, unmarked_sql
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.text.names import PUNCTUATION, loose
from lakehouse.readers.values.fields import Request
from lakehouse.readers.values.nested import Nested
from lakehouse.spark.keys.bounds import literal

# The schemas of a field's parts stay JSON, since a type cannot nest without end.
_PARTS = "items:string,values:string,fields:string"
_FIELD = f"struct<field:string,type:string,name:string,parameters:struct<scale:string>,{_PARTS}>"
FIELDS = f"array<{_FIELD}>"

_FAULT = "\0fault: "
_ENCODING = "nullif(substring_index(it.field.name, '.', -1), '')"
_KIND = "coalesce(it.type.kind, 'text')"  # An undeclared field is rescued as text.
_KINDS = (
    (T.DateType, "date"),
    (T.TimestampType, "time"),
    (T.TimestampNTZType, "time"),
    (T.DecimalType, "decimal"),
    (T.NumericType, "number"),
    (T.StringType, "text"),
)
_BASE64 = r"^(?:[A-Za-z0-9+/]{4})++(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$|^[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=$"
_NUMBER = "^[+]?[0-9]+([Ee][+]?[0-9]+)?$"
# What a number's size tells of its unit. Milliseconds end in 2040, since more may be microseconds of early 1970.
_MICROS_BY_SIZE = """CASE
    WHEN it.number BETWEEN 1E18 AND 9E18 THEN floor(it.number / 1000)
    WHEN it.number = 0 OR abs(it.number) BETWEEN 254E12 AND 254E15 OR abs(it.number) > 9E18 THEN it.number
    WHEN it.number BETWEEN 1000000000000 AND 2240611199999 THEN it.number * 1000 END"""
_MICROS_BY_UNIT = {"ms": "it.number * 1000", "us": "it.number", "ns": "floor(it.number / 1000)"}
_NO_UNIT = "is a number that tells no unit, so pass the option epochUnit"
_NO_SCALE = (
    "is Base64 of a number, and no schema says where its point goes, so pass the option decimalScales with the scale "
    'that the database has, such as {"total": 2}'
)
_NUMBER_OR_BASE64 = (
    'may be a number or Base64, so pass the option decimalHandling as "string", or for Base64 the option decimalScales'
)


def decoded(row: str, fields: str, request: Request) -> Column:
    """Decodes the column `row`, a map of texts.

    The column `_written` has the row as JSON, and the column `fields` those of the embedded schema, or null.
    """
    return F.expr(_Decoder(request.options).fields(row, "_written", fields, request.schema, ""))


def decoded_again(stored: str, declared: T.StructField, options: ReadOptions) -> Column:
    """Decodes a value that was stored as it came, and whose schema is gone.

    `stored` is SQL for a struct of its `text`, and whether it `is_quoted`, which may be unknown.
    """
    value = _Decoder(options).value(declared.dataType, declared.name, f"cast(NULL AS {_FIELD})", f"{stored}.is_quoted")
    return F.expr(let(f"{stored}.text", "text", value))


def fault_in(row: Column) -> Column:
    return fault_of(F.get(F.filter(F.map_values(row), lambda text: text.startswith(_FAULT)), 0))


def fault_of(decoded_text: Column) -> Column:
    return F.when(decoded_text.startswith(_FAULT), F.substring(decoded_text, len(_FAULT) + 1, 1000))


class _Decoder:
    """Each method gives SQL for the decoded `text`, or for a fault in its place.

    JSON's 1234 and "1234" have the same text, and only the second can be Base64. `is_quoted` tells them apart.
    """

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._scales = {loose(path): scale for path, scale in options.decimal_scales}

    def fields(self, row: str, written: str, fields: str, type_: T.StructType, prefix: str) -> str:
        """Gives a map."""
        name, field = f"regexp_replace(lower(label), {literal(PUNCTUATION)}, '')", "each -> each.field = label"
        field, is_quoted = f"get(filter({fields}, {field}), 0)", _is_quoted(written, "map<string,variant>", "label")
        paths = {loose(each.name): (each.dataType, prefix + each.name) for each in type_}
        types = ", ".join(f"{literal(key)}, {self._declared(*each)}" for key, each in paths.items())
        value = self._scalar(f"{literal(prefix)} || label", field, f"try_element_at(map({types}), {name})", is_quoted)
        if nested := {key: each for key, each in paths.items() if isinstance(each[0], Nested)}:
            cases = (f"WHEN {literal(key)} THEN {self.value(*each, field, is_quoted)}" for key, each in nested.items())
            value = f"CASE {name} {' '.join(cases)} ELSE {value} END"
        return f"transform_values({row}, (label, text) -> {value})"

    def value(self, type_: T.DataType, path: str, field: str, is_quoted: str) -> str:
        if not isinstance(type_, Nested):
            return self._scalar(literal(path), field, self._declared(type_, path), is_quoted, _kind(type_))
        marked, unmarked = marked_sql("whole.text"), unmarked_sql("text")
        entries = f"transform_values(from_json({marked}, '{OBJECT}'), (label, text) -> {unmarked})"
        if isinstance(type_, T.ArrayType):
            items = f"transform(from_json({marked}, 'array<string>'), text -> {unmarked})"
            part = self._part(type_.elementType, path, "items", "array<variant>", "place + 1")
            parts = f"transform({items}, (text, place) -> {part})"
        elif isinstance(type_, T.MapType):
            part = self._part(type_.valueType, path, "values", "map<string,variant>", "label")
            parts = f"transform_values({entries}, (label, text) -> {part})"
        else:
            parts = self.fields(entries, "whole.text", f"from_json(whole.field.fields, '{FIELDS}')", type_, f"{path}.")
        texts = "parts" if isinstance(type_, T.ArrayType) else "map_values(parts)"
        fault = f"get(filter({texts}, each -> startswith(each, {literal(_FAULT)})), 0)"
        written = let(parts, "parts", f"coalesce({fault}, to_json(parts), whole.text)")
        # A string that holds JSON is the database's own document, in which Debezium has encoded nothing.
        is_left = f"text IS NULL OR coalesce({field}.type = 'string', {is_quoted}, false)"
        return f"if({is_left}, text, {let(f'struct(text, {field} AS field)', 'whole', written)})"

    def _part(self, type_: T.DataType, path: str, schema: str, form: str, place: str) -> str:
        field = f"from_json(whole.field.{schema}, '{_FIELD}')"
        return self.value(type_, path, field, _is_quoted("whole.text", form, place))

    def _declared(self, type_: T.DataType, path: str) -> str:
        return f"struct('{_kind(type_)}' AS kind, int({self._scales.get(loose(path), 'NULL')}) AS scale)"

    def _scalar(self, path: str, field: str, declared: str, is_quoted: str, kind: str | None = None) -> str:
        """If the `kind` of the declared type is known beforehand, the ways for the others are left out."""
        ways = {
            ("date", "time", "text"): f"if(it.number IS NULL, NULL, {self._time()})",
            ("decimal", "number", "text"): self._decimal(is_quoted),
        }
        tried = [f"if({_KIND} IN {kinds}, {way}, NULL)" for kinds, way in ways.items() if kind in (None, *kinds)]
        number = "if(text RLIKE '^-?[0-9]+$', try_cast(text AS decimal(19, 0)), NULL)"
        facts = f"struct({path} AS path, {field} AS field, {declared} AS type, {number} AS number)"
        value = let(facts, "it", f"coalesce({', '.join(tried)}, text)") if tried else "text"
        return f"if(text IS NULL, NULL, {value})"

    def _time(self) -> str:
        """Null if the number is to stay as it is."""
        unit = self._options.epoch_unit
        # Debezium sends no seconds. Those are a column's own number, as is one that has a pattern.
        is_debeziums = unit in _MICROS_BY_UNIT or not (unit or self._options.timestamp_format)
        is_bare = f"it.field IS NULL AND {_KIND} = 'time' AND {is_debeziums}"
        is_date = f"({_ENCODING} = 'Date' OR it.field IS NULL AND {_KIND} = 'date')"
        micros = f"""CASE
            WHEN {is_date} THEN it.number * 86400000000
            WHEN it.field IS NULL THEN {_MICROS_BY_UNIT.get(unit or "", _MICROS_BY_SIZE)}
            WHEN {_ENCODING} LIKE 'Nano%' THEN {_MICROS_BY_UNIT["ns"]}
            WHEN {_ENCODING} LIKE 'Micro%' THEN {_MICROS_BY_UNIT["us"]} ELSE {_MICROS_BY_UNIT["ms"]} END"""
        beyond = f"if({_KIND} = 'text', text, {_fault(literal('is not in the years 1 to 9999; declare it string'))})"
        written = f"""CASE
            WHEN {is_bare} AND told IS NULL THEN {_fault(literal(_NO_UNIT))}
            WHEN {is_date} OR {is_bare} OR {_ENCODING} LIKE '%Timestamp'
                THEN coalesce(left({time_text("told")}, if({is_date}, 10, 26)), {beyond})
            WHEN {_KIND} = 'text' THEN if({_ENCODING} LIKE '%Time', {time_of_day_text("told")}, NULL)
            WHEN {_ENCODING} RLIKE '(Time|Duration|Year)$'
                THEN {_fault(f"'is a ' || {_ENCODING} || ', which is no date. Declare it string'")} END"""
        return let(micros, "told", written)

    def _decimal(self, is_quoted: str) -> str:
        """Null if the text is to stay as it is."""
        handling = self._options.decimal_handling
        no_scale = _fault(literal(_NO_SCALE))
        doubt = no_scale if handling else _fault(literal(_NUMBER_OR_BASE64))
        # A stored value does not say whether it had quotes.
        may_be_text = f"coalesce({is_quoted}, {_KIND} = 'decimal' OR it.type.scale IS NOT NULL)"
        is_bytes = f"{_ENCODING} = 'Decimal' OR it.field.type = 'bytes' AND {_KIND} != 'text'"
        may_be_bytes = f"{handling in (None, 'precise')} AND ({_KIND} != 'text' OR it.type.scale IS NOT NULL)"
        way = f"""CASE
            WHEN {_ENCODING} = 'VariableScaleDecimal' OR it.field IS NULL AND {_KIND} != 'text' AND text LIKE '{{%'
                THEN 'variable'
            WHEN NOT coalesce(if(it.field IS NULL, {may_be_bytes}, {is_bytes}), false) THEN NULL
            WHEN text NOT RLIKE '{_BASE64}' OR text = 'true' THEN NULL
            WHEN text RLIKE '{_NUMBER}' AND NOT {may_be_text} THEN NULL
            WHEN {_ENCODING} = 'Decimal' OR it.field IS NULL AND it.type.scale IS NOT NULL THEN 'fixed'
            WHEN it.field IS NOT NULL THEN {_fault(literal("holds bytes. Declare it binary"))}
            WHEN text RLIKE '{_NUMBER}' THEN {doubt}
            WHEN {_KIND} = 'decimal' THEN {no_scale} END"""
        scale = "if(it.field IS NULL, it.type.scale, try_cast(it.field.parameters.scale AS int))"
        fixed = f"struct(text AS value, {scale} AS scale)"
        parts = f"if(way = 'fixed', {fixed}, from_json(text, 'value string, scale int'))"
        unfit = _fault(literal(f"has more than {MAX_DIGITS} digits, or is not Base64 with a scale"))
        number = let(parts, "parts", decimal_text("try_to_binary(parts.value, 'base64')", "parts.scale"))
        number = f"coalesce({number}, if(it.type IS NULL, text, {unfit}))"
        return let(way, "way", f"if(way IN ('fixed', 'variable'), {number}, way)")


def _kind(type_: T.DataType) -> str:
    return next((name for class_, name in _KINDS if isinstance(type_, class_)), "other")


def _is_quoted(written: str, form: str, place: str) -> str:
    # The search spares most numbers a second parse of their row.
    may_be = f"left(text, 1) IN ('[', '{{') OR contains({written}, concat('\"', text, '\"'))"
    return f"(({may_be}) AND schema_of_variant(try_element_at(from_json({written}, '{form}'), {place})) = 'STRING')"


def _fault(why: str) -> str:
    return f"concat({literal(_FAULT)}, it.path, ' ', {why})"
