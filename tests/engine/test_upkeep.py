import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.declaring.table import Output
from lakehouse.planning.inputs import Limits
from lakehouse.storage.commits import fence
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch
from tests.support.command import ROOT, lakehouse
from tests.support.lake import at, events, row

raw = events("events")
clean = lh.by_row("clean.events", raw)(lambda rows: rows)
defs = lh.definitions([clean], start="2026-03-01")


def test_a_live_table_keeps_few_files_and_snapshots_but_all_that_a_consumer_has_yet_to_read(lake):
    lake.context.limits = Limits(small_files=4, snapshots=4)
    lake.land("events", [row("0", at(0))])
    lake.run(clean)
    for number in range(1, 7):
        lake.land("events", [row(str(number), at(0, number))])
        for _ in range(8):  # quicker than a batch of rows, and as much a snapshot
            state = lake.store.load(raw.name)
            Batch(lake.context, raw, state).publish(state.progress.next("advance"))
        lake.run(raw)
    assert len(list(lake.iceberg(raw).scan().plan_files())) < 4
    assert len(lake.iceberg(raw).snapshots()) > 50
    assert len(lake.iceberg("raw.events__files").snapshots()) < 8

    assert lake.run(clean).rebuilt(clean) == []
    lake.land("events", [row("7", at(0, 7))])
    assert lake.run(clean).rebuilt(clean) == []
    assert len(lake.iceberg(raw).snapshots()) < 7
    assert lake.rows(clean, "id") == dict.fromkeys("01234567", 1)
    assert lake.run(clean).all == []


def test_the_branch_of_a_run_that_died_is_dropped_after_a_day(lake):
    lake.run(raw)
    branch = fence.open_branch(lake.store, lake.store.load(raw.name), fence.new_batch_id())
    for hours, is_kept in ((23, True), (25, False)):
        lake.context.clock = lambda hours=hours: datetime.now(UTC) + timedelta(hours=hours)
        lake.land("events", [row("a", at(0))])
        lake.run(raw)
        assert (branch in lake.iceberg(raw).refs()) == is_kept


def data_files(lake, table):
    return len(list(lake.iceberg(table).scan().plan_files()))


def test_maintain_compacts_closed_partitions_and_expires_old_snapshots_without_waking_consumers(lake):
    for number, hour in enumerate((0, 0, 1, 1)):
        lake.land("events", [row(str(number), at(hour, number))])
        lake.run(clean)
    lake.context.clock = lambda: datetime.now(UTC) + timedelta(days=6)
    report = lake.maintain()
    assert "raw.events: small files compacted: 2, snapshots expired:" in report[0]
    assert data_files(lake, raw) == data_files(lake, clean) == 3  # the watermark has not passed the second hour
    assert len(lake.iceberg(raw).snapshots()) <= 2  # the one that is consumed, and the compaction

    commits = lake.run(clean)
    assert [commit.written for commit in commits.all] == [0]
    assert lake.rows(clean, "id") == dict.fromkeys("0123", 1)
    assert all(path.with_name(path.stem[1:]).exists() for path in (lake.home / "warehouse").rglob("*.crc"))


def test_cleaning_up_orphans_spares_the_files_of_a_run_that_is_writing(lake):
    lake.land("events", [row("a", at(0))])
    lake.run(raw)
    state = lake.store.load(raw.name)
    (stored,) = (lake.home / "warehouse/raw/events/data").rglob("*.parquet")
    old, being_written = stored.with_name("old.parquet"), stored.with_name("young.parquet")
    for path in (old, being_written):
        path.write_bytes(stored.read_bytes())
    for path in (lake.home / "warehouse").rglob("*"):
        if path != being_written:
            os.utime(path, (time.time() - 4 * 86_400,) * 2)

    with Batch(lake.context, raw, state) as batch:
        Appending(batch, 0).write(
            Output(lake.context.spark.at(state.iceberg, state.head_id).withColumn("id", F.lit("b")))
        )
        done = lakehouse("maintain", "--module", __name__, cwd=ROOT)
        batch.publish(state.progress.next("advance"))
    assert "raw.events: orphan files deleted: 1\n" in done.stdout
    assert (old.exists(), being_written.exists()) == (False, True)
    assert lake.rows(raw, "id") == {"a": 1, "b": 1}
    assert lake.rows("raw.events__files", "name") == {"0001.jsonl": 1}


def test_compaction_and_appends_that_keep_coming_both_finish(lake):
    lake.context.limits = Limits(small_files=1000, closed_small_files=1000)  # only `maintain` compacts
    for number in range(2):
        lake.land("events", [row(f"old{number}", at(0)), row(f"new{number}", at(1))])
        lake.run(clean)
    with ThreadPoolExecutor() as pool:
        maintenance, appended = pool.submit(lake.maintain), 0
        while not maintenance.done():
            lake.land("events", [row(f"live{appended}", at(1))])
            appended += 1
            lake.run(clean)
    assert all("small files compacted: 2" in line for line in maintenance.result())
    assert appended > 1
    expected = ["old0", "old1", "new0", "new1", *(f"live{number}" for number in range(appended))]
    assert lake.rows(clean, "id") == lake.rows(raw, "id") == dict.fromkeys(expected, 1)
