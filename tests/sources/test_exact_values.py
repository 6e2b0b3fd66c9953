"""No part of a value is lost on its way into a column."""

import json
from collections import Counter
from decimal import Decimal

import pyarrow as pa

import lakehouse as lh
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.families.ingested.fill import Fill
from lakehouse.runtime.families.ingested.retry import retry
from tests.support.lake import at, events, parquet


def test_a_decimal_is_rounded_only_if_that_is_asked_for(lake):
    schema = "id string, t timestamp, d decimal(10,2), ds array<decimal(10,2)>"
    exact = ["1.5", "1.2500", "-0.01", "125E-2", "1000e-5", "1.2345E2", "0E-9", "0.000", "7"]
    rounded = {"1.255": "1.26", "-0.001": "0", "1255E-3": "1.26", "1.23456E2": "123.46", "1e-3": "0"}
    lake.land("events", "id,t,d\n" + "".join(f"{text},2026-03-01,{text}\n" for text in (*exact, *rounded)), "a.csv")
    lake.land("events", [{"id": "nested", "t": at(0), "ds": [0.125]}])
    lake.land("events", parquet(id=["parquet"], t=[at(0)], d=[Decimal("2.005")]), "b.parquet")
    lake.run(table := events("events", schema))
    assert lake.rows(table, "id", "d") == Counter((text, Decimal(text)) for text in exact)
    assert ["roundDecimals" in reason for reason in lake.quarantine(table, "reason").elements()] == [True] * 7

    list(retry(lake.context, events("events", schema, reader=lh.Files("events", options={"roundDecimals": True}))))
    stored = dict(lake.rows(table, "id", "d").keys())
    assert {text: stored[text] for text in rounded} == {text: Decimal(value) for text, value in rounded.items()}
    assert (stored["parquet"], lake.quarantine(table, "reason")) == (Decimal("2.01"), {})


def test_half_of_a_surrogate_pair_is_quarantined_and_not_stored_as_a_question_mark(lake):
    whole = {r"\ud83d\ude00": "😀", r"\uD83D\uDE00\u00e9": "😀é", r"\\ud83d": r"\ud83d", r"\ud7ff": "\ud7ff"}
    halves = [r"cut \ud83d", r"\uDE00", r"\ud83d\ud83d\ude00", r"\\\ud83d x"]
    lake.land("events", [f'{{"id": "{text}", "t": "2026-03-01"}}' for text in (*whole, *halves)])
    lake.land("events", 'id,t,tags\ncell,2026-03-01,"[""\\ud83d""]"\n', "a.csv")
    lake.run(table := events("events", "id string, t timestamp, tags array<string>"))
    assert lake.rows(table, "id") == Counter(whole.values())
    assert ["surrogate" in reason for reason in lake.quarantine(table, "reason").elements()] == [True] * 5


def test_undeclared_fields_of_a_struct_are_rescued_and_fill_it_once_they_are_declared(lake):
    def stored():
        rows = lake.iceberg(table).scan().to_arrow().to_pylist()
        return {row["id"]: (row["place"], row["stops"], json.loads(row["_rescued"] or "{}")) for row in rows}

    place, stops = {"city": "Oslo", "zip": "0150"}, [{"n": 1}, {"n": 2, "note": "late"}]
    lake.land("events", [{"id": "declared", "t": at(0), "place": {"City": "Oslo"}, "stops": [{"n": 1}]}])
    lake.land("events", [{"id": "json", "t": at(0), "place": place, "stops": stops, "other": "x"}])
    lake.land("events", parquet(id=["parquet"], t=[at(0)], place=pa.array([place]), other=["x"]), "a.parquet")
    schema = "id string, t timestamp, place struct<city: string>, stops array<struct<n: int>>"
    lake.run(table := events("events", schema))
    found = stored()
    assert found["declared"] == ({"city": "Oslo"}, [{"n": 1}], {})
    assert [json.loads(found[id_][2]["place"]) for id_ in ("json", "parquet")] == [place] * 2
    assert (json.loads(found["json"][2]["stops"]), found["parquet"][2]["other"]) == (stops, "x")

    list(
        Fill(
            lake.context, events("events", schema.replace("city: string", "city: string, zip: string")), ALL_TIME
        ).run()
    )
    found = stored()
    assert (found["json"][0], found["json"][2].keys()) == (place, {"stops", "other"})
    assert (found["parquet"][0], found["parquet"][2]) == (place, {"other": "x"})
    assert found["declared"][0] == {"city": "Oslo", "zip": None}


def test_a_value_is_read_through_several_levels_of_nesting(lake):
    schema = "t timestamp, cart struct<lines: array<struct<item: struct<sold: map<string, timestamp>>>>>"
    lake.land("events", [{"t": at(0), "cart": {"lines": [{"item": {"sold": {"first": at(5)}}}]}}])
    lake.run(events("events", schema))
    assert lake.sql("SELECT hour(cart.lines[0].item.sold.first) FROM lake.raw.events") == [(5,)]
