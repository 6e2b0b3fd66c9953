from collections import Counter

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from tests.support.keyed_chain import CHAIN, land_history, top
from tests.support.lake import at, events, row

raw = events("events")
labels = lh.reference("raw.labels", lh.Files("labels"), schema="key string, label string", key="key")


def written(commits):
    return {table.name: sum(c.written for c in commits.all if c.table is table) for table in CHAIN}


def test_a_chain_writes_each_row_once_then_only_changed_keys_and_nothing_for_no_change(lake, compiled):
    def data_files():
        return [{task.file for task in lake.iceberg(table).scan().plan_files()} for table in CHAIN]

    lake.context.limits = Limits(ingest_files=2, tiny_bytes=0)
    for _ in land_history(lake.home, orders=60, batches=3):
        pass
    assert written(lake.run(top)) == {table.name: len(lake.iceberg(table).scan().to_arrow()) for table in CHAIN}

    lake.land("items", [{"order_id": 7, "cents": 5, "t": at(1)}])
    assert list(written(lake.run(top)).values()) == [1] * 5

    before = data_files()
    lake.sql("UPDATE lake.raw.items SET t = t + INTERVAL 1 MINUTE WHERE order_id = 8")
    lake.land("customers", [{"customer_id": 1, "region": "r1"}])
    assert {commit.table for commit in lake.run(top).all} & {*CHAIN} == {CHAIN[0], CHAIN[3]}
    assert data_files() == before
    assert lake.verify(top).outcome == "right"
    assert lake.rows(top, "cents").total() == 3
    assert sum(lake.rows(top, "cents")) == sum(lake.rows("raw.items", "cents").elements())


def test_a_table_of_few_rows_is_written_whole_until_it_grows_and_not_at_all_for_no_change(lake):
    keys = lh.by_key("a.keys", inputs={"rows": raw}, key="key")("SELECT DISTINCT key FROM rows")
    written = []
    for batch in (range(999), [0], [999, 1000], [1001]):
        lake.land("events", [row("a", at(0), f"it's {number}") for number in batch])
        written.append(sum(commit.written for commit in lake.run(keys).all if commit.table is keys))
    assert written == [999, 0, 1001, 1]
    assert lake.rows(keys, "key") == Counter(f"it's {number}" for number in range(1002))


@pytest.mark.parametrize("key", [["key"], ["key", "id"]], ids=["listed keys", "joined keys"])
def test_copies_and_null_keys_are_kept_and_a_changed_key_fails(lake, key, is_tiny):
    copy = lh.by_key("a.copy", inputs={"rows": raw}, key=key)(lambda rows: rows.select("key", "id"))
    lake.land("events", [row("a", at(0)), row("a", at(1)), row("n", at(0), None)])
    lake.run(copy)
    lake.land("events", [row("a", at(2)), row("n", at(2), None)])
    assert sum(commit.written for commit in lake.run(copy).all if commit.table is copy) == (5 if is_tiny else 2)
    lake.sql("DELETE FROM lake.raw.events WHERE t < TIMESTAMP '2026-03-01 02:00:00'")
    lake.run(copy)
    assert lake.rows(copy, "key", "id") == {("k", "a"): 1, (None, "n"): 1}
    assert lake.store.load(copy.name).rows == 2

    moved = lh.by_key("a.copy", inputs={"rows": raw}, key=key, unchecked=True)(
        lambda rows: rows.select(F.upper("key").alias("key"), "id")
    )
    lake.land("events", [row("b", at(3))])
    with pytest.raises(lh.LakehouseError, match=r"test_by_key.py:\d+ gave a row whose key is not among its input's"):
        lake.run(moved)
    assert lake.rows(copy, "id").total() == 2


