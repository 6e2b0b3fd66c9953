"""Refuses a SQLite catalog that was copied or moved, whose tables still name the original's files."""

import sqlite3
from pathlib import Path

from lakehouse.errors import LakehouseError


def require_at_origin(database: sqlite3.Connection, path: Path) -> None:
    """Raises if the catalog was copied or moved from the path that it recorded when it was first opened."""
    path = path.resolve()
    database.execute("CREATE TABLE IF NOT EXISTS lakehouse_origin (path TEXT NOT NULL)")
    noted = database.execute("SELECT path FROM lakehouse_origin").fetchone()
    if noted and Path(noted[0]).resolve() == path:
        return
    files = _metadata_files(database)
    origin = Path(noted[0]) if noted else _origin_by_copies(files, path)
    if origin and files:
        if origin.exists():
            raise LakehouseError(
                f"{path.parent} is a copy of {origin.parent}, and its tables still use the original's files. "
                f"Nothing was changed. Use the original, or start the copy afresh: delete its {path.name} and its "
                "warehouse folder. Two catalogs must never share a warehouse."
            )
        if any(file.is_relative_to(origin.parent) for file in files):
            raise LakehouseError(
                f"{path.parent} was moved from {origin.parent}, and its tables still name their files there. "
                "Nothing was changed. Move it back, or make the old path a symbolic link to the new one."
            )
    with database:
        database.execute("DELETE FROM lakehouse_origin")
        database.execute("INSERT INTO lakehouse_origin VALUES (?)", [str(path)])


def _metadata_files(database: sqlite3.Connection) -> list[Path]:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'iceberg_tables'").fetchone():
        return []
    locations = database.execute("SELECT metadata_location FROM iceberg_tables WHERE metadata_location IS NOT NULL")
    return [Path(location.removeprefix("file:").removeprefix("//")) for (location,) in locations]


def _origin_by_copies(files: list[Path], path: Path) -> Path | None:
    """Infers the original path of a catalog that recorded none, by finding copies of its metadata files beside it."""
    for file in files:
        for folder in file.parents[2:]:
            copy = path.parent / file.relative_to(folder)
            if copy.exists() and copy.resolve() != file.resolve():
                return folder / path.name
    return None
