"""A lake to test against. Rows are read back with PyIceberg, not with the code under test."""

import io
import json
import os
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

import lakehouse as lh
from lakehouse.execution.context import Context
from lakehouse.operations.backfill import Backfill
from lakehouse.operations.erase import Erase
from lakehouse.operations.verify import verify
from lakehouse.planning.ranges import ALL_TIME, Ranges, TimeRange
from lakehouse.planning.steps import Step
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.runtime.upkeep.maintain import maintain_all
from lakehouse.runtime.view import View
from lakehouse.runtime.work import REBUILD, due, execute, step_now
from lakehouse.spark.condition import Condition
from lakehouse.storage.catalogs.store import Store

MIDNIGHT = datetime(2026, 3, 1, tzinfo=UTC)

# For a few rows, compiling queries costs far more than it saves. See the fixture `compiled`.
UNCOMPILED = {"spark.sql.codegen.wholeStage": "false", "spark.sql.codegen.factoryMode": "NO_CODEGEN"}


def at(hours=0, minutes=0, seconds=0, microseconds=0):
    return MIDNIGHT + timedelta(hours=hours, minutes=minutes, seconds=seconds, microseconds=microseconds)


def hour(number):
    return TimeRange(at(number), at(number + 1))


def hours(start, end):
    return Ranges.between(at(start), at(end))


def events(name, schema="id string, key string, t timestamp", **settings):
    """A source named raw.<name> that reads the folder <name>."""
    settings = {"partition": "hour", "event_time": "t"} | settings
    return lh.source(f"raw.{name}", settings.pop("reader", lh.Files(name)), schema=schema, **settings)


def row(id, t, key="k", **others):
    return {"id": id, "key": key, "t": t, **others}


def parquet(options=None, /, **columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, **options or {})
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def decoded(content):
    """As stored, and as a Parquet or Avro reader sees it."""
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        return content + repr(pq.read_table(io.BytesIO(content)).to_pylist()).encode()
    return content + (repr(list(fastavro.reader(io.BytesIO(content)))).encode() if content.startswith(b"Obj") else b"")


class Commits(Listener):
    """Any warning fails the test, unless it `warns`."""

    def __init__(self, warns=False):
        self.all, self.warnings, self._warns, self.idle_polls = [], [], warns, 0

    def between_steps(self, idle):
        self.idle_polls += idle

    def committed(self, commit):
        self.all.append(commit)

    def warned(self, message):
        assert self._warns, message
        self.warnings.append(message)

    def rebuilt(self, table):
        records = (c.state.progress for c in self.all if c.table is table)
        return sorted(range_ for record in records if record.operation == "rebuild" for range_ in record.changed)


@contextmanager
def following(lake, *tables, warns=False, poll=timedelta(milliseconds=100)):
    """A run that follows new data on another thread, and must have no failure at the end. Gives its commits."""
    commits, context = Commits(warns), lake.context
    context.tables = with_upstream(tables)
    scheduler = Scheduler(context, context.tables, commits)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(scheduler.follow, poll)
        try:
            yield commits
        finally:
            context.should_end.set()
            run.result()
            context.should_end.clear()
    scheduler.failures.raise_any()


class Lake:
    def __init__(self, home, spark, resource=None):
        self.home = home
        self.store = Store("lake", (resource or lh.Lake()).catalog_properties())
        self.context = Context(self.store, lambda: spark)
        self._numbers = count(1)

    def land(self, folder, content, name=None):
        """Rows become JSON Lines; text and bytes land as they are. Files land in the order of the calls."""
        number = next(self._numbers)
        path = self.home / "landing" / folder / (name or f"{number:04}.jsonl")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list):
            lines = (r if isinstance(r, str) else json.dumps(r, default=datetime.isoformat) for r in content)
            content = "".join(f"{line}\n" for line in lines)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        os.utime(path, (1_700_000_000 + number,) * 2)
        return path

    def run(self, *tables, complete=False, warns=False):
        commits = Commits(warns)
        declared = {table.name: table for table in [*self.context.tables, *with_upstream(tables)]}
        self.context.tables = list(declared.values())
        scheduler = Scheduler(self.context, with_upstream(tables), commits)
        scheduler.catch_up(complete=complete)
        scheduler.failures.raise_any()
        return commits

    def view(self, *tables, context=None):
        return View.of(context or self.context, tables)

    def due(self, table, context=None):
        """The table's next live step, if it has one."""
        return due(self.view(table, context=context), table).step

    def step(self, table):
        """The commits of that step, without a scheduler."""
        return list(step_now(self.view(table), table))

    def rebuild(self, view, table, ranges):
        """One slice, as planned in this view."""
        (commit,) = execute(view, table, Step(table.name, REBUILD, "a test", ranges=ranges))
        return commit

    def backfill(self, table, ranges=ALL_TIME, warns=False):
        commits = Commits(warns)
        backfill = Backfill(self.context, [table], ranges, commits)
        backfill.run()
        backfill.require_done([table, *backfill.followers])
        return commits

    def maintain(self):
        return list(maintain_all(self.context, self.context.tables))

    def erase(self, table, where):
        return Erase(self.context, table, Condition.parse(where), Commits(warns=True)).run()

    def files_with(self, text):
        """Every file of the warehouse that holds this text, once it is decoded."""
        paths = (path for path in (self.home / "warehouse").rglob("*") if path.is_file())
        return [str(path.relative_to(self.home)) for path in paths if text.encode() in decoded(path.read_bytes())]

    def iceberg(self, table):
        return self.store.catalog.load_table(getattr(table, "name", table))

    def progress(self, table):
        return self.store.load(table.name).progress

    def rows(self, table, *columns):
        """The values of one column, or tuples of several, as a multiset."""
        stored = self.iceberg(table).scan(selected_fields=columns).to_arrow().to_pylist()
        return Counter(r[columns[0]] if len(columns) == 1 else tuple(r[c] for c in columns) for r in stored)

    def quarantine(self, table, *columns):
        return self.rows(f"{table.name}__quarantine", *columns)

    def sql(self, statement):
        return self.context.spark.session.sql(statement).collect()

    def expire(self, table):
        self.sql(f"CALL lake.system.expire_snapshots('{table.name}', TIMESTAMP '2999-01-01', 1)")

    def compact(self, table):
        self.sql(f"CALL lake.system.rewrite_data_files('{table.name}', options => map('rewrite-all', 'true'))")

    def verify(self, table):
        return verify(self.context, table)
