"""Batches of 1,000 changes to `lh.latest` and a sum by customer, against a full build and a hand-written MERGE."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lakehouse as lh
from lakehouse.home import VARIABLE, landing
from lakehouse.orchestration.resources import default_resources, open_context
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.writing.batch import Commit

START = datetime(2026, 3, 1, tzinfo=UTC)
CHANGES, RECENT, WARM_UP = 1000, 10_000, 4
SCHEMA = "id long, customer_id long, cents long, placed_at timestamp, version long, op string, changed_at timestamp"

log = lh.source("raw.orders", lh.Files("orders"), schema=SCHEMA, event_time="changed_at")
orders = lh.latest("shop.orders", log, key="id", order_by="version", deleted_when="op = 'D'")

# It forgets deleted keys and keeps no changes, so it does less than `latest`.
MERGE = """
    MERGE INTO {target} t USING changes s ON t.id = s.id AND {pruning}
    WHEN MATCHED AND s.version > t.version AND s.op = 'D' THEN DELETE
    WHEN MATCHED AND s.version > t.version THEN UPDATE SET *
    WHEN NOT MATCHED AND s.op != 'D' THEN INSERT *"""


def sum_named(name: str) -> lh.Table:
    query = "SELECT customer_id, sum(cents) AS cents FROM orders GROUP BY customer_id"
    return lh.by_key(name, inputs={"orders": orders}, key="customer_id")(query)


class Database:
    """Orders, ten to a customer. Of its changes 80% are updates, 10% deletes and 10% inserts."""

    def __init__(self, keys: int) -> None:
        self._rng, self._customers, self._version = np.random.default_rng(1), keys // 10, 0
        self._customer_of, self._cents_of = np.zeros(2 * keys, np.int64), np.zeros(2 * keys, np.int64)
        self._keys = keys
        for ids in np.array_split(np.arange(keys), max(1, keys // 10**6)):
            self._land(ids, deletes=0)

    def change(self, is_spread: bool) -> tuple[Path, list[int]]:
        inserts = CHANGES // 10
        old = self._keys - 1 - self._rng.choice(self._keys if is_spread else RECENT, CHANGES - inserts, replace=False)
        ids = np.concatenate([old, np.arange(self._keys, self._keys + inserts)])
        self._keys += inserts
        return self._land(ids, deletes=CHANGES // 10), ids.tolist()

    def sums(self) -> dict[int, int]:
        sums = np.bincount(self._customer_of, self._cents_of).astype(np.int64)
        return {customer: cents for customer, cents in enumerate(sums.tolist()) if cents}

    def _land(self, ids: np.ndarray, deletes: int) -> Path:
        self._version += 1
        is_delete, times = np.arange(len(ids)) < deletes, pa.timestamp("us", "UTC")
        self._customer_of[ids] = self._rng.integers(self._customers, size=len(ids))
        self._cents_of[ids] = self._rng.integers(1, 100_000, len(ids)) * ~is_delete
        columns = {
            "id": ids,
            "customer_id": self._customer_of[ids],
            "cents": self._cents_of[ids],
            "placed_at": pa.array((1_700_000_000 + ids) * 10**6, times),
            "version": np.full(len(ids), self._version),
            "op": np.where(is_delete, "D", "U"),
            "changed_at": pa.repeat(pa.scalar(START + timedelta(seconds=self._version), times), len(ids)),
        }
        (path := landing() / "orders" / f"{self._version:05}.parquet").parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path)
        return path


class Clock(Listener):
    def __init__(self) -> None:
        self.commits: defaultdict[lh.Table, list[float]] = defaultdict(list)

    def committed(self, commit: Commit) -> None:
        self.commits[commit.table].append(time.monotonic())


class Side:
    """One size of table, with its own catalog in the same Spark."""

    def __init__(self, folder: Path, keys: int) -> None:
        os.environ[VARIABLE] = str(folder / str(keys))
        self._lake, self._sum, self._database = lh.Lake(name=f"keys{keys}"), sum_named("shop.sum"), Database(keys)
        pipeline, spark = lh.Pipeline([self._sum], start=START), default_resources({"lake": self._lake})["pyspark"]
        self._context = open_context(pipeline, self._lake, spark, lh.GlobalWatermark())
        self._run(self._sum)
        self._spark, self._copies = self._context.spark.session, {}
        for name in ("merge", "merge_with_key_list"):
            self._copies[name] = copy = f"{self._lake.name}.shop.{name}"
            properties = "'write.merge.mode' = 'merge-on-read', 'write.parquet.row-group-size-bytes' = '4194304'"
            source = f"SELECT * FROM {self._lake.name}.shop.orders SORT BY id"
            self._spark.sql(f"CREATE TABLE {copy} TBLPROPERTIES ({properties}) AS {source}")

    def batch(self, is_spread: bool, with_merges: bool) -> dict[str, float]:
        """Each table's seconds run from its input's commit to its own, so they include planning."""
        path, ids = self._database.change(is_spread)
        started, commits = time.monotonic(), self._run(self._sum)
        landed, summed = commits[log][-1], commits[self._sum][-1]
        current = max(at for at in commits[orders] if at <= summed)  # Upkeep may commit again after the sum.
        seconds = {"latest": current - landed, "sum": summed - current, "both": summed - landed}
        seconds["with_ingest_and_upkeep"] = time.monotonic() - started
        if with_merges:
            self._spark.read.parquet(str(path)).createOrReplaceTempView("changes")
            prunings = f"t.id BETWEEN {min(ids)} AND {max(ids)}", f"t.id IN ({', '.join(map(str, ids))})"
            for (name, copy), pruning in zip(self._copies.items(), prunings, strict=True):
                started = time.monotonic()
                self._spark.sql(MERGE.format(target=copy, pruning=f"{prunings[0]} AND {pruning}"))
                seconds[name] = time.monotonic() - started
        print({name: round(value, 2) for name, value in seconds.items()}, file=sys.stderr)
        return seconds

    def full_build(self, number: int) -> float:
        """From the empty table's creation to its last commit."""
        commits = self._run(table := sum_named(f"shop.full{number}"))[table]
        return commits[-1] - commits[0]

    def require_right(self, with_merges: bool) -> None:
        query = "SELECT customer_id, sum(cents) FROM {} GROUP BY 1"
        for name in (f"{self._lake.name}.shop.sum", *(self._copies.values() if with_merges else ())):
            found = self._spark.sql(query.format(name)).toArrow()
            if dict(zip(found[0].to_pylist(), found[1].to_pylist(), strict=True)) != self._database.sums():
                raise SystemExit(f"{name} is wrong.")

    def _run(self, table: lh.Table) -> dict[lh.Table, list[float]]:
        scheduler = Scheduler(self._context, [log, orders, table], clock := Clock())
        scheduler.catch_up()
        scheduler.failures.raise_any()
        return clock.commits


