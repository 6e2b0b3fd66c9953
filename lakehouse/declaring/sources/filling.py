"""Gives a source's stored rows the columns that it has since declared, or declared in another type."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import NumericType, StringType, StructField, StructType

from lakehouse.column_names import BOOKKEEPING, FORMER, RESCUED, SOURCE_FILE
from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.errors import VALUE_FOLLOWS
from lakehouse.readers.changes.debezium_values import decoded_again, fault_of
from lakehouse.readers.formats.json_values import OBJECT, with_declared_names
from lakehouse.readers.values.fields import as_text, present, read_value, rescue, value_and_fault
from lakehouse.readers.values.nested import HAS_MORE, has_struct
from lakehouse.spark.columns import col
from lakehouse.spark.evaluation import once, select_once

IS_FILLED = "_is_filled"
UNFIT = "_unfit"

_FIELDS = "_fields"


class _Filling(NamedTuple):
    """The expressions that fill one column."""

    steps: Sequence[Column]
    """Columns to add in turn, which the others use."""

    value: Column
    fault: Column
    is_taken: Column
    """Whether the row's value moves out of the former column or `_rescued`."""

    unfit_entry: Column
    """An entry for `_rescued`, if the value does not fit the new type, or has fields that it lacks."""


def filled(table: Ingested, stored: DataFrame, wanted: StructType) -> DataFrame:
    """Fills the `wanted` columns. `_is_filled` marks changed rows, and `_unfit` says why a value stays rescued."""
    former = {field.name.removeprefix(FORMER): field for field in stored.schema if field.name.startswith(FORMER)}
    # What `parse` would have made of a rescued field is unknown, so with one only stored values are converted.
    columns = [
        f
        for f in wanted
        if f.name not in (*BOOKKEEPING, *table.request.added) and (f.name in former or table.parse is None)
    ]
    if not columns:
        return stored.withColumns({IS_FILLED: F.lit(False), UNFIT: F.lit(None).cast("string")})
    fillings = {f.name: _filling(table, f, former.get(f.name), place) for place, f in enumerate(columns)}

    rows = stored.withColumn(_FIELDS, once(F.from_json(F.coalesce(RESCUED, F.lit("{}")), OBJECT)))
    rows = rows.withColumn(_FIELDS, once(with_declared_names(F.col(_FIELDS), list(fillings))))
    for step in zip(*(each.steps for each in fillings.values()), strict=True):
        rows = select_once(rows, ["*", *step])
    rows = rows.withColumn("_taken", F.array_compact(F.array(*(F.when(f.is_taken, n) for n, f in fillings.items()))))
    rest = F.map_concat(
        F.map_filter(_FIELDS, lambda key, _: ~F.array_contains("_taken", key)),
        F.map_from_entries(F.array_compact(F.array(*(each.unfit_entry for each in fillings.values())))),
    )
    is_filled = reduce(or_, (each.is_taken for each in fillings.values()))
    values = {name: each.value for name, each in fillings.items()} | {
        RESCUED: F.when(is_filled, rescue(rest)).otherwise(col(RESCUED)),
        IS_FILLED: is_filled,
        UNFIT: F.coalesce(*(each.fault for each in fillings.values())),
    }
    kept = [col(name) for name in stored.columns if name not in values and not name.startswith(FORMER)]
    return rows.select(*kept, *(value.alias(name) for name, value in values.items()))


def _filling(table: Ingested, field: StructField, former: StructField | None, place: int) -> _Filling:
    name, type_, options = field.name, field.dataType, table.reader.options
    names = [f"_{step}{place}" for step in ("found", "decoded", "given", "read")]
    found, decoded, given, read = map(F.col, names)
    is_rescued = F.map_contains_key(_FIELDS, name) & col(name).isNull() & F.lit(table.parse is None)
    was_stored = col(former.name).isNotNull() if former else F.lit(False)
    was_text = former is None or isinstance(former.dataType, StringType)
    text = F.when(is_rescued, F.try_element_at(_FIELDS, F.lit(name)))
    text = F.coalesce(text, as_text(former)) if former else text  # A struct with undeclared fields was rescued whole.
    is_quoted = F.lit(None if was_text else False).cast("boolean")

    is_encoded = table.envelope and table.parse is None
    undecoded = fault_of(decoded) if is_encoded else F.lit(None).cast("string")
    as_in_csv = table.reader.lacks_numbers(col(SOURCE_FILE)) & F.lit(was_text)
    reading = read_value(given, type_, name, options)
    if isinstance(type_, NumericType):
        reading = F.when(as_in_csv, read_value(given, type_, name, options, has_numbers=False)).otherwise(reading)
    steps = [
        F.struct(text.alias("text"), is_quoted.alias("is_quoted")),
        decoded_again(names[0], field, options) if is_encoded else found["text"],
        present(F.when(undecoded.isNull(), decoded), type_, options),
        reading,
    ]

    value, fault = value_and_fault(given, read, type_, name, options)
    fault = F.coalesce(undecoded, fault)
    is_taken = was_stored | (is_rescued & fault.isNull())
    is_kept = (fault.isNotNull() | read[HAS_MORE]) if has_struct(type_) else fault.isNotNull()
    return _Filling(
        [step.alias(alias) for step, alias in zip(steps, names, strict=True)],
        F.coalesce(col(name), value),
        F.substring_index(fault, VALUE_FOLLOWS, 1),
        is_taken,
        unfit_entry=F.when(is_taken & is_kept, F.struct(F.lit(name).alias("key"), found["text"].alias("value"))),
    )
