"""Says where in their files some quarantined records stand."""

import logging
from collections.abc import Collection, Mapping, Sequence
from threading import Lock

from cachetools import LRUCache, cached

from lakehouse.declaring.sources.ingested import Ingested
from lakehouse.declaring.table import Table
from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.readers.files.folder import Folder
from lakehouse.readers.files.line_numbers import line_numbers, start_of
from lakehouse.readers.files.reader import Files
from lakehouse.readers.text.content import File
from lakehouse.readers.text.names import format_of


def lines_of(context: Context, table: Table, records: Sequence[tuple[str, str]]) -> list[Sequence[int]]:
    """For each origin and record, the lines that have it. There are none if it is no line of a file that is there."""
    found: dict[str, Mapping[str, Sequence[int]]] = {}
    if records and isinstance(table, Ingested) and isinstance(reader := table.reader, Files):
        with logged(f"Looking into the files of {table.name}", logging.INFO):
            folder = Folder(reader.path, context.store.properties)
            names = {origin for origin, record in records if record and format_of(origin, reader.format) != "parquet"}
            for landed in folder.describe(names, afresh=True):
                starts = frozenset(start_of(record) for origin, record in records if origin == landed.name)
                found[landed.name] = _search(folder.file(landed), landed.modified_ns, reader.options.encoding, starts)
    return [found.get(origin, {}).get(start_of(record), ()) if record else () for origin, record in records]


# A page is described again with each batch.
@cached(LRUCache(256), key=lambda file, *others: (file.path, *others), lock=Lock())
def _search(file: File, _modified: int, encoding: str | None, starts: Collection[str]) -> Mapping[str, Sequence[int]]:
    with logged(f"Reading {file.path}", logging.INFO):
        return line_numbers(file, encoding, starts)
    return {}
