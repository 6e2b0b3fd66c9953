import json
import random
import re
import time
from collections import Counter
from datetime import timedelta

import dagster as dg
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.operations.status import statuses
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.families.ingested.retry import retry
from tests.support import broker as kafka
from tests.support.command import lakehouse
from tests.support.demo import eventually
from tests.support.deployment import Deployment, hour
from tests.support.killed_run import killed_in_commit
from tests.support.lake import at, events, row

pytestmark = pytest.mark.xdist_group("kafka")


def messages(broker, topic, name="events", *, table=None, **settings):
    return events(name, reader=lh.Kafka(topic, broker.address, **settings), **table or {})


def places(lake, table):
    rows = lake.iceberg(table).scan().to_arrow().to_pylist()
    return Counter((r["id"], *(r["_kafka"][name] for name in ("key", "partition", "offset"))) for r in rows)


def test_each_message_lands_once_with_its_place_or_in_quarantine_and_later_partitions_are_read(lake, broker):
    topic = broker.create(2)
    table = messages(broker, topic)
    broker.send(topic, [row("a", at(1)), "broken", None, b"\xff", row("b", "01.03.2026 02:00")], key=b"\xfe")
    broker.send(topic, [row("c", at(1))], partition=1)
    lake.run(table)
    assert lake.run(table).all == []
    assert lake.quarantine(table, "origin", "record").keys() >= {(f"{topic}-0@1", "broken"), (f"{topic}-0@2", None)}

    broker.admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    broker.await_partitions(topic, 3)
    broker.send(topic, [row("d", at(3))], partition=2)
    lake.run(table)
    list(retry(lake.context, messages(broker, topic, options={"timestampFormat": "dd.MM.yyyy HH:mm"})))
    assert places(lake, table) == Counter(
        [("a", b"\xfe", 0, 0), ("b", b"\xfe", 0, 4), ("c", None, 1, 0), ("d", None, 2, 0)]
    )
    assert lake.quarantine(table, "origin") == {f"{topic}-0@{offset}": 1 for offset in (1, 2, 3)}
    assert lake.verify(table).outcome == "right"
    assert lake.store.load("raw.events__files") is None


def test_a_table_starts_at_the_latest_offsets_or_at_a_time_and_parse_sees_the_message(lake, broker):
    def stamped(rows):
        return rows.select("id", F.col("_kafka.timestamp").alias("t"))

    topic = broker.create(2)
    for number in (1, 2, 3):
        broker.send(topic, [{"id": str(number)}], timestamp=int(hour(number).timestamp() * 1000))
    latest = messages(broker, topic, "latest", start="latest", table={"schema": "id string", "parse": stamped})
    timed = messages(broker, topic, "timed", start=hour(2), table={"schema": "id string", "parse": stamped})
    lake.run(latest, timed)
    broker.send(topic, [{"id": "4"}], partition=1, timestamp=int(hour(4).timestamp() * 1000))
    lake.run(latest, timed)
    assert places(lake, latest) == {("4", None, 1, 0): 1}
    assert lake.rows(timed, "id", "t") == {(str(number), hour(number)): 1 for number in (2, 3, 4)}


def test_only_committed_transactions_are_read_and_an_open_one_is_waited_for(lake, broker):
    topic = broker.create()
    table, producer = messages(broker, topic), broker.producer(transactional_id=topic)
    producer.init_transactions(60)
    for name, end in (("kept", producer.commit_transaction), ("aborted", producer.abort_transaction), ("open", None)):
        producer.begin_transaction()
        broker.send(topic, [row(name, at(1))], producer=producer)
        if end:
            end(60)
    broker.send(topic, [row("behind it", at(1))])
    lake.run(table)
    assert lake.rows(table, "id") == {"kept": 1}
    producer.commit_transaction(60)
    eventually(lambda: lake.run(table) and lake.progress(table).cursor["topics"][topic]["offsets"] == [7], pause=0.1)
    assert lake.rows(table, "id") == {"kept": 1, "open": 1, "behind it": 1}
    assert (lake.run(table).all, lake.quarantine(table, "origin")) == ([], {})


def test_a_slow_partition_holds_the_watermark_until_it_is_idle_and_a_backlog_until_its_end(lake, broker):
    topic = broker.create(3)  # the third stays empty
    table = messages(broker, topic, table={"idle_after": "1h"})
    broker.send(topic, [row(str(n), at(n)) for n in (7, 8, 9)])
    broker.send(topic, [row("slow", at(2))], partition=1)
    lake.context.limits = Limits(ingest_messages=2)
    assert lake.step(table)[-1].state.progress.watermark is None
    broker.send(topic, [row("10", at(10))])
    assert lake.step(table)[-1].state.progress.watermark == at(2)
    lake.run(table)
    assert (lake.progress(table).watermark, statuses(lake.context)[0].waits_for) == (
        at(2),
        f"new messages in {topic}-1",
    )

    later = lake.context.clock() + timedelta(hours=2)
    lake.context.clock = lambda: later
    broker.send(topic, [row("11", at(11))])
    lake.run(table)
    assert (lake.progress(table).watermark, lake.rows(table, "id").total()) == (at(11), 6)


