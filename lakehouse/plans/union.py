"""The rows of several tables in one, with their columns matched by name."""

from dataclasses import dataclass

from lakehouse.plans.roots import TimedRoot


@dataclass(frozen=True, eq=False, kw_only=True)
class UnionByName(TimedRoot):
    pass
