"""A wrong declaration fails at load, without Spark, naming the table, the line and the fix."""

from hashlib import sha256

import pytest

import lakehouse as lh
from tests.support.lake import events

raw = events("events")
titles = lh.reference("raw.titles", lh.Files("titles"), schema="id string", key="id")
COUNT = {"n": lh.count(raw)}

MISTAKES = {
    'such as "raw.orders"': lambda: lh.by_row("no_namespace", raw),
    "does not end in __quarantine": lambda: lh.by_row("a.b__quarantine", raw),
    "Wrap a folder as lh.Files": lambda: lh.source("a.b", "folder", schema="t timestamp", event_time="t"),
    "Did you mean time": lambda: events("x", "time timestamp", event_time="tiem"),
    "is declared string. Declare it timestamp": lambda: events("x", "t string"),
    "cannot be read. Write it as": lambda: events("x", "t timestamp, id"),
    "names a column twice": lambda: events("x", "t timestamp, T string"),
    "which lakehouse adds by itself": lambda: events("x", "t timestamp, _sequence int"),
    "watermark_delay is '5M', which is not a duration": lambda: events("x", watermark_delay="5M"),
    "Give 'hour' or 'day'": lambda: events("x", partition="week"),
    "takes no partitions=. Did you mean partition": lambda: events("x", partitions="day"),
    "since is 'yesterday', which is not a time": lambda: events("x", since="yesterday"),
    "key is empty": lambda: lh.reference("a.b", lh.Files("b"), schema="id string", key=[]),
    "Pass the table itself": lambda: lh.by_row("a.b", "raw.events"),
    "raw.titles, which has no event time": lambda: lh.interval_join("a.b", raw, titles, key="id"),
    r"must take \(rows, titles\)": lambda: lh.by_row("a.b", raw, lookups={"titles": titles})(lambda rows: rows),
    "expect is 'id > 0'. Write it as": lambda: lh.by_row("a.b", raw, expect="id > 0"),
    "Give 'inner' or 'left'": lambda: lh.interval_join("a.b", raw, raw, key="id", how="outer"),
    "inputs is empty": lambda: lh.by_time("a.b", inputs={}),
    "raw.titles, which has no event time. Declare it": lambda: lh.by_time("a.b", inputs={"titles": titles}),
    r"must take \(shown\)": lambda: lh.by_key("a.b", inputs={"shown": raw}, key="id")(lambda rows: rows),
    "Give a function or a SQL query": lambda: lh.by_key("a.b", inputs={"shown": raw}, key="id")(" "),
    "Give each table a name": lambda: lh.by_key("a.b", inputs=[raw], key="id"),
    "Give each a different name": lambda: lh.by_row("a.b", raw, lookups={"rows": titles}),
    "lh.by_key takes no since=": lambda: lh.by_key("a.b", inputs={"shown": raw}, key="id", since="now"),
    "lh.external takes no version=": lambda: lh.external("a.b", event_time="t", version=2),
    "with its namespace": lambda: lh.external("orders"),
    "window is zero": lambda: lh.aggregate("a.b", window="0s", metrics=COUNT),
    r"Write it as .*lh.count": lambda: lh.aggregate("a.b", window="1h", metrics={"n": "count(*)"}),
    "uses m, which is no key or metric": lambda: lh.aggregate("a.b", window="1h", metrics=COUNT, derive={"d": "n / m"}),
    "Give each name once": lambda: lh.aggregate("a.b", key="n", window="1h", metrics=COUNT),
    "aligns windows of whole days": lambda: lh.aggregate("a.b", window="1h", metrics=COUNT, timezone="Asia/Tokyo"),
    "Give a zone such as": lambda: lh.aggregate("a.b", window="1d", metrics=COUNT, timezone="Mars"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_with_its_table_and_line(message):
    with pytest.raises(lh.LakehouseError, match=rf"^[\w.]+ \(.*tests/.*\.py:\d+\): .*{message}"):
        MISTAKES[message]()


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: lh.Files("x", format="xml"), 'Give "json", "csv" or "parquet"'),
        (lambda: lh.Files("x", options={"seperator": ";"}), "has no option 'seperator'"),
        (lambda: lh.Files("x", options={"epochUnit": "minutes"}), "epochUnit is 'minutes': .*'s', 'ms', 'us' or 'ns'"),
        (lambda: lh.Kafka("127.0.0.1:9092", "topic"), "takes one topic's name or a list, and then the servers"),
        (lambda: lh.Kafka("topic", "127.0.0.1:9092", start="first"), 'if not "earliest" or "latest", is \'first\''),
        (lambda: lh.Kafka("topic", "127.0.0.1:9092", options={"sasl.mechanism": "PLAIN"}), "go in properties="),
        (lambda: lh.Kafka("topic", "127.0.0.1:9092", properties={"ssl.truststore.location": "a.jks"}), "Give a PEM"),
        (lambda: lh.GlobalWatermark(max_drift="6 hours"), "max_drift is '6 hours'"),
        (lambda: lh.Pipeline([raw, events("events")], start="2026-01-01"), "raw.events is declared twice"),
    ],
)
def test_a_wrong_setting_is_refused(declare, message):
    with pytest.raises(lh.LakehouseError, match=message):
        declare()


def test_the_shape_of_a_declaration_is_what_stored_records_hold():
    """If one of these digests changed, every such table would refuse to go on."""
    joined = lh.interval_join("a.b", raw, raw, key="id", after="6h")
    counted = lh.aggregate("a.c", key="id", window="1h", metrics=COUNT)
    stored_forms = [
        "('interval_join', ['raw.events', 'raw.events'], [('id', 'id')], 0, 21600000000, 'inner', 'all')",
        "('aggregate', ['id'], 3600000000, None, [('n', 'count', 'raw.events', None, None)])",
    ]
    assert [joined.shape, counted.shape] == [sha256(form.encode()).hexdigest()[:12] for form in stored_forms]
