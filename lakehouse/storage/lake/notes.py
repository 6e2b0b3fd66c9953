"""Notes about tables, such as a pause. Each is a property of a namespace, so its table need not exist yet."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pyiceberg.exceptions import NoSuchNamespaceError

from lakehouse.storage.catalogs.sql import CachingSqlCatalog
from lakehouse.storage.catalogs.store import Store


@dataclass(frozen=True)
class Notes:
    prefix: str

    def among(self, store: Store, names: Collection[str]) -> Mapping[str, str]:
        """The notes of those tables that have one."""
        found: list[tuple[str, str, str]] = []
        if isinstance(store.catalog, CachingSqlCatalog):
            found = store.catalog.namespace_properties(self.prefix)
        else:
            for namespace in self._by_namespace(names):
                with suppress(NoSuchNamespaceError):
                    found += ((namespace, *item) for item in store.catalog.load_namespace_properties(namespace).items())
        notes = (
            (f"{space}.{key[len(self.prefix) :]}", text) for space, key, text in found if key.startswith(self.prefix)
        )
        return {name: text for name, text in notes if name in names}

    def put(self, store: Store, names: Collection[str], text: str) -> None:
        for namespace, keys in self._by_namespace(names).items():
            store.create_namespace(namespace)
            store.catalog.update_namespace_properties(namespace, updates=dict.fromkeys(keys, text))

    def remove(self, store: Store, names: Collection[str]) -> None:
        for namespace, keys in self._by_namespace(self.among(store, names)).items():
            store.catalog.update_namespace_properties(namespace, removals=set(keys))

    def _by_namespace(self, names: Collection[str]) -> dict[str, list[str]]:
        keys: dict[str, list[str]] = {}
        for namespace, _, table in (name.rpartition(".") for name in names):
            keys.setdefault(namespace, []).append(self.prefix + table)
        return keys
