"""Compares a mirror's stored rows with a dump: where they differ, and which must stay though the dump lacks them."""

import re
import sys
from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import REASON, SIGN, SOURCE_FILE
from lakehouse.declaring.screening import Expectation
from lakehouse.spark.columns import as_json, col, union
from lakehouse.spark.comparing.difference import HASH_SUMS, copies, hashed, netted, with_sign
from lakehouse.spark.keys.sets import KeySet, filtered
from lakehouse.spark.types import sortable

# With a thousand changes, about one row in 65 shares a bucket with one of them.
_BUCKETS = 2**16


def differing_keys(stored: DataFrame, dumped: DataFrame, key: Sequence[str]) -> KeySet | None:
    """Keys among which are all that differ, or None for all keys. Only sums of hashes are shuffled, and no rows."""
    bucket = F.pmod(hashed([dumped.schema[name] for name in key] or list(dumped.schema)), _BUCKETS)
    both = union([with_sign(stored, 1), with_sign(dumped, -1)])
    hashes = both.select(bucket.alias("bucket"), SIGN, hashed(list(dumped.schema)).alias("hash"))
    differs = F.expr(" OR ".join(f"{each} != 0" for each in HASH_SUMS))
    found = hashes.groupBy("bucket").agg(differs.alias("differs")).where("differs").toArrow()["bucket"].to_pylist()
    if len(found) > _BUCKETS // 4:
        return None
    flags = bytearray(_BUCKETS)
    for index in found:
        flags[index] = 1
    return filtered(
        F.substring(F.lit(bytes(flags)), bucket.cast("int") + 1, 1) == F.lit(b"\1"), sys.maxsize if found else 0
    )


def repeated_key(rows: DataFrame, key: Sequence[str]) -> str | None:
    """Describes a key that several of a dump's rows have."""
    if rows.groupBy(hashed([rows.schema[name] for name in key])).count().where("count > 1").isEmpty():
        return None
    files = F.array_join(F.slice(F.array_sort(F.collect_set(SOURCE_FILE)), 1, 3), " and ")
    groups = rows.groupBy(*map(col, key)).agg(F.count("*").alias("_copies"), files.alias(SOURCE_FILE))
    for text, count, names in groups.where("_copies > 1").select(as_json(*key), "_copies", SOURCE_FILE).take(1):
        return f"The key {text} occurs {count:,} times, in {names}."
    return None


def missing(stored: DataFrame, dumped: DataFrame, key: Sequence[str]) -> DataFrame:
    """The stored rows that the dump has no successor for."""
    if key:
        return stored.join(dumped.select(*map(col, key)), list(key), "left_anti").select(*map(col, stored.columns))
    return copies(netted(union([with_sign(stored, 1), with_sign(dumped, -1)])).where(F.col(SIGN) > 0)).drop(SIGN)


def is_recognizable(columns: Sequence[str], key: Sequence[str], rules: Sequence[Expectation]) -> Column:
    """Whether a bad row tells which row it is. In one whose line is broken, the values may have shifted."""
    names, broken = ("|".join(map(re.escape, each)) for each in (columns, [rule.name for rule in rules]))
    has_bad_value = F.col(REASON).rlike(rf"^({names})( is |[.\[])|^({broken})(,|$)")
    return reduce(and_, (col(name).isNotNull() for name in key), has_bad_value)


def has_any(columns: Sequence[str]) -> Column:
    """A row that could not be read never reaches a `parse`, and so has none of its values."""
    return reduce(or_, (col(name).isNotNull() for name in columns))


def resembling(stored: DataFrame, bad: DataFrame, key: Sequence[str]) -> DataFrame:
    """The stored rows that have a bad row's key. Without a key, those that have all of its readable values."""
    if key:
        return stored.join(bad.select(*map(col, key)), list(key), "left_semi").select(*map(col, stored.columns))
    theirs = bad.select(*(sortable(field).alias(f"_bad{index}") for index, field in enumerate(stored.schema)))
    agree = (
        F.coalesce(F.col(f"_bad{index}") == sortable(field), F.col(f"_bad{index}").isNull())
        for index, field in enumerate(stored.schema)
    )
    return stored.join(F.broadcast(theirs), reduce(and_, agree), "left_semi")
