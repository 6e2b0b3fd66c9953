"""Claims: table properties that say which slices are under way, so that runs share work and stay aligned.

A claim only saves effort. Two runs that rebuild the same slice still commit it once.
"""

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from threading import Event, Thread

from pydantic import TypeAdapter
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.table.update import RemovePropertiesUpdate, SetPropertiesUpdate, TableUpdate

from lakehouse.logs import logged
from lakehouse.planning.ranges import Ranges
from lakehouse.storage.catalogs.store import Store
from lakehouse.storage.commits.fence import commit, retry_collisions
from lakehouse.storage.history.state import CLAIM_PREFIX, TableState

# The slices of a run that was killed are free again after this long.
LIFETIME = timedelta(seconds=15)


@dataclass(frozen=True)
class Claim:
    id: str
    ranges: Ranges
    exclusive: bool = False
    """A live batch has overtaken a rebuild of these ranges once, so an advance that would touch them waits."""

    base: int | None = None
    """The snapshot that the slice was planned on. Expiry keeps it, and the inputs that it pins."""


_CLAIM = TypeAdapter(Claim)


def claims_on(state: TableState) -> list[Claim]:
    stored = ({"id": key.removeprefix(CLAIM_PREFIX), **json.loads(text)} for key, text in _properties(state).items())
    return [_CLAIM.validate_python(claim) for claim in stored if claim["until"] > time.time()]


def take(store: Store, name: str, claim: Claim) -> bool:
    """Claims the ranges. Returns False if another run was first: commits are serial, so the later sees the earlier."""
    state = renew(store, name, claim)
    others = Ranges.union(other.ranges for other in claims_on(state) if other.id != claim.id)
    if claim.ranges - (state.progress.pending - others):
        release(store, name, claim)
        return False
    return True


class Keeper:
    """Renews a claim that has been taken, until it is released."""

    def __init__(self, store: Store, name: str, claim: Claim) -> None:
        self._store, self._name, self._claim, self._ended = store, name, claim, Event()
        self._thread = Thread(target=self._keep, daemon=True)
        self._thread.start()

    def release(self) -> None:
        self._ended.set()
        self._thread.join()  # a renewal that is under way would bring the claim back
        with logged(f"Releasing a claim on {self._name}"):  # it lapses by itself
            release(self._store, self._name, self._claim)

    def _keep(self) -> None:
        while not self._ended.wait(LIFETIME.total_seconds() / 3):
            with logged(f"Renewing a claim on {self._name}"):  # if it lapses, the worst outcome is work done twice
                renew(self._store, self._name, self._claim)


def new_claim(ranges: Ranges, exclusive: bool, base: int | None = None) -> Claim:
    return Claim(uuid.uuid4().hex[:12], ranges, exclusive, base)


@contextmanager
def holding(store: Store, name: str, ranges: Ranges) -> Iterator[None]:
    """Holds an exclusive claim for the block, despite other claims. Empty `ranges` announce a compaction instead."""
    renew(store, name, claim := new_claim(ranges, exclusive=bool(ranges)))
    keeper = Keeper(store, name, claim)
    try:
        yield
    finally:
        keeper.release()


@retry_collisions
def renew(store: Store, name: str, claim: Claim) -> TableState:
    until = round(time.time() + LIFETIME.total_seconds(), 1)
    text = json.dumps({**_CLAIM.dump_python(claim, mode="json", exclude={"id"}), "until": until})
    return _commit(store, store.reload(name), [SetPropertiesUpdate(updates={CLAIM_PREFIX + claim.id: text})])


@retry_collisions
def release(store: Store, name: str, claim: Claim) -> None:
    """Removes this claim, along with any that have lapsed."""
    state = store.reload(name)
    kept = {CLAIM_PREFIX + other.id for other in claims_on(state) if other.id != claim.id}
    if removals := [key for key in _properties(state) if key not in kept]:
        _commit(store, state, [RemovePropertiesUpdate(removals=removals)])


def _properties(state: TableState) -> dict[str, str]:
    return {key: text for key, text in state.iceberg.properties.items() if key.startswith(CLAIM_PREFIX)}


def _commit(store: Store, state: TableState, updates: Sequence[TableUpdate]) -> TableState:
    try:
        return commit(store, state, [], updates)
    except KeyError as error:  # another run has just removed the same property
        raise CommitFailedException(str(error)) from error
