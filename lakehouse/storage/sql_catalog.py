"""PyIceberg's SQL catalog, which here parses each metadata file at most once and can tell which tables have moved."""

from threading import Lock

from cachetools import LRUCache
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import IcebergNamespaceProperties, IcebergTables, SqlCatalog
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.update import TableRequirement, TableUpdate
from pyiceberg.typedef import Identifier
from sqlalchemy import bindparam, select

# By catalog, namespace and table. A sensor opens its catalog anew for each tick.
_last_read: LRUCache[tuple[str, str, str], Table] = LRUCache(16_384)
_lock = Lock()

_LOCATION = select(IcebergTables.metadata_location).where(
    IcebergTables.catalog_name == bindparam("catalog"),
    IcebergTables.table_namespace == bindparam("namespace"),
    IcebergTables.table_name == bindparam("name"),
)


class CachingSqlCatalog(SqlCatalog):
    """Every load still asks the database which file is current. That file never changes, and is slow to parse."""

    def metadata_locations(self) -> dict[str, str]:
        """Each table's current metadata file, in one query."""
        columns = (IcebergTables.table_namespace, IcebergTables.table_name, IcebergTables.metadata_location)
        with self.engine.connect() as connection:
            rows = connection.execute(select(*columns).where(IcebergTables.catalog_name == self.name)).all()
        return {f"{namespace}.{name}": location for namespace, name, location in rows}

    def namespace_keys(self, prefix: str) -> list[tuple[str, str]]:
        """Each namespace property whose name starts with `prefix`, with its namespace, in one query."""
        stored = IcebergNamespaceProperties
        wanted = stored.catalog_name == self.name, stored.property_key.startswith(prefix)
        with self.engine.connect() as connection:
            rows = connection.execute(select(stored.namespace, stored.property_key).where(*wanted))
            return [(namespace, key) for namespace, key in rows]

    def load_table(self, identifier: str | Identifier) -> Table:
        """Asks by a prepared query first, which takes a fifth of the time of PyIceberg's."""
        namespace, name = ".".join(Catalog.namespace_from(identifier)), Catalog.table_name_from(identifier)
        with self.engine.connect() as connection:
            location = connection.scalar(_LOCATION, {"catalog": self.name, "namespace": namespace, "name": name})
        key = repr(self.properties), namespace, name
        with _lock:
            known = _last_read.get(key)
        if known is None or known.metadata_location != location:
            known = super().load_table(identifier)
            with _lock:
                _last_read[key] = known
        return Table(known.name(), known.metadata, known.metadata_location, known.io, self)  # a commit changes a Table

    def commit_table(
        self, table: Table, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> CommitTableResponse:
        done, name = super().commit_table(table, requirements, updates), table.name()
        key = repr(self.properties), ".".join(Catalog.namespace_from(name)), Catalog.table_name_from(name)
        with _lock:
            _last_read[key] = Table(name, done.metadata, done.metadata_location, table.io, self)
        return done
