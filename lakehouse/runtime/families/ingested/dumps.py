"""Makes a mirror equal to one dump, in one commit."""

from dataclasses import dataclass, replace

from pyiceberg.table import Table
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.column_names import REASON, SOURCE_FILE
from lakehouse.declaring.code.fingerprints import digest
from lakehouse.declaring.code.user_code import require_key
from lakehouse.declaring.screening import REJECTED, ROWS, Screened
from lakehouse.declaring.table import KeyedRows
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.kinds.mirror import Mirror
from lakehouse.operators.dumps import differing_keys, has_any, is_recognizable, missing, repeated_key, resembling
from lakehouse.planning.progress import DATED, Progress
from lakehouse.planning.times import to_micros
from lakehouse.readers.files.dumps import Dump
from lakehouse.readers.reader import Span
from lakehouse.runtime.families.ingested.ingest import intake_of, require_unchanged, source_state, with_fallbacks
from lakehouse.spark.columns import union
from lakehouse.spark.evaluation import SMALL_BYTES, coalesced, kept_on_disk
from lakehouse.spark.keys.sets import KeySet
from lakehouse.spark.tables import Writers
from lakehouse.storage.history.state import TableState
from lakehouse.storage.sides import QUARANTINE
from lakehouse.writing.batch import Batch, Commit
from lakehouse.writing.merge import Merge

# A mirror's cursor has the name and the digest of its dump, and how many missing rows it has kept for want of a key.
NAME, DIGEST, KEPT = "dump", "digest", "kept"

# A small table may lose this many rows, whatever their share.
_FEW_LOST = 3
# Without a key, each missing row is compared with each bad one.
_MAX_COMPARED = 1000


def digest_of(table: Mirror, dump: Dump) -> str:
    """Changes if the dump must be read again."""
    return digest((table.fingerprint, table.version, [tuple(file) for file in dump.files]), 16)


def stopped(table: Mirror, why: str) -> LakehouseError:
    return LakehouseError(f"{table.name} keeps its rows as they are. {why}")


def screened_rows(context: Context, table: Mirror, state: TableState, span: Span) -> Screened:
    rows, refused = span.read(context.spark.session, table.request)
    for name, reason in refused.items():
        raise stopped(table, f"{name} cannot be read: {reason}. Replace or remove it.")
    screened = table.ingest(rows, intake_of(context, state)).screened
    assert screened is not None
    return screened


