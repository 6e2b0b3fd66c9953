"""A file's bytes, decompressed and within limits, and its lines."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any

import filetype
import pyarrow as pa
from pyarrow.fs import FileSystem

MAX_RECORD = 16 * 2**20
MAX_FIELDS = 20_000  # at a few more, Spark's CSV parser fails the whole task
CHUNK = 2**20
UTF8 = "utf-8"


class Refused(Exception):
    """No row of this file can be read. The message is the reason that the quarantine shows."""


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise Refused(f"the file is a zip archive or an Excel workbook with {len(names)} files in it; land each alone")
    return archive.open(names[0])


OPENERS: dict[str, Callable[[Any], Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open, "zip": _only_member}
OPENERS |= {"zst": partial(pa.input_stream, compression="zstd"), "lz4": partial(pa.input_stream, compression="lz4")}
# What these libraries raise for bad bytes. A failure of the storage is told apart by `_Stored`.
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class _Stored(io.RawIOBase):
    """Notes a failure of the disk or the network, which a library above would report as a damaged file.

    It ends after `size` bytes, whatever has been appended since.
    """

    def __init__(self, stream: pa.NativeFile, size: int) -> None:
        self.failure: OSError | None = None
        self._stream, self._size = stream, size
        vars(self).update(seek=stream.seek, tell=stream.tell, seekable=stream.seekable, readable=stream.readable)

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._stream.readinto(memoryview(buffer)[: max(0, self._size - self.tell())]))
        except OSError as error:
            self.failure = error
            raise


@dataclass(frozen=True)
class File:
    system: FileSystem
    path: str
    size: int

    def up_to(self, size: int) -> "File":
        return replace(self, size=size)

    def checksum(self, start: int = 0, so_far: int = 0) -> int:
        """The CRC-32 of the stored bytes. `so_far` is that of the bytes before `start`."""
        with self.stored("the file cannot be read") as stream:
            stream.seek(start)
            while chunk := stream.read(CHUNK):
                so_far = zlib.crc32(chunk, so_far)
        return so_far

    def encoding(self, given: str | None) -> str:
        """What a byte-order mark says, or else the `given` one, or else the form of Unicode that the text is in."""
        with self.open() as stream:
            found = json.detect_encoding(stream.read(4))
        is_marked = found in ("utf-8-sig", "utf-16", "utf-32")
        return codecs.lookup(found if is_marked else given or found).name.removesuffix("-sig")

    @contextmanager
    def stored(self, if_damaged: str) -> Iterator[io.BufferedReader]:
        with self.system.open_input_file(self.path) as stream:
            source = _Stored(stream, self.size)
            try:
                yield io.BufferedReader(source, CHUNK)
            except _DAMAGE as error:
                if source.failure:
                    raise OSError(f"{self.path} could not be read: {source.failure}") from error
                raise Refused(if_damaged) from error

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Opens the file, decompressing it if its first bytes call for that, whatever its name says."""
        with self.stored("the compressed file is cut off or damaged") as stream:
            opener = OPENERS.get(filetype.guess_extension(stream.peek(16)[:16]))
            yield io.BufferedReader(opener(stream)) if opener else stream

    @contextmanager
    def text(self, encoding: str, start: int = 0) -> Iterator[io.TextIOWrapper]:
        """Opens the file as text with "\\n" line breaks. A bad byte in UTF-8 is kept, as it harms only its line."""
        with self.open() as stream:
            if start:
                stream.seek(start)
            try:
                yield io.TextIOWrapper(stream, *(("utf-8-sig", "surrogateescape") if encoding == UTF8 else (encoding,)))
            except UnicodeError as error:
                raise Refused(f"the file is not whole {encoding} text; pass the option encoding") from error

    def chunks(self) -> Iterator[bytes]:
        expanded = 0
        with self.open() as stream:
            while chunk := stream.read(CHUNK):
                require_modest_expansion(self.size, expanded := expanded + len(chunk))
                yield chunk

    def peek(self, offset: int, length: int) -> bytes:
        """Reads bytes as they are stored, without decompressing."""
        with self.system.open_input_file(self.path) as stream:
            return bytes(stream.read_at(length, offset))

    @property
    def packing(self) -> str:
        """The usual extension of the file's compression, or "" if it is not compressed."""
        return kind if (kind := filetype.guess_extension(self.peek(0, 16))) in OPENERS else ""


def require_modest_expansion(stored: int, expanded: int) -> None:
    if expanded > max(2**30, 200 * stored):
        raise Refused("the file expands to more than 1 GiB and 200 times its size")


def require_text(start: bytes) -> None:
    kind = "parquet" if start.startswith(b"PAR1\x15") else filetype.guess_extension(start)
    # Text has no zero byte, though it may look like one of these: "mustard" can pass for tar.
    if b"\0" in start and kind in (*OPENERS, "parquet", "tar", "7z", "rar", "xls", "xlsx"):
        raise Refused(f"the file holds {kind} data, and not text; land it as text, plain or compressed once")


class TooLong(str):
    """The start of a line that is longer than `MAX_RECORD`."""


def lines(text: io.TextIOWrapper) -> Iterator[str]:
    """Yields lines without their breaks. An overlong line is cut short, so it is never held whole in memory."""
    while line := text.readline(MAX_RECORD + 1):
        if line.endswith("\n") or len(line) <= MAX_RECORD:
            yield line.removesuffix("\n")
            continue
        yield TooLong(line[: 2**16])
        while line and not line.endswith("\n"):
            line = text.readline(CHUNK)
