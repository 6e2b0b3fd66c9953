"""An idle tick of the landing sensor over many ingested files, and large files under one memory cap."""

import argparse
import gzip
import json
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import dagster as dg
import psutil
from dagster_pyspark import LazyPySparkResource
from pyarrow import fs

import lakehouse as lh
from lakehouse.orchestration.resources import open_context
from lakehouse.runtime.scheduler import Scheduler

HEAP = "512m"


def source(name: str) -> lh.Table:
    return lh.source(f"raw.{name}", lh.Files(name), schema="id bigint, note string, t timestamp", event_time="t")


def ingest(table: lh.Table) -> tuple[int, int]:
    """The table's rows, and the length of its progress record."""
    pipeline, spark = lh.Pipeline([table], start="2026-03-01"), lh.spark_config() | {"spark.driver.memory": HEAP}
    resources = lh.Lake(), LazyPySparkResource(spark_config=spark), lh.GlobalWatermark()
    scheduler = Scheduler(context := open_context(pipeline, *resources), pipeline.tables)
    scheduler.catch_up()
    scheduler.failures.raise_any()
    state = context.store.reload(table.name)
    return state.rows, len(state.recorded.summary["lakehouse.progress"])


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def idle_tick(landing: Path, files: int) -> dict[str, object]:
    table, folder, record_bytes = source("many"), landing / "many", {}
    folder.mkdir(parents=True)
    for first, last in ((0, 10), (10, files)):
        for number in range(first, last):
            (folder / f"part-{number:06}.jsonl").write_text(json.dumps({"id": number, "t": "2026-03-01"}) + "\n")
        started = time.monotonic()
        rows, record_bytes[last] = ingest(table)
        assert rows == last
    seconds = round(time.monotonic() - started)

    pipeline = lh.Pipeline([table], start="2026-03-01")
    sensor, cursor = lh.build_landing_sensor(pipeline, lh.build_advance_job(pipeline)), None

    def tick() -> None:
        nonlocal cursor
        with dg.build_sensor_context(instance=instance, cursor=cursor, resources={"lake": lh.Lake()}) as context:
            result = sensor.evaluate_tick(context)
        assert result.skip_message == "Every table is up to date."
        cursor = result.cursor

    works = {
        "tick": tick,
        "listdir": lambda: os.listdir(folder),  # noqa: PTH208
        "walk": lambda: list(os.walk(folder)),
        "listing_with_sizes": lambda: fs.LocalFileSystem().get_file_info(fs.FileSelector(str(folder), recursive=True)),
    }
    with dg.instance_for_test() as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization(["raw", "many"], partition="2026-03-01"))
        tick()
        rounds, until = [], time.monotonic() + 65  # so that it meets the check for changed files
        while time.monotonic() < until:
            rounds.append({name: milliseconds(work) for name, work in works.items()})
    medians = {f"{name}_ms": round(statistics.median(each[name] for each in rounds)) for name in works}
    slowest = round(max(each["tick"] for each in rounds))
    return medians | {"slowest_tick_ms": slowest, "record_bytes": record_bytes, "seconds_to_ingest": seconds}


def large_file(landing: Path, ending: str, megabytes: int) -> dict[str, object]:
    name, rows = f"{ending.replace('.', '_')}_{megabytes}", megabytes * 1000
    (landing / name).mkdir()
    path = landing / name / f"data.{ending}"
    with gzip.open(path, "wt", 1) if ending.endswith(".gz") else path.open("w") as file:
        file.write({"json": "[", "csv.gz": "id,note,t\n"}.get(ending, ""))
        for number in range(rows):
            row = {"id": number, "note": os.urandom(475).hex(), "t": "2026-03-01"}
            line = ",".join(map(str, row.values())) if ending == "csv.gz" else json.dumps(row)
            file.write(line + ("\n" if ending != "json" else "," if number + 1 < rows else "]"))
    peaks, done = {"java": 0, "python": 0}, threading.Event()

    def watch() -> None:
        while not done.wait(0.2):
            for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
                with suppress(psutil.Error):
                    kind = "java" if process.name() == "java" else "python"
                    peaks[kind] = max(peaks[kind], process.memory_info().rss >> 20)

    threading.Thread(target=watch, daemon=True).start()
    started = time.monotonic()
    assert ingest(source(name))[0] == rows
    done.set()
    path.unlink()
    return {"seconds": round(time.monotonic() - started), **{f"{kind}_peak_mib": mib for kind, mib in peaks.items()}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--megabytes", type=int, default=60, help="Of the usual file.")
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LAKEHOUSE_HOME"] = scratch
        Path(scratch, "landing").mkdir()
        sizes = [
            (e, times * size.megabytes) for e in ("jsonl", "csv.gz", "json") for times in (1, 10) if size.megabytes
        ]
        figures = {f"{mb} MB {ending}": large_file(Path(scratch, "landing"), ending, mb) for ending, mb in sizes}
        print(json.dumps(figures | (idle_tick(Path(scratch, "landing"), size.files) if size.files else {})))
