"""Keeps a table as quick as a new one: a little in the live loop, and all of it in `maintain`.

A table that commits every few seconds gathers small files and snapshots, and every step pays for both.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from lakehouse.errors import LostRace, SetupError
from lakehouse.kinds.external import External
from lakehouse.kinds.table import Table
from lakehouse.planning.ranges import NOTHING
from lakehouse.runtime.batch import Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.damage import with_missing_file_explained
from lakehouse.runtime.failures import Failures
from lakehouse.runtime.listener import Listener
from lakehouse.runtime.races import insist
from lakehouse.runtime.retain import retain
from lakehouse.runtime.survey import load
from lakehouse.runtime.tidy import compact, expire
from lakehouse.spark.failures import explain
from lakehouse.spark.procedures import Procedures
from lakehouse.storage.claims import holding
from lakehouse.storage.manifests import manifests_of
from lakehouse.storage.sides import abandon, settle

_ABANDONED_AFTER = timedelta(days=1)
# Longer, so that a batch has lost its branch, and cannot be published, before its files are taken for orphans.
_ORPHANED_AFTER = timedelta(days=3)
_MANY_MANIFESTS = 30


class Upkeep:
    """Comes after a table's first commit and then every few. Only commits call for it, so an idle lake stays still."""

    def __init__(self, context: Context, listener: Listener) -> None:
        self._context, self._listener = context, listener
        self._commits_to_go: dict[Table, int] = {}

    def count(self, table: Table) -> None:
        self._commits_to_go[table] = self._commits_to_go.get(table, 0) - 1

    def keep_up(self, table: Table) -> Iterator[Commit]:
        """Does nothing, and needs no Spark, until a limit is passed."""
        if self._commits_to_go.get(table, 1) > 0:
            return
        context, limits = self._context, self._context.limits
        self._commits_to_go[table] = max(1, limits.small_files // 4)
        try:
            yield from retain(context, table)
            _tidy(context, table, in_closed=limits.closed_small_files, expirable=limits.snapshots // 2)
        except LostRace:  # a later commit calls for it again
            return
        except SetupError:
            raise
        except Exception as error:  # the table is slower for it, but right
            context.require_spark_alive(error)
            self._listener.warned(f"Upkeep of {table.name} failed, and will be tried again: {explain(error)}")


def maintain_all(context: Context, tables: Iterable[Table]) -> Iterator[str]:
    """A line for each table. One that fails stops no other, and raises at the end."""
    failures = Failures(Listener())
    for table in (table for table in tables if not isinstance(table, External)):
        try:
            done = insist(context.store, table.name, partial(maintain, context, table))
        except SetupError:
            raise
        except Exception as error:
            context.require_spark_alive(error)
            failures.add(table, with_missing_file_explained(context, table, error))
        else:
            yield f"{table.name}: {', '.join(f'{what}: {count:,}' for what, count in done.items()) or 'nothing to do'}"
    failures.raise_any()


def maintain(context: Context, table: Table) -> Counter[str]:
    """All that is due, beside any run. It counts what it did."""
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
        done["orphan files deleted"] += procedures.remove_orphans(datetime.now(UTC) - _ORPHANED_AFTER)
    return +done


def _tidy(context: Context, table: Table, in_closed: int, expirable: int) -> Counter[str]:
    store, done = context.store, Counter[str]()
    owner = store.reload(table.name)
    abandon(store, owner, context.clock() - _ABANDONED_AFTER)
    for state in (owner, *settle(store, owner).values()):
        done["small files compacted"] += compact(context, state, owner.progress, in_closed=in_closed)
        done["snapshots expired"] += expire(context, state, at_least=expirable)
    return done


def _deleted(commit: Commit) -> int:
    summary = commit.state.head and commit.state.head.summary
    return int(summary["deleted-records"] or 0) if summary else 0
