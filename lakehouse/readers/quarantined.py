"""Notes what is needed to read a quarantined record again, and reads it again on a retry."""

from collections.abc import Iterator, Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.column_names import FORM, REASON, RECORD, SEQUENCE
from lakehouse.readers.formats.delimited import csv_parser
from lakehouse.readers.formats.json_lines import json_parser
from lakehouse.readers.values.fields import CSV, JSON, Request
from lakehouse.spark.columns import sequence_in

RETRY_COLUMN = "retry"

_BYTES = "_bytes"
_EXACT_TIMES = {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"}


def note(request: Request) -> Column:
    """Builds the JSON for the quarantine's column `retry`. It is null if the record was not kept whole."""
    raw = F.when(~F.is_valid_utf8(RECORD), F.col(RECORD).cast("binary"))
    return F.when(F.col(FORM).isNotNull(), F.to_json(F.struct(FORM, *request.place, raw.alias(_BYTES)), _EXACT_TIMES))


def records_in(quarantine: DataFrame, request: Request) -> DataFrame:
    """Returns the quarantined records that can be retried, in the columns that `json_parser` takes, with `_form`."""
    columns = {FORM: "string", **request.place, _BYTES: "binary"}
    noted = F.from_json(RETRY_COLUMN, ", ".join(f"{name} {type_}" for name, type_ in columns.items()))
    rows = quarantine.where(F.col(RETRY_COLUMN).isNotNull()).select("record", F.inline(F.array(noted)))
    text = F.coalesce(_decoded(F.col(_BYTES), request.options.encoding), F.col(_BYTES).cast("string"), F.col("record"))
    return rows.select(text.alias("value"), F.lit(None).cast("string").alias(REASON), FORM, *request.place)


def renumbered(records: DataFrame, block: int) -> DataFrame:
    """Gives the records new `_sequence` values in `block`, as if they had just arrived in their original order."""
    rank = F.row_number().over(Window.partitionBy(F.lit(0)).orderBy(SEQUENCE, "value"))
    return records.withColumn(SEQUENCE, sequence_in(F.lit(block), rank))


def read_again(records: DataFrame, forms: Sequence[str], request: Request) -> Iterator[DataFrame]:
    """Parses the records that were quarantined as raw JSON or CSV, and yields a frame for each of those `forms`."""
    for form in forms:
        alike = records.where(F.col(FORM) == form)
        if form == JSON:
            yield json_parser(request)(alike)
        elif form.startswith(CSV):
            separator, header = form[len(CSV)], form[len(CSV) + 1 :]
            yield csv_parser(request.options.sep or separator, header, request)(alike)


def _decoded(raw: Column, encoding: str | None) -> Column:
    """Decodes bytes, or gives null. It uses Python, since Spark's `decode` fails the whole job on one bad byte."""

    def decode(value: bytes | None) -> str | None:
        try:
            return None if value is None else bytes(value).decode(encoding or "")
        except UnicodeError:
            return None

    return F.udf(decode, "string", useArrow=False)(raw) if encoding else F.lit(None).cast("string")
