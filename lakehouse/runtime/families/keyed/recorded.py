"""What the record of a table that folds a log says of that log: its closings, and how its changes were ordered.

Retention deletes the changes that tell of closings, and an ordinary batch should not have to search for them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lakehouse.column_names import DEBEZIUM
from lakehouse.execution.context import Context
from lakehouse.kinds.logged import Logged
from lakehouse.operators.folds.closings import Closing, Tally, is_closing
from lakehouse.operators.folds.log import closings_in
from lakehouse.planning.progress import Position, Progress
from lakehouse.runtime.changes import signed
from lakehouse.runtime.families.keyed.inputs import Pins, rows_at
from lakehouse.runtime.families.reads import Reads
from lakehouse.storage.history.feed import Feed


def closings(progress: Progress) -> Sequence[Closing]:
    return [Closing(int(position), *rest) for position, *rest in progress.cursor.get("closings", ())]


def tally(progress: Progress) -> Tally:
    return Tally(*progress.cursor.get("tally", ()))


def has_other_order(table: Logged, progress: Progress) -> bool:
    """Whether the rows were folded by another key or order."""
    return bool(progress.cursor.get("order", _order_of(table)) != _order_of(table))


def has_read(reads: Reads[Logged], pin: Position) -> bool:
    """Whether the table's rows come from this log, and not from an earlier one."""
    return reads.state.progress.position_of(pin.uuid) is not None


def may_have_new_closing(context: Context, reads: Reads[Logged], feeds: Mapping[str, Feed]) -> bool:
    table, log = reads.table, reads.upstream[reads.table.log.name]
    if _is_source(table):
        return Tally.of(log.progress.cursor) != tally(reads.state.progress)
    if not (table.root.captured and log.name in feeds):
        return False
    rows = signed(context.spark, log, feeds[log.name])
    return DEBEZIUM in rows.columns and not rows.where(is_closing()).isEmpty()


def with_log(context: Context, reads: Reads[Logged], record: Progress) -> Progress:
    """Brings a record that is about to be written up to its inputs."""
    found = [[str(position), *rest] for position, *rest in closings_at(context, reads, record.inputs)]
    cursor = {"order": _order_of(reads.table), "tally": list(_tally_at(reads, record.inputs)), "closings": found}
    return replace(record, cursor=cursor)


def closings_at(context: Context, reads: Reads[Logged], pins: Pins) -> Sequence[Closing]:
    """The closings of the log at `pins`, which are the recorded ones or its head."""
    table, progress, counted = reads.table, reads.state.progress, _tally_at(reads, pins)
    if _is_source(table) and not counted.closings:
        return []
    is_counted = _is_source(table) and counted == tally(progress)
    if has_read(reads, pins[table.log.name]) and (is_counted or progress.inputs == pins):
        return closings(progress)
    return search(context, reads, pins, counted)


def search(context: Context, reads: Reads[Logged], pins: Pins, counted: Tally) -> Sequence[Closing]:
    """Reads the closings from the log's rows. The record gives those that the log may have lost."""
    table, pin = reads.table, pins[reads.table.log.name]
    known = closings(reads.state.progress) if has_read(reads, pin) else ()
    rows = rows_at(context, reads, table.log, pin.snapshot)
    return closings_in(table.root, rows, known, has_several_tables=counted.has_several_tables)


def _is_source(table: Logged) -> bool:
    """Whether its log is the source itself, whose record counts its closings."""
    return bool(table.root.captured and table.root.captured.is_the_log)


def _tally_at(reads: Reads[Logged], pins: Pins) -> Tally:
    log, progress = reads.upstream[reads.table.log.name], reads.state.progress
    return Tally.of(log.progress.cursor) if pins[log.name].snapshot == log.head_id else tally(progress)


def _order_of(table: Logged) -> list[list[str]]:
    return [sorted(table.key), list(table.root.order_by)]
