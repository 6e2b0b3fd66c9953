"""Spark's settings for a lake, derived from PyIceberg's properties of its catalog."""

import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from urllib.parse import quote, unquote

from pyspark.sql import SparkSession
from sqlalchemy import make_url

from lakehouse.errors import LakehouseError
from lakehouse.home import landing_uri
from lakehouse.spark import jars
from lakehouse.spark.login import rest_settings

Properties = Mapping[str, str]

SECRET_NAMES = (
    r"(?i)secret|password|token|credential|access[.-]?key|account-key|connection-string|header\.|(^|\.)auth\b"
)
_SECRET_VALUES = r"(?i)secret|password|token$|credential$|account-key|connection-string|header\.authorization"

# Hadoop's own chain of credentials knows neither profiles nor web identities.
_AWS_CHAIN = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
_SQLITE = "sqlite:///"
# These properties are PyIceberg's alone. Java would refuse the first, and would mistake the rest for its own.
_PYTHON_ONLY = ("py-catalog-impl", "py-io-impl", "pool_pre_ping", "echo", "init_catalog_tables", "auth", "ssl")
_LIBPQ_NAMES = {"connect_timeout": "connectTimeout", "application_name": "ApplicationName"}
_S3A_NAMES = {
    "s3.endpoint": "endpoint",
    "client.region": "endpoint.region",
    "s3.path-style-access": "path.style.access",
    "s3.access-key-id": "access.key",
    "s3.secret-access-key": "secret.key",
    "s3.session-token": "session.token",
}


def catalog_settings(name: str, properties: Properties) -> dict[str, str]:
    """Returns Spark's settings for the catalog. They may hold credentials, so never show or store them."""
    settings = {key: value for key, value in properties.items() if key.partition(".")[0] not in _PYTHON_ONLY}
    settings |= _of_catalog(properties) | (_of_s3(properties) if _uses_s3(properties) else {})
    settings["cache-enabled"] = "false"  # Spark's cache would not see PyIceberg's commits.
    prefix = f"spark.sql.catalog.{name}"
    landing = {f"fs.s3a.{theirs}": settings[ours] for ours, theirs in _S3A_NAMES.items() if ours in settings}
    if _uses_s3(properties) and "s3.access-key-id" not in settings:
        landing["fs.s3a.aws.credentials.provider"] = _AWS_CHAIN
    return (
        {f"{prefix}.{k}": v for k, v in settings.items()} | landing | {prefix: "org.apache.iceberg.spark.SparkCatalog"}
    )


def attach(session: SparkSession, name: str, properties: Properties) -> None:
    for key, value in catalog_settings(name, properties).items():
        session.conf.set(key, value)


def has_secrets(properties: Properties) -> bool:
    in_uri = re.search(r"://[^/]*:.*@|password=", properties.get("uri", ""))
    return bool(in_uri) or any(re.search(SECRET_NAMES, name) for name in properties)


def blanked_secrets(name: str, properties: Properties) -> dict[str, str]:
    """Returns each secret's name with an empty value, to start Spark with.

    Spark's event log hides a session's setting only if the application was started with one of that name.
    """
    settings = catalog_settings(name, properties)
    return {key: "" for key in settings if key.startswith("spark.") and re.search(SECRET_NAMES, key)}


def without_secrets(text: str, properties: Properties) -> str:
    in_uri = re.findall(r"://[^/:]*:(.+)@|password=([^&]+)", properties.get("uri", ""))
    named = (value for name, value in properties.items() if re.search(_SECRET_VALUES, name))
    secrets = {form for value in (*named, *chain(*in_uri)) for form in (value, unquote(value), value.partition(":")[2])}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text


def jars_for(properties: Properties) -> list[jars.Jar]:
    is_postgres = properties.get("uri", "").startswith("postgresql")
    return [*jars.CORE, *(jars.POSTGRES if is_postgres else ()), *(jars.S3 if _uses_s3(properties) else ())]


def _of_catalog(properties: Properties) -> dict[str, str]:
    uri, sql = properties.get("uri", ""), {"type": "jdbc", "jdbc.schema-version": "V1"}
    if uri.startswith(_SQLITE):
        path = Path(uri.removeprefix(_SQLITE).partition("?")[0]).resolve()
        return sql | {"uri": f"jdbc:sqlite:file:{quote(str(path))}?busy_timeout=60000"}
    if uri.startswith("postgresql"):
        url = make_url(uri)
        host = f"[{url.host}]" if ":" in (url.host or "") else url.host or "localhost"
        # Java puts the URI in its error messages, so the credentials are passed as separate settings.
        given = {"user": url.username, "password": url.password, **url.query}
        login = {f"jdbc.{_LIBPQ_NAMES.get(key, key)}": str(value) for key, value in given.items() if value}
        return sql | login | {"uri": f"jdbc:postgresql://{host}:{url.port or 5432}/{quote(url.database or '')}"}
    if properties.get("type") == "sql":
        raise LakehouseError("A SQL catalog's uri starts with sqlite:/// or postgresql://. Spark shares no other.")
    kind = properties.get("type") or ("hive" if uri.startswith("thrift") else "rest")
    return {"type": kind} | (rest_settings(properties) if kind == "rest" else {})


def _uses_s3(properties: Properties) -> bool:
    """Whether S3 may be needed. A catalog service always counts, since it may name its storage only when asked."""
    places = (properties.get("warehouse", ""), landing_uri())
    is_named = any(place.startswith("s3") for place in places) or any(name.startswith("s3.") for name in properties)
    return is_named or not properties.get("uri", "").startswith(("sqlite", "postgresql"))


def _of_s3(properties: Properties) -> dict[str, str]:
    """Returns the S3 settings whose names or defaults in Java differ from PyIceberg's."""
    settings = {"io-impl": properties.get("io-impl", "org.apache.iceberg.io.ResolvingFileIO")}
    for name in ("access-key-id", "secret-access-key", "session-token"):
        if value := properties.get(f"s3.{name}") or properties.get(f"client.{name}"):
            settings[f"s3.{name}"] = value
    if "s3.region" in properties:
        settings["client.region"] = properties["s3.region"]
    if "s3.endpoint" in properties and "s3.path-style-access" not in properties:
        is_virtual = properties.get("s3.force-virtual-addressing", "").lower() == "true"
        settings["s3.path-style-access"] = str(not is_virtual).lower()
    return settings
