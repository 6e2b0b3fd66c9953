"""Takes the row out of Debezium's envelope, with whether it was deleted, its place in the log and its time."""

from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.column_names import CHANGED_AT, DEBEZIUM, DELETED, KAFKA, LOG_POSITION, REASON, SEQUENCE, SOURCE_FILE
from lakehouse.readers.changes.debezium_values import FIELDS, decoded, fault_in
from lakehouse.readers.changes.old_values import is_among_sql
from lakehouse.readers.formats.json_values import OBJECT, has_twins, parse
from lakehouse.readers.values.fields import Request
from lakehouse.spark.evaluation import Transform, let, once

_FACTS = {
    "op": "string",
    "table": "string",
    "ends_snapshot": "boolean",
    "is_tombstone": "boolean",
    "in_first_transaction": "boolean",
    "has_time": "boolean",  # of the database's, and not only of the envelope's
    "has_before": "boolean",  # an update with all of its old row
    "before": "string",  # an update's old values that differ, as JSON of undecoded texts
}
COLUMNS = {
    DELETED: "boolean",
    LOG_POSITION: "decimal(38,0)",
    CHANGED_AT: "timestamp",
    DEBEZIUM: f"struct<{','.join(f'`{name}`:{type_}' for name, type_ in _FACTS.items())}>",
}
ENVELOPE = "_envelope"

# A position's last digit tells what kind of change it is. The 18 before it give its place within a transaction.
SNAPSHOT_ROW, REMOVAL, WRITE = 0, 1, 2
TRANSACTION_UNIT = 10**19

_MAX_KEY_LENGTH = 4096

NO_ENVELOPE = "the record is not a Debezium envelope, which is JSON with an op"
NO_POSITION = "the change has no position: no readable lsn, or file and pos, is in its source"


def unwrapper(request: Request) -> Transform:
    """Replaces the envelope in `value` with its row, keeps it in `_envelope`, and adds `COLUMNS`."""
    text, top, change, source = map(F.col, ("value", "_top", "_change", "_source"))
    is_wrapped, op = F.map_contains_key(top, "payload") & ~F.map_contains_key(top, "op"), change["op"]
    image = F.when(op == "d", "before").otherwise("after")
    described = F.from_json(top["schema"], f"fields array<struct<field: string, fields: {FIELDS}>>")["fields"]
    # Each step uses the ones before it. They are few, since Spark Connect limits how deeply a plan may nest.
    steps = [
        {"_top": once(_object(text))},
        {"_change": once(F.when(is_wrapped, _object(top["payload"])).otherwise(top))},
        {
            "_source": once(_object(change["source"])),
            "_fields": once(F.get(F.filter(described, lambda part: part["field"] == image), 0)["fields"]),
            "_written": F.try_element_at(change, image),
            "_image": once(_object(F.try_element_at(change, image))),
            "_before": once(F.when(op == "u", _object(change["before"]))),
        },
        {"_row": once(decoded("_image", "_fields", request)), "_place": once(_position(source, op))},
    ]
    row, position = F.col("_row"), F.col("_place")
    fault = (
        F.when(change.isNull() | op.isNull(), NO_ENVELOPE)
        .when(op == "t", _truncated(request.truncates, position))
        .when(~op.isin("c", "u", "d", "r"), "the envelope's op is not c, u, d, r or t")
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
    selects = [[value.alias(name) for name, value in step.items()] for step in steps]

    def unwrap(records: DataFrame) -> DataFrame:
        opened = reduce(lambda frame, step: frame.select("*", *step), selects, records)
        changes = opened.where(is_kept).withColumns(columns).drop(*(name for step in steps for name in step))
        return _without_spent_tombstones(changes) if KAFKA in request.added else changes

    return unwrap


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
    facts = {
        "op": op,
        "table": F.nullif(F.concat_ws(".", *(source[part] for part in ("name", "db", "schema", "table"))), F.lit("")),
        "ends_snapshot": (op == "r") & source["snapshot"].isin("last", "last_in_data_collection"),
        "is_tombstone": source["tombstone"].isNotNull(),
        "in_first_transaction": (op != "r") & source["sequence"].rlike(r"^\[\s*null"),
        "has_time": _time(source).isNotNull(),
        "has_before": (F.size(before) >= F.size(after)) & (given >= F.least(F.size(after), F.lit(2))),
        "before": F.to_json(changed),
    }
    return F.struct(
        *((value.eqNullSafe(True) if _FACTS[name] == "boolean" else value).alias(name) for name, value in facts.items())
    )


def _object(text: Column) -> Column:
    """Parses exactly one JSON object. As an array, since from_json would take the first of two and ignore the rest."""
    objects = parse(F.concat(F.lit("["), text, F.lit("]")), f"array<{OBJECT}>")
    return let(objects, lambda found: F.when((F.size(found) == 1) & ~has_twins(F.get(found, 0)), F.get(found, 0)))


def _position(source: Column, op: Column) -> Column:
    """One number that rises with the log: the transaction's place, the change's within it, and a digit for its kind."""

    def number(text: Column) -> Column:
        return F.when(text.rlike(r"^\d{1,18}$"), text.cast("decimal(18,0)"))

    # PostgreSQL sends transactions in the order of their commits, so an lsn may lie before the commit that came last.
    sequence = F.from_json(source["sequence"], "array<string>")
    lsn = F.coalesce(number(source["lsn"]), number(F.get(sequence, 1)))
    in_postgres = F.when(lsn.isNotNull(), F.greatest(number(F.get(sequence, 0)), lsn))
    file = number(F.regexp_extract(source["file"], r"\.0*(\d{1,7})$", 1))
    in_mysql = (file * F.lit(10**11).cast("decimal(12,0)") + number(source["pos"])).try_cast("decimal(18,0)")
    # Flink CDC gives a snapshot's rows no place in the log.
    in_mysql = F.when((op == "r") & (source["file"] == ""), 0).otherwise(in_mysql).cast("decimal(18,0)")
    # A snapshot shows the rows before the change at its place.
    within = F.when(op == "r", 0).otherwise(F.coalesce(lsn, number(source["row"]), F.lit(0))).cast("string")
    kind = F.when(op == "r", SNAPSHOT_ROW).when(op.isin("d", "t"), REMOVAL).otherwise(WRITE).cast("string")
    digits = F.concat(F.coalesce(in_postgres, in_mysql).cast("string"), F.lpad(within, 18, "0"), kind)
    return digits.cast(COLUMNS[LOG_POSITION])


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
