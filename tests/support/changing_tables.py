"""Keeps queries over randomly changing tables, and compares them with the plain query on rows held in Python."""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from random import Random

from pyspark.errors import PySparkException

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.families.keyed.following import Follower
from tests.support.random_queries import APPENDED, SCHEMA, Tables, as_written, at_time

# To these, 0.0 and -0.0 are one value, of which Spark may give either form.
_MERGES_ZEROS = re.compile(r"\b(min|max|DISTINCT)\b")


class World:
    def __init__(self, lake, spark, seed, monkeypatch):
        self.lake, self.spark, self.seed = lake, spark, seed
        self.tables, self.texts, self._expected = {"b": lh.external("other.b")}, {}, {}
        self._views, self.ways = {}, Counter()
        """How often each way of following changes ran to its end, and how many timed tables there are of each mode."""

        self.followed = set()
        """The names of the tables to which a batch has derived changes."""

        self._data, self._versions, self._changed = Tables(Random(seed)), count(), set()
        for name in "acz":
            log = lh.source(f"raw.{name}", lh.Files(name), schema=f"{SCHEMA}, v int, gone boolean", event_time="t")
            self.tables[name] = lh.latest(f"now.{name}", log, key="id", order_by="v", deleted_when="gone")
        for name in APPENDED:
            self.tables[name] = lh.source(
                f"raw.{name}", lh.Files(name), schema=SCHEMA, event_time="t", partition="hour"
            )
        mode = Random(seed).choice(["merge-on-read", "copy-on-write"])
        lake.sql("CREATE NAMESPACE lake.other")
        lake.sql(f"CREATE TABLE lake.other.b ({SCHEMA}) TBLPROPERTIES ('write.delete.mode' = '{mode}')")
        self._take_every_way(monkeypatch)
        self._change(first=True)

    def add(self, sql, name=None, **keywords):
        """Returns the query's table, or None if Spark itself cannot run the query.

        Later queries can read it under its `name`. If that is taken, it replaces the earlier table.
        """
        try:
            rows = self._plain(sql)
        except PySparkException:
            return None
        name = name or f"q{len(self.texts)}"
        self.texts.pop(self.tables.get(name), None)
        self.tables[name] = table = lh.query(f"q.{name}", as_written(sql), inputs=self.tables, **keywords)
        self._show(name, sql)
        self.texts[table], self._expected[table] = sql, rows
        self.ways.update([table.root.mode.name] if table.grain else [])
        return table

    def add_views(self, views):
        """Takes them out of `views`. One that Spark cannot run is left out, and then so are its readers."""
        while views:
            sql = views.pop(name := next(iter(views)))
            with suppress(PySparkException):
                self._show(name, sql)
                self.tables[name] = lh.view(f"views.{name}", as_written(sql), inputs=self.tables)
                self._views[name] = sql

    def _show(self, name, sql):
        self.spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW {name} AS {at_time(sql, self._data.now)}")

    def _plain(self, sql):
        return self.spark.sql(at_time(sql, self._data.now)).toArrow()

    def run(self, batches):
        """Builds the tables, and checks them then and after each batch of changes."""
        for batch in range(batches + 1):
            if batch:
                self._change()
                with ThreadPoolExecutor(2) as pool:
                    results = pool.map(self._plain, self.texts.values())
                    self._expected = dict(zip(self.texts, results, strict=True))
            commits = self.lake.run(*self.texts, warns=True).all
            live = (commit for commit in commits if commit.table.grain and commit.state.progress.operation == "advance")
            self.followed |= {commit.table.name for commit in live if commit.written and commit.table.upstream}
            held = [table for table in self.texts if table.grain and table.root.mode.name == "HOLD"]
            if held and batch == batches:
                self.lake.run(*held, complete=True, warns=True)
            wrong = [sql for t, sql in self.texts.items() if not self._is_right(t, t in held and batch < batches)]
            assert not wrong, f"after batch {batch} of seed {self.seed}: {wrong}"

    def has_changed(self, table):
        """Whether a batch after the first has brought changes to anything that the table reads."""
        return not self._changed.isdisjoint(table.ancestors)

    def _is_right(self, table, has_undecided):
        sides = [self.lake.iceberg(table).scan().to_arrow().to_pylist(), self._expected[table].to_pylist()]
        if has_undecided:
            decided = self.lake.progress(table).watermark
            sides = [[row for row in rows if decided and row[table.event_time] < decided] for rows in sides]
        keeps_zeros = not _MERGES_ZEROS.search(self.texts[table])
        stored, wanted = (
            Counter(repr([(name, _plain(value, keeps_zeros)) for name, value in row.items()]) for row in rows)
            for rows in sides
        )
        return stored == wanted

    def _change(self, first=False):
        for name, (came, ids) in self._data.change(first).items():
            if not first and (came or ids):
                self._changed.add(self.tables[name])
            if name == "b":
                self.lake.sql(f"DELETE FROM lake.other.b WHERE id IN ({', '.join(map(str, [0, *ids]))})")
                self._frame(came).writeTo("lake.other.b").append()
            elif came or ids:
                gone = [{"id": id, "t": "2026-03-01T00:00:00Z", "gone": True} for id in ids]
                rows = came if name in APPENDED else [{**row, "v": next(self._versions)} for row in (*gone, *came)]
                self.lake.land(name, [json.dumps(row, default=str) for row in rows])
        for name, rows in self._data.rows.items():
            self._frame(rows).createOrReplaceTempView(name)
        for name, sql in self._views.items():
            self._show(name, sql)
        self.lake.context.given_time = self._data.now

    def _frame(self, rows):
        return self.spark.createDataFrame([tuple(row.values()) for row in rows], SCHEMA).coalesce(1)

    def _take_every_way(self, monkeypatch):
        """So few rows would otherwise be computed whole."""

        def counted(way):
            def run(*args):
                result = way(*args)
                self.ways[way.__name__] += 1
                self.followed.add(args[0].reads.table.name)
                return result

            return run

        for name in [name for name in vars(Follower) if name.startswith("_by_")]:
            monkeypatch.setattr(Follower, name, counted(getattr(Follower, name)))
        if self.seed % 2:
            monkeypatch.setattr("lakehouse.runtime.families.keyed.following._FEW_ROWS", 0)
            monkeypatch.setattr("lakehouse.runtime.families.keyed.following.FEW_ROWS", 0)
            monkeypatch.setattr("lakehouse.runtime.families.keyed.memory._FEW_GROUPS", 0)
        if self.seed % 5 in (0, 2):  # Then any two changed slots of an inner join move as many would.
            monkeypatch.setattr("lakehouse.plans.moves._MAX_TURNS", 1)
        if self.seed % 4 != 2:
            monkeypatch.setattr("lakehouse.operators.aggregate._ROWS_A_GROUP", 0)
        if self.seed % 3 == 0:  # Then keys are joined, as many would be, and old events are narrowed by key.
            monkeypatch.setattr("lakehouse.spark.keys.listed._MAX_SPELLED", 1)
            monkeypatch.setattr("lakehouse.runtime.families.timed.appends._WORTH_NARROWING", 0)
            monkeypatch.setattr("lakehouse.operators.join_rows._MUCH_SMALLER", 0)
        self.lake.context.limits = Limits(tiny_bytes=0, fetched_rows=4 if self.seed % 4 == 3 else 100_000)
        self.spark.conf.set("spark.sql.adaptive.enabled", "false")
        self.spark.conf.set("spark.sql.shuffle.partitions", "1")


def _plain(value, keeps_zeros):
    if isinstance(value, float):
        return value if keeps_zeros and not value else round(value, 7) + 0.0
    return value.astimezone(UTC) if isinstance(value, datetime) else value
