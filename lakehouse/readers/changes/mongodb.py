"""MongoDB's documents, which Debezium sends as extended JSON within a string."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.readers.changes.encoded import let, time_text
from lakehouse.readers.formats.json_values import QUOTED
from lakehouse.spark.keys.bounds import literal

NO_KEY = (
    "MongoDB's delete has no document. Read it from Kafka, with its key as JSON, or set the connector's capture.mode "
    "to change_streams_update_full_with_pre_image"
)
NO_DOCUMENT = (
    "MongoDB's update has no document, as when that was deleted before Debezium looked it up. To have each, set the "
    "connector's capture.mode.full.update.type to post_image"
)

_NUMBER = r"-?\d++(?:\.\d++)?(?:[Ee][+-]?\d++)?"
# Each gives way to its group. None can match within a string, where a quote would have a backslash before it.
_WRAPPED = (
    rf'\{{\s*"\$number(?:Int|Long|Double|Decimal)"\s*:\s*"({_NUMBER})"\s*\}}',
    rf'\{{\s*"\$(?:oid|uuid|symbol|date|numberDouble|numberDecimal)"\s*:\s*({QUOTED})\s*\}}',
    rf'\{{\s*"\$binary"\s*:\s*({QUOTED})\s*,\s*"\$type"\s*:\s*"\w+"\s*\}}',
    rf'\{{\s*"\$binary"\s*:\s*\{{\s*"base64"\s*:\s*({QUOTED})\s*,\s*"subType"\s*:\s*"\w+"\s*\}}\s*\}}',
)
_DATE = r'\{\s*"\$date"\s*:\s*(?=-?\d{1,15}\s*\})'


def is_its(source: Column) -> Column:
    return (source["connector"] == "mongodb").eqNullSafe(True)


def as_plain_json(column: str) -> Column:
    """Gives the document in a column with plain numbers, texts for ids, ISO 8601 for dates and Base64 for bytes."""
    text = column
    for pattern in _WRAPPED:
        text = f"regexp_replace({text}, {literal(pattern)}, '$1')"
    time = time_text("bigint(trim(substring_index(part, '}', 1))) * 1000")
    dated = (
        f"""concat(coalesce('"' || {time} || 'Z"', '"beyond the year 9999"'), substring(part, instr(part, '}}') + 1))"""
    )
    parts = f"transform(split(document, {literal(_DATE)}), (part, place) -> if(place = 0, part, {dated}))"
    return F.expr(let(text, "document", f"array_join({parts}, '')"))


def document_of(key: Column) -> Column:
    """A document that has only the `_id` of a Kafka message's key."""
    text = key.cast("string")
    id_ = F.coalesce(F.get_json_object(text, "$.payload.id"), F.get_json_object(text, "$.id"))
    return F.concat(F.lit('{"_id": '), id_, F.lit("}"))
