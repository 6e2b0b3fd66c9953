"""`lh.interval_join`: each left row with the right rows of its key that are close to it in time."""

from typing import Literal, Unpack

from lakehouse.declaring.options import JoinKey, Options, a_stream, choice, common, declaring, join_keys
from lakehouse.declaring.table import Input, Table, Timed, scans
from lakehouse.planning.reach import Reach
from lakehouse.planning.times import Duration, parse_duration
from lakehouse.plans.interval_join import IntervalJoin
from lakehouse.plans.pairs import LEFT, RIGHT


def interval_join(
    name: str,
    left: Table,
    right: Table,
    *,
    key: JoinKey,
    before: Duration = "0s",
    after: Duration = "0s",
    how: Literal["inner", "left"] = "inner",
    match: Literal["all", "first", "last"] = "all",
    **options: Unpack[Options],
) -> Table:
    """Joins rows of equal `key` whose right time is from `before` the left time to `after` it, ends included.

    The event time is the left's. Right columns that clash with left ones get `_right`.

    Args:
        key: Column names, or a mapping from left names to right names. A null key matches nothing.
        how: "left" keeps a left row without a match, once the right watermark has passed its window.
        match: "all" writes each pair at once. "first" writes the earliest match once the right watermark
            has passed it, and "last" the latest once it has passed the window. Of matches at one time, "last"
            takes the last to arrive. Other ties break on the other right columns.
    """
    with declaring(name):
        left, event_time, grain = a_stream(left, "The left input")
        right = a_stream(right, "The right input")[0]
        left_key, right_key = join_keys(key)
        reach = Reach(parse_duration(before, "before"), parse_duration(after, "after"))
        inputs, fields = {LEFT: Input(left), RIGHT: Input(right, reach)}, common(name, "interval_join", options, grain)
        root = IntervalJoin(
            scans=scans(inputs),
            event_time=event_time,
            left_key=left_key,
            right_key=right_key,
            how=choice(how, "how", "inner", "left"),
            match=choice(match, "match", "all", "first", "last"),
        )
        revision = 1 if match == "last" else 0  # Before that, the last match was not decided by arrival.
        return Timed(**fields, event_time=event_time, inputs=inputs, root=root, oldest_revision=revision)
