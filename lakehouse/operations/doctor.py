"""`doctor`: tries each thing that a run will need, on a table of its own that it then deletes."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError, LostRace
from lakehouse.execution.context import Context
from lakehouse.planning.inputs import Limits
from lakehouse.readers.reader import Span
from lakehouse.runtime.families.ingested.connector import check_connector, has_connector
from lakehouse.runtime.families.ingested.probing import first_span, has_reader, try_reading
from lakehouse.runtime.family import load
from lakehouse.spark.tables import Writers
from lakehouse.storage.commits import fence
from lakehouse.storage.commits.snapshots import Edit
from lakehouse.storage.history.state import PROGRESS_TAG, TableState
from lakehouse.storage.lake import inventory

_NO_FENCE = "lakehouse cannot write exactly once without that. Use another catalog."


class Check(NamedTuple):
    name: str
    attempt: Callable[[], str | None]
    """Raises if the check fails. It may return a remark."""

    fix: str
    needs: Sequence[str] = ()
    """The checks without which this one tells nothing."""


class Doctor:
    def __init__(self, context: Context) -> None:
        self._context, self._store, self._batch = context, context.store, fence.new_batch_id()
        self._namespace = next((table.name.partition(".")[0] for table in context.tables if table.is_ours), "default")
        self._name = f"{self._namespace}.lakehouse_doctor_{uuid.uuid4().hex[:8]}"
        self._had_namespace, self._spans = True, dict[Table, Span | None]()

    def checks(self) -> Iterator[Check]:
        create, start = "PyIceberg creates a table and writes the warehouse", "Spark starts"
        branch, opened = "The catalog has branches", "Spark opens the catalog, and sees PyIceberg's commit"
        write, fenced = "Spark writes the warehouse, on a branch", "The catalog refuses a commit that has lost its race"
        storage = "Check the warehouse's address, and that the storage credentials may read, write, list and delete."
        yield Check(create, self._create, f"The role must be allowed to create tables in {self._namespace}. {storage}")
        yield Check(branch, self._branch, _NO_FENCE, [create])
        yield Check(start, self._start, "Check the pyspark resource, or SPARK_REMOTE.")
        jars = "Spark needs Iceberg's jars, and must reach the catalog with the same login. See lh.spark_config."
        yield Check(opened, self._open, jars, [branch, start])
        yield Check(write, self._write, f"Spark's executors need access too. {storage}", [opened])
        yield Check(read := "PyIceberg sees Spark's commit, and reads its file", self._read, storage, [write])
        yield Check(tags := "The catalog has tags", self._publish, _NO_FENCE, [read])
        yield Check(fenced, self._lose, _NO_FENCE, [tags])
        yield Check("Spark reads the warehouse", self._count, storage, [tags])
        context = self._context
        for table in context.tables:
            if has_reader(table):
                fix = f"Check the address and the credentials at {table.declared_at}."
                yield Check(listed := f"{table.name} finds its input", partial(self._poll, table), fix)
                yield Check(f"Spark reads the input of {table.name}", partial(self._peek, table), fix, [listed, start])
                if has_connector(table):
                    name, attempt = f"The connector of {table.name} is set up", partial(check_connector, context, table)
                    yield Check(name, attempt, "See the connector's settings in docs/debezium.md.", [listed, start])
            elif not table.is_ours:
                yield Check(f"{table.name} can be read", partial(self._external, table), storage, [start])

    def clean_up(self) -> None:
        catalog = self._store.catalog
        if catalog.table_exists(self._name):
            inventory.delete(self._store, catalog.load_table(self._name), owns_folder=True)
        if (
            not self._had_namespace
            and catalog.namespace_exists(self._namespace)
            and not catalog.list_tables(self._namespace)
        ):
            catalog.drop_namespace(self._namespace)

    @property
    def _state(self) -> TableState:
        return self._store.reload(self._name)

    def _create(self) -> None:
        self._had_namespace = self._store.catalog.namespace_exists(self._namespace)
        fence.publish(self._store, self._store.create(self._name, Schema(NestedField(1, "id", LongType()))), Edit())

    def _branch(self) -> None:
        if fence.open_branch(self._store, self._state, self._batch) not in self._state.iceberg.refs():
            raise LakehouseError("A branch that it took is not there.")

    def _start(self) -> str:
        session = self._context.spark.session
        session.range(1).collect()
        if not session.version.startswith("4.1."):
            raise LakehouseError(f"It is Spark {session.version}, and lakehouse needs 4.1.")
        return session.version

    def _open(self) -> None:
        state = self._state
        self._context.spark.at(state.iceberg, state.head_id).collect()

    def _write(self) -> None:
        spark, summary = self._context.spark, fence.staging_summary(self._batch)
        spark.write(spark.session.range(3), self._state.iceberg, fence.branch_of(self._batch), summary, Writers.ONE)

    def _read(self) -> None:
        state = self._state
        stage = fence.staged(state, self._batch)
        if not (stage and stage.snapshots and len(state.iceberg.scan(snapshot_id=stage.tip).to_arrow())):
            raise LakehouseError("The branch lacks Spark's rows, so the two may not be using the same catalog.")

    def _publish(self) -> None:
        stage = fence.staged(self._state, self._batch)
        fence.publish(self._store, self._state, Edit(stage.files if stage else ()), stage, tag=PROGRESS_TAG)
        if PROGRESS_TAG not in (state := self._state).iceberg.refs() or len(list(state.ancestry())) < 2:
            raise LakehouseError("A tag, or the snapshot before it, is not there.")

    def _lose(self) -> None:
        state = self._state
        first = [*state.ancestry()][-1].snapshot_id
        with suppress(LostRace):
            fence.move_main(self._store, TableState(state.name, state.iceberg, first), first, {})
            raise LakehouseError("It took a commit whose requirement did not hold.")

    def _count(self) -> None:
        state = self._state
        if (rows := len(self._context.spark.at(state.iceberg, state.head_id).collect())) != 3:
            raise LakehouseError(f"It finds {rows} of 3 rows.")

    def _poll(self, table: Table) -> str | None:
        self._spans[table] = first_span(self._context, table, Limits(ingest_files=1, ingest_messages=1))
        return None if self._spans[table] else "there is none yet"

    def _peek(self, table: Table) -> str | None:
        if not ((span := self._spans[table]) and span.count):
            return "there is none to try"
        try_reading(self._context, table, span)
        return None

    def _external(self, table: Table) -> None:
        state = load(self._context, table)
        assert state is not None
        self._context.spark.at(state.iceberg, state.head_id).limit(1).collect()
