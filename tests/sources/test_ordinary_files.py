"""Files as other tools write them."""

import json
import math
import random
import time
import uuid
from collections import Counter
from datetime import date, timedelta
from datetime import time as time_of_day
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import fs

import lakehouse as lh
from lakehouse.readers.files.folder import Folder
from lakehouse.runtime.families.ingested.retry import retry
from tests.support.lake import at, events, parquet, row


def test_folders_named_like_columns_give_their_values_in_every_format(lake):
    schema = "id string, t timestamp, dt date, country string"
    table = events("events", schema, expect={"known": "id != 'retried'"})
    lake.land("events", parquet(id=["parquet"], t=[at(0)]), "dt=2026-12-20/country=DE/a.parquet")
    lake.land("events", "id,t\ncsv,2026-03-01\n", "DT=2026-12-21/other=1/country=a%2Fb+c%3D%25/a.csv")
    lake.land("events", [{"id": "json", "t": at(0)}], "dt=__HIVE_DEFAULT_PARTITION__/country=100%/a.jsonl")
    lake.land(
        "events", [{"id": "own", "t": at(0), "country": "FR"}, {"id": "retried", "t": at(0)}], "country=DE/a.json"
    )
    lake.land("events", [{"id": "unreadable", "t": at(0)}], "dt=soon/a.jsonl")
    lake.run(table)
    list(retry(lake.context, events("events", schema)))
    assert lake.rows(table, "id", "dt", "country") == Counter(
        [
            ("parquet", date(2026, 12, 20), "DE"),
            ("csv", date(2026, 12, 21), "a/b+c=%"),
            ("json", None, "100%"),
            ("own", None, "FR"),
            ("retried", None, "DE"),
        ]
    )
    assert lake.quarantine(table, "origin", "reason") == {("dt=soon/a.jsonl", "dt is not a readable date"): 1}


def test_what_spark_writes_as_partitioned_csv_without_a_header_is_read_back(lake, spark):
    rows = spark.sql("SELECT 'a' AS id, 'x: y/z' AS key, TIMESTAMP '2026-03-01 01:00:00Z' AS t")
    rows.write.partitionBy("key").csv(str(lake.home / "landing/events"))
    lake.run(table := events("events", reader=lh.Files("events", options={"header": False})))
    assert lake.rows(table, "id", "key", "t") == {("a", "x: y/z", at(1)): 1}


def test_no_name_stops_a_source(lake):
    stems = [
        "ok",
        "export[1] 10:00",
        "a{b,c}*?:",
        "10:00/x",
        "back\\slash",
        "100% #1",
        "a,b",
        "new\nline",
        " é+ ",
        "${x}",
    ]
    names = [f"{stem}.{ending}" for stem in stems for ending in ("jsonl", "parquet")]
    for name in names:
        lake.land("events", [row(name, at(0))] if name.endswith("l") else parquet(id=[name], t=[at(0)]), name)
    lake.run(table := events("events"))
    assert lake.rows(table, "id", "_source_file") == Counter((name, name) for name in names)


def test_parquet_is_read_with_any_type_and_compression_that_pyarrow_writes(lake):
    id_ = uuid.UUID(int=7)
    ids = pa.array([id_.bytes, None], pa.uuid())
    others = {
        "uuid": (ids, str(id_)),
        "uuids": (pa.ListArray.from_arrays([0, 1, 2], ids), [str(id_)]),
        "half": (pa.array([1.5, None], pa.float32()).cast(pa.float16()), 1.5),
        "time": (pa.array([time_of_day(1, 2, 3), None], pa.time32("ms")), "01:02:03.000"),
        "span": (pa.array([timedelta(seconds=3), None], pa.duration("s")), 3),
        "huge": (pa.array([2**64 - 1, None], pa.uint64()), str(2**64 - 1)),
        "wide": (pa.array([Decimal(10**40), None], pa.decimal256(50)), str(10**40)),
        "none": (pa.nulls(2), None),
        "json": (pa.array(["{}", None], pa.json_()), "{}"),
        "pair": (pa.array([[1, 2], [3, 4]], pa.list_(pa.uint8(), 2)), [1, 2]),
        "tags": (pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.uint32())), {"a": 1}),
        "part": (pa.array([{"a b": 1}, None], pa.struct({"a b": pa.uint16()})), {"a b": 1}),
        "kind": (pa.array(["a", None]).dictionary_encode(), "a"),
        "_sequence": (pa.array([5, None]), 5),
    }
    table, times = events("events", "id string, t timestamp, n int"), pa.array([at(1)] * 2, pa.timestamp("ns", "UTC"))
    for codec in ("brotli", "lz4", "zstd", "gzip", "none"):
        lake.land("events", parquet({"compression": codec}, id=[codec], t=[at(1)], n=[1]), f"{codec}.parquet")
    lake.run(table)
    lake.land("events", parquet(id=ids, t=times, n=[1, 2], **{k: v for k, (v, _) in others.items()}), "types.parquet")
    lake.run(table)

    assert lake.quarantine(table, "origin", "reason") == {}
    firsts = [(id, at(1), 1) for id in ("brotli", "lz4", "zstd", "gzip", "none", str(id_))]
    assert lake.rows(table, "id", "t", "n") == Counter([*firsts, (None, at(1), 2)])
    (rescued,) = (text for id, text in lake.rows(table, "id", "_rescued") if id == str(id_))
    assert json.loads(rescued) == {name: value for name, (_, value) in others.items()}


