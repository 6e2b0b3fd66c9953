"""One hop for 3,900 messages a second of 1 KB, with a commit every 10 s: from an Iceberg table, and from Kafka.

Latency is from a message's event time until it is visible. The greatest rate is that at which a burst is taken in.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from pyiceberg.table.snapshots import Snapshot
from pyspark.sql import DataFrame, SparkSession

from benchmarks.sides import flink, messages, ours, streaming
from benchmarks.sides.events import create_like
from benchmarks.sides.feed import INTERVAL, Feed, Schedule, Watch
from benchmarks.sides.harness import drop, scratch_lake
from benchmarks.sides.messages import RATE, TOPIC
from benchmarks.sides.running import Running
from lakehouse.home import home
from tests.support.broker import Broker

IN_COMMIT = RATE * INTERVAL
_BURST = 15 * IN_COMMIT
_STEP = RATE // 20  # the messages that are sent together, and of which one is timed

Start = Callable[..., Running]
Figures = dict[str, float]
FROM_KAFKA: dict[str, Start] = {"lakehouse": partial(ours.start, "hop"), "streaming": partial(streaming.start, "hop")}
FROM_ICEBERG = FROM_KAFKA | {"flink": flink.start_hop}


def from_iceberg(spark: SparkSession, schedule: Schedule) -> Iterator[tuple[str, Figures]]:
    feed, steady = Feed("raw.messages"), [(number + 1) * IN_COMMIT for number in range(schedule.last + 1)]
    ends = steady + [steady[-1] + (burst + 1) * _BURST for burst in range(schedule.rounds)]
    spark.sql("CREATE NAMESPACE raw")
    create_like("raw.messages", messages.rows(spark, 0, 0))
    for start, end in zip([0, *ends], ends, strict=False):
        messages.rows(spark, start, end).writeTo("raw.messages").option("distribution-mode", "none").append()
        feed.mark()
    expected = _fingerprint(spark.table("raw.messages"))
    for name, start_side in FROM_ICEBERG.items():
        watch, bursts = Watch(f"{name}.messages", _rows), []
        feed.publish(0)
        with start_side(name) as side:
            side.wait_until(partial(watch.has, ends[0]))
            published, cores = schedule.play(side, feed.publish)
            side.wait_until(partial(watch.has, steady[-1]))
            for number in range(len(steady), len(ends)):
                began = feed.publish(number)
                side.wait_until(partial(watch.has, ends[number]))
                bursts.append(_BURST / (watch.first_had(ends[number]) - began))
        _require_and_drop(spark, name, expected)
        yield (
            name,
            _figures(schedule, watch, published, cores) | {"greatest_rate": round(statistics.median(bursts), -2)},
        )


def from_kafka(spark: SparkSession, schedule: Schedule) -> Iterator[tuple[str, Figures]]:
    total = (schedule.last + 1) * IN_COMMIT
    expected = _fingerprint(messages.rows(spark, 0, total))
    for name, start_side in FROM_KAFKA.items():
        watch = Watch(f"{(namespace := f'{name}_kafka')}.messages", _rows)
        with _topic(namespace) as (address, send), start_side(namespace, address) as side:
            send(0)
            side.wait_until(partial(watch.has, IN_COMMIT))
            sent, cores = schedule.play(side, send, jitter=0)
            side.wait_until(partial(watch.has, total))
        _require_and_drop(spark, namespace, expected)
        yield name, _figures(schedule, watch, sent, cores)


@contextmanager
def _topic(name: str) -> Iterator[tuple[str, Callable[[int], float]]]:
    """A new broker, and a function that sends ten seconds of messages as they happen and gives the time at its end."""
    (folder := home() / name).mkdir()
    broker = Broker(folder)
    broker.start()

    def send(number: int) -> float:
        began, first = time.time(), number * IN_COMMIT
        for done in range(0, IN_COMMIT, _STEP):
            time.sleep(max(0, began + done / RATE - time.time()))
            for message in range(first + done, first + done + _STEP):
                producer.produce(TOPIC, messages.as_json(message), partition=message % 2)
            producer.poll(0)
        return began + INTERVAL

    try:
        broker.create(2, TOPIC)
        producer = broker.producer()
        yield broker.address, send
    finally:
        broker.kill()


def _figures(schedule: Schedule, watch: Watch, ended: dict[int, float], cores: float) -> Figures:
    """The messages of a commit have happened evenly over the ten seconds before it `ended`."""

    def waits(numbers: Sequence[int]) -> list[float]:
        sample = ((number, offset) for number in numbers for offset in range(0, IN_COMMIT, _STEP))
        return [watch.first_had(n * IN_COMMIT + i + 1) - (ended[n] - INTERVAL + i / RATE) for n, i in sample]

    rounds = [waits(numbers) for numbers in schedule.measured]
    figures = {
        "latency_seconds": round(statistics.median(map(statistics.median, rounds)), 1),
        "greatest_latency_seconds": round(max(map(max, rounds)), 1),
        "cores": cores,
    }
    print(figures, file=sys.stderr)
    return figures


def _rows(snapshot: Snapshot) -> list[int]:
    return [int(snapshot.summary["total-records"] or 0)]


def _fingerprint(rows: DataFrame) -> tuple[int, int]:
    return tuple(rows.selectExpr("count(*)", "bit_xor(xxhash64(id, event_time, body))").collect()[0])


def _require_and_drop(spark: SparkSession, namespace: str, expected: tuple[int, int]) -> None:
    if (found := _fingerprint(spark.table(f"{namespace}.messages"))) != expected:
        raise SystemExit(f"{namespace} has {found} as the number and hash of its messages, and not {expected}.")
    drop(namespace)


def main() -> None:
    inputs = {"iceberg": from_iceberg, "kafka": from_kafka}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=inputs, default=list(inputs))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    schedule = Schedule(warm_up=3, rounds=given.rounds, in_round=3)
    with scratch_lake() as spark:
        found = {f"from_{name}": dict(inputs[name](spark, schedule)) for name in given.inputs}
    worst = {
        f"worst_{key}_over_streaming": round(max(s["lakehouse"][of] / s["streaming"][of] for s in found.values()), 2)
        for key, of in {"cpu": "cores", "latency": "latency_seconds"}.items()
    }
    print(json.dumps(found | worst))


if __name__ == "__main__":
    main()
