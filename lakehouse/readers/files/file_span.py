"""Reads one batch of landed files. Files of one form are read together, and an unreadable file stops no other."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.caching import cached_property
from lakehouse.column_names import REASON
from lakehouse.errors import LakehouseError
from lakehouse.logs import log
from lakehouse.planning.arrivals import Arrival, Landed, differs, with_folder
from lakehouse.planning.entries import LedgerEntry
from lakehouse.readers.files import executors
from lakehouse.readers.files.culprits import culprits, failure_of, require_sound_declaration
from lakehouse.readers.files.executors import FILE, ORDER, Job
from lakehouse.readers.files.folder import Folder
from lakehouse.readers.formats import parquet
from lakehouse.readers.formats.delimited import csv_parser
from lakehouse.readers.formats.json_lines import json_parser
from lakehouse.readers.reader import Reading, SourceState, Span
from lakehouse.readers.text.content import Refused
from lakehouse.readers.text.layout import Hints, Layout, glance, refusing
from lakehouse.readers.text.names import format_of
from lakehouse.readers.values.fields import Request, no_rows
from lakehouse.spark.columns import sequence_in, union
from lakehouse.spark.failures import explain

# A block of `_sequence` is one mebibyte of a file, which is less than any task reads.
_BLOCK_BITS = 20
_MAX_FORMS = 32
# A stop that is meant, as at a truncate in a log of changes, and a failure of the storage in an executor.
_NO_FILES_FAULT = re.compile("USER_RAISED_EXCEPTION|OSError: .* could not be read: ")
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
    note_change: Callable[[Landed, Landed | None], None]
    """Is told how a file was at the poll and how it is now, if it has changed while it was read."""

    growing: Collection[str] = ()
    """Files that have grown under a read. Unlike Spark, Python can stop at the size that a poll saw."""

    arrivals: Sequence[Arrival] = ()
    by_python: bool = False
    """Set once Spark's readers have failed. Python reads more forms, and can tell a damaged file from a failed read."""

    unreadable: Mapping[str, str] = field(default_factory=dict)
    """The files on which even that has failed, with the reasons."""

    checksums: dict[str, int | None] = field(default_factory=dict)
    """Filled in by `read`."""

    def taking(self, arrivals: Sequence[Arrival], backlog_end: int | None) -> "FileSpan":
        before, entries = with_folder(self.source.progress.cursor, self.folder.uri), self.source.ledger.entries
        moved = {"block": sum(map(_blocks, arrivals)), "ordinal": len(arrivals) + len(_vacated(arrivals))}
        cursor = {**before, **{name: before.get(name, 0) + step for name, step in moved.items()}}
        names = [*(arrival.file.name for arrival in arrivals), *_vacated(arrivals)]
        refused = [name for name in names if name in entries and entries[name].refused_under is not None]
        taken = replace(self, arrivals=arrivals, count=len(arrivals), size=sum(arrival.size for arrival in arrivals))
        return replace(taken, cursor=cursor, backlog_end=backlog_end, once_refused=refused)

    def read(self, spark: SparkSession, request: Request) -> Reading:
        request = request.for_files(arrival.file.name for arrival in self.arrivals)
        jobs = self._examined(spark, self._jobs(request), request)
        self.checksums.update({job.name: job.layout.checksum for job in jobs})
        forms: defaultdict[object, list[Job]] = defaultdict(list)
        for job in (job for job in jobs if not job.layout.refusal):
            forms[self._is_for_spark(job), job.layout.separator, job.layout.header, job.layout.columns].append(job)
        if len(forms) > _MAX_FORMS:
            raise _TooManyForms
        rows = union([self._rows(spark, alike, request) for alike in forms.values()] or [no_rows(spark, request)])
        refused = {job.name: job.layout.refusal for job in jobs if job.layout.refusal}
        return Reading(rows, {**self.unreadable, **refused})

    def ledger_entries(self, refused: Collection[str]) -> list[LedgerEntry]:
        # A name that a file has left is entered as an empty file's, so whatever lands under it next is new.
        entries = [LedgerEntry(name, 0, 0, 0, 0) for name in _vacated(self.arrivals)]
        for file, start, checksum, _ in self.arrivals:
            entry = LedgerEntry(file.name, file.size, file.modified_ns, 0, self._first_blocks[file.name])
            if file.name in refused:
                entries.append(entry._replace(refused_under=self.source.settings, read_size=start, checksum=checksum))
            else:
                entries.append(entry._replace(read_size=file.size, checksum=self._checksum_of(file, checksum)))
        first = self.source.progress.cursor.get("ordinal", 0)
        return [entry._replace(ordinal=ordinal) for ordinal, entry in enumerate(entries, first)]

    def is_unchanged(self) -> bool:
        now = {file.name: file for file in self.folder.describe((a.file.name for a in self.arrivals), afresh=True)}
        changed = [a.file for a in self.arrivals if not self._is_as_read(a, now.get(a.file.name))]
        for file in changed:
            self.folder.listing.doubt()
            self.note_change(file, now.get(file.name))
        return not changed

    def fallback_after(self, error: Exception, spark: SparkSession, request: Request) -> "FileSpan | None":
        if isinstance(error, _TooManyForms):
            half, last = self.arrivals[: len(self.arrivals) // 2], self.arrivals[-1].file
            return self.taking(half, self.backlog_end or last.modified_ns)
        if isinstance(error, LakehouseError | OSError) or _NO_FILES_FAULT.search(str(error)):
            return None

        def read(arrivals: Sequence[Arrival]) -> DataFrame:
            return replace(self, arrivals=arrivals).read(spark, request).rows

        if not (failure := failure_of(read, self.arrivals)):  # It lies in `parse`, or in writing.
            return None
        if not self.by_python:
            log.info("Python reads the files of %s that Spark cannot: %s", self.folder.uri, explain(error))
            return replace(self, by_python=True)
        require_sound_declaration(spark, request)
        found = dict(culprits(read, self.arrivals, failure))
        # This raises if it is Spark, its Python or the storage that has failed, for which no file is to blame.
        self._examined(spark, [job for job in self._jobs(request) if job.name in found], request)
        return replace(self, unreadable={**self.unreadable, **found}) if found else None

    def _checksum_of(self, file: Landed, known: int | None) -> int | None:
        if file.name in self.checksums:
            return self.checksums[file.name]
        return self._checksum_now(file) if known is None else known

    def _checksum_now(self, file: Landed) -> int:
        return self.folder.checksum(self.folder.file(file), format_of(file.name, self.format))

    def _is_as_read(self, arrival: Arrival, now: Landed | None) -> bool:
        then, checksum = arrival.file, self.checksums.get(arrival.file.name, arrival.checksum)
        # MinIO lists an object's time in milliseconds, and gives it in seconds when it is asked for that object alone.
        unit = 10**9 if self.folder.is_bucket else 1
        if now is None:
            return False
        if (now.size, now.modified_ns // unit) == (then.size, then.modified_ns // unit):
            return True
        is_bounded = arrival.start > 0 or then.name in self.growing
        return is_bounded and now.size >= then.size and self._checksum_now(then) == checksum

    def _is_for_spark(self, job: Job) -> bool:
        return job.layout.is_plain and not (self.by_python or job.hints.start or job.name in self.growing)

    def _jobs(self, request: Request) -> list[Job]:
        options, declared = request.options, "json" if request.has_envelope else self.format
        how = options.encoding, options.dialect, options.header, options.multi_line
        for_all, jobs = Hints(None, request.schema.names, list(request.in_folders), *how), []
        for file, start, checksum, _ in self.arrivals:
            if file.size > start and file.name not in self.unreadable:
                hints = for_all._replace(format=format_of(file.name, declared), start=start, checksum=checksum or 0)
                jobs.append(Job(self.folder.file(file), hints, file.name, self._first_blocks[file.name]))
        return jobs

    def _examined(self, spark: SparkSession, jobs: Sequence[Job], request: Request) -> list[Job]:
        """Returns the jobs with their files' layouts. Executors examine the files that the driver cannot do cheaply."""
        layouts = {job.name: layout for job in jobs if (layout := self._at_a_glance(job, request))}
        settled = {name for name, layout in layouts.items() if layout.refusal or not self.by_python}
        if rest := [job for job in jobs if job.name not in settled]:
            for job, layout in zip(rest, executors.examine_all(spark, rest, in_full=self.by_python), strict=True):
                first = layouts.get(job.name, layout)
                layouts[job.name] = layout._replace(columns=first.columns, checksum=first.checksum)
        return [job._replace(layout=layouts[job.name]) for job in jobs]

    def _at_a_glance(self, job: Job, request: Request) -> Layout | None:
        try:
            with refusing():
                if job.hints.format != "parquet":
                    return None if self.folder.is_bucket else glance(job.file, job.hints)
                columns = parquet.columns_of(job.file, request)
                return Layout(is_plain=True, columns=columns, checksum=self.folder.checksum(job.file, "parquet"))
        except Refused as reason:
            return Layout(refusal=str(reason))

    def _rows(self, spark: SparkSession, jobs: Sequence[Job], request: Request) -> DataFrame:
        layout, is_for_spark = jobs[0].layout, self._is_for_spark(jobs[0])
        if layout.columns:
            schema = layout.columns[0]
            rows = self._by_spark(spark, jobs, "parquet") if is_for_spark else parquet.by_arrow(spark, jobs, schema)
            return parquet.parse_parquet(rows, schema, request)
        if is_for_spark:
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
            name = self._name_of_file([job.name for job in jobs])
            blocks = json.dumps({job.name: job.first_block for job in jobs})
            first = F.element_at(F.from_json(F.lit(blocks), "map<string,bigint>"), name)
        block = first + F.expr(f"shiftright(greatest(input_file_block_start(), 0), {_BLOCK_BITS})")
        return rows.select("*", name.alias(FILE), sequence_in(block).alias(ORDER))

    def _name_of_file(self, names: Sequence[str]) -> Column:
        """Decoding the path for each row takes longer than reading the row, and most names need none of that."""
        depths = {name.count("/") + 1 for name in names}
        if len(depths) == 1 and all(re.fullmatch(r"[\w./=-]+", name, re.ASCII) for name in names):
            return F.substring_index(F.input_file_name(), "/", -depths.pop())
        path = F.url_decode(F.replace(F.input_file_name(), F.lit("+"), F.lit("%2B")))
        return F.substring(F.regexp_replace(path, r"^\w+:/*", ""), len(self.folder.root.lstrip("/")) + 2, 2**20)

    @cached_property
    def _first_blocks(self) -> dict[str, int]:
        blocks, block = {}, self.source.progress.cursor.get("block", 0)
        for arrival in self.arrivals:
            file = arrival.file
            tried = self.source.ledger.entries.get(file.name) if self.source.retries_in_place else None
            blocks[file.name] = tried.block if tried and not differs(file, tried) else block
            block += _blocks(arrival)
        return blocks


def _blocks(arrival: Arrival) -> int:
    return (arrival.size >> _BLOCK_BITS) + 1


def _vacated(arrivals: Sequence[Arrival]) -> list[str]:
    return [arrival.vacates for arrival in arrivals if arrival.vacates]
