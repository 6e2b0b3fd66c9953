"""The ledger as it is read again in one process, which takes in only what is new."""

import pyarrow as pa

from lakehouse.planning.entries import LedgerEntry
from lakehouse.storage.ledger import SCHEMA, read_ledger
from tests.support.lake import Lake


def test_it_follows_appends_compactions_and_rollbacks_and_builds_no_known_entry_again(home):
    def entries(*ordinals, refused=None):
        return [LedgerEntry(f"{n % 5}.json", 1, n, n, n, refused) for n in ordinals]

    def as_arrow(rows):
        return pa.Table.from_pylist([entry._asdict() for entry in rows], SCHEMA.as_arrow())

    def read():
        return read_ledger(store.reload("raw.ledger"))

    store = Lake(home, None).store
    table, first = store.create("raw.ledger", SCHEMA).iceberg, entries(0, refused="settings") + entries(1, 2)
    table.append(as_arrow(first))
    assert (before := read()).gave_no_rows == {"0.json"}

    table.overwrite(as_arrow(entries(5, 3) + first))
    assert (after := read()).entries == {entry.name: entry for entry in entries(5, 1, 2, 3)}
    assert (after.gave_no_rows, after.entries["1.json"] is before.entries["1.json"]) == (set(), True)

    for rows in (first, [*first[:2], first[2]._replace(name="other.json")]):
        table.overwrite(as_arrow(rows))
        assert read().entries == {entry.name: entry for entry in rows}
