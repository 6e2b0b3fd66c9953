"""What taking in one landed file costs, as the ledger of the files before it grows."""

import argparse
import gc
import json
import statistics
import time
from dataclasses import replace
from itertools import count

import psutil

import lakehouse as lh
from benchmarks.sides import ours
from benchmarks.sides.events import START
from benchmarks.sides.harness import scratch_lake
from lakehouse.home import home
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.planning.entries import LedgerEntry
from lakehouse.writing.batch import Batch

_BATCHES = 45  # Enough for one compaction of the ledger.
_numbers = count()


def land(folder: str) -> None:
    path = home() / "landing" / folder / f"new-{next(_numbers):07}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"id": path.name, "t": START.isoformat()}) + "\n")


def source_after(files: int) -> lh.Table:
    """A source whose ledger lists so many files, which have since been removed from its folder."""
    table = lh.source(f"raw.after_{files}", lh.Files(str(files)), schema="id string, t timestamp", event_time="t")
    land(str(files))
    ours.catch_up([table])
    resources = default_resources({})
    with open_context(lh.Pipeline([table], start=START), *resources.values()) as context:
        state = context.store.reload(table.name)
        names = (f"day={n // 10_000:04}/part-{n:07}-{hash(str(n)) % 16**12:012x}.json" for n in range(files))
        with Batch(context, table, state) as batch:
            batch.note_in_ledger([LedgerEntry(name, 4096, n * 10**9, n, n) for n, name in enumerate(names, 1)])
            cursor = {**state.progress.cursor, "ordinal": files + 1, "block": files + 1}
            batch.publish(replace(state.progress.next("advance"), cursor=cursor))
    return table


def take_one(table: lh.Table, files: int) -> float:
    land(str(files))
    started = time.monotonic()
    ours.catch_up([table])
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    given, figures = parser.parse_args(), {}
    with scratch_lake() as spark:
        tables = {files: source_after(files) for files in given.files}
        for files, table in tables.items():
            gc.collect()
            before = psutil.Process().memory_info().rss
            figures[files] = {"first_seconds": round(take_one(table, files), 2)}
            figures[files]["added_megabytes"] = (psutil.Process().memory_info().rss - before) // 10**6
        rounds = [{files: take_one(table, files) for files, table in tables.items()} for _ in range(_BATCHES)]
        for files, table in tables.items():
            if (rows := spark.table(table.name).count()) != _BATCHES + 2:
                raise SystemExit(f"{table.name} has {rows} rows.")
            seconds = [each[files] for each in rounds]
            figures[files] |= {"median_seconds": round(statistics.median(seconds), 2), "most": round(max(seconds), 2)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
