"""What keeps a contract from being proved."""

from typing import NamedTuple


class Finding(NamedTuple):
    construct: str
    why: str
    advice: str


NOT_DETERMINISTIC = Finding(
    "a function that is declared non-deterministic",
    "may give another value each time, so a rebuild would give other rows",
    "Derive the value from the row.",
)


class Breach(Exception):
    """Ends a proof."""

    def __init__(self, construct: str, why: str, advice: str) -> None:
        self.finding = Finding(construct, why, advice)
