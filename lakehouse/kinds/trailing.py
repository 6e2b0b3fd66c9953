"""`lh.trailing`: metrics over the time just before each row, or before each step."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Unpack

from lakehouse.declaring.options import JoinKey, Options, a_stream, common, declaring, join_keys, names
from lakehouse.declaring.table import Input, Table, Timed, scans
from lakehouse.errors import DeclarationError
from lakehouse.kinds.metrics import named_metrics
from lakehouse.kinds.no_future import require_all_history, require_no_future
from lakehouse.planning.reach import Lookback, Reach
from lakehouse.planning.summaries import Checkpoints, tiles_for
from lakehouse.planning.times import Duration, parse_duration
from lakehouse.plans.metrics import Metric, Top, oldest_revision_of
from lakehouse.plans.pairs import LEFT
from lakehouse.plans.trailing import WINDOW_END, Steps, Trailing
from lakehouse.sql.clock import readings_in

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
        for label in (label for label, metric in metrics.items() if readings_in(metric.where or "")):
            raise DeclarationError(
                f"The where of {label} reads the clock. A feature may know only what was so at its row's own time."
            )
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
        root = Trailing(
            scans=scans(inputs),
            event_time=event_time,
            left_key=left_key,
            right_key=right_key,
            ways=[tiles_for(Reach(max(edges)), edges), *([Checkpoints()] if is_endless else [])],
            metrics=metrics,
            lengths=list(lengths.values()),
            added=columns,
            steps=steps,
        )
        fields, revision = common(name, "trailing", options, grain, unchecked), oldest_revision_of(metrics)
        return Timed(**fields, event_time=event_time, inputs=inputs, root=root, oldest_revision=revision)


def _lengths(over: Duration | Sequence[Duration]) -> dict[str, timedelta]:
    """The windows by the suffix of their columns."""
    given = list(over) if isinstance(over, list | tuple) else [over]
    lengths = [parse_duration(each, "over") for each in given]
    if not 0 < len(given) <= _MAX_WINDOWS or not all(lengths) or len(set(lengths)) < len(lengths):
        raise DeclarationError(f"over is {over!r}. Give 1 to {_MAX_WINDOWS} different durations, none of them zero.")

    def suffix(length: timedelta) -> str:
        whole = (f"{length // unit}{letter}" for letter, unit in _UNITS.items() if not length % unit)
        return next(whole, f"{length / timedelta(milliseconds=1):f}".rstrip("0").rstrip(".") + "ms")

    texts = (each.strip() if isinstance(each, str) else suffix(n) for each, n in zip(given, lengths, strict=True))
    return {text.replace(".", "_"): length for text, length in zip(texts, lengths, strict=True)}


def _steps(every: Duration, longest: timedelta, keep_idle: bool) -> Steps:
    if (length := parse_duration(every, "The step")) < _SHORTEST_STEP:
        raise DeclarationError(f'The step is {every!r}. Give a table, or a duration of a second or more, such as "1h".')
    return Steps(length, None if keep_idle else longest + length)
