"""Each left row with the right rows of its key that are close to it in time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from lakehouse.column_names import BOOKKEEPING, SEQUENCE
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import NOTHING, Ranges
from lakehouse.planning.reach import Reach
from lakehouse.planning.times import EARLIEST, micros, shift
from lakehouse.plans.pairs import LEFT, RIGHT, Paired
from lakehouse.plans.roots import Naming


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalJoin(Paired):
    how: str
    match: str

    @property
    def reach(self) -> Reach:
        return self.scans[RIGHT].reach

    @property
    def waits(self) -> bool:
        return (self.how, self.match) != ("inner", "all")

    def watermark(self, watermarks: Watermarks) -> datetime:
        """Only a right row can change a left row's result, so only the right watermark decides."""
        return watermarks[self.scans[RIGHT].table.name] or EARLIEST

    def released(self, before: Watermarks, after: Watermarks) -> Ranges:
        was, now = self.watermark(before), self.watermark(after)
        if was == now or not self.waits:
            return NOTHING
        end = shift(now, self.reach.before if self.match == "first" else -self.reach.after)
        return Ranges.between(shift(was, -self.reach.after), end)

    @property
    def held_back(self) -> Sequence[str]:
        return [LEFT]

    @property
    def deciding(self) -> Sequence[str]:
        return [RIGHT]

    def sees(self, input_: str, column: str) -> bool:
        breaks_ties = (input_, column, self.match) == (RIGHT, SEQUENCE, "last")
        return column not in BOOKKEEPING or breaks_ties or column in (*self.left_key, *self.right_key)

    def origins(self, columns: Mapping[str, Sequence[str]]) -> Mapping[str, tuple[str, str]]:
        return self.joined_names(columns[LEFT], columns[RIGHT])

    def shape(self, named: Naming) -> dict[str, object]:
        sides = [named(scan.table) for scan in self.scans.values()]
        keys = sorted(zip(self.left_key, self.right_key, strict=True))
        window = {"before": micros(self.reach.before), "after": micros(self.reach.after)}
        return {"sides": sides, "key": keys, **window, "how": self.how, "match": self.match}
