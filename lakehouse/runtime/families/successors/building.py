"""The steps of a superseded table are those of its successor, which is built like any new table."""

from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

from pyiceberg.schema import Schema

from lakehouse.declaring.code.user_code import blaming
from lakehouse.declaring.table import Table
from lakehouse.errors import OutdatedCode
from lakehouse.execution.context import Context
from lakehouse.planning.progress import Request
from lakehouse.planning.ranges import NOTHING
from lakehouse.planning.rebuild import first_slice
from lakehouse.planning.steps import Due, Step
from lakehouse.runtime.create import create, first_record, floor_of
from lakehouse.runtime.families.frames import output_schema
from lakehouse.runtime.families.reads import upstream_states
from lakehouse.runtime.families.successors.need import code_of
from lakehouse.runtime.families.successors.swap import swap
from lakehouse.runtime.view import View
from lakehouse.runtime.work import BESIDE, due, execute, pending_work, rebuild_step
from lakehouse.spark.types import to_iceberg, to_spark
from lakehouse.storage.commits.schemas import are_alike, schema_for_rebuild
from lakehouse.storage.history.state import TableState
from lakehouse.storage.successors import create_successor, discard_successor, is_successor_of, successor_name
from lakehouse.writing.batch import Commit

_BEGIN, _SWAP, _EDIT = "begin", "swap", "edit"

# A run checks and plans each table once, by its identity.
_successors = WeakKeyDictionary[Table, Table]()


def due_beside(view: View, table: Table) -> Due:
    successor = _successors.get(table) or _successors.setdefault(table, table.named_as(successor_name(table.name)))
    view = view.with_table(successor)
    live, state = view.built(table), view.state(successor)
    for stored in filter(None, (live, state)):
        _require_newest_code(view.context, table, stored)

    def beside(inner: Step) -> Due:
        heads = {table.name: live.head_id, successor.name: state and state.head_id}
        return Due(Step(table.name, BESIDE, "its new code", heads, size=inner.size, role="history", plan=(view, inner)))

    if state is None or not is_successor_of(state, live, code_of(view, table)):
        return beside(Step(successor.name, _BEGIN, _EDIT))
    record = state.progress
    # What becomes pending later, as by late rows, is repaired after the swap.
    if record.has_begun and not (record.unbuilt if table.grain else record.pending):
        return beside(Step(successor.name, _SWAP, _EDIT))
    if (work := pending_work(view, successor)) and (ready := work.ready & record.unbuilt):
        return beside(rebuild_step(successor.name, _EDIT, work, first_slice(work.view, ready, view.context.limits)))
    found = due(view, successor)
    return beside(found.step) if found.step else Due(waits_for=found.waits_for or "its inputs to be rebuilt")


def run_beside(table: Table, step: Step) -> Iterator[Commit]:
    (view, inner), successor = step.plan, _successors[table]
    if inner.action == _BEGIN:
        yield replace(_begin(view, table, successor), is_beside=True)
    elif inner.action == _SWAP:
        columns = _columns(view, table)
        if are_alike(columns, view.built(successor).iceberg.schema()):  # Otherwise an input's have changed meanwhile.
            yield swap(view.context, table, view.built(table), view.built(successor), columns)
        discard_successor(view.context.store, table.name)
    else:
        yield from (replace(commit, is_beside=True) for commit in execute(view, successor, inner))


def _begin(view: View, table: Table, successor: Table) -> Commit:
    context, live, columns = view.context, view.built(table), _columns(view, table)
    discard_successor(context.store, table.name)
    create_successor(context.store, live, columns, code_of(view, table))
    floor, request = (
        floor_of(context, table, live.progress.floor),
        Request(context.code.loaded_at, context.code.digest, ""),
    )
    record = replace(first_record(context, successor), floor=floor, expired=live.progress.expired)
    # The request keeps a run that has the old code from rebuilding the table again.
    return create(context, successor, to_spark(columns), record.remember(_EDIT, request, NOTHING))


def _columns(view: View, table: Table) -> Schema:
    """The columns that the table is to have, with their ids."""
    live, declared = view.built(table), output_schema(view.context, table, upstream_states(view, table))
    with blaming(table):
        return schema_for_rebuild(live, to_iceberg(declared)) or live.iceberg.schema()


def _require_newest_code(context: Context, table: Table, state: TableState) -> None:
    if state.progress.supersedes(context.code.digest, context.code.loaded_at):
        raise OutdatedCode(f"{table.name} is rebuilt by code that has changed since this run began. Start it again.")
