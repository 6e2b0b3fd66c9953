"""Spark's settings for a lake, derived from PyIceberg's properties of its catalog."""

import re
from itertools import chain
from pathlib import Path
from urllib.parse import quote, unquote

from pyspark.sql import SparkSession
from sqlalchemy import make_url

from lakehouse.errors import LakehouseError
from lakehouse.spark.setup import jars
from lakehouse.spark.setup.durable import FILE_SYSTEM
from lakehouse.spark.setup.login import rest_settings
from lakehouse.spark.setup.stores import Properties, landing_settings, store_settings, uses_s3
from lakehouse.spark.setup.timeouts import seconds_to_answer

SECRET_NAMES = (
    r"(?i)secret|password|token|credential|access[.-]?key|account[.-]key|connection-string|header\.|(^|\.)auth\b"
)
_SECRET_VALUES = (
    r"(?i)secret|password|token$|credential$|account[.-]key|sas-token|connection-string|header\.authorization"
)

_SQLITE = "sqlite:///"
# These properties are PyIceberg's alone. Java would refuse the first, and would mistake the rest for its own.
_PYTHON_ONLY = ("py-catalog-impl", "py-io-impl", "pool_pre_ping", "echo", "init_catalog_tables", "auth", "ssl")
_LIBPQ_NAMES = {"connect_timeout": "connectTimeout", "application_name": "ApplicationName"}
# These are for the lake's files only, since that file system does not list a folder that is a link.
QUICK_LOCAL_FILES = {
    "fs.file.impl": "com.globalmentor.apache.hadoop.fs.BareLocalFileSystem",
    "fs.file.impl.disable.cache": "true",
}


def catalog_settings(name: str, properties: Properties) -> dict[str, str]:
    """Returns Spark's settings for the catalog. They may hold credentials, so never show or store them."""
    settings = {key: value for key, value in properties.items() if key.partition(".")[0] not in _PYTHON_ONLY}
    settings |= _of_catalog(properties) | store_settings(properties)
    settings["cache-enabled"] = "false"  # Spark's cache would not see PyIceberg's commits.
    prefix = f"spark.sql.catalog.{name}"
    named = {f"{prefix}.{key}": value for key, value in settings.items()}
    return named | landing_settings(properties) | {prefix: "org.apache.iceberg.spark.SparkCatalog"}


def attach(session: SparkSession, name: str, properties: Properties) -> None:
    hadoop = {f"spark.sql.catalog.{name}.hadoop.{key}": value for key, value in _of_local_files(session).items()}
    for key, value in (hadoop | catalog_settings(name, properties)).items():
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
    return [*jars.CORE, *(jars.POSTGRES if is_postgres else ()), *(jars.S3 if uses_s3(properties) else ())]


def _of_local_files(session: SparkSession) -> dict[str, str]:
    """Only the driver has these classes, and the one that syncs only if lakehouse has started it."""
    keys = ("spark.master", "spark.driver.extraClassPath", FILE_SYSTEM)
    master, class_path, file_system = (session.conf.get(key, "") or "" for key in keys)
    if master.partition("[")[0] != "local":
        return {}
    if file_system:
        return QUICK_LOCAL_FILES | {"fs.file.impl": file_system}
    return QUICK_LOCAL_FILES if jars.LOCAL_FILES.path.name in class_path else {}


def _of_catalog(properties: Properties) -> dict[str, str]:
    uri, sql = properties.get("uri", ""), {"type": "jdbc", "jdbc.schema-version": "V1"}
    if uri.startswith(_SQLITE):
        path = Path(uri.removeprefix(_SQLITE).partition("?")[0]).resolve()
        return sql | {"uri": f"jdbc:sqlite:file:{quote(str(path))}?busy_timeout={seconds_to_answer(properties) * 1000}"}
    if uri.startswith("postgresql"):
        url = make_url(uri)
        host = f"[{url.host}]" if ":" in (url.host or "") else url.host or "localhost"
        # Java puts the URI in its error messages, so the credentials are passed as separate settings.
        seconds = seconds_to_answer(properties)
        given = {"user": url.username, "password": url.password, "socketTimeout": seconds, **url.query}
        login = {f"jdbc.{_LIBPQ_NAMES.get(key, key)}": str(value) for key, value in given.items() if value}
        return sql | login | {"uri": f"jdbc:postgresql://{host}:{url.port or 5432}/{quote(url.database or '')}"}
    if properties.get("type") == "sql":
        raise LakehouseError("A SQL catalog's uri starts with sqlite:/// or postgresql://. Spark shares no other.")
    kind = properties.get("type") or ("hive" if uri.startswith("thrift") else "rest")
    if kind == "hive":
        return {"type": kind, "hadoop.hive.metastore.client.socket.timeout": f"{seconds_to_answer(properties)}s"}
    return {"type": kind} | (rest_settings(properties) if kind == "rest" else {})
