"""Gives a table the files, the columns and the record of its finished successor, in one commit."""

from collections.abc import Mapping
from dataclasses import replace

from pyiceberg.schema import Schema

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.planning.inputs import extent
from lakehouse.planning.progress import MAX_PENDING_RANGES, Progress
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.spark.tables import Writers
from lakehouse.storage.catalogs.store import event_time_properties
from lakehouse.storage.commits.schemas import are_alike, unsort_unless_in
from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.history.state import EVENT_TIME_PROPERTY, TableState
from lakehouse.storage.sides import MEMORY, QUARANTINE, create_side, settle, side_name
from lakehouse.storage.successors import files_for
from lakehouse.writing.batch import Batch, Commit
from lakehouse.writing.merge import hours_in


def swap(context: Context, table: Table, live: TableState, successor: TableState, columns: Schema) -> Commit:
    """The quarantine and the memory are copied. Summaries are made again when they are needed."""
    sides = {name: side for name, side in settle(context.store, successor).items() if name in (QUARANTINE, MEMORY)}
    schema = None if are_alike(columns, live.iceberg.schema()) else columns
    unsort_unless_in(context.store, live, columns)
    live = _with_sides(context, table, live, sides) if sides else live
    with Batch(context, table, live) as batch:
        for name in live.progress.sides:
            if (side := sides.get(name)) and (side.rows or name == MEMORY):  # An empty memory has columns to pass on.
                batch.replace_side(name, context.spark.at(side.iceberg, side.head_id), Writers.BY_PARTITION)
            else:
                batch.replace_in_side(name, ALL_TIME)
        edit = Edit(
            list(files_for(live, successor)),
            schema=schema,
            properties=event_time_properties(table.event_time) if table.event_time else {EVENT_TIME_PROPERTY: ""},
        )
        commit = batch.publish_instead(_record(context, table, live, successor), edit)
    return replace(commit, written=successor.rows)


def _with_sides(context: Context, table: Table, live: TableState, sides: Mapping[str, TableState]) -> TableState:
    """The memory is about to get other columns. So the record gives up its shape, and the old code cannot go on."""
    for name, side in sides.items():
        create_side(
            context.store, side_name(table.name, name), side.iceberg.schema(), side.event_time, side.timeline.grain
        )
    record = replace(
        live.progress.next("request"), shape="", sides=dict.fromkeys(sides, "") | dict(live.progress.sides)
    )
    return Batch(context, table, live).publish(record).state


def _record(context: Context, table: Table, live: TableState, successor: TableState) -> Progress:
    record = replace(successor.progress.next("rebuild"), sides=live.progress.sides, summarized="")
    if table.grain:
        changed = table.grain.cover(extent([*live.files(ALL_TIME), *successor.files(ALL_TIME)]))
        return replace(record, changed=changed.at_most(MAX_PENDING_RANGES))
    # Those who read it by time must learn where the old rows were.
    spans = record.spans | live.progress.spans
    if live.event_time and live.changed_by_others:
        spans |= hours_in(context.spark.at(live.iceberg, live.head_id), live.event_time)
    return replace(record, spans=spans.at_most(MAX_PENDING_RANGES))
