"""One set of Kafka properties for two clients: Spark's, in Java, and the one that polls, which is librdkafka."""

import re
from collections.abc import Mapping

from lakehouse.errors import DeclarationError, LakehouseError

_USER, _PASSWORD, _JAAS = "sasl.username", "sasl.password", "sasl.jaas.config"
_SECRET = re.compile(r"password|secret|token$|jaas|\.key(\.pem)?$")
_JAAS_VALUE = re.compile(r"""([\w.-]+)\s*=\s*("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[A-Za-z_$][\w.$-]*)""")
_JAAS_LINE = re.compile(
    rf"\s*[\w.$]+\s+(?i:required|requisite|sufficient|optional)(?:\s+{_JAAS_VALUE.pattern})*\s*;\s*"
)

# A consumer's properties are often pasted whole. These are for lakehouse to decide, and Spark would refuse them.
_OURS = ("key.deserializer", "value.deserializer", "enable.auto.commit", "auto.commit.interval.ms", "auto.offset.reset")

_LIBRDKAFKA_NAMES = {
    **{name: name for name in ("security.protocol", "sasl.mechanism", _USER, _PASSWORD, "ssl.key.password")},
    **{name: name for name in ("client.id", "client.rack", "sasl.kerberos.service.name")},
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
}


class Settings:
    """A value may be a `dagster.EnvVar`, which is read each time that it is needed."""

    def __init__(self, servers: str, properties: Mapping[str, object], polling: Mapping[str, object]) -> None:
        self._given = {name.removeprefix("kafka."): value for name, value in properties.items()}
        self._given = {name: value for name, value in self._given.items() if name not in _OURS}
        for name, value in self._given.items():
            if name == "interceptor.classes":
                raise DeclarationError("Spark refuses interceptor.classes. Leave it out of lh.Kafka's properties.")
            if callable(value):
                raise DeclarationError(
                    f"The property {name} is a function, which Spark cannot call. Give it in polling_properties=, and "
                    "in properties= Java's own sasl.login.callback.handler.class and sasl.jaas.config."
                )
        self._given["bootstrap.servers"], self._polling = servers, polling
        is_pem = str(self._given.get("ssl.truststore.type")).upper() == "PEM"
        if "ssl.truststore.location" in self._given and not (is_pem or any("ssl.ca." in name for name in polling)):
            raise DeclarationError(
                "lh.Kafka polls without Java, so it cannot open a Java trust store. Give a PEM file with "
                '"ssl.truststore.type": "PEM", or add polling_properties={"ssl.ca.location": ...}.'
            )

    @property
    def servers(self) -> str:
        return value_of(self._given["bootstrap.servers"])

    def for_spark(self) -> dict[str, str]:
        given = _resolved(self._given)
        if _USER in given:
            is_scram = given.get("sasl.mechanism", "").startswith("SCRAM")
            module = "scram.ScramLoginModule" if is_scram else "plain.PlainLoginModule"
            login = f"username={_quoted(given.pop(_USER))} password={_quoted(given.pop(_PASSWORD, ''))}"
            given.setdefault(_JAAS, f"org.apache.kafka.common.security.{module} required {login};")
        defaults = {
            "isolation.level": "read_committed",
            "allow.auto.create.topics": "false",
            "enable.metrics.push": "false",
            "fetch.max.wait.ms": "50",  # only what is known to be there is fetched
        }
        return {f"kafka.{name}": value for name, value in (defaults | given).items()}

    def for_polling(self) -> dict[str, object]:
        given = _resolved(self._given)
        if _JAAS in given and not _JAAS_LINE.fullmatch(given[_JAAS]):  # Java would log the part that it stumbles on
            raise LakehouseError(f'{_JAAS} is not of the form: module.Class required name="value" ...;')
        login = _jaas_values(given.get(_JAAS, ""))
        settings = {f"sasl.{name}": login[name] for name in ("username", "password") if name in login}
        settings |= {theirs: given[name] for name, theirs in _LIBRDKAFKA_NAMES.items() if name in given}
        if given.get("ssl.endpoint.identification.algorithm") == "":
            settings["ssl.endpoint.identification.algorithm"] = "none"
        if given.get("ssl.truststore.type", "").upper() == "PEM" and "ssl.truststore.location" in given:
            settings["ssl.ca.location"] = given["ssl.truststore.location"]
        if store := given.get("ssl.keystore.location"):
            if given.get("ssl.keystore.type", "").upper() == "PEM":
                settings |= {"ssl.key.location": store, "ssl.certificate.location": store}
            elif not any(name.startswith("ssl.key") for name in self._polling):  # PKCS #12
                names = "ssl.keystore.location", "ssl.keystore.password"
                settings |= {name: given[name] for name in names if name in given}
        own = _resolved(self._polling) | {name: value for name, value in self._polling.items() if callable(value)}
        return {**settings, "bootstrap.servers": self.servers, "enable.metrics.push": "false", **own}

    def redact(self, text: str) -> str:
        secrets = set()
        for name, value in (*self._given.items(), *self._polling.items()):
            if _SECRET.search(name) and (secret := value_of(value, "")):
                inner = [found for key, found in _jaas_values(secret).items() if name == _JAAS and key != "username"]
                secrets |= {form for each in (secret, *inner) if each for form in (each, _quoted(each)[1:-1])}
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "[hidden]")
        return text


def _resolved(properties: Mapping[str, object]) -> dict[str, str]:
    return {name: value_of(value) for name, value in properties.items()}


def value_of(given: object, default: str | None = None) -> str:
    if not hasattr(given, "env_var_name"):
        return str(given).lower() if isinstance(given, bool) else str(given)
    if (value := given.get_value(default)) is None:  # type: ignore[attr-defined]
        raise LakehouseError(f"lh.Kafka needs the environment variable {given.env_var_name}, which is not set.")
    return str(value)


def _jaas_values(config: str) -> dict[str, str]:
    pairs = _JAAS_VALUE.findall(config)
    return {name: re.sub(r"\\(.)", r"\1", value[1:-1]) if value[0] in "\"'" else value for name, value in pairs}


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
