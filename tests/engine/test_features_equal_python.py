"""Whatever the order, copies and lateness of events, feature tables equal what plain Python computes.

To try more seeds: SEEDS="4 5 6" make test ARGS="-k features_equal"
"""

import os
import random
from collections import defaultdict
from datetime import timedelta
from itertools import pairwise

import pytest

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.planning.progress import LATE_ROWS
from lakehouse.planning.times import EPOCH
from lakehouse.runtime.families.timed.summaries import Summaries
from tests.support.features import SCHEMA, all_metrics, before, last_known, measured, require_rows
from tests.support.lake import MIDNIGHT, events

SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "1").split()]
# Times are whole units, so rows often lie exactly on an edge. A partition and a tile have four of them.
UNITS = {"hour": timedelta(minutes=15), "day": timedelta(hours=6)}
SPAN, DELAY = 36, 2


class Story:
    """Sources whose rows arrive shuffled, in a few batches."""

    def __init__(self, lake, seed, grain, *names):
        self.lake, self.unit, self._rng = lake, UNITS[grain], random.Random(seed)
        self.tables = [events(name, SCHEMA, partition=grain, watermark_delay=DELAY * self.unit) for name in names]
        self.rows, self.commits = {name: [] for name in names}, []
        self._waiting = {name: self._arrivals(name) for name in names}
        lake.context.limits = Limits(summary_rows=1, slice_partitions=3)

    def batches(self, *tables):
        cuts = [14 + self._rng.randrange(4), 24, 30, 3 * SPAN]
        for since, now in pairwise([-1, *cuts]):
            for name, queue in self._waiting.items():
                batch = [row for arrival, row in queue if since < arrival <= now]
                self._rng.shuffle(batch)
                self.rows[name] += batch
                self.lake.land(name, batch)
            self.commits += self.lake.run(*tables).all
            yield

    def watermark(self, *names):
        return min(max(row["t"] for row in self.rows[name]) for name in names) - DELAY * self.unit

    def paths(self, table):
        records = [(commit.state.progress, commit.written) for commit in self.commits if commit.table is table]
        found = {record.operation for record, written in records if written or record.operation == "summarize"}
        return found | {"repair" for record, _ in records if LATE_ROWS in record.causes}

    def _arrivals(self, prefix):
        rng, arrivals = self._rng, []
        for number in range(50):
            time, key = rng.randrange(SPAN), rng.choice(["a", "a", "a", "b", "b", "c", None])
            key = "early" if key == "c" and time < 5 else key
            row = {"id": f"{prefix}{number}", "key": key, "t": MIDNIGHT + time * self.unit}
            row |= {"amount": rng.choice([None, *range(10)]), "item": rng.choice([None, "", *"wxyz"])}
            delays = [0, 0, 0, 0, 1, DELAY, rng.randrange(SPAN)]
            arrivals += [(time + rng.choice(delays), row) for _ in range(rng.choice([1, 1, 1, 2]))]
        return arrivals


@pytest.fixture
def summaries_read(monkeypatch):
    """The tables that have read summaries in place of rows. Every other step picks out its keys first."""
    read, reading, probes = set(), Summaries._reading, iter([True, False] * 10_000)

    def noting(self, summary, output):
        if (found := reading(self, summary, output)).periods:
            read.add(self.reads.table)
        return found

    monkeypatch.setattr(Summaries, "_reading", noting)
    monkeypatch.setattr("lakehouse.runtime.families.timed.summaries.is_worth_probing", lambda *_: next(probes))
    return read


def start_of(time, length):
    return time - (time - EPOCH) % length


@pytest.mark.parametrize("seed", SEEDS)
def test_trailing_metrics_of_labels_equal_python_after_every_batch(lake, seed, summaries_read):
    story = Story(lake, seed, "day" if seed % 2 else "hour", "labels", "clicks", "orders")
    labels, clicks, orders = story.tables
    lengths = {"3u": 3 * story.unit, "17u": 17 * story.unit}
    metrics = all_metrics(clicks) | {"orders": lh.count(orders, "amount")}
    over = [f"{length // timedelta(minutes=1)}m" for length in lengths.values()]
    recent = lh.trailing("features.recent", labels, key="key", over=over, metrics=metrics)

    def features(label):
        for suffix, length in zip(over, lengths.values(), strict=True):
            clicked, ordered = (before(story.rows[n], label["key"], label["t"], length) for n in ("clicks", "orders"))
            values = measured(clicked) | {"orders": sum(row["amount"] is not None for row in ordered)}
            yield from ((f"{name}_{suffix}", value) for name, value in values.items())

    for _ in story.batches(recent):
        decided = [label for label in story.rows["labels"] if label["t"] <= story.watermark("clicks", "orders")]
        require_rows(lake, recent, [label | dict(features(label)) for label in decided])

    assert story.paths(recent) == {"advance", "rebuild", "summarize", "repair"}
    assert recent in summaries_read
    assert lake.verify(recent).outcome == "right"


