"""JSON Lines: one object a line."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.readers.formats import Opener, Request
from lakehouse.readers.options import ReadOptions
from lakehouse.readers.values import Refused, once, rescue, typed_rows

_OBJECTS = "array<map<string,string>>"


def inspect(file: Opener, request: Request) -> "JsonLines":
    with file.stream() as stream:
        if stream.read(2) in (b"\xff\xfe", b"\xfe\xff"):
            raise Refused("the file is UTF-16; JSON Lines must be UTF-8")
    return JsonLines()


@dataclass(frozen=True)
class JsonLines:
    def read(self, paths: Sequence[str], request: Request) -> DataFrame:
        return parse_lines(request.lines(paths), request.schema, request.options)


def parse_lines(lines: DataFrame, schema: StructType, options: ReadOptions) -> DataFrame:
    line, objects = F.col("value"), F.col("objects")
    # In brackets, since from_json would take the first of two objects on a line and ignore the rest.
    bracketed = F.concat(F.lit("["), line, F.lit("]"))
    parsed = F.from_json(bracketed, _OBJECTS)
    if "decimal(" in schema.simpleString():
        # from_json passes fractions through a double. This is slower, and keeps every digit.
        parsed = F.coalesce(F.try_parse_json(bracketed).try_cast(_OBJECTS), parsed)
    frame = lines.select(line, once(parsed).alias("objects"))

    fields = F.get(objects, 0)
    is_object = (F.size(objects) == 1) & fields.isNotNull() & line.rlike(r"\}\s*$")
    broken = (
        F.when(~F.is_valid_utf8(line), "the line is not UTF-8")
        .when(~is_object.eqNullSafe(True), "the line is not one JSON object")
        .when(F.size(F.array_distinct(F.map_keys(fields))) < F.size(fields), "a field appears twice")
    )
    names = schema.names
    return typed_rows(
        frame,
        schema,
        options,
        texts={name: F.try_element_at(fields, F.lit(name)) for name in names},
        rescued=rescue(F.map_filter(fields, lambda key, _: ~key.isin(names))),
        broken=broken,
        record=F.make_valid_utf8(line),
    )
