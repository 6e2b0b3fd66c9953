"""Says in Java's names how PyIceberg is set up to reach S3, Glue, Google's storage and Azure's."""

import os
import re
from collections.abc import Mapping
from functools import cache

from lakehouse.home import landing_uri
from lakehouse.logs import log

Properties = Mapping[str, str]

# Hadoop's own chain of credentials knows neither profiles nor web identities.
_AWS_CHAIN = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
_S3A_NAMES = {
    "s3.endpoint": "endpoint",
    "client.region": "endpoint.region",
    "s3.path-style-access": "path.style.access",
    "s3.access-key-id": "access.key",
    "s3.secret-access-key": "secret.key",
    "s3.session-token": "session.token",
}
_AZURE_NAMES = {
    "adls.account-name": "adls.auth.shared-key.account.name",
    "adls.account-key": "adls.auth.shared-key.account.key",
}
# Java has no property for these. It reads the variables, and so does PyIceberg.
_VARIABLES = {
    "glue.access-key-id": "AWS_ACCESS_KEY_ID",
    "glue.profile-name": "AWS_PROFILE",
    "client.profile-name": "AWS_PROFILE",
    "s3.profile-name": "AWS_PROFILE",
    "adls.client-id": "AZURE_CLIENT_ID",
}


def store_settings(properties: Properties) -> dict[str, str]:
    """Returns the settings whose names or defaults in Java differ from PyIceberg's."""
    if not (uses_s3(properties) or re.match("(gs|abfss?|wasbs?)://", properties.get("warehouse", ""))):
        return {}
    for name, variable in _VARIABLES.items():
        is_shared = name.startswith("glue.") and properties.get("type") == "glue"
        value = properties.get(name) or (properties.get(name.replace("glue.", "client.")) if is_shared else None)
        if value and os.environ.get(variable) != value and "client.credentials-provider" not in properties:
            _warn_once(f"Spark does not read the login in {name}. Give it in {variable} and the variables with that.")
    io = {"io-impl": properties.get("io-impl", "org.apache.iceberg.io.ResolvingFileIO")}
    return io | _of_aws(properties) | _of_google(properties) | _of_azure(properties)


def landing_settings(properties: Properties) -> dict[str, str]:
    """Returns the settings by which Hadoop reads landed files from S3."""
    if not uses_s3(properties):
        return {}
    known = {**properties, **_of_aws(properties)}
    settings = {f"fs.s3a.{theirs}": known[ours] for ours, theirs in _S3A_NAMES.items() if ours in known}
    return settings | ({} if "s3.access-key-id" in known else {"fs.s3a.aws.credentials.provider": _AWS_CHAIN})


def uses_s3(properties: Properties) -> bool:
    """Whether S3 may be needed. A catalog service always counts, since it may name its storage only when asked."""
    places = (properties.get("warehouse", ""), landing_uri())
    is_named = any(place.startswith("s3") for place in places) or any(name.startswith("s3.") for name in properties)
    return is_named or not properties.get("uri", "").startswith(("sqlite", "postgresql"))


def _of_aws(properties: Properties) -> dict[str, str]:
    settings = {}
    for name in ("access-key-id", "secret-access-key", "session-token"):
        if value := properties.get(f"s3.{name}") or properties.get(f"client.{name}"):
            settings[f"s3.{name}"] = value
    # Java has one region for both. With the wrong one it would open another Glue, whereas S3 can redirect it.
    regions = [properties[name] for name in ("glue.region", "s3.region") if name in properties]
    if properties.get("type") == "glue" and "glue.region" not in properties and "client.region" in properties:
        regions.insert(0, properties["client.region"])
    if regions:
        settings["client.region"] = regions[0]
    if len(set(regions)) > 1:
        settings["s3.cross-region-access-enabled"] = "true"
    if "s3.endpoint" in properties and "s3.path-style-access" not in properties:
        is_virtual = properties.get("s3.force-virtual-addressing", "").lower() == "true"
        settings["s3.path-style-access"] = str(not is_virtual).lower()
    return settings


def _of_google(properties: Properties) -> dict[str, str]:
    """The token, the project and the host have the same names in both."""
    pays = properties.get("gcs.requester-pays", "").lower() == "true" and "gcs.project-id" in properties
    return {"gcs.user-project": properties["gcs.project-id"]} if pays else {}


def _of_azure(properties: Properties) -> dict[str, str]:
    """Java keeps a token and an endpoint for each host, and takes no connection string."""
    parts = dict(re.findall(r"([^;=]+)=([^;]*)", properties.get("adls.connection-string", "")))
    in_string = {"account-name": "AccountName", "account-key": "AccountKey", "sas-token": "SharedAccessSignature"}
    given = {f"adls.{name}": parts[part] for name, part in in_string.items() if part in parts} | dict(properties)
    located = re.match(r"(?:abfs|wasb)s?://(?:[^@/]*@)?([^/]+)", properties.get("warehouse", ""))
    if not (located or "adls.account-name" in given):
        return {}
    host = located[1] if located else f"{given['adls.account-name']}.dfs.core.windows.net"
    given.setdefault("adls.account-name", host.partition(".")[0])
    settings = {theirs: given[ours] for ours, theirs in _AZURE_NAMES.items() if "adls.account-key" in given}
    return settings | ({f"adls.sas-token.{host}": given["adls.sas-token"]} if "adls.sas-token" in given else {})


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
