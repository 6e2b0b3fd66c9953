"""One changed row through a chain of left joins, in each of which one table of a million keys stands again."""

import argparse
import json
import sys
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import lakehouse as lh
from benchmarks.sides.harness import scratch_lake
from benchmarks.tpch import START, WARM_UP, Fallbacks, batch, catch_up
from lakehouse.home import landing
from lakehouse.orchestration.resources import default_resources, open_context

nodes = lh.reference("graph.nodes", lh.Files("nodes"), schema="id long, next long, noise long", key="id")


def chain(joins: int) -> lh.Table:
    steps = " ".join(f"LEFT JOIN nodes n{step + 1} ON n{step + 1}.id = n{step}.next" for step in range(joins))
    sql = f"SELECT n0.id, n{joins}.id AS reached FROM nodes n0 {steps}"
    return lh.query(f"graph.after{joins}", sql, inputs={"nodes": nodes})


def land(number: int, ids: np.ndarray, following: np.ndarray) -> None:
    (path := landing() / "nodes" / f"{number:03}.parquet").parent.mkdir(parents=True, exist_ok=True)
    # The noise makes the table large enough for its rows to be looked up.
    noise = np.random.default_rng(number).integers(2**62, size=len(ids))
    pq.write_table(pa.table({"id": ids, "next": following[ids], "noise": noise}), path)


def require_right(table: lh.Table, joins: int, following: np.ndarray) -> None:
    reached = np.arange(len(following))
    for _ in range(joins):
        reached = following[reached]
    stored = lh.Lake().catalog().load_table(table.name).scan().to_arrow().sort_by("id")
    if not np.array_equal(stored["reached"].to_numpy(), reached):
        raise SystemExit(f"{table.name} is wrong.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=10**6)
    parser.add_argument("--rounds", type=int, default=3)
    settings, chance = parser.parse_args(), np.random.default_rng(1)
    following, tables = chance.permutation(settings.keys), {joins: chain(joins) for joins in (3, 12)}
    with scratch_lake():
        resources, pipeline = default_resources({}), lh.Pipeline(tables.values(), start=START)
        context = open_context(pipeline, resources["lake"], resources["pyspark"], resources["global_watermark"])
        land(0, np.arange(settings.keys), following)
        catch_up(context, pipeline.tables)
        seconds, fallbacks = {joins: [] for joins in tables}, Fallbacks()
        for number in range(1, WARM_UP + settings.rounds + 1):
            changed = chance.integers(settings.keys, size=1)
            following[changed] = chance.integers(settings.keys)
            land(number, changed, following)
            catch_up(context, [nodes])
            for joins, table in tables.items():
                seconds[joins].append(batch(context, table))
                print(f"{table.name}: {seconds[joins][-1]:.2f} s", file=sys.stderr)
        for joins, table in tables.items():
            require_right(table, joins, following)
    short, long = (median(each[WARM_UP:]) for each in seconds.values())
    result = {"three": round(short, 2), "twelve": round(long, 2), "twelve_over_three": round(long / short, 2)}
    print(json.dumps(result | {"batches_in_full": fallbacks.tables.total()}, indent=2))


if __name__ == "__main__":
    main()
