"""A trailing window slides over facts, which have what their rows give to each part of the metrics.

A tile has those merged, for a key and a period.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.column_names import PERIOD, quote
from lakehouse.declaring.table import Output
from lakehouse.errors import Misfit
from lakehouse.operators.appends import Appends, on_append
from lakehouse.operators.metrics import comparable, typed, within_errors
from lakehouse.operators.past import Past, summarize
from lakehouse.operators.point_in_time import AT, date_in, facts, facts_in, keyed, near, outdated, packed
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.operators.sliding import TIME, in_window, slide
from lakehouse.operators.totalling import grouped, regrouped
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.summaries import Checkpoints, Summary, Tiles
from lakehouse.planning.times import LATEST, micros, to_micros
from lakehouse.plans.merges import MAX, Distinct
from lakehouse.plans.metrics import Metric, Part, Percentile, sketch_of, values_of
from lakehouse.plans.pairs import LEFT, users_columns
from lakehouse.plans.trailing import WINDOW_END, Steps, Trailing
from lakehouse.spark.columns import instant, union, within
from lakehouse.spark.keys.sets import probe


@rows_of.register
def _rows(node: Trailing, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    ranges = node.written(rows.ranges, rows.watermarks)
    return _computed(node, None if node.steps else rows.past.rows(LEFT, ranges), rows.past, ranges)


@on_append.register
def _appended(node: Trailing, appends: Appends) -> Output:
    rows, left = appends.rows, None
    if not node.steps:
        released = rows.ranges - node.decided(appends.watermarks_before)
        lefts = [rows.old[LEFT].all.where(within(node.event_time, released))] if released else []
        left = union([*lefts, *appends.added.values()])
    return Output(_computed(node, left, rows.past, rows.ranges).drop(*node.sketches))


@facts_in.register
def _facts(node: Trailing, alias: str, rows: DataFrame, *beside: str) -> DataFrame:
    table = node.scans[alias].table
    parts = _parts({name: typed(m, rows) if m.table is table else m for name, m in node.metrics.items()})
    return keyed(node, rows, date_in(node, alias), *map(F.expr, values_of(parts, table)), *beside)


@summarize.register
def _tiles(node: Trailing, summary: Summary, past: Past, periods: Ranges) -> DataFrame:
    dates, earlier = past.for_making(summary, periods)
    found = facts(node, past, dates)
    if isinstance(summary, Checkpoints):
        return _first_seen(node, found, earlier).withColumn(PERIOD, instant(periods.start))
    period = F.date_trunc(str(summary.grain), AT).alias(PERIOD)
    return grouped(found, [*node.keys, period], [part.total for part in _parts(node.metrics)])


@outdated.register
def _outdated(node: Trailing, changed: DataFrame, since: datetime, before: Past, ranges: Ranges) -> DataFrame | None:
    if node.steps:
        return None
    # Joining each row with each change could make too many pairs, so the changes are counted in a window too.
    lefts = probe(packed(node, before.rows(LEFT, ranges)), node.keys, changed.select(*node.keys).distinct())
    points, changes = (rows.select(*node.keys, F.unix_micros(AT).alias(TIME)) for rows in (lefts, changed))
    longest = [micros(max(node.lengths))]
    seen = slide(points, changes.withColumn("_n", F.lit(1)), node.keys, {"_n": MAX}, longest, before.by_key)
    return seen.dropna(subset=in_window("_n", 0)).select(F.timestamp_micros(TIME))


@comparable.register
def _comparable(node: Trailing, stored: DataFrame, expected: Output) -> tuple[DataFrame, DataFrame]:
    metrics = {column: node.metrics[name] for column, (name, _) in node.added.items()}
    rows = expected.rows if expected.with_sketches is None else expected.with_sketches
    return within_errors(stored, rows, metrics, [node.event_time, *node.left_key])


def _computed(node: Trailing, left: DataFrame | None, past: Past, ranges: Ranges) -> DataFrame:
    tiles = node.ways[0]
    assert isinstance(tiles, Tiles)
    dates, stored = past.for_output(tiles, ranges)
    found, parts = facts(node, past, dates, left), _parts(node.metrics)
    totals = [part.total for part in parts]
    if left is not None:
        left = left.where(within(node.event_time, ranges))
        found = near(node, found, left, past)
        if stored is not None:
            stored = near(node, stored, left, past)
            # This keeps each batch's times out of the scan's code, so Java compiles that only once.
            stored = stored.repartition(1) if past.gathers_summaries else stored
    if stored is None and not (node.steps or any(part.gather for part in parts)) and _is_long(ranges, dates):
        states = found.withColumn(TIME, F.unix_micros(AT))  # Few of them would merge.
    else:
        states = grouped(found, [*node.keys, _place(node, AT, tiles, ranges)], totals)
    if stored is not None:
        states = union([states, regrouped(stored, [*node.keys, _place(node, PERIOD, tiles, ranges)], totals)])
    merges, lengths = {part.name: part.merge for part in parts}, [micros(length) for length in node.lengths]
    rows = slide(_points(node, left, states, past, ranges), states, node.keys, merges, lengths, past.by_key)
    return _finished(node, rows, [WINDOW_END, *node.left_key] if left is None else users_columns(left.columns), past)


def _place(node: Trailing, column: str, tiles: Tiles, ranges: Ranges) -> Column:
    """Gives one time to all the dates between which no window starts or ends, so that they merge early."""
    time = F.unix_micros(column)
    if node.steps:
        time = time - F.pmod(time, F.lit(math.gcd(micros(node.steps.length), *map(micros, node.lengths))))
    place = time
    for start, end in tiles.cuts(ranges.at_most(4)):
        place = F.when(time >= to_micros(end), to_micros(end)).when(time >= to_micros(start), time).otherwise(place)
    return place.alias(TIME)


def _points(node: Trailing, left: DataFrame | None, states: DataFrame, past: Past, ranges: Ranges) -> DataFrame:
    if left is not None:
        return packed(node, left).withColumn(TIME, F.unix_micros(AT)).drop(AT)
    assert node.steps is not None
    if node.steps.lifetime:
        seen = states.select(*node.keys, TIME)
    else:
        dates, earlier = past.for_output(node.ways[1], ranges)
        seen = _first_seen(node, facts(node, past, dates), earlier).select(*node.keys, F.unix_micros(AT).alias(TIME))
    # If all input is there, as in `lh.testing`, the steps end with it.
    last = states.agg(F.max(TIME)) if ranges and ranges.end == LATEST else None
    row = (F.col(alias).alias(name) for name, alias in zip(node.left_key, node.keys, strict=True))
    points = _steps_of_keys(node.steps, seen, node.keys, ranges, last)
    return points.withColumn("l", F.struct(F.timestamp_micros(TIME).alias(WINDOW_END), *row))


def _steps_of_keys(
    steps: Steps, seen: DataFrame, keys: Sequence[str], ranges: Ranges, last: DataFrame | None
) -> DataFrame:
    """Lists the steps in `ranges` at which each key has a row, given each `TIME` at which it was seen.

    Without a `lifetime`, only a key's first time is given. With `last`, the steps end just after that one time.
    """

    def after(time: Column) -> Column:
        return time - F.pmod(time, F.lit(micros(steps.length))) + micros(steps.length)

    bounds = [F.array(F.lit(to_micros(start)), F.lit(to_micros(end) - 1)) for start, end in ranges]
    ends = [F.col("_bounds")[1]]
    if steps.lifetime:
        again = F.lead(TIME).over(Window.partitionBy(*keys).orderBy(TIME))
        seen = seen.withColumn("_until", F.least(F.col(TIME) + micros(steps.lifetime), again))
        ends.append(F.col("_until"))
    if last is not None:
        seen = seen.crossJoin(last.toDF("_last"))
        ends.append(after(F.col("_last")))
    first = F.greatest(after(F.col(TIME)), after(F.col("_bounds")[0] - 1))
    end = F.least(*ends) if len(ends) > 1 else ends[0]
    seen = seen.withColumn("_bounds", F.explode(F.array(*bounds).cast("array<array<bigint>>")))
    times = F.when(first <= end, F.sequence(first, end, F.lit(micros(steps.length))))
    return seen.select(*keys, F.explode(times).alias(TIME))


def _first_seen(node: Trailing, found: DataFrame, earlier: DataFrame | None) -> DataFrame:
    seen = union(rows.select(*node.keys, AT) for rows in (found, earlier) if rows is not None)
    return seen.groupBy(*node.keys).agg(F.min(AT).alias(AT))


def _finished(node: Trailing, rows: DataFrame, own: Sequence[str], past: Past) -> DataFrame:
    if clashing := [column for column in node.added if column.lower() in map(str.lower, own)]:
        raise Misfit(f"{node.scans[LEFT].table.name} has a column {clashing[0]}. Rename the metric.")
    frames = {alias: past.rows(alias, NOTHING) for alias in node.lookbacks}
    results = {name: f"l.{quote(name)}" for name in own}
    for column, (name, window) in node.added.items():
        metric, label, state = node.metrics[name], _label(node.metrics, name), partial(in_window, index=window)
        part = metric.parts(label)[0]
        if isinstance(part.merge, Distinct):
            results[column] = f"coalesce({state(part.name)}, 0)"
        else:
            results[column] = typed(metric, frames[metric.table.name]).result(label, state)
        if isinstance(metric, Percentile):
            results[sketch_of(column)] = state(part.name)
    return rows.selectExpr(*(f"{value} AS {quote(name)}" for name, value in results.items()))


def _is_long(output: Ranges, read: Ranges) -> bool:
    """Whether the output spans a good part of the time that is read for it."""
    return bool(output) and 4 * (output.end - output.start) > read.end - read.start


def _parts(metrics: Mapping[str, Metric]) -> list[Part]:
    return [part for name in sorted(metrics) for part in metrics[name].parts(_label(metrics, name))]


def _label(metrics: Mapping[str, Metric], name: str) -> str:
    """Parts are named by their metric's place, so that no user's name needs quoting."""
    return f"metric{sorted(metrics).index(name)}"
