import gzip
import os
from collections import Counter
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from tests.support.lake import at, events, parquet, row


def test_bad_lines_go_to_quarantine_with_file_and_reason_and_the_good_ones_go_on(lake):
    table = events("events", "id string not null, key string, t timestamp, n int")
    bad = {
        '{"id": "cut off", "t": "2026-03': "the line is not one JSON object",
        '{"id": "1", "t": "2026-03-01"}{"id": "2", "t": "2026-03-01"}': "the line is not one JSON object",
        '{"id": "1", "t": "2026-03-01"}, {"id": "2", "t": "2026-03-01"}': "the line is not one JSON object",
        "null": "the line is not one JSON object",
        "[1, 2]": "the line is not one JSON object",
        '{"id": "1", "id": "2", "t": "2026-03-01"}': "a field appears twice",
        '{"id": null, "t": "2026-03-01"}': "id is null",
        '{"id": "x"}': "t is null",
        '{"id": "x", "t": "yesterday"}': "t is not a readable timestamp",
        '{"id": "x", "t": "12:30:00"}': "t is not a readable timestamp; if it is not ISO 8601, pass the option "
        "timestampFormat",
        '{"id": "x", "t": "2026-02-30T00:00:00"}': "t is not a readable timestamp",
        '{"id": "x", "t": "2126-03-01T00:00:00Z"}': "t is too far in the future",
        '{"id": "x", "t": "0001-01-01T00:00:00Z"}': "t is before the year 1000, the earliest that is taken",
        '{"id": "x", "t": "2026-03-01", "n": 1.5}': "n is not a readable int",
        '{"id": "x", "t": "2026-03-01", "n": 3000000000}': "n is not a readable int",
    }
    paths = [
        lake.land("events", [row("first", at(1)), *bad, "", row("last", at(2))], "mixed.jsonl"),
        lake.land("events", b'{"id": "\x81", "t": "2026-03-01"}\n', "latin.jsonl"),
    ]
    landed = [(path.read_bytes(), path.stat().st_mtime_ns) for path in paths]
    lake.run(table)

    assert lake.rows(table, "id") == {"first": 1, "last": 1}
    expected = [("mixed.jsonl", line, reason) for line, reason in bad.items()]
    not_utf8 = "the line is not UTF-8; if it is in another encoding, pass the option encoding"
    expected.append(("latin.jsonl", '{"id": "\ufffd", "t": "2026-03-01"}', not_utf8))
    assert lake.quarantine(table, "origin", "record", "reason") == Counter(expected)
    assert lake.progress(table).watermark == at(2)
    assert [(path.read_bytes(), path.stat().st_mtime_ns) for path in paths] == landed
    assert sorted(paths[0].parent.iterdir()) == sorted(paths)


