"""Each left row with the last right row of its key."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from lakehouse.column_names import VALID_FROM
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.planning.reach import Lookback
from lakehouse.planning.times import micros
from lakehouse.plans.fold import History
from lakehouse.plans.pairs import LEFT, RIGHT
from lakehouse.plans.point_in_time import PointInTime
from lakehouse.plans.roots import Naming


@dataclass(frozen=True, eq=False, kw_only=True)
class AsOfJoin(PointInTime):
    how: str
    versions: History | None
    """The plan of the right table, if its rows are versions."""

    hidden: Set[str]
    """The columns that the right table keeps for itself."""

    @property
    def reach(self) -> Lookback:
        return self.lookbacks[RIGHT]

    def shown(self, columns: Sequence[str]) -> list[str]:
        """Of the right columns, it leaves out those that would tell a left row of later changes."""
        if self.versions:
            kept = (*self.versions.by, *self.versions.tracked(columns), VALID_FROM)
            return [name for name in columns if name in kept]
        return [name for name in columns if name not in self.hidden]

    def times_to_read(self, alias: str, dates: Ranges) -> Ranges:
        # A version of any age may end at these dates. Spark passes the filter on the facts down to Iceberg.
        return ALL_TIME if self.versions else super().times_to_read(alias, dates)

    def origins(self, columns: Mapping[str, Sequence[str]]) -> Mapping[str, tuple[str, str]]:
        return self.joined_names(columns[LEFT], self.shown(columns[RIGHT]))

    def shape(self, named: Naming) -> dict[str, object]:
        sides = [named(scan.table) for scan in self.scans.values()]
        keys = list(zip(self.left_key, self.right_key, strict=True))
        age = None if self.reach.is_endless else micros(self.reach.before)
        return {"sides": sides, "key": keys, "within": age, "input's delay": self.leads_shape(named), "how": self.how}
