import pytest

import lakehouse as lh
from tests.support.lake import at, events, row

raw = events("events", retention="2h")


def recording(calls, fails=False, **options):
    @lh.sink("sinks.events", raw, **options)
    def publish(changes, batch):
        calls.append((batch, sorted((each.id, each["_change"]) for each in changes.collect())))
        if fails:
            raise ConnectionError("the other side is away")

    return publish


def test_a_batch_that_failed_is_repeated_as_it_was_and_later_ones_follow_in_order(lake):
    calls = []
    lake.land("events", [row("a", at(0))])
    with pytest.raises(lh.LakehouseError, match=r"test_sink.py:\d+: ConnectionError: the other side is away"):
        lake.run(recording(calls, fails=True))
    lake.land("events", [row("b", at(9))])
    for _ in range(3):  # The repeat, then the new row, then retention's delete.
        lake.run(recording(calls))
        lake.maintain()
    batches, changes = zip(*calls, strict=True)
    assert calls[0] == calls[1]
    assert list(batches[1:]) == sorted(set(batches))
    assert [each for batch in changes[1:] for each in batch] in (
        [("a", "insert"), ("b", "insert"), ("a", "delete")],
        [("a", "insert"), ("a", "delete"), ("b", "insert")],
    )

    calls.clear()
    lake.compact(raw)
    lake.backfill(recording(calls))
    assert calls == []
    lake.land("events", [row("c", at(9))])
    for _ in range(2):
        lake.run(recording(calls, version=2))
    assert [changes for _, changes in calls] == [[("c", "insert")], [("b", "insert"), ("c", "insert")]]


def test_a_sink_whose_snapshot_has_expired_stops_until_it_is_backfilled(lake):
    publish = recording(calls := [])
    lake.land("events", [row("a", at(0)), row("b", at(0))])
    lake.run(publish)
    lake.sql("DELETE FROM lake.raw.events WHERE id = 'a'")
    lake.land("events", [row("c", at(0))])
    lake.run(raw)
    lake.expire(raw)
    with pytest.raises(lh.LakehouseError, match=r"cannot tell what has changed.*backfill sinks\.events --all"):
        lake.run(publish)
    lake.backfill(publish)
    assert calls[-1][1] == [("b", "insert"), ("c", "insert")]
