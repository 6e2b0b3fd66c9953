"""Whatever the order, batching, duplication and lateness of its input, every kind equals its batch query.

The expected rows come from SQLite, by queries written for this test. To try more seeds:
SEEDS="4 5 6" make test ARGS="-k equals_batch"
"""

import os
import random
import sqlite3
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import pairwise, product

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.planning.progress import BACKLOG
from tests.support.lake import MIDNIGHT, at, events
from tests.support.look_ups import look_up_eagerly

# Times are whole multiples of five minutes, so rows often lie exactly on a bound or a watermark.
BEFORE, AFTER, DELAY, WINDOW, SPAN = 10, 45, 15, 30, 360
JOINS = {"live": list(product(["inner", "left"], ["all", "first", "last"]))}
JOINS["backlog"] = [("inner", "all"), ("left", "first")]  # each of the six is rebuilt for late rows when live, too
SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "1").split()]
# About where batches are cut, in minutes. One more takes the rest.
STEPS = {"live": [90, 180, 270], "backlog": [180]}
SCHEMA = "id string, key string, t timestamp, amount int"


def declare(joins):
    shown = events("shown", SCHEMA, watermark_delay=f"{DELAY}m")
    played = events("played", SCHEMA, watermark_delay=f"{DELAY}m")
    kinds = lh.reference("raw.kinds", lh.Files("kinds"), schema="key string, kind string", key="key")
    notes = lh.reference("raw.notes", lh.Files("notes"), schema="id string, amount int", key="id")

    @lh.by_row("clean.shown", shown, lookups={"kinds": kinds}, dedupe_by="id", expect={"positive": "amount > 0"})
    def clean(rows, kinds):
        return rows.join(kinds, "key", "left")

    joins = {
        (how, match): lh.interval_join(
            f"joined.{how}_{match}",
            clean,
            played,
            key="key",
            before=f"{BEFORE}m",
            after=f"{AFTER}m",
            how=how,
            match=match,
        )
        for how, match in joins
    }

    @lh.by_row("joined.deduped", joins["inner", "all"], dedupe_by="id")  # by value: joins have no sequence
    def deduped(rows):
        return rows

    first = joins["left", "first"]
    totals = lh.aggregate(
        "features.totals",
        key="key",
        window=f"{WINDOW}m",
        metrics={
            "shown": lh.count(clean),
            "matched": lh.count(first, "id_right"),
            "large": lh.sum(played, "amount", where="amount > 4"),
            "least": lh.min(first, "amount_right"),
            "most": lh.max(clean, "amount"),
            "mean": lh.mean(played, "amount"),
        },
        derive={"rate": "matched / shown"},
    )

    @lh.by_row("features.doubled", totals)
    def doubled(rows):
        return rows.select("window_start", "key", (2 * F.col("shown")).alias("twice"))

    nearby = lh.by_time("features.nearby", inputs={"l": clean, "r": played}, before=f"{BEFORE}m", after=f"{AFTER}m")(
        f"""SELECT l.id, l.t, count(DISTINCT r.id) AS plays FROM l LEFT JOIN r
            ON l.key = r.key AND r.t BETWEEN l.t - INTERVAL {BEFORE} MINUTES AND l.t + INTERVAL {AFTER} MINUTES
            GROUP BY l.id, l.t"""
    )

    @lh.by_key("features.by_id", inputs={"played": played, "notes": notes}, key="id")
    def by_id(played, notes):
        return played.groupBy("id").agg(F.count("*").alias("copies"), F.max("key").alias("key")).join(notes, "id")

    by_key = lh.by_key("features.by_key", inputs={"ids": by_id, "totals": totals}, key="key")(
        "SELECT key, copies FROM ids UNION ALL SELECT key, sum(shown) FROM totals GROUP BY key"
    )
    rated = lh.external("shop.rated", event_time="t", watermark_delay=f"{DELAY}m", partition="hour")
    stars = lh.by_row("clean.stars", rated, expect={"high": "amount > 2"})("SELECT id, key, t, amount FROM rows")
    best = lh.by_key("features.best", inputs={"stars": stars, "rated": rated}, key="key")(
        "SELECT key, max(amount) AS n FROM stars GROUP BY key UNION ALL SELECT key, count(*) FROM rated GROUP BY key"
    )
    return notes, clean, joins, deduped, totals, doubled, nearby, by_key, stars, best


