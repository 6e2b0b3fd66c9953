"""PyIceberg's Hive catalog, made fit for several threads that commit often."""

import logging

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.catalog.hive import HiveCatalog, _HiveClient
from pyiceberg.typedef import Identifier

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
        return self._create_hive_client(self.properties)

    @_client.setter
    def _client(self, shared: _HiveClient) -> None: ...

    def purge_table(self, identifier: str | Identifier) -> None:
        MetastoreCatalog.purge_table(self, identifier)
