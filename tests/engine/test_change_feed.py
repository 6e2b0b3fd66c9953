"""A table's changes between two snapshots. The expected ones are the difference of what Spark reads at each."""

from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.update import AddSnapshotUpdate
from pyiceberg.typedef import Record

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.snapshots import Edit, write_snapshot
from lakehouse.storage.history.feed import feed_since
from lakehouse.storage.history.state import TableState
from tests.support.lake import at, events, row


def head(lake, name):
    return lake.iceberg(name).current_snapshot().snapshot_id


def require_right(lake, name, pairs, columns="id, key"):
    for after, until in pairs:
        old, new = (
            Counter(map(tuple, lake.sql(f"SELECT {columns} FROM lake.{name} VERSION AS OF {s}")))
            for s in (after, until)
        )
        sides = {"delete": old - new, "insert": new - old}
        expected = Counter((*values, change) for change, rows in sides.items() for values in rows.elements())
        found = lh.Lake().changes(lake.context.spark.session, name, after=after, until=until)
        assert Counter(map(tuple, found.select(*columns.split(", "), "_change").collect())) == expected, (after, until)


def delete_by_equality(lake, name, id_):
    """As Flink does. Spark cannot write such a file."""
    state = TableState(name, lake.iceberg(name))
    path = lake.home / "equality.parquet"
    pq.write_table(pa.table([[id_]], pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])), path)
    kind = {"content": DataFileContent.EQUALITY_DELETES, "file_format": FileFormat.PARQUET, "equality_ids": [1]}
    file = DataFile.from_args(
        **kind, file_path=str(path), partition=Record(), record_count=1, file_size_in_bytes=path.stat().st_size
    )
    file.spec_id = 0
    snapshot = write_snapshot(state, Edit([file], overwrites=True))
    fence.commit(
        lake.store, state, [], [AddSnapshotUpdate(snapshot=snapshot), fence._set_ref("main", snapshot.snapshot_id)]
    )


@pytest.mark.parametrize(("version", "mode"), [(2, "copy-on-write"), (2, "merge-on-read"), (3, "merge-on-read")])
def test_an_external_table_tells_its_changes_from_the_files_that_changed(lake, version, mode):
    modes = ", ".join(f"'write.{operation}.mode' = '{mode}'" for operation in ("update", "delete"))
    lake.sql("CREATE NAMESPACE lake.shop")
    lake.sql(
        "CREATE TABLE lake.shop.t (id bigint, key string, tags map<string,int>) "
        f"TBLPROPERTIES ('format-version' = '{version}', {modes})"
    )
    counts = lh.by_key("a.counts", inputs={"rows": lh.external("shop.t")}, key="key")(
        "SELECT key, count(*) AS n FROM rows GROUP BY key"
    )
    insert = "INSERT INTO lake.shop.t SELECT id DIV 2, if(id % 5 = 0, NULL, 'é'), map('a', 1) FROM range({}, {}, 1, 1)"
    lake.sql(insert.format(0, 20))
    lake.sql(insert.format(100, 120))
    lake.run(counts)
    heads = [head(lake, "shop.t")]
    for statement in (
        "UPDATE lake.shop.t SET key = 'new' WHERE id = 2",
        "DELETE FROM lake.shop.t WHERE id = 3",
        insert.format(4, 8),
    ):
        lake.sql(statement)
        heads.append(head(lake, "shop.t"))
    if version == 2:
        rewritten = feed_since(TableState("shop.t", lake.iceberg("shop.t")), heads[0]).rewritten
        assert all(int.from_bytes(file.upper_bounds[1], "little") < 50 for file in rewritten.files)
        delete_by_equality(lake, "shop.t", 55)
        heads.append(head(lake, "shop.t"))
    require_right(lake, "shop.t", [*pairwise(heads), (heads[0], heads[-1])])
    lake.run(counts)
    assert lake.rows(counts, "key", "n") == Counter(
        map(tuple, lake.sql("SELECT key, count(*) FROM lake.shop.t GROUP BY key"))
    )


def test_a_keyed_table_keeps_what_it_removed_until_its_readers_have_read_it(lake):
    raw = events("events")
    last = lh.latest("a.last", raw, key="id")
    counts = lh.by_key("a.counts", inputs={"rows": last}, key="key")("SELECT key, count(*) AS n FROM rows GROUP BY key")
    lake.context.limits, heads = Limits(snapshots=2, small_files=2, tiny_bytes=0), []
    for hour, keys in enumerate(["aaa", "ab", "ba", "aac"]):
        lake.land("events", [row(str(id_), at(hour), key) for id_, key in enumerate(keys)])
        lake.run(last if hour else counts)
        heads.append(head(lake, "a.last"))
    lake.maintain()
    state = lake.store.load(last.name)
    assert any(map(state.is_compaction, state.ancestry()))
    feed = feed_since(state, heads[0])
    assert (len(feed.removed), feed.rewritten) == (3, None)
    require_right(lake, "a.last", [(heads[0], heads[1]), (heads[0], state.head_id), (heads[2], heads[1])], "id, key, t")
    lake.run(counts)
    assert lake.rows(counts, "key", "n") == Counter([("a", 2), ("c", 1)])

    lake.maintain()
    assert len(list((lake.home / "warehouse").glob("a*/last/data/*.parquet"))) <= 4
    with pytest.raises(lh.LakehouseError, match=f"has no snapshot {heads[0]}. It may have expired"):
        lh.Lake().changes(lake.context.spark.session, last, after=heads[0])
