"""Updates a small keyed table by writing all of it again, so that it needs no delete file."""

from typing import NamedTuple

import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import SIGN
from lakehouse.spark.columns import as_json
from lakehouse.spark.fetching import Fetched, fetch
from lakehouse.spark.keys.sets import HAS_KEY, KeySet


class Rewrite(NamedTuple):
    rows: Fetched
    changes_rows: bool


def rewritten(stored: DataFrame, wanted: DataFrame, keys: KeySet | None, max_rows: int) -> Rewrite | None:
    """The `stored` rows, with `wanted` in place of those that have these `keys`, or of all. None if they are many."""
    flagged = keys.flag(stored) if keys else stored.withColumn(HAS_KEY, F.lit(True))
    # The sign is 1 for a row that is added, -1 for one that is removed, and 0 for one that stays.
    old = flagged.selectExpr(f"struct(* EXCEPT ({HAS_KEY})) AS row", f"-int({HAS_KEY}) AS {SIGN}")
    both = old.union(wanted.selectExpr("struct(*) AS row", f"1 AS {SIGN}"))
    if (found := fetch(both.withColumn("digest", F.xxhash64(as_json("row"))), max_rows)) is None:
        return None
    signs = found.rows[SIGN]
    came, went = (found.rows["digest"].filter(pc.equal(signs, sign)).sort() for sign in (1, -1))
    return Rewrite(found.where(pc.greater_equal(signs, 0)).fields_of("row"), not came.equals(went))
