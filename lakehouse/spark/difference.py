"""The rows by which two frames differ, counting copies."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType

from lakehouse.spark.columns import as_json, col, union
from lakehouse.spark.types import sortable

SURPLUS = "_surplus"
_SAMPLES = 5


def difference(stored: DataFrame, expected: DataFrame) -> DataFrame:
    """Returns each differing row with `_surplus`, which is how many more copies of it are stored than expected.

    A sum of floats depends on the order of its terms, so floats that differ only by rounding count as equal.
    """
    both = union([stored.withColumn(SURPLUS, F.lit(1)), expected.withColumn(SURPLUS, F.lit(-1))])
    fields = [field for field in both.schema if field.name != SURPLUS]
    differing = both.groupBy(*(sortable(f).alias(f.name) for f in fields)).agg(F.sum(SURPLUS).alias(SURPLUS))
    differing = differing.where(F.col(SURPLUS) != 0)

    floats = [field.name for field in fields if isinstance(field.dataType, FloatType | DoubleType)]
    if not floats:
        return differing
    values = F.array_repeat(F.array(*(col(name).cast("double") for name in floats)), F.abs(SURPLUS).cast("int"))

    def side(is_on_it: Column) -> Column:
        return F.flatten(F.array_sort(F.flatten(F.collect_list(F.when(is_on_it, values)))))

    ours, theirs = side(F.col(SURPLUS) > 0), side(F.col(SURPLUS) < 0)
    agree = (F.size(ours) == F.size(theirs)) & F.forall(F.zip_with(ours, theirs, _close), lambda close: close)
    groups = differing.groupBy(*(col(field.name) for field in fields if field.name not in floats))
    rows = F.collect_list(F.struct(*map(col, differing.columns)))
    return groups.agg(agree.alias("_agree"), rows.alias("_rows")).where("NOT _agree").select(F.inline("_rows"))


def samples(differing: DataFrame) -> list[str]:
    label = F.when(F.col(SURPLUS) > 0, "unexpected ").otherwise("missing    ")
    lines = differing.limit(_SAMPLES).select(F.concat(label, as_json(*differing.drop(SURPLUS).columns)))
    return [row[0] for row in lines.collect()]


def _close(a: Column, b: Column) -> Column:
    scale = F.least(F.greatest(F.abs(a), F.lit(1.0)), F.greatest(F.abs(b), F.lit(1.0)))
    return a.eqNullSafe(b) | (F.abs(a - b) < 1e-9 * scale).eqNullSafe(True)