def arrivals(rng, prefix, keys=("a", "a", "b", "c", None)):
    """Events in their order of arrival, as (minute of arrival, row)."""
    arrived = []
    for number in range(45):
        minute = rng.randrange(0, SPAN, 5)
        key = rng.choice(keys)
        for _ in range(rng.choice([1, 1, 1, 2, 3])):  # copies, which need not agree
            delay = rng.choice([0, 0, 0, 5, DELAY, rng.randrange(SPAN)])
            row = {"id": f"{prefix}{number}", "key": key, "t": minute, "amount": rng.choice([None, *range(10)])}
            arrived.append((minute + delay, row))
    return sorted(arrived, key=lambda arrival: arrival[0])


def joined(how, match, watermark):
    """The SQL for a join, given that every right row below `watermark` has arrived."""
    window = f"r.key = l.key AND r.t BETWEEN l.t - {BEFORE} AND l.t + {AFTER}"
    closed = f"l.t + {AFTER} < {watermark}"
    order = "r.t, r.id, r.amount" if match == "first" else "r.t DESC, r.seq DESC"
    on = window if match == "all" else f"p.seq = (SELECT seq FROM played r WHERE {window} ORDER BY {order} LIMIT 1)"
    decided = {"all": f"p.t IS NOT NULL OR {closed}", "first": f"p.t < {watermark} OR {closed}", "last": closed}
    return f"""
        SELECT l.id, l.key, l.t, l.amount, p.id AS id_right, p.t AS t_right, p.amount AS amount_right
        FROM clean l {how} JOIN played p ON {on.replace("r.", "p.") if match == "all" else on}
        WHERE {decided[match]}"""


def aggregated(watermark):
    def per_window(table, metric):
        return f"(SELECT {metric} FROM {table} x WHERE x.key IS g.key AND x.t / {WINDOW} * {WINDOW} = g.start)"

    return f"""
        WITH firsts AS ({joined("left", "first", watermark)}),
        groups_ AS (SELECT t / {WINDOW} * {WINDOW} AS start, key FROM clean
                    UNION SELECT t / {WINDOW} * {WINDOW}, key FROM played)
        SELECT *, 1.0 * matched / shown FROM (
            SELECT start, key, {per_window("clean", "count(*)")} AS shown,
                {per_window("firsts", "count(id_right)")} AS matched,
                {per_window("played", "sum(CASE WHEN amount > 4 THEN amount END)")},
                {per_window("firsts", "min(amount_right)")}, {per_window("clean", "max(amount)")},
                {per_window("played", "avg(amount)")}
            FROM groups_ g)"""


def in_minutes(rows):
    def plain(value):
        return (value - MIDNIGHT) // timedelta(minutes=1) if isinstance(value, datetime) else value

    return Counter({tuple(map(plain, row)): copies for row, copies in rows.items()})


