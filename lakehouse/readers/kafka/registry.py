"""Fetches Avro schemas from a Confluent schema registry."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import quote, unquote

import requests

from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.readers.formats.avro_schemas import Registered, Unusable
from lakehouse.readers.kafka.settings import value_of

_TIMEOUT_SECONDS = 10
_MAX_ID = 2**31 - 1
# The registry's codes for a subject, a version and a schema that it lacks. A proxy that answers for it has none.
_LACKS = (40401, 40402, 40403)
# A registry without this call, or a login that may only fetch schemas by their ids, tells of no later version.
_DOES_NOT_TELL = (*_LACKS, 403, 404, 40301)


class Registry:
    def __init__(self, url: str) -> None:
        """`url` may be a `dagster.EnvVar`, and may hold a user and a password."""
        if not (hasattr(url, "env_var_name") or re.match(r"https?://", str(url))):
            raise DeclarationError('schema_registry is not a URL. Write it as "https://user:password@host:8081".')
        self._url = url

    def schema(self, id_: int) -> Registered | None:
        """An Avro schema, or None for a JSON Schema. Raises `Unusable` if there is neither."""
        found = self._get(f"schemas/ids/{id_}", _LACKS) if id_ <= _MAX_ID else None
        if found is None:
            raise Unusable(f"the registry has no schema {id_}")
        if (type_ := found.get("schemaType", "AVRO")) not in ("AVRO", "JSON"):
            raise Unusable(f"the schema {id_} is {type_}, and only Avro and JSON Schema are read")
        return self._registered(found) if type_ == "AVRO" else None

    def latest(self, id_: int) -> Registered | None:
        """The latest version of that schema's subject."""
        subjects = sorted(each["subject"] for each in self._get(f"schemas/ids/{id_}/versions", _DOES_NOT_TELL) or ())
        found = self._get(_version(subjects[0], "latest"), _DOES_NOT_TELL) if subjects else None
        return self._registered(found) if found and found.get("schemaType", "AVRO") == "AVRO" else None

    def _registered(self, found: Mapping[str, Any]) -> Registered:
        references: dict[str, Any] = {}
        waiting = list(found.get("references", ()))
        while waiting:
            reference = waiting.pop()
            if (path := _version(reference["subject"], reference["version"])) not in references:
                # A version that was deleted softly still serves the schemas that refer to it.
                other = self._get(path, _LACKS) or self._get(f"{path}?deleted=true", _LACKS)
                if other is None:
                    raise Unusable(f"the registry lacks {reference['name']}, to which the message's schema refers")
                references[path] = json.loads(other["schema"])
                waiting += other.get("references", ())
        return Registered(json.loads(found["schema"]), list(references.values()))

    def _get(self, path: str, nothing: Collection[int]) -> Any:
        """The registry's answer, or None if that is one of the error codes in `nothing`."""
        # A URL's parser would take a slash in the password for the end of the host.
        scheme, _, rest = value_of(self._url).rstrip("/").partition("://")
        login, _, host = (rest or scheme).rpartition("@")
        user, _, password = login.partition(":")
        url = f"{scheme}://{host}" if rest else host
        try:
            auth = (unquote(user), unquote(password)) if login else None
            reply = requests.get(f"{url}/{path}", auth=auth, timeout=_TIMEOUT_SECONDS)
            answer = reply.json()
            if reply.ok and (isinstance(answer, list) if path.endswith("/versions") else "schema" in answer):
                return answer
            if isinstance(answer, dict) and answer.get("error_code") in nothing:
                return None
            cause = f"it answered {reply.status_code}, without a schema"
        except requests.RequestException as error:
            cause = type(error).__name__
        raise LakehouseError(
            f"The schema registry at {url} did not give {path}: {cause}. "
            "Nothing was read or quarantined, and the batch is tried again."
        )


def _version(subject: str, version: object) -> str:
    return f"subjects/{quote(subject, safe='')}/versions/{version}"
