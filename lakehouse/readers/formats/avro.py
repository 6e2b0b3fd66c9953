"""Turns Avro messages in Confluent's wire format into JSON, which is then read like any other.

Each is decoded by the schema that it was written with, and its fields are matched by name, so schemas may change.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.avro.functions import from_avro
from pyspark.sql.types import NumericType, StructType

from lakehouse.column_names import FORM, REASON
from lakehouse.readers.formats.avro_schemas import Type, Unusable, for_spark, not_null, with_defaults, written_out
from lakehouse.readers.formats.avro_values import embedded_schema, is_envelope, readable
from lakehouse.readers.kafka.registry import Registry
from lakehouse.readers.text.names import loose
from lakehouse.readers.values.fields import AVRO, Request
from lakehouse.spark.columns import to_json
from lakehouse.spark.evaluation import once, select_once
from lakehouse.spark.failures import explain

_ID = "_schema_id"
# What a schema that is not Avro makes our code raise.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class _Decoding(NamedTuple):
    written: Type
    read: Type
    """The same, with the defaults of later versions."""

    unfit: str
    """The reason to quarantine a message that does not fit."""


class Avro:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._decodings: dict[int, _Decoding | None] = {}

    def as_json(self, messages: DataFrame, request: Request, is_plain: Column | None = None) -> DataFrame:
        """Replaces the bytes in `value` with JSON. If that fails, it has Base64, a `_reason` and the `_form` Avro.

        Where `is_plain`, bytes that are not in the wire format are taken as text. A time stays a number
        where the `request` declares one. A message under a JSON Schema is JSON already.
        """
        value = F.col("value")
        is_framed = (F.length(value) >= 5) & (F.substring(value, 1, 1) == F.lit(b"\0"))
        messages = messages.withColumn(
            _ID, F.when(is_framed, F.conv(F.hex(F.substring(value, 2, 4)), 16, 10).cast("bigint"))
        )
        text = F.when(F.col(_ID).isNull() & (F.lit(False) if is_plain is None else is_plain), value.cast("string"))
        fault = F.when(F.col(_ID).isNull(), "the message does not start with a schema's id, as Confluent's Avro does")
        numbers = {loose(field.name) for field in request.schema if isinstance(field.dataType, NumericType)}
        numbers, body = set() if request.has_envelope else numbers, F.substring(value, 6, 2**31 - 7)
        records = {}
        for id_, decoding in self._decodings_of(messages).items():
            is_its = F.col(_ID) == id_
            if decoding is None:
                text = text.when(is_its, body.cast("string"))
                continue
            fault = fault.when(is_its, decoding if isinstance(decoding, str) else decoding.unfit)
            if not isinstance(decoding, str):
                records[f"_record{id_}"] = F.when(is_its, _decoded(body, decoding))
                text = text.when(is_its, _as_json(f"_record{id_}", decoding.read, numbers, is_row=request.is_flattened))
        has_failed = F.col("_text").isNull() & value.isNotNull()
        columns = {
            "value": F.coalesce(F.col("_text"), F.base64(value)),
            REASON: F.coalesce(F.col(REASON), F.when(has_failed, fault)),
            FORM: F.when(has_failed, AVRO),
        }
        decoded = select_once(messages, ["*", *(record.alias(name) for name, record in records.items())])
        return decoded.select("*", once(text).alias("_text")).withColumns(columns).drop(_ID, "_text", *records)

    def _decodings_of(self, messages: DataFrame) -> dict[int, _Decoding | str | None]:
        """For each schema's id, how to decode its messages, or why none can be. It is None for JSON."""
        ids = sorted(id_ for (id_,) in messages.select(_ID).dropna().distinct().collect())
        found: dict[int, _Decoding | str | None] = {}
        for id_ in ids:
            try:
                if id_ not in self._decodings:
                    self._decodings[id_] = self._decoding(id_, messages)
                found[id_] = self._decodings[id_]
            except Unusable as reason:
                found[id_] = str(reason)
        return found

    def _decoding(self, id_: int, messages: DataFrame) -> _Decoding | None:
        try:
            if (registered := self._registry.schema(id_)) is None:
                return None
            written, depth = written_out(registered)
        except _MALFORMED as error:
            raise Unusable(f"the schema {id_} is not valid Avro: {explain(error)}") from error
        unfit = f"the message does not fit its schema {id_}"
        unfit += f", or nests a type more than {depth} deep" if depth else ""
        read = written
        with suppress(Unusable, *_MALFORMED):  # A fault in a later version is no fault of these messages.
            if not is_envelope(written) and (latest := self._registry.latest(id_)):
                read = with_defaults(written, written_out(latest)[0])
        decoding = _Decoding(written, read, unfit)
        try:
            _analyze(messages, decoding)
        except Exception as error:
            _analyze(messages, _Decoding({"type": "int"}, {"type": "int"}, ""))  # Spark itself may be at fault.
            raise Unusable(f"Spark cannot read by the schema {id_}: {explain(error)[:300]}") from error
        return decoding


def _analyze(messages: DataFrame, decoding: _Decoding) -> StructType:
    records = messages.select(_decoded(F.col("value"), decoding).alias("record"))
    return records.select(_as_json("record", decoding.read, ())).schema


def _decoded(body: Column, decoding: _Decoding) -> Column:
    """The message as a struct with the one field `it`, which is null if the message is damaged."""

    def wrapped(type_: Type) -> str:
        # Spark gives a damaged record as one of nulls. Wrapped in another, which adds no bytes, it is null itself.
        return json.dumps({"type": "record", "name": "message", "fields": [{"name": "it", "type": for_spark(type_)}]})

    options: dict[str, Any] = {"mode": "PERMISSIVE", "datetimeRebaseMode": "CORRECTED"}
    if decoding.read != decoding.written:
        options["avroSchema"] = wrapped(decoding.read)
    return from_avro(body, wrapped(decoding.written), options)


def _as_json(column: str, type_: Type, numbers: Collection[str], *, is_row: bool = False) -> Column:
    """Debezium's envelope, or the row that it `is_row` from one, gets the schema that tells its encodings."""
    is_debeziums = is_row or is_envelope(type_)
    value = F.expr(readable(f"{column}.it", type_, is_debeziums, numbers))
    if [member["type"] for member in not_null(type_)] != ["record"]:
        return value.cast("string")
    if is_debeziums:
        return F.concat(
            F.lit(f'{{"schema":{json.dumps(embedded_schema(type_))},"payload":'), to_json(value), F.lit("}")
        )
    return to_json(value)
