"""Stages an output's rows for their table, and the rejected ones for its quarantine."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.screening import REJECTED, Screened
from lakehouse.declaring.table import Output
from lakehouse.logs import log
from lakehouse.spark.columns import union
from lakehouse.spark.evaluation import SMALL_BYTES, coalesced
from lakehouse.spark.fetching import Fetched, fetch, in_spark
from lakehouse.spark.tables import Writers
from lakehouse.storage.sides import QUARANTINE
from lakehouse.writing.batch import Batch


@dataclass(frozen=True)
class Appending:
    batch: Batch
    size: int
    """The bytes of input that the rows are computed from."""

    large_by: Writers = Writers.BY_PARTITION
    new_bytes: int | None = None
    """The part of `size` that is new, if only that gives rows."""

    refused: Mapping[str, str] = field(default_factory=dict)
    """The reason for each origin that was unreadable."""

    kept: DataFrame | None = None
    """What a retry leaves in the quarantine."""

    def write(self, output: Output) -> None:
        batch = self.batch
        batch.conform(output.schema)
        batch.counts = {REJECTED: 0} if batch.table.has_quarantine else {}
        is_tiny = (self.size if self.new_bytes is None else self.new_bytes) < batch.context.limits.tiny_bytes
        if is_tiny and self._write_fetched(output):
            return
        self._write_with_spark(output)
        if output.screened and not output.screened.has_agreed(batch.counts):
            log.info("%s screens its batch again in one query, since two gave other rows.", batch.table.name)
            batch.discard()
            self._write_with_spark(replace(output, given=output.screened.checkpointed()))

    def upsert(self, output: Output, merge: Callable[[DataFrame], None]) -> None:
        """Has `merge` stage the accepted rows."""
        assert output.screened is not None
        self.batch.conform(output.schema)
        screened = output.screened.settled()
        merge(screened.accepted)
        self._quarantine(screened, screened.counts, lambda: screened.rejected)

    def _write_fetched(self, output: Output) -> bool:
        """One query brings the run all the rows and counts. Returns False if they are too many for that."""
        max_rows = self.batch.context.limits.fetched_rows
        if output.screened is None:
            if rows := fetch(coalesced(output.rows, self.size), max_rows):
                self.batch.append(rows, Writers.ONE)
            return rows is not None
        if output.finish or (both := output.screened.fetched(max_rows, self.size)) is None:
            return False
        self._quarantine(output.screened, both.counts, lambda: both.rejected)
        self.batch.append(both.accepted, Writers.ONE)
        return True

    def _write_with_spark(self, output: Output) -> None:
        self.batch.append(output.rows, Writers.ONE if self.size < SMALL_BYTES else self.large_by)
        if screened := output.screened:
            self._quarantine(screened, screened.counts, lambda: screened.rejected)

    def _quarantine(
        self, screened: Screened, counts: Mapping[str, int], rejected: Callable[[], DataFrame | Fetched]
    ) -> None:
        batch, session = self.batch, self.batch.context.spark.session
        batch.counts = counts
        screened.require_no_failure(counts)
        parts = [rejected()] if counts[REJECTED] else []
        if self.refused:
            reasons = F.explode(F.from_json(F.lit(json.dumps(self.refused)), "map<string,string>"))
            parts.append(session.range(1).select(reasons.alias("origin", "reason")))
        writers = Writers.ONE if self.size < SMALL_BYTES else Writers.BY_PARTITION
        if parts:
            rows = parts[0] if len(parts) == 1 else union(in_spark(session, part) for part in parts)
            batch.write_side(QUARANTINE, rows, counts[REJECTED] + len(self.refused), self.kept, writers)
        elif self.kept is not None:
            batch.replace_side(QUARANTINE, self.kept, writers)
