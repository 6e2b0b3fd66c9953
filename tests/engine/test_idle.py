"""One input of a left join goes silent."""

from datetime import UTC, datetime, timedelta

import lakehouse as lh
from lakehouse.operations.status import statuses
from tests.support.lake import at, events, row


def declare(**idle_after):
    shown, plays = (events(name, idle_after=idle_after.get(name)) for name in ("shown", "plays"))
    clean = lh.by_row("clean.plays", plays)(lambda rows: rows)
    return lh.interval_join("features.joined", shown, clean, key="key", after="1h", how="left", max_lag="1d")


def wait(lake, minutes):
    lake.context.clock = lambda: datetime.now(UTC) + timedelta(minutes=minutes)


def test_status_names_the_silent_input_and_idle_after_releases_the_unmatched_rows(lake):
    lake.land("shown", [row("old", at(0)), row("recent", at(4, 30)), row("newest", at(5))])
    lake.land("plays", [row("other", at(0), "z")])
    lake.run(declare())
    wait(lake, 11)
    lake.run(declare())
    status = statuses(lake.context)[-1]
    assert (status.rows, status.waits_for) == (0, "new rows in raw.plays")
    assert status.held_by == ["clean.plays", "raw.plays"]
    assert status.warnings[0].endswith("its max_lag is 1d. It is held back by raw.plays.")

    assert lake.due(declare(plays="12m")) is None
    assert lake.due(declare(plays="10m", shown="10m")) is None  # all are silent, so nothing moves
    joined = declare(plays="10m")
    assert lake.due(joined)
    lake.run(joined)
    assert lake.rows(joined, "id", "id_right") == {("old", None): 1}
    assert lake.verify(joined).outcome == "right"

    # When it speaks again, what it says of decided rows is late, and it holds the join back once more.
    lake.land("plays", [row("back", at(0, 30))])
    lake.land("shown", [row("later", at(9))])
    lake.run(joined)
    assert lake.rows(joined, "id", "id_right") == {("old", "back"): 1}
    assert lake.progress(joined).late_rows == 1