@dataclass(frozen=True)
class Applying:
    context: Context
    table: Mirror
    state: TableState
    dump: Dump
    is_trusted: bool = False
    """Whether the user has said that the rows which it lacks are to go."""

    def run(self) -> Commit:
        span = self.dump.span(source_state(self.context, self.table, None, None))
        return with_fallbacks(self.context, self.table, span, self._apply)

    def _apply(self, span: Span) -> Commit:
        context, table, state, dump = self.context, self.table, self.state, self.dump
        if span.count < len(dump.files):
            raise stopped(table, f"The files of {dump.shown} have over 32 different headers or schemas.")
        with Batch(context, table, state) as batch:
            screened = screened_rows(context, table, state, span)
            require_key(screened.schema, table.key, "key", table.name)
            layout = batch.conform(table.output_schema(context.spark.session)).iceberg
            screened, keys = self._compared(screened, layout, span.size)
            screened.require_no_failure(screened.counts)
            self._require_enough(screened)
            merge, kept = Merge(batch, keys, span.size), 0
            if keys is None or keys.count:
                rows = context.spark.conformed(screened.accepted, layout, beside=[SOURCE_FILE])
                rows = coalesced(kept_on_disk(keys.select(rows)) if keys else rows, span.size)
                self._require_distinct(rows)
                wanted = rows.drop(SOURCE_FILE)
                if screened.counts[REJECTED] and state.rows and not self.is_trusted:
                    spared, kept = self._spared(missing(merge.held(), wanted, table.key), screened, layout)
                    wanted = union([wanted, spared])
                merge.write(KeyedRows(wanted))
            self._quarantine(batch, screened)
            require_unchanged(span)
            return batch.publish(self._record(kept), merge.replaced)

    def _record(self, kept: int) -> Progress:
        table, dump = self.table, self.dump
        cursor = {NAME: dump.name, DIGEST: digest_of(table, dump), KEPT: kept}
        cursor |= {DATED: to_micros(dump.date)} if dump.date else {}
        record = replace(self.state.progress.next("advance"), version=table.version, logic=table.fingerprint)
        return replace(record, cursor=cursor, arrived=self.context.clock())

    def _compared(self, screened: Screened, layout: Table, size: int) -> tuple[Screened, KeySet | None]:
        """Returns the dump with its rows counted, and the keys that may differ, or None for all."""
        spark = self.context.spark
        if size + self.state.size < self.context.limits.tiny_bytes:
            return screened.settled(), None
        # Parquet is quicker to read again than Spark's own copy is.
        screened = screened if self.dump.is_parquet else screened.on_disk()
        stored, dumped = spark.at(layout, self.state.head_id), spark.conformed(screened.accepted, layout)
        keys = differing_keys(stored, dumped, self.table.key)
        is_same_code = self.state.progress.logic == self.table.fingerprint  # Or else its key may be another.
        return screened.counted(), keys if is_same_code else None

    def _require_distinct(self, rows: DataFrame) -> None:
        """It is enough to look among the keys that differ, since no stored key occurs twice."""
        if self.table.key and (repeated := repeated_key(rows, self.table.key)):
            raise stopped(self.table, f"{repeated} Remove the copies, or name more columns in key=.")

    def _require_enough(self, screened: Screened) -> None:
        table, before, bad = self.table, self.state.rows, screened.counts[REJECTED]
        left = screened.counts[ROWS] - bad
        is_too_small = before - left > max(_FEW_LOST, table.max_loss * before) if left else before or bad
        if self.is_trusted or table.max_loss == 1 or not is_too_small:
            return
        faults = ""
        for origin, reason in screened.rejected.select("origin", "reason").take(1) if bad else ():
            faults = f" and {bad:,} bad ones, as in {origin}, where {reason}"
        raise stopped(
            table,
            f"It has {before:,}, and {self.dump.shown} has {left:,}{faults}. Mend or remove that. If it is right, "
            f"raise max_loss= or run: lakehouse backfill {table.name} --all",
        )

    def _spared(self, gone: DataFrame, screened: Screened, layout: Table) -> tuple[DataFrame, int]:
        """The rows that may be among the bad ones, and their number if that is all of them for want of a key."""
        table, bad = self.table, screened.failing
        is_told = is_recognizable(table.request.schema.names, table.key, table.expectations)
        untold = bad.where(~(is_told & has_any(layout.schema().column_names)))
        is_too_many = not table.key and screened.counts[REJECTED] > _MAX_COMPARED
        if not (is_too_many or untold.take(1)):
            spared = resembling(gone, self.context.spark.conformed(bad, layout), table.key)
            if table.key or spared.count() <= screened.counts[REJECTED]:
                return spared, 0
        if (count := gone.count()) and not table.key:  # An edited row would be there both as it was and as it is.
            origin, reason = (untold.select(SOURCE_FILE, REASON).take(1) or bad.select(SOURCE_FILE, REASON).take(1))[0]
            raise stopped(
                table,
                f"{origin} has a bad row ({reason}), and without key= it cannot tell which one that was. "
                f"Mend it, or to go on without it run: lakehouse backfill {table.name} --all",
            )
        return gone, count

    def _quarantine(self, batch: Batch, screened: Screened) -> None:
        """The bad rows of this dump replace those from when it was last read, and those of a later one that is gone."""
        side, kept, batch.counts = batch.side(QUARANTINE), None, screened.counts
        if side and side.rows and not self.dump.follows(applied := self.state.progress.cursor.get(NAME, "")):
            is_other = ~F.substring_index("origin", "/", 1).isin(self.dump.name, applied)
            kept = batch.quarantine.where(is_other & F.lit(self.table.is_newest))
        writers = Writers.ONE if sum(file.size for file in self.dump.files) < SMALL_BYTES else Writers.AS_COMPUTED
        if count := screened.counts[REJECTED]:
            batch.write_side(QUARANTINE, screened.rejected, count, kept, writers)
        elif kept is not None:
            batch.replace_side(QUARANTINE, kept, writers)