def test_every_format_gives_the_same_row(lake, compiled):
    table = events("events", "id string, n bigint, price decimal(20,2), ok boolean, day date, t timestamp")
    text = 'é, "q"'
    line = '{"t": "2026-03-01T02:30:00.000001+01:00", "id": "é, \\"q\\"", "n": 3, "price": 123456789012345678.10, '
    line += '"ok": true, "day": "2026-03-02"}\n'
    csv = 'id,n,price,ok,day,t\n"é, ""q""",3,123456789012345678.10,true,2026-03-02,2026-03-01 01:30:00.000001\n'
    time, price = at(1, 30, microseconds=1), Decimal("123456789012345678.10")
    same = {"id": [text], "price": [price], "ok": [True], "day": [date(2026, 3, 2)]}
    files = {
        "plain.jsonl": line,
        "bom.json": "\ufeff" + line.replace("\n", "\r\n"),
        "packed.jsonl.gz": gzip.compress(line.encode()),
        "day=1/a b [1]{2}*+é%20.ndjson": line,
        "2026-03-01T01:30:00.jsonl": line,
        "plain.csv": csv,
        "excel.CSV": "\ufeff" + csv.replace("\n", "\r\n") + "\r\n",
        "utf16.csv": csv.encode("utf-16"),
        "reordered.csv": "T;OK;Day ;Price;N;ID\n"
        '2026-03-01T01:30:00.000001Z;TRUE;2026-03-02;123456789012345678.1;3.0;"é, ""q"""',
        "micros.parquet": parquet(n=[3], t=pa.array([time], pa.timestamp("us", "UTC")), **same),
        "nanos.parquet": parquet(n=[3.0], t=pa.array([time.replace(tzinfo=None)], pa.timestamp("ns")), **same),
    }
    for name, content in files.items():
        lake.land("events", content, name)
    for name in ("_SUCCESS", ".hidden.jsonl", "upload.jsonl.tmp", "_temporary/part.jsonl"):
        lake.land("events", line, name)
    lake.land("events", "", "empty.csv")
    lake.land("events", "id,t\n", "header only.csv")
    lake.run(table)

    assert lake.quarantine(table, "origin", "reason") == {}
    assert lake.rows(table, "_source_file", "id", "n", "price", "ok", "day", "t", "_rescued") == Counter(
        (name, text, 3, price, True, date(2026, 3, 2), time, None) for name in files
    )


def test_a_broken_csv_line_does_not_take_its_neighbours_with_it(lake):
    table = events("events")
    lines = [
        "id,t,key",
        '1,2026-03-01,5" disk',
        "2,2026-03-01",
        "3,2026-03-01,k,extra",
        '4,2026-03-01,"open',
        "5,2026-03-01,k",
    ]
    lake.land("events", "\n".join(lines), "broken.csv")
    lake.land("events", 'id,key,t\n6,"two\nlines",2026-03-01\n7,k\n', "multi.csv")
    lake.run(table)

    assert lake.rows(table, "id", "key") == Counter([("1", '5" disk'), ("5", "k"), ("6", "two\nlines")])
    wrong_width = "the line does not have 3 fields; a value with a comma in it needs quotes"
    assert lake.quarantine(table, "record", "reason") == {
        (lines[2], wrong_width): 1,
        (lines[3], wrong_width): 1,
        (lines[4], "a quote is not closed at the end of its field; see the options quote and escape"): 1,
        ("7,k", wrong_width): 1,
    }


def test_options_say_how_to_read_times_nulls_and_encodings(lake):
    options = {"header": False, "sep": "|", "timestampFormat": "dd/MM/yyyy HH:mm", "timeZone": "Europe/Paris"}
    table = events(
        "events", reader=lh.Files("events", "csv", "*.txt", options | {"nullValue": "-", "encoding": "windows-1252"})
    )
    lake.land("events", "é€|-|01/03/2026 02:00\n".encode("cp1252"), "export.txt")
    lake.land("events", "not matched by the glob", "README.md")
    lake.run(table)
    assert lake.rows(table, "id", "key", "t") == {("é€", None, at(1)): 1}
    assert lake.quarantine(table, "origin") == {}


def test_undeclared_fields_are_kept_and_nested_ones_are_checked(lake):
    table = events("events", "id string, t timestamp, tags array<int>, `a.b` struct<c: string>")
    good = {"id": "json", "t": at(0), "tags": [1, 2], "a.b": {"c": "d"}, "colour": "red"}
    lake.land("events", [good, good | {"tags": [1, "two"]}])
    lake.land("events", "id,t,colour\ncsv,2026-03-01,red\n", "more.csv")
    lake.land("events", parquet(id=["parquet"], t=[at(0)], colour=["red"]), "more.parquet")
    lake.run(table)

    assert lake.rows(table, "id", "_rescued") == Counter((id, '{"colour":"red"}') for id in ("json", "csv", "parquet"))
    assert lake.sql("SELECT tags[1], `a.b`.c FROM lake.raw.events WHERE id = 'json'") == [(2, "d")]
    assert lake.quarantine(table, "reason") == {"tags[] is not a readable int; the value is two": 1}


