"""One hop for 3,900 messages a second of 1 KB, with a commit every 10 s: from an Iceberg table, and from Kafka.

Latency is from a message's event time until it is visible. The greatest rate is that at which a burst is taken in.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from pyiceberg.table.snapshots import Snapshot
from pyspark.sql import DataFrame, SparkSession

from benchmarks.sides import flink, messages, ours, streaming
from benchmarks.sides.events import create_like
from benchmarks.sides.feed import INTERVAL, Feed, Schedule, Watch
from benchmarks.sides.harness import drop, scratch_lake
from benchmarks.sides.messages import RATE
from benchmarks.sides.running import Running
from lakehouse.home import home
from tests.support.broker import Broker

IN_COMMIT = RATE * INTERVAL
_BURST = 15 * IN_COMMIT
_STEP = RATE // 20  # the messages that are sent together, and of which one is timed
# A turn's first commit is not measured, since it meets a side that has been idle.
_TURN, _TURNS_TO_WARM_UP = Schedule(warm_up=1, rounds=1, in_round=3), 1

Start = Callable[..., Running]
Figures = dict[str, float]
FROM_KAFKA: dict[str, Start] = {"lakehouse": partial(ours.start, "hop"), "streaming": partial(streaming.start, "hop")}
FROM_ICEBERG = FROM_KAFKA | {"flink": flink.start_hop}


class Side(NamedTuple):
    """All sides stay up, each with an input of its own, and only one at a time gets messages."""

    running: Running
    watch: Watch
    send: Callable[[int], float]
    """Gives it the commit of this number, and returns the time at which its last message happened."""

    def take(self, number: int, total: int) -> float:
        """Sends one commit, and gives the seconds until the side held `total` messages."""
        sent = self.send(number)
        self.running.wait_until(partial(self.watch.has, total))
        return self.watch.first_had(total) - sent


def from_iceberg(spark: SparkSession, rounds: int) -> dict[str, Figures]:
    feed, steady = Feed("raw.messages"), [(number + 1) * IN_COMMIT for number in range(_commits(rounds))]
    ends = steady + [steady[-1] + (burst + 1) * _BURST for burst in range(rounds)]
    spark.sql("CREATE NAMESPACE raw")
    create_like("raw.messages", messages.rows(spark, 0, 0))
    for start, end in zip([0, *ends], ends, strict=False):
        messages.rows(spark, start, end).writeTo("raw.messages").option("distribution-mode", "none").append()
        feed.mark()
    with ExitStack() as stack:
        sides = {}
        for name, start_side in FROM_ICEBERG.items():
            (own := feed.copy_as(f"raw.{name}")).publish(0)
            sides[name] = Side(stack.enter_context(start_side(name)), Watch(f"{name}.messages", _rows), own.publish)
        figures = _take_turns(sides, rounds, jitter=1)
        bursts = [{name: s.take(n, ends[n]) for name, s in sides.items()} for n in range(len(steady), len(ends))]
    expected = _fingerprint(spark.table("raw.messages"))
    for name in sides:
        figures[name]["greatest_rate"] = round(_BURST / statistics.median(burst[name] for burst in bursts), -2)
        _require_and_drop(spark, name, expected)
    return figures


def from_kafka(spark: SparkSession, rounds: int) -> dict[str, Figures]:
    topics = {name: f"{name}_kafka" for name in FROM_KAFKA}
    with _broker() as broker, ExitStack() as stack:
        sides = {}
        for name, topic in topics.items():
            (send := _sender(broker, topic))(0)
            running = stack.enter_context(FROM_KAFKA[name](topic, broker.address))
            sides[name] = Side(running, Watch(f"{topic}.messages", _rows), send)
        figures = _take_turns(sides, rounds, jitter=0)
    expected = _fingerprint(messages.rows(spark, 0, _commits(rounds) * IN_COMMIT))
    for topic in topics.values():
        _require_and_drop(spark, topic, expected)
    return figures


@contextmanager
def _broker() -> Iterator[Broker]:
    (folder := home() / "broker").mkdir()
    (broker := Broker(folder)).start()
    try:
        yield broker
    finally:
        broker.kill()


def _sender(broker: Broker, topic: str) -> Callable[[int], float]:
    """Makes a topic. The function sends it ten seconds of messages, as they happen."""
    broker.create(2, topic)
    producer = broker.producer()

    def send(number: int) -> float:
        began, first = time.time(), number * IN_COMMIT
        for done in range(0, IN_COMMIT, _STEP):
            time.sleep(max(0, began + done / RATE - time.time()))
            for message in range(first + done, first + done + _STEP):
                producer.produce(topic, messages.as_json(message), partition=message % 2)
            producer.poll(0)
        return began + INTERVAL

    return send


def _commits(rounds: int) -> int:
    return 1 + (_TURNS_TO_WARM_UP + rounds) * _TURN.last


def _take_turns(sides: Mapping[str, Side], rounds: int, jitter: float) -> dict[str, Figures]:
    for side in sides.values():
        side.running.wait_until(partial(side.watch.has, IN_COMMIT))
    firsts = range(0, _commits(rounds) - 1, _TURN.last)
    turns = [{name: _turn(side, first, jitter) for name, side in sides.items()} for first in firsts]
    figures = {}
    for name in sides:
        own = [turn[name] for turn in turns[_TURNS_TO_WARM_UP:]]
        figures[name] = {key: statistics.median(turn[key] for turn in own) for key in own[0]}
        figures[name]["greatest_latency_seconds"] = max(turn["greatest_latency_seconds"] for turn in own)
    return figures


def _turn(side: Side, after: int, jitter: float) -> Figures:
    """The messages of a commit have happened evenly over the ten seconds before it was sent."""
    in_dagster = side.running.cpu_seconds("dagster")
    sent, cores = _TURN.play(side.running, lambda number: side.send(after + number), jitter)
    in_dagster = side.running.cpu_seconds("dagster") - in_dagster
    side.running.wait_until(partial(side.watch.has, (after + _TURN.last + 1) * IN_COMMIT))
    waits = [
        side.watch.first_had((after + number) * IN_COMMIT + offset + 1) - (sent[number] - INTERVAL + offset / RATE)
        for number in _TURN.measured[0]
        for offset in range(0, IN_COMMIT, _STEP)
    ]
    figures = {
        "latency_seconds": round(statistics.median(waits), 2),
        "greatest_latency_seconds": round(max(waits), 1),
        "cores": cores,
        "dagster_cores": round(in_dagster / (_TURN.last * INTERVAL), 3),
    }
    print(side.running.name, figures, file=sys.stderr)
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
    with scratch_lake() as spark:
        found = {f"from_{name}": inputs[name](spark, given.rounds) for name in given.inputs}
    worst = {
        f"worst_{key}_over_streaming": round(max(s["lakehouse"][of] / s["streaming"][of] for s in found.values()), 2)
        for key, of in {"cpu": "cores", "latency": "latency_seconds"}.items()
    }
    engine = (
        (sides["lakehouse"]["cores"] - sides["lakehouse"]["dagster_cores"]) / sides["streaming"]["cores"]
        for sides in found.values()
    )
    print(json.dumps(found | worst | {"engine_cpu_over_streaming": round(max(engine), 2)}))


if __name__ == "__main__":
    main()
