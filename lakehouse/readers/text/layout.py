"""Tells how a file is laid out, and gives the records of a text that Spark cannot read line by line."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from lakehouse.readers.text import arrow, csv_records, json_records
from lakehouse.readers.text.content import CHUNK, MAX_RECORD, UTF8, File, Refused, TooLong, lines, require_text
from lakehouse.readers.text.csv_records import Dialect
from lakehouse.readers.text.names import PACKED, format_of

_HEAD_LINES = 50


class Hints(NamedTuple):
    """What the source's declaration says about its files."""

    format: str | None
    declared: Sequence[str]
    in_folders: Sequence[str]
    encoding: str
    dialect: Dialect
    has_header: bool
    may_span_lines: bool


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

    sample: bytes = b""
    """The bytes that tell the most about its encoding."""


def glance(file: File, hints: Hints) -> Layout | None:
    """Finds the layout cheaply. Returns None if an executor must read the large or compressed file through."""
    if file.size <= CHUNK and sum(map(len, islice(file.chunks(), 2))) <= CHUNK:
        return examine(file, hints)
    if hints.format != "json" or hints.encoding != UTF8 or file.packing or PACKED.search(file.path):
        return None
    require_text(start := file.peek(0, CHUNK))
    # A line over the limit would cover one of these places.
    places = range(0, file.size - CHUNK, MAX_RECORD // 2)
    has_breaks = all(any(b"\n" in file.peek(offset, length) for length in (2**13, CHUNK)) for offset in places)
    is_plain = has_breaks and not json_records.is_document(start.decode("utf-8-sig", "replace").replace("\r", ""))
    return Layout(is_plain, sample=_sample([start[: start.rfind(b"\n")]])) if is_plain else None


def examine(file: File, hints: Hints) -> Layout:
    """Reads the whole file to find its layout, and any fault that would stop `records` halfway."""
    if hints.format == "parquet":
        deque(arrow.batches(file), maxlen=0)
        return Layout()
    with file.open() as stream:
        require_text(stream.read(512))
        if not (format_ := hints.format or format_of(getattr(stream.raw, "name", ""))):  # of the file in a zip
            raise Refused("the file's ending tells no format; pass format=, or leave it out with glob=")
    sample = _sample(file.chunks())
    try:
        return _of_text(file, hints, is_csv=format_ == "csv")._replace(sample=sample)
    except Refused as reason:  # it may read well in the encoding that the sample tells
        return Layout(refusal=str(reason), sample=sample)


def records(file: File, layout: Layout, hints: Hints) -> Iterator[str]:
    with file.text(hints.encoding) as text:
        found = json_records.values(text) if layout.is_document else lines(text)
        if layout.separator and hints.may_span_lines:
            found = csv_records.records(found, hints.dialect.fitted_to(layout.separator, layout.header))
        filled = (record for record in found if isinstance(record, TooLong) or record.strip())
        yield from (record for index, record in enumerate(filled) if index not in layout.skipped)


def _of_text(file: File, hints: Hints, is_csv: bool) -> Layout:
    is_plain = _has_plain_lines(file, hints.dialect.quote if is_csv and hints.may_span_lines else "")
    # Spark tells the compression by the name.
    is_plain &= file.packing == "gz" if file.path.endswith(".gz") else not (file.packing or PACKED.search(file.path))
    is_plain &= hints.encoding == UTF8
    with file.text(hints.encoding) as text:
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
    if layout.is_document or hints.encoding != UTF8:
        deque(records(file, layout, hints), maxlen=0)
    return layout


def _sample(chunks: Iterable[bytes]) -> bytes:
    """Picks bytes that tell the encoding: a byte-order mark, or else the commonest non-ASCII run, not a stray one."""
    for index, (chunk, following) in enumerate(pairwise(chain(chunks, [b""]))):
        if index == 0 and (start := re.match(rb"(?s)(\xef\xbb|\xff\xfe|\xfe\xff)..|.{0,3}\0.{0,200}", chunk)):
            return chunk[: start.end() // 4 * 4]
        if not chunk.isascii():  # the chunk's end may have cut a character
            runs = Counter(re.findall(rb"[\x80-\xff]+", chunk + re.findall(rb"^[\x80-\xff]*", following)[0]))
            return b"a %b z" % max(runs, key=lambda run: runs[run] * len(run))
    return b""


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
