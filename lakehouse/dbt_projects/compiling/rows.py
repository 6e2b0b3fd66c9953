"""The columns and rows that tables would have with the code at hand, whether or not the lake has them yet."""

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from lakehouse.declaring.code.statement import Statement
from lakehouse.declaring.edits import has_its_shape, is_edited
from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.declaring.table import Frames, Table, or_placeholder
from lakehouse.declaring.views import InlinedView, Readable
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.operators.results import batch_query
from lakehouse.planning.times import LATEST
from lakehouse.runtime.family import load
from lakehouse.spark.types import to_iceberg, to_spark
from lakehouse.storage.history.state import TableState


class Missing(LakehouseError):
    """An external table is not in the catalog."""

    def __init__(self, name: str) -> None:
        super().__init__(f"It needs {name}, which is not in the catalog. Create it, or give it to lh.dbt in sources=.")
        self.name = name


class WouldBe:
    def __init__(self, context: Context) -> None:
        self._context, self.now = context, context.time_for_sql()
        self._schemas: dict[Readable, StructType] = {}
        self._rows: dict[Readable, DataFrame] = {}
        self._states: dict[Table, TableState | None] = {}
        self.landed: dict[str, list[list[str | None]]] = {}
        """The rows of the seeds, as text."""

    def exists(self, read: Readable) -> bool:
        return isinstance(read, InlinedView) or read.is_ours or self._stored(read) is not None

    def schema(self, read: Readable) -> StructType:
        if read not in self._schemas:
            if isinstance(read, InlinedView):
                self._schemas[read] = self.run(read.statement, self._empty_inputs(read)).schema
            elif state := self._stored(read):
                self._schemas[read] = to_spark(state.iceberg.schema())
            else:
                self._schemas[read] = to_spark(to_iceberg(self._computed(read, self._empty_inputs(read)).schema))
        return self._schemas[read]

    def rows(self, read: Readable) -> DataFrame:
        if read not in self._rows:
            if isinstance(read, InlinedView):
                self._rows[read] = self.run(read.statement, self._inputs(read))
            elif state := self._stored(read):
                self._rows[read] = self._context.spark.at(state.iceberg, state.head_id)
            else:
                self._rows[read] = self._computed(read, self._inputs(read), with_rows=True)
        return self._rows[read]

    def run(self, statement: Statement, frames: Frames) -> DataFrame:
        return statement.run(or_placeholder(frames, self._context.spark.session), self.now)

    def _inputs(self, read: Readable) -> Frames:
        return {alias: self.rows(other) for alias, other in read.reads.items()}

    def _empty_inputs(self, read: Readable) -> Frames:
        session = self._context.spark.session
        return {alias: session.createDataFrame([], self.schema(other)) for alias, other in read.reads.items()}

    def _computed(self, table: Table, frames: Frames, with_rows: bool = False) -> DataFrame:
        session = self._context.spark.session
        if not table.is_ours:
            raise Missing(table.name)
        if not isinstance(table, Ingested):
            watermarks = {read.name: LATEST for read in table.upstream}
            return batch_query(table.at(self.now), or_placeholder(frames, session), watermarks).rows
        if with_rows and table.name in self.landed:
            header, *rows = self.landed[table.name]
            texts = session.createDataFrame(rows, ", ".join(f"c{index} string" for index in range(len(header))))
            return table.take(texts.toDF(*map(str, header)), are_lines=False).rows
        return table.take(session.createDataFrame([], "value string"), are_lines=True).rows

    def _stored(self, table: Table) -> TableState | None:
        """Its state, if this code has built it and all that it reads."""
        if table not in self._states:
            is_there = self._context.store.catalog.table_exists(table.name)
            state = load(self._context, table) if is_there else None
            if state and table.is_ours:
                record = state.progress
                is_current = has_its_shape(table, record) and not is_edited(table, record) and not record.unbuilt
                is_built = (record.has_begun or not table.is_computed) and all(map(self._stored, table.upstream))
                state = state if is_current and is_built else None
            self._states[table] = state
        return self._states[table]
