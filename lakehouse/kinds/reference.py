"""`lh.reference`: a small table of facts by key, from files or Kafka, upserted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.declaring.ingested import Ingested, Intake, Parse, reading, require_declared
from lakehouse.declaring.options import Options, common, declaring, names
from lakehouse.declaring.screening import Expect, Screened
from lakehouse.declaring.table import Output, Table
from lakehouse.declaring.user_code import require_columns, require_key
from lakehouse.readers.reader import Reader
from lakehouse.spark.columns import SEQUENCE, col, union


def reference(
    name: str,
    reader: Reader,
    *,
    schema: str | StructType,
    key: str | Sequence[str],
    parse: Parse | None = None,
    expect: Expect | None = None,
    **options: Unpack[Options],
) -> Table:
    """A table with one row for each `key`: the last one ingested. Use it in `lookups=`.

    It has no event time, and is written whole for each batch. A row with a null key goes to quarantine.
    """
    with declaring(name):
        fields = common(name, "reference", options, None) | reading(reader, schema, parse, expect)
        key = names(key, "key", required=True)
        if parse is None:
            require_declared(schema, key, "key")
        return Reference(**fields, event_time=None, key=key)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Reference(Ingested):
    key: Sequence[str]

    retries_in_place = True  # a retried row must not displace one that landed after it

    def _check_parsed(self, schema: StructType, where: str) -> None:
        require_columns(schema, self.key, "key", where)

    def _faults(self, intake: Intake) -> list[Column]:
        return [F.when(col(name).isNull(), f"{name} is null") for name in self.key]

    def _output(self, screened: Screened, intake: Intake) -> Output:
        def latest(accepted: DataFrame) -> DataFrame:
            require_key(accepted.schema, self.key, "key", self.name)
            rows = accepted if intake.stored is None else union([accepted, intake.stored()])
            newest_first = Window.partitionBy(*map(col, self.key)).orderBy(F.col(SEQUENCE).desc())
            return rows.withColumn("_rank", F.row_number().over(newest_first)).where("_rank = 1").drop("_rank")

        return Output(screened, latest, replaces=True)
