"""Matches the names in a file with the declared ones."""

import re
from collections.abc import Sequence

# A leading mark tells `_id` from `id`. Python and Spark read this pattern alike.
PUNCTUATION = r"^\s+|(?<=\S)[\s_.-]+"


def loose(name: str) -> str:
    """A column's name without its case, spaces, dots, dashes and underscores."""
    return re.sub(PUNCTUATION, "", name.lower())


def match_columns(found: Sequence[str], declared: Sequence[str]) -> dict[str, int]:
    """For each declared column that a file has, its position there. An exact name comes first."""
    exact = {name: found.index(name) for name in declared if name in found}
    others = {loose(name): index for index, name in reversed(list(enumerate(found))) if name not in exact}
    return {name: others[loose(name)] for name in declared if loose(name) in others} | exact
