"""Takes the row out of Debezium's envelope, with whether it was deleted, its place in the log and its time."""

from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.column_names import CHANGED_AT, DEBEZIUM, DELETED, KAFKA, LOG_POSITION, REASON, SEQUENCE, SOURCE_FILE
from lakehouse.readers.changes import flattened, mongodb, positions
from lakehouse.readers.changes.debezium_values import FIELDS, decoded, fault_in
from lakehouse.readers.changes.old_values import is_among_sql
from lakehouse.readers.formats.json_values import OBJECT, has_twins, parse
from lakehouse.readers.values.fields import Request
from lakehouse.spark.columns import no_text
from lakehouse.spark.evaluation import Transform, let, once

_FACTS = {
    "op": "string",
    "table": "string",
    "ends_snapshot": "boolean",
    "is_tombstone": "boolean",
    "in_first_transaction": "boolean",
    "has_time": "boolean",  # of the database's, and not only of the envelope's
    "has_before": "boolean",  # an update with all of its old row, or one that needs none
    "before": "string",  # an update's old values that differ, as JSON of undecoded texts
}
COLUMNS = {
    DELETED: "boolean",
    LOG_POSITION: positions.TYPE,
    CHANGED_AT: "timestamp",
    DEBEZIUM: f"struct<{','.join(f'`{name}`:{type_}' for name, type_ in _FACTS.items())}>",
}
ENVELOPE = "_envelope"

_MAX_KEY_LENGTH = 4096
_PARTS = ("_change", "_source", "_fields", "_new", "_old")

NO_ENVELOPE = "the record is not a Debezium envelope, which is JSON with an op"
NO_POSITION = "the change has no position: its source has no readable lsn, file and pos, commit_lsn, scn or ord"


def unwrapper(request: Request) -> Transform:
    """Replaces the envelope in `value` with its row, keeps it in `_envelope`, and adds `COLUMNS`."""
    text, top, change, source = map(F.col, ("value", "_top", "_change", "_source"))
    op, image, is_document = change["op"], _image_of(change), mongodb.is_its(source)
    is_wrapped = F.map_contains_key(top, "payload") & ~F.map_contains_key(top, "op")
    if request.is_flattened:  # The row itself may have a column of that name.
        is_wrapped &= F.map_contains_key(top, "schema") & (F.size(top) == 2)
    in_log_order = F.when(source[flattened.IN_LOG_ORDER].isNotNull(), positions.kind(op).cast(positions.TYPE))
    # Each step uses the ones before it. They are few, since Spark Connect limits how deeply a plan may nest.
    steps = [
        {"_top": once(_object(text))},
        {"_opened": once(F.when(is_wrapped, _object(top["payload"])).otherwise(top))},
        {"_parts": F.inline(F.array(_parts(request, is_wrapped)))},
        {
            "_written": once(F.when(is_document, mongodb.as_plain_json("_new")).otherwise(F.col("_new"))),
            "_before": once(_object(F.when(is_document, mongodb.as_plain_json("_old")).otherwise(F.col("_old")))),
        },
        {
            "_image": once(
                flattened.row(_object(F.col("_written"))) if request.is_flattened else _object(F.col("_written"))
            )
        },
        {
            "_row": once(F.when(is_document, F.col("_image")).otherwise(decoded("_image", "_fields", request))),
            "_place": once(F.coalesce(in_log_order, positions.position(source, op))),
        },
    ]
    row, position = F.col("_row"), F.col("_place")
    fault = (
        F.when(change.isNull() | op.isNull(), NO_ENVELOPE)
        .when(op == "t", _truncated(request.truncates, position))
        .when(~op.isin("c", "u", "d", "r"), "the envelope's op is not c, u, d, r or t")
        .when(F.col("_new").isNull() & is_document, F.when(op == "d", mongodb.NO_KEY).otherwise(mongodb.NO_DOCUMENT))
        .when(row.isNull(), F.concat(F.lit("the envelope has no row in "), image))
        .when(position.isNull() & source["tombstone"].isNull(), NO_POSITION)
        .otherwise(fault_in(row))
    )
    columns = {
        ENVELOPE: text,
        "value": F.coalesce(F.to_json(row), F.lit("{}")),
        REASON: F.coalesce(F.col(REASON), F.when(F.is_valid_utf8(text), fault)),
        DELETED: op.isin("d", "t"),
        LOG_POSITION: position,
        CHANGED_AT: F.coalesce(_time(source), _time(change)),
        DEBEZIUM: _facts(op, source, request.schema.names),
    }
    is_empty = text.rlike(r"^\s*(null)?\s*$") | (is_wrapped & top["payload"].isNull())  # a tombstone without its key
    is_kept = F.col(REASON).isNotNull() | ~is_empty.eqNullSafe(True)
    selects = [[value.alias(*_PARTS if name == "_parts" else [name]) for name, value in step.items()] for step in steps]
    temporary = [*_PARTS, *(name for step in steps for name in step)]

    def unwrap(records: DataFrame) -> DataFrame:
        opened = reduce(lambda frame, step: frame.select("*", *step), selects, records)
        changes = opened.where(is_kept).withColumns(columns).drop(*temporary)
        return _without_spent_tombstones(changes) if KAFKA in request.added else changes

    return unwrap


def _image_of(change: Column) -> Column:
    return F.when(change["op"] == "d", "before").otherwise("after")


