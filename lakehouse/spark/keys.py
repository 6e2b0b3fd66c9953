"""Picks rows by key, and finds the rows by which two frames differ. Null is a key like any other."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, StringType

from lakehouse.spark.columns import col, quote, union
from lakehouse.spark.evaluation import once
from lakehouse.spark.types import sortable

# These are aliases for Iceberg's metadata columns `_file` and `_pos`, under which a frame can carry them.
FILE, POSITION = "_stored_in", "_stored_at"
HAS_KEY = "_has_key"

# Iceberg prunes files with a list of up to this many values.
_MAX_LISTED = 200
_MAX_GROUPS = 4

# With fewer rows, sorting them is quicker than collecting the keys. More keys would take too much driver memory.
_MIN_PROBED_ROWS, _MAX_PROBING_KEYS = 200_000, 1_000_000


def with_keys(rows: DataFrame, keys: DataFrame) -> DataFrame:
    """Keeps the `rows` that match a row of `keys` in all of its columns."""
    return rows.join(*_joining(keys), "left_semi")


def _joining(keys: DataFrame) -> tuple[DataFrame, Column]:
    """Returns `keys` under names that cannot clash, and the condition on which to join them."""
    renamed = keys.toDF(*(f"_key{index}" for index in range(len(keys.columns))))
    same = (col(name).eqNullSafe(F.col(f"_key{index}")) for index, name in enumerate(keys.columns))
    return renamed, reduce(and_, same)


def is_worth_probing(keys: int, rows: int) -> bool:
    return rows >= _MIN_PROBED_ROWS and keys <= min(_MAX_PROBING_KEYS, rows // 4)


def probe(rows: DataFrame, key: Sequence[str], keys: DataFrame) -> DataFrame:
    """Keeps the `rows` whose `key` is in `keys`, which are broadcast to avoid a shuffle. A null key matches nothing."""
    names = [f"_key{index}" for index in range(len(key))]
    same = [col(name) == F.col(other) for name, other in zip(key, names, strict=True)]
    return rows.join(keys.toDF(*names).hint("broadcast"), same, "left_semi")


class KeySet(ABC):
    """The keys that a step computes again."""

    @staticmethod
    def of(keys: DataFrame) -> "KeySet | None":
        """Gathers the distinct `keys`, or returns None if there are none."""
        keys = keys.distinct()
        (first, *others) = keys.schema.fields
        if not others and isinstance(first.dataType, StringType | IntegralType):
            values = [row[0] for row in keys.limit(_MAX_LISTED + 1).collect()]
            if len(values) <= _MAX_LISTED:
                return _Listed(_is_among(first.name, values)) if values else None
        keys = keys.localCheckpoint()  # Every input is joined to the keys, so they are computed only once.
        return None if keys.isEmpty() else _Joined(keys)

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
class _Listed(KeySet):
    """A few string or integer keys, held as a filter that prunes files and needs no join."""

    condition: Column

    def select(self, rows: DataFrame) -> DataFrame:
        return rows.where(self.condition)

    def flag(self, rows: DataFrame) -> DataFrame:
        return rows.withColumn(HAS_KEY, once(self.condition.eqNullSafe(True)))


@dataclass(frozen=True)
class _Joined(KeySet):
    keys: DataFrame

    def select(self, rows: DataFrame) -> DataFrame:
        return with_keys(rows, self.keys)

    def flag(self, rows: DataFrame) -> DataFrame:
        keys, same = _joining(self.keys)
        joined = rows.join(keys.withColumn(HAS_KEY, F.lit(True)), same, "left")
        return joined.select(*map(col, rows.columns), F.col(HAS_KEY).isNotNull().alias(HAS_KEY))


def _is_among(name: str, values: Sequence[str | int | None]) -> Column:
    """Builds the test as SQL text, to save calls to Java. Strings are written in hex, which needs no escaping."""
    literals = [
        f"CAST(X'{v.encode().hex()}' AS STRING)" if isinstance(v, str) else str(v) for v in values if v is not None
    ]
    tests = [f"{quote(name)} IN ({', '.join(literals)})"] if literals else []
    return F.expr(" OR ".join(tests + [f"{quote(name)} IS NULL"] * (None in values)))


def changed_keys(old: DataFrame, new: DataFrame, key: Sequence[str]) -> DataFrame:
    """Returns the keys of the rows that occur a different number of times in `old` and in `new`."""
    both = union([old.withColumn("_sign", F.lit(-1)), new.withColumn("_sign", F.lit(1))])
    others = [sortable(f).alias(f"_other{i}") for i, f in enumerate(new.schema) if f.name not in key]
    balance = both.groupBy(*map(col, key), *others).agg(F.sum("_sign").alias("_sign"))
    return balance.where("_sign != 0").select(*map(col, key))


def edits(stored: DataFrame, wanted: DataFrame) -> DataFrame:
    """Returns the stored rows to delete, which have a `FILE` and a `POSITION`, and the wanted rows to insert."""
    copies = Window.partitionBy(*map(sortable, wanted.schema))
    is_stored = F.col(FILE).isNotNull()
    stored_copies, wanted_copies = F.count_if(is_stored).over(copies), F.count_if(~is_stored).over(copies)
    rank = F.row_number().over(copies.orderBy(F.col(FILE).asc_nulls_last(), POSITION))
    # Among equal rows the stored ones rank first. Copies beyond the number that the other side has are surplus.
    is_surplus = F.when(is_stored, rank > wanted_copies).otherwise(rank > 2 * stored_copies)
    return union([stored, wanted]).withColumn("_surplus", is_surplus).where("_surplus").drop("_surplus")


def split_keys(rows: DataFrame, together: Sequence[str]) -> list[DataFrame]:
    """Splits a small frame into a few groups. Rows that are equal in the columns `together` share a group."""
    order = [sortable(rows.schema[name]) for name in together]
    ranked = rows.withColumn(
        "_group", (F.dense_rank().over(Window.partitionBy(F.lit(0)).orderBy(*order)) - 1) % _MAX_GROUPS
    ).localCheckpoint()
    groups = sorted(row[0] for row in ranked.select("_group").distinct().collect())
    return [ranked.where(F.col("_group") == group).drop("_group") for group in groups]
