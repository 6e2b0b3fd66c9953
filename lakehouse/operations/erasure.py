"""What an `erase` has done so far, and what it has left."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lakehouse.declaring.table import Table


@dataclass
class Erasure:
    table: Table
    where: str
    rows: int = 0
    quarantined: int = 0
    older_changes: dict[Table, int] = field(default_factory=dict)
    """How many changes were erased in the tables that had kept them beyond their log's retention."""

    origins: list[str] = field(default_factory=list)
    """The landed files or Kafka partitions from which the rows came."""

    tables: Sequence[Table] = ()
    """The tables that have been made from the rows, or hold them. None is external."""

    purged: Sequence[Table] = ()
    """Those of `tables` that were brought up to date and purged."""

    held: list[str] = field(default_factory=list)
    """A line for each table whose old snapshots or files could not all be removed."""

    untold: int = 0
    """How many quarantined records are too damaged to tell whether they match."""

    elsewhere: dict[Table, int] = field(default_factory=dict)
    """How many rows meet the same condition in other sources, and in frozen ranges."""

    frozen: list[Table] = field(default_factory=list)
    """Tables downstream with frozen rows, to which the condition does not apply."""

    undeclared: Sequence[str] = ()
    """The tables that were made from the rows, and that this project does not declare."""

    @property
    def left(self) -> list[str]:
        """A line for each place in the lake that may still have the rows, or what came of them."""
        return list(self._left())

    def command_for(self, table: Table) -> str:
        return f"lakehouse erase {table.name} --where {shlex.quote(self.where)}"

    def _left(self) -> Iterator[str]:
        for table in self.tables:
            if table not in self.purged:
                yield f"{table.name} has not been brought up to date and purged."
            if rows := self.elsewhere.get(table):
                yield f"{table.name} has {rows:,} frozen that match. To erase them: {self.command_for(table)}"
        for table in self.frozen:
            yield (
                f"{table.name} has frozen rows, which cannot be rebuilt, and the condition does not fit its columns. "
                "Erase there what came of these rows, by a condition that does."
            )
        for name in self.undeclared:
            yield (
                f"{name} was made from these rows, and is not declared here. Erase them in the project that declares "
                f"it, or else: lakehouse drop {name}"
            )
        if self.untold:
            yield (
                f"{self.table.name} has {self.untold:,} in quarantine that cannot be read far enough to tell. "
                "Name the values with = or IN, which are looked for in the text."
            )
        yield from self.held