def test_nested_values_are_read_like_the_others_and_numbers_keep_their_digits(lake, compiled):
    schema = "id string, t timestamp, stops array<struct<at: timestamp, tolls: map<string, int>>>, until timestamp"
    table = events("events", schema, reader=lh.Files("events", options={"timeZone": "Asia/Tokyo"}))
    stops = [{"AT": "2026-03-01T10:00", "tolls": {"a": 1}}, {"at": 1772330400000}, None]
    lake.land("events", [{"id": "json", "t": at(0), "stops": stops}, {"t": at(0), "stops": [{"tolls": {"a": "x"}}]}])
    lake.land("events", ['{"id": 12345678.25, "t": "2026-03-01T00:00Z", "sum": 12345678901234567.89}'])
    nanos = pa.timestamp("ns", "UTC")
    columns = {"stops": pa.array([[{"at": at(1)}]], pa.list_(pa.struct({"at": nanos}))), "t": [at(0)]}
    lake.land("events", parquet(id=["parquet"], until=pa.array([1 - 2**63], nanos), **columns), "a.parquet")
    lake.run(table)
    query = "SELECT id, transform(stops, s -> hour(s.at)), stops[0].tolls.a, year(until), _rescued FROM lake.raw.events"
    assert sorted(lake.sql(query)) == [
        ("12345678.25", None, None, None, '{"sum":"12345678901234567.89"}'),
        ("json", [1, 2, None], 1, None, None),
        ("parquet", [1], None, 1677, None),
    ]
    assert lake.quarantine(table, "origin") == {"0001.jsonl": 1}


def test_an_unreadable_file_is_quarantined_whole_and_read_once_it_is_mended(lake):
    table = events("events")
    whole = parquet(id=["p"], t=[at(0)])
    lake.land("events", whole[:-20], "copying.parquet")
    lake.land("events", [row("txt", at(0))], "lines.txt")
    lake.land("events", [row("fine", at(0))])
    lake.run(table)
    assert lake.rows(table, "id") == {"fine": 1}
    assert set(lake.quarantine(table, "origin")) == {"copying.parquet", "lines.txt"}
    assert lake.run(table).all == []

    lake.land("events", whole, "copying.parquet")
    lake.run(table)
    lake.run(events("events", reader=lh.Files("events", format="json")))
    assert lake.rows(table, "id") == {"fine": 1, "p": 1, "txt": 1}
    assert lake.quarantine(table, "origin") == {}


def test_an_idle_source_notices_a_file_though_no_folder_shows_a_new_time(lake, tmp_path):
    table = events("in")
    folder = lake.land("in", [row("first", at(1))], "day/1.jsonl").parent
    lake.run(table)
    assert lake.due(table) is None

    before = folder.stat()
    lake.land("in", [row("on a mounted bucket", at(1))], "day/2.jsonl")
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert lake.due(table).cause == "1 new file"

    (folder / "3.jsonl").symlink_to(tmp_path / "elsewhere")
    lake.run(table)
    assert lake.due(table) is None
    lake.land("other", [row("behind a link", at(1))]).rename(tmp_path / "elsewhere")
    lake.run(table)
    assert lake.rows(table, "id") == Counter(["first", "on a mounted bucket", "behind a link"])


def with_time(rows):
    return rows.select("id", F.timestamp_millis("millis").alias("t"))


