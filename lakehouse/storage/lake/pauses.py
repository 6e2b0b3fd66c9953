"""Which tables are paused."""

from collections.abc import Collection
from datetime import UTC, datetime

from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.lake.notes import Notes

_PAUSES = Notes("lakehouse.paused.")


def paused_among(store: Store, names: Collection[str]) -> frozenset[str]:
    return frozenset(_PAUSES.among(store, names))


def pause(store: Store, names: Collection[str]) -> None:
    _PAUSES.put(store, names, datetime.now(UTC).isoformat(timespec="seconds"))


def resume(store: Store, names: Collection[str]) -> None:
    _PAUSES.remove(store, names)
