"""A successor is built beside a table whose code has changed, and its files then become that table's.

So it has the column ids that the table is to have, and writes to the table's folder. Its files are never deleted with
it, since another run may just be handing them over. Those that nobody took go as the table's orphans.
"""

from collections.abc import Iterator
from contextlib import suppress

from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.manifest import DATA_FILE_TYPE, DataFile
from pyiceberg.schema import Schema
from pyiceberg.table.update import (
    AddPartitionSpecUpdate,
    AddSchemaUpdate,
    SetCurrentSchemaUpdate,
    SetDefaultSpecUpdate,
    SetPropertiesUpdate,
    TableUpdate,
)

from lakehouse.errors import LakehouseError
from lakehouse.storage.catalogs.store import Store, event_time_properties
from lakehouse.storage.commits import fence
from lakehouse.storage.formats import ICEBERG_FORMAT, SUCCESSOR, SUCCESSOR_PROPERTY
from lakehouse.storage.history.interim import ENDS_BATCHES
from lakehouse.storage.history.state import TableState
from lakehouse.storage.history.timeline import delete_files_of
from lakehouse.storage.lake import inventory
from lakehouse.storage.lake.owners import Owner
from lakehouse.storage.sides import side_name


def successor_name(table: str) -> str:
    return side_name(table, SUCCESSOR)


def create_successor(store: Store, live: TableState, columns: Schema, code: str) -> None:
    """A catalog numbers the columns of a new table as it likes, so the wanted ids come with a second commit."""
    state = store.create(successor_name(live.name), columns, owner=Owner.of(live.iceberg.properties))
    updates: list[TableUpdate] = []
    if state.iceberg.schema().fields != columns.fields:
        schema = Schema(*columns.fields, schema_id=state.iceberg.schema().schema_id + 1)
        updates += [AddSchemaUpdate.model_validate({"schema": schema}), SetCurrentSchemaUpdate(schema_id=-1)]
    properties = {
        SUCCESSOR_PROPERTY: f"{live.uuid} {code} {live.iceberg.metadata.next_sequence_number()}",
        "write.data.path": live.iceberg.location_provider().data_path,
        "gc.enabled": "false",
    }
    if live.timeline.grain and live.event_time:
        spec = live.iceberg.spec().model_copy(update={"spec_id": state.iceberg.spec().spec_id + 1})
        updates += [AddPartitionSpecUpdate(spec=spec), SetDefaultSpecUpdate(spec_id=-1)]
        properties |= event_time_properties(live.event_time)
    fence.commit(store, state, [], [*updates, SetPropertiesUpdate(updates=properties)])


def is_successor_of(successor: TableState, live: TableState, code: str) -> bool:
    """Whether it was made for this table and code, and since the last erasure, which deletes all unlisted files."""
    made_for, _, sequence = successor.iceberg.properties.get(SUCCESSOR_PROPERTY, "").rpartition(" ")
    marks = (s.sequence_number or 0 for s in live.iceberg.snapshots() if s.summary and s.summary[ENDS_BATCHES])
    return made_for == f"{live.uuid} {code}" and all(mark < int(sequence) for mark in marks)


def files_for(live: TableState, successor: TableState) -> Iterator[DataFile]:
    """The successor's data and delete files, as entries for the table's manifests."""
    names = {field.name for field in DATA_FILE_TYPE[ICEBERG_FORMAT].fields} - {"sort_order_id"}
    for file in (*successor.timeline.files(successor.head), *delete_files_of(successor.head, successor.iceberg.io)):
        entry = DataFile.from_args(**{name: getattr(file, name) for name in names})
        entry.spec_id = live.iceberg.metadata.default_spec_id
        yield entry


def discard_successor(store: Store, table: str) -> None:
    """The side tables go first, so that the same call finishes one that was stopped."""
    if (state := store.load(name := successor_name(table))) is None:
        return
    if state.head and SUCCESSOR_PROPERTY not in state.iceberg.properties:
        raise LakehouseError(f"{table} needs the name {name} for its rebuilds. Rename or drop that table.")
    names = (".".join(each) for each in store.catalog.list_tables(name.rpartition(".")[0]))
    sides = [side for other in names if other.rpartition("__")[0] == name and (side := store.load(other))]
    for each in (*sides, state):
        with suppress(NoSuchTableError):  # Another run has just dropped it.
            inventory.delete(store, each.iceberg, owns_folder=True)
