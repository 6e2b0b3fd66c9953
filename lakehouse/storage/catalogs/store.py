"""Opens the catalog, and loads and creates its tables."""

import logging
import re
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NamespaceAlreadyExistsError, NoSuchTableError, TableAlreadyExistsError
from pyiceberg.io import PY_IO_IMPL
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from sqlalchemy.exc import IntegrityError, ProgrammingError

from lakehouse.errors import LakehouseError
from lakehouse.logs import logged
from lakehouse.planning.ranges import Grain
from lakehouse.spark.setup.timeouts import seconds_to_answer
from lakehouse.storage import durable
from lakehouse.storage.catalogs.origin import require_at_origin
from lakehouse.storage.catalogs.sharing import share_history
from lakehouse.storage.catalogs.sql import CachingSqlCatalog
from lakehouse.storage.catalogs.unfit import require_fit
from lakehouse.storage.catalogs.variant import teach_pyiceberg
from lakehouse.storage.formats import ICEBERG_FORMAT, TABLE_FORMAT, require_known_format
from lakehouse.storage.history.state import EVENT_TIME_PROPERTY, FORMAT_PROPERTY, TableState
from lakehouse.storage.history.timeline import GRAINS
from lakehouse.storage.lake.owners import Owner, namespace_mark
from lakehouse.storage.lake.renames import free_location

SQLITE = "sqlite:///"

teach_pyiceberg()
share_history()

_TABLE_DEFAULTS = {
    "format-version": str(ICEBERG_FORMAT),
    FORMAT_PROPERTY: str(TABLE_FORMAT),
    # PyIceberg sets no codec, and Spark would then use gzip, which takes twice as long.
    "write.parquet.compression-codec": "zstd",
    # A live table commits every few seconds, and each commit writes all of its metadata again.
    "write.metadata.delete-after-commit.enabled": "true",
    "write.metadata.previous-versions-max": "30",
    # Spark commits only to short-lived branches, often while another run moves main.
    "commit.manifest-merge.enabled": "false",
    "commit.retry.num-retries": "20",
    "commit.retry.min-wait-ms": "20",
    "commit.retry.max-wait-ms": "2000",
}


class Store:
    """The tables of one Iceberg catalog."""

    def __init__(self, name: str, properties: Mapping[str, str]) -> None:
        self.name, self.properties = name, properties
        if durable.is_local(properties.get("warehouse", "")):
            properties = {PY_IO_IMPL: durable.IMPLEMENTATION, **properties}
        is_sqlite = properties.get("uri", "").startswith(SQLITE)
        self.catalog = _open_sqlite(name, properties) if is_sqlite else _connect(name, tuple(properties.items()))

    def load(self, name: str) -> TableState | None:
        """Loads a table that lakehouse manages, or returns None if it does not exist yet."""
        try:
            table = self.catalog.load_table(name)
        except NoSuchTableError:
            return None
        if FORMAT_PROPERTY not in table.properties:
            raise LakehouseError(
                f"{name} already exists and was not made by lakehouse. Nothing was changed. "
                "To read it, declare it with lh.external. Otherwise choose another name, or drop it."
            )
        require_known_format(int(table.properties[FORMAT_PROPERTY]), TABLE_FORMAT, name)
        return TableState(name, table)

    def locations(self) -> Mapping[str, str] | None:
        """Returns each table's current metadata file, or None if the catalog cannot tell without loading the tables."""
        return self.catalog.metadata_locations() if isinstance(self.catalog, CachingSqlCatalog) else None

    def create_namespace(self, namespace: str) -> None:
        """It looks first, since a role may be allowed to create tables but no namespaces."""
        require_fit(self.name, self.catalog.properties)
        with suppress(NamespaceAlreadyExistsError, IntegrityError):  # Two racing runs can get IntegrityError.
            if not self.catalog.namespace_exists(namespace):
                self.catalog.create_namespace(namespace)

    def load_foreign(self, name: str) -> Table:
        try:
            return self.catalog.load_table(name)
        except NoSuchTableError:
            raise LakehouseError(
                f"{name} is declared with lh.external, but the catalog {self.name} has no such table. "
                "Create it there, or correct the name."
            ) from None

    def reload(self, name: str) -> TableState:
        """Loads a table that is known to exist, and raises if it has been dropped."""
        if (state := self.load(name)) is None:
            raise LakehouseError(f"{name} was dropped while it was in use. Run again to build it anew.")
        return state

    def create(
        self,
        name: str,
        schema: Schema,
        event_time: str | None = None,
        grain: Grain | None = None,
        owner: Owner | None = None,
    ) -> TableState:
        """Creates the table, unless another run just has. A side table has no `owner` of its own."""
        properties, fields = _TABLE_DEFAULTS | (owner.properties if owner else {}), []
        if event_time and grain:
            transform = next(kind for kind, length in GRAINS.items() if length is grain)()
            source = schema.find_field(event_time).field_id
            fields.append(PartitionField(source, 1000, transform, f"_event_{grain}"))
            properties |= event_time_properties(event_time)
        self.create_namespace(namespace := name.rpartition(".")[0])
        if owner:
            self.mark_namespace(namespace, owner.pipeline)
        with suppress(TableAlreadyExistsError):
            location, spec = free_location(self.catalog, name), PartitionSpec(*fields)
            self.catalog.create_table(name, schema, location, spec, properties=properties)
        return self.reload(name)

    def mark_namespace(self, namespace: str, pipeline: str) -> None:
        if not isinstance(self.catalog, CachingSqlCatalog):  # That kind lists all its tables at once.
            with logged(f"Noting that {pipeline} has tables in {namespace}", logging.INFO):
                if namespace_mark(pipeline) not in self.catalog.load_namespace_properties(namespace):
                    self.catalog.update_namespace_properties(namespace, updates={namespace_mark(pipeline): "true"})


