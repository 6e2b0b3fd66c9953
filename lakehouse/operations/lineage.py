"""Which tables have ever been made from a table, by the records of all their snapshots."""

from collections.abc import Collection, Iterator, Mapping

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.runtime.family import load
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.storage.history.state import TableState
from lakehouse.storage.lake import inventory
from lakehouse.storage.records import record_of


def made_from(context: Context, origin: Table) -> tuple[list[Table], list[str]]:
    """`origin` and the declared tables that read it or once did, in dependency order. Also the undeclared ones' names.

    Both may be made from it through any number of others.
    """
    tables = with_upstream(context.tables)
    states = {table.name: state for table in tables if table.is_ours and (state := load(context, table))}
    others = inventory.tables_made(context.store, None, [table.name for table in tables])
    states |= {name: made.state for name, made in others.items()}
    names = {state.uuid: name for name, state in states.items()}
    names |= {table.renamed_from: table.name for table in tables if table.renamed_from}
    reads = {name: set(_ever_read(state, names)) for name, state in states.items()}
    for table in tables:
        reads.setdefault(table.name, set()).update(read.name for read in table.upstream)
    found = _with_readers([origin.name], reads)
    undeclared = [name for name, made in others.items() if name in found and made.has_had_files]
    return [table for table in tables if table.name in found], undeclared


def _ever_read(state: TableState, names: Mapping[str, str]) -> Iterator[str]:
    """`names` gives the present name for a table's identity, and for a former name."""
    for snapshot in state.iceberg.snapshots():
        if record := record_of(snapshot, state.name):
            yield from (names.get(position.uuid, name) for name, position in record.inputs.items())
            yield from (names.get(name, name) for name in record.lookups)


def _with_readers(names: Collection[str], reads: Mapping[str, set[str]]) -> set[str]:
    found = set(names)
    while more := {name for name, read in reads.items() if read & found} - found:
        found |= more
    return found
