"""`lh.Files`: a folder in which files land. It is only ever read."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.errors import DeclarationError
from lakehouse.home import landing
from lakehouse.planning.arrivals import Landed
from lakehouse.readers import delimited, json_lines, parquet
from lakehouse.readers.formats import Inspect, Layout, Request
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.values import Refused, typed_rows
from lakehouse.spark.columns import SEQUENCE, SOURCE_FILE, union

_FORMATS: dict[str, Inspect] = {
    "json": json_lines.inspect,
    "jsonl": json_lines.inspect,
    "ndjson": json_lines.inspect,
    "csv": delimited.inspect,
    "tsv": delimited.inspect,
    "parquet": parquet.inspect,
}

# By convention these are not data, or not yet.
_NOT_DATA = re.compile(r"(^|/)([._]|~\$)|\.(tmp|temp|part|partial|crdownload|inprogress|_COPYING_)$")

# `_sequence` numbers the mebibytes of all files ever read, and below that the rows of one task.
_BLOCK_BITS = 20
_ROW_BITS = 30


class Files:
    """Files that land in a folder or below it, as JSON Lines, CSV or Parquet.

    Args:
        path: A folder under `landing/` in `LAKEHOUSE_HOME`, an absolute path, or a URI.
        format: "json", "csv" or "parquet". By default each file's ending tells.
        glob: Read only the files whose name, or path within the folder, matches.
        options: timeZone, timestampFormat, dateFormat, nullValue; for CSV also sep, quote, escape,
            encoding, header and multiLine.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        glob: str | None = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        self.path = os.fspath(path)
        self.format = format.lower() if format else None
        self.glob = glob
        self.options = ReadOptions.parse(options or {})
        if self.format and self.format not in _FORMATS:
            raise DeclarationError(f'lh.Files({self.path!r}) has format={format!r}. Give "json", "csv" or "parquet".')

    def __repr__(self) -> str:
        return f"Files({self.path!r})"

    def list(self) -> Sequence[Landed]:
        folder = self._folder()
        if folder.only:
            found = [folder.system.get_file_info(f"{folder.root}/{folder.only}")]
        else:
            found = folder.system.get_file_info(fs.FileSelector(folder.root, allow_not_found=True, recursive=True))
        files = (Landed(f.mtime_ns or 0, f.path[len(folder.root) + 1 :], f.size) for f in found if f.is_file)
        return [file for file in files if self._wanted(file.name)]

    def unchanged(self, files: Sequence[Landed]) -> bool:
        folder = self._folder()
        now = folder.system.get_file_info([f"{folder.root}/{file.name}" for file in files])
        return [(f.mtime_ns or 0, f.size) for f in now] == [(f.modified_ns, f.size) for f in files]

    def read(
        self, spark: SparkSession, files: Sequence[Landed], schema: StructType
    ) -> tuple[DataFrame, dict[str, str]]:
        """The rows, as `typed_rows` gives them, and the reason for each file that cannot be read at all."""
        folder = self._folder()
        request = Request(schema, self.options, lambda: _reader(spark, files))
        groups: dict[Layout, list[str]] = defaultdict(list)
        refused, frames = {}, []
        for file in files:
            try:
                if file.size:
                    groups[self._inspect(_File(folder.system, f"{folder.root}/{file.name}"), request)].append(file.name)
            except Refused as reason:
                refused[file.name] = str(reason)
        for layout, names in groups.items():
            try:
                frames.append(layout.read([folder.for_spark(name) for name in names], request))
            except Refused as reason:
                refused.update(dict.fromkeys(names, str(reason)))
        if not frames:
            nothing = F.lit(None).cast("string")
            empty = spark.range(0).limit(0)
            frames = [
                typed_rows(empty, schema, self.options, texts={}, rescued=nothing, broken=nothing, record=nothing)
            ]
        return union(frames), refused

    def stamp(self, rows: DataFrame, files: Sequence[Landed], first_block: int) -> DataFrame:
        """Adds each row's file and its place in the order of ingestion.

        They come from the task that reads the row, not from a column, so they survive a `select` in `parse`.
        """
        blocks, block = {}, first_block
        for file in files:
            blocks[file.name] = block
            block += blocks_of([file])
        path = F.url_decode(F.replace(F.input_file_name(), F.lit("+"), F.lit("%2B")))
        root = self._folder().root.lstrip("/")
        name = F.nullif(F.substring(F.regexp_replace(path, r"^\w+:/*", ""), len(root) + 2, 2**20), F.lit(""))
        rows = rows.withColumn(SOURCE_FILE, name)

        starts = F.from_json(F.lit(json.dumps(blocks)), "map<string,bigint>")
        start = F.coalesce(F.try_element_at(starts, F.col(SOURCE_FILE)), F.lit(first_block).cast("bigint"))
        offset = F.shiftright(F.greatest(F.input_file_block_start(), F.lit(0)), _BLOCK_BITS)
        row = F.monotonically_increasing_id() % 2**_ROW_BITS
        return rows.withColumn(SEQUENCE, F.shiftleft(start + offset, _ROW_BITS) + row)

    def _inspect(self, file: "_File", request: Request) -> Layout:
        ending = PurePosixPath(file.path.removesuffix(".gz")).suffix.lower().removeprefix(".")
        if (inspect := _FORMATS.get(self.format or ending)) is None:
            raise Refused("the file's ending tells no format; pass format=, or leave it out with glob=")
        return inspect(file, request)

    def _wanted(self, name: str) -> bool:
        if _NOT_DATA.search(name):
            return False
        return self.glob is None or any(fnmatchcase(n, self.glob) for n in (name, name.rpartition("/")[2]))

    def _folder(self) -> "_Folder":
        scheme, is_uri, rest = self.path.partition("://")
        if is_uri and scheme != "file":
            system, root = fs.FileSystem.from_uri(self.path)
            uri = self.path.rstrip("/")
        else:
            path = (landing() / (unquote(rest) if is_uri else os.path.expanduser(self.path))).resolve()  # noqa: PTH111
            system, root, uri = fs.LocalFileSystem(), str(path), f"file://{path}"
        root = root.rstrip("/")
        if system.get_file_info(root).is_file:
            parent, _, name = root.rpartition("/")
            return _Folder(system, parent, uri.rpartition("/")[0], only=name)
        return _Folder(system, root, uri)


def blocks_of(files: Sequence[Landed]) -> int:
    return sum((file.size >> _BLOCK_BITS) + 1 for file in files)


@dataclass(frozen=True)
class _Folder:
    system: fs.FileSystem
    root: str
    uri: str
    only: str | None = None

    def for_spark(self, name: str) -> str:
        """Spark takes every path for a pattern."""
        return re.sub(r"([\\*?\[\]{}])", r"\\\1", f"{self.uri}/{name}")


@dataclass(frozen=True)
class _File:
    system: fs.FileSystem
    path: str

    def stream(self) -> pa.NativeFile:
        return self.system.open_input_stream(self.path)

    def seekable(self) -> pa.NativeFile:
        return self.system.open_input_file(self.path)


def _reader(spark: SparkSession, files: Sequence[Landed]) -> DataFrameReader:
    # Folders named like day=1 are not columns.
    reader = spark.read.option("recursiveFileLookup", "true")
    if any(":" in file.name for file in files):
        # Hadoop's default local file system cannot name the checksum file of such a file.
        reader = reader.option("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem")
        reader = reader.option("fs.file.impl.disable.cache", "true")
    return reader
