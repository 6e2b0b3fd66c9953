"""A union by name passes each input's new rows on."""

from collections import defaultdict
from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from lakehouse.column_names import ADDED_COLUMNS
from lakehouse.declaring.code.user_code import require_fitting
from lakehouse.declaring.table import Output
from lakehouse.operators.appends import Appends, on_append
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.plans.union import UnionByName
from lakehouse.spark.columns import union


@rows_of.register
def _rows(node: UnionByName, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    return _united({name: rows.of(scan, is_new) for name, scan in node.scans.items()})


@on_append.register
def _appended(node: UnionByName, appends: Appends) -> Output:
    # With the stored columns among them, the new rows get the types that all inputs together have given.
    nulls = (F.lit(None).cast(field.dataType).alias(field.name) for field in appends.schema)
    return Output(_united({"its stored rows": appends.rows.session.range(0).select(*nulls).limit(0), **appends.added}))


def _united(frames: Mapping[str, DataFrame]) -> DataFrame:
    own = {name: rows.drop(*ADDED_COLUMNS) for name, rows in frames.items()}
    by_name: defaultdict[str, list[tuple[str, StructField]]] = defaultdict(list)
    for table, rows in own.items():
        for field in rows.schema:
            by_name[field.name.lower()].append((table, field))
    for fields in by_name.values():
        require_fitting(fields)
    return union(own.values())
