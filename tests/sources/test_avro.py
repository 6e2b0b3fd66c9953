"""Avro messages of every kind give rows or quarantine. The messages come from a frame, so no broker is needed."""

import json
from datetime import date, time
from decimal import Decimal, localcontext

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.readers.kafka.span import KafkaSpan
from tests.support.debezium import change, log
from tests.support.lake import at, events
from tests.support.registry import Registry

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 2}
MILLIS, MICROS = (
    {"type": type_, "logicalType": f"time-{unit}"} for type_, unit in (("int", "millis"), ("long", "micros"))
)


def record(name, **types):
    fields = [{"name": field, **(type_ if "default" in type_ else {"type": type_})} for field, type_ in types.items()]
    return {"type": "record", "name": name, "fields": fields}


@pytest.fixture
def read(spark, monkeypatch):
    """Gives the rows of a source that has read these messages, and the reasons for the others."""

    def read(declare, registry, messages):
        table = declare(lh.Kafka("topic", "127.0.0.1:1", schema_registry=registry.url))
        frame = spark.createDataFrame(list(enumerate(messages)), "_sequence long, value binary")
        kafka = F.lit(None).cast(table.reader.columns["_kafka"])
        frame = frame.withColumns({"_source_file": F.lit("topic-0"), "_kafka": kafka})
        monkeypatch.setattr(KafkaSpan, "_messages", lambda *_: frame)
        span = KafkaSpan(left=1, ranges={"topic": {}}, skipped={}, block=0, settings=None, avro=table.reader._avro)
        rows = sorted(span.read(spark, table.request).rows.toArrow().to_pylist(), key=lambda row: row["_sequence"])
        return [row for row in rows if not row["_reason"]], [row["_reason"] for row in rows if row["_reason"]]

    return read


def test_logical_types_that_spark_lacks_are_read_declared_or_not(read):
    nanos = {"type": "long", "logicalType": "timestamp-nanos"}
    fixed = MONEY | {"type": "fixed", "name": "Wide", "size": 27}
    types = {"price": ["null", MONEY], "prices": {"type": "array", "items": fixed}, "huge": MONEY, "other": "Wide"}
    types |= {"opens": MILLIS, "closes": record("Closing", at=MICROS), "millis": MILLIS, "t": nanos}
    huge = Decimal(f"-{'9' * 62}.25")
    values = {"price": Decimal("19.99"), "prices": [Decimal("-0.05")], "huge": huge, "other": Decimal("7.00")}
    values |= {"opens": time(1), "closes": {"at": time(23, 59, 59, 7)}, "millis": time(1), "t": 2678400 * 10**9}
    schema = "price decimal(12,2), prices array<decimal(12,2)>, huge string, opens string, closes struct<at: string>"
    with Registry() as registry, localcontext(prec=80):
        registry.register(1, record("Event", **types))
        messages = [registry.message(1, values), registry.message(1, values | {"price": huge})]
        (row,), reasons = read(
            lambda r: events("e", f"{schema}, millis int, t timestamp", reader=r), registry, messages
        )
    assert (row["price"], row["prices"], row["huge"]) == (Decimal("19.99"), [Decimal("-0.05")], str(huge))
    assert (row["opens"], row["closes"], row["millis"]) == ("01:00:00.000000", {"at": "23:59:59.000007"}, 3_600_000)
    assert (row["t"].date(), json.loads(row["_rescued"])) == (date(1970, 2, 1), {"other": "7.00"})
    assert reasons == ["price is not a readable decimal(12,2)"]


def test_debeziums_encodings_are_read_from_avro_too(read):
    day = {"type": "int", "connect.name": "io.debezium.time.Date"}
    variable = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")
    types = {"money": MONEY, "whole": MONEY | {"scale": 0}, "small": MONEY | {"precision": 9, "scale": 0}}
    types |= {"opens": MILLIS, "millis": MILLIS, "days": {"type": "array", "items": ["null", day]}}
    types |= {"rate": variable, "rates": {"type": "array", "items": variable["name"]}, "other": MONEY}
    half = {"scale": 1, "value": b"\5"}
    values = {"money": Decimal("19.99"), "whole": Decimal(1000), "small": Decimal(1000), "other": Decimal("0.10")}
    values |= {"opens": time(1), "millis": time(1), "days": [None, 1], "rate": half, "rates": [half]}
    source = record("Source", lsn="long", ts_ms="long")
    envelope = record(
        "Envelope", before=["null", record("Value", **types)], after=["null", "Value"], source=source, op="string"
    )
    schema = "money decimal(9,2), whole decimal(9,2), small decimal(9,2), opens string, millis int, days array<date>"
    with Registry() as registry:
        registry.register(1, envelope)
        messages = [registry.message(1, change("c", values, 1))]
        (row,), _ = read(lambda r: log("rows", f"{schema}, rate double, rates array<double>", r), registry, messages)
    assert [row[name] for name in ("money", "whole", "small", "rate", "rates")] == [
        Decimal("19.99"),
        1000,
        1000,
        0.5,
        [0.5],
    ]
    assert (row["opens"], row["millis"], row["days"]) == ("01:00:00.000000", 3_600_000, [None, date(1970, 1, 2)])
    assert json.loads(row["_rescued"]) == {"other": "0.10"}


def test_no_schema_or_id_stops_a_source_and_an_older_message_gets_the_defaults(read):
    def chain(length):
        return {"id": "node", "t": at(0), "next": chain(length - 1) if length > 1 else None}

    stamp, place = {"type": "long", "logicalType": "timestamp-micros"}, record("geo.Place", city="string")
    gained = {
        "country": {"type": "string", "default": "NO"},
        "since": {"type": {"type": "int", "logicalType": "date"}, "default": 1},
        "ID": {"type": "string", "default": "the same field, spelled otherwise"},
    }
    with Registry(password="a/b#c?d@e:f") as registry:
        registry.register(1, record("Event", id="string", t=stamp), subject="topic-value")
        registry.register(2, record("Event", t=stamp, **gained), subject="topic-value")
        registry.register(3, record("Placed", id="string", t=stamp, place="geo.Place"), refers_to=place)
        registry.delete_references_softly()
        registry.register(4, record("Node", id="string", t=stamp, next=["null", "Node"]))
        registry.serve(5, "{not Avro")
        registry.serve(6, json.dumps(record("Event", n={"type": "fixed", "name": "NoSize"})))
        registry.serve(7, '"gone.Type"', references=[{"name": "gone.Type", "subject": "gone", "version": 1}])
        old = {"id": "old", "t": at(0)}
        messages = [registry.message(1, old), registry.message(3, old | {"place": {"city": "Oslo"}})]
        messages += [registry.message(4, chain(length)) for length in (10, 11)]
        messages += [registry.message(1, old, claiming=id_) for id_ in (5, 6, 7, 2**31, 2**32 - 1)]
        schema = "id string, t timestamp, country string, since date, place struct<city: string>, next string"
        (first, placed, node), reasons = read(lambda r: events("e", schema, reader=r), registry, messages)
    assert (first["id"], first["country"], first["since"], first["_rescued"]) == ("old", "NO", date(1970, 1, 2), None)
    assert (placed["place"], node["next"].count("node")) == ({"city": "Oslo"}, 9)
    causes = ["10 deep", "5 is not valid Avro", "by the schema 6", "lacks gone.Type", str(2**31), str(2**32 - 1)]
    assert [cause in reason for cause, reason in zip(causes, reasons, strict=True)] == [True] * 6, reasons
