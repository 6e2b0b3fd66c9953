"""PyIceberg's SQL catalog, which here reads each metadata file only once."""

from threading import Lock

from cachetools import LRUCache
from pyiceberg.catalog.sql import IcebergTables, SqlCatalog
from pyiceberg.table import Table

# By catalog and table. A sensor opens its catalog anew for each tick.
_last_read: LRUCache[tuple[str, str, str], Table] = LRUCache(1024)
_lock = Lock()


class CachingSqlCatalog(SqlCatalog):
    """Every load still asks the database which file is current. That file never changes, and is slow to parse."""

    def _convert_orm_to_iceberg(self, orm_table: IcebergTables) -> Table:
        key = repr(self.properties), orm_table.table_namespace, orm_table.table_name
        with _lock:
            known = _last_read.get(key)
        if known is None or known.metadata_location != orm_table.metadata_location:
            known = super()._convert_orm_to_iceberg(orm_table)
            with _lock:
                _last_read[key] = known
        return Table(known.name(), known.metadata, known.metadata_location, known.io, self)  # a commit changes a Table
