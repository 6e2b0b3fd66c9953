"""A user's function without a contract. Spark's plan of it tells which inputs' changes can be followed, and how."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lakehouse.plans.nodes import Node, Scan


@dataclass(frozen=True)
class Proved:
    """What has been proved of a function. It is kept in the record, so that `explain` needs no Spark."""

    by_row: Sequence[str] = ()
    """The inputs of which each row gives its rows by itself."""

    key: str | None = None
    by_key: Sequence[str] = ()
    """The inputs whose rows bear only on the result's rows with their own value of the `key`."""

    obstacles: Mapping[str, str] | None = None
    """For each other input, the construct that is the cause."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Called(Node):
    code: Callable[..., Any]
    """It takes the frames of the scans, and the time."""

    scans: Mapping[str, Scan]
    proved: Proved
    has_time: bool

    @property
    def children(self) -> Sequence[Node]:
        return list(self.scans.values())

    @property
    def is_linear(self) -> bool:
        return set(self.proved.by_row) == self.inputs

    @property
    def key(self) -> Sequence[int]:
        index = self.columns.index(self.proved.key or "")
        return [] if index is None else [index]

    @property
    def reads_fixed_time(self) -> bool:
        return self.has_time

    @property
    def obstacles(self) -> Mapping[str, str]:
        return self.proved.obstacles or {}
