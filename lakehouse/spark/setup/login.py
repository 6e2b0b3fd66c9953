"""Says in Java's names how PyIceberg is set up to talk to a REST catalog."""

from collections.abc import Mapping

from lakehouse.errors import SetupError

# Java's names, so that one setting serves both clients.
TIMEOUTS = {"rest.client.connection-timeout-ms": "10000", "rest.client.socket-timeout-ms": "60000"}

_TYPE = "rest.auth.type"
_DEFAULTS = {
    # PyIceberg asks for storage credentials by default, and Java does not.
    "header.X-Iceberg-Access-Delegation": "vended-credentials",
    # Java would renew a token by exchanging it, which most identity providers refuse.
    "token-exchange-enabled": "false",
    **TIMEOUTS,
}


def rest_settings(properties: Mapping[str, str]) -> dict[str, str]:
    """Java's own names, where they are given, count first."""
    given = {name.lower() for name in properties}
    settings = _DEFAULTS | ({} if _TYPE in properties else _of_login(properties)) | _of_signing(properties)
    if "credential" not in settings | dict(properties):  # A fixed token can be renewed only by an exchange.
        del settings["token-exchange-enabled"]
    return {name: value for name, value in settings.items() if name.lower() not in given}


def _of_signing(properties: Mapping[str, str]) -> dict[str, str]:
    """The keys with which requests are signed as for AWS."""
    names = ("access-key-id", "secret-access-key", "session-token") if "rest.sigv4-enabled" in properties else ()
    return {f"rest.{name}": properties[f"client.{name}"] for name in names if f"client.{name}" in properties}


def _of_login(properties: Mapping[str, str]) -> dict[str, str]:
    kind = properties.get("auth.type")

    def needed(name: str) -> str:
        if (key := f"auth.{kind}.{name}") not in properties:
            raise SetupError(f"The catalog's login is {kind}, and lacks {key}.")
        return properties[key]

    if kind in (None, "noop"):
        return {}
    if kind == "basic":
        return {_TYPE: kind, **{f"rest.auth.basic.{name}": needed(name) for name in ("username", "password")}}
    if kind == "oauth2":
        login = {
            "credential": f"{needed('client_id')}:{needed('client_secret')}",
            "oauth2-server-uri": needed("token_url"),
        }
        return {_TYPE: kind, **login, **({"scope": needed("scope")} if "auth.oauth2.scope" in properties else {})}
    raise SetupError(
        f"The catalog's login is {kind}, which Spark cannot take over from PyIceberg. "
        f"Add the properties of Java's own login, starting with {_TYPE}."
    )
