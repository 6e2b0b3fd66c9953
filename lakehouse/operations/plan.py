"""`plan`: what deploying the declared tables would do to the lake, from metadata alone."""

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from lakehouse.declaring.edits import has_its_shape, is_redeclared, what_changed
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.operations import losses
from lakehouse.operations.drop import undeclared
from lakehouse.operations.older_code import backfill_command
from lakehouse.operations.stored import Stored
from lakehouse.planning.authors import by_other_logic
from lakehouse.planning.inputs import Limits, extent
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.runtime.create import floor_of, require_current, require_name_free
from lakehouse.runtime.families.ingested.probing import first_span, has_reader, require_source_types
from lakehouse.runtime.families.reads import Reads
from lakehouse.runtime.families.successors.need import may_be_replaced
from lakehouse.runtime.family import family_of
from lakehouse.storage.history.state import TableState
from lakehouse.writing.layout import require_none_left_out

Action = Literal["build", "rebuild", "continue", "rename", "follow", "wait", "stop", "keep"]


@dataclass(frozen=True)
class Planned:
    table: str
    change: Literal["new", "changed", "renamed", "removed", "upgraded", "downstream"]
    action: Action
    detail: str
    bytes: int = 0
    """The stored bytes that the deployment reads for it."""

    backfill_bytes: int = 0
    """What a backfill that the `detail` suggests would read."""

    warnings: Sequence[str] = field(default_factory=list)


def plan(context: Context) -> list[Planned]:
    stored, found = Stored(context), dict[Table, Planned]()
    for table in stored.tables:
        try:
            planned = _Planner(context, stored, found).of(table)
        except LakehouseError as error:
            change: Literal["changed", "new"] = "changed" if stored.exists(table) else "new"
            planned = Planned(table.name, change, "stop", str(error).replace(" Nothing was changed.", ""))
        if planned:
            found[table] = planned
    removed = [
        Planned(made.state.name, "removed", "keep", f"It stays as it is. {made.way_out}")
        for made in undeclared(context)
    ]
    return [*(_with_hint(table, planned, removed) for table, planned in found.items()), *removed]


def _with_hint(table: Table, planned: Planned, removed: Sequence[Planned]) -> Planned:
    """A table that was renamed in the code alone looks like one that is new and one that is removed."""
    names = [each.table for each in removed]
    if table.renamed_from in names:
        hint = f"renamed_from has no effect, since {table.name} exists too. {table.renamed_from} keeps its rows."
    elif planned.change == "new" and not table.is_computed and names:
        hint = (
            f"It gets only the input that is still there. If it is {' or '.join(names[:3])} under a new name, "
            "give it renamed_from=."
        )
    else:
        return planned
    return replace(planned, warnings=[*planned.warnings, hint])


