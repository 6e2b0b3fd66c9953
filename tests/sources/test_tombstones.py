from collections import Counter

import pytest

import lakehouse as lh
from tests.support.debezium import change, log
from tests.support.lake import at
from tests.support.registry import Registry

pytestmark = pytest.mark.xdist_group("kafka")


def test_a_tombstone_deletes_its_key_where_compaction_has_dropped_the_delete(lake, broker):
    def send(id_, *values):
        broker.send(topic, values, key=f'{{"id": {id_}}}')

    raw = log("rows", "id int, n int", lh.Kafka(topic := broker.create(), broker.address))
    rows = lh.latest("a.rows", raw, key="id")
    for id_ in (1, 2, 3, 4):
        send(id_, change("c", {"id": id_, "n": 1}, id_, at(1)))
    send(1, change("d", {"id": 1}, 5, at(2)), None)
    send(5, change("c", {"id": 5, "n": 1}, 6, at(2)), None)
    lake.run(rows)
    assert lake.rows(raw, "id") == Counter([1, 1, 2, 3, 4, 5, 5])

    send(2, None)
    broker.send(topic, [None], key='{"schema": {"fields": [{"field": "id", "type": "int32"}]}, "payload": {"id": 3}}')
    send(2, change("c", {"id": 2, "n": 2}, 9, at(3)))
    send(6, None)
    lake.run(rows)
    assert lake.rows(rows, "id", "n") == Counter([(2, 2), (4, 1)])
    assert lake.verify(rows).outcome == "right"
    assert not lake.quarantine(raw, "reason") + lake.quarantine(rows, "reason")


def test_a_tombstone_with_a_key_in_avro_passes_a_parse_an_expectation_and_an_event_time(lake, broker):
    def record(name, **types):
        return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in types.items()]}

    value, source = record("Value", id="int", t="string"), record("Source", lsn="long", ts_ms="long")
    with Registry() as registry:
        registry.register(1, record("Key", id="int"))
        registry.register(2, record("Envelope", after=value, source=source, op="string"))
        topic = broker.create()
        for id_ in (1, 2):
            created = registry.message(2, change("c", {"id": id_, "t": at(1).isoformat()}, id_))
            broker.send(topic, [created, None][:id_], key=registry.message(1, {"id": id_}))
        reader = lh.Kafka(topic, broker.address, schema_registry=registry.url)
        settings = {"parse": "SELECT id, t FROM rows", "event_time": "t", "expect": {"dated": "t IS NOT NULL"}}
        lake.run(rows := lh.latest("a.rows", log("rows", "id int, t timestamp", reader, **settings), key="id"))
    assert lake.rows(rows, "id") == {1: 1}