def paths_taken(commits):
    """By table, how rows came to be written once it was built: by "live" batches, or by slices of a "backlog"."""
    paths, before = defaultdict(set), {}
    for commit in commits:
        record, earlier = commit.state.progress, before.get(commit.table)
        before[commit.table] = record
        if commit.written and earlier and earlier.inputs:
            if record.operation == "advance":
                paths[commit.table].add("live")
            elif BACKLOG in earlier.causes:
                paths[commit.table].add("backlog")
    return paths


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["live", "backlog"])
def test_every_kind_equals_its_batch_query_after_every_batch(lake, mode, seed):
    rng, commits = random.Random(seed), []
    notes, clean, joins, deduped, totals, doubled, nearby, by_key, stars, best = declare(JOINS[mode])
    tables = [deduped, doubled, nearby, by_key, best, *joins.values()]
    if mode == "backlog":  # every batch is one, rebuilt in several slices under a tight drift
        lake.context.limits = Limits(advance_bytes=0, slice_partitions=4, ingest_files=1, tiny_bytes=0)
        lake.context.max_drift = timedelta(hours=1)
    rewrites = rng.choice(["copy-on-write", "merge-on-read"])
    lake.sql("CREATE NAMESPACE lake.shop")
    lake.sql(
        f"CREATE TABLE lake.shop.rated ({SCHEMA}) PARTITIONED BY (hours(t)) "
        f"TBLPROPERTIES ('write.update.mode' = '{rewrites}', 'write.delete.mode' = '{rewrites}')"
    )

    oracle = sqlite3.connect(":memory:")
    for name in ("shown", "played", "rated"):
        oracle.execute(f"CREATE TABLE {name} (seq INTEGER PRIMARY KEY, id, key, t, amount)")
    oracle.execute(
        "CREATE VIEW firsts_in AS SELECT * FROM shown WHERE seq IN (SELECT min(seq) FROM shown GROUP BY id, t)"
    )
    oracle.execute("CREATE VIEW clean AS SELECT * FROM firsts_in WHERE amount > 0")
    lake.land("kinds", "key,kind\na,A\nb,B\n", "kinds.csv")
    latest_notes, broken = {}, Counter()

    def check(watermark, least):
        def expected(sql):
            return Counter(oracle.execute(sql))

        def stored(table, *columns):
            return in_minutes(lake.rows(table, *columns))

        assert stored(notes, "id", "amount") == Counter(latest_notes.items())
        assert stored(clean, "id", "t", "amount", "kind") == expected(
            "SELECT id, t, amount, CASE WHEN key IN ('a', 'b') THEN upper(key) END FROM clean"
        )
        assert in_minutes(lake.quarantine(clean, "reason", "event_time")) == expected(
            "SELECT 'positive', t FROM firsts_in WHERE coalesce(amount, 0) <= 0"
        )
        assert lake.quarantine(clean.upstream[0], "record") == broken
        assert stored(stars, "id", "key", "t", "amount") == expected(
            "SELECT id, key, t, amount FROM rated WHERE amount > 2"
        )
        assert in_minutes(lake.quarantine(stars, "reason", "event_time")) == expected(
            "SELECT 'high', t FROM rated WHERE coalesce(amount, 0) <= 2"
        )
        assert stored(best, "key", "n") == expected(
            """SELECT key, max(amount) FROM rated WHERE amount > 2 GROUP BY key
               UNION ALL SELECT key, count(*) FROM rated GROUP BY key"""
        )
        for (how, match), table in joins.items():
            columns = "id", "key", "t", "amount", "id_right", "t_right", "amount_right"
            assert stored(table, *columns) == expected(joined(how, match, watermark)), (how, match)
        assert stored(deduped, "id", "t", "id_right") == expected(
            f"SELECT id, t, min(id_right) FROM ({joined('inner', 'all', watermark)}) GROUP BY id, t"
        )
        columns = "window_start", "key", "shown", "matched", "large", "least", "most", "mean", "rate"
        assert stored(totals, *columns) == expected(aggregated(watermark))
        assert stored(doubled, "window_start", "key", "twice") == expected(
            f"SELECT start, key, 2 * shown FROM ({aggregated(watermark)})"
        )
        assert stored(nearby, "id", "t", "plays") == expected(
            f"""SELECT id, t, (SELECT count(DISTINCT id) FROM played r
                               WHERE r.key = l.key AND r.t BETWEEN l.t - {BEFORE} AND l.t + {AFTER})
                FROM clean l WHERE t + {AFTER} < {least}"""
        )
        assert stored(by_key, "key", "copies") == expected(
            f"""SELECT max(key), count(*) FROM played GROUP BY id
                UNION ALL SELECT key, sum(shown) FROM ({aggregated(watermark)}) GROUP BY key"""
        )

    def change_upstream():
        """Another engine moves a row to a new key, and takes away all the rows of another."""
        moved, gone = rng.randrange(45), rng.choice("bc")
        for change in (
            f"UPDATE {{}} SET key = 'moved' WHERE id = 'p{moved}'",
            f"DELETE FROM {{}} WHERE key = '{gone}'",
        ):
            lake.sql(change.format("lake.raw.played"))
            oracle.execute(change.format("played"))
        lake.sql(f"DELETE FROM lake.raw.shown WHERE key = '{gone}'")
        oracle.execute(f"DELETE FROM shown WHERE key = '{gone}'")

    def change_external():
        """One of the rows that are there changes or goes, or the files are compacted."""
        id_, key = rng.choice(oracle.execute("SELECT id, key FROM rated").fetchall())
        update = f"UPDATE {{}} SET key = '{rng.choice('abc')}', amount = {rng.randrange(10)} WHERE id = '{id_}'"
        change = rng.choice([update, f"DELETE FROM {{}} WHERE id = '{id_}'"])
        lake.sql(change.format("lake.shop.rated"))
        oracle.execute(change.format("rated"))
        if key is None:
            lake.compact(stars.upstream[0])

    def arrive(name, rows):
        oracle.executemany(f"INSERT INTO {name} VALUES (NULL, :id, :key, :t, :amount)", rows)
        rows = [row | {"t": at(minutes=row["t"])} for row in rows]
        if name == "rated":
            table = lake.iceberg("shop.rated")
            frame = lake.context.spark.session.createDataFrame(pa.Table.from_pylist(rows, table.schema().as_arrow()))
            frame.writeTo("lake.shop.rated").append()
            return
        for _ in range(rng.randrange(3) * (name == "shown")):
            line = rng.choice(['{"id": "cut', '{"id": "timeless"}', '{"t": "2026-03-01", "amount": "many"}'])
            rows.insert(rng.randint(0, len(rows)), line)
            broken[line] += 1
        lake.land(name, rows)

    latest = dict.fromkeys(["shown", "played"], -1e9)
    waiting = {name: arrivals(rng, name[0]) for name in ("shown", "played", "rated")}
    steps = [step + rng.randrange(-20, 20) for step in STEPS[mode]]
    for now in [*steps, 2 * SPAN]:
        for name, queue in waiting.items():
            if steps[0] < now < 2 * SPAN and rng.random() < 0.1:
                continue  # this input stalls
            batch = [row for minute, row in queue if minute <= now]
            del queue[: len(batch)]
            rng.shuffle(batch)
            cut = rng.randint(0, len(batch))
            for rows in filter(None, (batch[:cut], batch[cut:])):
                arrive(name, rows)
            if name == "played":
                lake.land("notes", [{"id": row["id"], "amount": row["amount"]} for row in batch])
                latest_notes |= {row["id"]: row["amount"] for row in batch}
            if name in latest:
                latest[name] = max([latest[name], *(row["t"] for row in batch)])
        if now > steps[0]:
            change_external()
        if now == 2 * SPAN:
            lake.run(clean.upstream[0], joins["left", "first"].upstream[1])
            change_upstream()
        commits += lake.run(*tables).all
        check(latest["played"] - DELAY, min(latest.values()) - DELAY)

    lake.run(*tables, complete=True)
    check(10 * SPAN, 10 * SPAN)
    assert lake.progress(joins["left", "first"]).late_rows > 0
    assert broken
    assert lake.run(*tables, complete=True).all == []

    paths = paths_taken(commits)
    for table in lake.context.tables:
        if table is doubled:  # its input is overwritten, so it is always rebuilt
            assert "live" not in paths[table]
        elif table.upstream and table.event_time:
            assert mode in paths[table], table
            assert mode == "backlog" or "backlog" not in paths[table], table
        elif table.upstream:
            assert sum(commit.table is table and commit.written > 0 for commit in commits) > 1, table
    was_merged = any(commit.state.has_delete_files for commit in commits if commit.table is by_key)
    assert was_merged == (mode == "backlog")  # a tiny keyed table is written again whole


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.long
@pytest.mark.parametrize("way", ["scanned", "looked up"])
def test_a_join_that_probes_its_window_equals_its_batch_query(lake, compiled, seed, way, monkeypatch):
    probes, found = [], look_up_eagerly(lake, monkeypatch) if way == "looked up" else []
    monkeypatch.setattr("lakehouse.operators.interval_join.is_worth_probing", lambda *sizes: not probes.append(sizes))
    rng, oracle = random.Random(seed), sqlite3.connect(":memory:")
    sources = {name: events(name, SCHEMA, watermark_delay=f"{DELAY}m") for name in ("clean", "played")}
    window = {"key": "key", "before": f"{BEFORE}m", "after": f"{AFTER}m", "how": "left"}
    joins = {m: lh.interval_join(f"joined.{m}", *sources.values(), match=m, **window) for m in ("all", "first", "last")}
    waiting = {name: arrivals(rng, name, [*"abcdef", None]) for name in sources}
    for name in sources:
        oracle.execute(f"CREATE TABLE {name} (seq INTEGER PRIMARY KEY, id, key, t, amount)")
    for since, now in pairwise([-1, 150, 180, 200, 250, 2 * SPAN]):
        for name, queue in waiting.items():
            rows = [row for minute, row in queue if since < minute <= now]
            lake.land(name, [row | {"t": at(minutes=row["t"])} for row in rows])
            oracle.executemany(f"INSERT INTO {name} VALUES (NULL, :id, :key, :t, :amount)", rows)
        lake.run(*joins.values())
        (latest,) = oracle.execute("SELECT max(t) FROM played").fetchone()
        for match, table in joins.items():
            stored = lake.rows(table, "id", "key", "t", "amount", "id_right", "t_right", "amount_right")
            assert in_minutes(stored) == Counter(oracle.execute(joined("left", match, latest - DELAY))), (match, now)
    assert len(probes) >= 3 * len(joins)
    assert bool(found) == (way == "looked up")