@pytest.mark.parametrize(
    "parse",
    [
        with_time,
        "SELECT id, timestamp_millis(millis) AS t FROM rows WHERE id IN (SELECT chr(id) FROM range(128))",
        lambda rows: rows.alias("r").selectExpr("r.id", "timestamp_millis(millis) AS t", "_input"),
    ],
    ids=["function", "SQL", "keeping _input"],
)
def test_parse_may_select_and_rows_still_know_their_file(lake, parse):
    table = events("events", "id string, millis bigint", parse=parse)
    lake.land("events", [{"id": "a", "millis": 1772323200000}, {"id": "b"}, "broken"], "one.jsonl")
    lake.land("events", "Title\nid,millis\nc,1772326800000\n", "two.csv")
    lake.run(table)
    assert lake.rows(table, "id", "t", "_source_file") == {("a", at(0), "one.jsonl"): 1, ("c", at(1), "two.csv"): 1}
    assert lake.quarantine(table, "origin", "record", "reason") == {
        ("one.jsonl", '{"id": "b"}', "t is null"): 1,
        ("one.jsonl", "broken", "the line is not one JSON object"): 1,
    }


def test_a_parse_that_loses_track_of_its_records_is_told_what_to_keep(lake):
    with pytest.raises(lh.LakehouseError, match=r"test_sources.py:\d+ loses track .* Keep the column _input"):
        lake.run(events("events", "id string, millis bigint", parse=lambda rows: with_time(rows.alias("r"))))


def test_the_watermark_trails_the_greatest_time_and_a_row_exactly_at_it_is_not_late(lake):
    table = events("events", watermark_delay="10m")
    lake.land("events", [row("a", at(1))])
    lake.run(table)
    lake.land("events", [row("on time", at(0, 50)), row("late", at(0, 50, microseconds=-1))])
    lake.run(table)
    progress = lake.progress(table)
    assert (progress.watermark, progress.late_rows) == (at(0, 50), 1)
    assert lake.rows(table, "id").total() == 3


def test_a_backlog_publishes_no_watermark_until_its_end(lake):
    table = events("events")
    lake.context.limits = Limits(ingest_bytes=1)  # so each file is larger than a batch, and goes alone
    for hour in (9, 1, 5):
        lake.land("events", [row(str(hour), at(hour))])
    watermarks = []
    for hour in (10, 11, 12):
        watermarks.append(lake.step(table)[-1].state.progress.watermark)
        lake.land("events", [row(str(hour), at(hour))])  # later arrivals do not put the end off
    assert watermarks == [None, None, at(9)]
    assert lake.progress(table).late_rows == 0


def test_a_reference_keeps_the_last_row_for_each_key(lake):
    titles = lh.reference("raw.titles", lh.Files("titles"), schema="id string, genre string", key=["id"])
    lake.run(titles)
    assert lake.rows(titles, "id") == {}
    lake.land("titles", "id,genre\na,drama\nb,drama\na,comedy\n", "z first.csv")
    lake.land("titles", "id,genre\nb,horror\n", "a second.csv")
    lake.run(titles)
    lake.land("titles", "id,genre\n,keyless\n", "third.csv")
    lake.run(titles)
    assert lake.rows(titles, "id", "genre") == {("a", "comedy"): 1, ("b", "horror"): 1}
    assert lake.quarantine(titles, "origin", "reason") == {("third.csv", "id is null"): 1}


def test_the_order_of_ingestion_holds_within_a_file_that_is_split_among_tasks(lake, spark):
    spark.conf.set("spark.sql.files.maxPartitionBytes", 2**20)
    spark.conf.set("spark.sql.files.openCostInBytes", 2**20)
    table = events("events", "n int, t timestamp")
    lake.land("events", [{"n": n, "t": at(0), "padding": "x" * 200} for n in range(15_000)])
    lake.land("events", [{"n": n, "t": at(0)} for n in range(15_000, 15_010)])
    lake.run(table)
    assert [n for _, n in sorted(lake.rows(table, "_sequence", "n"))] == list(range(15_010))


def test_a_table_of_the_same_name_that_is_not_ours_is_left_alone(lake):
    lake.sql("CREATE NAMESPACE lake.raw")
    lake.sql("CREATE TABLE lake.raw.events AS SELECT 'theirs' AS id")
    with pytest.raises(lh.LakehouseError, match=r"raw.events already exists and was not made by lakehouse"):
        lake.run(events("events"))
    assert lake.rows("raw.events", "id") == {"theirs": 1}