@pytest.mark.parametrize("partitions", [3, 17], ids=["measured in the write", "by a query"])
def test_only_accepted_rows_move_a_partitions_time(lake, broker, is_tiny, partitions):
    topic = broker.create(partitions)
    table = messages(broker, topic, table={"expect": {"named": "id != 'bad'"}})
    broker.send(topic, [row("a", at(5)), row("b", at(3)), row("bad", at(9))])
    broker.send(topic, [row("c", at(4))], partition=1)
    broker.send(topic, [row("bad", at(1))], partition=2)
    lake.run(table)
    latest = {name: partition.latest for name, partition in lake.progress(table).partitions.items()}
    assert latest == {f"{topic}-0": at(5), f"{topic}-1": at(4)}


def test_offsets_that_kafka_has_deleted_stop_the_table_until_it_is_told_to_skip_them(lake, broker):
    topic = broker.create()
    table, skipping = messages(broker, topic), messages(broker, topic, skip_gaps=True)
    broker.send(topic, [row("0", at(0))])
    lake.run(table)
    broker.send(topic, [row(str(n), at(0)) for n in (1, 2, 3)])
    (deleted,) = broker.admin.delete_records([TopicPartition(topic, 0, 3)]).values()
    deleted.result()
    with pytest.raises(lh.LakehouseError, match=rf"{topic}-0@1\.\.2: Kafka deleted these offsets.*skip_gaps=True"):
        lake.run(table)
    assert lake.rows(table, "id") == {"0": 1}
    lake.run(skipping)

    broker.admin.delete_topics([topic])[topic].result()
    broker.await_partitions(topic, 0)
    with pytest.raises(lh.LakehouseError, match=f"has no topic {topic}"):
        lake.run(table)
    broker.send(broker.create(name=topic), [row(f"new {n}", at(0)) for n in range(5)])
    with pytest.raises(lh.LakehouseError, match="deleted and created again"):
        lake.run(table)
    lake.run(skipping)
    assert lake.rows(table, "id") == Counter(["0", "3", *(f"new {n}" for n in range(5))])
    assert lake.quarantine(table, "origin") == {f"{topic}-0@1..2": 1, topic: 1}


def test_the_sensor_sees_messages_behind_tls_and_a_password_and_no_secret_is_kept(
    lake, broker, spark_server, monkeypatch, capfd
):
    def secured(**changes):
        properties = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": kafka.USER,
            "sasl.password": dg.EnvVar("KAFKA_PASSWORD"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": broker.certificate,
            "ssl.keystore.location": broker.key_store,
            "ssl.keystore.password": kafka.STORE_PASSWORD,
        }
        properties = {name: value for name, value in (properties | changes).items() if value}
        return events("events", reader=lh.Kafka(topic, broker.secure_address, properties=properties))

    topic = broker.create()
    monkeypatch.setenv("KAFKA_PASSWORD", kafka.PASSWORD)
    with dg.instance_for_test() as instance:
        deployment = Deployment(instance, [secured()])
        runs = [deployment.advance()]
        assert deployment.asking() == set()
        broker.send(topic, [row("a", hour(0))])
        assert deployment.asking() == {"landing"}
        runs.append(deployment.advance())
        assert (lake.rows("raw.events", "id"), deployment.asking()) == ({"a": 1}, set())

        broker.send(topic, [row("b", hour(0))])
        for jaas, message in (
            ('a.Login required username="reader" password="hush5d2b";', "Authentication failed"),
            ('a.Login required password="hush"5d2b";', "is not of the form"),
        ):
            with pytest.raises(lh.LakehouseError, match=message) as refusal:
                lake.run(secured(**{"sasl.username": None, "sasl.password": None, "sasl.jaas.config": jaas}))
            print(refusal.value)
        # Java's error repeats this value.
        runs.append(
            Deployment(instance, [secured(**{"ssl.keystore.type": "hush5d2b", "my.secret": "hush5d2b"})]).advance()
        )
        assert [run.success for run in runs] == [True, True, False]
        logged = repr([instance.all_logs(run.run_id) for run in runs])
    assert "[hidden]" in logged
    written = [path.read_bytes().decode("latin-1") for path in lake.home.rglob("*") if path.is_file()]
    everything = "".join([logged, *capfd.readouterr(), *written])
    assert not re.search("word.{1,20} 7f3a|store-9c1e|hush", everything)
    assert not re.search("word.{1,20} 7f3a|store-9c1e", spark_server[1].read_text())


