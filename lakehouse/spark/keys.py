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

# Iceberg's metadata columns, under names that a frame can carry.
FILE, POSITION = "_stored_in", "_stored_at"
HAS_KEY = "_has_key"

# Iceberg prunes files with a list of up to this many values.
_MAX_LISTED = 200
_MAX_GROUPS = 4

# Fewer rows are sorted sooner than keys are gathered, and more keys would crowd the driver.
_MIN_PROBED_ROWS, _MAX_PROBING_KEYS = 200_000, 1_000_000


def with_keys(rows: DataFrame, keys: DataFrame) -> DataFrame:
    """The `rows` whose values in the columns of `keys` are among them."""
    return rows.join(*_joining(keys), "left_semi")


def _joining(keys: DataFrame) -> tuple[DataFrame, Column]:
    """`keys` under names that cannot clash, and the condition on which to join them."""
    renamed = keys.toDF(*(f"_key{index}" for index in range(len(keys.columns))))
    same = (col(name).eqNullSafe(F.col(f"_key{index}")) for index, name in enumerate(keys.columns))
    return renamed, reduce(and_, same)


def is_worth_probing(keys: int, rows: int) -> bool:
    return rows >= _MIN_PROBED_ROWS and keys <= min(_MAX_PROBING_KEYS, rows // 4)


def probe(rows: DataFrame, key: Sequence[str], keys: DataFrame) -> DataFrame:
    """The `rows` whose `key` is among a few `keys`, without a shuffle. Here null equals nothing."""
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
        keys = keys.localCheckpoint()  # every input is joined to it
        return None if keys.isEmpty() else _Joined(keys)

    @abstractmethod
    def select(self, rows: DataFrame) -> DataFrame:
        """The `rows` that have one of the keys."""

    @abstractmethod
    def flag(self, rows: DataFrame) -> DataFrame:
        """All `rows`, with the column `HAS_KEY`. Spark cannot push a filter on it down into the code that made them."""

    def require(self, rows: DataFrame, message: str) -> DataFrame:
        """`rows`, which fail with `message` if any has another key."""
        return self.flag(rows).where(F.assert_true(HAS_KEY, message).isNull()).drop(HAS_KEY)


@dataclass(frozen=True)
class _Listed(KeySet):
    """A few plain keys, as a filter that prunes files and needs no join."""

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
    """As SQL, since each literal would take several calls to Java. Strings go as bytes, which need no escaping."""
    literals = [
        f"CAST(X'{v.encode().hex()}' AS STRING)" if isinstance(v, str) else str(v) for v in values if v is not None
    ]
    tests = [f"{quote(name)} IN ({', '.join(literals)})"] if literals else []
    return F.expr(" OR ".join(tests + [f"{quote(name)} IS NULL"] * (None in values)))


def changed_keys(old: DataFrame, new: DataFrame, key: Sequence[str]) -> DataFrame:
    """Of the rows that the two do not have equally often."""
    both = union([old.withColumn("_sign", F.lit(-1)), new.withColumn("_sign", F.lit(1))])
    others = [sortable(f).alias(f"_other{i}") for i, f in enumerate(new.schema) if f.name not in key]
    balance = both.groupBy(*map(col, key), *others).agg(F.sum("_sign").alias("_sign"))
    return balance.where("_sign != 0").select(*map(col, key))


def edits(stored: DataFrame, wanted: DataFrame) -> DataFrame:
    """The stored rows to delete, which have a `FILE` and a `POSITION`, and the wanted ones to insert."""
    copies = Window.partitionBy(*map(sortable, wanted.schema))
    is_stored = F.col(FILE).isNotNull()
    stored_copies, wanted_copies = F.count_if(is_stored).over(copies), F.count_if(~is_stored).over(copies)
    rank = F.row_number().over(copies.orderBy(F.col(FILE).asc_nulls_last(), POSITION))
    # In this order the stored copies come first, and each side keeps as many as the other has.
    is_surplus = F.when(is_stored, rank > wanted_copies).otherwise(rank > 2 * stored_copies)
    return union([stored, wanted]).withColumn("_surplus", is_surplus).where("_surplus").drop("_surplus")


def split_keys(rows: DataFrame, together: Sequence[str]) -> list[DataFrame]:
    """Parts a small frame into a few. Rows that are equal in the columns `together` stay so."""
    order = [sortable(rows.schema[name]) for name in together]
    ranked = rows.withColumn(
        "_group", (F.dense_rank().over(Window.partitionBy(F.lit(0)).orderBy(*order)) - 1) % _MAX_GROUPS
    ).localCheckpoint()
    groups = sorted(row[0] for row in ranked.select("_group").distinct().collect())
    return [ranked.where(F.col("_group") == group).drop("_group") for group in groups]
