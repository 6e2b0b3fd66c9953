"""Parses one level of JSON. Nested values stay text, to be read later by their declared types."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType

from lakehouse.readers.text.names import PUNCTUATION, loose

OBJECT = "map<string,string>"

# This finds the fractions that from_json, which passes them through a double, would round or give an exponent.
_LONG_FRACTION = r"[:,\[]\s*+-?(?:\d{8,}+\.|\d++\.\d{8}|0\.000)"


def parse(text: Column, type_: str, roughly: Column | None = None) -> Column:
    """Keeps every digit of a fraction. `roughly` is what from_json has made of the text, if it has read it already."""
    exact = F.when(text.rlike(_LONG_FRACTION), F.try_parse_json(text).try_cast(type_))
    return F.coalesce(exact, F.from_json(text, type_) if roughly is None else roughly)


def may_have_fractions(fields: Column) -> Column:
    """Whether a value is a fraction, or nested, or has overflowed into "Infinity". A long string is not searched."""
    return F.coalesce(F.exists(F.map_values(fields), lambda value: value.rlike(r'^(?:-?\d++\.|[\[{"])')), F.lit(False))


def with_declared_names(fields: Column, names: Sequence[str]) -> Column:
    """Renames each key that matches a declared name but for case and punctuation, unless another key matches too."""

    def loosely(key: Column) -> Column:
        return F.regexp_replace(F.lower(key), PUNCTUATION, "")

    keys = F.map_keys(fields)
    declared = F.create_map(*(F.lit(text) for pair in {loose(name): name for name in names}.items() for text in pair))

    def rename(key: Column, _: Column) -> Column:
        name = F.try_element_at(declared, loosely(key))
        is_alone = F.size(F.filter(keys, lambda other: loosely(other) == loosely(key))) == 1
        return F.when(~key.isin(list(names)) & name.isNotNull() & is_alone, name).otherwise(key)

    return F.when(has_twins(fields), fields).otherwise(F.transform_keys(fields, rename))


def with_keys_as(type_: DataType, fields: Column) -> Column:
    keys = F.array_distinct(F.array_compact(F.map_keys(fields).try_cast(ArrayType(type_))))
    return F.when(F.size(keys) == F.size(fields), F.map_from_arrays(keys, F.map_values(fields)))


def has_twins(fields: Column) -> Column:
    return F.size(F.array_distinct(F.map_keys(fields))) < F.size(fields)
