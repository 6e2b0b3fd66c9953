"""CSV, with columns matched by the names in each file's header."""

import codecs
import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from lakehouse.readers.formats import Opener, Request, match_columns
from lakehouse.readers.values import Refused, once, rescue, typed_rows

_SAMPLE_BYTES = 2**20
_SEPARATORS = ",;\t|"
_CORRUPT = "_corrupt_record"


def inspect(file: Opener, request: Request) -> "Delimited":
    options = request.options
    with file.stream() as stream:
        sample: bytes = stream.read(_SAMPLE_BYTES)
    is_utf16 = sample[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    encoding = options.encoding or ("UTF-16" if is_utf16 else "UTF-8")
    text = sample.decode(encoding, errors="replace").removeprefix("\ufeff")
    first_line = next((line.rstrip("\r\n") for line in io.StringIO(text, newline="") if line.strip()), "")

    def names(separator: str) -> list[str]:
        if not options.header or not first_line:
            return request.schema.names
        return next(csv.reader([first_line], delimiter=separator, quotechar=options.quote))

    try:
        separator = max(options.sep or _SEPARATORS, key=lambda s: len(match_columns(names(s), request.schema)))
    except csv.Error as error:
        raise Refused("the first line is not a CSV header") from error
    header = names(separator)
    if not match_columns(header, request.schema):
        raise Refused(
            "the first line names none of the declared columns; for a file without a header, "
            'pass options={"header": False}'
        )
    spans_lines = options.multi_line
    if spans_lines is None:
        spans_lines = _spans_lines(text, separator, options.quote, len(header), len(sample) < _SAMPLE_BYTES)
    return Delimited(tuple(header), first_line if options.header else "", separator, encoding, spans_lines)


def _spans_lines(text: str, separator: str, quote: str, width: int, is_whole: bool) -> bool:
    """Only well-formed values count: one stray quote must not swallow the lines after it."""
    if quote not in text:
        return False
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, quotechar=quote, strict=True)
    found = False
    try:
        for row in rows:
            if any("\n" in value or "\r" in value for value in row):
                if len(row) != width and is_whole:
                    return False
                found = found or len(row) == width
    except csv.Error:
        return found and not is_whole  # a sample may end inside a value
    return found


@dataclass(frozen=True)
class Delimited:
    header: tuple[str, ...]
    header_line: str
    separator: str
    encoding: str
    spans_lines: bool

    def read(self, paths: Sequence[str], request: Request) -> DataFrame:
        by_line = not self.spans_lines and codecs.lookup(self.encoding).name == "utf-8"
        frame, broken = self._lines(paths, request) if by_line else self._records(paths, request)
        cells = [F.col(f"cells.c{index}") for index in range(len(self.header))]
        positions = match_columns(self.header, request.schema)
        extra = [
            F.struct(F.lit(name or f"column_{index + 1}").alias("key"), cells[index].alias("value"))
            for index, name in enumerate(self._distinct_names())
            if index not in positions.values()
        ]
        rescued = F.lit(None).cast("string")
        if extra:
            rescued = rescue(F.map_from_entries(F.filter(F.array(*extra), lambda e: e["value"].isNotNull())))
        wrong_width = F.col(f"cells.{_CORRUPT}").isNotNull()
        return typed_rows(
            frame,
            request.schema,
            request.options,
            texts={name: cells[index] for name, index in positions.items()},
            rescued=rescued,
            broken=F.coalesce(broken, F.when(wrong_width, f"the line does not have {len(cells)} fields")),
            record=F.make_valid_utf8(F.col("value")),
        )

    def _lines(self, paths: Sequence[str], request: Request) -> tuple[DataFrame, Column]:
        """Line by line: a large file splits across tasks, and a bad line is kept as it was."""
        line = F.col("value")
        cells = F.from_csv(line, self._cells().toDDL(), self._spark_options(request))
        frame = request.lines(paths).where(line != self.header_line).select(line, once(cells).alias("cells"))
        options = request.options
        sep, quote, escape = (
            f"\\x{{{ord(c):x}}}" for c in (self.separator, options.quote, options.escape or options.quote)
        )
        quoted = f"{quote}(?:[^{quote}{escape}]++|{escape}{quote}|{escape}(?<!{quote}).)*+{quote}[^{sep}]*+"
        field = f"(?:{quoted}|(?!{quote})[^{sep}]*+)"
        unclosed = line.contains(options.quote) & ~line.rlike(f"(?s)^{field}(?:{sep}{field})*+$")
        broken = F.when(~F.is_valid_utf8(line), "the line is not UTF-8; pass the option encoding").when(
            unclosed, "a quote is not closed; if values span lines, pass the option multiLine"
        )
        return frame, broken

    def _records(self, paths: Sequence[str], request: Request) -> tuple[DataFrame, Column]:
        reader = request.reader().schema(self._cells()).options(**self._spark_options(request))
        frame = reader.csv(list(paths), header=request.options.header, multiLine=True, encoding=self.encoding)
        cells = [F.coalesce(F.col(f"c{index}"), F.lit("")) for index in range(len(self.header))]
        line = F.coalesce(F.col(_CORRUPT), F.concat_ws(self.separator, *cells))
        # The decoder puts this character where bytes do not fit the encoding.
        broken = F.when(F.col("value").contains("\ufffd"), f"the line is not {self.encoding}; pass the option encoding")
        return frame.select(line.alias("value"), once(F.struct("*")).alias("cells")), broken

    def _cells(self) -> StructType:
        names = [*(f"c{index}" for index in range(len(self.header))), _CORRUPT]
        return StructType([StructField(name, StringType()) for name in names])

    def _spark_options(self, request: Request) -> dict[str, str]:
        quote = request.options.quote
        escape = request.options.escape or quote
        return {"sep": self.separator, "quote": quote, "escape": escape, "columnNameOfCorruptRecord": _CORRUPT}

    def _distinct_names(self) -> list[str]:
        return [f"{name}_{i + 1}" if name and name in self.header[:i] else name for i, name in enumerate(self.header)]
