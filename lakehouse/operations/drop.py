"""Tables that the project made and no longer declares, and `drop`, which removes one."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lakehouse.declaring.options import did_you_mean
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.execution.copies import forget_copies_here
from lakehouse.logs import logged
from lakehouse.runtime.ownership import noted_on_declared, owner_of
from lakehouse.storage.catalogs.store import SQLITE
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake import inventory, pauses
from lakehouse.storage.lake.inventory import Made
from lakehouse.storage.lake.owners import Owner


class Undeclared(NamedTuple):
    state: TableState
    way_out: str


def undeclared(context: Context) -> list[Undeclared]:
    """The project's own, and those that an earlier release wrote and that no project has run since."""
    if not (others := _others(context)):
        return []
    found, own = [], owner_of(context, noted_on_declared(context))
    for name, made in others.items():
        if _why_not_own(context, own, made.owner) is None:
            found.append(Undeclared(made.state, f"To delete it: lakehouse drop {name}"))
        elif not made.owner.project and made.owner.pipeline in ("", *context.projects):
            found.append(Undeclared(made.state, f"It may be another project's. {_if_mine(name)}"))
    return found


def droppable(context: Context, name: str, *, is_mine: bool = False) -> Made:
    """Raises unless the table is the project's, and nothing needs it. `is_mine` vouches for an unnamed pipeline's."""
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
    doubt = _why_not_own(context, owner_of(context, noted_on_declared(context)), made.owner)
    if doubt and (made.owner.is_named or not is_mine):
        way_out = "Drop it from there." if made.owner.is_named else _if_mine(name)
        raise LakehouseError(f"{name} {doubt}. Nothing was changed. {way_out}")
    for reader, way_out in _readers(context, made.state, others):
        raise LakehouseError(f"{name} is still read by {reader}. Nothing was changed. {way_out}")
    return made


def drop(context: Context, made: Made) -> None:
    """The table itself goes last, so that the same command finishes a drop that was stopped."""
    store, declared = context.store, [table.name for table in context.tables]
    forget_copies_here((*made.sides, made.state))
    inventory.delete_all(store, (*made.sides, made.state), context.projects, declared)
    pauses.resume(store, [made.state.name])


def _why_not_own(context: Context, own: Owner, noted: Owner) -> str | None:
    if noted.is_named:
        return None if noted.pipeline in context.projects else f"was made by the pipeline {noted.pipeline}"
    if not noted.project:
        return "was last run by a release that did not note its project"
    if noted.place == own.place:
        # On other machines, as in containers, other projects may have the same path. SQLite serves only this one.
        is_own = noted.project == own.project or context.store.properties.get("uri", "").startswith(SQLITE)
    else:
        # Projects that declare a table in common share an id. But one that has moved has left no file behind.
        is_own = noted.project == own.project and not Path(noted.place).is_file()
    return None if is_own else f"was last run from {noted.place or 'elsewhere'}, which seems to be another project"


def _if_mine(name: str) -> str:
    return f"If it is this project's: lakehouse drop {name} --mine"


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
        is_input = progress.position_of(state.uuid) is not None
        if name in others and (is_input or state.name in progress.lookups):
            yield name, "Drop that first."
        elif is_input:
            yield name, f"First rebuild that from its new inputs: lakehouse backfill {name} --all"
