"""A file's bytes: decompressed, within limits, and in a known encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pyarrow import fs

MAX_RECORD = 16 * 2**20
UTF8 = "utf-8"
CHUNK = 2**20

_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"BZh91AY": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"PAR1\x15": "Parquet",
    _GZIP: "compressed twice",
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: UTF8,
}

# Over text in which each byte that is not UTF-8 stands as a surrogate.
_STRAY = re.compile("[\udc80-\udcff]")
# A character that only UTF-8 would give, a byte that Windows-1252 lacks, or whole words of another alphabet.
_NOT_WESTERN = re.compile("[\x80-\xff\u2000-\u20ff\udc81\udc8d\udc8f\udc90\udc9d]|[\udc80-\udcff]{4}")


class Refused(Exception):
    """No row of this file can be read. The message is the reason that the quarantine shows."""


@dataclass(frozen=True)
class File:
    system: fs.FileSystem
    path: str
    size: int

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        """Decompressed, whatever the name says."""
        with io.BufferedReader(self.system.open_input_stream(self.path, compression=None)) as stream:
            try:
                yield gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP) else stream
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise Refused("the gzip file is cut off or damaged") from error

    @contextmanager
    def text(self, encoding: str) -> Iterator[io.TextIOWrapper]:
        """With every line break as "\\n". In UTF-8 a bad byte spoils only its line, so it is kept."""
        with self.open() as stream:
            if encoding == UTF8:
                yield io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")  # type: ignore[arg-type]
                return
            try:
                yield io.TextIOWrapper(stream, encoding)  # type: ignore[arg-type]
            except UnicodeError as error:
                raise Refused(f"the file is not whole {encoding} text; pass the option encoding") from error

    def chunks(self) -> Iterator[bytes]:
        expanded = 0
        with self.open() as stream:
            while chunk := stream.read(CHUNK):
                require_modest_expansion(self.size, expanded := expanded + len(chunk))
                yield chunk

    def peek(self, offset: int, length: int) -> bytes:
        """As stored."""
        with self.system.open_input_file(self.path) as stream:
            return bytes(stream.read_at(length, offset))

    @property
    def is_gzip(self) -> bool:
        return self.peek(0, 2) == _GZIP


def require_modest_expansion(stored: int, expanded: int) -> None:
    if expanded > max(2**30, 200 * stored):
        raise Refused("the file expands to more than 1 GiB and 200 times its size")


def require_text(start: bytes) -> None:
    for mark, what in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise Refused(f"the file is {what}; land it as plain or gzipped text")


def marked_encoding(start: bytes) -> str | None:
    """By a byte-order mark, or by the zeros that UTF-16 gives to the first characters."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    zeros = [byte == 0 for byte in start[:4]]
    return "utf-16-le" if zeros == [False, True] * 2 else "utf-16-be" if zeros == [True, False] * 2 else None


def unmarked_encoding(chunks: Iterable[bytes]) -> str:
    """Windows-1252 only if what is not ASCII speaks for it. Under UTF-8, a line that is not gets quarantined."""
    decoder, strays, others = codecs.getincrementaldecoder(UTF8)("surrogateescape"), 0, 0
    for chunk in chunks:
        if not (text := decoder.decode(chunk)).isascii():
            if _NOT_WESTERN.search(text):
                return UTF8
            strays += (found := len(_STRAY.findall(text)))
            others += len(text) - len(text.encode("ascii", "ignore")) - found
    # Now and then two of its bytes happen to be UTF-8.
    return "windows-1252" if strays + len(decoder.decode(b"", final=True)) > others else UTF8


def has_strays(text: str) -> bool:
    return bool(_STRAY.search(text))


class TooLong(str):
    """The start of a line that is longer than `MAX_RECORD`."""


def lines(text: io.TextIOWrapper) -> Iterator[str]:
    """Without their breaks. However long one is, it is never held whole."""
    while line := text.readline(MAX_RECORD + 1):
        if line.endswith("\n") or len(line) <= MAX_RECORD:
            yield line.removesuffix("\n")
            continue
        yield TooLong(line[: 2**16])
        while line and not line.endswith("\n"):
            line = text.readline(CHUNK)
