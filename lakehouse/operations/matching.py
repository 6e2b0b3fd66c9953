"""Finds what meets the condition of an `erase`: among rows, in a quarantine, and in files that no snapshot lists."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import DEBEZIUM, RECORD
from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.readers.changes.old_values import old_row_matches
from lakehouse.runtime.families import frames
from lakehouse.spark.columns import within
from lakehouse.spark.condition import Condition
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake.orphans import IsClean
from lakehouse.storage.sides import LEDGER, QUARANTINE, load_side, side_name

_ROWS_A_READ = 200_000
_TYPE_ERRORS = ("DATATYPE_MISMATCH", "CAST_", "INVALID_EXTRACT", "FIELD_NOT_FOUND")


class Matcher:
    def __init__(self, context: Context, condition: Condition) -> None:
        self._context, self._condition = context, condition

    def rows(self, state: TableState, ranges: Ranges) -> DataFrame:
        rows = self._context.spark.at(state.iceberg, state.head_id)
        return rows if ranges == ALL_TIME else frames.cut(rows, state, ranges)

    def count(self, table: Table, state: TableState, rows: DataFrame, quarantined: Ranges) -> int | None:
        """Among `rows`, and these times of the quarantine. None if the condition does not fit the table's columns."""
        if not self._condition.fits(rows):
            return None
        try:
            return rows.where(self._condition.holds).count() + self.count_quarantined(table, state, quarantined)
        except PySparkException as error:
            if not (error.getCondition() or "").startswith(_TYPE_ERRORS):
                raise
            return None

    def count_quarantined(self, table: Table, state: TableState, ranges: Ranges) -> int:
        if not (ranges and QUARANTINE in state.progress.sides):
            return 0
        side = load_side(self._context.store, state, QUARANTINE)
        return self.judged(table, self.rows(side, ALL_TIME), ranges).where("_erased").count() if side.rows else 0

    def judged(self, table: Table, quarantine: DataFrame, ranges: Ranges) -> DataFrame:
        """Adds `_erased`: whether a record matches, by its columns if they can be read and else by its text."""
        condition = self._condition
        by_text = F.when(F.col("record").isNull(), False).otherwise(condition.may_hold_in(F.col("record")))
        if isinstance(table, Ingested):
            rows = table.read_again(quarantine, block=0)
        else:
            columns = self.rows(self._context.store.reload(table.name), NOTHING).schema
            as_row = F.inline(F.array(F.from_json("record", columns)))
            rows = quarantine.select(F.col("record").alias(RECORD), as_row)
        told = rows.where(condition.can_be_told & F.is_valid_utf8(RECORD)).groupBy(
            F.make_valid_utf8(RECORD).alias("_text")
        )
        verdicts = told.agg(F.bool_or(condition.holds | old_row_matches(rows, condition)).alias("_told"))
        joined = quarantine.join(verdicts, F.col("record") == F.col("_text"), "left")
        is_in_range = F.lit(True) if ranges == ALL_TIME else within("event_time", ranges)
        return joined.withColumn("_erased", F.coalesce(F.col("_told"), by_text) & is_in_range).drop("_text", "_told")

    def judges_of_orphans(self, table: Table) -> Mapping[str, IsClean]:
        """Nothing could bring a source's rows back, so it loses only the files that hold what is erased."""
        session, condition = self._context.spark.session, self._condition

        def parts(file: pq.ParquetFile, columns: list[str] | None = None) -> Iterator[DataFrame]:
            return (session.createDataFrame(pa.table(part)) for part in file.iter_batches(_ROWS_A_READ, None, columns))

        def lacks_rows(file: pq.ParquetFile) -> bool:
            used = [name for name in file.schema_arrow.names if name.lower() in {*condition.columns, DEBEZIUM}]
            return all(
                part.where(condition.holds | old_row_matches(part, condition)).isEmpty() for part in parts(file, used)
            )

        def lacks_records(file: pq.ParquetFile) -> bool:
            return all(self.judged(table, part, ALL_TIME).where("_erased").isEmpty() for part in parts(file))

        sides = {side_name(table.name, QUARANTINE): lacks_records, side_name(table.name, LEDGER): lambda _: True}
        return {table.name: lacks_rows, **sides} if is_source(table) else {}


def is_source(table: Table) -> bool:
    """Whether its rows stay erased, since no rebuild and no other engine brings them back."""
    return table.is_ours and not table.is_computed