def _parts(request: Request, is_wrapped: Column) -> Column:
    """A struct of the `_PARTS`: the envelope, its source, the embedded schema's fields, and the texts of its rows."""
    top, opened, kafka = F.col("_top"), F.col("_opened"), F.col(KAFKA) if KAFKA in request.added else None
    described = F.from_json(top["schema"], f"fields array<struct<field: string, fields: {FIELDS}>>")["fields"]
    fields = F.get(F.filter(described, lambda part: part["field"] == _image_of(opened)), 0)["fields"]
    row = F.try_element_at(opened, _image_of(opened))
    if kafka is not None:
        lacks_key = (opened["op"] == "d") & mongodb.is_its(_object(opened["source"]))
        row = F.coalesce(row, F.when(lacks_key, mongodb.document_of(kafka["key"])))
    parts = [opened, _object(opened["source"]), fields, row, F.when(opened["op"] == "u", opened["before"])]
    if request.is_flattened:
        flat = [
            flattened.envelope(opened, F.lit(None).cast("timestamp") if kafka is None else kafka["timestamp"]),
            flattened.source(opened),
            F.from_json(F.when(is_wrapped, top["schema"]), f"fields {FIELDS}")["fields"],
            F.when(is_wrapped, top["payload"]).otherwise(F.col("value")),
            no_text(),
        ]
        parts = [F.when(flattened.is_flat(opened), new).otherwise(part) for new, part in zip(flat, parts, strict=True)]
    return F.struct(*(part.alias(name) for part, name in zip(parts, _PARTS, strict=True)))


def tombstone_as_delete(key: Column, time: Column) -> Column:
    """Writes a tombstone's key as the envelope of a delete that has no position."""
    is_wrapped = F.get_json_object(key, "$.schema.fields").isNotNull()
    row = F.when(is_wrapped, F.get_json_object(key, "$.payload")).when(F.json_object_keys(key).isNotNull(), key)
    fields = F.when(is_wrapped, F.get_json_object(key, "$.schema.fields"))
    return F.format_string(
        '{"schema":{"fields":[{"field":"before","fields":%s}]},'
        '"payload":{"op":"d","before":%s,"source":{"tombstone":true},"ts_ms":%s}}',
        *(F.coalesce(part, F.lit("null")) for part in (fields, row, F.unix_millis(time).cast("string"))),
    )


def _without_spent_tombstones(changes: DataFrame) -> DataFrame:
    """Drops each tombstone that follows its delete, as all do until a topic is compacted."""
    deleted_key = F.when(F.col(DELETED), F.col(KAFKA)["key"])
    previous = F.lag(deleted_key).over(Window.partitionBy(SOURCE_FILE).orderBy(SEQUENCE))
    is_spent = F.col(DEBEZIUM)["is_tombstone"] & (previous == deleted_key)
    return changes.withColumn("_is_spent", is_spent.eqNullSafe(True)).where("NOT _is_spent").drop("_is_spent")


def _facts(op: Column, source: Column, declared: Sequence[str]) -> Column:
    """What a fold must know of a change beside its row, as `_FACTS` lists it."""
    before, after = F.col("_before"), F.col("_image")
    # Only keys are looked up in it, and no database has a key as long as this.
    is_kept = f"coalesce(length(text), 0) <= {_MAX_KEY_LENGTH} AND {is_among_sql('name', declared)}"
    changed = F.expr(f"map_filter(_before, (name, text) -> NOT text <=> try_element_at(_image, name) AND {is_kept})")
    given = F.size(F.array_compact(F.map_values(before)))
    has_old_row = (F.size(before) >= F.size(after)) & (given >= F.least(F.size(after), F.lit(2)))
    needs_none = mongodb.is_its(source) | source[flattened.IS_UPSERT].isNotNull()
    facts = {
        "op": op,
        "table": F.nullif(
            F.concat_ws(".", *(source[part] for part in ("name", "db", "schema", "table", "collection"))), F.lit("")
        ),
        "ends_snapshot": (op == "r") & source["snapshot"].isin("last", "last_in_data_collection"),
        "is_tombstone": source["tombstone"].isNotNull(),
        "in_first_transaction": (op != "r") & source["sequence"].rlike(r"^\[\s*null"),
        "has_time": _time(source).isNotNull() | mongodb.is_its(source),
        "has_before": has_old_row | needs_none,
        "before": F.to_json(changed),
    }
    return F.struct(
        *((value.eqNullSafe(True) if _FACTS[name] == "boolean" else value).alias(name) for name, value in facts.items())
    )


def _object(text: Column) -> Column:
    """Parses exactly one JSON object. As an array, since from_json would take the first of two and ignore the rest."""
    objects = parse(F.concat(F.lit("["), text, F.lit("]")), f"array<{OBJECT}>")
    return let(objects, lambda found: F.when((F.size(found) == 1) & ~has_twins(F.get(found, 0)), F.get(found, 0)))


def _time(fields: Column) -> Column:
    micros = F.coalesce(
        fields["ts_us"].try_cast("bigint"), F.try_multiply(fields["ts_ms"].try_cast("bigint"), F.lit(1000))
    )
    return F.when(micros > 0, F.timestamp_micros(micros))


def _truncated(truncates: str, position: Column) -> Column:
    """The reason to quarantine a truncate, if there is one."""
    if truncates == "quarantine":
        return F.lit('the table was truncated, and its earlier changes still count, as truncates="quarantine" asks')
    stop = "The database's table was truncated, and {}. Nothing of this batch was published. To go on, {}"
    keep = 'declare truncates="quarantine", which keeps its rows.'
    if truncates == "stop":
        message = stop.format('the source has truncates="stop"', f"leave that out, which removes its rows. Or {keep}")
        return F.raise_error(message).cast("string")
    return F.when(position.isNull(), F.raise_error(stop.format("the truncate has no position", keep)).cast("string"))
