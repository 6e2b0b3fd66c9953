"""After a batch has failed, finds the files that fail even when nothing is done with their rows."""

from collections.abc import Callable, Iterator, Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.column_names import REASON, SEQUENCE, SOURCE_FILE
from lakehouse.planning.arrivals import Arrival
from lakehouse.readers.formats.json_lines import json_parser
from lakehouse.readers.values.fields import Request
from lakehouse.spark.failures import explain

Read = Callable[[Sequence[Arrival]], DataFrame]


def failure_of(read: Read, arrivals: Sequence[Arrival]) -> Exception | None:
    try:
        _compute(read(arrivals))
    except Exception as error:
        return error
    return None


def culprits(read: Read, arrivals: Sequence[Arrival], failure: Exception) -> Iterator[tuple[str, str]]:
    """Each file that fails alone, with the reason. `failure` is that of them all."""
    if len(arrivals) == 1:
        yield arrivals[0].file.name, f"the file cannot be read: {explain(failure)[:300]}"
        return
    for half in (arrivals[: len(arrivals) // 2], arrivals[len(arrivals) // 2 :]):
        if found := failure_of(read, half):
            yield from culprits(read, half, found)


def require_sound_declaration(spark: SparkSession, request: Request) -> None:
    """Raises if not even an empty record can be read."""
    columns = {"value": F.lit("{}"), REASON: F.lit(None).cast("string"), SOURCE_FILE: F.lit(""), SEQUENCE: F.col("id")}
    _compute(json_parser(request)(spark.range(1).withColumns(columns)))


def _compute(rows: DataFrame) -> None:
    rows.write.format("noop").mode("overwrite").save()
