"""A query in the middle of a pipeline is edited while files land, runs are killed, and someone reads all the time."""

import runpy
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import pyarrow.compute as pc
import pytest

import lakehouse as lh
from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.demo import eventually
from tests.support.lake import at, parquet

ACCOUNTS = 1_000_000
DEFINITIONS = """
import lakehouse as lh

raw = lh.source("raw.entries", lh.Files("entries"), schema="account long, cents long, t timestamp", event_time="t")
credits = lh.query("books.credits", "SELECT sum(cents) AS cents FROM e", inputs={{"e": raw}})
debits = lh.query("books.debits", "SELECT -sum(cents) AS cents FROM e", inputs={{"e": raw}})
accounts = lh.query("books.accounts", "SELECT account, {} FROM e GROUP BY account", inputs={{"e": raw}})
first = lh.query("books.first", "SELECT account, cents FROM a WHERE account < 100", inputs={{"a": accounts}})
resources = {{"global_watermark": lh.GlobalWatermark(slice_mb=1)}}
defs = lh.definitions([credits, debits, first], start="2026-03-01", resources=resources)
"""


class Project:
    """Each account starts with two entries of a cent. Then the last gets one more cent with each file."""

    def __init__(self, lake, folder):
        self.lake, self.folder, self.landed, self.run, self.has_ended = lake, folder, [], None, Event()
        for number in range(2):
            history = parquet(account=range(ACCOUNTS), cents=[1] * ACCOUNTS, t=[at(0)] * ACCOUNTS)
            lake.land("entries", history, f"history-{number}.parquet")

    def deploy(self, columns):
        (self.folder / "definitions.py").write_text(DEFINITIONS.format(columns))
        declared = runpy.run_path(str(self.folder / "definitions.py"))
        self.pair = [declared["credits"], declared["debits"]]
        self.kill()
        self.run = subprocess.Popen([LAKEHOUSE, "run", "--follow"], cwd=self.folder)

    def kill(self):
        if self.run:
            self.run.kill()
            self.run.wait()

    def land_each_second(self):
        for number in count():
            if self.has_ended.wait(1):
                return
            self.lake.land("entries", [{"account": ACCOUNTS - 1, "cents": 1, "t": at(1, 0, number)}])
            self.landed.append(time.monotonic())

    def cents(self, name, snapshot_id=None):
        return self.lake.iceberg(name).scan(snapshot_id=snapshot_id).to_arrow()["cents"][0].as_py()

    def lag(self):
        waiting = self.landed[self.cents("books.credits") - 2 * ACCOUNTS :]
        return time.monotonic() - waiting[0] if waiting else 0

    def totals_at_one_moment(self):
        pinned = zip(self.pair, lh.Lake().pin(self.pair), strict=True)
        return [self.cents(table.name, each.snapshot_id) for table, each in pinned]

    def has_new_column(self):
        rows = self.lake.iceberg("books.accounts").scan().to_arrow()
        assert rows.num_rows == ACCOUNTS
        assert (
            "entries" not in rows.column_names or pc.sum(pc.equal(rows["entries"], rows["cents"])).as_py() == ACCOUNTS
        )
        return "entries" in rows.column_names

    def repeat(self, read, pause):
        seen = []
        while not self.has_ended.wait(pause):
            seen.append((time.monotonic(), read()))
        return seen

    def files(self, name):
        return {task.file.file_path for task in self.lake.iceberg(name).scan().plan_files()}

    def is_half_rebuilt(self):
        successor = self.lake.store.load("books.accounts__successor")
        return successor and 0 < successor.rows < ACCOUNTS


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_no_read_fails_or_disagrees_and_the_other_tables_keep_up(lake, tmp_path):
    project, old = Project(lake, tmp_path), "sum(cents) AS cents, collect_set(cents) AS amounts"
    new = f"count(*) AS entries, {old}"
    with ThreadPoolExecutor(4) as pool:
        try:
            project.deploy(old)
            eventually(lambda: (state := lake.store.load("books.first")) and state.rows == 100)
            eventually(lambda: lh.Lake().pin(project.pair))
            files, traffic = project.files("books.first"), pool.submit(project.land_each_second)
            time.sleep(20)
            lags = pool.submit(project.repeat, project.lag, 0.25)
            pairs = pool.submit(project.repeat, project.totals_at_one_moment, 0.08)
            columns = pool.submit(project.repeat, project.has_new_column, 2)
            time.sleep(20)

            edited = time.monotonic()
            project.deploy(new)
            eventually(project.is_half_rebuilt, 90, pause=0.1)
            project.deploy(new)
            eventually(lambda: "entries" in lake.iceberg("books.accounts").schema().column_names)
            time.sleep(20)
            swapped = time.monotonic()

            for name in ("books.credits", "books.debits") * 2:
                lakehouse("pause", name, cwd=tmp_path)
                time.sleep(8)
                project.deploy(new)
                lakehouse("resume", cwd=tmp_path)
                time.sleep(15)
        finally:
            project.has_ended.set()
            project.kill()
    traffic.result()
    usual = max(lag for when, lag in lags.result() if when < edited)
    worst = max(lag for when, lag in lags.result() if edited < when < swapped)
    print(f"Lag: {usual:.1f} s before the edit, {worst:.1f} s at worst. {len(pairs.result())} reads of two tables.")
    assert worst - usual <= 10
    assert len(pairs.result()) >= 1000
    assert [pair for _, pair in pairs.result() if sum(pair)] == []
    assert len({pair[0] for _, pair in pairs.result()}) > 30
    assert {has_it for _, has_it in columns.result()} == {False, True}

    lakehouse("run", cwd=tmp_path)
    assert project.totals_at_one_moment()[0] == 2 * ACCOUNTS + len(project.landed)
    assert project.files("books.first") == files
    lakehouse("verify", "books.accounts", cwd=tmp_path)
    lakehouse("verify", "books.first", cwd=tmp_path)
