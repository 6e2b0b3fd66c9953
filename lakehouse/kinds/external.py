"""`lh.external`: an Iceberg table that another engine writes."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Unpack

from lakehouse.declaring.options import ReadOptions, declaring, described, optional_column, optional_duration
from lakehouse.declaring.table import Table
from lakehouse.errors import DeclarationError
from lakehouse.planning.ranges import Grain
from lakehouse.planning.times import Duration, parse_duration


def external(
    name: str,
    *,
    event_time: str | None = None,
    watermark_delay: Duration = "0s",
    idle_after: Duration | None = None,
    max_future: Duration = "1d",
    **options: Unpack[ReadOptions],
) -> Table:
    """A table in the lake's catalog that is only read. Its appends are streamed; any other change is repaired.

    Args:
        name: "namespace.table", as the catalog has it.
        event_time: The timestamp column that says when a row happened. Without one it can serve as a lookup.
        watermark_delay: How far behind the greatest event time a row may come without being late.
        idle_after: After this long without a new row, it no longer holds back the tables that it is joined to.
        max_future: A row dated further ahead of the clock moves no watermark.
    """
    with declaring(name):
        if not isinstance(name, str) or not re.fullmatch(r"[^.]+(\.[^.]+)+", name):
            raise DeclarationError('Give the name with its namespace and without the catalog, such as "shop.orders".')
        optional_column(event_time, "event_time")
        return External(
            **described(name, "external", options, ReadOptions.__optional_keys__, Grain.DAY if event_time else None),
            event_time=event_time,
            has_asset=hasattr(options.get("asset_key"), "key"),
            watermark_delay=parse_duration(watermark_delay, "watermark_delay"),
            idle_after=optional_duration(idle_after, "idle_after"),
            max_future=parse_duration(max_future, "max_future"),
        )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class External(Table):
    watermark_delay: timedelta
    max_future: timedelta

    is_ours = False
