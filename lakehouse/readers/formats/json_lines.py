"""Parses records that each hold one JSON object."""

from functools import reduce

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.column_names import FORM, REASON
from lakehouse.readers.changes.debezium import ENVELOPE, unwrapper
from lakehouse.readers.formats.json_values import (
    HALF_A_CHARACTER,
    OBJECT,
    QUOTED,
    has_half_a_character,
    has_twins,
    may_have_fractions,
    parse,
    with_declared_names,
)
from lakehouse.readers.values.fields import JSON, Request, converter, rescue
from lakehouse.spark.evaluation import Transform, built_once, once

_MAX_DEPTH = 900  # Spark's parser gives up at a depth of about 1,000.
# This finds NaN and Infinity without quotes, which Python and others write although that is not JSON.
# Each match starts where the last one ended and skips whole strings, so text in quotes is left alone.
_NOT_A_NUMBER = rf'\G((?:{QUOTED}|[^"NI-]++|-(?!I))*+)(NaN|-?Infinity)'


@built_once
def json_parser(request: Request, has_forms: bool = False) -> Transform:
    """Parses the JSON in the column `value`. The frame must also have `_reason` and the columns of `request.place`.

    If it `has_forms`, its column `_form` says how to retry a record that has a reason already.
    """
    form = F.when(F.col(REASON).isNull(), JSON)  # A record that came with a reason was not kept whole.
    form = F.coalesce(F.col(FORM), form) if has_forms else form
    if not request.has_envelope:
        return _row_parser(request, F.col("value"), form)
    unwrap, parse_row = unwrapper(request), _row_parser(request, F.col(ENVELOPE), F.col(FORM))
    return lambda records: parse_row(unwrap(records.withColumn(FORM, form)))


def _row_parser(request: Request, record: Column, form: Column) -> Transform:
    """`record` is the text that arrived, which is what the quarantine keeps."""
    line, fields, names = F.col("value"), F.col("fields"), request.schema.names
    # The line is parsed as an array, since from_json would take the first of two objects on it and ignore the rest.
    bracketed, objects, rough = F.concat(F.lit("["), line, F.lit("]")), f"array<{OBJECT}>", F.col("rough")
    # A clean line is parsed once. It is searched only if the result shows a need.
    has_nan = line.contains("NaN") | line.contains("Infinity")
    mended = F.when(has_nan, parse(F.regexp_replace(bracketed, _NOT_A_NUMBER, '$1"$2"'), objects))
    exact = F.when(may_have_fractions(F.get(rough, 0)), parse(bracketed, objects, rough)).otherwise(rough)
    opened = {
        "rough": once(F.from_json(bracketed, objects, {"allowNonNumericNumbers": "false"})),
        "objects": once(F.when(rough.isNull(), mended).otherwise(exact)),
        "found": F.when(F.size("objects") == 1, F.get("objects", 0)),
        "matched": F.size(F.array_intersect(F.lit(names), F.map_keys("found"))),
    }
    # Most records have only declared fields, so they skip renaming, rescuing and the check for repeated fields.
    has_others = F.col("matched") < F.size("found")
    renamed = F.when(has_others & (F.col("matched") < len(names)), with_declared_names(F.col("found"), names))
    opened["fields"] = F.coalesce(renamed, F.col("found"))

    is_object = fields.isNotNull() & (line.endswith("}") | line.rlike(r"\}\s*$"))
    why_not = F.when(line.rlike(rf"^(?:[^\[{{]*+[\[{{]){{{_MAX_DEPTH}}}"), "the line is broken, or nested too deeply")
    broken = F.when(~is_object.eqNullSafe(True), why_not.otherwise("the line is not one JSON object"))
    broken = broken.when(has_others & has_twins(fields), "a field appears twice")
    broken = broken.when(has_half_a_character(record), f"the line {HALF_A_CHARACTER}")
    broken = F.coalesce(F.col(REASON), F.when(~F.is_valid_utf8(record), request.not_utf8), broken)
    rescued = F.when(has_others, rescue(F.map_filter(fields, lambda key, _: ~key.isin(names))))
    texts = {name: F.try_element_at(fields, F.lit(name)) for name in names}
    typed = converter(request, texts, (rescued, broken, record, form))
    steps = [value.alias(name) for name, value in opened.items()]
    return lambda records: typed(reduce(lambda frame, step: frame.select("*", step), steps, records))