def test_nan_and_infinities_are_read_as_python_writes_them(lake):
    table = events("events", "id string, t timestamp, f double, fs array<float>, exact decimal(30,20)")
    line = '{{"id": "NaN \\" -Infinity", "t": "2026-03-01", "f": {0}, "fs": [{0}], "exact": -1.23456789012345678901}}'
    lake.land("events", [line.format(json.dumps(value)) for value in (math.nan, math.inf, -math.inf)])
    lake.run(table)
    assert lake.rows(table, "id", "exact") == {('NaN " -Infinity', Decimal("-1.23456789012345678901")): 3}
    stored = lake.iceberg(table).scan().to_arrow().to_pylist()
    assert sorted(f"{r['f']} {r['fs']}" for r in stored) == ["-inf [-inf]", "inf [inf]", "nan [nan]"]


def test_a_fraction_keeps_its_digits_wherever_it_is_the_only_one_on_its_line(lake):
    table, digits = (
        events("events", "id string, t timestamp, d decimal(38,22), ds array<decimal(38,22)>"),
        "1." + "0" * 20 + "1",
    )
    fields = {"plain": f'"d": {digits}', "nested": f'"ds": [{digits}]', "undeclared": f'"other": {digits}'}
    lake.land("events", [f'{{"id": "{id_}", "t": "2026-03-01", {field}}}' for id_, field in fields.items()])
    lake.run(table)
    stored = {r["id"]: r for r in lake.iceberg(table).scan().to_arrow().to_pylist()}
    assert (stored["plain"]["d"], stored["nested"]["ds"]) == (Decimal(digits), [Decimal(digits)])
    assert json.loads(stored["undeclared"]["_rescued"]) == {"other": digits}


def test_a_damaged_line_is_quarantined_alone_and_a_named_encoding_is_read_by(lake):
    lake.land("events", b"id,t\ncaf\xe9,2026-03-01\n" + "naïve,2026-03-01\n".encode(), "damaged.csv")
    lake.run(table := events("events"))
    assert (lake.rows(table, "id"), lake.quarantine(table, "origin")) == ({"naïve": 1}, {"damaged.csv": 1})

    lake.land("told", "id,t\nŁódź,2026-03-01\n".encode("cp1250"), "polish.csv")
    lake.run(told := events("told", reader=lh.Files("told", options={"encoding": "windows-1250"})))
    assert lake.rows(told, "id") == {"Łódź": 1}


def test_the_reason_names_the_nested_field_and_its_value(lake):
    table = events("events", "t timestamp, after struct<d: date, prices: map<string, decimal(10,2)>>")
    afters = [{"d": "2026-03-01", "prices": {"a": "dear"}}, {"d": "soon"}, {"prices": 3}]
    lake.land("events", [{"t": at(0), "after": after} for after in afters])
    lake.run(table)
    assert set(lake.quarantine(table, "reason")) == {
        "after.prices[] is not a readable decimal(10,2); the value is dear",
        "after.d is not a readable date; the value is soon",
        "after.prices is not a readable map<string,decimal(10,2)>",
    }


def test_a_json_number_keeps_its_value_however_it_is_spelled(lake):
    rng = random.Random(1)

    def digits():
        return "".join(rng.choices("0019", k=rng.choice([1, 3, 7, 9, 17, 45])))

    def number():
        exponent = f"{rng.choice('eE')}{rng.choice(['', '+', '-'])}{rng.choice([0, 7, 15, 23, 400])}"
        return f"{rng.choice(['', '-'])}{int(digits())}{rng.choice(['', '.' + digits()])}{rng.choice(['', exponent])}"

    numbers = {str(id_): (number(), number()) for id_ in range(500)}
    line = '{{"id": "{0}", "t": "2026-03-01", "note": "\\": {1},", "plain": {1} , "nested": [{2},"{1}"]}}\n'
    lake.land("events", "".join(line.format(id_, *pair) for id_, pair in numbers.items()), "numbers.jsonl")
    lake.run(table := events("events", "id string, t timestamp, note string, plain string, nested string"))
    stored = lake.rows(table, "id", "note", "plain", "nested")
    found = {id_: (note, Decimal(one), json.loads(nested, parse_float=Decimal)) for id_, note, one, nested in stored}
    assert found == {id_: (f'": {a},', Decimal(a), [Decimal(b), a]) for id_, (a, b) in numbers.items()}


