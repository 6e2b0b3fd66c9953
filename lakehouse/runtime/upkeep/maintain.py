"""Keeps tables fast: light upkeep runs beside the live steps, and `maintain` does all of it.

A table that commits every few seconds gathers small files and snapshots, and both slow every step down.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.execution.copies import forget_expired_copies_here
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import NOTHING
from lakehouse.planning.steps import Step
from lakehouse.runtime.family import load
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.races import insist
from lakehouse.runtime.scheduling.damage import diagnosed
from lakehouse.runtime.scheduling.failures import Failures
from lakehouse.runtime.upkeep.retain import retain
from lakehouse.runtime.upkeep.tidy import compact, drop_needless_successor, drop_retired_sides, expire
from lakehouse.spark.procedures import Procedures
from lakehouse.storage.commits.claims import holding
from lakehouse.storage.commits.fence import ABANDONED_AFTER
from lakehouse.storage.history.manifests import manifests_of
from lakehouse.storage.lake.pauses import paused_among
from lakehouse.storage.sides import abandon, load_side, settle
from lakehouse.storage.successors import successor_name
from lakehouse.writing.batch import Commit

# This is longer than `ABANDONED_AFTER`, so that no batch is published after its files are deleted.
_ORPHANED_AFTER = timedelta(days=3)
_MANY_MANIFESTS = 30
_SECONDS_BEHIND_LIVE_STEPS = 20


class UpkeepQueue:
    """The tables due for upkeep. One is queued at its first commit and every few after, so idle tables get none."""

    def __init__(self, limits: Limits) -> None:
        self._every = max(1, limits.small_files // 4)
        self._commits: Counter[Table] = Counter()
        self._due_since: dict[Table, float] = {}

    def __bool__(self) -> bool:
        return bool(self._due_since)

    def count(self, table: Table) -> None:
        if self._commits[table] % self._every == 0:
            self._due_since.setdefault(table, time.monotonic())
        self._commits[table] += 1

    def take(self, busy: Collection[Table], is_quiet: bool) -> tuple[Table, Step] | None:
        """Removes and returns the longest-waiting table, if the run `is_quiet` or it has waited long enough."""
        table = next((table for table in self._due_since if table not in busy), None)
        if table is None or not (is_quiet or time.monotonic() - self._due_since[table] > _SECONDS_BEHIND_LIVE_STEPS):
            return None
        del self._due_since[table]
        return table, Step(table.name, "upkeep", "upkeep")


def keep_up(context: Context, table: Table) -> Iterator[Commit]:
    """Applies retention, compacts and expires snapshots. It does nothing, and needs no Spark, until one is due."""
    yield from retain(context, table)
    _tidy(context, table, in_closed=context.limits.closed_small_files, expirable=context.limits.snapshots // 2)


def maintain_all(context: Context, tables: Iterable[Table]) -> Iterator[str]:
    """Maintains each table and yields a line about it. A failure stops no other table, and is raised at the end."""
    failures = Failures(Listener())
    ours = [table for table in tables if table.is_ours]
    paused = paused_among(context.store, {table.name for table in ours})
    for table in ours:
        if table.name in paused:
            yield f"{table.name}: paused, so left as it is"
            continue
        try:
            done = insist(context.store, table.name, partial(maintain, context, table))
        except Exception as error:
            failures.add(table, diagnosed(context, table, error))
        else:
            yield f"{table.name}: {', '.join(f'{what}: {count:,}' for what, count in done.items()) or 'nothing to do'}"
    failures.raise_any()


def maintain(context: Context, table: Table) -> Counter[str]:
    """Does all the upkeep that is due, and returns counts of what it did. Runs may go on meanwhile."""
    if (loaded := load(context, table)) is None:
        return Counter()
    loaded.require_writable()
    done = Counter({"rows past retention deleted": sum(_deleted(commit) for commit in retain(context, table))})
    done += _tidy(context, table, in_closed=2, expirable=1)
    owner = context.store.reload(table.name)
    for state in (owner, *settle(context.store, owner).values()):
        procedures = Procedures(context.spark, state.iceberg)
        if state.head and len(manifests_of(state.head, state.iceberg.io)) >= _MANY_MANIFESTS:
            with holding(context.store, state.name, NOTHING):
                done["manifests merged"] += procedures.rewrite_manifests()
        if not context.store.catalog.table_exists(successor_name(state.name)):  # Its files lie in the same folder.
            done["orphan files deleted"] += procedures.remove_orphans(datetime.now(UTC) - _ORPHANED_AFTER)
    return +done


def _tidy(context: Context, table: Table, in_closed: int, expirable: int) -> Counter[str]:
    store, done = context.store, Counter[str]()
    owner = store.reload(table.name)
    abandon(store, owner, context.clock() - ABANDONED_AFTER)
    done["unused side tables dropped"] += drop_retired_sides(context, owner) + drop_needless_successor(context, table)
    for state in (owner, *(load_side(store, owner, side) for side in owner.progress.sides)):
        done["small files compacted"] += compact(context, state, owner.progress, in_closed=in_closed)
        if expired := expire(context, state, at_least=expirable):
            done["snapshots expired"] += expired
            forget_expired_copies_here(store.reload(state.name))
    return done


def _deleted(commit: Commit) -> int:
    summary = commit.state.head and commit.state.head.summary
    return int(summary["deleted-records"] or 0) if summary else 0
