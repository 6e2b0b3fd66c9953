"""Extends PyIceberg's REST catalog with timeouts, and with the retries that the REST spec allows."""

from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from typing import Any

from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io import PY_IO_IMPL, FileIO
from pyiceberg.typedef import EMPTY_DICT, Properties
from requests import Session
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from lakehouse.errors import SetupError
from lakehouse.spark.setup.login import TIMEOUTS

_BLOCKS = ("auth", "ssl")


class _Patience(Retry):
    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        """A change is sent again only if the answer says that it was not made."""
        was_refused = status_code == 429 or (status_code == 503 and has_retry_after)
        return was_refused or super().is_retry(method, status_code, has_retry_after)


_PATIENCE = _Patience(
    total=5,
    connect=2,
    read=2,
    other=0,
    allowed_methods=["GET", "HEAD"],
    status_forcelist=[408, 500, 502, 503, 504],
    backoff_factor=0.5,
    backoff_jitter=0.5,
    retry_after_max=30,
    raise_on_status=False,
)


class PatientRestCatalog(RestCatalog):
    def __init__(self, name: str, **properties: str) -> None:
        super().__init__(name, **_with_blocks(properties))
        # A server may ask for the snapshots of tags and branches alone, and history would then seem lost.
        self.properties["snapshot-loading-mode"] = "all"

    def _config_headers(self, session: Session) -> None:
        """PyIceberg calls this first on each new session, before it logs in."""
        super()._config_headers(session)
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_PATIENCE))
        timeout = tuple(int(self.properties.get(name, default)) / 1000 for name, default in TIMEOUTS.items())
        # Unless it is given with each request, a bundle named in the environment would count instead.
        verify = self.properties.get("ssl", {}).get("cabundle")
        session.request = partial(session.request, timeout=timeout, verify=verify)  # type: ignore[method-assign, arg-type]

    def _load_file_io(self, properties: Properties = EMPTY_DICT, location: str | None = None) -> FileIO:
        is_fsspec = "Fsspec" in {**self.properties, **properties}.get(PY_IO_IMPL, "")
        if is_fsspec and (location or "").startswith("s3") and find_spec("s3fs") is None:
            raise SetupError(f"The catalog {self.name} asks for s3fs. Install lakehouse with its extra: [fsspec].")
        return super()._load_file_io(properties, location)


def _with_blocks(properties: Mapping[str, str]) -> dict[str, Any]:
    """Turns names such as `auth.oauth2.client_id` back into the nested blocks that PyIceberg takes."""
    nested: dict[str, Any] = {}
    for name, text in properties.items():
        *path, last = name.split(".") if name.partition(".")[0] in _BLOCKS else [name]
        block, value = nested, _typed(last, text) if path else text
        for part in path:
            block = block.setdefault(part, {})
        block[last] = value
    return nested


def _typed(name: str, text: str) -> object:
    return int(text) if name in ("refresh_margin", "expires_in") else text.split() if name == "scopes" else text