@pytest.mark.long
def test_the_take_rate_pipeline_reads_kafka_exactly_once_through_kills_and_a_broker_restart(lake, broker, tmp_path):
    lakehouse("init", "project", cwd=tmp_path)
    project, topics = tmp_path / "project", {name: broker.create(2) for name in ("impressions", "playbacks")}
    declared = (project / "assets/raw.py").read_text()
    for name, topic in topics.items():
        declared = declared.replace(f'lh.Files("{name}")', f'lh.Kafka("{topic}", "{broker.address}")')
    (project / "assets/raw.py").write_text(declared)

    def send(round_):
        for n in range(4):
            who = {"profile_id": f"p{round_}{n}", "title_id": "t", "event_time": at(9, round_)}
            broker.send(topics["impressions"], [{"impression_id": f"i{round_}{n}", **who}, "broken"], n % 2, producer)
        broker.send(topics["playbacks"], [{"playback_id": f"v{round_}", **who}], round_ % 2, producer)

    producer, published = broker.producer(), set()
    send(0)
    lakehouse("run", cwd=project)
    for round_, commit in enumerate((2, 4, 7), 1):
        send(round_)
        if round_ == 2:
            broker.kill()
            broker.start()
        assert killed_in_commit(commit, "run", cwd=project)
        published.add(f"i{round_}0" in lake.rows("raw.impressions", "impression_id"))
    while True not in published:  # The two sources commit in any order, so it may take a later kill.
        assert killed_in_commit(commit := commit + 1, "run", cwd=project)
        published.add("i30" in lake.rows("raw.impressions", "impression_id"))
    assert published == {False, True}
    lakehouse("run", "--assume-complete", cwd=project)

    assert lake.rows("raw.impressions", "impression_id") == Counter(f"i{r}{n}" for r in range(4) for n in range(4))
    assert lake.rows("raw.impressions__quarantine", "record") == {"broken": 16}
    assert lake.rows("features.take_rate", "impressions", "plays") == {(16, 4): 1}
    status = json.loads(lakehouse("status", "--json", cwd=project).stdout)
    assert all(item["error"] is None and not item["waits_for"].startswith("a run") for item in status)


def test_a_topic_that_keeps_its_messages_under_a_new_id_stops_until_it_is_told_where_to_go_on(lake, broker):
    topic, kept, stamp = broker.create(), [row("a", at(0)), row("b", at(0))], int(time.time() * 1000)
    broker.send(topic, kept, timestamp=stamp)
    lake.run(messages(broker, topic))
    broker.admin.delete_topics([topic])[topic].result()
    broker.await_partitions(topic, 0)
    broker.send(broker.create(name=topic), kept, timestamp=stamp)
    broker.send(topic, [row("c", at(0))])

    with pytest.raises(lh.LakehouseError, match="has a new id") as refusal:
        lake.run(messages(broker, topic, skip_gaps=True))
    resume = json.loads(re.search(r"resume=(\{.*?\})", str(refusal.value))[1])
    lake.run(messages(broker, topic, resume=resume))
    broker.send(topic, [row("d", at(0))])
    lake.run(table := messages(broker, topic))
    assert (lake.rows(table, "id"), lake.quarantine(table, "origin")) == (Counter("abcd"), {})


def test_a_scram_login_serves_both_polling_and_spark(lake, broker):
    def secured(password):
        properties = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": "scrambled",
            "sasl.password": password,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": broker.certificate,
            "ssl.keystore.location": broker.key_store,
            "ssl.keystore.password": kafka.STORE_PASSWORD,
        }
        return events("events", reader=lh.Kafka(topic, broker.secure_address, properties=properties))

    broker.add_scram_user("scrambled", kafka.PASSWORD)
    broker.send(topic := broker.create(), [row("a", at(0))])
    with pytest.raises(lh.LakehouseError, match="Authentication failed"):
        lake.run(secured("wrong"))
    lake.run(secured(kafka.PASSWORD))
    assert lake.rows("raw.events", "id") == {"a": 1}


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_topic_of_a_thousand_partitions_keeps_its_metadata_under_two_megabytes(lake, broker):
    topic, producer, rng, sizes = broker.create(1000), broker.producer(), random.Random(1), []
    table = events("events", reader=lh.Kafka(topic, broker.address))
    sent = 0
    for batch in range(130):
        for partition in range(1000) if batch == 0 else rng.sample(range(1000), 20):
            for _ in range(rng.randrange(1, 100) if batch == 0 else 1):
                message = row(str(sent := sent + 1), at(0, batch, microseconds=rng.randrange(60 * 10**6)).isoformat())
                producer.produce(topic, json.dumps(message), partition=partition)
        assert producer.flush(120) == 0
        lake.run(table)
        sizes.append(len((stored := lake.iceberg(table)).io.new_input(stored.metadata_location)))
    assert lake.rows(table, "id") == Counter(map(str, range(1, sent + 1)))
    assert sizes[-1] < max(sizes) < 2_000_000, sizes
    print(max(sizes))
