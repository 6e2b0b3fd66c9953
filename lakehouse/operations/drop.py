"""Tables that the project made and no longer declares, and `drop`, which removes one."""

from collections.abc import Iterator, Mapping, Sequence

from lakehouse.declaring.options import did_you_mean
from lakehouse.errors import LakehouseError
from lakehouse.logs import logged
from lakehouse.runtime.context import Context
from lakehouse.storage import inventory, pauses
from lakehouse.storage.inventory import Made
from lakehouse.storage.state import TableState


def undeclared(context: Context) -> list[Made]:
    return [made for made in _others(context).values() if made.project in (None, *context.projects)]


def droppable(context: Context, name: str) -> Made:
    """Raises unless the project made the table, and nothing needs it."""
    for table in context.tables:
        if name.lower() == table.name.lower():
            readers = ", ".join(other.name for other in context.tables if table in other.upstream)
            raise LakehouseError(
                f"{table.name} is still declared, at {table.declared_at}{f', and read by {readers}' * bool(readers)}. "
                "Nothing was changed. Remove it from the code, and deploy that first."
            )
        if name == table.renamed_from and name in _waiting_for_rename(context):
            raise LakehouseError(f"{name} is to be renamed to {table.name}. Nothing was changed.")
    others = _others(context, beside=[name])
    if (made := others.get(name)) is None:
        known = did_you_mean(name, list(others)) if others else ""
        cause = (
            "is not a table of its own that lakehouse made"
            if context.store.catalog.table_exists(name)
            else "does not exist"
        )
        raise LakehouseError(f"{name} {cause}. Nothing was changed.{known}")
    if made.project not in (None, *context.projects):
        raise LakehouseError(
            f"{name} was made by the pipeline {made.project}. Nothing was changed. Drop it from there."
        )
    for reader, way_out in _readers(context, made.state, others):
        raise LakehouseError(f"{name} is still read by {reader}. Nothing was changed. {way_out}")
    return made


def drop(context: Context, made: Made) -> None:
    """The table itself goes last, so that the same command finishes a drop that was stopped."""
    store, declared = context.store, [table.name for table in context.tables]
    inventory.delete_all(store, (*made.sides, made.state), context.projects, declared)
    pauses.resume(store, [made.state.name])


def _others(context: Context, beside: Sequence[str] = ()) -> Mapping[str, Made]:
    declared = [*(table.name for table in context.tables), *_waiting_for_rename(context)]
    return inventory.tables_made(context.store, context.projects, declared, beside)


def _waiting_for_rename(context: Context) -> list[str]:
    renamed = ((table.name, table.renamed_from) for table in context.tables if table.is_ours)
    return [old for new, old in renamed if old and not context.store.catalog.table_exists(new)]


def _readers(context: Context, state: TableState, others: Mapping[str, Made]) -> Iterator[tuple[str, str]]:
    """The tables whose records still name it, each with what to do about that."""
    declared = [*(table.name for table in context.tables if table.is_ours), *_waiting_for_rename(context)]
    for name in (*declared, *others):
        reader, progress = others[name].state if name in others else context.store.load(name), None
        with logged(f"Reading the record of {name}"):
            progress = reader.progress if reader and reader.head else None
        if progress is None or name == state.name:
            continue
        is_input = any(position.uuid == state.uuid for position in progress.inputs.values())
        if name in others and (is_input or state.name in progress.lookups):
            yield name, "Drop that first."
        elif is_input:
            yield name, f"First rebuild that from its new inputs: lakehouse backfill {name} --all"
