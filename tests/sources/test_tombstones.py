from collections import Counter

import pytest

import lakehouse as lh
from tests.support.debezium import change, log
from tests.support.lake import at

pytestmark = pytest.mark.xdist_group("kafka")


def test_a_tombstone_deletes_its_key_where_compaction_has_dropped_the_delete(lake, broker):
    def send(id_, *values):
        broker.send(topic, values, key=f'{{"id": {id_}}}')

    raw = log("rows", "id int, n int", lh.Kafka(topic := broker.create(), broker.address), parse="SELECT * FROM rows")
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
