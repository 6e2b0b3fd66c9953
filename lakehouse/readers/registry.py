"""Fetches Avro schemas from a Confluent schema registry."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import requests

from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.readers.kafka_settings import value_of

_TIMEOUT_SECONDS = 10
_NO_SUCH_SCHEMA = 40403


class Registry:
    def __init__(self, url: str) -> None:
        """`url` may be a `dagster.EnvVar`, and may hold a user and a password."""
        if not (hasattr(url, "env_var_name") or re.match(r"https?://", str(url))):
            raise DeclarationError('schema_registry is not a URL. Write it as "https://user:password@host:8081".')
        self._url = url

    def schema(self, id_: int) -> Any:
        """The Avro schema, with those that it refers to written out. If there is none, it returns an `Unusable`."""
        found = self._get(f"schemas/ids/{id_}", may_lack=True)
        if found is None:
            return Unusable(f"the registry has no schema {id_}")
        if (type_ := found.get("schemaType", "AVRO")) != "AVRO":
            return Unusable(f"the schema {id_} is {type_}, and only Avro is read")
        return _with_references(json.loads(found["schema"]), self._references(found), set())

    def _references(self, found: Mapping[str, Any]) -> dict[str, Any]:
        schemas: dict[str, Any] = {}
        for reference in found.get("references", ()):
            other = self._get(f"subjects/{quote(reference['subject'], safe='')}/versions/{reference['version']}")
            schemas |= {**self._references(other), reference["name"]: json.loads(other["schema"])}
        return schemas

    def _get(self, path: str, *, may_lack: bool = False) -> Any:
        url = value_of(self._url).rstrip("/")
        try:
            reply = requests.get(f"{url}/{path}", timeout=_TIMEOUT_SECONDS)
            # Only the registry's own word counts. A proxy in front of one that is away may answer 404 too.
            if may_lack and reply.status_code == 404 and reply.json().get("error_code") == _NO_SUCH_SCHEMA:
                return None
            if reply.ok and "schema" in reply.json():
                return reply.json()
            cause = f"it answered {reply.status_code}, without a schema"
        except requests.RequestException as error:  # Its text would show the password.
            cause = type(error).__name__
        raise LakehouseError(
            f"The schema registry at {re.sub('://.*@', '://', url)} did not give {path}: {cause}. "
            "Nothing was read or quarantined, and the batch is tried again."
        )


class Unusable(str):
    """Why the messages with some schema's id cannot be read."""


def _with_references(schema: Any, named: Mapping[str, Any], written: set[str], namespace: str = "") -> Any:
    """Writes out each of the `named` types where it is first used, since Spark takes one whole schema."""
    if isinstance(schema, list):
        return [_with_references(part, named, written, namespace) for part in schema]
    if isinstance(schema, dict):
        namespace = schema.get("namespace", namespace)
        parts = (key for key in ("type", "items", "values", "fields") if key in schema)
        return schema | {key: _with_references(schema[key], named, written, namespace) for key in parts}
    name = next((name for name in (schema, f"{namespace}.{schema}") if name in named and name not in written), None)
    if name is None:
        return schema
    written.add(name)
    return _with_references(named[name], named, written)
