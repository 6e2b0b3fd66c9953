"""Turns Avro messages in Confluent's wire format into JSON, which is then read like any other.

Each is decoded by the schema that it was written with, and its fields are matched by name, so schemas may change.
"""

import json
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.avro.functions import from_avro

from lakehouse.readers.registry import Registry, Unusable
from lakehouse.readers.values import AVRO
from lakehouse.spark.columns import FORM, REASON, to_json
from lakehouse.spark.evaluation import once

_ID = "_schema_id"


class Avro:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._schemas: dict[int, Any] = {}

    def as_json(self, messages: DataFrame, is_plain: Column | None = None) -> DataFrame:
        """Replaces the bytes in `value` with JSON. If that fails, it has Base64, a `_reason` and the `_form` Avro.

        Where `is_plain`, bytes that are not in the wire format are taken as text.
        """
        value = F.col("value")
        is_framed = (F.length(value) >= 5) & (F.substring(value, 1, 1) == F.lit(b"\0"))
        messages = messages.withColumn(
            _ID, F.when(is_framed, F.conv(F.hex(F.substring(value, 2, 4)), 16, 10).cast("bigint"))
        )
        text = (
            F.when(F.col(_ID).isNull() & is_plain, value.cast("string"))
            if is_plain is not None
            else F.lit(None).cast("string")
        )
        fault = F.when(F.col(_ID).isNull(), "the message does not start with a schema's id, as Confluent's Avro does")
        for (id_,) in messages.select(_ID).dropna().distinct().collect():
            if isinstance(schema := self._schema(id_), Unusable):
                fault = F.coalesce(fault, F.when(F.col(_ID) == id_, str(schema)))
            else:
                text = F.coalesce(text, F.when(F.col(_ID) == id_, _decoded(F.substring(value, 6, 2**31 - 7), schema)))
        has_failed = F.col("_text").isNull() & value.isNotNull()
        fault = F.coalesce(fault, F.concat(F.lit("the message does not fit its schema "), F.col(_ID).cast("string")))
        columns = {
            "value": F.coalesce(F.col("_text"), F.base64(value)),
            REASON: F.coalesce(F.col(REASON), F.when(has_failed, fault)),
            FORM: F.when(has_failed, AVRO),
        }
        return messages.select("*", once(text).alias("_text")).withColumns(columns).drop(_ID, "_text")

    def _schema(self, id_: int) -> Any:
        if id_ not in self._schemas or isinstance(self._schemas[id_], Unusable):
            self._schemas[id_] = self._registry.schema(id_)
        return self._schemas[id_]


def _decoded(body: Column, schema: Any) -> Column:
    """The message as JSON, or null if it is damaged."""
    # Spark gives a damaged record as one of nulls. Wrapped in another, which adds no bytes, it is null itself.
    wrapped = {"type": "record", "name": "lakehouse_message", "fields": [{"name": "it", "type": schema}]}
    record = from_avro(body, json.dumps(wrapped), {"mode": "PERMISSIVE", "datetimeRebaseMode": "CORRECTED"})["it"]
    if not (isinstance(schema, dict) and schema["type"] == "record"):
        return record.cast("string")
    if embedded := _embedded_schema(schema):
        return F.concat(F.lit(f'{{"schema":{json.dumps(embedded)},"payload":'), to_json(record), F.lit("}"))
    return to_json(record)


def _embedded_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """For Debezium's envelope, the names of its row's encodings, as its JSON would embed them."""
    parts = {field["name"]: _not_null(field["type"]) for field in schema["fields"]}
    rows = [part for name in ("before", "after") if isinstance(part := parts.get(name), dict) and "fields" in part]
    if not (rows and "op" in parts):
        return None
    fields = []
    for field in rows[0]["fields"]:
        type_ = _not_null(field["type"])
        # Spark has already decoded Avro's own logical types. A type that was defined before is given by its name.
        name = type_ if isinstance(type_, str) else None if "logicalType" in type_ else type_.get("connect.name")
        fields.append({"field": field["name"], "name": name if "." in (name or "") else None})
    return {"fields": [{"field": image, "fields": fields} for image in ("before", "after")]}


def _not_null(type_: Any) -> Any:
    return next((part for part in type_ if part != "null"), "null") if isinstance(type_, list) else type_
