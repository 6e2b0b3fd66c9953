"""Reads structs, arrays and maps part by part. Spark's own reader gives null for a part that it cannot read."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.formats.json_values import OBJECT, has_twins, parse, with_declared_names, with_keys_as
from lakehouse.spark.evaluation import let

Nested = T.StructType | T.ArrayType | T.MapType

HAS_MORE = "has_more"


def has_struct(type_: T.DataType) -> bool:
    if isinstance(type_, T.ArrayType | T.MapType):
        return has_struct(type_.elementType if isinstance(type_, T.ArrayType) else type_.valueType)
    return isinstance(type_, T.StructType)


class Parts(NamedTuple):
    """How to read one part."""

    present: Callable[[Column, T.DataType], Column]
    """Its text, or null if that stands for a missing value."""

    read: Callable[[Column, T.DataType, str], Column]
    """Its `result`."""


def result(value: Column, fault: Column, has_more: Column) -> Column:
    """`has_more` says that a struct in the value had a field that is not declared."""
    return _struct({"value": value, "fault": fault, HAS_MORE: has_more})


def read(text: Column, type_: Nested, path: str, parts: Parts) -> Column:
    """Returns the `result`, whose fault is that of the first unreadable part.

    Each level of the type adds as few to the expression as it can, since Spark Connect allows only about fifty.
    """

    def whole(faults: Column, value: Column, have_more: Column) -> Column:
        unreadable = F.when(text.isNotNull(), f"{path} is not a readable {type_.simpleString()}")
        fault = F.when(faults.isNull(), unreadable).otherwise(F.get(F.array_compact(faults), 0))
        return result(F.when(faults.isNotNull() & fault.isNull(), value), fault, F.array_contains(have_more, True))

    def of_all(results: Column, value: Column) -> Column:
        return whole(results["fault"], value, results[HAS_MORE])

    if isinstance(type_, T.ArrayType):
        items = F.transform(parse(text, "array<string>"), lambda each: parts.present(each, type_.elementType))
        items = F.transform(items, lambda each: parts.read(each, type_.elementType, f"{path}[]"))
        return let(items, lambda found: of_all(found, found["value"]))
    fields = let(parse(text, OBJECT), lambda found: F.when(~has_twins(found), found))
    if isinstance(type_, T.MapType):
        if isinstance(key := type_.keyType, T.IntegralType):  # JSON writes them as text
            fields = let(fields, lambda found: with_keys_as(key, found))
        elif not isinstance(key, T.StringType):
            return whole(F.lit(None).cast("array<string>"), F.lit(None).cast(type_), F.array(F.lit(False)))
        entries = F.transform_values(fields, lambda _, each: parts.present(each, type_.valueType))
        entries = F.transform_values(entries, lambda _, each: parts.read(each, type_.valueType, f"{path}[]"))
        return let(entries, lambda m: of_all(F.map_values(m), F.transform_values(m, lambda _, p: p["value"])))

    # These go by their places, so that no name of theirs can be `has_more`. That is null if there was no object.
    declared = {f"_{place}": field for place, field in enumerate(type_)}

    def texts(found: Column) -> Column:
        each = {at: parts.present(F.try_element_at(found, F.lit(f.name)), f.dataType) for at, f in declared.items()}
        return _struct({**each, HAS_MORE: F.exists(F.map_keys(found), lambda key: ~key.isin(type_.names))})

    def results(found: Column) -> Column:
        each = {at: parts.read(found[at], f.dataType, f"{path}.{f.name}") for at, f in declared.items()}
        return _struct({**each, HAS_MORE: found[HAS_MORE]})

    def of_struct(found: Column) -> Column:
        faults = F.when(found[HAS_MORE].isNotNull(), F.array(*(found[at]["fault"] for at in declared)))
        value = _struct({field.name: found[at]["value"] for at, field in declared.items()})
        return whole(faults, value, F.array(found[HAS_MORE], *(found[at][HAS_MORE] for at in declared)))

    renamed = F.transform(F.array(fields), lambda found: with_declared_names(found, type_.names))
    return F.get(F.transform(F.transform(F.transform(renamed, texts), results), of_struct), 0)


def _struct(fields: Mapping[str, Column]) -> Column:
    return F.named_struct(*(part for name, value in fields.items() for part in (F.lit(name), value)))
