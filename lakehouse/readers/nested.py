"""Reads structs, arrays and maps part by part. Spark's own reader gives null for a part that it cannot read."""

from collections.abc import Callable

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.json_values import OBJECT, has_twins, parse, with_declared_names

Nested = T.StructType | T.ArrayType | T.MapType
Step = Callable[[Column, T.DataType], Column]


def read(text: Column, type_: Nested, present: Step, read_part: Step) -> Column:
    """Null unless every part that is `present` can be read."""

    def part(text: Column, type_: T.DataType) -> Column:
        def judged(given: Column) -> Column:
            def with_verdict(value: Column) -> Column:
                return F.struct(value.alias("value"), (given.isNull() | value.isNotNull()).alias("is_read"))

            return _let(read_part(given, type_), with_verdict)

        return _let(present(text, type_), judged)

    if isinstance(type_, T.ArrayType):
        element = type_.elementType
        parts = F.transform(parse(text, "array<string>"), lambda each: part(each, element))
        return _let(parts, lambda found: F.when(_all_read(found), found["value"]))
    fields = _let(parse(text, OBJECT), lambda found: F.when(~has_twins(found), found))
    if isinstance(type_, T.StructType):
        return _let(_let(fields, lambda f: with_declared_names(f, type_.fieldNames())), _struct(type_, part))
    if not isinstance(type_.keyType, T.StringType):  # JSON has no other keys
        return F.lit(None).cast(type_)
    value = type_.valueType
    return _let(
        F.transform_values(fields, lambda _, each: part(each, value)),
        lambda found: F.when(_all_read(F.map_values(found)), F.transform_values(found, lambda _, p: p["value"])),
    )


def _struct(type_: T.StructType, part: Step) -> Callable[[Column], Column]:
    def whole(parts: Column) -> Column:
        each = [parts[f"part{index}"] for index in range(len(type_))]
        values = (found["value"].alias(name) for found, name in zip(each, type_.names, strict=True))
        return F.when(F.array_min(F.array(*(found["is_read"] for found in each))), F.struct(*values))

    def of(fields: Column) -> Column:
        parts = (
            part(F.try_element_at(fields, F.lit(f.name)), f.dataType).alias(f"part{i}") for i, f in enumerate(type_)
        )
        return F.when(fields.isNotNull(), _let(F.struct(*parts), whole))

    return of


def _all_read(parts: Column) -> Column:
    return F.forall(parts, lambda found: found["is_read"])


def _let(value: Column, use: Callable[[Column], Column]) -> Column:
    """Computes `value` once, however often it is used."""
    return F.get(F.transform(F.array(value), lambda bound: use(bound)), 0)
