"""PyIceberg's Hive catalog, made fit for several threads that commit often."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hive_metastore.ttypes import InvalidOperationException, UnlockRequest
from pyiceberg.catalog import MetastoreCatalog, PropertiesUpdateSummary
from pyiceberg.catalog.hive import HiveCatalog, _HiveClient
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.update import TableRequirement, TableUpdate
from pyiceberg.typedef import EMPTY_DICT, Identifier, Properties

from lakehouse.errors import LakehouseError
from lakehouse.spark.setup.timeouts import seconds_to_answer

_NO_TABLE, _COLUMN_CHECK = "lakehouse_namespace", "hive.metastore.disallow.incompatible.col.type.changes"
_DEFAULTS = {
    "hive.hive2-compatible": "true",  # It only changes how Hive's copy of the schema names a timestamp.
    # A commit holds its table's lock for a moment, and PyIceberg would wait two seconds before it asks again.
    "lock-check-max-wait-time": "0.2",
    "lock-check-retries": "50",
}

logging.getLogger(HiveCatalog.__module__).addFilter(lambda record: not record.getMessage().startswith("Wait on lock"))


class ThreadSafeHiveCatalog(HiveCatalog):
    def __init__(self, name: str, **properties: str) -> None:
        super().__init__(name, **_DEFAULTS | properties)

    @property
    def _client(self) -> _HiveClient:
        """A client holds one connection, which it opens anew for each call anyway. So each call gets its own."""
        client = self._create_hive_client(self.properties)
        transport: Any = client._transport  # Its socket has no public name, and another one under Kerberos.
        socket = transport.transport if client._kerberos_auth else transport._TBufferedTransport__trans
        socket.setTimeout(seconds_to_answer(self.properties) * 1000)
        return client

    @_client.setter
    def _client(self, shared: _HiveClient) -> None: ...

    def create_namespace(self, namespace: str | Identifier, properties: Properties = EMPTY_DICT) -> None:
        """It takes a lock, since the loser of a race has the metastore delete the folder that the winner is using."""
        with self._locked(namespace):
            super().create_namespace(namespace, properties)

    def update_namespace_properties(
        self, namespace: str | Identifier, removals: set[str] | None = None, updates: Properties = EMPTY_DICT
    ) -> PropertiesUpdateSummary:
        """It takes a lock, since all the properties are read and written back."""
        with self._locked(namespace):
            return super().update_namespace_properties(namespace, removals, updates)

    def commit_table(
        self, table: Table, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> CommitTableResponse:
        try:
            return super().commit_table(table, requirements, updates)
        except InvalidOperationException as error:
            advice = f" Set {_COLUMN_CHECK} to false there." * ("incompatible" in error.message)
            cause = " ".join(error.message.split())
            raise LakehouseError(f"Hive refuses a change to {'.'.join(table.name())}: {cause}.{advice}") from error

    def purge_table(self, identifier: str | Identifier) -> None:
        MetastoreCatalog.purge_table(self, identifier)

    @contextmanager
    def _locked(self, namespace: str | Identifier) -> Iterator[None]:
        name = self.identifier_to_database(namespace)
        with self._client as client:
            lock = client.lock(self._create_lock_request(name, _NO_TABLE))
            try:
                self._wait_for_lock(name, _NO_TABLE, lock.lockid, client)
                yield
            finally:
                client.unlock(UnlockRequest(lockid=lock.lockid))
