from datetime import datetime

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import lakehouse as lh
from assets.features import take_rate, trending, visits
from tests.support.lake import at, events, row

raw = events("events")
ROWS = [row(str(number), at(number), key) for number, key in enumerate("aabb")]


def event(kind, id, time, profile="p", title="t"):
    return {f"{kind}_id": id, "profile_id": profile, "title_id": title, "event_time": time}


def test_evaluate_runs_a_chain_from_rows_as_they_land(spark):
    shown = [event("impression", id, "2026-03-01T09:00:00", id) for id in "abcc"]
    plays = spark.createDataFrame([event("playback", "v", at(15), "a"), event("playback", "w", at(15, 1), "b")])
    inputs = {"raw.impressions": [*shown, event("impression", "x", "soon")], "raw.playbacks": plays, "raw.titles": []}
    (result,) = lh.testing.evaluate(take_rate, inputs).collect()
    assert (result.impressions, result.plays) == (3, 1)

    with pytest.raises(lh.LakehouseError, match=r"no rows for raw\.titles"):
        lh.testing.evaluate(take_rate, {"raw.impressions": []})
    with pytest.raises(lh.LakehouseError, match=r"Did you mean raw\.playbacks"):
        lh.testing.evaluate(take_rate, {"raw.playback": []})


def test_visits_end_after_a_gap_or_before_four_hours(spark):
    minutes = {"gaps": [0, 30, 61, 70], "across a block": [110, 130], "endless": range(100, 500, 20)}
    shown = [event("impression", f"{p}{m}", at(0, m), p) for p, all_ in minutes.items() for m in all_]
    rows = lh.testing.evaluate(visits, {"shown": shown}).select(
        "profile_id", *((F.unix_seconds(name) - at(0).timestamp()) / 60 for name in ("started_at", "ended_at"))
    )
    assert sorted(map(tuple, rows.collect())) == [
        ("across a block", 110, 130),
        *(("endless", start, end) for start, end in [(100, 220), (240, 340), (360, 460), (480, 480)]),
        ("gaps", 0, 30),
        ("gaps", 61, 70),
    ]
    lh.testing.check(visits, {"shown": shown})


def test_a_trend_counts_the_hour_before_its_time_and_nothing_after(spark):
    plays = [
        event("playback", "1", datetime.fromisoformat("2026-03-01T09:00")),
        event("playback", "2", at(9, 55), title="u"),
    ]
    rows = lh.testing.evaluate(trending, {"plays": plays}).where("title_id = 't'")
    assert sorted(map(tuple, rows.select(F.date_format("window_end", "HH:mm"), "share").collect())) == [
        *((f"09:{tens}0", 1) for tens in range(1, 6)),
        ("10:00", 0.5),
    ]


def previous(rows):
    return rows.withColumn("previous", F.lag("id").over(Window.partitionBy("key").orderBy("t")))


BROKEN = {
    "treat each row alone": lh.by_row("a.b", raw)("SELECT *, row_number() OVER (ORDER BY t) AS n FROM rows"),
    "keep the event time": lh.by_row("a.b", raw)("SELECT id, t + INTERVAL 1 DAY AS t FROM rows"),
    "Widen before=": lh.by_time("a.b", inputs={"rows": raw}, before="59m")(previous),
    "with the same key": lh.by_key("a.b", inputs={"rows": raw}, key="key")(
        "SELECT key, count(*) / (SELECT count(*) FROM rows) AS share FROM rows GROUP BY key"
    ),
}


@pytest.mark.parametrize("message", BROKEN)
def test_check_reports_a_broken_contract_with_its_line_and_rows(spark, message):
    with pytest.raises(lh.testing.BrokenContract, match=rf"(?s)^a.b \(.*test_testing.py:\d+\).*{message}.*missing +{{"):
        lh.testing.check(BROKEN[message], {raw: ROWS})


def test_check_passes_what_keeps_its_contract_and_refuses_to_check_nothing(spark):
    clean = lh.by_row("a.clean", raw, dedupe_by="id")("SELECT id, key, t, '{text}' AS braces FROM rows; ")
    lagged = lh.by_time("a.lagged", inputs={"rows": clean}, before="1h")(previous)
    counted = lh.by_key("a.counted", inputs={"rows": lagged}, key="key")(lambda rows: rows.groupBy("key").count())
    lh.testing.check(counted, {raw: ROWS + ROWS[:1]})
    with pytest.raises(lh.LakehouseError, match="Nothing could be checked"):
        lh.testing.check(clean, {raw: ROWS[:1]})
