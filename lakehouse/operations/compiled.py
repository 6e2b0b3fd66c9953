"""Tells whether tables still have the columns that they had when a dbt macro asked for them."""

from collections.abc import Mapping

from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyspark.sql.types import StructType

from lakehouse.column_names import ADDED_COLUMNS
from lakehouse.declaring.code.fingerprints import digest
from lakehouse.spark.types import to_spark
from lakehouse.storage.catalogs.store import Store

MISSING = ""


def visible_columns(schema: StructType) -> list[tuple[str, str]]:
    """The names and types that a star gives."""
    return [(field.name, field.dataType.simpleString()) for field in schema if field.name not in ADDED_COLUMNS]


def columns_digest(schema: StructType) -> str:
    return digest(tuple(visible_columns(schema)), 12)


def other_columns(store: Store, compiled_for: Mapping[str, str]) -> str | None:
    """Says which table has changed, if any has."""
    for name, expected in compiled_for.items():
        try:
            schema = store.catalog.load_table(name).schema()
        except (NoSuchTableError, NoSuchNamespaceError):
            continue
        if columns_digest(to_spark(schema)) != expected:
            change = "was missing" if expected == MISSING else "had other columns"
            return f"{name} {change} when dbt compiled it."
    return None
