"""The entries of a ledger."""

from collections.abc import Sequence
from typing import NamedTuple


class LedgerEntry(NamedTuple):
    name: str
    size: int
    modified_ns: int
    ordinal: int
    block: int
    refused_under: str | None = None
    read_size: int | None = None
    checksum: int | None = None
    """The CRC-32 of the bytes that are `taken`, if it is known."""

    @property
    def taken(self) -> int:
        """How many of the file's first bytes have given their records, under this entry and earlier ones."""
        if self.read_size is not None:
            return self.read_size
        return self.size if self.refused_under is None else 0


class Entered(NamedTuple):
    """What a batch adds to a ledger."""

    after: str
    """The batch before it in the ledger."""

    entries: Sequence[LedgerEntry]