def event_time_properties(name: str) -> dict[str, str]:
    # Planning reads this column's bounds, which wide tables do not keep by default.
    return {EVENT_TIME_PROPERTY: name, f"write.metadata.metrics.column.{name}": "full"}


@lru_cache(maxsize=8)  # A sensor opens the catalog every few seconds, and a server's connections are limited.
def _connect(name: str, items: tuple[tuple[str, str], ...]) -> Catalog:
    properties = dict(items)
    kind = _kind_of(properties)
    try:
        open_ = _opener(kind)
        with suppress(IntegrityError, ProgrammingError):  # Another process is creating the catalog's own tables.
            return open_(name, **properties)
        return open_(name, **properties)
    except Exception as error:
        cause = re.sub(r"://\S*@", "://", str(getattr(error, "orig", error)).strip().partition("\n")[0])
        is_missing = isinstance(error, ImportError) and kind in ("postgres", "hive")
        advice = f" Install lakehouse with its extra: [{kind}]." if is_missing else ""
        raise LakehouseError(f"The catalog {name} cannot be opened: {cause.rstrip('.')}.{advice}") from None


def _kind_of(properties: Mapping[str, str]) -> str:
    uri = properties.get("uri", "")
    if uri.startswith("postgresql"):
        return "postgres"
    return properties.get("type") or ("rest" if uri.startswith("http") else "hive" if uri.startswith("thrift") else "")


def _opener(kind: str) -> Callable[..., Catalog]:
    """Each is imported late, since it needs packages that are slow to load or optional."""
    if kind == "rest":
        from lakehouse.storage.catalogs.rest import PatientRestCatalog

        return PatientRestCatalog
    if kind == "glue":
        from lakehouse.storage.catalogs.glue import TidyGlueCatalog

        return TidyGlueCatalog
    if kind == "hive":
        from lakehouse.storage.catalogs.hive import ThreadSafeHiveCatalog

        return ThreadSafeHiveCatalog
    if kind == "postgres":
        from lakehouse.storage.catalogs.postgres import PostgresCatalog

        return PostgresCatalog
    return load_catalog


def _open_sqlite(name: str, properties: Mapping[str, str]) -> Catalog:
    """Opens a file that Spark and several runs share, so that readers never block and writers wait for each other."""
    path = Path(properties["uri"].removeprefix(SQLITE).partition("?")[0])
    durable.make_folder(path.parent.absolute())
    # Changing the journal mode and creating PyIceberg's tables can both fail if two processes do so at once.
    with FileLock(f"{path}.lock", timeout=(seconds := seconds_to_answer(properties))):
        with closing(sqlite3.connect(path, timeout=seconds)) as connection:
            require_at_origin(connection, path)
            connection.execute("PRAGMA journal_mode=WAL")
        uri = properties["uri"] if "?" in properties["uri"] else f"{properties['uri']}?timeout={seconds}"
        return CachingSqlCatalog(name, **{**properties, "uri": uri})
