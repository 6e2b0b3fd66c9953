"""Tells how a text file is laid out, and gives the records of one that Spark cannot read line by line."""

import codecs
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from lakehouse.readers.text import csv_records, json_records
from lakehouse.readers.text.content import (
    CHUNK,
    MAX_RECORD,
    UTF8,
    File,
    TooLong,
    lines,
    marked_encoding,
    require_text,
    unmarked_encoding,
)
from lakehouse.readers.text.csv_records import Dialect

_HEAD_LINES, _HEAD_LINE_LENGTH = 50, 2**18


class Hints(NamedTuple):
    """What the declaration says."""

    is_csv: bool
    declared: Sequence[str]
    encoding: str | None
    separator: str | None
    quote: str
    escape: str
    has_header: bool
    may_span_lines: bool


class Layout(NamedTuple):
    is_plain: bool
    """Whether Spark can read it by itself: UTF-8, one record a line, and no line too long."""

    encoding: str = UTF8
    is_document: bool = False
    separator: str = ""
    header: str = ""
    skipped: Sequence[int] = ()


def glance(file: File, hints: Hints) -> Layout | None:
    """None if it takes reading a large file through, which is for an executor."""
    with file.open() as stream:
        start = stream.read(CHUNK + 1)
    if len(start) <= CHUNK:
        return examine(file, hints)
    require_text(start)
    if hints.is_csv or file.is_gzip or file.path.endswith(".gz"):
        return None
    encoding = _stated_encoding(start, hints) or unmarked_encoding([start[: start.rfind(b"\n") + 1]])
    if encoding != UTF8 or json_records.is_document(start.decode("utf-8-sig", "replace").replace("\r", "")):
        return None
    # A line over the limit would cover one of these places.
    places = range(0, file.size - CHUNK, MAX_RECORD // 2)
    has_breaks = all(any(b"\n" in file.peek(offset, length) for length in (2**13, CHUNK)) for offset in places)
    return Layout(is_plain=True) if has_breaks else None


def examine(file: File, hints: Hints) -> Layout:
    """Reads it through. Raises `Refused` now for whatever would stop `records` halfway."""
    with file.open() as stream:
        require_text(start := stream.read(8))
    encoding = _stated_encoding(start, hints)
    has_plain_lines = _has_plain_lines(file, hints.quote if hints.is_csv and hints.may_span_lines else None)
    encoding = encoding or unmarked_encoding(file.chunks())
    # Spark goes by the name.
    is_plain = has_plain_lines and encoding == UTF8 and file.is_gzip == file.path.endswith(".gz")
    with file.text(encoding) as text:
        head = [line[:_HEAD_LINE_LENGTH] for line in islice(filter(str.strip, lines(text)), _HEAD_LINES)]
    if hints.is_csv and head:
        layout = _of_csv(head, hints, Layout(is_plain, encoding))
    else:
        is_document = json_records.is_document("\n".join(head[:2]) + "\n")
        layout = Layout(is_plain and not is_document, encoding, is_document)
    if layout.is_document or encoding != UTF8:
        deque(records(file, layout, hints), maxlen=0)
    return layout


def records(file: File, layout: Layout, hints: Hints) -> Iterator[str]:
    with file.text(layout.encoding) as text:
        if layout.is_document:
            yield from json_records.values(text)
            return
        found: Iterator[str] = lines(text)
        if layout.separator and hints.may_span_lines:
            dialect = Dialect(layout.separator, hints.quote, hints.escape).fitted_to(layout.header)
            found = csv_records.records(found, dialect)
        filled = (record for record in found if isinstance(record, TooLong) or record.strip())
        yield from (record for index, record in enumerate(filled) if index not in layout.skipped)


def _of_csv(head: Sequence[str], hints: Hints, layout: Layout) -> Layout:
    marks = (hints.separator, hints.quote, hints.escape)
    if not hints.has_header:
        header = csv_records.without_header(head, len(hints.declared), *marks)
        return layout._replace(separator=header.dialect.separator)
    if not any(re.search(r"[^\s,;|]", line) for line in head):
        return layout._replace(separator=hints.separator or head[0].strip()[0])  # nothing but empty rows
    dialect, text, skipped = csv_records.find_header(head, hints.declared, *marks)
    # Spark knows the header by its text, which in a single column may be a value too.
    is_plain = layout.is_plain and skipped == (0,) and dialect.separator in text
    return layout._replace(is_plain=is_plain, separator=dialect.separator, header=text, skipped=skipped)


def _stated_encoding(start: bytes, hints: Hints) -> str | None:
    return marked_encoding(start) or (hints.encoding and codecs.lookup(hints.encoding).name.removesuffix("-sig"))


def _has_plain_lines(file: File, quote: str | None) -> bool:
    """Whether none is too long, and none has an odd number of quotes. It always reads to the end."""
    mark = quote.encode() if quote else b""
    others = bytes(set(range(256)) - set(mark + b"\r\n"))
    is_plain, length, unpaired = True, 0, b""
    for chunk in file.chunks():
        last_break = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
        length = length + len(chunk) if last_break < 0 else len(chunk) - last_break
        is_plain = is_plain and length < MAX_RECORD - CHUNK
        if is_plain and mark and (unpaired or mark in chunk):
            marks = (unpaired + chunk.translate(None, others)).replace(mark * 2, b"")
            is_plain, unpaired = mark not in marks.removesuffix(mark), mark * marks.endswith(mark)
    return is_plain
