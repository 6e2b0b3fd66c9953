"""Detects a text file that may stop in the middle of a record, as one does while it is being copied.

Other formats need no such guess: they are refused until they are whole.
"""

import json
from datetime import timedelta

from lakehouse.readers.text.content import File

# How long such a file must stay unchanged: `PATIENCE` if it looks cut off, `DOUBT` if it only lacks a last line break.
PATIENCE = timedelta(minutes=1)
DOUBT = timedelta(seconds=10)

_TAIL = 2**16


def time_to_wait(file: File, *, is_csv: bool) -> timedelta:
    if not file.size or file.packing:
        return timedelta(0)
    tail = file.peek(max(0, file.size - _TAIL), _TAIL)
    if tail.endswith(b"\0" * 4):  # some copy tools allocate the whole file first
        return PATIENCE
    tail = tail.replace(b"\0", b"")  # UTF-16
    if tail.endswith((b"\n", b"\r")):
        return timedelta(0)
    *_, previous, last = [b"", b"", *tail.splitlines()]
    if is_csv:
        separator = max((b",", b";", b"\t", b"|"), key=previous.count)
        is_cut = last.count(separator) < previous.count(separator) or last.count(b'"') % 2
        return PATIENCE if is_cut else DOUBT
    return timedelta(0) if _ends_json(last.strip()) else PATIENCE


def _ends_json(line: bytes) -> bool:
    if line.startswith(b"{") and not line.endswith(b"}]"):
        try:
            json.loads(line.decode("latin-1"))
        except (ValueError, RecursionError):
            return False
    return line.endswith((b"}", b"]"))
