"""The regular times at which an `lh.trailing` without a first table has its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.declaring.options import micros
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.reach import Tumbling
from lakehouse.planning.times import TICK, shift, to_micros
from lakehouse.spark.sliding import TIME


@dataclass(frozen=True)
class Grid:
    length: timedelta
    lifetime: timedelta | None
    """For how long after an event its key has rows. None for ever."""

    def spanning(self, ranges: Ranges) -> Ranges:
        """Narrows each range to its first and its last step."""
        steps = Tumbling(after=self.length)
        return ranges.map(lambda r: (steps.first_whole(r.start), shift(steps.start_of(shift(r.end, -TICK)), TICK)))

    def of_keys(self, seen: DataFrame, keys: Sequence[str], ranges: Ranges, last: DataFrame | None) -> DataFrame:
        """Lists the steps in `ranges` at which each key has a row, given each `TIME` at which it was seen.

        Without a `lifetime`, only a key's first time is given. With `last`, the steps end just after that one time.
        """
        bounds = [F.array(F.lit(to_micros(start)), F.lit(to_micros(end) - 1)) for start, end in ranges]
        ends = [F.col("_bounds")[1]]
        if self.lifetime:
            again = F.lead(TIME).over(Window.partitionBy(*keys).orderBy(TIME))
            seen = seen.withColumn("_until", F.least(F.col(TIME) + micros(self.lifetime), again))
            ends.append(F.col("_until"))
        if last is not None:
            seen = seen.crossJoin(last.toDF("_last"))
            ends.append(self._after(F.col("_last")))
        first = F.greatest(self._after(F.col(TIME)), self._after(F.col("_bounds")[0] - 1))
        end = F.least(*ends) if len(ends) > 1 else ends[0]
        seen = seen.withColumn("_bounds", F.explode(F.array(*bounds).cast("array<array<bigint>>")))
        steps = F.when(first <= end, F.sequence(first, end, F.lit(micros(self.length))))
        return seen.select(*keys, F.explode(steps).alias(TIME))

    def _after(self, time: Column) -> Column:
        return time - F.pmod(time, F.lit(micros(self.length))) + micros(self.length)
