"""Gathers the keys of a few rows, or the values of some expressions in them, to find a large table's rows by those."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from lakehouse.spark.columns import col
from lakehouse.spark.keys.listed import Listed, family_of
from lakehouse.spark.keys.sets import MAX_PROBING_KEYS, KeySet, filtered, in_both, is_among, joined

# One task deals with this many rows sooner than Spark plans a shuffle.
FEW_ROWS = 100_000
# Keys of text may be of any length, so more of them than this are measured before the run takes them.
_MAX_UNMEASURED_TEXTS, _MAX_BYTES_OF_TEXT = 200_000, 64 * 2**20
# A batch's own keys go into few plans, so a long list of them is still quicker than a join.
_MAX_SPELLED_KEYS = 5000


@dataclass(frozen=True, eq=False)
class Values:
    """The values of one expression."""

    session: SparkSession
    type: str
    listed: pa.Array | None
    """The distinct values other than null, if they are simple and not too many."""

    has_null: bool
    count: int
    frame: Callable[[], DataFrame]
    """The distinct values other than null, in one column."""

    def with_null(self, has_null: bool) -> "Values":
        return replace(self, has_null=has_null)

    @property
    def is_empty(self) -> bool:
        return not (self.count or self.has_null)

    def keys(self, name: str, type_: str) -> KeySet:
        """The keys in which a column of this name and type has one of the values."""
        if self.listed is not None and family_of(type_) == family_of(self.type):
            values = pa.concat_arrays([self.listed, pa.nulls(int(self.has_null), self.listed.type)])
            return Listed(self.session, pa.table({name: values}))
        if not self.count:
            return filtered(is_among(name, [None] if self.has_null else []), 1)
        keys = self.frame().toDF(name)
        return joined(keys.union(self.session.range(1).selectExpr("NULL")) if self.has_null else keys, self.count)


def gather(rows: DataFrame) -> tuple[list[Values], bool]:
    """The values of each column, and whether the rows are few. It usually takes one Spark job."""
    rows = rows.toDF(*(f"_{index}" for index in range(len(rows.columns))))
    types, session = dict(rows.dtypes), rows.sparkSession
    rows, found, count = _collected(rows)
    if found is None:
        nulls = rows.selectExpr(*(f"bool_or({name} IS NULL)" for name in types)).collect()[0]
        has_null = dict(zip(types, nulls, strict=True))
        return [Values(session, types[name], None, has_null[name], count, _frame(rows, name)) for name in types], False
    values = []
    for (name, type_), column in zip(types.items(), found.columns, strict=True):
        listed = pc.unique(column.drop_null()) if family_of(type_) else None
        known = len(column) - column.null_count if listed is None else len(listed)
        values.append(Values(session, type_, listed, column.null_count > 0, known, _frame(rows, name)))
    return values, count <= FEW_ROWS


def keys_among(wanted: Mapping[str, Values], rows: DataFrame) -> KeySet:
    """The keys in which each named column of `rows` has one of its values."""
    types = dict(rows.dtypes)
    return reduce(in_both, (values.keys(name, types[name]) for name, values in wanted.items()))


def keys_of(keys: DataFrame) -> KeySet | None:
    """Gathers the distinct rows of `keys`, or returns None if there are none."""
    names = keys.columns
    simple = {f"_{index}": name for index, (name, type_) in enumerate(keys.dtypes) if family_of(type_)}
    numbered = keys.toDF(*(f"_{index}" for index in range(len(names))))
    numbered, found, count = _collected(numbered)
    if not count:
        return None
    parts: list[KeySet] = []
    if found is not None and simple:
        distinct = found.group_by(list(simple), use_threads=False).aggregate([])
        parts.append(Listed(keys.sparkSession, distinct.rename_columns(list(simple.values())), _MAX_SPELLED_KEYS))
    if found is None or len(simple) < len(names):
        # Every input is joined to the keys, so they are computed only once.
        parts.append(joined((numbered if found is None else numbered.distinct().localCheckpoint()).toDF(*names), count))
    return reduce(in_both, parts)


def _collected(rows: DataFrame) -> tuple[DataFrame, pa.Table | None, int]:
    """Returns the rows, the same in Arrow unless they are too many, and their number. Many are made distinct first.

    Of a column that cannot be listed, Arrow has only the nulls.
    """
    types: Sequence[tuple[str, str]] = rows.dtypes
    read = [name if family_of(type_) else f"if({name} IS NULL, NULL, 1) AS {name}" for name, type_ in types]
    lengths = [f"coalesce(sum(octet_length({name})), 0)" for name, type_ in types if type_ == "string"]
    limit = _MAX_UNMEASURED_TEXTS if lengths else MAX_PROBING_KEYS
    if len(found := rows.selectExpr(*read).limit(limit + 1).toArrow()) <= limit:
        return rows, found, len(found)
    rows = rows.distinct().localCheckpoint()
    count, *sizes = rows.selectExpr("count(*)", *lengths).collect()[0]
    if count > MAX_PROBING_KEYS or sum(sizes) > _MAX_BYTES_OF_TEXT:
        return rows, None, count
    return rows, rows.selectExpr(*read).toArrow(), count


def _frame(rows: DataFrame, name: str) -> Callable[[], DataFrame]:
    return cache(lambda: rows.select(name).where(col(name).isNotNull()).distinct().localCheckpoint())
