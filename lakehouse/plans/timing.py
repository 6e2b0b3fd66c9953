"""Chooses the event time of a query, and how to keep its rows in a table with partitions."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from lakehouse.planning.reach import Tumbling
from lakehouse.planning.summaries import Tiles, is_worth_storing, tiles_for
from lakehouse.plans.needs import needs_of_totals
from lakehouse.plans.nodes import Node
from lakehouse.plans.roots import Mode
from lakehouse.plans.select import Select
from lakehouse.plans.sums import Sums, sums_of
from lakehouse.plans.times import Time, time_of_rows, times_of


class Tiled(NamedTuple):
    sums: Sums
    time: str
    """The SQL of the event time of a row of the core."""

    tiles: Tiles


@dataclass(frozen=True)
class Timing:
    root: Node
    column: str
    time: Time
    mode: Mode
    sums: Sums | None = None
    """Set if the stored rows are totals, into which the changes of the core can be merged."""

    tiled: Tiled | None = None
    """Set if they are not, but can be finished from the totals of each hour."""

    @property
    def only_adds_to_totals(self) -> bool:
        return self.sums is not None and self.sums.select.has_linear_core

    @property
    def is_by_row(self) -> bool:
        """Whether each input row gives its rows by itself, and nothing else gives any."""
        nodes = list(self.root.walk())
        has_joins = any(isinstance(node, Select) and len(node.children) > 1 for node in nodes)
        return self.mode is Mode.APPEND and not has_joins and all(node.inputs for node in nodes)


def timing_of(
    root: Node, event_times: Mapping[str, str | None], column: str | None, *, is_screened: bool
) -> Timing | None:
    """The plan by time, if a column is an event time that bounds all input. `column` chooses among several."""
    found = {
        name: time
        for name, time in _named(root, times_of(root, event_times)).items()
        if time.inputs.keys() == root.inputs
    }
    if not (names := [name for name in found if column in (None, name)]):
        return None
    name = min(
        names, key=lambda name: (found[name].width, any(o.least < timedelta(0) for o in found[name].inputs.values()))
    )
    time = found[name]
    if root.is_linear:
        return Timing(root, name, time, Mode.APPEND)
    if time.is_instant and not time.is_summary:
        return Timing(root, name, time, Mode.COMPARE)
    if is_screened or not time.is_summary:  # An expectation would judge a window that is not yet complete.
        return Timing(root, name, time, Mode.HOLD)
    if not (isinstance(root, Select) and not root.late and (sums := sums_of(root))):
        return Timing(root, name, time, Mode.REPLACE)
    if not root.has_linear_core:
        can_follow = sums.is_in_result and not any(needs_of_totals(sums))
        return Timing(root, name, time, Mode.REPLACE, sums if can_follow else None)
    if sums.is_in_result:
        return Timing(root, name, time, Mode.REPLACE, sums)
    tiles = tiles_for(Tumbling(after=time.tumbles or timedelta(0)))
    exact = is_worth_storing(tiles) and time_of_rows(root, root.items[root.columns.index(name) or 0], event_times)
    return Timing(root, name, time, Mode.REPLACE, tiled=Tiled(sums, exact.sql, tiles) if exact else None)


def kept_times(root: Node, event_times: Mapping[str, str | None]) -> dict[str, Time]:
    """The columns that come from an input's event time, although they may not bound the input."""
    return _named(root, times_of(root, event_times, is_bounded=False))


def _named(root: Node, times: Mapping[int, Time]) -> dict[str, Time]:
    """Iceberg would take a dot in the name of a partitioning column for a field."""
    names = {index: root.columns.known[index].name or "." for index in times}
    return {
        name: times[index] for index, name in names.items() if "." not in name and root.columns.index(name) == index
    }
