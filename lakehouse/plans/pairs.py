"""What the joins by key and time share: a left input whose rows each meet some of the others'."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lakehouse.column_names import BOOKKEEPING
from lakehouse.plans.roots import TimedRoot

LEFT, RIGHT = "left", "right"


@dataclass(frozen=True, eq=False, kw_only=True)
class Paired(TimedRoot):
    left_key: Sequence[str]
    right_key: Sequence[str]

    @property
    def keys(self) -> list[str]:
        """The names under which both sides carry the key."""
        return [f"_key_{index}" for index in range(len(self.left_key))]

    @property
    def has_key(self) -> str:
        """A null key matches nothing."""
        return " AND ".join(f"{key} IS NOT NULL" for key in self.keys)

    def joined_names(self, left: Sequence[str], right: Sequence[str]) -> Mapping[str, tuple[str, str]]:
        """Each column's side, and its name there. A shared key appears once. A clashing right name gets `_right`."""
        origins = {name: (LEFT, name) for name in users_columns(left)}
        taken = {name.lower() for name in origins}
        shared = {name for name, other in zip(self.right_key, self.left_key, strict=True) if name == other}
        for name in (name for name in users_columns(right) if name not in shared):
            alias = name
            while alias.lower() in taken:
                alias += "_right"
            taken.add(alias.lower())
            origins[alias] = RIGHT, name
        return origins


def users_columns(names: Sequence[str]) -> list[str]:
    """Leaves out those that a source adds."""
    return [name for name in names if name not in BOOKKEEPING]
