"""`lh.as_of_join`: each left row with the last right row of its key."""

from datetime import timedelta
from typing import Literal, Unpack

from lakehouse.declaring.options import (
    JoinKey,
    Options,
    a_stream,
    a_table,
    choice,
    common,
    declaring,
    join_keys,
    optional_duration,
)
from lakehouse.declaring.table import Input, Table, Timed, scans
from lakehouse.kinds.no_future import require_all_history, require_no_future
from lakehouse.planning.reach import Lead, Lookback, Reach
from lakehouse.planning.summaries import Checkpoints, tiles_for
from lakehouse.planning.times import TICK, Duration
from lakehouse.plans.as_of_join import AsOfJoin
from lakehouse.plans.fold import History
from lakehouse.plans.pairs import LEFT, RIGHT


def as_of_join(
    name: str,
    left: Table,
    right: Table,
    *,
    key: JoinKey,
    within: Duration | None = None,
    how: Literal["left", "inner"] = "left",
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Table:
    """Gives each left row the last right row of its `key` at or before its time, as soon as the left row comes.

    A window of an `lh.aggregate` counts from its end, and a version of an `lh.history` while it is valid. Of right
    rows at one time, the last to arrive counts, or without a `_sequence` the greatest by their other columns. Right
    columns that clash with left ones get `_right`.

    Args:
        key: Column names, or a mapping from left names to right names. A null key matches nothing.
        within: The most by which the right row may be older. By default it may be of any age.
        how: "inner" leaves out a left row without a match.
        unchecked: Allows a right table whose rows later events may replace, or that looks events up.
    """
    with declaring(name):
        left, event_time, grain = a_stream(left, "The left input")
        plan = a_table(right, "The right input").root
        versions = plan if isinstance(plan, History) else None
        if not unchecked:
            require_no_future(right, has_versions=bool(versions))
        right, age = a_stream(right, "The right input")[0], optional_duration(within, "within")
        left_key, right_key = join_keys(key)
        if age is None:
            require_all_history(right, "Give within=, or join an lh.history of it.")
        lead = Lead() if versions else right.lead
        # The fact of a row with a lead is dated one tick before it may be seen.
        before = timedelta(0) if age is None else age + (TICK if lead else timedelta(0))
        reach = Lookback(before, is_endless=age is None, lead=lead, may_be_quiet=True)
        inputs = {LEFT: Input(left), RIGHT: Input(right, reach)}
        fields = common(name, "as_of_join", options, grain, unchecked)
        root = AsOfJoin(
            scans=scans(inputs),
            event_time=event_time,
            left_key=left_key,
            right_key=right_key,
            ways=[Checkpoints() if age is None else tiles_for(Reach(before), [-TICK, timedelta(0)])],
            how=choice(how, "how", "left", "inner"),
            versions=versions,
            hidden=right.state_columns,
        )
        revision = 0 if lead or versions else 1  # Before that, ties fell by value. Windows and versions have none.
        return Timed(**fields, event_time=event_time, inputs=inputs, root=root, oldest_revision=revision)
