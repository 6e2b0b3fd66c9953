"""`lh.trailing`: metrics over the time just before each row, or before each step."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Unpack

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.declaring.code.user_code import blaming
from lakehouse.declaring.features.estimates import comparable
from lakehouse.declaring.features.grid import Grid
from lakehouse.declaring.features.joining import JoinKey, join_keys, unbooked
from lakehouse.declaring.features.metrics import (
    Metric,
    Part,
    Percentile,
    Top,
    named_metrics,
    oldest_revision_of,
    sketch_of,
    values_of,
)
from lakehouse.declaring.features.point_in_time import AT, LEFT, PointInTime, require_all_history, require_no_future
from lakehouse.declaring.options import Options, a_stream, common, declaring, micros, names
from lakehouse.declaring.past import Past
from lakehouse.declaring.table import Delta, Input, Naming, Output, Table
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.planning.advance import Advance
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.reach import Lookback, Reach
from lakehouse.planning.summaries import Checkpoints, Summary, Tiles, tiles_for
from lakehouse.planning.times import EARLIEST, LATEST, TICK, Duration, parse_duration, shift, to_micros
from lakehouse.spark.columns import PERIOD, col, instant, union, within
from lakehouse.spark.keys.sets import probe
from lakehouse.spark.merges import MAX, Distinct
from lakehouse.spark.sliding import TIME, in_window, slide

WINDOW_END = "window_end"

# Each window takes two sorts, and an `lh.top` in it four more. Spark cannot plan many more than these.
_MAX_WINDOWS, _MAX_LISTS, _MAX_LISTED = 8, 6, 100
_SHORTEST_STEP = timedelta(seconds=1)
_UNITS = {"d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1), "s": timedelta(seconds=1)}


def trailing(
    name: str,
    at: Table | Duration,
    *,
    key: JoinKey,
    over: Duration | Sequence[Duration],
    metrics: Mapping[str, Metric],
    keep_idle: bool = True,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Table:
    """Gives each row of `at` the metrics of its `key` from `over` before its time, up to but without that time.

    A row is written once the watermarks of the metrics' tables have reached its time.

    Args:
        at: A table, or a duration. With a duration there is a row for each key at each such step, from the key's first
            event on, and the event time is `window_end`. Steps count from 1970-01-01.
        key: Column names, or a mapping from those of `at` to those of the metrics' tables. A null key matches nothing.
        over: A duration, or a list of them. With several, a column is named as in `clicks_1h`.
        keep_idle: For steps. With False, a key's rows end with the first in which all its windows are empty.
        unchecked: Allows metrics of a table whose rows later events may replace, or that looks events up.
    """
    with declaring(name):
        metrics, lengths = named_metrics(metrics), _lengths(over)
        streams = [a_stream(metric.table, f"The table of {label}") for label, metric in metrics.items()]
        left_key, right_key = join_keys(key)
        columns = {
            (f"{label}_{suffix}" if len(lengths) > 1 else label): (label, index)
            for label in metrics
            for index, suffix in enumerate(lengths)
        }
        lists = [metric.count for metric in metrics.values() if isinstance(metric, Top)] * len(lengths)
        if len(lists) > _MAX_LISTS or max(lists, default=0) > _MAX_LISTED:
            raise DeclarationError(f"It can have {_MAX_LISTS} columns of lh.top, each of up to {_MAX_LISTED} values.")
        if not isinstance(keep_idle, bool) or (isinstance(at, Table) and not keep_idle):
            raise DeclarationError(f"keep_idle is {keep_idle!r}. It takes True or False, and is for steps.")
        edges, steps, inputs = [timedelta(0), *lengths.values()], None, {}
        if isinstance(at, str | timedelta):
            steps, event_time, grain = _steps(at, max(edges), keep_idle), WINDOW_END, streams[0][2]
            names([column.lower() for column in (WINDOW_END, *left_key, *columns)], "The list of its columns")
            edges += [steps.lifetime] if steps.lifetime else []
        else:
            left, event_time, grain = a_stream(at, "The first table")
            names([column.lower() for column in columns], "The list of its metrics")
            inputs[LEFT] = Input(left)
        is_endless = steps is not None and keep_idle
        for table, _, _ in streams:
            inputs[table.name] = Input(table, Lookback(max(edges), is_endless=is_endless, lead=table.lead))
            if not unchecked:
                require_no_future(table)
            if is_endless:
                require_all_history(table, "It does so to know every key. Give keep_idle=False.")
        return Trailing(
            **common(name, "trailing", options, grain, unchecked),
            event_time=event_time,
            inputs=inputs,
            left_key=left_key,
            right_key=right_key,
            ways=[tiles_for(Reach(max(edges)), edges), *[Checkpoints()] * is_endless],
            metrics=metrics,
            lengths=list(lengths.values()),
            columns=columns,
            steps=steps,
        )


def _lengths(over: Duration | Sequence[Duration]) -> dict[str, timedelta]:
    """The windows by the suffix of their columns."""
    given = list(over) if isinstance(over, list | tuple) else [over]
    lengths = [parse_duration(each, "over") for each in given]  # type: ignore[arg-type]
    if not 0 < len(given) <= _MAX_WINDOWS or not all(lengths) or len(set(lengths)) < len(lengths):
        raise DeclarationError(f"over is {over!r}. Give 1 to {_MAX_WINDOWS} different durations, none of them zero.")

    def suffix(length: timedelta) -> str:
        whole = (f"{length // unit}{letter}" for letter, unit in _UNITS.items() if not length % unit)
        return next(whole, f"{length / timedelta(milliseconds=1):f}".rstrip("0").rstrip(".") + "ms")

    texts = (each.strip() if isinstance(each, str) else suffix(n) for each, n in zip(given, lengths, strict=True))
    return {text.replace(".", "_"): length for text, length in zip(texts, lengths, strict=True)}


def _steps(every: Duration, longest: timedelta, keep_idle: bool) -> Grid:
    if (length := parse_duration(every, "The step")) < _SHORTEST_STEP:
        raise DeclarationError(f'The step is {every!r}. Give a table, or a duration of a second or more, such as "1h".')
    return Grid(length, None if keep_idle else longest + length)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Trailing(PointInTime):
    """A fact has what its row gives to each part of the metrics. A tile has those merged, for a key and a period."""

    metrics: Mapping[str, Metric]
    lengths: Sequence[timedelta]
    columns: Mapping[str, tuple[str, int]]
    """For each column that it adds, the metric and the index of the window."""

    steps: Grid | None

    @property
    def oldest_revision(self) -> int:
        return oldest_revision_of(self.metrics)

    # When rows are written

    @property
    def horizon(self) -> timedelta:
        return self.steps.length if self.steps else timedelta(0)

    @property
    def held_back(self) -> Sequence[str]:
        return [] if self.steps else [LEFT]

    @property
    def deciding(self) -> Sequence[str]:
        return list(self.lookbacks)

    def written(self, ranges: Ranges, watermarks: Watermarks) -> Ranges:
        ranges &= self._decided(watermarks)
        return self.steps.spanning(ranges) if self.steps else ranges

    def released(self, before: Watermarks, after: Watermarks) -> Ranges:
        return self.written(ALL_TIME - self._decided(before), after)

    def narrow(self, plan: Advance, before: Watermarks) -> Advance:
        return replace(plan, compute=self.written(plan.compute, plan.watermarks))

    def _decided(self, watermarks: Watermarks) -> Ranges:
        known = (reach.known_until(watermarks[name] or EARLIEST) for name, reach in self.lookbacks.items())
        return Ranges.between(None, shift(min(known), TICK))

    # Computing them

    def from_past(self, past: Past, watermarks: Watermarks, ranges: Ranges) -> Output:
        ranges = self.written(ranges, watermarks)
        return self._computed(None if self.steps else past.rows(LEFT, ranges), past, ranges)

    def on_append(self, delta: Delta) -> Output:
        if self.steps:
            return self._computed(None, delta.past, delta.ranges)
        released = delta.ranges - self._decided(delta.watermarks_before)
        lefts = [delta.old[LEFT].where(within(self.event_time, released))] if released else []
        return self._computed(union([*lefts, *delta.new.values()]), delta.past, delta.ranges)

    def facts_in(self, alias: str, rows: DataFrame, *beside: str) -> DataFrame:
        table = self.inputs[alias].table
        parts = _parts([self._given(metric, rows) if metric.table is table else metric for metric in self._listed])
        return self.keyed(rows, self.date_in(alias), *values_of(parts, table), *beside)

    def summarize(self, summary: Summary, past: Past, periods: Ranges) -> DataFrame:
        dates, earlier = past.for_making(summary, periods)
        facts = self.facts(past, dates)
        if isinstance(summary, Checkpoints):
            return self._first_seen(facts, earlier).withColumn(PERIOD, instant(periods.start))
        period = F.date_trunc(str(summary.grain), AT).alias(PERIOD)
        return facts.groupBy(*self.keys, period).agg(*(part.of_values() for part in _parts(self._listed)))

    def outdated(self, changed: DataFrame, since: datetime, before: Past, ranges: Ranges) -> DataFrame | None:
        if self.steps:
            return None
        # Joining each row with each change could make too many pairs, so the changes are counted in a window too.
        lefts = probe(self.packed(before.rows(LEFT, ranges)), self.keys, changed.select(*self.keys).distinct())
        points, changes = (rows.select(*self.keys, F.unix_micros(AT).alias(TIME)) for rows in (lefts, changed))
        longest = [micros(max(self.lengths))]
        seen = slide(points, changes.withColumn("_n", F.lit(1)), self.keys, {"_n": MAX}, longest, before.by_key)
        return seen.dropna(subset=in_window("_n", 0)).select(F.timestamp_micros(TIME))

    def comparable(self, stored: DataFrame, expected: Output) -> tuple[DataFrame, DataFrame]:
        assert expected.with_sketches is not None
        metrics = {column: self.metrics[name] for column, (name, _) in self.columns.items()}
        return comparable(stored, expected.with_sketches, metrics, [self.event_time, *self.left_key])

    def _computed(self, left: DataFrame | None, past: Past, ranges: Ranges) -> Output:
        tiles = self.ways[0]
        assert isinstance(tiles, Tiles)
        dates, stored = past.for_output(tiles, ranges)
        facts, parts = self.facts(past, dates, left), _parts(self._listed)
        if left is not None:
            left = left.where(within(self.event_time, ranges))
            facts, stored = self.near(facts, left, past), self.summaries_near(stored, left, past)
        if stored is None and not (self.steps or any(part.gather for part in parts)) and _is_long(ranges, dates):
            states = facts.withColumn(TIME, F.unix_micros(AT))  # Few of them would merge.
        else:
            states = facts.groupBy(*self.keys, self._place(AT, tiles, ranges)).agg(*(p.of_values() for p in parts))
        if stored is not None:
            merged = (part.of_states().alias(part.name) for part in parts)
            states = union([states, stored.groupBy(*self.keys, self._place(PERIOD, tiles, ranges)).agg(*merged)])
        merges, lengths = {part.name: part.merge for part in parts}, [micros(length) for length in self.lengths]
        points = self._points(left, states, past, ranges)
        rows = slide(points, states, self.keys, merges, lengths, past.by_key)
        return self._finished(rows, [WINDOW_END, *self.left_key] if left is None else unbooked(left), past)

    def _place(self, column: str, tiles: Tiles, ranges: Ranges) -> Column:
        """Gives one time to all the dates between which no window starts or ends, so that they merge early."""
        time = F.unix_micros(column)
        if self.steps:
            grid = math.gcd(micros(self.steps.length), *map(micros, self.lengths))
            time = time - F.pmod(time, F.lit(grid))
        place = time
        for start, end in tiles.cuts(ranges.at_most(4)):
            place = F.when(time >= to_micros(end), to_micros(end)).when(time >= to_micros(start), time).otherwise(place)
        return place.alias(TIME)

    def _points(self, left: DataFrame | None, states: DataFrame, past: Past, ranges: Ranges) -> DataFrame:
        if left is not None:
            return self.packed(left).withColumn(TIME, F.unix_micros(AT)).drop(AT)
        assert self.steps is not None
        if self.steps.lifetime:
            seen = states.select(*self.keys, TIME)
        else:
            dates, earlier = past.for_output(self.ways[1], ranges)
            seen = self._first_seen(self.facts(past, dates), earlier).select(*self.keys, F.unix_micros(AT).alias(TIME))
        # If all input is there, as in `lh.testing`, the steps end with it.
        last = states.agg(F.max(TIME)) if ranges and ranges.end == LATEST else None
        points = self.steps.of_keys(seen, self.keys, ranges, last)
        row = (F.col(alias).alias(name) for name, alias in zip(self.left_key, self.keys, strict=True))
        return points.withColumn("l", F.struct(F.timestamp_micros(TIME).alias(WINDOW_END), *row))

    def _first_seen(self, facts: DataFrame, earlier: DataFrame | None) -> DataFrame:
        seen = union(rows.select(*self.keys, AT) for rows in (facts, earlier) if rows is not None)
        return seen.groupBy(*self.keys).agg(F.min(AT).alias(AT))

    def _finished(self, rows: DataFrame, own: Sequence[str], past: Past) -> Output:
        if clashing := [column for column in self.columns if column.lower() in map(str.lower, own)]:
            with blaming(self):
                raise LakehouseError(f"{self.inputs[LEFT].table.name} has a column {clashing[0]}. Rename the metric.")
        frames = {alias: past.rows(alias, NOTHING) for alias in self.lookbacks}
        results = {name: F.col("l")[name] for name in own}
        for column, (name, window) in self.columns.items():
            metric, label = self.metrics[name], _label(sorted(self.metrics).index(name))
            part, state = metric.parts(label)[0], partial(_state, window)
            if isinstance(part.merge, Distinct):
                results[column] = F.coalesce(state(part.name), F.lit(0))
            else:
                results[column] = self._given(metric, frames[metric.table.name]).result(label, state)
            if isinstance(metric, Percentile):
                results[sketch_of(column)] = state(part.name)
        rows = rows.select(*(value.alias(name) for name, value in results.items()))
        return Output(rows.select(*map(col, [*own, *self.columns])), with_sketches=rows)

    def _given(self, metric: Metric, rows: DataFrame) -> Metric:
        with blaming(self):
            return metric.given(rows)

    @property
    def _listed(self) -> list[Metric]:
        return [self.metrics[name] for name in sorted(self.metrics)]

    def _shape(self, named: Naming) -> dict[str, object]:
        columns = sorted(
            (c, micros(self.lengths[i]), *self.metrics[name].shape(named)) for c, (name, i) in self.columns.items()
        )
        at = (
            named(self.inputs[LEFT].table)
            if self.steps is None
            else (micros(self.steps.length), not self.steps.lifetime)
        )
        keys, leads = list(zip(self.left_key, self.right_key, strict=True)), self.leads_shape(named)
        return {"kind": self.kind, "first table or step": at, "key": keys, "metrics": columns, "inputs' delays": leads}


def _is_long(output: Ranges, read: Ranges) -> bool:
    """Whether the output spans a good part of the time that is read for it."""
    return bool(output) and 4 * (output.end - output.start) > read.end - read.start


def _parts(metrics: Sequence[Metric]) -> list[Part]:
    return [part for index, metric in enumerate(metrics) for part in metric.parts(_label(index))]


def _label(index: int) -> str:
    """Parts are named by their metric's place, so that no user's name needs quoting."""
    return f"metric{index}"


def _state(window: int, part: str) -> Column:
    return F.col(in_window(part, window))
