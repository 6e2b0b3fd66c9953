"""Finds quarantined records in their landed file. Spark's readers do not count lines, so this is done when asked."""

from collections import defaultdict
from collections.abc import Collection

from lakehouse.readers.text.content import File, lines
from lakehouse.readers.text.layout import refusing

_MAX_CHARACTERS, _MAX_COPIES = 2**27, 10
START = 1000
"""A record is told by so many characters of its first line."""


def start_of(record: str) -> str:
    return record[:START].partition("\n")[0].strip()


def line_numbers(file: File, encoding: str | None, starts: Collection[str]) -> dict[str, list[int]]:
    """The first few lines, counted from 1, that have each of these starts. The end of a huge file is not searched."""
    found, size = defaultdict[str, list[int]](list), 0
    with refusing(), file.text(file.encoding(encoding)) as text:
        for number, line in enumerate(lines(text), 1):
            if (start := start_of(line)) in starts and len(found[start]) < _MAX_COPIES:
                found[start].append(number)
            if (size := size + len(line)) > _MAX_CHARACTERS:
                break
    return dict(found)
