"""Each way of saving a file gives the rows of the clean one, and what is ambiguous says how to settle it."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import time
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import lakehouse as lh
from lakehouse.operations.status import statuses
from lakehouse.readers.files import executors, file_span
from lakehouse.writing.batch import Batch
from tests.support.lake import at, events, parquet, row, zipped

SCHEMA = "id string, the_note string, n int, t timestamp"
ROWS = [("1", 'Zoë’s "café"; 5 €, ok', 7, at(1)), ("2", "two\nlines", None, at(2, 30))]  # noqa: RUF001
NAMES = ("id", "the_note", "n", "t")


def as_csv(rows=ROWS, names=NAMES, order=range(4), time=datetime.isoformat, **dialect):
    text = io.StringIO()
    lines = [names, *((*values[:3], time(values[3])) for values in rows)]
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([line[i] for i in order] for line in lines)
    return text.getvalue()


def objects(time=datetime.isoformat, names=NAMES):
    return [dict(zip(names, (*values[:3], time(values[3])), strict=True)) for values in ROWS]


def as_lines(**settings):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in objects(**settings))


def forms():
    array = json.dumps(objects(), ensure_ascii=False, indent=2)
    texts = {"lines.jsonl": as_lines(), "array.json": array, "comma.csv": as_csv(), "tab.tsv": as_csv(delimiter="\t")}
    for name, text in texts.items():
        yield name, text
        yield f"crlf {name}", text.replace("\n", "\r\n")
        yield f"{name}.gz", gzip.compress(text.encode("utf-16"))
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
            yield f"{encoding} {name}", text.encode(encoding)
    header, body = as_csv(delimiter=";").split("\n", 1)
    columns = {name: [values[i] for values in ROWS] for i, name in enumerate(NAMES)}
    yield from {
        "packed.jsonl.gz": gzip.compress(as_lines().encode()),
        "a.csv.zst": pa.compress(as_csv().encode(), "zstd", asbytes=True),
        "a.jsonl.lz4": pa.compress(as_lines().encode(), "lz4", asbytes=True),
        "a.csv.bz2": bz2.compress(as_csv().encode()),
        "a.json.XZ": lzma.compress(array.encode()),
        "a.zip": zipped({"export/": "", "export/a.csv": as_csv(), "__MACOSX/export/._a.csv": "fork"}),
        "lines.zip": zipped({"a.jsonl": as_lines()}),
        "unpacked on the way.csv.zst": as_csv(),
        "utf-32.csv": as_csv().encode("utf-32"),
        "packed but not so named.jsonl": gzip.compress(as_lines().encode()),
        "unpacked on the way.jsonl.gz": as_lines(),
        "compact array.json": json.dumps(objects()),
        "pretty objects.json": "\n".join(json.dumps(each, indent=1) for each in objects()),
        "empty rows.jsonl": "\n \n" + as_lines().replace("\n", "\n\n").rstrip(),
        "other names.jsonl": as_lines(names=("ID", "theNote", "N", "T")),
        "day=1/a b/[1]{2}*?+é%20.jsonl": as_lines(),
        "day=1/a b/[1]{2}*?+é%20.csv": as_csv(),
        "all quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
        "other header.csv": as_csv(names=(" ID", "The Note ", "N", "T"), order=(3, 1, 0, 2), delimiter=";"),
        "title.csv": f"Plays, by day;;;\nExported;2026-03-02\n;;;\n\n{header}\n;;;\n{body};;;\n\n",
        "announced.csv": f"sep=;\n{header}\n{body}",
        "spaced.csv": as_csv(delimiter="\0", quoting=csv.QUOTE_ALL).replace("\0", ", "),
        "offset.jsonl": as_lines(time=lambda t: f"2026-03-01 {t.hour + 5:02}:{t:%M}:00+05:00"),
        "no offset.csv": as_csv(time=lambda t: f"{t:%Y/%m/%d %H:%M}"),
        "month name.csv": as_csv(time=lambda t: f"1 Mar 2026 {t:%H:%M:%S}"),
        "month first.jsonl": as_lines(time=lambda t: f"MARCH 1, 2026 {t.hour}:{t:%M}"),
        "seconds.jsonl": as_lines(time=datetime.timestamp),
        "milliseconds.csv": as_csv(time=lambda t: int(t.timestamp()) * 1000),
        "microseconds.jsonl": as_lines(time=lambda t: str(int(t.timestamp()) * 10**6)),
        "nanoseconds.jsonl": as_lines(time=lambda t: int(t.timestamp()) * 10**9 + 999),
        "nanoseconds.parquet": parquet(**columns | {"t": pa.array(columns["t"], pa.timestamp("ns", "UTC"))}),
        "int96.parquet": parquet(
            {"use_deprecated_int96_timestamps": True}, **columns | {"t": pa.array(columns["t"], pa.timestamp("ns"))}
        ),
        "no zone.parquet": parquet(**columns | {"t": pa.array(columns["t"], pa.timestamp("ns"))}),
        "epoch.parquet": parquet(**columns | {"t": [int(t.timestamp()) * 1000 for t in columns["t"]]}),
    }.items()


def test_every_form_gives_the_rows_of_the_clean_file(lake):
    table, files = events("events", SCHEMA), dict(forms())
    empty = {"nothing.csv": "", "blank.jsonl": "\n\n", "none.json": "[\n]", "none.csv": ";;\n", "none.csv.gz": b""}
    for name, content in (files | empty | {"void.jsonl.gz": gzip.compress(b"")}).items():
        lake.land("events", content, name)
    for name in ("_SUCCESS", ".a.jsonl.crc", "a.jsonl.tmp", "a.jsonl.part", "_temporary/0/a.jsonl", "~$a.csv"):
        lake.land("events", as_lines(), name)
    for name, target in {"latest": "day=1", "latest.csv": "comma.csv", "loop": "loop", "up": ".."}.items():
        (lake.home / "landing/events" / name).symlink_to(target)
    lake.run(table)
    assert lake.quarantine(table, "origin", "reason") == {}
    assert lake.rows(table, "_source_file", *NAMES, "_rescued") == Counter(
        (name, *values, None) for name in files for values in ROWS
    )


def test_what_is_ambiguous_names_the_file_the_cause_and_the_option(lake):
    table = events("events", "t timestamp, price double, n int")
    cases = {
        "03/04/2026 10:00;1;1": "t is not a readable timestamp; its day or its month may come first, so pass the "
        "option timestampFormat, such as dd/MM/yyyy",
        "86400;1;1": "pass the option epochUnit",
        "2026030110;1;1": "pass the option epochUnit, or timestampFormat",
        "1.77232E+12;1;1": "pass the option timestampFormat",
        "2026-03-01 10:00 CST;1;1": "pass the option timestampFormat",
        "2026-03-01;1,5;1": "price is not a readable double; it may have a decimal comma",
        "2026-03-01;1;1.000": "pass the option decimal",
        "2026-03-01;1;1 000": "pass the option decimal",
        "46085.5;1;1": "a spreadsheet's count of days",
        "2026-03-01;$1.50;1": "write it in plain digits",
        "2026-03-01;1;2-": "with any minus as a - in front",
        "2026-03-01;n/a;1": "pass the option nullValue",
    }
    lake.land("events", "\n".join(["t;price;n", *cases]), "europe.csv")
    lake.land("events", "t,note\n2026-03-01,ЃЃ\n".encode("cp1251"), "cyrillic.csv")
    cases["2026-03-01," + "\ufffd" * 2] = "pass the option encoding"
    lake.run(table)
    assert lake.rows(table, "t") == {}
    found = {
        record: (origin, reason) for origin, record, reason in lake.quarantine(table, "origin", "record", "reason")
    }
    assert found.keys() == cases.keys()
    for record, (origin, reason) in found.items():
        assert (origin, cases[record] in reason) == ("cyrillic.csv" if "\ufffd" in record else "europe.csv", True), (
            reason
        )

    options = {"timestampFormat": "dd/MM/yyyy HH:mm", "timeZone": "Asia/Tokyo", "decimal": ",", "epochUnit": "s"}
    settled = events("settled", "t timestamp, price double, n int", reader=lh.Files("settled", options=options))
    lake.land("settled", "t;price;n\n03/04/2026 10:00;1.234,5;1.000\n86400;-1,5;1 000\n", "europe.csv")
    lake.land("settled", [{"t": at(0), "price": 1.234, "n": 1}, {"t": "01/03/+999999999 10:00"}])
    lake.run(settled)
    assert lake.rows(settled, "t", "price", "n").keys() == {
        (datetime(2026, 4, 3, 1, tzinfo=UTC), 1234.5, 1000),
        (datetime(1970, 1, 2, tzinfo=UTC), -1.5, 1000),
        (at(0), 1.234, 1),
    }


def test_large_files_are_examined_by_executors_and_clean_ones_are_read_by_spark_alone(lake, monkeypatch):
    def spy(name):
        function = getattr(executors, name)
        monkeypatch.setattr(
            executors, name, lambda spark, jobs, **how: calls.append((name, len(jobs))) or function(spark, jobs, **how)
        )

    calls, table = [], events("events", SCHEMA)
    spy("examine_all"), spy("records_of_all")
    filler = [("0", "x" * 100_000, 0, at(0))] * 12
    lake.land("events", [dict(zip(NAMES, values, strict=True)) for values in filler])
    lake.run(table)
    lake.land("events", as_csv(filler), "clean.csv")
    lake.run(table)
    assert calls == [("examine_all", 1)]

    lake.land("events", as_csv(filler + ROWS), "odd only at its end.csv")
    lake.run(table)
    assert lake.rows(table, *NAMES) == Counter(filler * 3 + ROWS)


def test_a_file_that_cannot_be_read_or_is_beyond_a_limit_blocks_no_other(lake):
    table, good = events("events"), json.dumps(row("good", "2026-03-01")) + "\n"
    damaged = bytearray(parquet(id=[str(n) for n in range(1000)], t=[at(0)] * 1000))
    damaged[10:600] = bytes(590)
    refused = {
        "cut.jsonl.gz": (gzip.compress(os.urandom(9999).hex().encode())[:-99], "cut off or damaged"),
        "cut.json": (f"[{good},{good}", "cut off after value 2"),
        "bomb.jsonl.gz": (gzip.compress(b"\n" * 2**24) * 70, "expands to more than 1 GiB and 200 times its size"),
        "sheet.csv": (zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}), "zip archive or an Excel workbook"),
        "cut.zip": (zipped({"a.jsonl": good})[:-9], "cut off or damaged"),
        "cut.jsonl.zst": (
            pa.compress(os.urandom(9999).hex().encode(), "zstd", asbytes=True)[:-9],
            "cut off or damaged",
        ),
        "twice.jsonl.gz": (gzip.compress(gzip.compress(good.encode())), "holds gz data"),
        "other.csv": ("a,b\n1,2\n", 'pass options={"header": False}'),
        "header.csv": ("id,t,Ѓ\n".encode("cp1251"), "the header is not UTF-8"),
        "damaged.parquet": (bytes(damaged), "not whole Parquet"),
    }
    spoiled = {
        "long.jsonl": (f'{good}{{"id": "{"x" * 2**24}"}}\n', "longer than 16 MiB"),
        "deep.jsonl": (f'{good}{{"id": {"[" * 100_000}{"]" * 100_000}}}\n', "nested too deeply"),
        "bytes.parquet": (parquet(id=[b"good", b"\xff"], t=[at(0)] * 2), "id is not text; declare it binary"),
        "wide.csv": ("id,t\ngood,2026-03-01\n" + "x," * 30_000, "does not have 2 fields"),
    }
    for name, (content, _) in (refused | spoiled).items():
        lake.land("events", content, name)
    lake.land("events", f'{{"id": "good", "t": "2026-03-01", "deep": {"[" * 900}{"]" * 900}}}\n', "deep enough.jsonl")
    lake.land("events", good, os.fsdecode(b"\xff.jsonl"))
    lake.run(table)

    assert lake.rows(table, "id", "_source_file") == Counter(("good", n) for n in (*spoiled, "deep enough.jsonl"))
    reasons = lake.quarantine(table, "origin", "reason")
    assert sorted(origin for origin, _ in reasons.elements()) == sorted(refused | spoiled)
    assert all((refused | spoiled)[origin][1] in reason for origin, reason in reasons), reasons
    assert "has a name that is not UTF-8" in statuses(lake.context)[0].warnings[0]
    assert lake.run(table).all == []


def test_a_file_that_is_still_being_copied_is_read_once_it_is_whole(lake):
    table, rows = events("events", SCHEMA), [(*values[:1], "note", *values[2:]) for values in ROWS]
    whole = {
        "a.jsonl": as_lines().encode(),
        "b.csv": as_csv(rows, order=(3, 0, 1, 2)).encode(),
        "cut in its last field.csv": as_csv(rows).encode(),
        "c.json": json.dumps(objects(), indent=1).encode("utf-16"),
        "d.csv.gz": gzip.compress(as_csv().encode()),
        "e.parquet": parquet(id=["1", "2"], t=[at(1), at(2)]),
    }
    for name, content in whole.items():
        os.utime(lake.land("events", content[:-8], name))
    now = lake.context.clock()
    lake.context.clock = lambda: now
    lake.run(table)
    assert lake.rows(table, "id") == {}
    assert "raw.events: a.jsonl is still being written, it seems." in statuses(lake.context)[0].warnings

    for name, content in whole.items():
        os.utime(lake.land("events", content, name), (now.timestamp(),) * 2)
    lake.run(table)
    assert lake.rows(table, "_source_file") == dict.fromkeys(whole, 2)
    assert lake.quarantine(table, "origin") == {}


def test_a_file_waits_for_settle_and_one_that_is_written_again_under_a_read_holds_up_no_other(lake, monkeypatch):
    patient = events("patient", reader=lh.Files("patient", settle="1h"))
    for name, age in (("young", 3500), ("old", 3700)):
        os.utime(lake.land("patient", [row(name, at(0))]), (time.time() - age,) * 2)
    lake.run(patient)
    assert lake.rows(patient, "id") == {"old": 1}

    table, log = events("events"), lake.land("events", [row("logged", at(0))])
    lake.land("events", [row("other", at(0))])
    write = Batch.append

    def write_while_it_changes(*arguments):
        write(*arguments)
        log.write_text(log.read_text().upper())

    with monkeypatch.context() as patch:
        patch.setattr(Batch, "append", write_while_it_changes)
        lake.run(table)
    assert lake.rows(table, "id") == {"other": 1}


def test_a_file_with_an_old_modification_time_is_read_and_the_record_does_not_grow_with_files(lake):
    table = events("events")
    lake.land("events", [row("first", at(0))])
    lake.run(table)
    before = len(lake.iceberg(table).current_snapshot().summary["lakehouse.progress"])
    for _ in range(8):
        os.utime(lake.land("events", [row("old", at(0))]), (1, 1))
    lake.step(table)
    assert lake.rows(table, "id") == {"first": 1, "old": 8}
    lake.land("events", [row("last", at(0))])
    (commit,) = lake.step(table)
    assert len(commit.state.head.summary["lakehouse.progress"]) == pytest.approx(before, abs=40)


def test_a_backlog_of_many_different_headers_is_read_in_several_batches(lake, monkeypatch):
    monkeypatch.setattr(file_span, "_MAX_FORMS", 2)
    table = events("events")
    for number in range(4):
        lake.land("events", f"id,t,day {number}\n{number},2026-03-01T0{4 - number}:00,x\n", f"{number}.csv")
    watermarks = [commit.state.progress.watermark for commit in lake.run(table).all if commit.written]
    assert (watermarks, lake.rows(table, "id")) == ([None, at(4)], Counter("0123"))
