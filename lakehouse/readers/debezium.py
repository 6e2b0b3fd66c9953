"""Takes the row out of Debezium's envelope, with whether it was deleted, its place in the log and its time."""

import hashlib
import uuid
from functools import reduce

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.debezium_values import FIELDS, decoded, fault_in
from lakehouse.readers.json_values import OBJECT, has_twins, parse
from lakehouse.readers.values import Request
from lakehouse.spark.columns import CHANGED_AT, DELETED, LOG_POSITION, REASON, col
from lakehouse.spark.evaluation import Transform, let, once

COLUMNS = {DELETED: "boolean", LOG_POSITION: "decimal(38,0)", CHANGED_AT: "timestamp"}
ENVELOPE = "_envelope"

_UNAVAILABLE = "__debezium_unavailable_value"


def unwrapper(request: Request) -> Transform:
    """Replaces the envelope in `value` with its row, keeps it in `_envelope`, adds `COLUMNS`, and drops tombstones."""
    text, top, change, source = map(F.col, ("value", "_top", "_change", "_source"))
    is_wrapped, op = F.map_contains_key(top, "payload") & ~F.map_contains_key(top, "op"), change["op"]
    image = F.when(op == "d", "before").otherwise("after")
    described = F.from_json(top["schema"], f"fields array<struct<field: string, fields: {FIELDS}>>")["fields"]
    steps = {
        "_top": once(_object(text)),
        "_change": once(F.when(is_wrapped, _object(top["payload"])).otherwise(top)),
        "_source": once(_object(change["source"])),
        "_fields": once(F.get(F.filter(described, lambda part: part["field"] == image), 0)["fields"]),
        "_written": F.try_element_at(change, image),
        "_image": once(_object(F.col("_written"))),
        "_row": once(decoded("_image", "_fields", request)),
        "_place": once(_position(source, op)),
    }
    row, position = F.col("_row"), F.col("_place")
    fault = (
        F.when(change.isNull() | op.isNull(), "the record is not a Debezium envelope, which is JSON with an op")
        .when(op == "t", _truncated(request, position))
        .when(~op.isin("c", "u", "d", "r"), "the envelope's op is not c, u, d or r")
        .when(row.isNull(), F.concat(F.lit("the envelope has no row in "), image))
        .when(position.isNull(), "the change has no position: no readable lsn, or file and pos, is in its source")
        .otherwise(fault_in(row))
    )
    columns = {
        ENVELOPE: text,
        "value": F.coalesce(F.to_json(row), F.lit("{}")),
        REASON: F.coalesce(F.col(REASON), F.when(F.is_valid_utf8(text), fault)),
        DELETED: op == "d",
        LOG_POSITION: position,
        CHANGED_AT: F.coalesce(_time(source), _time(change)),
    }
    is_tombstone = text.rlike(r"^\s*(null)?\s*$") | (is_wrapped & top["payload"].isNull())
    is_kept = F.col(REASON).isNotNull() | ~is_tombstone.eqNullSafe(True)
    selects = [value.alias(name) for name, value in steps.items()]
    return lambda records: (
        reduce(lambda frame, step: frame.select("*", step), selects, records)
        .where(is_kept)
        .withColumns(columns)
        .drop(*steps)
    )


def placeholder_test(field: T.StructField) -> Column | None:
    """Tests for what Debezium sends in place of a large value that an update left alone. None if the type has none."""
    codes = list(_UNAVAILABLE.encode())
    as_uuid = str(uuid.UUID(bytes=hashlib.md5(_UNAVAILABLE.encode(), usedforsecurity=False).digest(), version=3))
    value, text = col(field.name), F.lit(_UNAVAILABLE)
    tests = {
        "string": lambda: value.isin(_UNAVAILABLE, f'{{"{_UNAVAILABLE}":"{_UNAVAILABLE}"}}', f'["{_UNAVAILABLE}"]'),
        "binary": lambda: value == text.cast("binary"),
        "array<string>": lambda: (value == F.array(text)) | (value == F.array(F.lit(as_uuid))),
        "array<binary>": lambda: value == F.array(text.cast("binary")),
        "array<int>": lambda: value == F.lit(codes),
        "array<bigint>": lambda: value == F.lit(codes).cast("array<bigint>"),
        "map<string,string>": lambda: F.map_contains_key(value, _UNAVAILABLE),
    }
    test = tests.get(field.dataType.simpleString())
    return test().eqNullSafe(True) if test else None


def _object(text: Column) -> Column:
    """Parses exactly one JSON object. As an array, since from_json would take the first of two and ignore the rest."""
    objects = parse(F.concat(F.lit("["), text, F.lit("]")), f"array<{OBJECT}>")
    return let(objects, lambda found: F.when((F.size(found) == 1) & ~has_twins(F.get(found, 0)), F.get(found, 0)))


def _position(source: Column, op: Column) -> Column:
    """One number that rises with the log: the transaction's place, the change's within it, and a digit for ties."""

    def number(text: Column) -> Column:
        return F.when(text.rlike(r"^\d{1,18}$"), text.cast("decimal(18,0)"))

    # PostgreSQL sends transactions in the order of their commits, so an lsn may lie before the commit that came last.
    sequence = F.from_json(source["sequence"], "array<string>")
    lsn = F.coalesce(number(source["lsn"]), number(F.get(sequence, 1)))
    in_postgres = F.when(lsn.isNotNull(), F.greatest(number(F.get(sequence, 0)), lsn))
    file = number(F.regexp_extract(source["file"], r"\.0*(\d{1,7})$", 1))
    in_mysql = (file * F.lit(10**11).cast("decimal(12,0)") + number(source["pos"])).try_cast("decimal(18,0)")
    # A snapshot shows the rows before the change at its place. A change of key is a delete and then a create.
    within = F.when(op == "r", 0).otherwise(F.coalesce(lsn, number(source["row"]), F.lit(0))).cast("string")
    tie = F.when(op == "r", "0").when(op == "d", "1").otherwise("2")
    digits = F.concat(F.coalesce(in_postgres, in_mysql).cast("string"), F.lpad(within, 18, "0"), tie)
    return digits.cast(COLUMNS[LOG_POSITION])


def _time(fields: Column) -> Column:
    micros = F.coalesce(
        fields["ts_us"].try_cast("bigint"), F.try_multiply(fields["ts_ms"].try_cast("bigint"), F.lit(1000))
    )
    return F.when(micros > 0, F.timestamp_micros(micros))


def _truncated(request: Request, position: Column) -> Column:
    erase = F.concat(
        F.lit(f'erase them from this source with --where "{LOG_POSITION} < '), position.cast("string"), F.lit('"')
    )
    erase = F.coalesce(erase, F.lit("erase them from this source"))
    if request.quarantines_truncates:
        return F.concat(F.lit("the table was truncated, and its earlier changes still count; "), erase)
    stop = (
        "The database's table was truncated, and the log does not say which rows went. Nothing of this batch was "
        'published. To go on, declare truncates="quarantine". The earlier changes then still count, until you '
    )
    return F.raise_error(F.concat(F.lit(stop), erase)).cast("string")
