"""Reads structs, arrays and maps part by part. Spark's own reader gives null for a part that it cannot read."""

from collections.abc import Callable

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.json_values import OBJECT, has_twins, parse, with_declared_names, with_keys_as
from lakehouse.spark.evaluation import let

Nested = T.StructType | T.ArrayType | T.MapType


def read(text: Column, type_: Nested, path: str, part: Callable[[Column, T.DataType, str], Column]) -> Column:
    """Returns a struct of the `value` and the `fault` of its first unreadable part. `part` does so for one part."""

    def whole(parts: Column, value: Column) -> Column:
        unreadable = F.when(text.isNotNull(), f"{path} is not a readable {type_.simpleString()}")
        fault = F.when(parts.isNull(), unreadable).otherwise(F.get(F.array_compact(parts), 0))
        return F.struct(F.when(parts.isNotNull() & fault.isNull(), value).alias("value"), fault.alias("fault"))

    if isinstance(type_, T.ArrayType):
        items = F.transform(parse(text, "array<string>"), lambda each: part(each, type_.elementType, f"{path}[]"))
        return let(items, lambda found: whole(found["fault"], found["value"]))
    fields = let(parse(text, OBJECT), lambda found: F.when(~has_twins(found), found))
    if isinstance(type_, T.MapType):
        if isinstance(key := type_.keyType, T.IntegralType):  # JSON writes them as text
            fields = let(fields, lambda found: with_keys_as(key, found))
        elif not isinstance(key, T.StringType):
            return whole(F.lit(None).cast("array<string>"), F.lit(None).cast(type_))
        entries = F.transform_values(fields, lambda _, each: part(each, type_.valueType, f"{path}[]"))
        return let(entries, lambda m: whole(F.map_values(m)["fault"], F.transform_values(m, lambda _, p: p["value"])))

    def parts(found: Column) -> Column:
        texts = {f: F.try_element_at(found, F.lit(f.name)) for f in type_}
        each = (part(text, f.dataType, f"{path}.{f.name}").alias(f.name) for f, text in texts.items())
        return F.when(found.isNotNull(), F.struct(*each))

    def of(found: Column) -> Column:
        faults = F.when(found.isNotNull(), F.array(*(found[name]["fault"] for name in type_.names)))
        return whole(faults, F.struct(*(found[name]["value"].alias(name) for name in type_.names)))

    return let(let(let(fields, lambda found: with_declared_names(found, type_.names)), parts), of)
