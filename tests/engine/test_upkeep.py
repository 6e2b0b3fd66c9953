from datetime import UTC, datetime, timedelta

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.batch import Batch
from lakehouse.storage import fence
from tests.support.lake import at, events, row

raw = events("events")
clean = lh.by_row("clean.events", raw)(lambda rows: rows)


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
