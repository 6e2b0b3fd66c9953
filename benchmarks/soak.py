"""Whether a live table levels off: thousands of commits in one run, the last tenth against the second.

A source commits once for every landed file, which holds a minute of events. The table that cleans it catches up after
every tenth. One process does both, on one Spark Connect server with default settings. The figures are the source's,
with its ledger and quarantine.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

import lakehouse as lh
from assets.cleaned import playbacks
from assets.raw import raw_playbacks
from lakehouse.cli.processes import is_listening
from lakehouse.cli.spark_server import SparkServer
from lakehouse.demo.traffic import Traffic
from lakehouse.home import VARIABLE, home, landing
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.spark.setup.settings import remote_environment
from lakehouse.writing.batch import Commit

BOUND = 1.2
Sample = dict[str, float]


class Strict(Listener):
    def __init__(self) -> None:
        self.commits = 0

    def committed(self, commit: Commit) -> None:
        self.commits += commit.written > 0

    def warned(self, message: str) -> None:
        raise SystemExit(message)


def bytes_in(folder: Path) -> int:
    return sum(entry.stat().st_size for entry in os.scandir(folder))


def soak(commits: int, resident_mb: Callable[[], Sample]) -> list[Sample]:
    lake, pipeline = lh.Lake(), lh.Pipeline([playbacks], start="2026-03-01")
    spark, catalog = default_resources({})["pyspark"], lake.catalog()
    context = open_context(pipeline, lake, spark, lh.GlobalWatermark())
    source, consumer = (
        Scheduler(context, [raw_playbacks], counted := Strict()),
        Scheduler(context, [playbacks], Strict()),
    )
    start = time.time() - 60 * commits
    traffic, samples = Traffic(landing(), seed=1, start=start), []
    for number in range(1, commits + 1):
        traffic.land_until(start + 60 * number, rate=5)
        began = time.monotonic()
        source.catch_up()
        seconds = time.monotonic() - began
        if number % 10 == 1:
            consumer.catch_up()
        for scheduler in (source, consumer):
            scheduler.failures.raise_any()
        samples.append(
            {
                "batch_seconds": seconds,
                "snapshots": len(catalog.load_table(raw_playbacks.name).snapshots()),
                "metadata_mb": sum(map(bytes_in, home().glob("warehouse/raw/*/metadata"))) / 2**20,
                **resident_mb(),
            }
        )
        if number % (commits // 10) == 0:
            print(f"{number:5} {means(samples[-(commits // 10) :])}", file=sys.stderr, flush=True)
    if counted.commits != commits:
        raise SystemExit(f"{commits} files made {counted.commits} commits.")
    return samples


def means(samples: list[Sample]) -> Sample:
    """Not medians, which would hide the batches that do the upkeep."""
    return {name: round(statistics.fmean(sample[name] for sample in samples), 2) for name in samples[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=2000)
    commits = parser.parse_args().commits
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[VARIABLE] = scratch
        server = SparkServer(lh.spark_config(), home() / "spark.log")
        try:
            while not is_listening(server.port):
                server.require_alive()
                time.sleep(0.5)
            os.environ |= remote_environment(server.address)
            processes = {"python_mb": psutil.Process(), "java_mb": psutil.Process(server.process.pid)}
            samples = soak(commits, lambda: {name: p.memory_info().rss / 2**20 for name, p in processes.items()})
            SparkSession.active().stop()
        finally:
            server.stop(5)
    tenth = commits // 10
    second, last = means(samples[tenth : 2 * tenth]), means(samples[-tenth:])
    ratios = {name: round(last[name] / second[name], 2) for name in second}
    print(json.dumps({"commits": commits, "second_tenth": second, "last_tenth": last, "ratio": ratios}))
    if grown := [name for name, ratio in ratios.items() if ratio > BOUND]:
        raise SystemExit(f"More than {BOUND} times as large in the last tenth: {', '.join(grown)}")


if __name__ == "__main__":
    main()
