"""One batch of landed files. Those of one form are read together, and one that is unreadable stops no other."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F

from lakehouse.planning.arrivals import Landed, LedgerEntry, differs
from lakehouse.readers import executors, parquet
from lakehouse.readers.delimited import parse_csv
from lakehouse.readers.folder import Folder
from lakehouse.readers.json_lines import parse_json
from lakehouse.readers.reader import Reading, Span, Standing
from lakehouse.readers.text.content import Refused
from lakehouse.readers.text.layout import Hints, Layout, glance
from lakehouse.readers.values import Request, no_rows
from lakehouse.spark.columns import REASON, SEQUENCE, SOURCE_FILE, sequence_in, union
from lakehouse.spark.failures import root_cause

FORMATS = {"json": "json", "jsonl": "json", "ndjson": "json", "csv": "csv", "tsv": "csv", "parquet": "parquet"}

# A block of `_sequence` is one mebibyte of a file, which is less than any task reads.
_BLOCK_BITS = 20
_MAX_FORMS = 32


class _TooManyForms(Exception):
    """Each header or schema is a branch of the query, and Spark is slow to plan hundreds."""


def format_of(name: str, declared: str | None) -> str | None:
    return FORMATS.get(declared or PurePosixPath(name.lower().removesuffix(".gz")).suffix.removeprefix("."))


@dataclass(frozen=True, kw_only=True)
class FileSpan(Span):
    folder: Folder
    files: Sequence[Landed]
    standing: Standing
    format: str | None
    note_restless: Callable[[Iterable[str]], None]
    failures: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What Spark has said of each file that it failed on."""

    examined: dict[Landed, Layout | str] = field(default_factory=dict)
    """What executors have found of large files and of those in buckets, kept for another try."""

    @classmethod
    def of(
        cls,
        folder: Folder,
        files: Sequence[Landed],
        standing: Standing,
        format_: str | None,
        left: int,
        backlog_end: int | None,
        note_restless: Callable[[Iterable[str]], None],
    ) -> "FileSpan":
        before, entries = standing.progress.cursor, standing.ledger.entries
        moved = {"block": sum(map(_blocks, files)), "ordinal": len(files)}
        return cls(
            left=left,
            size=sum(file.size for file in files),
            cursor={**before, **{name: before.get(name, 0) + step for name, step in moved.items()}},
            backlog_end=backlog_end,
            once_refused=[f.name for f in files if f.name in entries and entries[f.name].refused_under is not None],
            folder=folder,
            files=files,
            standing=standing,
            format=format_,
            note_restless=note_restless,
        )

    def read(self, spark: SparkSession, request: Request) -> Reading:
        # Once may be the network's fault.
        failed = {file.name: said[-1] for file in self.files if len(said := self.failures.get(file.name, ())) > 1}
        refused = {name: f"Spark cannot read the file: {cause}" for name, cause in failed.items()}
        texts: dict[Landed, Layout | None] = {}
        columnar: defaultdict[parquet.Columns, list[Landed]] = defaultdict(list)
        for file in (file for file in self.files if file.size and file.name not in refused):
            try:
                if (format_ := format_of(file.name, self.format)) == "parquet":
                    columnar[parquet.columns_of(self.folder.file(file), request)].append(file)
                elif format_:
                    hints = self._hints(file, request)
                    texts[file] = None if self.folder.is_bucket else glance(self.folder.file(file), hints)
                else:
                    raise Refused("the file's ending tells no format; pass format=, or leave it out with glob=")
            except Refused as reason:
                refused[file.name] = str(reason)
            except PermissionError:
                refused[file.name] = "permission to read the file is denied"
        if len(columnar) > _MAX_FORMS:
            raise _TooManyForms
        frames = self._read_texts(spark, request, texts, refused)
        for columns, files in columnar.items():
            try:
                frames.append(
                    parquet.read(self._reader(spark), self._paths(files), columns, request, self._place(files))
                )
            except Refused as reason:
                refused |= {file.name: str(reason) for file in files}
        return Reading(union(frames) if frames else no_rows(spark, request), refused)

    def ledger_entries(self, refused: Collection[str]) -> list[LedgerEntry]:
        settings = dict.fromkeys(refused, self.standing.settings)
        first = self.standing.progress.cursor.get("ordinal", 0)
        return [
            LedgerEntry(f.name, f.size, f.modified_ns, ordinal, self._first_blocks[f.name], settings.get(f.name))
            for ordinal, f in enumerate(self.files, first)
        ]

    def is_unchanged(self) -> bool:
        changed = set(self.files) - set(self.folder.describe((file.name for file in self.files), afresh=True))
        self.note_restless(file.name for file in changed)
        return not changed

    def despite(self, error: Exception) -> "FileSpan | None":
        if isinstance(error, _TooManyForms):
            files, end = self.files[: len(self.files) // 2], self.backlog_end or self.files[-1].modified_ns
            fewer = self.of(self.folder, files, self.standing, self.format, self.left, end, self.note_restless)
            return replace(fewer, failures=self.failures, examined=self.examined)
        if "FAILED_READ_FILE" not in str(error) and "CANNOT_READ_FILE_FOOTER" not in str(error):
            return None
        message = unquote(str(error))
        named = [file.name for file in self.files if f"{self.folder.root}/{file.name}" in message]
        if not named or len(said := self.failures.get(name := max(named, key=len), ())) > 1:
            return None
        return replace(self, failures={**self.failures, name: [*said, root_cause(error) or "it is damaged"]})

    def _read_texts(
        self, spark: SparkSession, request: Request, glances: Mapping[Landed, Layout | None], refused: dict[str, str]
    ) -> list[DataFrame]:
        """Adds to `refused`."""
        jobs = {file: executors.Job(self.folder.file(file), self._hints(file, request)) for file in glances}
        large = [file for file, layout in glances.items() if layout is None and file not in self.examined]
        if large:
            self.examined.update(zip(large, executors.examine_all(spark, [jobs[file] for file in large]), strict=True))
        groups: defaultdict[tuple[bool, str, str], dict[Landed, Layout]] = defaultdict(dict)
        for file in glances:
            if isinstance(layout := glances[file] or self.examined[file], str):
                refused[file.name] = layout
            else:
                groups[layout.is_plain, layout.separator, layout.header][file] = layout
        if len(groups) > _MAX_FORMS:
            raise _TooManyForms
        frames = []
        for (is_plain, separator, header), layouts in groups.items():
            if is_plain:
                lines = self._reader(spark).text(self._paths(layouts))
                records = lines.select("value", F.lit(None).cast("string").alias(REASON), *self._place(layouts))
                is_header = F.col("value") == header
                records = records.where(F.col("value").rlike(r"\S") & ~is_header)
            else:
                cuts = [(jobs[f], layout, f.name, self._first_blocks[f.name]) for f, layout in layouts.items()]
                records = executors.records_of_all(spark, cuts)
            frames.append(parse_csv(records, separator, header, request) if separator else parse_json(records, request))
        return frames

    def _hints(self, file: Landed, request: Request) -> Hints:
        options = request.options
        return Hints(
            is_csv=format_of(file.name, self.format) == "csv",
            declared=request.schema.names,
            encoding=options.encoding,
            separator=options.sep,
            quote=options.quote,
            escape=options.escape or options.quote,
            has_header=options.header,
            may_span_lines=options.multi_line,
        )

    @cached_property
    def _first_blocks(self) -> dict[str, int]:
        blocks, block = {}, self.standing.progress.cursor.get("block", 0)
        for file in self.files:
            tried = self.standing.ledger.entries.get(file.name) if self.standing.retries_in_place else None
            blocks[file.name] = tried.block if tried and not differs(file, tried) else block
            block += _blocks(file)
        return blocks

    def _place(self, files: Collection[Landed]) -> list[Column]:
        """The file of a row that Spark reads, and its place in the order of ingestion."""
        path = F.url_decode(F.replace(F.input_file_name(), F.lit("+"), F.lit("%2B")))
        name = F.substring(F.regexp_replace(path, r"^\w+:/*", ""), len(self.folder.root.lstrip("/")) + 2, 2**20)
        blocks = {file.name: self._first_blocks[file.name] for file in files}
        first = F.element_at(F.from_json(F.lit(json.dumps(blocks)), "map<string,bigint>"), name)
        if len(blocks) == 1:  # as for most large files, and it spares each row that work
            name, first = map(F.lit, blocks.popitem())
        block = first + F.shiftright(F.greatest(F.input_file_block_start(), F.lit(0)), _BLOCK_BITS)
        return [name.alias(SOURCE_FILE), sequence_in(block).alias(SEQUENCE)]

    def _paths(self, files: Iterable[Landed]) -> list[str]:
        return [self.folder.for_spark(file.name) for file in files]

    def _reader(self, spark: SparkSession) -> DataFrameReader:
        # Folders named like day=1 are not columns, and a cluster's settings may not make Spark skip a file.
        reader = spark.read.options(recursiveFileLookup=True, ignoreCorruptFiles=False, ignoreMissingFiles=False)
        if any(":" in file.name for file in self.files):
            # Hadoop's default local file system cannot name the checksum file of such a file.
            reader = reader.option("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem")
            reader = reader.option("fs.file.impl.disable.cache", "true")
        return reader


def _blocks(file: Landed) -> int:
    return (file.size >> _BLOCK_BITS) + 1
