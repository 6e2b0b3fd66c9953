"""Gives the values of Avro's logical types that Spark lacks as text, and names Debezium's encodings."""

from collections.abc import Collection
from typing import Any

from lakehouse.column_names import quote
from lakehouse.readers.changes.encoded import MAX_DIGITS, decimal_text, time_of_day_text, time_text
from lakehouse.readers.formats.avro_schemas import Type, is_decoded_by_spark, not_null
from lakehouse.readers.text.names import loose
from lakehouse.spark.keys.bounds import literal

_ENCODINGS = {
    "time-millis": "io.debezium.time.Time",
    "time-micros": "io.debezium.time.MicroTime",
    "timestamp-nanos": "io.debezium.time.NanoTimestamp",
    "local-timestamp-nanos": "io.debezium.time.NanoTimestamp",
}


def is_envelope(type_: Type) -> bool:
    return _row_of(type_) is not None


def embedded_schema(event: Type) -> dict[str, Any]:
    """The encodings of an envelope's row or a flattened one, as Debezium's JSON would embed them."""
    if (row := _row_of(event)) is None:
        return _described(event)
    return {"fields": [_described(row) | {"field": image} for image in ("before", "after")]}


def readable(value: str, type_: Type, keeps_times: bool, numbers: Collection[str] = ()) -> str:
    """SQL for the `value` that Spark has decoded, with text for each part that it could not.

    Times stay numbers with `keeps_times`, and in the fields that are declared `numbers`.
    """
    members = not_null(type_)
    if len(members) != 1:  # Spark gives a struct of the members, unless they are numbers of two widths.
        if {member["type"] for member in members} in ({"int", "long"}, {"float", "double"}):
            return value
        fields = [{"name": f"member{place}", "type": member} for place, member in enumerate(members)]
        return readable(value, {"type": "record", "fields": fields}, keeps_times)
    type_ = members[0]
    if type_["type"] == "record":
        given = {field["name"]: f"{value}.{quote(field['name'])}" for field in type_["fields"]}
        parts = {
            field["name"]: readable(given[field["name"]], field["type"], keeps_times or loose(field["name"]) in numbers)
            for field in type_["fields"]
        }
        struct = ", ".join(f"{literal(name)}, {part}" for name, part in parts.items())
        return value if parts == given else f"if({value} IS NULL, NULL, named_struct({struct}))"
    if inner := type_.get("items") or type_.get("values"):
        if (part := readable("part", inner, keeps_times)) == "part":
            return value
        return (
            f"transform({value}, part -> {part})"
            if "items" in type_
            else f"transform_values({value}, (_, part) -> {part})"
        )
    return _scalar(value, type_, keeps_times)


def _scalar(value: str, type_: Type, keeps_times: bool) -> str:
    logical = None if is_decoded_by_spark(type_) else type_.get("logicalType")
    if logical == "decimal":
        too_long = f"'more than {MAX_DIGITS} digits, in Base64: ' || base64({value})"
        return f"coalesce({decimal_text(value, str(int(type_.get('scale', 0))))}, {too_long})"
    if keeps_times or logical not in _ENCODINGS:
        return value
    if logical.startswith("time-"):
        return time_of_day_text(f"bigint({value}) * 1000" if logical == "time-millis" else value)
    zone = "" if logical.startswith("local-") else "Z"
    return f"{time_text(f'floor(cast({value} AS decimal(19, 0)) / 1000)')} || '{zone}'"


def _row_of(type_: Type) -> Type | None:
    parts = {field["name"]: not_null(field["type"]) for field in type_.get("fields", ())}
    rows = (row for name in ("before", "after") for row in parts.get(name, ()) if row["type"] == "record")
    return next(rows, None) if "op" in parts else None


def _described(type_: Type) -> dict[str, Any]:
    if len(members := not_null(type_)) != 1:
        return {}
    type_ = members[0]
    if logical := type_.get("logicalType"):
        return {"name": _ENCODINGS.get(logical)}
    name = type_.get("connect.name", type_.get("name"))
    described = {"type": type_["type"], "name": name, "parameters": type_.get("connect.parameters")}
    described |= {part: _described(type_[part]) for part in ("items", "values") if part in type_}
    if "fields" in type_:
        described["fields"] = [_described(field["type"]) | {"field": field["name"]} for field in type_["fields"]]
    return {key: part for key, part in described.items() if part is not None}
