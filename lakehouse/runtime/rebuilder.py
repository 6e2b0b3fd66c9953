"""A run that only rebuilds history, and leaves live data to others."""

from collections import defaultdict
from collections.abc import Mapping

from lakehouse.kinds.table import Derived, Table
from lakehouse.planning.progress import Progress, is_history
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.runtime.runner import Runner
from lakehouse.runtime.slices import Wanted
from lakehouse.runtime.survey import load, survey

_NEEDED = "needed by a backfill"


class Rebuilder(Runner):
    """Takes first builds, new versions, backlogs and backfills."""

    def _takes(self, cause: str) -> bool:
        return is_history(cause)

    def _is_due(self, table: Table) -> bool:
        """A derived table advances to learn that an input has been rebuilt."""
        found = survey(self._context, table) if isinstance(table, Derived) and self._to_rebuild()[table] else None
        if found is None:
            return False
        pins = found.state.progress.inputs.items()
        moved = any(
            name not in found.upstream or pin.pending != found.upstream[name].progress.pending for name, pin in pins
        )
        return found.must_restart or moved or not found.is_intact

    def _to_rebuild(self) -> Mapping[Derived, Wanted]:
        """Its own ranges, and whatever else is pending upstream where they read."""
        needed: defaultdict[Table, Ranges] = defaultdict(Ranges)
        wanted = {}
        for table in reversed(self._tables):
            if isinstance(table, Derived):
                progress = self._progress(table)
                own = self._own(progress)
                pending = (progress.pending if progress else NOTHING) - Ranges.union(own.values())
                # As a cause of their own, or they would wait for the global watermark of someone else's backfill.
                wanted[table] = own | ({_NEEDED: r} if (r := pending & table.grain.cover(needed[table])) else {})
                for input_, reach in table.inputs.values():
                    needed[input_] |= reach.needed(Ranges.union(wanted[table].values()))
        return dict(reversed(wanted.items()))

    def _own(self, progress: Progress | None) -> dict[str, Ranges]:
        return {cause: ranges for cause, ranges in (progress.causes if progress else {}).items() if self._takes(cause)}

    def _progress(self, table: Table) -> Progress | None:
        state = load(self._context, table)
        return state.progress if state else None
