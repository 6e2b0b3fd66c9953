"""Which tables are paused. Each is a property of its namespace, so a table can be paused before it exists."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

from pyiceberg.exceptions import NoSuchNamespaceError

from lakehouse.storage.catalog import Store
from lakehouse.storage.sql_catalog import CachingSqlCatalog

_PREFIX = "lakehouse.paused."


def paused_among(store: Store, names: Collection[str]) -> frozenset[str]:
    keys: list[tuple[str, str]] = []
    if isinstance(store.catalog, CachingSqlCatalog):
        keys = store.catalog.namespace_keys(_PREFIX)
    else:
        for namespace in _by_namespace(names):
            with suppress(NoSuchNamespaceError):
                keys += ((namespace, key) for key in store.catalog.load_namespace_properties(namespace))
    paused = (f"{namespace}.{key.removeprefix(_PREFIX)}" for namespace, key in keys if key.startswith(_PREFIX))
    return frozenset(name for name in paused if name in names)


def pause(store: Store, names: Collection[str]) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    for namespace, keys in _by_namespace(names).items():
        store.create_namespace(namespace)
        store.catalog.update_namespace_properties(namespace, updates=dict.fromkeys(keys, now))


def resume(store: Store, names: Collection[str]) -> None:
    for namespace, keys in _by_namespace(paused_among(store, names)).items():
        store.catalog.update_namespace_properties(namespace, removals=set(keys))


def _by_namespace(names: Collection[str]) -> dict[str, list[str]]:
    keys: dict[str, list[str]] = {}
    for namespace, _, table in (name.rpartition(".") for name in names):
        keys.setdefault(namespace, []).append(_PREFIX + table)
    return keys
