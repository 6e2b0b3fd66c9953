"""Renames tables, and remembers their former names."""

import json
import uuid
from contextlib import suppress
from typing import NamedTuple

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchNamespaceError

_PREFIX = "lakehouse.renamed."


class Former(NamedTuple):
    """What is noted under a name that a table has given up, as a property of that namespace."""

    to: str
    location: str


def former(catalog: Catalog, name: str) -> Former | None:
    namespace, _, table = name.rpartition(".")
    with suppress(NoSuchNamespaceError, KeyError):
        return Former(*json.loads(catalog.load_namespace_properties(namespace)[_PREFIX + table]))
    return None


def free_location(catalog: Catalog, name: str) -> str | None:
    """A folder for a new table, if its usual one belongs to a table that had its name before.

    Two tables in one folder would take each other's files for orphans, and delete them.
    """
    noted = former(catalog, name)
    is_taken = noted and noted.location.rstrip("/").endswith(f"/{name.rpartition('.')[2]}")
    return f"{noted.location.rstrip('/')}-{uuid.uuid4().hex[:8]}" if noted and is_taken else None


def rename(catalog: Catalog, old: str, new: str) -> None:
    """Renames one table into a namespace that exists, unless that has been done. Its files stay where they are."""
    if not catalog.table_exists(old):
        return
    namespace, _, table = old.rpartition(".")
    # A table that took a free folder leaves the note of the usual one.
    earlier = former(catalog, old)
    noted = Former(new, earlier.location if earlier else catalog.load_table(old).location())
    catalog.update_namespace_properties(namespace, updates={_PREFIX + table: json.dumps(noted)})
    catalog.rename_table(old, new)
