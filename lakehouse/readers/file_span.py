"""Reads one batch of landed files. Files of one form are read together, and an unreadable file stops no other."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.logs import log
from lakehouse.planning.arrivals import Landed, LedgerEntry, differs, with_folder
from lakehouse.readers import executors, parquet
from lakehouse.readers.delimited import csv_parser
from lakehouse.readers.encodings import LEGACY, encoding_of
from lakehouse.readers.executors import FILE, ORDER, Job
from lakehouse.readers.folder import Folder
from lakehouse.readers.json_lines import json_parser
from lakehouse.readers.reader import Reading, SourceState, Span
from lakehouse.readers.text.content import Refused
from lakehouse.readers.text.layout import Hints, Layout, glance
from lakehouse.readers.text.names import format_of
from lakehouse.readers.values import Request, no_rows
from lakehouse.spark.columns import REASON, sequence_in, union
from lakehouse.spark.failures import explain, is_about_files

# A block of `_sequence` is one mebibyte of a file, which is less than any task reads.
_BLOCK_BITS = 20
_MAX_FORMS = 32
_GUESSED = "Not Unicode, and so taken for Windows-1252: {}. If that is wrong, pass the option encoding."
# These options stop Spark from taking a path for a glob, and from skipping a file because of a cluster's settings.
_EXACTLY = dict.fromkeys(["__globPaths__", "ignoreCorruptFiles", "ignoreMissingFiles"], False)
# Hadoop's default local file system cannot name the checksum file of a file with a colon.
_NO_CHECKSUMS = {"fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem", "fs.file.impl.disable.cache": "true"}


class _TooManyForms(Exception):
    """The files have too many headers or schemas. Each adds a branch to the query, and hundreds are slow to plan."""


@dataclass(frozen=True)
class FileSpan(Span):
    folder: Folder
    source: SourceState
    format: str | None
    note_changing: Callable[[Iterable[str]], None]
    files: Sequence[Landed] = ()
    by_python: bool = False
    """Set once Spark's readers have failed. Python reads more forms, and can tell a damaged file from a failed read."""

    def taking(self, files: Sequence[Landed], backlog_end: int | None) -> "FileSpan":
        before, entries = with_folder(self.source.progress.cursor, self.folder.uri), self.source.ledger.entries
        moved = {"block": sum(map(_blocks, files)), "ordinal": len(files)}
        cursor = {**before, **{name: before.get(name, 0) + step for name, step in moved.items()}}
        refused = [f.name for f in files if f.name in entries and entries[f.name].refused_under is not None]
        size = sum(file.size for file in files)
        return replace(
            self, files=files, count=len(files), size=size, cursor=cursor, backlog_end=backlog_end, once_refused=refused
        )

    def read(self, spark: SparkSession, request: Request) -> Reading:
        request = request.for_files(file.name for file in self.files)
        jobs = self._examined(spark, [self._job(file, request) for file in self.files if file.size], request)
        # Each file was examined in the given encoding, or else UTF-8. If it proves to have another, that is redone.
        found = {job.name: encoding_of(job.layout.sample, request.options.encoding) for job in jobs}
        again = [j._replace(hints=j.hints._replace(encoding=found[j.name])) for j in jobs]
        again = [job for job, tried in zip(again, jobs, strict=True) if job.hints != tried.hints]
        jobs = list({job.name: job for job in (*jobs, *self._examined(spark, again, request))}.values())

        forms: defaultdict[object, list[Job]] = defaultdict(list)
        for job in (job for job in jobs if not job.layout.refusal):
            forms[job.layout.is_plain, job.layout.separator, job.layout.header, job.layout.columns].append(job)
        if len(forms) > _MAX_FORMS:
            raise _TooManyForms
        rows = union([self._rows(spark, alike, request) for alike in forms.values()] or [no_rows(spark, request)])
        guessed = [job.name for job in jobs if found[job.name] == LEGACY and not job.layout.refusal]
        warnings = [_GUESSED.format(", ".join(guessed))] if guessed and not request.options.encoding else []
        refused = {job.name: job.layout.refusal for job in jobs if job.layout.refusal}
        return Reading(rows, refused, warnings)

    def ledger_entries(self, refused: Collection[str]) -> list[LedgerEntry]:
        settings = dict.fromkeys(refused, self.source.settings)
        return [
            LedgerEntry(f.name, f.size, f.modified_ns, ordinal, self._first_blocks[f.name], settings.get(f.name))
            for ordinal, f in enumerate(self.files, self.source.progress.cursor.get("ordinal", 0))
        ]

    def is_unchanged(self) -> bool:
        # MinIO lists an object's time in milliseconds, and gives it in seconds when it is asked for that object alone.
        unit = 10**9 if self.folder.is_bucket else 1
        now = self.folder.describe((file.name for file in self.files), afresh=True)
        then, found = ({f._replace(modified_ns=f.modified_ns // unit) for f in files} for files in (self.files, now))
        if changed := then - found:
            self.folder.listing.doubt()
        self.note_changing(file.name for file in changed)
        return not changed

    def fallback_after(self, error: Exception) -> "FileSpan | None":
        if isinstance(error, _TooManyForms):
            return self.taking(self.files[: len(self.files) // 2], self.backlog_end or self.files[-1].modified_ns)
        if self.by_python or not is_about_files(error):
            return None
        log.info("Python reads the files of %s that Spark cannot: %s", self.folder.uri, explain(error))
        return replace(self, by_python=True)

    def _job(self, file: Landed, request: Request) -> Job:
        options, format_ = request.options, format_of(file.name, "json" if request.has_envelope else self.format)
        names, encoding = (request.schema.names, list(request.in_folders)), encoding_of(b"", options.encoding)
        hints = Hints(format_, *names, encoding, options.dialect, options.header, options.multi_line)
        return Job(self.folder.file(file), hints, file.name, self._first_blocks[file.name])

    def _examined(self, spark: SparkSession, jobs: Sequence[Job], request: Request) -> list[Job]:
        """Returns the jobs with their files' layouts. Executors examine the files that the driver cannot do cheaply."""
        layouts = dict(self._at_a_glance(jobs, request))
        settled = {name for name, layout in layouts.items() if layout.refusal or not self.by_python}
        if rest := [job for job in jobs if job.name not in settled]:
            for job, layout in zip(rest, executors.examine_all(spark, rest, in_full=self.by_python), strict=True):
                columns = layouts.get(job.name, layout).columns
                layouts[job.name] = layout._replace(is_plain=layout.is_plain and not self.by_python, columns=columns)
        return [job._replace(layout=layouts[job.name]) for job in jobs]

    def _at_a_glance(self, jobs: Sequence[Job], request: Request) -> Iterator[tuple[str, Layout]]:
        for job in jobs:
            try:
                if job.hints.format == "parquet":
                    yield job.name, Layout(is_plain=True, columns=parquet.columns_of(job.file, request))
                elif not self.folder.is_bucket and (layout := glance(job.file, job.hints)):
                    yield job.name, layout
            except (Refused, PermissionError) as error:
                reason = str(error) if isinstance(error, Refused) else "permission to read the file is denied"
                yield job.name, Layout(refusal=reason)

    def _rows(self, spark: SparkSession, jobs: Sequence[Job], request: Request) -> DataFrame:
        layout = jobs[0].layout
        if layout.columns:
            schema = layout.columns[0]
            rows = self._by_spark(spark, jobs, "parquet") if layout.is_plain else parquet.by_arrow(spark, jobs, schema)
            return parquet.parse_parquet(rows, schema, request)
        if layout.is_plain:
            lines = self._by_spark(spark, jobs, "text")
            records = lines.select("value", F.lit(None).cast("string").alias(REASON), *executors.place())
            records = records.where(F.col("value").rlike(r"\S") & (F.col("value") != layout.header))
        else:
            records = executors.records_of_all(spark, jobs)
        parse = csv_parser(layout.separator, layout.header, request) if layout.separator else json_parser(request)
        return parse(records)

    def _by_spark(self, spark: SparkSession, jobs: Sequence[Job], format_: str) -> DataFrame:
        """Reads files with Spark's own reader, adding each row's file name and its place in ingestion order."""
        options = _EXACTLY | (_NO_CHECKSUMS if any(":" in job.name for job in jobs) else {})
        paths = [f"{self.folder.uri}/{job.name}" for job in jobs]
        # With recursiveFileLookup, Spark does not turn folder names into columns.
        rows = spark.read.options(**options, recursiveFileLookup=True).load(paths, format_)
        if len(jobs) == 1:  # This is usual for large files, and constants save a look-up for each row.
            name, first = F.lit(jobs[0].name), F.lit(jobs[0].first_block)
        else:
            path = F.url_decode(F.replace(F.input_file_name(), F.lit("+"), F.lit("%2B")))
            name = F.substring(F.regexp_replace(path, r"^\w+:/*", ""), len(self.folder.root.lstrip("/")) + 2, 2**20)
            blocks = json.dumps({job.name: job.first_block for job in jobs})
            first = F.element_at(F.from_json(F.lit(blocks), "map<string,bigint>"), name)
        block = first + F.expr(f"shiftright(greatest(input_file_block_start(), 0), {_BLOCK_BITS})")
        return rows.select("*", name.alias(FILE), sequence_in(block).alias(ORDER))

    @cached_property
    def _first_blocks(self) -> dict[str, int]:
        blocks, block = {}, self.source.progress.cursor.get("block", 0)
        for file in self.files:
            tried = self.source.ledger.entries.get(file.name) if self.source.retries_in_place else None
            blocks[file.name] = tried.block if tried and not differs(file, tried) else block
            block += _blocks(file)
        return blocks


def _blocks(file: Landed) -> int:
    return (file.size >> _BLOCK_BITS) + 1