@dataclass(frozen=True)
class _Planner:
    context: Context
    stored: Stored
    found: Mapping[Table, Planned]
    """The plans of the tables upstream."""

    def of(self, table: Table) -> Planned | None:
        """Raises what would stop the table."""
        state = self.stored.state(table)
        if not table.is_ours:
            return None
        if state is None:
            require_name_free(self.context, table)
            return Planned(table.name, "new", "build", "It is built from all its input.", self._bytes(table, None))
        require_current(table, state)
        progress = self.stored.progress(table)
        planned = (self._source if has_reader(table) else self._computed)(table, state, progress)
        if lost := list(losses.by_retention(self.context, table, state)):
            planned = planned or Planned(table.name, "changed", "continue", "Its retention deletes old rows.")
            planned = replace(planned, warnings=[*planned.warnings, *lost])
        if state.name != table.name:
            planned = planned or Planned(table.name, "renamed", "rename", "It keeps its rows and its position.")
            return replace(planned, change="renamed", detail=f"It was {state.name}. {planned.detail}")
        return planned or self._downstream(table, progress)

    def _source(self, table: Table, state: TableState, progress: Progress) -> Planned | None:
        if progress.inputs:
            raise LakehouseError(f"{table.name} was computed from other tables, and is now a {table.kind}. Rename it.")
        require_source_types(table, state)
        if progress.logic in ("", table.fingerprint):
            return None
        is_whole = table.kind == "mirror"
        detail = (
            "Its files are read again, and it writes what differs."
            if is_whole
            else "New rows get the new declaration. Its input is not read again."
        )
        return Planned(table.name, "changed", "continue", detail, warnings=list(losses.of_columns(self.stored, table)))

    def _computed(self, table: Table, state: TableState, progress: Progress) -> Planned | None:
        reads, is_raised = self._reads(table, state, progress), progress.version < table.version
        if is_redeclared(table, progress) and may_be_replaced(self.context, table, reads.state, reads.upstream):
            why = f"{what_changed(table, progress)}, at {table.declared_at}"
            detail = f"It is rebuilt beside its old rows, which stay readable until then: {why}."
            warnings = list(losses.of_columns(self.stored, table))
            return Planned(table.name, "changed", "rebuild", detail, self._bytes(table, progress), 0, warnings)
        if is_raised or ((table.restarts_on_edit or not progress.has_begun) and not has_its_shape(table, progress)):
            warnings = [*losses.of_rows(self.context, reads), *losses.of_columns(self.stored, table)]
            what = "All its history is rebuilt" if table.can_be_read else "It is given every row again"
            size = self._bytes(table, progress)
            why = f"for version {table.version}" if is_raised else f"for the code at {table.declared_at}"
            return Planned(table.name, "changed", "rebuild", f"{what}, {why}.", size, 0, warnings)
        if progress.has_begun:
            reads.require_continuity()
            inputs = table.inputs.items()
            declared = {alias: losses.declared_names(self.stored, read) or () for alias, (read, _) in inputs}
            family_of(table).require_same_meaning(reads, declared)
            if reads.must_restart and table.readings and progress.clock is None:
                detail = "All its history is rebuilt once, for one time of the clock."
                return Planned(table.name, "changed", "rebuild", detail, self._bytes(table, progress))
            if reads.must_restart:
                detail = "All its history is rebuilt once, since an older lakehouse may have given it other rows."
                return Planned(table.name, "upgraded", "rebuild", detail, self._bytes(table, progress))
        lookups = {read.name for read in table.lookups.values()}
        if progress.logic in ("", table.fingerprint) and progress.lookups.keys() in (set(), lookups):
            return None
        if (columns := losses.declared_names(self.stored, table)) is not None:
            require_none_left_out(table, reads.state, columns)
        detail, size = "New rows get the new code.", 0
        if older := self._older(table, state, progress):
            detail, size = f"{detail} For its history: {backfill_command(table, older)}", self._bytes(table, progress)
        return Planned(table.name, "changed", "continue", detail, 0, size)

    def _downstream(self, table: Table, progress: Progress) -> Planned | None:
        if not (above := {read: self.found[read] for read in table.upstream if read in self.found}):
            return None
        if stopped := [read.name for read, planned in above.items() if planned.action in ("stop", "wait")]:
            return Planned(table.name, "downstream", "wait", f"It gets nothing new from {', '.join(stopped)}.")
        inputs = [above[read] for read, _ in table.inputs.values() if read in above]
        if rebuilt := [planned.table for planned in inputs if planned.bytes]:
            detail = f"It follows as {', '.join(dict.fromkeys(rebuilt))} is rebuilt."
            return Planned(table.name, "downstream", "follow", detail, self._bytes(table, progress))
        size = self._bytes(table, progress) if any(planned.backfill_bytes for planned in inputs) else 0
        detail = f"It goes on from where it is in {', '.join(read.name for read in above)}"
        return Planned(
            table.name, "downstream", "follow", f"{detail}{', and follows a backfill' * bool(size)}.", 0, size
        )

    def _reads(self, table: Table, state: TableState, progress: Progress) -> Reads[Table]:
        upstream = {read.name: found for read in table.upstream if (found := self.stored.found(read))}
        return Reads(table, state.with_progress(progress), upstream)

    def _older(self, table: Table, state: TableState, progress: Progress) -> Ranges:
        if not table.grain:
            return ALL_TIME if table.can_be_read else NOTHING
        written = table.grain.cover(extent(state.files(progress.kept)))
        return (by_other_logic(progress, table.fingerprint) or written).at_most(1)

    def _bytes(self, table: Table, progress: Progress | None) -> int:
        """What building the table reads. An input that is not built yet counts as much as it reads itself."""
        if has_reader(table):
            return self._landed(table)
        floor = floor_of(self.context, table, progress.floor if progress else None)
        kept = Ranges.between(floor, None) & (replace(progress, floor=None).kept if progress else ALL_TIME)
        return sum(self._sizes(table, kept))

    def _sizes(self, table: Table, kept: Ranges) -> Iterator[int]:
        for alias, read in table.reads.items():
            if (state := self.stored.found(read)) is None:
                yield self.found[read].bytes if read in self.found else 0
            elif kept == ALL_TIME or alias not in table.inputs:
                yield state.size
            else:
                yield sum(file.size for file in state.files(table.inputs[alias].reach.needed(kept)))

    def _landed(self, table: Table) -> int:
        with logged(f"Looking at the input of {table.name}", logging.INFO):  # It may be out of this machine's reach.
            everything = Limits(ingest_bytes=sys.maxsize, ingest_files=sys.maxsize, ingest_messages=sys.maxsize)
            if span := first_span(self.context, table, everything):
                return span.size
        return 0
