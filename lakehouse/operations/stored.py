"""The stored tables behind declarations that may not be deployed yet, and so may have other names in the lake."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from lakehouse.declaring.edits import recognized
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.planning.progress import Progress
from lakehouse.runtime.family import load
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.renaming import under_former_name, with_new_names
from lakehouse.storage.history.state import TableState


class Stored:
    def __init__(self, context: Context, tables: Sequence[Table] | None = None) -> None:
        self.tables = with_upstream(context.tables if tables is None else tables)
        self._context = context
        self.state = cache(self._load)
        for table in reversed(self.tables):  # An input that is loaded later is never behind its reader.
            self.found(table)

    def found(self, table: Table) -> TableState | None:
        """Its state, or None if it has none or that cannot be loaded."""
        with suppress(LakehouseError):
            return self.state(table)
        return None

    def exists(self, table: Table) -> bool:
        return self._context.store.catalog.table_exists(table.name) or self.found(table) is not None

    def progress(self, table: Table, state: TableState | None = None) -> Progress:
        """Its record, at the head or in this `state`, with its inputs under their declared names."""
        state = state or self.state(table)
        assert state is not None
        upstream = {read.name: found for read in table.upstream if (found := self.found(read))}
        return with_new_names(table, recognized(table, state.progress, {}), upstream)

    def _load(self, table: Table) -> TableState | None:
        return load(self._context, table) or under_former_name(self._context.store, table)
