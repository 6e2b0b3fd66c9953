"""Gives a Spark that is started here the certificates of a catalog's `ssl` block. Java cannot read PEM files."""

import re
import secrets
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import certifi

from lakehouse.errors import SetupError
from lakehouse.home import home

_PREFIX, _OPTIONS = "spark.lakehouse.", "spark.driver.defaultJavaOptions"
# Java opens no store without one. What protects the key is that only its owner may read the file.
_PASSWORD = "lakehouse"
_BUNDLE, _CERTIFICATE, _KEY = _NAMES = ("ssl.cabundle", "ssl.client.cert", "ssl.client.key")


def tls_settings(properties: Mapping[str, str]) -> dict[str, str]:
    """Names the files, which `add_key_stores` reads when Spark is about to start."""
    return {_PREFIX + name: properties[name] for name in _NAMES if name in properties}


def add_key_stores(config: dict[str, str]) -> None:
    files = {name: Path(config.pop(_PREFIX + name)) for name in _NAMES if _PREFIX + name in config}
    if not files:
        return
    try:
        stores = _stores(files)
    except ImportError:
        raise SetupError("The catalog has an ssl block. Install lakehouse with its extra: [tls].") from None
    except (OSError, ValueError, TypeError) as error:
        raise SetupError(f"The files of the catalog's ssl block cannot be read as plain PEM: {error}") from None
    for kind, store in stores.items():
        config[_OPTIONS] += (
            f' "-Djavax.net.ssl.{kind}={_saved(kind, store)}" -Djavax.net.ssl.{kind}Password={_PASSWORD}'
        )


def _stores(files: Mapping[str, Path]) -> dict[str, bytes]:
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.serialization import pkcs12

    stores, locked = {}, serialization.BestAvailableEncryption(_PASSWORD.encode())
    if _BUNDLE in files:  # Storage is reached with the same store, so the public authorities stay in it.
        trusted = x509.load_pem_x509_certificates(files[_BUNDLE].read_bytes())
        for public in re.findall("-----BEGIN.*?END CERTIFICATE-----", certifi.contents(), re.DOTALL):
            with suppress(ValueError), warnings.catch_warnings(action="ignore"):  # A few old ones break today's rules.
                trusted.append(x509.load_pem_x509_certificate(public.encode()))
        named = [pkcs12.PKCS12Certificate(each, str(index).encode()) for index, each in enumerate(trusted)]
        stores["trustStore"] = pkcs12.serialize_java_truststore(named, locked)
    if _CERTIFICATE in files:
        own, *chain = x509.load_pem_x509_certificates(files[_CERTIFICATE].read_bytes())
        key = serialization.load_pem_private_key(files.get(_KEY, files[_CERTIFICATE]).read_bytes(), None)
        stores["keyStore"] = pkcs12.serialize_key_and_certificates(b"client", key, own, chain, locked)  # type: ignore[arg-type]
    return stores


def _saved(kind: str, store: bytes) -> Path:
    """Only its owner may read it. It is replaced whole, since another run may be starting."""
    (folder := home() / "tls").mkdir(mode=0o700, parents=True, exist_ok=True)
    (scratch := folder / secrets.token_hex(8)).write_bytes(store)
    return scratch.replace(folder / f"{kind}.p12")
