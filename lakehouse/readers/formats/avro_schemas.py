"""Writes an Avro schema out as one that Spark can decode by: no references, no recursion, no type that it lacks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from lakehouse.readers.text.names import loose

Type = dict[str, Any]
"""A type that is written out. Even a primitive one is a dict, and a union has its `members`."""

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_NAMED = ("record", "error", "enum", "fixed")
_DEPTHS, _MAX_TYPES = (10, 5, 3, 2, 1), 20_000
_MAX_PRECISION = 38
_SPARK_KNOWS = ("date", "timestamp-millis", "timestamp-micros", "local-timestamp-millis", "local-timestamp-micros")


class Unusable(Exception):
    """No message with some schema's id can be read. The text is the reason that the quarantine shows."""


class Registered(NamedTuple):
    schema: Any
    references: Sequence[Any]
    """The schemas that it refers to, directly or not."""


class _TooLarge(Exception):
    pass


def written_out(registered: Registered) -> tuple[Type, int | None]:
    """Returns the type, and if it is recursive the depth to which it is written. A deeper message does not fit it."""
    definitions = dict(pair for schema in (*registered.references, registered.schema) for pair in _defined(schema, ""))
    for depth in _DEPTHS:
        try:
            writer = _Writer(definitions, depth)
            return writer.write(registered.schema, ""), depth if writer.has_cut else None
        except _TooLarge:
            continue
    raise Unusable(f"the message's schema has more than {_MAX_TYPES:,} fields")


def with_defaults(type_: Type, latest: Type) -> Type:
    """Adds the fields with a default that the `latest` version of the schema has gained."""
    if type_["type"] == "union":
        return type_ | {"members": [with_defaults(member, latest) for member in type_["members"]]}
    namesakes = (each for each in latest.get("members", [latest]) if _identity(each) == _identity(type_))
    if (later := next(namesakes, None)) is None:
        return type_
    if parts := [part for part in ("items", "values") if part in type_]:
        return type_ | {part: with_defaults(type_[part], later[part]) for part in parts}
    if type_["type"] != "record":
        return type_
    types = {field["name"]: field["type"] for field in later["fields"]}
    own = [f | {"type": with_defaults(f["type"], types.get(f["name"], f["type"]))} for f in type_["fields"]]
    known = {loose(field["name"]) for field in own}
    gained = (f for f in later["fields"] if known.isdisjoint(map(loose, (f["name"], *f.get("aliases", ())))))
    return type_ | {
        "fields": own + [field | {"is_gained": True} for field in gained if field.get("default") is not None]
    }


def for_spark(type_: Type, path: str = "t") -> Any:
    """As Avro's JSON. A type is named for its place, since a name may be defined only once."""
    kind = type_["type"]
    if kind == "union":
        return [for_spark(member, f"{path}_{place}") for place, member in enumerate(type_["members"])]
    kept: Type = {key: type_[key] for key in ("type", "symbols", "size") if key in type_}
    if is_decoded_by_spark(type_):
        kept |= {key: type_[key] for key in ("logicalType", "precision", "scale") if key in type_}
    if kind in _NAMED:
        kept["name"] = path
    if kind == "record":
        kept["fields"] = [
            {"name": field["name"], "type": for_spark(field["type"], f"{path}_{place}")}
            | ({"default": field["default"]} if field.get("is_gained") else {})
            for place, field in enumerate(type_["fields"])
        ]
    return kept | {part: for_spark(type_[part], f"{path}_0") for part in ("items", "values") if part in type_}


def is_decoded_by_spark(type_: Type) -> bool:
    """Whether it has a logical type that Spark knows."""
    logical = type_.get("logicalType")
    return logical in _SPARK_KNOWS or (logical == "decimal" and type_.get("precision", 0) <= _MAX_PRECISION)


def not_null(type_: Type) -> list[Type]:
    return [member for member in type_.get("members", [type_]) if member["type"] != "null"]


class _Writer:
    def __init__(self, definitions: dict[str, Any], depth: int) -> None:
        self._definitions, self._depth = definitions, depth
        self._open: Counter[str] = Counter()
        self._written = count(1)
        self.has_cut = False

    def write(self, schema: Any, namespace: str) -> Type:
        if next(self._written) > _MAX_TYPES:
            raise _TooLarge
        if isinstance(schema, list):
            return {"type": "union", "members": [self.write(member, namespace) for member in schema]}
        schema = {"type": schema} if isinstance(schema, str) else schema
        kind = schema["type"]
        if kind in (*_PRIMITIVES, "array", "map"):
            return dict(schema) | {p: self.write(schema[p], namespace) for p in ("items", "values") if p in schema}
        if not isinstance(kind, str):
            return self.write(kind, namespace)
        name = _full_name(schema, namespace) if kind in _NAMED else _full_name({"name": kind}, namespace)
        return self._named(name if name in self._definitions else kind)

    def _named(self, name: str) -> Type:
        if name not in self._definitions:
            raise Unusable(f"the message's schema does not define its type {name}")
        schema: Type = self._definitions[name] | {"name": name}
        if "fields" not in schema:
            return schema
        if self._open[name] == self._depth:
            self.has_cut = True
            return {"type": "enum", "name": name, "symbols": []}  # No value fits this.
        self._open[name] += 1
        fields = [field | {"type": self.write(field["type"], name.rpartition(".")[0])} for field in schema["fields"]]
        self._open[name] -= 1
        return schema | {"type": "record", "fields": fields}


def _defined(schema: Any, namespace: str) -> Iterator[tuple[str, Any]]:
    """The named types in a schema, by their full names."""
    if isinstance(schema, list):
        for member in schema:
            yield from _defined(member, namespace)
    elif isinstance(schema, dict):
        if schema["type"] in _NAMED:
            yield (name := _full_name(schema, namespace)), schema
            namespace = name.rpartition(".")[0]
        parts = [schema[part] for part in ("type", "items", "values") if part in schema]
        yield from _defined(parts + [field["type"] for field in schema.get("fields", ())], namespace)


def _full_name(schema: Any, namespace: str) -> str:
    name, namespace = str(schema["name"]), schema.get("namespace", namespace)
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _identity(type_: Type) -> tuple[str, str | None]:
    return type_["type"], type_.get("name")