def test_tampering_a_backfill_and_compaction_leave_it_right(lake):
    def declare(expression):
        return lh.by_key("a.counts", inputs={"rows": raw, "labels": labels}, key="key")(
            f"SELECT key, {expression} FROM rows LEFT JOIN labels USING (key) GROUP BY ALL"
        )

    counts = declare("count(*) AS n")
    lake.context.limits = Limits(small_files=2, tiny_bytes=0)
    lake.land("events", [row("a", at(0)), row("b", at(0), "other")])
    lake.run(counts)
    lake.sql("UPDATE lake.a.counts SET n = 9 WHERE key = 'other'")
    assert lake.verify(counts).outcome == "wrong"
    lake.land("events", [row("c", at(1))])
    lake.run(counts)
    assert lake.rows(counts, "key", "n") == {("k", 2): 1, ("other", 1): 1}
    assert (len(list(lake.iceberg(counts).scan().plan_files())), lake.store.load(counts.name).rows) == (1, 2)

    lake.land("labels", [{"key": "k", "label": "K"}])
    lake.run(labels)
    lake.backfill(declare("label"))
    assert lake.rows(counts, "key", "label") == Counter([("k", "K"), ("other", None)])
    assert lake.iceberg(counts).schema().column_names == ["key", "label"]


def test_a_lookup_may_be_joined_and_a_new_version_may_drop_and_retype_columns(lake, is_tiny):
    def declare(columns, version):
        return lh.by_key("a.named", inputs={"rows": raw}, lookups={"labels": labels}, key="key", version=version)(
            f"SELECT key, {columns} FROM labels JOIN rows USING (key)"
        )

    lake.land("labels", [{"key": key, "label": "7"} for key in ("k", "other")])
    for id in "12":
        lake.land("events", [row(id, at(0))])
        lake.run(named := declare("id, label", 1))
    assert lake.rows(named, "id", "label") == {("1", "7"): 1, ("2", "7"): 1}

    with pytest.raises(lh.LakehouseError, match="DIVIDE_BY_ZERO"):
        lake.run(declare("1 / (int(id) - 1) AS id", 2))
    lake.run(named)  # the change is taken back, after its columns had gone
    assert lake.rows(named, "id", "label") == {("1", "7"): 1, ("2", "7"): 1}

    lake.run(declare("int(id) AS id", 2))
    assert lake.rows(named, "key", "id") == {("k", 1): 1, ("k", 2): 1}


def test_a_function_that_raises_or_returns_a_wrong_schema_fails_only_its_own_table(lake):
    def raises(rows):
        raise ValueError("no")

    keyed, timed = (
        (lambda n: lh.by_key(n, inputs={"rows": raw}, key="key")),
        (lambda n: lh.by_time(n, inputs={"rows": raw}, unchecked=True)),
    )
    broken = {
        keyed("a.raises")(raises): rf"test_by_key.py:{raises.__code__.co_firstlineno + 1}: ValueError: no",
        keyed("a.keyless")(lambda rows: rows.select("id")): r"key names key, .* at \S+test_by_key.py:\d+ returns",
        keyed("a.twice")(lambda rows: rows.select("key", "id", "id")): r"id appears twice.*test_by_key.py:\d+",
        keyed("a.sql")("SELECT nothing FROM rows"): r"test_by_key.py:\d+, line 1 .*`nothing` cannot be resolved",
        keyed("a.divides")("SELECT key, 1 / (length(id) - 1) AS n FROM rows"): r"DIVIDE_BY_ZERO.*test_by_key.py:\d+",
        timed("a.text")("SELECT string(t) AS t FROM rows"): r"t is of type string in .*test_by_key.py:\d+",
        timed("a.null")("SELECT timestamp(NULL) AS t FROM rows"): r"test_by_key.py:\d+ .*made t null",
    }
    sound = keyed("a.sound")(lambda rows: rows)
    lake.land("events", [row("a", at(0)), row("b", at(1))])
    with pytest.raises(lh.LakehouseError) as raised:
        lake.run(*broken, sound)
    for table, message in broken.items():
        assert raised.match(rf"(?m)^{table.name}\b.*{message}")
        assert not (state := lake.store.load(table.name)) or state.rows == 0
    assert lake.rows(sound, "id").total() == 2


def test_parse_may_be_sql_and_rows_still_know_their_file(lake):
    parsed = events("parsed", "id string, ms bigint", parse="SELECT id, timestamp_millis(ms) AS t FROM rows")
    lake.land("parsed", [{"id": "a", "ms": at(1).timestamp() * 1000}], "one.jsonl")
    lake.run(parsed)
    assert lake.rows(parsed, "t", "_source_file") == {(at(1), "one.jsonl"): 1}
