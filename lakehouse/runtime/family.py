"""The interface between the engine and its tables. A family plans and runs the steps of one class of table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from pyspark.sql import Column, DataFrame

from lakehouse.declaring.edits import recognized
from lakehouse.declaring.table import Frames, Output, Table
from lakehouse.errors import LakehouseError
from lakehouse.execution.context import Context
from lakehouse.operators.results import batch_query
from lakehouse.planning.alignment import PendingWork
from lakehouse.planning.inputs import TableView, Watermarks
from lakehouse.planning.progress import Request
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.steps import Due, Step
from lakehouse.planning.times import EARLIEST
from lakehouse.readers.reader import Unread
from lakehouse.runtime.listener import Listener
from lakehouse.storage.history.state import TableState
from lakehouse.storage.sides import MEMORY, QUARANTINE
from lakehouse.writing.batch import Commit

if TYPE_CHECKING:
    from lakehouse.runtime.families.reads import Reads
    from lakehouse.runtime.view import View

Kind = TypeVar("Kind", bound=Table)
_FAMILIES: dict[type, Family[Any]] = {}


@dataclass(frozen=True)
class Asked:
    """What a backfill asks of each of its tables."""

    ranges: Ranges
    cause: str
    request: Request
    resumed: Collection[str] = ()
    """The causes under which the same backfill was started before, and whose finished work counts."""


@dataclass(frozen=True)
class Verdict:
    table: str
    outcome: Literal["right", "wrong", "stale", "unbuilt", "external"]
    rows: int = 0
    missing: int = 0
    unexpected: int = 0
    samples: Sequence[str] = ()
    pending: Ranges = NOTHING
    frozen: datetime | None = None
    """Rows below this time, like those in `pending`, are left out of the comparison."""

    has_other_writer: bool = False
    is_by_older_code: bool = False
    """Whether all the rows that differ lie where other code has written."""


class Family(ABC, Generic[Kind]):
    """A subclass serves one class of table and its subclasses: `class MyFamily(Family[Mine], serves=Mine)`.

    It must give `due`, `run` and `verify`. Methods that take only a view read metadata alone, and change nothing.
    """

    def __init_subclass__(cls, serves: type[Table] | None = None) -> None:
        if serves:
            _FAMILIES[serves] = cls()

    @abstractmethod
    def due(self, view: View, table: Kind) -> Due:
        """The table's next step, or why it has none. Slices come from `pending_work`."""

    @abstractmethod
    def run(self, view: View, table: Kind, step: Step) -> Iterator[Commit]:
        """Executes a step that was planned in this view. Raises `LostRace` if it must be planned again."""

    @abstractmethod
    def verify(self, view: View, table: Kind, ranges: Ranges) -> Verdict:
        """Compares the stored rows with what they should be."""

    def load(self, context: Context, table: Kind) -> TableState | None:
        """Loads the table's state. Returns None until the table has its first commit."""
        state = context.store.load(table.name)
        return state if state and state.head else None

    def computed(self, view: View, table: Kind, frames: Frames, watermarks: Watermarks, ranges: Ranges) -> Output:
        """What a rebuild would write, if the table's inputs held these rows."""
        return batch_query(table, frames, watermarks, ranges)

    # Rebuilding

    def mark(self, view: View, table: Kind, asked: Asked) -> Iterator[Commit]:
        """Makes the requested ranges pending, for a backfill."""
        raise LakehouseError(f"{table.name} has nothing to rebuild. Backfill a table that reads it.")

    def pending_work(self, view: View, table: Kind) -> PendingWork | None:
        """What can be rebuilt in slices now. `run` then gets steps whose action is "rebuild"."""
        return None

    def forecast(self, view: View, table: Kind, ranges: Ranges, is_asked: bool) -> Sequence[Step]:
        """The steps that would rebuild `ranges`."""
        return []

    def at_heads(self, view: View, table: Kind) -> TableView | None:
        """Returns the planner's view, which limits its inputs' retention. If there is none, `needs_from` does."""
        return None

    def needs_from(self, view: View, table: Kind, read: Table) -> datetime:
        """The oldest event time of an input that retention must not delete yet."""
        return EARLIEST

    def require_same_meaning(self, reads: Reads[Kind], declared: Mapping[str, Sequence[str]]) -> None:
        """Raises if a stored column would get another meaning, once the inputs have these `declared` columns."""
        return

    # Erasing

    def uses_side(self, table: Kind, side: str) -> bool:
        """Whether batches look after this side table. They do not if only earlier code used it."""
        return {QUARANTINE: table.has_quarantine, MEMORY: table.has_memory}.get(side, True)

    def frozen_input(self, view: View, table: Kind) -> DataFrame | None:
        """The rows of its input that the table keeps, although retention has deleted them there."""
        return None

    def erase_frozen(self, view: View, table: Kind, condition: Column) -> Commit | None:
        """Deletes the matching rows of `frozen_input`, and what came from them."""
        return None

    # Repairing a source

    def retry(self, context: Context, table: Kind) -> Iterator[Commit]:
        """Ingests the table's quarantined rows again."""
        return iter(())

    def fill(self, context: Context, table: Kind, ranges: Ranges, listener: Listener) -> tuple[int, bool]:
        """Fills newly declared columns in stored rows. Returns the rows written, and whether a type changed."""
        raise LakehouseError(f"{table.name} has nothing to rebuild. Backfill a table that reads it.")

    # Status and messages

    def waits_for(self, view: View, table: Kind) -> str:
        """Says in words what the table waits for while no step is due."""
        return f"changes in {', '.join(read.name for read in table.upstream)}"

    def warnings(self, view: View, table: Kind) -> Mapping[str, str]:
        """Returns the table's warnings by subject. A run shows one warning for each subject, once."""
        return {}

    def unread(self, view: View, table: Kind) -> Unread:
        """Lists the input that has arrived but is not being read. This is slow, so call it seldom."""
        return Unread()

    def undecided(self, view: View, table: Kind) -> str | None:
        """Returns a message if the table holds rows back until a watermark moves, saying from what time on."""
        return None


def family_of(table: Table) -> Family[Table]:
    return next(_FAMILIES[kind] for kind in type(table).__mro__ if kind in _FAMILIES)


def load(context: Context, table: Table) -> TableState | None:
    """Loads the table's current state, or None until it has its first commit. To plan, use a view instead."""
    state = family_of(table).load(context, table)
    if state and table.is_ours:
        with suppress(LakehouseError):  # Whoever needs a record that cannot be read is told why.
            return state.with_progress(recognized(table, state.progress, {}))
    return state
