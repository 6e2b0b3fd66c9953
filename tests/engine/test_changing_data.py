"""Whatever the order of a database's changes, and however many copies come, the tables over them are right.

The expected rows come from replaying the changes that have arrived, in the database's order, in plain Python.
"""

import os
import random
from collections import Counter, defaultdict

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from tests.support.debezium import UNAVAILABLE, change, log
from tests.support.lake import at

SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "1").split()]
SCHEMA = "id int, customer string, total int, note string, placed_at timestamp"


def workload(rng):
    """The changes of a table with few keys, in the order in which they happened."""
    rows, changes = {}, []

    def emit(op, row):
        changes.append({"op": op, "lsn": 1000 + len(changes), "time": at(minutes=5 * len(changes)), "row": row})

    for _ in range(90):
        id_, other = rng.sample(range(14), 2)
        values = {"customer": rng.choice("abc"), "total": rng.randrange(-1, 9), "note": f"note {len(changes)}"}
        values["placed_at"] = rng.choice([None, *(at(hours) for hours in (0, 1, 1.5, 30, 24 * 365 * 50))])
        if id_ not in rows:
            emit("c", rows.setdefault(id_, {"id": id_, **values}))
        elif (luck := rng.random()) < 0.3:
            emit("d", {"id": id_})
            moved = rows.pop(id_)
            if luck < 0.1 and other not in rows:  # its key changes
                emit("c", rows.setdefault(other, moved | {"id": other}))
        else:
            changed = {name: values[name] for name in rng.sample(sorted(values), rng.randrange(3))}
            rows[id_] = rows[id_] | changed
            emit("u", rows[id_] | ({} if "note" in changed else {"note": UNAVAILABLE}))
    return changes, rows


def replayed(changes):
    """The current rows, and the versions of `customer` and `note`."""
    rows, versions = {}, defaultdict(list)
    for each in sorted({each["lsn"]: each for each in changes}.values(), key=lambda each: each["lsn"]):
        before, row = rows.pop(id_ := each["row"]["id"], None), None if each["op"] == "d" else each["row"]
        if row and row["note"] == UNAVAILABLE:
            row = row | {"note": before and before["note"]}
        if row:
            rows[id_] = row
        if row and before and (row["customer"], row["note"]) == (before["customer"], before["note"]):
            versions[id_][-1] |= row
            continue
        if before:
            versions[id_][-1]["valid_to"] = each["time"]
        if row:
            versions[id_].append(row | {"valid_from": each["time"], "valid_to": None})
    return list(rows.values()), [version for of_key in versions.values() for version in of_key]


def tuples(rows, *columns):
    return Counter(tuple(row[name] for name in columns) for row in rows)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["live", "sliced"])
def test_tables_over_shuffled_and_repeated_changes_equal_a_replay_in_order(lake, mode, seed):
    rng, published, commits = random.Random(seed), Counter(), []
    raw = log("orders", SCHEMA)
    orders = lh.latest("shop.orders", raw, key="id", event_time="placed_at")
    versions = lh.history("shop.versions", raw, key="id", track=["customer", "note"])
    totals = lh.by_key("shop.totals", inputs={"rows": orders}, key="customer")(
        "SELECT customer, sum(total) AS total FROM rows GROUP BY customer"
    )

    @lh.by_row("shop.priced", orders, expect={"positive": "cents > 0"})
    def priced(rows):
        return rows.select("customer", "placed_at", (F.col("total") * 100).alias("cents"))

    hourly = lh.aggregate("shop.hourly", key="customer", window="1h", metrics={"cents": lh.sum(priced, "cents")})

    @lh.sink("sinks.orders", orders)
    def publish(changes, batch):
        for row in changes.collect():
            published[row.id, row.total] += 1 if row["_change"] == "insert" else -1

    changes, in_database = workload(rng)
    arrivals = [(index + rng.choice([0, 0, 5, 60]), each) for index, each in enumerate(changes)]
    arrivals += [(rng.randrange(index, 150), each) for index, each in enumerate(changes) if rng.random() < 0.2]
    waiting, arrived = [each for _, each in sorted(arrivals, key=lambda arrival: arrival[0])], []
    for count in (30, 25, 25, len(waiting)) if mode == "live" else (60, len(waiting)):
        batch, waiting = waiting[:count], waiting[count:]
        rng.shuffle(batch)
        lake.land("orders", [change(each["op"], each["row"], each["lsn"], each["time"]) for each in batch])
        arrived += batch
        if mode == "sliced":
            lake.run(raw)
            lake.context.limits = Limits(slice_bytes=lake.store.load(raw.name).size * 2 // 3, tiny_bytes=0)
        commits += lake.run(versions, totals, hourly, publish).all
        if mode == "sliced" and not waiting:
            commits += lake.backfill(orders).all

        rows, history = replayed(arrived)
        columns = "id", "customer", "total", "note", "placed_at"
        assert lake.rows(orders, *columns) == tuples(rows, *columns)
        assert lake.rows(versions, *columns, "valid_from", "valid_to") == tuples(
            history, *columns, "valid_from", "valid_to"
        )
        sums, by_hour = Counter(), Counter()
        for row in rows:
            sums[row["customer"]] += row["total"]
            if row["total"] > 0 and row["placed_at"]:
                by_hour[row["customer"], row["placed_at"].replace(minute=0)] += 100 * row["total"]
        assert lake.rows(totals, "customer", "total") == Counter(sums.items())
        assert lake.rows(priced, "customer", "cents") == Counter(
            (r["customer"], 100 * r["total"]) for r in rows if r["total"] > 0
        )
        assert lake.quarantine(priced, "reason").total() == sum(row["total"] <= 0 for row in rows)
        assert lake.rows(hourly, "customer", "window_start", "cents") == Counter(
            (*key, n) for key, n in by_hour.items()
        )
        assert published == tuples(rows, "id", "total")
        assert lake.store.load(orders.name).rows == len(rows)

    assert tuples(rows, "id", "customer", "total", "note") == tuples(
        in_database.values(), "id", "customer", "total", "note"
    )
    assert [lake.verify(table).outcome for table in (orders, versions, priced, hourly)] == ["right"] * 4
    assert lake.run(versions, totals, hourly, publish).all == []
    for table in (orders, versions, priced):
        own = [commit for commit in commits if commit.table is table]
        assert any(c.state.progress.operation == "advance" and c.state.has_delete_files for c in own), table
    assert any(commit.state.progress.buckets for commit in commits if commit.table is orders) == (mode == "sliced")
    assert lake.rows("shop.orders__memory", "_is_delete").keys() == {True, False}
