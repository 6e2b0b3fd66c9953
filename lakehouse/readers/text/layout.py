"""Tells how a file is laid out, and gives the records of a text that Spark cannot read line by line."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import dropwhile, islice
from typing import Any, NamedTuple

from lakehouse.readers.text import arrow, csv_records, json_records
from lakehouse.readers.text.content import CHUNK, MAX_RECORD, UTF8, File, Refused, TooLong, lines, require_text
from lakehouse.readers.text.csv_records import Dialect
from lakehouse.readers.text.names import PACKED, format_of

_HEAD_LINES = 50


class Hints(NamedTuple):
    """What the source's declaration and its ledger say about a file."""

    format: str | None
    declared: Sequence[str]
    in_folders: Sequence[str]
    encoding: str | None
    dialect: Dialect
    has_header: bool
    may_span_lines: bool
    start: int = 0
    """How many of this file's first bytes have given their records already."""

    checksum: int = 0
    """That of those bytes."""


class Layout(NamedTuple):
    is_plain: bool = False
    """Whether Spark can read it by itself: UTF-8, one record a line, and no line too long."""

    is_document: bool = False
    separator: str = ""
    header: str = ""
    skipped: Sequence[int] = ()
    refusal: str = ""
    columns: Any = None
    """The column types, if this is a Parquet file."""

    encoding: str = UTF8
    checksum: int | None = None


@contextmanager
def refusing() -> Iterator[None]:
    """Whatever a file makes our code or a library raise is that file's fault, unless the storage has failed."""
    try:
        yield
    except PermissionError as error:
        raise Refused("permission to read the file is denied") from error
    except (Refused, OSError):
        raise
    except Exception as error:
        raise Refused(f"the file cannot be read: {type(error).__name__}: {str(error)[:200]}") from error


def glance(file: File, hints: Hints) -> Layout | None:
    """Finds the layout cheaply. Returns None if an executor must read the large or compressed file through."""
    if file.size <= CHUNK and sum(map(len, islice(file.chunks(), 2))) <= CHUNK:
        return examine(file, hints)
    if hints.format != "json" or file.packing or PACKED.search(file.path) or file.encoding(hints.encoding) != UTF8:
        return None
    require_text(start := file.peek(0, CHUNK))
    # A line over the limit would cover one of these places.
    places = range(0, file.size - CHUNK, MAX_RECORD // 2)
    has_breaks = all(any(b"\n" in file.peek(offset, length) for length in (2**13, CHUNK)) for offset in places)
    is_plain = has_breaks and not json_records.is_document(start.decode("utf-8-sig", "replace").replace("\r", ""))
    return Layout(is_plain, checksum=file.checksum(hints.start, hints.checksum)) if is_plain else None


def examine(file: File, hints: Hints) -> Layout:
    """Reads the whole file to find its layout, and any fault that would stop `records` halfway."""
    if hints.format == "parquet":
        deque(arrow.batches(file), maxlen=0)
        return Layout()
    with file.open() as stream:
        require_text(stream.read(512))
        if not (format_ := hints.format or format_of(getattr(stream.raw, "name", ""))):  # of the file in a zip
            raise Refused("the file's ending tells no format; pass format=, or leave it out with glob=")
    return _of_text(file, hints, is_csv=format_ == "csv")._replace(checksum=file.checksum(hints.start, hints.checksum))


def records(file: File, layout: Layout, hints: Hints) -> Iterator[str]:
    """The records that the file's bytes before `hints.start` have not given."""
    if not hints.start:
        return _records(file, layout, hints)
    if layout.is_plain and not file.packing and b"\n" in file.peek(hints.start - 1, 2):
        return _records(file, layout._replace(skipped=()), hints, hints.start)
    earlier = _until_refused(_records(file.up_to(hints.start), layout, hints))
    return dropwhile(lambda record: record == next(earlier, None), _records(file, layout, hints))


def _records(file: File, layout: Layout, hints: Hints, start: int = 0) -> Iterator[str]:
    # A writer that appends may write the header again. In a single column, that text may be a value too.
    header = layout.header if layout.separator and layout.separator in layout.header else None
    with file.text(layout.encoding, start) as text:
        found = json_records.values(text) if layout.is_document else lines(text)
        if layout.separator and hints.may_span_lines:
            found = csv_records.records(found, hints.dialect.fitted_to(layout.separator, layout.header))
        filled = (record for record in found if isinstance(record, TooLong) or record.strip())
        yield from (record for index, record in enumerate(filled) if index not in layout.skipped and record != header)


def _until_refused(found: Iterator[str]) -> Iterator[str]:
    with suppress(Refused):
        yield from found


def _of_text(file: File, hints: Hints, is_csv: bool) -> Layout:
    is_plain = _has_plain_lines(file, hints.dialect.quote if is_csv and hints.may_span_lines else "")
    # Spark tells the compression by the name.
    is_plain &= file.packing == "gz" if file.path.endswith(".gz") else not (file.packing or PACKED.search(file.path))
    is_plain &= (encoding := file.encoding(hints.encoding)) == UTF8
    with file.text(encoding) as text:
        head = [line[:CHUNK] for line in islice(filter(str.strip, lines(text)), _HEAD_LINES)]
    if not (is_csv and head):
        is_document = bool(json_records.is_document("\n".join(head[:2]) + "\n"))
        layout = Layout(is_plain and not is_document, is_document)
    elif not hints.has_header:
        separator, header = csv_records.without_header(head, hints.declared, hints.in_folders, hints.dialect)
        layout = Layout(is_plain, False, separator, header)
    elif not any(re.search(r"[^\s,;|]", line) for line in head):  # nothing but empty rows
        layout = Layout(is_plain, separator=hints.dialect.separator or head[0].strip()[0])
    else:
        separator, header, skipped = csv_records.find_header(head, hints.declared, hints.dialect)
        # Spark knows the header by its text, which in a single column may be a value too.
        layout = Layout(is_plain and skipped == (0,) and separator in header, False, separator, header, skipped)
    layout = layout._replace(encoding=encoding)
    if layout.is_document or encoding != UTF8:
        deque(_records(file, layout, hints), maxlen=0)
    return layout


def _has_plain_lines(file: File, quote: str) -> bool:
    """Whether no line is too long or has an odd number of quotes. It always reads the file to the end."""
    mark = quote.encode()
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
