"""The order in which tables take their turns.

Each poll opens a round, and a commit passes its round on to the table's readers. A table waits for what is upstream
of it in the same round or an earlier one, so it moves once for all that the round brings. It never waits for a later
round, so a source that is always busy starves nobody.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lakehouse.declaring.table import Table


@dataclass(frozen=True)
class Turn:
    round: int
    is_live: bool = True
    """Whether the table may take in new data. Otherwise it runs only the steps that rebuilds wait for."""

    affects_slices: bool = False
    """Whether the turn may reveal pending ranges, which the global watermark should include before slices start."""

    def __or__(self, other: "Turn") -> "Turn":
        return Turn(
            min(self.round, other.round), self.is_live or other.is_live, self.affects_slices or other.affects_slices
        )


class Agenda:
    def __init__(self, tables: Sequence[Table]) -> None:
        """`tables` are in dependency order."""
        self.active: dict[Table, Turn] = {}
        self._waiting: dict[Table, Turn] = {}
        self._places = {table: place for place, table in enumerate(tables)}
        self._readers: dict[Table, list[Table]] = {}
        for table in tables:
            for read in table.upstream:
                self._readers.setdefault(read, []).append(table)

    def __bool__(self) -> bool:
        return bool(self._waiting or self.active)

    def readers(self, table: Table) -> Sequence[Table]:
        return self._readers.get(table, ())

    def wake(self, tables: Iterable[Table], turn: Turn) -> None:
        for table in tables:
            if table in self._places:
                self._waiting[table] = turn | self._waiting[table] if table in self._waiting else turn

    def ready(self) -> Iterator[Table]:
        """The tables that may begin their turn, those of the oldest round first. Within it, checks come last."""
        turns = [*self.active.items(), *self._waiting.items()]
        earlier: set[Table] = set()
        for table, turn in sorted(
            turns, key=lambda item: (item[1].round, bool(item[0].checked), self._places[item[0]])
        ):
            if table not in self.active and self._waiting.get(table) is turn and earlier.isdisjoint(table.ancestors):
                yield table
            earlier.add(table)

    def begin(self, table: Table) -> Turn:
        turn = self.active[table] = self._waiting.pop(table)
        return turn

    def end(self, table: Table) -> Turn:
        return self.active.pop(table)

    @property
    def affects_slices(self) -> bool:
        return any(turn.affects_slices for turns in (self.active, self._waiting) for turn in turns.values())

    def stop_affecting_slices(self) -> None:
        for turns in (self.active, self._waiting):
            turns.update({table: Turn(turn.round, turn.is_live) for table, turn in turns.items()})
