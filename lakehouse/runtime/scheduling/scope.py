"""Which of the due work a run takes on."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from lakehouse.declaring.table import Table
from lakehouse.planning.progress import is_history
from lakehouse.planning.ranges import Ranges
from lakehouse.planning.steps import Step
from lakehouse.runtime.view import View

Wanted = Mapping[Table, Mapping[str, Ranges]]
"""For each table, the pending ranges to rebuild, by cause."""

_NEEDED = "needed by a backfill"


class Scope:
    """The default scope, which takes on all due work."""

    def looks_at(self, view: View, table: Table) -> bool:
        return True

    def takes(self, step: Step) -> bool:
        return True

    def wanted(self, view: View) -> Wanted:
        records = ((table, view.progress(table)) for table in view.tables if table.grain)
        return {table: record.pending_by_cause for table, record in records if record and record.pending}


class WithoutHistory(Scope):
    """Takes on live data and repairs, and leaves history to another run."""

    def wanted(self, view: View) -> Wanted:
        return {
            table: {cause: ranges - view.built(table).progress.history for cause, ranges in causes.items()}
            for table, causes in super().wanted(view).items()
        }


class History(Scope):
    """Takes on only first builds, new versions, backlogs and backfills, or else the causes that `is_own` picks.

    If it `ingests`, it also ends a source's backlog, before which no slice starts.
    """

    def __init__(self, is_own: Callable[[str], bool] = is_history, *, ingests: bool = False) -> None:
        self._is_own, self._ingests = is_own, ingests
        self._last: tuple[View | None, Wanted] = None, {}

    def looks_at(self, view: View, table: Table) -> bool:
        return table in self.wanted(view) if table.is_computed else self._ingests and view.is_behind(table)

    def takes(self, step: Step) -> bool:
        return step.role != "live"

    def wanted(self, view: View) -> Wanted:
        """Returns the ranges of its own causes, plus any other pending ranges upstream that those read."""
        if self._last[0] is not view:
            self._last = view, self._wanted(view)
        return self._last[1]

    def _wanted(self, view: View) -> Wanted:
        needed: defaultdict[Table, Ranges] = defaultdict(Ranges)
        wanted = {}
        for table, causes in reversed(list(super().wanted(view).items())):
            assert table.grain is not None
            own = {cause: ranges for cause, ranges in causes.items() if self._is_own(cause)}
            # These get a cause of their own, or they would wait for the global watermark of another backfill.
            if others := (view.pending(table) - Ranges.union(own.values())) & table.grain.cover(needed[table]):
                own[_NEEDED] = others
            if own:
                wanted[table] = own
                for input_, reach in table.inputs.values():
                    needed[input_] |= reach.needed(Ranges.union(own.values()))
        return dict(reversed(wanted.items()))
