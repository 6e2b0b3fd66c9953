"""Finds the latest moment that some tables have in common: a snapshot of each, made from the others' chosen rows."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple


class Version(NamedTuple):
    """One snapshot of a table. Two snapshots of one age hold the same rows."""

    snapshot: int | None
    age: float
    """How many commits have changed the table's rows since. It is infinite for a snapshot that is gone."""

    read: Mapping[str, float]
    """The age of each input's snapshot, as its record names them."""


def latest_moment(histories: Mapping[str, Iterator[Version]]) -> dict[str, Version] | None:
    """Chooses a version from each history, which runs from new to old. Returns None if no choice agrees.

    Where a table and its input disagree, the one that is ahead steps back. Nothing newer could agree, since a table
    never goes back in its inputs.
    """
    chosen: dict[str, Version] = {}
    ahead = set(histories)
    while ahead:
        for table in ahead:
            if (version := next(histories[table], None)) is None:
                return None
            chosen[table] = version
        ahead = set()
        for table, version in chosen.items():
            for input_, age in version.read.items():
                if chosen[input_].age < age:
                    ahead.add(input_)
                elif chosen[input_].age > age:
                    ahead.add(table)
    return chosen
