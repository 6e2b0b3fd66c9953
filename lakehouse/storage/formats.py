"""The versions of what is stored, and the one place for migrations."""

from collections.abc import Callable
from typing import Any

from lakehouse.errors import LakehouseError
from lakehouse.planning.times import EARLIEST, LATEST

Stored = dict[str, Any]

TABLE_FORMAT = 1
ICEBERG_FORMAT = 2

SUCCESSOR, SUCCESSOR_PROPERTY = "successor", "lakehouse.successor-of"
"""The ending of the name of a table that is built beside another, and the property that marks it."""

RETIRED_SIDES = ("left_rows", "left_keys", "right_rows", "right_keys")
"""In records of format 2, these side tables are the indexes of a join. Upkeep drops them."""


def _to_format_2(record: Stored) -> Stored:
    """Format 2 renames one field, and states what a commit replaces in the quarantine, which format 1 implied."""
    record = {"partitions" if name == "heard" else name: value for name, value in record.items()}
    replaced = {
        "rebuild": record.get("changed", []),
        "retain": [[EARLIEST, record.get("expired", LATEST)]],
        "retry": [[EARLIEST, LATEST]],
    }.get(record.get("operation", ""))
    if replaced is not None and record.get("sides", {}).get("quarantine") == record["batch"]:
        record["replaced_in"] = {"quarantine": replaced}
    return record


def _to_format_3(record: Stored) -> Stored:
    """Format 3 adds fields, which a release that does not know them would drop, and names no index of a join."""
    for name in record.keys() & {"sides", "replaced_in"}:
        record[name] = {side: value for side, value in record[name].items() if side not in RETIRED_SIDES}
    return record


# The first entry turns a progress record of format 1 into one of format 2, and so on. Adding one raises the format.
# Old snapshots keep their records, so a migration runs at each read and is never removed.
RECORD_MIGRATIONS: list[Callable[[Stored], Stored]] = [_to_format_2, _to_format_3]


def record_format() -> int:
    return len(RECORD_MIGRATIONS) + 1


def migrated(record: Stored, table: str) -> Stored:
    """Converts a stored progress record of any released format to the current format."""
    require_known_format(format_ := record.pop("format"), record_format(), table)
    for migrate in RECORD_MIGRATIONS[format_ - 1 :]:
        record = migrate(record)
    return record


def require_known_format(format_: int, newest: int, table: str) -> None:
    if format_ > newest:
        raise LakehouseError(
            f"{table} was written by a newer lakehouse (format {format_}; this one reads up to {newest}). "
            "Nothing was changed. Upgrade lakehouse."
        )
