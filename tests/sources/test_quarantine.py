import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.families.ingested.fill import Fill
from lakehouse.runtime.families.ingested.retry import retry
from tests.support.command import lakehouse
from tests.support.killed_run import killed_in_commit
from tests.support.lake import at, events, parquet, row

DEFINITIONS = """
import lakehouse as lh

raw = lh.source(
    "raw.events", lh.Files("events", options={options}), schema="{schema}", event_time="t", partition="hour"
)
clean = lh.by_row("clean.events", raw, expect={{"short": "length(id) < {longest}"}})(lambda rows: rows)
defs = lh.definitions([clean], start="2026-03-01")
"""


@pytest.fixture
def declare(tmp_path):
    def write(schema="id string, t timestamp", options=None, longest=9):
        (tmp_path / "definitions.py").write_text(DEFINITIONS.format(schema=schema, options=options, longest=longest))

    write()
    return write


def test_rows_are_shown_by_reason_and_retried_once_wherever_the_retry_is_killed(lake, declare, tmp_path):
    lake.land("events", "t;id\n01/03/2026;a\n01/03/2026;b\n2026-03-01;much too long\n", "shop.csv")
    lake.land("events", ["\x1b[2Jbroken"], "app.jsonl")
    assert "pass the option timestampFormat" in lakehouse("run", cwd=tmp_path).stderr
    shown = lakehouse("quarantine", "raw.events", "--samples", "1", cwd=tmp_path).stdout.splitlines()
    assert shown[0] == "raw.events has 3 rows in quarantine."
    assert shown[2].startswith("2 rows: t is not a readable timestamp;")
    assert shown[3:] == [
        "  shop.csv, line 2  01/03/2026;a",
        "",
        "1 row: the line is not one JSON object",
        r"  app.jsonl, line 1  \x1b[2Jbroken",
    ]

    declare(options={"timestampFormat": "dd/MM/yyyy"}, longest=99)
    stages = set()
    for commit in (3, 4):  # after the claim and a branch: in the publish, and between it and the quarantine's
        assert killed_in_commit(commit, "quarantine", "raw.events", "--retry", cwd=tmp_path)
        stages.add((lake.rows("raw.events", "id").total(), lake.rows("raw.events__quarantine", "origin").total()))
    assert stages == {(1, 3), (3, 3)}
    left = json.loads(lakehouse("quarantine", "raw.events", "--retry", "--json", cwd=tmp_path).stdout)
    assert [(item["rows"], item["samples"][0]["origin"]) for item in left] == [(1, "app.jsonl")]
    assert "has nothing in quarantine" in lakehouse("quarantine", "clean.events", "--retry", cwd=tmp_path).stdout
    assert lake.rows("clean.events", "id", "t") == Counter((id, at(0)) for id in ("a", "b", "much too long"))


def test_a_rescued_field_becomes_a_column_and_a_column_gets_another_type(lake, declare, tmp_path):
    declare("id string, n int, t timestamp")
    extra = {"Seat Row": 4, "other": "x"}
    lake.land("events", [row("a", at(0), n=1, **extra), row("b", at(1), n=2), row("c", at(0), n=1.5, seat_row=5)])
    lake.land("events", "id,t,seat_row\nd,2026-03-01T02:00,aisle\n", "more.csv")
    lakehouse("run", cwd=tmp_path)
    untouched = {task.file.file_path for task in lake.iceberg("raw.events").scan("id = 'b'").plan_files()}

    declare("id string, n int, t timestamp, seat_row int")
    said = lakehouse("backfill", "raw.events", "--from", "2026-03-01", "--to", "2026-03-02", cwd=tmp_path).stderr
    assert "1 of the values stay in _rescued: seat_row is not a readable int" in said
    assert lake.rows("clean.events", "id", "seat_row", "_rescued") == {
        ("a", 4, '{"key":"k","other":"x"}'): 1,
        ("b", None, '{"key":"k"}'): 1,
        ("d", None, '{"seat_row":"aisle"}'): 1,
    }
    assert untouched <= {task.file.file_path for task in lake.iceberg("raw.events").scan().plan_files()}

    declare("id string, n double, t timestamp, seat_row int")
    refusal = lakehouse("quarantine", "raw.events", "--retry", cwd=tmp_path, code=1).stderr
    assert "stores n as int, but it now comes as double" in refusal
    lakehouse(*refusal.split("`")[1].split()[1:], cwd=tmp_path)
    lakehouse("quarantine", "raw.events", "--retry", cwd=tmp_path)
    lakehouse("run", cwd=tmp_path)
    assert lake.rows("clean.events", "id", "n", "seat_row") == Counter(
        [("a", 1.0, 4), ("b", 2.0, None), ("c", 1.5, 5), ("d", None, None)]
    )
    assert not [name for name in lake.iceberg("clean.events").schema().column_names if "former" in name]


