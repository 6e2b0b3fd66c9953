"""Finds the paths that part at some table and meet again in a reader. A lookup is no path: it is read as it is now."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from lakehouse.declaring.table import Table
from lakehouse.planning.reach import Lookback
from lakehouse.runtime.pipeline import with_upstream


@dataclass(frozen=True)
class Paths:
    """The tables that must stand at one moment before a reader takes their rows. For most readers there are none."""

    inputs: Mapping[Table, Sequence[Table]] = field(default_factory=dict)
    """Each of them, in dependency order, with its inputs among them. Paths start at those that have none."""

    repaired_first: Set[Table] = frozenset()
    """Those whose repairs the reader must wait for, since it does not inherit their pending ranges."""

    def __bool__(self) -> bool:
        return bool(self.inputs)

    @property
    def starts(self) -> list[Table]:
        return [table for table, inputs in self.inputs.items() if not inputs]


_known = WeakKeyDictionary[Table, Paths]()


def paths_to(reader: Table) -> Paths:
    if (paths := _known.get(reader)) is None:
        paths = _known[reader] = _find_paths(reader)
    return paths


def with_paths(tables: Iterable[Table]) -> list[Table]:
    """These tables and those that they would wait for, in dependency order."""
    wanted = set(tables)
    ordered = with_upstream(wanted)
    for table in reversed(ordered):
        if table in wanted:
            wanted.update(other for other, inputs in paths_to(table).inputs.items() if inputs)
    return [table for table in ordered if table in wanted]


def _find_paths(reader: Table) -> Paths:
    inputs = inputs_of(reader)
    if sum(len(read.sources) for read in inputs) <= len(reader.sources):  # No two of them share a source.
        return Paths()
    ordered = with_upstream([reader])
    inner = {table: paths_to(table) for table in ordered[:-1]}  # In this order, so that no call goes deep.
    readers = _readers(ordered)
    between = _forks(ordered, readers)
    for table in ordered[:-1]:
        if table in readers and not between.isdisjoint(inputs_of(table)):
            between.add(table)
    for table in reversed(ordered[:-1]):  # A table on the way may have to wait for paths of its own.
        if table in between and not between.isdisjoint(inputs_of(table)):
            between.update(inner[table].inputs)
    links = {table: [read for read in inputs_of(table) if read in between] for table in ordered if table in between}
    return Paths(links, _repaired_first(reader, links))


def _readers(ordered: Sequence[Table]) -> dict[Table, list[Table]]:
    """For each table whose rows flow into the last one, those that read it on the way."""
    readers: defaultdict[Table, list[Table]] = defaultdict(list)
    for table in reversed(ordered):
        if table is ordered[-1] or table in readers:
            for read in inputs_of(table):
                readers[read].append(table)
    return dict(readers)


def _forks(ordered: Sequence[Table], readers: Mapping[Table, Sequence[Table]]) -> set[Table]:
    """The tables from which paths part, and do not all meet again before the last one."""
    last = ordered[-1]
    always_passed: dict[Table, set[Table]] = {last: set()}
    for table in reversed(ordered):
        if table in readers:
            always_passed[table] = set.intersection(*({other} | always_passed[other] for other in readers[table]))
    return {table for table in readers if len(readers[table]) > 1 and always_passed[table] == {last}}


def _repaired_first(reader: Table, links: Mapping[Table, Sequence[Table]]) -> set[Table]:
    """Pending ranges are inherited only from one table with partitions to the next, and not by looking up."""
    found: set[Table] = set()
    for table in (reader, *reversed(list(links))):
        for read, reach in table.inputs.values():
            is_inherited = table.grain and read.grain and not isinstance(reach, Lookback) and table not in found
            if links.get(read) and not is_inherited:
                found.add(read)
    return found


def inputs_of(table: Table) -> list[Table]:
    return list(dict.fromkeys(input_.table for input_ in table.inputs.values()))
