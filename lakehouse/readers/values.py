"""Gives the fields of a record their declared types, or says why it cannot. All formats end here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers import nested, numbers, times
from lakehouse.readers.options import ReadOptions
from lakehouse.spark.columns import FORM, REASON, RECORD, RESCUED, SEQUENCE, SOURCE_FILE, col, to_json

# The forms of a record, by which a retry reads it again. That of CSV goes on with the separator and the header.
JSON, CSV, PARSED = "json", "csv", "parsed"

_TIMES = (T.TimestampType, T.TimestampNTZType, T.DateType)


@dataclass(frozen=True)
class Request:
    schema: T.StructType
    options: ReadOptions
    added: Mapping[str, str] = field(default_factory=dict)
    """The reader's own columns, with their types."""

    not_utf8 = "the line is not UTF-8; if it is in another encoding, pass the option encoding"

    @property
    def place(self) -> dict[str, str]:
        """The columns that say where a record came from, with their types."""
        return {SOURCE_FILE: "string", SEQUENCE: "bigint", **self.added}


def typed_rows(
    frame: DataFrame,
    request: Request,
    *,
    texts: Mapping[str, Column],
    exact: Mapping[str, Column] | None = None,
    rescued: Column,
    broken: Column,
    record: Column,
    form: Column,
    place: Sequence[Column] = (),
    has_numbers: bool = True,
) -> DataFrame:
    """The declared columns, `_rescued`, the record with its form and place, and for a bad row its `_reason`.

    A declared column comes from `exact` as it is, or is read from `texts`, or is null.
    """
    # In steps, so that no expression is repeated: planning a small batch would take longer than running it.
    kept = {RESCUED: rescued, REASON: broken, RECORD: record, FORM: form}
    fields = [(wanted, f"_text{index}", f"_value{index}") for index, wanted in enumerate(request.schema)]
    given = [
        (exact or {}).get(w.name, texts.get(w.name, F.lit(None).cast(w.dataType))).alias(text) for w, text, _ in fields
    ]
    frame = frame.select(*given, *(value.alias(name) for name, value in kept.items()), *(place or request.place))
    read = [(w, text, value) for w, text, value in fields if w.name in texts]
    if read:
        frame = frame.withColumns({text: present(F.col(text), w.dataType, request.options) for w, text, _ in read})
    values = {value: F.col(text) for _, text, value in fields}
    values |= {value: read_value(F.col(text), w.dataType, request.options, has_numbers) for w, text, value in read}
    faults = [F.col(REASON)]
    for wanted, text, value in fields:
        if wanted.name in texts and not isinstance(wanted.dataType, T.StringType):
            faults.append(fault_of(F.col(text), F.col(value), wanted, request.options))
        if not wanted.nullable:
            faults.append(F.when(F.col(value).isNull(), f"{wanted.name} is null"))
    columns = (F.col(value).alias(wanted.name) for wanted, _, value in fields)
    labels = (RESCUED, once(F.coalesce(*faults)).alias(REASON), RECORD, FORM)
    return frame.withColumns(values).select(*columns, *labels, *request.place)


def no_rows(spark: SparkSession, request: Request) -> DataFrame:
    nothing = F.lit(None).cast("string")
    place = [F.lit(None).cast(type_).alias(name) for name, type_ in request.place.items()]
    labels = {"rescued": nothing, "broken": nothing, "record": nothing, "form": nothing}
    return typed_rows(spark.range(0).limit(0), request, texts={}, exact={}, place=place, has_numbers=True, **labels)


def present(text: Column, type_: T.DataType, options: ReadOptions) -> Column:
    """Null where the text stands for no value."""
    if not isinstance(type_, T.StringType):
        text = F.nullif(F.trim(text), F.lit(""))
    return text if options.null_value is None else F.nullif(text, F.lit(options.null_value))


def read_value(text: Column, type_: T.DataType, options: ReadOptions, has_numbers: bool = True) -> Column:
    """Null if it cannot be read. A format that `has_numbers` writes them alike in every country."""
    if isinstance(type_, _TIMES):
        return times.read(text, type_, options)
    if isinstance(type_, T.NumericType):
        return numbers.read(text, type_, options.decimal, has_numbers)
    if isinstance(type_, nested.Nested):
        return nested.read(text, type_, partial(present, options=options), partial(read_value, options=options))
    return F.try_to_binary(text, F.lit("base64")) if isinstance(type_, T.BinaryType) else text.try_cast(type_)


def fault_of(text: Column, value: Column, wanted: T.StructField, options: ReadOptions) -> Column:
    """Why `text` gave no `value`, or null."""
    type_, advice = wanted.dataType, F.lit("; write it in Base64" if isinstance(wanted.dataType, T.BinaryType) else "")
    if isinstance(type_, _TIMES):
        advice = times.advice(text, type_)
    elif isinstance(type_, T.NumericType):
        advice = numbers.advice(text, options.decimal)
    fault = F.concat(F.lit(f"{wanted.name} is not a readable {type_.simpleString()}"), advice)
    return F.when(text.isNotNull() & value.isNull(), fault)


def as_text(column: T.StructField) -> Column:
    """What `read_value` takes."""
    value = col(column.name)
    if isinstance(column.dataType, T.TimestampType):  # with its offset, so that no timeZone is applied to it
        return F.date_format(value, "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")
    return to_json(value) if isinstance(column.dataType, nested.Nested) else value.cast("string")


def rescue(fields: Column) -> Column:
    """A map of undeclared fields as JSON, or null if it is empty."""
    return F.when(F.size(fields) > 0, F.to_json(fields))


def once(value: Column) -> Column:
    """A generator, so that Spark cannot copy a costly expression into each one that uses it, or into a filter."""
    return F.explode(F.array(value))