def test_a_number_with_an_exponent_is_exact_in_its_column_or_quarantined(lake):
    exact = ['"b": 9.007199254740993e15', '"b": 1e+16', '"d": 1.2345678901234567891E17']
    unfit = ['"b": 1e-400', '"b": 1.0000000000000000001', '"d": 1e-99999999', '"d": 1e400', '"d": 01e400', "1e400: 1"]
    lake.land("events", "".join(f'{{"t": "2026-03-01", {field}}}\n' for field in exact + unfit), "numbers.jsonl")
    lake.run(table := events("events", "t timestamp, b bigint, d decimal(20,2)"))
    wanted = [(9007199254740993, None), (10**16, None), (None, Decimal("123456789012345678.91"))]
    assert lake.rows(table, "b", "d") == Counter(wanted)
    assert lake.quarantine(table, "reason").total() == len(unfit)


def test_a_value_is_read_exactly_or_quarantined(lake):
    table = events("events", "id string, t timestamp, f float, until timestamp, m map<int,int>, s struct<a: int>")
    given = {"fine": {"f": 1.5, "m": {"1": 2}}, "huge": {"f": 1e300}, "days": {"f": "1d"}, "key": {"m": {"x": 1}}}
    lake.land("events", [{"id": id, "t": at(0), **values} for id, values in given.items()])
    until = pa.array([0, 2**63 - 1], pa.timestamp("ms", "UTC"))
    twins = pa.array([[(1, 2), (1, 3)], None], pa.map_(pa.int32(), pa.int32()))
    lake.land("events", parquet(id=["1970", "for ever"], t=[at(0)] * 2, until=until), "times.parquet")
    lake.land("events", "id,t\na,2026-03-01\n".encode("utf-16") + b"\0\xd8x\0", "damaged.csv")
    lake.run(table)
    found = lake.sql("SELECT id, f, m[1], unix_seconds(until) FROM lake.raw.events ORDER BY id")
    assert found == [("1970", None, None, 0), ("fine", 1.5, 2, None)]
    reasons = Counter(reason.partition(";")[0] for reason in lake.quarantine(table, "reason").elements())
    assert reasons == {
        "f is not a readable float": 2,
        "m is not a readable map<int,int>": 1,
        "until is not a readable timestamp": 1,
        "the file is not whole utf-16 text": 1,
    }
    lake.land("events", parquet(id=["twins"] * 2, t=[at(0)] * 2, m=twins), "maps.parquet")
    assert [commit.written for commit in lake.run(table).all] == [2]


@pytest.mark.timeout(120)
def test_a_header_beyond_the_limit_is_refused_at_once(lake):
    names = [f"c{number}" for number in range(30_000)]
    lake.land("events", f"id,t,{','.join(names)}\na,2026-03-01{',1' * len(names)}\n", "wide.csv")
    lake.land("events", [row("other", at(0))])
    lake.run(table := events("events"))
    assert lake.rows(table, "id") == {"other": 1}
    ((origin, reason),) = lake.quarantine(table, "origin", "reason")
    assert (origin, "more than 20,000 fields" in reason) == ("wide.csv", True)


@pytest.mark.long
def test_the_time_of_a_batch_grows_no_faster_than_its_columns(lake):
    def seconds(width):
        types = {f"c{number}": ("int", "string", "double")[number % 3] for number in range(width)}
        table = events(f"w{width}", "t timestamp, " + ", ".join(f"{name} {type_}" for name, type_ in types.items()))
        lake.run(table)
        lake.land(f"w{width}", [{"t": at(0), **dict.fromkeys(types, 7)}] * 10)
        started = time.monotonic()
        lake.run(table)
        took = time.monotonic() - started
        assert lake.rows(table, "c0", "c1", "c2") == {(7, "7", 7.0): 10}
        return took

    _, narrow, wide = map(seconds, (101, 100, 1000))
    print(f"{narrow:.1f} s and {wide:.1f} s")
    assert wide < 13 * narrow


@pytest.mark.long
def test_a_small_batch_may_have_over_a_thousand_columns_of_text(lake):
    names = [f"c{number}" for number in range(1500)]
    table = events("wide", "t timestamp, " + ", ".join(f"{name} string" for name in names))
    lake.land("wide", [{"t": at(0), **dict.fromkeys(names, "x")}] * 3)
    lake.run(table)
    assert lake.rows(table, "c0", "c1499") == {("x", "x"): 3}


class FailingDisk(fs.FileSystemHandler):
    """Opens a file, and fails to read it."""

    def open_input_file(self, path):
        class Failing:
            closed = False

            def __getattr__(self, name):
                return getattr(stream, name)

            def read(self, *_):
                raise OSError("Input/output error")

        stream = open(path, "rb")  # noqa: PTH123, SIM115
        return pa.PythonFile(Failing(), "r")


FailingDisk.__abstractmethods__ = frozenset()


def test_a_file_is_tried_again_after_a_failure_of_the_disk(lake, monkeypatch):
    table, file = events("events"), Folder.file
    lake.land("events", parquet(id=["a"], t=[at(0)]), "a.parquet")
    with monkeypatch.context() as patch:
        system = fs.PyFileSystem(FailingDisk())
        patch.setattr(Folder, "file", lambda *given: type(found := file(*given))(system, found.path, found.size))
        with pytest.raises(lh.LakehouseError, match=r"a\.parquet could not be read: Input/output error"):
            lake.run(table)
    lake.run(table)
    assert (lake.rows(table, "id"), lake.quarantine(table, "origin")) == ({"a": 1}, {})
