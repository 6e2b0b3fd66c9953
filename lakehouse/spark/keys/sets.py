"""Picks rows by key, and finds the rows by which two frames differ. Null is a key like any other."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType, IntegralType, StructField, StructType

from lakehouse.column_names import quote
from lakehouse.spark.columns import col
from lakehouse.spark.comparing.sameness import identity
from lakehouse.spark.evaluation import once
from lakehouse.spark.keys.bounds import literal, within_any
from lakehouse.spark.types import sortable

# These are aliases for Iceberg's metadata columns `_file` and `_pos`, under which a frame can carry them.
FILE, POSITION = "_stored_in", "_stored_at"
HAS_KEY = "_has_key"

# Iceberg skips files by a list of up to 200 values. A longer one needs ranges beside it.
_MAX_PRUNING = 200
# One task deals with the rows of this many keys sooner than Spark plans a shuffle.
_FEW_KEYS = 20_000
_MAX_GROUPS = 4

# With fewer rows, sorting them is quicker than collecting the keys. More keys would take too much driver memory.
_MIN_PROBED_ROWS, MAX_PROBING_KEYS = 200_000, 1_000_000

LookUp = Callable[[pa.Table], DataFrame | None]
"""Gives a table's rows that have one of these keys, or None if they cannot be looked up."""


def with_keys(rows: DataFrame, keys: DataFrame) -> DataFrame:
    """Keeps the `rows` that match a row of `keys` in all of its columns."""
    return rows.join(*_joining(keys), "left_semi")


def _joining(keys: DataFrame) -> tuple[DataFrame, Column]:
    """Returns `keys` under names that cannot clash, and the condition on which to join them."""
    renamed = keys.toDF(*(f"_key{index}" for index in range(len(keys.columns))))
    same = (col(name).eqNullSafe(F.col(f"_key{index}")) for index, name in enumerate(keys.columns))
    return renamed, reduce(and_, same)