def medians(batches: list[dict[str, float]]) -> dict[str, float]:
    return {name: round(median(batch[name] for batch in batches), 2) for name in batches[0]}


def measure(side: Side, rounds: int) -> tuple[dict, list[dict[str, float]]]:
    spread = [side.batch(True, with_merges=True) for _ in range(WARM_UP + rounds)]
    recent = [side.batch(False, with_merges=True) for _ in range(rounds)]
    side.require_right(with_merges=True)
    full = round(median(side.full_build(number) for number in range(3)), 2)
    return {"spread": medians(spread[WARM_UP:]), "recent": medians(recent), "sum_full_build": full}, spread


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"small": 10**6, "large": 10**7, "rounds": 8, "batches": 200}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    settings = parser.parse_args()
    if not 10 * RECENT <= settings.small < settings.large:
        parser.error(f"--small must be at least {10 * RECENT:,}, and less than --large.")
    with tempfile.TemporaryDirectory() as folder:
        measure(Side(Path(folder), settings.small // 10), settings.rounds)  # or the first size would warm Java up
        small, _ = measure(Side(Path(folder), settings.small), settings.rounds)
        large, early = measure(side := Side(Path(folder), settings.large), settings.rounds)
        late = [side.batch(True, with_merges=False) for _ in range(settings.batches - len(early) - settings.rounds)]
        side.require_right(with_merges=False)
    spread = large["spread"]
    result = {
        str(settings.small): small,
        str(settings.large): large,
        "growth": round(spread["both"] / small["spread"]["both"], 2),
        "sum_over_full": round(spread["sum"] / large["sum_full_build"], 2),
        "latest_over_merge": round(spread["latest"] / spread["merge"], 2),
        "latest_over_listed_merge": round(spread["latest"] / spread["merge_with_key_list"], 2),
    }
    if late:
        tenth, last = medians(early[7:12])["both"], medians(late[-5:])["both"]
        result |= {"tenth_batch": tenth, "last_batch": last, "last_over_tenth": round(last / tenth, 2)}
        result["later_batches"] = medians(late) | {"slowest": round(max(batch["both"] for batch in late), 2)}
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
