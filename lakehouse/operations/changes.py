"""The changes of any table of the catalog, for a person who asks."""

from pyspark.sql import DataFrame

from lakehouse.errors import LakehouseError
from lakehouse.runtime.changes import changes
from lakehouse.spark.tables import Tables
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.history.feed import feed_since, require_snapshot
from lakehouse.storage.history.state import FORMAT_PROPERTY, TableState


def changes_between(store: Store, spark: Tables, name: str, after: int | None, until: int | None) -> DataFrame:
    if not store.catalog.table_exists(name):
        raise LakehouseError(f"The catalog {store.name} has no table {name}. If it is declared, first: lakehouse run")
    table = store.load_foreign(name)
    state = store.reload(name) if FORMAT_PROPERTY in table.properties else TableState(name, table)
    if until is not None:
        state = TableState(name, state.iceberg, require_snapshot(state, until).snapshot_id)
    return changes(spark, state, feed_since(state, after))
