"""External tables with Iceberg's newer features, and with snapshots that are not what they say."""

import json
from collections import Counter
from pathlib import Path

import pytest

import lakehouse as lh
from tests.support.lake import at

orders = lh.external("shop.orders", event_time="t", partition="hour")
clean = lh.by_row("clean.orders", orders)(lambda rows: rows)


def create(lake, columns="", version=2, partitioning=""):
    lake.sql("CREATE NAMESPACE lake.shop")
    lake.sql(
        f"CREATE TABLE lake.shop.orders (id string, t timestamp{columns}) {partitioning} "
        f"TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = 'merge-on-read', "
        "'write.update.mode' = 'merge-on-read')"
    )


def insert(lake, *ids, others=""):
    """Each id starts with its hour."""
    rows = ", ".join(f"('{id}', TIMESTAMP '{at(int(id[0])).isoformat()}'{others})" for id in ids)
    lake.sql(f"INSERT INTO lake.shop.orders SELECT /*+ COALESCE(1) */ * FROM VALUES {rows}")


def edit_metadata(lake, edit):
    """As another writer would have left it, under a new name."""
    table = lake.iceberg(orders)
    path = Path(table.metadata_location.removeprefix("file://").removeprefix("file:"))
    metadata = json.loads(path.read_text())
    edit(metadata)
    (edited := path.with_name(path.name.replace("-", "-edited", 1))).write_text(json.dumps(metadata))
    lake.store.catalog.drop_table(orders.name)
    lake.store.catalog.register_table(orders.name, f"file://{edited}")


def test_deletion_vectors_that_share_a_file_all_reach_the_reader(lake):
    create(lake, version=3, partitioning="PARTITIONED BY (hours(t))")
    insert(lake, "0a", "0b", "1a", "1b", "2a", "2b")
    lake.run(clean)
    lake.sql("DELETE FROM lake.shop.orders WHERE endswith(id, 'a')")
    paths = lake.sql("SELECT file_path FROM lake.shop.orders.delete_files")
    assert (len(paths), len(set(paths))) == (3, 1)
    lake.run(clean)
    assert lake.rows(clean, "id") == Counter(["0b", "1b", "2b"])


@pytest.mark.parametrize(
    ("label", "change", "left"),
    [
        ("append", "UPDATE lake.shop.orders SET id = 'new' WHERE id = '0a'", ["new", "0b", "1a"]),
        ("append", "DELETE FROM lake.shop.orders WHERE id = '1a'", ["0a", "0b"]),
        ("replace", "DELETE FROM lake.shop.orders WHERE id = '0a'", ["0b", "1a"]),
        ("replace", "DELETE FROM lake.shop.orders WHERE id = '1a'", ["0a", "0b"]),
    ],
    ids=[
        "append with a delete file",
        "append that drops a file",
        "replace with a delete file",
        "replace that drops one",
    ],
)
def test_what_a_snapshot_did_is_told_by_its_files_and_not_by_its_label(lake, label, change, left):
    create(lake)
    insert(lake, "0a", "0b")
    insert(lake, "1a")
    lake.run(clean)
    lake.sql(change)
    edit_metadata(lake, lambda metadata: metadata["snapshots"][-1]["summary"].update(operation=label))
    lake.run(clean)
    assert lake.rows(clean, "id") == Counter(left)


def test_nested_fields_follow_their_ids_when_they_are_reordered(lake):
    create(lake, ", who struct<first: string, last: string>, stops array<struct<x: int, y: int>>")
    insert(lake, "0a", others=", named_struct('first', 'F', 'last', 'L'), array(named_struct('x', 1, 'y', 2))")
    lake.run(clean)
    lake.sql("ALTER TABLE lake.shop.orders ALTER COLUMN who.last FIRST")
    lake.sql("ALTER TABLE lake.shop.orders ALTER COLUMN stops.element.y FIRST")
    assert lake.verify(clean).outcome == "right"

    insert(lake, "1a", others=", named_struct('last', 'L', 'first', 'F'), array(named_struct('y', 2, 'x', 1))")
    lake.run(clean)
    assert (
        lake.sql("SELECT who.first, who.last, stops[0].x, stops[0].y FROM lake.clean.orders") == [("F", "L", 1, 2)] * 2
    )

    lake.sql("ALTER TABLE lake.shop.orders DROP COLUMN who.last")
    lake.sql("ALTER TABLE lake.shop.orders ADD COLUMN who.last string")
    with pytest.raises(lh.LakehouseError, match="column who was dropped or renamed, or a field of it"):
        lake.run(clean)


@pytest.mark.parametrize("type_", ["variant", "array<variant>", "timestamp_ns", "time"])
def test_the_other_columns_are_read_beside_one_of_a_type_that_cannot_be_stored(lake, type_):
    is_variant = "variant" in type_
    create(lake, f", odd {type_ if is_variant else 'bigint'}", version=3)
    for id in ("0a", "1a"):
        insert(lake, id, others=", NULL")
    if not is_variant:  # Spark can neither make such a column nor write beside it
        edit_metadata(lake, lambda metadata: metadata["schemas"][0]["fields"][2].update(type=type_))
    first, last = (snapshot.snapshot_id for snapshot in lake.iceberg(orders).snapshots())

    for head, ids in ((first, ["0a"]), (last, ["0a", "1a"])):
        if is_variant:
            lake.sql(f"CALL lake.system.set_current_snapshot('shop.orders', {head})")
        else:
            refs = {"main": {"snapshot-id": head, "type": "branch"}}
            moved = {"current-snapshot-id": head, "refs": refs, "snapshot-log": []}
            edit_metadata(lake, lambda metadata, moved=moved: metadata.update(moved))
        commits = lake.run(clean, warns=True)
        assert lake.rows(clean, "id") == Counter(ids)
    assert commits.rebuilt(clean) == []
    assert commits.warnings == ["shop.orders has columns of types that lakehouse cannot store, and leaves out: odd."]
    assert lake.verify(clean).outcome == "right"
