"""The rows of any node, before or after a change. Little is read if only some of them are wanted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import singledispatch
from typing import Any, Protocol

from pyspark.sql import DataFrame, SparkSession

from lakehouse.declaring.table import Frames, or_placeholder
from lakehouse.operators.inputs import InputRows, given
from lakehouse.operators.past import Past
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.plans.first import First
from lakehouse.plans.nodes import CLOCK, Node
from lakehouse.plans.select import Select
from lakehouse.spark.keys.sets import KeySet
from lakehouse.spark.keys.values import Values, keys_among

Wanted = Mapping[int, Values]
"""The values that the columns of these indexes must have."""


class TooSlow(Exception):
    """Deriving the changes has taken so long that it is better to compute everything."""


class Stored(Protocol):
    """State that stands in for the inputs of one node."""

    def rows(self, node: Any, is_new: bool) -> DataFrame: ...

    def changes(self, node: Any) -> DataFrame: ...


@dataclass
class Rows:
    """The inputs of one batch, old and new, and what the operators have found out about them so far."""

    session: SparkSession
    old: Mapping[str, InputRows]
    new: Mapping[str, InputRows]
    large: int = 0
    """An input that is larger than this is worth a Spark job to narrow it."""

    ranges: Ranges = ALL_TIME
    """The event times of the output. The inputs have only what those need."""

    watermarks: Watermarks = field(default_factory=dict)
    summarized: Past | None = None
    stretches: Sequence[Ranges] = ()
    """Parts of `ranges` whose inputs lie in files of their own, each enough for one task."""

    is_short: bool = False
    """Whether so little output is wanted that a SELECT narrows its large slots by one that is much smaller."""

    stored: dict[int, Stored] = field(default_factory=dict)
    """By the identity of the state."""

    now: datetime | None = None
    before: datetime | None = None
    """The times that SQL sees in the new rows and in the old."""

    literals: dict[tuple[Node, bool], str | None] = field(default_factory=dict)
    """The values of subqueries, new or old, that a filter has fetched."""

    deadline: float = math.inf
    """By `time.monotonic`."""

    has_read_much: bool = False
    """Whether it has scanned a large input, or has a large change."""

    looked_up: set[Node] = field(default_factory=set)
    """The scans whose rows were last looked up, and so are cheap to read again."""

    gathered: dict[tuple[object, ...], tuple[DataFrame, tuple[DataFrame, list[Values], bool]]] = field(
        default_factory=dict
    )
    """The values that a join has gathered from a frame, for when it is computed again."""

    @classmethod
    def given(
        cls,
        frames: Frames,
        watermarks: Watermarks | None = None,
        ranges: Ranges = ALL_TIME,
        now: datetime | None = None,
    ) -> "Rows":
        inputs, session = given(frames), next(iter(frames.values())).sparkSession
        return cls(session, inputs, inputs, ranges=ranges, watermarks=watermarks or {}, now=now, before=now)

    def time(self, is_new: bool) -> datetime | None:
        return self.now if is_new else self.before

    @property
    def past(self) -> Past:
        """The new inputs, with the summaries that may stand in for them."""
        return self.summarized or Past(lambda name, _: self.new[name].all)

    def of(self, node: Node, is_new: bool, wanted: Wanted | None = None) -> DataFrame:
        return rows_of(node, self, is_new, wanted or {})

    def in_one_task(self, frame: DataFrame) -> DataFrame:
        """Spares the shuffles of what follows, unless the frame may take long to compute."""
        return frame if self.has_read_much else frame.coalesce(1)

    def kept(self, frame: DataFrame) -> DataFrame:
        """Has Spark keep a frame that is read several times."""
        return self.in_one_task(self.in_one_task(frame).localCheckpoint(eager=False))

    def input(self, name: str, is_new: bool) -> InputRows:
        return self.new[name] if is_new else self.old[name]

    def frames(self, is_new: bool) -> Frames:
        return or_placeholder({name: self.input(name, is_new).all for name in self.new}, self.session)

    def size(self, node: Node) -> int:
        return sum(self.new[name].size for name in node.inputs - {CLOCK})

    def size_beside_state(self, node: Node) -> int:
        """The size of what must be read for all its rows."""
        if isinstance(node, Select) and id(node.tree) in self.stored:
            return sum(self.size_beside_state(node.children[slot]) for slot in node.late)
        if isinstance(node, First) and node.identity in self.stored:
            return 0
        return sum(map(self.size_beside_state, node.children)) if node.children else self.size(node)


@singledispatch
def rows_of(node: Node, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    """Each operator registers how to compute exactly its rows with the `wanted` values. Of a root, all are wanted."""
    raise TypeError(f"{type(node).__name__} has no rule for its rows")


@singledispatch
def rows_for_keys(node: Node, rows: Rows, keys: KeySet) -> DataFrame:
    """Its new rows that have one of the keys. An operator registers a way if it need not compute all for that."""
    return keys.select(rows.of(node, True))


def having(node: Node, rows: DataFrame, wanted: Wanted) -> DataFrame:
    named = {node.columns.named(index, rows.columns): values for index, values in wanted.items()}
    return keys_among(named, rows).select(rows) if named else rows


def stacked(frames: Sequence[DataFrame]) -> DataFrame:
    """Unions frames by position."""
    half = len(frames) // 2  # A long chain of unions would nest too deeply for Spark Connect.
    return stacked(frames[:half]).union(stacked(frames[half:])) if half else frames[0]