@pytest.mark.parametrize("seed", SEEDS)
def test_trailing_metrics_at_steps_equal_python_after_every_batch(lake, seed, summaries_read):
    story = Story(lake, seed, "hour" if seed % 2 else "day", "clicks")
    (clicks,), step, length = story.tables, 3 * story.unit, 13 * story.unit
    shared = {"key": "key", "over": length}
    kept = lh.trailing("features.kept", step, **shared, metrics={"n": lh.count(clicks)})
    ended = lh.trailing("features.ended", step, **shared, metrics=all_metrics(clicks), keep_idle=False)

    for _ in story.batches(kept, ended):
        rows, expected = story.rows["clicks"], defaultdict(list)
        steps = (start_of(MIDNIGHT, step) + number * step for number in range(SPAN))
        for end in (end for end in steps if end <= story.watermark("clicks")):
            for key in {row["key"] for row in rows}:
                values = {"window_end": end, "key": key} | measured(before(rows, key, end, length))
                expected[kept] += [{n: values[n] for n in ("window_end", "key", "n")}] * bool(
                    before(rows, key, end, SPAN * step)
                )
                expected[ended] += [values] * bool(before(rows, key, end, length + step))
        for table in (kept, ended):
            require_rows(lake, table, expected[table])

    for table in (kept, ended):
        assert story.paths(table) >= {"rebuild", "summarize", "repair"}
        assert table in summaries_read
        assert lake.verify(table).outcome == "right"


@pytest.mark.parametrize("seed", SEEDS)
def test_as_of_joins_onto_events_windows_and_versions_equal_python_after_every_batch(lake, seed, summaries_read):
    story = Story(lake, seed, "hour" if seed % 2 else "day", "web", "app", "prices")
    (web, app, prices), window, age = story.tables, 2 * story.unit, 13 * story.unit
    sales = lh.union("cleaned.sales", [web, app])
    totals = lh.aggregate("features.totals", key="key", window=window, metrics=all_metrics(prices))
    keyed = lh.by_row("cleaned.prices", prices)("SELECT * FROM rows WHERE key IS NOT NULL")
    order = ["t", "id"]
    versions = lh.history("shop.versions", keyed, key="key", track="item", order_by=order, deleted_when="amount < 2")
    ever = lh.as_of_join("features.ever", sales, prices, key="key")
    lately = lh.as_of_join("features.lately", sales, prices, key="key", within=age, how="inner")
    closed = lh.as_of_join("features.closed", web, totals, key="key")
    valid = lh.as_of_join("features.valid", web, versions, key="key")

    def priced(sale, within=None):
        price = last_known(story.rows["prices"], sale["key"], sale["t"], within) or {}
        return sale | {f"{name}_right": price.get(name) for name in ("id", "t", "amount", "item")}

    def with_window(sale, windows):
        ended = [
            w for w in windows if sale["key"] and w["key"] == sale["key"] and w["window_start"] + window <= sale["t"]
        ]
        last = max(ended, key=lambda each: each["window_start"], default=dict.fromkeys(windows[0]))
        return last | sale

    def with_version(sale):
        changes = [c for c in story.rows["prices"] if sale["key"] and c["key"] == sale["key"] and c["t"] <= sale["t"]]
        last = max(changes, key=lambda change: (change["t"], change["id"]), default=None)
        is_valid = last and (last["amount"] is None or last["amount"] >= 2)
        return sale | {"item_right": last["item"] if is_valid else None}

    for _ in story.batches(ever, lately, closed, valid):
        both, groups = story.rows["web"] + story.rows["app"], defaultdict(list)
        for price in story.rows["prices"]:
            groups[start_of(price["t"], window), price["key"]].append(price)
        windows = [{"window_start": start, "key": key} | measured(rows) for (start, key), rows in groups.items()]
        require_rows(lake, sales, both)
        require_rows(lake, totals, windows)
        require_rows(lake, ever, list(map(priced, both)))
        require_rows(lake, lately, [row for sale in both if (row := priced(sale, age))["id_right"]])
        require_rows(lake, closed, [with_window(sale, windows) for sale in story.rows["web"]])
        require_rows(lake, valid, list(map(with_version, story.rows["web"])))

    for table in (ever, lately, closed, valid):
        assert story.paths(table) >= {"rebuild", "summarize", "repair"}, table
        assert table in summaries_read
    assert {lake.verify(table).outcome for table in (sales, totals, ever, lately, closed, valid)} == {"right"}
