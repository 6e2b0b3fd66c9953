"""No one file stops a source, and no text is guessed."""

import json
from collections import Counter
from datetime import time

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.readers.files import file_span
from lakehouse.runtime.families.ingested.retry import retry
from tests.support.lake import at, events, parquet, row


def test_a_parquet_file_with_a_time_of_day_is_read_beside_good_files(lake):
    lake.land("events", [row("json", at(0))])
    lake.land("events", parquet(id=["plain"], t=[at(0)]), "plain.parquet")
    lake.land("events", parquet(id=["timed"], t=[at(0)], opens=pa.array([time(9)], pa.time64("us"))), "timed.parquet")
    lake.run(table := events("events"))
    assert lake.rows(table, "id", "_rescued") == Counter(
        [("json", None), ("plain", None), ("timed", '{"opens":"09:00:00.000000"}')]
    )


@pytest.mark.long
def test_parquet_values_at_the_ends_of_their_types_give_rows_or_quarantine(lake):
    ends = {
        "day": pa.array([2**31 - 1, -(2**31)], pa.date32()),
        "until": pa.array([2**63 - 1, -(2**63)], pa.timestamp("us", "UTC")),
        "t": pa.array([2**63 - 1, -(2**63)], pa.timestamp("us", "UTC")),
        "undeclared": pa.array([2**63 - 1, -(2**63)], pa.timestamp("us")),
    }
    for name, values in ends.items():
        lake.land("events", parquet(**{"id": [name] * 2, "t": [at(0)] * 2, name: values}), f"{name}.parquet")
    lake.land("events", [row("good", at(0))], "good.jsonl")
    lake.run(table := events("events", "id string, t timestamp, day date, until timestamp"))
    assert lake.rows(table, "id")["good"] == 1
    seen = lake.rows(table, "_source_file") + lake.quarantine(table, "origin")
    assert seen.keys() == {"good.jsonl", *(f"{name}.parquet" for name in ends)}
    assert lake.run(table).all == []


def test_a_file_on_which_spark_or_python_fails_in_any_way_is_quarantined_alone(lake, monkeypatch):
    def parse_parquet(frame, schema, request):
        return real_parse(frame.where(F.lit(1) / F.col("n") > 0), schema, request)

    def columns_of(file, request):
        return {}["unforeseen"] if file.path.endswith("odd.parquet") else real_columns(file, request)

    real_parse, real_columns = file_span.parquet.parse_parquet, file_span.parquet.columns_of
    for name, n in (("a", 1), ("zero", 0), ("odd", 1)):
        lake.land("events", parquet(id=[name], t=[at(0)], n=[n]), f"{name}.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(file_span.parquet, "parse_parquet", parse_parquet)
        patch.setattr(file_span.parquet, "columns_of", columns_of)
        lake.run(table := events("events"))
    reasons = dict(lake.quarantine(table, "origin", "reason").keys())
    assert ("DIVIDE_BY_ZERO" in reasons["zero.parquet"], "unforeseen" in reasons["odd.parquet"]) == (True, True)
    assert lake.rows(table, "id") == {"a": 1}
    list(retry(lake.context, table))
    assert (lake.rows(table, "id"), lake.quarantine(table, "origin")) == (Counter(["a", "zero", "odd"]), {})


def test_a_fault_in_parse_is_blamed_on_no_file(lake):
    lake.land("events", [row("a", at(0))])
    with pytest.raises(lh.LakehouseError, match="CAST_INVALID_INPUT"):
        lake.run(table := events("events", parse="SELECT int(id) AS id, t FROM rows"))
    assert not lake.quarantine(table, "origin")


def test_text_that_is_not_unicode_waits_in_quarantine_until_its_encoding_is_named(lake):
    def declare(**options):
        return events(
            "events", "id string, t timestamp, `miejscowość` string", reader=lh.Files("events", options=options)
        )

    lake.land(
        "events", 'id,t\nŁódź,2026-03-01\nOpole,2026-03-01\n"Zielona\nGóra",2026-03-01\n'.encode("cp1250"), "a.csv"
    )
    array = json.dumps([{"id": "Kraków", "t": "2026-03-01"}], ensure_ascii=False, indent=1)
    lake.land("events", array.encode("cp1250"), "b.json")
    lake.land("events", "t,id,miejscowość\n2026-03-01,Poznań,x\n".encode("cp1250"), "header.csv")
    lake.land("events", "miejscowość\nx\n".encode("cp1250"), "no name matches.csv")
    lake.land("events", "id,t\nGdańsk,2026-03-01\n".encode("utf-8-sig"), "marked.csv")
    lake.run(table := declare())
    assert lake.rows(table, "id") == Counter(["Opole", "Gdańsk"])
    assert ["option encoding" in reason for reason in lake.quarantine(table, "reason").elements()] == [True] * 5

    lake.land("events", "id,t\nToruń,2026-03-01\n".encode("utf-8-sig"), "marked too.csv")
    list(retry(lake.context, declare(encoding="windows-1250")))
    assert lake.rows(table, "id") == Counter(["Opole", "Gdańsk", "Łódź", "Zielona\nGóra", "Kraków", "Poznań", "Toruń"])
    assert lake.quarantine(table, "reason") == {"t is null": 1}
