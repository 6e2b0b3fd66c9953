"""Retries a commit that lost a race, with exponential backoff, and fails if it keeps losing."""

import time
from collections.abc import Callable, Hashable
from typing import TypeVar

from lakehouse.backoff import backoff
from lakehouse.errors import LakehouseError, LostRace
from lakehouse.logs import log
from lakehouse.storage.catalogs.store import Store

Result = TypeVar("Result")

_MAX_LOSSES = 8
_FIRST_PAUSE, _LONGEST_PAUSE = 0.03, 2.0


class Races:
    """Counts the races that each table has lost in a row."""

    def __init__(self) -> None:
        self._losses: dict[str, tuple[Hashable, int]] = {}

    def lost(self, table: str, error: LostRace, progress: Hashable = None) -> None:
        """Backs off, or raises after too many losses. A new `progress` (another run's commit) resets the count."""
        before, losses = self._losses.get(table, (progress, 0))
        losses = losses + 1 if before == progress else 1
        self._losses[table] = progress, losses
        if losses >= _MAX_LOSSES:
            raise LakehouseError(
                f"{table} could not commit in {losses} tries, because {error}. Nothing of that batch was published."
            ) from error
        log.info("%s plans again, because %s.", table, error)
        time.sleep(backoff(losses, _FIRST_PAUSE, _LONGEST_PAUSE))

    def won(self, table: str) -> None:
        self._losses.pop(table, None)


def last_batch(store: Store, table: str) -> int | None:
    """The last snapshot that any run has committed to the table."""
    state = store.load(table)
    return state.recorded.snapshot_id if state and state.recorded else None


def insist(store: Store, table: str, work: Callable[[], Result]) -> Result:
    """Calls `work` again after each lost race, and raises if it keeps losing."""
    races = Races()
    while True:
        try:
            return work()
        except LostRace as error:
            races.lost(table, error, last_batch(store, table))
