"""CSV: records are cut into fields, and matched with the declared columns by their header."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.readers.text.csv_records import Dialect
from lakehouse.readers.text.names import match_columns
from lakehouse.readers.values import CSV, Request, once, rescue, typed_rows
from lakehouse.spark.columns import REASON

_CORRUPT = "_corrupt_record"
_MAX_FIELDS = 20_000  # at a few more, Spark's parser fails the whole task


def parse_csv(records: DataFrame, separator: str, header: str, request: Request) -> DataFrame:
    """`records` is as for `parse_json`. Without a `header`, fields are in the schema's order."""
    options, line = request.options, F.col("value")
    dialect = Dialect(separator, options.quote, options.escape or options.quote).fitted_to(header)
    names = dialect.cells(header) if header else request.schema.names
    settings = {
        "sep": separator.replace("\\", "\\\\"),
        "quote": dialect.quote,
        "escape": dialect.escape,
        "ignoreLeadingWhiteSpace": str(dialect.is_padded),
        "columnNameOfCorruptRecord": _CORRUPT,
    }
    columns = ", ".join(f"{name} string" for name in (*(f"c{index}" for index in range(len(names))), _CORRUPT))
    separators = F.octet_length(line) - F.octet_length(F.replace(line, F.lit(separator)))
    is_narrow = (F.octet_length(line) < _MAX_FIELDS) | (separators < _MAX_FIELDS)
    is_blank = line.rlike(f"^{dialect.blank}$") & F.col(REASON).isNull()
    frame = records.where(~is_blank).withColumn("cells", once(F.when(is_narrow, F.from_csv(line, columns, settings))))

    cells = [F.col(f"cells.c{index}") for index in range(len(names))]
    positions = match_columns(names, request.schema.names)
    extra = [
        F.struct(F.lit(name).alias("key"), cells[index].alias("value"))
        for index, name in enumerate(_distinct(names))
        if index not in positions.values()
    ]
    rescued = F.lit(None).cast("string")
    if extra:
        rescued = rescue(F.map_from_entries(F.filter(F.array(*extra), lambda entry: entry["value"].isNotNull())))
    wrong_width = f"the line does not have {len(cells)} fields"
    if separator == ",":
        wrong_width += "; a value with a comma in it needs quotes"
    broken = (
        F.when(~F.is_valid_utf8(line), request.not_utf8)
        .when(
            line.contains(dialect.quote) & ~line.rlike(f"^{dialect.closed}$"),
            "a quote is not closed at the end of its field; see the options quote and escape",
        )
        .when(F.col("cells").isNull() | F.col(f"cells.{_CORRUPT}").isNotNull(), wrong_width)
    )
    return typed_rows(
        frame,
        request,
        texts={name: cells[index] for name, index in positions.items()},
        rescued=rescued,
        broken=F.coalesce(F.col(REASON), broken),
        record=line,
        form=F.when(F.col(REASON).isNull(), f"{CSV}{separator}{header}"),
        has_numbers=False,
    )


def _distinct(names: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = name or f"column_{position}"
        while name in found:
            name = f"{name}_{position}"
        found[name] = None
    return list(found)