def is_worth_probing(keys: int, rows: int) -> bool:
    return rows >= _MIN_PROBED_ROWS and keys <= min(rows // 4, MAX_PROBING_KEYS)


def probe(rows: DataFrame, key: Sequence[str], keys: DataFrame) -> DataFrame:
    """Keeps the `rows` whose `key` is in `keys`, which are broadcast to avoid a shuffle. A null key matches nothing."""
    names = [f"_key{index}" for index in range(len(key))]
    same = [col(name) == F.col(other) for name, other in zip(key, names, strict=True)]
    return rows.join(keys.toDF(*names).hint("broadcast"), same, "left_semi")


class KeySet(ABC):
    """The keys that a step computes again."""

    count: int

    @property
    def is_few(self) -> bool:
        return self.count <= _FEW_KEYS

    @property
    def listed(self) -> int:
        """The number of keys by which it would look rows up."""
        return 0

    def look_up(self, rows_with: LookUp) -> DataFrame | None:
        """The rows that `select` would keep of a whole table, if they can be found without a scan."""
        return None

    @abstractmethod
    def select(self, rows: DataFrame) -> DataFrame:
        """Keeps the `rows` that have one of the keys."""

    @abstractmethod
    def flag(self, rows: DataFrame) -> DataFrame:
        """Adds the column `HAS_KEY`. Spark cannot push a filter on it down into the code that made `rows`."""

    def require(self, rows: DataFrame, message: str) -> DataFrame:
        """Returns `rows` with a check that fails the query with `message` if any row's key is not in this set."""
        return self.flag(rows).where(F.assert_true(HAS_KEY, message).isNull()).drop(HAS_KEY)


@dataclass(frozen=True)
class _Filtered(KeySet):
    """Keys that are held as a filter, which needs no join."""

    condition: Column
    count: int

    def select(self, rows: DataFrame) -> DataFrame:
        return rows.where(self.condition)

    def flag(self, rows: DataFrame) -> DataFrame:
        return rows.withColumn(HAS_KEY, once(self.condition.eqNullSafe(True)))


@dataclass(frozen=True)
class _Joined(KeySet):
    keys: DataFrame
    count: int

    def select(self, rows: DataFrame) -> DataFrame:
        return with_keys(rows, self.keys)

    def flag(self, rows: DataFrame) -> DataFrame:
        keys, same = _joining(self.keys)
        joined = rows.join(keys.withColumn(HAS_KEY, F.lit(True)), same, "left")
        return joined.select(*map(col, rows.columns), F.col(HAS_KEY).isNotNull().alias(HAS_KEY))


@dataclass(frozen=True)
class _Both(KeySet):
    one: KeySet
    other: KeySet
    count: int

    @property
    def listed(self) -> int:
        return max(self.one.listed, self.other.listed)

    def look_up(self, rows_with: LookUp) -> DataFrame | None:
        """The part with more keys is likely to have fewer rows for each."""
        finer, other = (self.one, self.other) if self.one.listed >= self.other.listed else (self.other, self.one)
        found = finer.look_up(rows_with)
        return None if found is None else other.select(found)

    def select(self, rows: DataFrame) -> DataFrame:
        return self.other.select(self.one.select(rows))

    def flag(self, rows: DataFrame) -> DataFrame:
        flagged = self.other.flag(self.one.flag(rows).withColumnRenamed(HAS_KEY, earlier := f"_has_key{id(self)}"))
        return flagged.withColumn(HAS_KEY, F.col(HAS_KEY) & F.col(earlier)).drop(earlier)


def filtered(condition: str | Column, count: int) -> KeySet:
    """The keys, about `count` in number, that meet a condition."""
    return _Filtered(F.expr(condition) if isinstance(condition, str) else condition, count)


def joined(keys: DataFrame, count: int) -> KeySet:
    """The distinct `keys`, about `count` in number."""
    return _Joined(keys.hint("broadcast") if count <= MAX_PROBING_KEYS else keys, count)


def in_both(one: KeySet, other: KeySet) -> KeySet:
    return _Both(one, other, max(one.count, other.count))


def in_buckets(key: Sequence[StructField], buckets: range, of: int) -> KeySet:
    """The keys that hash to these buckets. A key has one bucket, however wide its type is in each table."""

    def plain(field: StructField) -> Column:
        if isinstance(field.dataType, IntegralType | FloatType | DoubleType):
            return col(field.name).try_cast("bigint")
        return col(field.name).try_cast(field.dataType).cast("string")

    return _Filtered(F.pmod(F.xxhash64(*map(plain, key)), of).between(buckets[0], buckets[-1]), sys.maxsize)


def is_among(name: str, values: Sequence[Any], spell: Callable[[Any], str] = literal) -> str:
    """Builds the test as SQL text, to save calls to Java."""
    known = [value for value in values if value is not None]
    tests = [f"{quote(name)} IN ({', '.join(map(spell, known))})"] if known else []
    if len(known) > _MAX_PRUNING:
        tests = [f"{tests[0]} AND ({within_any(name, [(value, value) for value in known], spell)})"]
    return " OR ".join(tests + [f"{quote(name)} IS NULL"] * (None in values)) or "false"


def edits(both: DataFrame, columns: StructType) -> DataFrame:
    """Of stored rows, which have a `FILE` and a `POSITION`, and wanted ones, keeps those to delete and to insert."""
    copies = Window.partitionBy(*(key for column in columns for key in identity(column)))
    is_stored = F.col(FILE).isNotNull()
    stored_copies, wanted_copies = F.count_if(is_stored).over(copies), F.count_if(~is_stored).over(copies)
    rank = F.row_number().over(copies.orderBy(F.col(FILE).asc_nulls_last(), POSITION))
    # Among equal rows the stored ones rank first. Copies beyond the number that the other side has are surplus.
    is_surplus = F.when(is_stored, rank > wanted_copies).otherwise(rank > 2 * stored_copies)
    return both.withColumn("_surplus", is_surplus).where("_surplus").drop("_surplus")


def split_keys(rows: DataFrame, together: Sequence[str]) -> list[DataFrame]:
    """Splits a small frame into a few groups. Rows that are equal in the columns `together` share a group."""
    order = [sortable(rows.schema[name]) for name in together]
    ranked = rows.withColumn(
        "_group", (F.dense_rank().over(Window.partitionBy(F.lit(0)).orderBy(*order)) - 1) % _MAX_GROUPS
    ).localCheckpoint()
    groups = sorted(row[0] for row in ranked.select("_group").distinct().collect())
    return [ranked.where(F.col("_group") == group).drop("_group") for group in groups]
