"""The rows by which two frames differ, counting copies."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import AtomicType, DoubleType, FloatType, StructField

from lakehouse.column_names import SIGN, quote
from lakehouse.spark.columns import as_json, col, union
from lakehouse.spark.comparing.sameness import identity, is_kept_by_grouping, without_collations
from lakehouse.spark.types import sortable

HASH_SUMS = [f"sum({SIGN})", f"sum({SIGN} * (hash >> 32))", f"sum({SIGN} * (hash << 32 >> 32))"]
"""These are all zero if the same rows came and went, given the column `hash`."""

_SAMPLES = 5


def netted(rows: DataFrame) -> DataFrame:
    """Sums the signs of equal rows, and leaves out those that come to nothing."""
    fields = [field for field in rows.schema if field.name != SIGN]
    kept = [field.name for field in fields if is_kept_by_grouping(field)]
    others = [field for field in fields if field.name not in kept]
    keys = (key.alias(f"_same{index}") for index, key in enumerate(key for f in others for key in identity(f)))
    firsts = (F.first(col(field.name)).alias(field.name) for field in others)
    summed = rows.groupBy(*map(col, kept), *keys).agg(F.sum(SIGN).alias(SIGN), *firsts)
    values = (col(field.name) for field in fields)
    return summed.where(F.col(SIGN) != 0).select(*values, SIGN)


def copies(net: DataFrame) -> DataFrame:
    """Gives each row as often as its sign says, with a sign of 1 or -1."""
    return net.withColumn(SIGN, F.expr(f"explode(array_repeat(int(sign({SIGN})), int(abs({SIGN}))))"))


def with_sign(rows: DataFrame, sign: int) -> DataFrame:
    return rows.selectExpr("*", f"{sign} AS {SIGN}")


def count_if_same(stored: DataFrame, expected: DataFrame) -> int | None:
    """The number of stored rows, if the sides' hashes add up alike. Unlike `difference`, it needs no shuffle."""
    both = _signed(stored, expected)
    hashes = both.select(SIGN, hashed([field for field in both.schema if field.name != SIGN]).alias("hash"))
    count, *differences = hashes.selectExpr(f"count_if({SIGN} > 0)", *HASH_SUMS).collect()[0]
    return None if any(differences) else int(count)


def hashed(fields: Sequence[StructField]) -> Column:
    # Spark's hash passes over nulls, and does not tell where a list ends.
    values = [col(f.name) if isinstance(f.dataType, AtomicType) else as_json(f.name) for f in fields]
    return F.xxhash64(F.lit(0), *values, *(col(field.name).isNull() for field in fields))


def _signed(stored: DataFrame, expected: DataFrame) -> DataFrame:
    return union([with_sign(without_collations(stored), 1), with_sign(without_collations(expected), -1)])


def difference(stored: DataFrame, expected: DataFrame) -> DataFrame:
    """Returns each differing row with a `SIGN`, which is how many more copies of it are stored than expected.

    A sum of floats depends on the order of its terms, so floats that differ only by rounding count as equal.
    """
    differing = netted(_signed(stored, expected))
    fields = [field for field in differing.schema if field.name != SIGN]
    differing = differing.select(*(sortable(field).alias(field.name) for field in fields), SIGN)
    floats = [field.name for field in fields if isinstance(field.dataType, FloatType | DoubleType)]
    if not floats:
        return differing
    values = F.array_repeat(F.array(*(col(name).cast("double") for name in floats)), F.abs(SIGN).cast("int"))

    def side(is_on_it: Column) -> Column:
        return F.flatten(F.array_sort(F.flatten(F.collect_list(F.when(is_on_it, values)))))

    ours, theirs = side(F.col(SIGN) > 0), side(F.col(SIGN) < 0)
    agree = (F.size(ours) == F.size(theirs)) & F.forall(F.zip_with(ours, theirs, _close), lambda close: close)
    groups = differing.groupBy(*(col(field.name) for field in fields if field.name not in floats))
    rows = F.collect_list(F.struct(*map(col, differing.columns)))
    return groups.agg(agree.alias("_agree"), rows.alias("_rows")).where("NOT _agree").select(F.inline("_rows"))


def are_distinct(rows: DataFrame, name: str) -> bool:
    """Whether no number occurs twice in a column. Bitmaps spare it from shuffling those that lie close together."""
    number = quote(name)
    repeated = f"count({number}) - bitmap_count(bitmap_construct_agg(bitmap_bit_position({number}))) AS repeated"
    return rows.groupBy(F.bitmap_bucket_number(col(name))).agg(F.expr(repeated)).where("repeated > 0").isEmpty()


def samples(differing: DataFrame) -> list[str]:
    label = F.when(F.col(SIGN) > 0, "unexpected ").otherwise("missing    ")
    lines = differing.limit(_SAMPLES).select(F.concat(label, as_json(*differing.drop(SIGN).columns)))
    return [row[0] for row in lines.collect()]


def _close(a: Column, b: Column) -> Column:
    scale = F.least(F.greatest(F.abs(a), F.lit(1.0)), F.greatest(F.abs(b), F.lit(1.0)))
    return a.eqNullSafe(b) | (F.abs(a - b) < 1e-9 * scale).eqNullSafe(True)
