"""Updates a small keyed table by writing all of it again, which takes Spark a third of the time of a `MERGE`."""

from pyspark.sql import Column, DataFrame, Observation
from pyspark.sql import functions as F

from lakehouse.spark.columns import SIGN, as_json, union
from lakehouse.spark.comparing.difference import with_sign
from lakehouse.spark.evaluation import built_once, observed
from lakehouse.spark.keys.sets import HAS_KEY, KeySet


class Rewrite:
    """Its `rows` are the `stored` rows, with `wanted` replacing those that have these `keys` (all, if that is None)."""

    def __init__(self, stored: DataFrame, wanted: DataFrame, keys: KeySet | None) -> None:
        self._observation = Observation()
        flagged = keys.flag(stored) if keys else stored.withColumn(HAS_KEY, F.lit(True))
        # The sign is 1 for a row that is added, -1 for one that is removed, and 0 for one that stays.
        old = flagged.selectExpr(f"* EXCEPT ({HAS_KEY})", f"-int({HAS_KEY}) AS {SIGN}")
        both = union([old, with_sign(wanted, 1)])
        self.rows = both.observe(self._observation, _balance(*wanted.columns)).where(f"{SIGN} >= 0").drop(SIGN)

    @property
    def changes_rows(self) -> bool:
        """Whether the added and the removed rows differ, by their digests. Ask only after writing `rows`."""
        return bool(observed(self._observation).get("balance") != 0)


@built_once
def _balance(*columns: str) -> Column:
    return F.sum(F.xxhash64(as_json(*columns)).cast("decimal(20,0)") * F.col(SIGN)).alias("balance")