def test_every_format_is_retried_without_its_file_while_a_live_run_goes_on(lake):
    schema = "id string, blob binary, t timestamp"
    strict = events("events", schema, expect={"none": "id = 'live'"})
    paths = [
        lake.land("events", [row("json", at(0), blob="/wA=")]),
        lake.land("events", 'Title\n\nID|Blob|t\n"c\nsv"|/wA=|2026-03-01\n'.encode("utf-16"), "a.csv"),
        lake.land("events", parquet(id=["parquet"], blob=[b"\xff\0"], t=[at(0)]), "b.parquet"),
        lake.land("events", "t,blob,id\n2026-03-01,/wA=,Ѓорѓи\n".encode("cp1251"), "c.csv"),
    ]
    lake.run(strict)
    for path in paths:
        path.unlink()
    mended = events("events", schema, reader=lh.Files("events", options={"encoding": "cp1251"}))
    with ThreadPoolExecutor() as pool:
        retries = [pool.submit(lambda: list(retry(lake.context, mended))) for _ in range(2)]
        for landed in count(1):  # noqa: B007
            lake.land("events", [row("live", at(0))])
            lake.run(strict)
            if all(each.done() for each in retries):
                break
        assert sum(commit.written for each in retries for commit in each.result()) == 4
    expected = Counter((id, b"\xff\0") for id in ("json", "c\nsv", "parquet", "Ѓорѓи"))
    assert lake.rows(strict, "id", "blob") == expected + Counter({("live", None): landed})
    assert (lake.quarantine(strict, "origin"), lake.verify(strict).outcome) == ({}, "right")


def test_a_mended_parse_gets_the_record_as_it_landed_but_doubles_no_row_of_a_list(lake):
    def declare(pattern, **settings):
        def parse(rows):
            return rows.select(F.explode("ids").alias("id"), F.try_to_timestamp("day", F.lit(pattern)).alias("t"))

        return events("events", "ids array<string>, day string", parse=parse, **settings)

    lake.land(
        "events", [{"ids": ["a"], "day": "01.03.2026"}, {"ids": ["b", "b", "bad"], "day": "2026-03-01"}], "in.json"
    )
    lake.run(declare("yyyy-MM-dd", expect={"good": "id != 'bad'"}))
    list(retry(lake.context, table := declare("dd.MM.yyyy")))
    assert lake.rows(table, "id", "t", "_source_file") == Counter(
        (id, at(0), "in.json") for id in ("a", "b", "b", "bad")
    )
    assert (lake.quarantine(table, "origin"), lake.verify(table).outcome) == ({}, "right")


def titles(schema="id string, genre string", format=None, **settings):
    return lh.reference("raw.titles", lh.Files("titles", format), schema=schema, key="id", **settings)


def test_a_retried_row_or_file_does_not_displace_a_later_row_of_a_reference(lake):
    lake.land("titles", "id,genre\na,old\nb,old\n", "1.csv")
    lake.land("titles", "id,genre\na,old\nc,old\n", "2.txt")
    lake.land("titles", "id,genre\na,new\n", "3.csv")
    lake.run(titles(expect={"recent": "genre = 'new'"}))
    list(retry(lake.context, titles(format="csv")))
    assert lake.rows("raw.titles", "id", "genre") == {("a", "new"): 1, ("b", "old"): 1, ("c", "old"): 1}


def test_no_row_is_taken_while_a_key_is_converted_and_a_stopped_conversion_goes_on(lake):
    lake.land("titles", "id,genre\n1,a\n2,b\n", "1.csv")
    lake.run(titles("id int, genre string"))
    next(Fill(lake.context, titles(), ALL_TIME).run())
    lake.land("titles", "id,genre\nx,c\n", "2.csv")
    with pytest.raises(lh.LakehouseError, match="takes no rows while id is converted"):
        lake.run(titles())
    list(Fill(lake.context, titles(), ALL_TIME).run())
    lake.run(titles())
    assert lake.rows("raw.titles", "id", "genre") == {("1", "a"): 1, ("2", "b"): 1, ("x", "c"): 1}
