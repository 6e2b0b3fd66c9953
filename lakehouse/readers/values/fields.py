"""Converts the fields of a record to their declared types, or says why it cannot. Every format uses this."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.column_names import DELETED, FORM, REASON, RECORD, RESCUED, SEQUENCE, SOURCE_FILE
from lakehouse.errors import VALUE_FOLLOWS
from lakehouse.readers.formats.json_values import HALF_A_CHARACTER, has_half_a_character
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.text.names import loose
from lakehouse.readers.values import nested, numbers, times
from lakehouse.spark.columns import col, to_json
from lakehouse.spark.evaluation import Transform, let, select_any, select_once

# A record's form tells a retry how to read it again. For CSV, the separator and the header follow the word.
JSON, CSV, AVRO, PARSED = "json", "csv", "avro", "parsed"

_TIMES = (T.TimestampType, T.TimestampNTZType, T.DateType)


@dataclass(frozen=True)
class Request:
    schema: T.StructType
    options: ReadOptions
    added: Mapping[str, str] = field(default_factory=dict)
    """The reader's own columns, with their types."""

    in_folders: Mapping[str, str] = field(default_factory=dict)
    """For each declared column that is named in folders such as `day=2026-03-01`, a regex of its spellings there."""

    has_envelope: bool = False
    is_flattened: bool = False
    """Whether a transform has taken the envelope off."""

    truncates: str = "apply"
    tombstone_key: tuple[str, ...] = ()
    """If a message without a value is a delete, the columns that its key gives."""

    not_utf8 = "the line is not UTF-8; if it is in another encoding, pass the option encoding"

    def __hash__(self) -> int:
        return hash((self.schema, self.options))

    @property
    def place(self) -> dict[str, str]:
        """The columns that say where a record came from, with their types."""
        return {SOURCE_FILE: "string", SEQUENCE: "bigint", **self.added}

    def for_files(self, names: Iterable[str]) -> "Request":
        found = {key: loose(key) for name in names for key in re.findall(r"([^/=]+)=[^/]*/", name)}
        spellings = {name: [re.escape(key) for key in found if found[key] == loose(name)] for name in self.schema.names}
        return replace(self, in_folders={name: "|".join(keys) for name, keys in spellings.items() if keys})


def converter(
    request: Request,
    texts: Mapping[str, Column],
    labels: Sequence[Column],
    exact: Mapping[str, Column] | None = None,
    place: Sequence[Column] = (),
    *,
    has_numbers: bool = True,
) -> Transform:
    """Selects the declared columns, the `labels` (`_rescued`, any `_reason`, `_record` and `_form`) and the `place`.

    A declared column is taken from `exact` unchanged, or else read from `texts` or a folder's name, or else is null.
    """
    # Several selects avoid repeating any expression, which would make a small batch slower to plan than to run.
    options, exact, carried = request.options, exact or {}, [RESCUED, REASON, RECORD, FORM, *request.place]
    read = (texts.keys() | request.in_folders) - exact.keys()
    given, values, columns, faults = [], [], [], [F.col(REASON)]
    wholes: dict[str, Column] = {}
    for index, wanted in enumerate(request.schema):
        text, value, type_ = F.col(f"_text{index}"), F.col(f"_value{index}"), wanted.dataType
        if wanted.name in read:
            found = texts.get(wanted.name, F.lit(None).cast("string"))
            if spellings := request.in_folders.get(wanted.name):
                found = F.coalesce(found, _in_folder(place[0] if place else F.col(SOURCE_FILE), spellings))
            given.append(present(found, type_, options).alias(f"_text{index}"))
            values.append(read_value(text, type_, wanted.name, options, has_numbers).alias(f"_value{index}"))
            value, fault = value_and_fault(text, value, type_, wanted.name, options)
            if isinstance(type_, nested.Nested):  # Its JSON may have come within a string, or a cell.
                faults.append(F.when(has_half_a_character(text), f"{wanted.name} {HALF_A_CHARACTER}"))
            faults.append(fault)
            if nested.has_struct(type_):
                wholes[wanted.name] = F.when(F.col(f"_value{index}")[nested.HAS_MORE], text)
        else:
            given.append(exact.get(wanted.name, F.lit(None).cast(type_)).alias(f"_text{index}"))
            value = text
        is_missing = value.isNull() & ~F.col(DELETED) if DELETED in request.added else value.isNull()
        faults += [] if wanted.nullable else [F.when(is_missing, f"{wanted.name} is null")]
        columns.append(value.alias(wanted.name))
    given += [label.alias(name) for label, name in zip(labels, carried, strict=False)]
    first: list[Column | str] = [*given, *(place or request.place)]
    last: list[Column | str] = [*columns, _rescued_with(wholes), F.coalesce(*faults).alias(REASON), *carried[2:]]
    return lambda frame: select_once(select_any(select_any(frame, first), ["*", *values]), last)


