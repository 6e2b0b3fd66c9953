"""Parses one level of JSON. Nested values stay text, to be read later by their declared types."""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType

from lakehouse.readers.text.names import PUNCTUATION, loose
from lakehouse.spark.keys.bounds import literal

OBJECT = "map<string,string>"
QUOTED = r'"(?:[^"\\]++|\\.)*+"'

# from_json passes fractions through a double, which would round these or spell them otherwise.
_IS_LONG = r"-?(?:\d{8,}+[.Ee]|\d++\.\d{8}|0\.000|[\d.]++[Ee][+-]?\d\d)"
_NUMBER = r"(?=-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[Ee][+-]?\d++)?\s*+[,\]}])"
# These groups leave out a fraction's last zeros, and an exponent's plus, with which an integer would seem rounded.
_DIGITS = r"(-?\d++(?:\.\d*[1-9])?)\.?0*+(?![\d.Ee])|([\d.Ee-]++)\+?(\d*+)"
# Each match starts where the last one ended and skips whole strings, so text in quotes is left alone.
_OTHER = rf"""{QUOTED}|'(?:[^'\\]++|\\.)*+'|[^"'\d-]++|(?!{_IS_LONG})[\d-][\d.Ee+-]*+"""
_NEXT_LONG = rf"\G((?:{_OTHER})*+){_NUMBER}(?:{_DIGITS})"
_MARK = "7d1c0e52b9a64f38number"
_MARKING, _MARKED = f'$1"{_MARK}$2$3$4"', rf'"?{_MARK}([\d.Ee-]++)"?'

HALF_A_CHARACTER = "has half of a surrogate pair, which is no character"
_LONE_SURROGATE = r"(?is)^(?:[^\\]++|\\ud[89ab]..\\ud[c-f]|\\(?!ud[89a-f]).)*+\\ud[89a-f]"


def parse(text: Column, type_: str, roughly: Column | None = None) -> Column:
    """Keeps every digit of a number. `roughly` is what from_json has made of the text, if it has read it already.

    A long number goes through the parser as a marked string.
    """
    marked = F.from_json(F.regexp_replace(text, _NEXT_LONG, _MARKING), type_)
    exact = F.when(text.rlike(rf"[:,\[]\s*+{_IS_LONG}"), _unmarked(marked, type_))
    return exact.otherwise(F.from_json(text, type_) if roughly is None else roughly)


def _unmarked(value: Column, type_: str) -> Column:
    if type_.startswith("array<"):
        return F.transform(value, lambda item: _unmarked(item, type_.removeprefix("array<").removesuffix(">")))
    if type_ == OBJECT:
        return F.transform_values(value, lambda _, field: _unmarked(field, "string"))
    return F.regexp_replace(value, _MARKED, "$1")


def marked_sql(text: str) -> str:
    """As in `parse`, for SQL text: give this to from_json, and each part of the result to `unmarked_sql`."""
    return f"regexp_replace({text}, {literal(_NEXT_LONG)}, {literal(_MARKING)})"


def unmarked_sql(text: str) -> str:
    return f"regexp_replace({text}, {literal(_MARKED)}, '$1')"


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


def has_half_a_character(text: Column) -> Column:
    """Whether JSON has an escape for half of a surrogate pair, which Spark would read as a question mark."""
    return text.contains("\\") & (text.contains("\\ud") | text.contains("\\uD")) & text.rlike(_LONE_SURROGATE)
