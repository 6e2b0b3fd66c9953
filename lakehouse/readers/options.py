"""The options of `lh.Files`. They have the names that Spark's readers give them."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, fields
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from lakehouse.errors import DeclarationError


@dataclass(frozen=True)
class ReadOptions:
    time_zone: str | None = None
    timestamp_format: str | None = None
    date_format: str | None = None
    null_value: str | None = None
    # CSV only
    sep: str | None = None
    quote: str = '"'
    escape: str | None = None
    encoding: str | None = None
    header: bool = True
    multi_line: bool | None = None

    @classmethod
    def parse(cls, options: Mapping[str, object]) -> "ReadOptions":
        names = {field.name.replace("_", ""): field.name for field in fields(cls)} | {"delimiter": "sep"}
        values: dict[str, object] = {}
        for key, value in options.items():
            if (name := names.get(key.lower())) is None:
                raise DeclarationError(
                    f"lh.Files has no option {key!r}. It has timeZone, timestampFormat, dateFormat and "
                    "nullValue, and for CSV sep, quote, escape, encoding, header and multiLine."
                )
            values[name] = _flag(key, value) if name in ("header", "multi_line") else str(value)
        return cls(**values)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        if self.time_zone:
            require_zone(self.time_zone, "The option timeZone")
        for name in ("sep", "quote", "escape"):
            if (value := getattr(self, name)) is not None and len(value) != 1:
                raise DeclarationError(f"The option {name} is {value!r}. Give one character.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise DeclarationError(
                f"The option encoding is {self.encoding!r}. Give one such as UTF-16 or windows-1252."
            ) from None


def require_zone(name: str, what: str) -> None:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DeclarationError(f'{what} is {name!r}. Give a zone such as "America/New_York".') from None


def _flag(key: str, value: object) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise DeclarationError(f"The option {key} is {value!r}. Give True or False.")
    return str(value).lower() == "true"