def _rescued_with(wholes: Mapping[str, Column]) -> Column:
    """`_rescued`, and in it the whole text of each of these columns that is not null."""
    if not wholes:
        return F.col(RESCUED)
    more = F.nullif(F.to_json(F.struct(*(text.alias(name) for name, text in wholes.items()))), F.lit("{}"))
    both = F.concat(F.regexp_replace(RESCUED, r"\}$", ","), F.substring(more, 2, 2**31 - 2))
    return F.coalesce(both, more, F.col(RESCUED)).alias(RESCUED)


def _in_folder(file: Column, spellings: str) -> Column:
    """Extracts a column's value from a `name=value` folder in the file's path, undoing Hive's and Spark's escaping."""
    escaped = F.nullif(F.regexp_extract(file, f"^(?:.*/)?(?:{spellings})=([^/]*)/", 1), F.lit(""))
    value = F.coalesce(F.try_url_decode(F.replace(escaped, F.lit("+"), F.lit("%2B"))), escaped)
    return F.nullif(value, F.lit("__HIVE_DEFAULT_PARTITION__"))


def no_rows(spark: SparkSession, request: Request) -> DataFrame:
    place = [F.lit(None).cast(type_).alias(name) for name, type_ in request.place.items()]
    return converter(request, {}, [F.lit(None).cast("string")] * 4, place=place)(spark.range(0).limit(0))


def present(text: Column, type_: T.DataType, options: ReadOptions) -> Column:
    """Returns the text, or null where it stands for a missing value."""
    if not isinstance(type_, T.StringType):
        text = F.nullif(F.trim(text), F.lit(""))
    if options.dbt_seed:
        text = F.when(~F.lower(F.trim(text)).isin("", "null"), text)
        text = F.regexp_replace(text, r"[,%\p{Sc}]", "") if isinstance(type_, T.NumericType) else text
    return text if options.null_value is None else F.nullif(text, F.lit(options.null_value))


def read_value(text: Column, type_: T.DataType, name: str, options: ReadOptions, has_numbers: bool = True) -> Column:
    """Reads text as `type_`, for `value_and_fault`. `has_numbers` says that the format has a number type, like JSON."""

    def part(text: Column, type_: T.DataType, path: str) -> Column:
        def judged(read: Column) -> Column:
            value, fault = value_and_fault(text, read, type_, path, options)
            return nested.result(value, F.concat(fault, F.lit(VALUE_FOLLOWS), F.left(text, F.lit(80))), F.lit(False))

        read = read_value(text, type_, path, options)
        return read if isinstance(type_, nested.Nested) else let(read, judged)

    if isinstance(type_, _TIMES):
        return times.read(text, type_, options)
    if isinstance(type_, T.NumericType):
        return numbers.read(text, type_, options, has_numbers)
    if isinstance(type_, nested.Nested):
        return nested.read(text, type_, name, nested.Parts(partial(present, options=options), part))
    return F.try_to_binary(text, F.lit("base64")) if isinstance(type_, T.BinaryType) else text.try_cast(type_)


def value_and_fault(
    text: Column, read: Column, type_: T.DataType, name: str, options: ReadOptions
) -> tuple[Column, Column]:
    """Returns the value and the fault. If `text` cannot be read, the value is null and the fault says why."""
    if isinstance(type_, nested.Nested):
        return read["value"], read["fault"]
    advice = F.lit("; write it in Base64" if isinstance(type_, T.BinaryType) else "")
    if isinstance(type_, _TIMES):
        advice = times.advice(text, type_)
    elif isinstance(type_, T.NumericType):
        advice = numbers.advice(text, type_, options)
    fault = F.concat(F.lit(f"{name} is not a readable {type_.simpleString()}"), advice)
    return read, F.when(text.isNotNull() & read.isNull(), fault)


def as_text(column: T.StructField) -> Column:
    """Turns a typed column into the text that `read_value` takes."""
    value = col(column.name)
    if isinstance(column.dataType, T.TimestampType):  # The text has an offset, so that timeZone is not applied.
        return F.date_format(value, "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")
    return to_json(value) if isinstance(column.dataType, nested.Nested) else value.cast("string")


def rescue(fields: Column) -> Column:
    """Turns a map of undeclared fields into JSON, or into null if it is empty."""
    return F.when(F.size(fields) > 0, F.to_json(fields))
