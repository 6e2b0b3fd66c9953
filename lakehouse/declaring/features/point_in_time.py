"""What `lh.as_of_join` and `lh.trailing` share: each row looks up what was known of its key at its time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.code.user_code import blaming, require_key
from lakehouse.declaring.features.joining import require_fitting, unbooked
from lakehouse.declaring.options import micros
from lakehouse.declaring.past import Past
from lakehouse.declaring.table import Frames, Naming, Output, Table, Timed
from lakehouse.errors import DeclarationError
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.reach import Lead, Lookback
from lakehouse.planning.summaries import Summary, Tiles, is_worth_storing
from lakehouse.planning.times import show_duration
from lakehouse.plans.explanation import Explanation
from lakehouse.spark.columns import col, union, within
from lakehouse.spark.keys.sets import probe
from lakehouse.sql.columns import Columns

LEFT = "left"
AT = "_at"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PointInTime(Timed, ABC):
    """Its looked-up inputs are turned into facts, which have the `keys` and their date `AT`.

    The rows of the input `LEFT` are packed in the same way, each with its own columns in the struct `l`.
    """

    left_key: Sequence[str]
    right_key: Sequence[str]
    ways: Sequence[Summary]
    """How it reads the past. Windows that are too short for tiles only ever read rows."""

    @property
    def summaries(self) -> Sequence[Summary]:
        return [way for way in self.ways if not isinstance(way, Tiles) or is_worth_storing(way)]

    @property
    def lookbacks(self) -> Mapping[str, Lookback]:
        return {alias: reach for alias, (_, reach) in self.inputs.items() if isinstance(reach, Lookback)}

    @property
    def summarized(self) -> Sequence[str]:
        return list(self.lookbacks)

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        return self.from_past(Past.of(frames), watermarks, ranges)

    def written(self, ranges: Ranges, watermarks: Watermarks) -> Ranges:
        """The part of `ranges` in which rows are written once the inputs have these watermarks."""
        return ranges

    @abstractmethod
    def facts_in(self, alias: str, rows: DataFrame, *beside: str) -> DataFrame:
        """Turns rows of a looked-up input into facts, keeping the columns `beside`."""

    @abstractmethod
    def outdated(self, changed: DataFrame, since: datetime, before: Past, ranges: Ranges) -> DataFrame | None:
        """The times in `ranges` of the rows that changes to facts may have made wrong, or None for all of them.

        Each of the `changed` facts has a `SIGN`, and none is dated before `since`.
        """

    @property
    def keys(self) -> list[str]:
        return [f"_key_{index}" for index in range(len(self.left_key))]

    def facts(self, past: Past, dates: Ranges, left: DataFrame | None = None) -> DataFrame:
        """The facts of these dates. If there are `left` rows, it checks that the keys fit."""
        frames = {alias: past.rows(alias, self._times_to_read(alias, dates)) for alias in self.lookbacks}
        self._require_keys(frames if left is None else {LEFT: left, **frames})
        return union(self.facts_in(alias, rows) for alias, rows in frames.items()).where(within(AT, dates))

    def keyed(self, rows: DataFrame, date: Column, *values: Column | str) -> DataFrame:
        """Selects facts. One with a null key matches nothing, and is left out."""
        keys = (col(name).alias(alias) for name, alias in zip(self.right_key, self.keys, strict=True))
        return rows.select(*keys, date.alias(AT), *values).where(
            " AND ".join(f"{key} IS NOT NULL" for key in self.keys)
        )

    def date_in(self, alias: str) -> Column:
        """The date of the fact that a row gives, by the rule of `Lookback`."""
        time, lead = col(self.inputs[alias].table.event_time or ""), self.lookbacks[alias].lead
        if windows := lead.windows:
            start = F.from_utc_timestamp(time, windows.zone) if windows.zone else time
            end = F.timestamp_micros(F.unix_micros(start) + micros(windows.after))
            time = F.to_utc_timestamp(end, windows.zone) if windows.zone else end
        return F.timestamp_micros(F.unix_micros(time) + micros(lead.delay) - 1) if lead else time

    def explain(self, reads: Mapping[str, Columns]) -> Explanation:
        found = super().explain(reads)
        counts = (
            f" A row of {self.inputs[alias].table.name} counts from {_known_from(reach.lead)}."
            for alias, reach in self.lookbacks.items()
        )
        return found._replace(reason=found.reason + "".join(counts))

    def leads_shape(self, named: Naming) -> list[tuple[object, ...]]:
        leads = ((named(self.inputs[alias].table), reach.lead) for alias, reach in self.lookbacks.items())
        return sorted((n, micros(x.longest), micros(x.delay), x.windows and x.windows.zone) for n, x in leads)

    def packed(self, left: DataFrame) -> DataFrame:
        keys = (col(name).alias(alias) for name, alias in zip(self.left_key, self.keys, strict=True))
        return left.select(*keys, col(self.event_time).alias(AT), F.struct(*map(col, unbooked(left))).alias("l"))

    def near(self, rows: DataFrame, left: DataFrame, past: Past) -> DataFrame:
        """Leaves out the facts of other keys than those of `left`, if that pays."""
        return probe(rows, self.keys, left.select(*map(col, self.left_key))) if past.is_worth_probing else rows

    def summaries_near(self, rows: DataFrame | None, left: DataFrame, past: Past) -> DataFrame | None:
        """Gathering them at once keeps each batch's times out of the scan's code, so Java compiles that only once."""
        if rows is None:
            return None
        near = self.near(rows, left, past)
        return near.repartition(1) if past.gathers_summaries else near

    def _times_to_read(self, alias: str, dates: Ranges) -> Ranges:
        return self.lookbacks[alias].rows_of(dates)

    def _require_keys(self, frames: Frames) -> None:
        sides = [
            (self.inputs[alias].table.name, rows.schema, self.left_key if alias == LEFT else self.right_key)
            for alias, rows in frames.items()
        ]
        with blaming(self):
            for table, schema, key in sides:
                require_key(schema, key, "key", table)
            for index in range(len(self.keys)):
                require_fitting([(table, schema[key[index]]) for table, schema, key in sides])


def _known_from(lead: Lead) -> str:
    start = f"the end of its window of {show_duration(lead.windows.after)}" if lead.windows else "its event time"
    return f"{show_duration(lead.delay)} after {start}" if lead.delay else start


def require_no_future(table: Table, *, has_versions: bool = False) -> None:
    """Refuses a table whose rows may tell of events after their time."""
    if not has_versions and (keyed := table.rewritten_by):
        what = "replaces its rows" if keyed is table else f"is made from {keyed.name}, which replaces its rows"
        raise DeclarationError(
            f"{table.name} {what} when later events come, so it could show a row its future. Read the events behind "
            "it, or give lh.as_of_join an lh.history of them. If its past never changes, say so with unchecked=True."
        )
    if found := _events_looked_up(table):
        raise DeclarationError(
            f"{table.name} has values that {found[0].name} looks up in {found[1].name}, with all its later events, so "
            "it could show a row its future. Join that table with lh.as_of_join, and not through lookups=. "
            "If its later events change none of those values, say so with unchecked=True."
        )


def _events_looked_up(table: Table) -> tuple[Table, Table] | None:
    """A table that is or feeds this one, and a lookup of its that is made from events."""
    for reader in sorted({table, *table.ancestors}, key=lambda each: each.name):
        for lookup in reader.lookups.values():
            if any(source.event_time for source in lookup.sources):
                return reader, lookup
    return None


def require_all_history(table: Table, remedy: str) -> None:
    if table.retention:
        raise DeclarationError(f"It looks back over all time, and {table.name} has a retention. {remedy}")
