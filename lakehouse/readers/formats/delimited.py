"""CSV: records are cut into fields, and matched with the declared columns by their header."""

import json
from collections.abc import Sequence

from pyspark.sql import functions as F

from lakehouse.column_names import REASON
from lakehouse.readers.text.content import MAX_FIELDS
from lakehouse.readers.text.names import match_columns
from lakehouse.readers.values.fields import CSV, Request, converter, rescue
from lakehouse.spark.evaluation import Transform, built_once, once

_CORRUPT = "_corrupt_record"


@built_once
def csv_parser(separator: str, header: str, request: Request) -> Transform:
    """Parses CSV records, given as for `json_parser`. Without a `header`, fields are in the schema's order."""
    line, dialect = F.col("value"), request.options.dialect.fitted_to(separator, header)
    names = dialect.cells(header) if header else request.schema.names
    settings = {"sep": separator.replace("\\", "\\\\"), "quote": dialect.quote, "escape": dialect.escape}
    settings |= {"ignoreLeadingWhiteSpace": str(dialect.is_padded), "columnNameOfCorruptRecord": _CORRUPT}
    columns = ", ".join(f"{name} string" for name in (*(f"c{index}" for index in range(len(names))), _CORRUPT))
    separators = F.octet_length(line) - F.octet_length(F.replace(line, F.lit(separator)))
    is_narrow = (F.octet_length(line) < MAX_FIELDS) | (separators < MAX_FIELDS)
    blank = r"\s*" if request.options.dbt_seed else dialect.blank
    is_blank = line.rlike(f"^{blank}$") & F.col(REASON).isNull()
    cells = once(F.when(is_narrow, F.from_csv(line, columns, settings)))

    positions = match_columns(names, request.schema.names)
    taken = set(positions.values())
    extra = {f"cells.c{index}": name for index, name in enumerate(_distinct(names)) if index not in taken}
    # These are given as text, which Spark plans far faster than thousands of column expressions.
    keys = F.from_json(F.lit(json.dumps([*extra.values()])), "array<string>")
    values = F.expr(f"array({','.join(extra)})")
    rescued = rescue(F.map_filter(F.map_from_arrays(keys, values), lambda _, value: value.isNotNull()))
    advice = "; a value with a comma in it needs quotes" if separator == "," else ""
    is_open = line.contains(dialect.quote) & ~line.rlike(f"^{dialect.closed}$")
    has_other_width = F.col("cells").isNull() | F.col(f"cells.{_CORRUPT}").isNotNull()
    broken = F.when(~F.is_valid_utf8(line), request.not_utf8)
    broken = broken.when(is_open, "a quote is not closed at the end of its field; see the options quote and escape")
    broken = broken.when(has_other_width, f"the line does not have {len(names)} fields{advice}")
    form = F.when(F.col(REASON).isNull(), f"{CSV}{separator}{header}")
    labels = (rescued if extra else F.lit(None).cast("string"), F.coalesce(F.col(REASON), broken), line, form)
    texts = {name: F.col(f"cells.c{index}") for name, index in positions.items()}
    typed = converter(request, texts, labels, has_numbers=False)
    return lambda records: typed(records.where(~is_blank).withColumn("cells", cells))


def _distinct(names: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = name or f"column_{position}"
        while name in found:
            name = f"{name}_{position}"
        found[name] = None
    return list(found)
