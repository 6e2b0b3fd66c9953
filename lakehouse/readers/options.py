"""The options of readers. Where Spark's readers have one too, it has their name."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, fields
from decimal import Decimal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from lakehouse.errors import DeclarationError

MICROS_IN = {"s": Decimal(10**6), "ms": Decimal(1000), "us": Decimal(1), "ns": Decimal("0.001")}


@dataclass(frozen=True)
class ReadOptions:
    time_zone: str | None = None
    timestamp_format: str | None = None
    date_format: str | None = None
    epoch_unit: str | None = None
    decimal: str | None = None
    null_value: str | None = None
    encoding: str | None = None
    # CSV only
    sep: str | None = None
    quote: str = '"'
    escape: str | None = None
    header: bool = True
    multi_line: bool = True

    @classmethod
    def parse(cls, options: Mapping[str, object], reader: str) -> "ReadOptions":
        names = {field.name.replace("_", ""): field.name for field in fields(cls)} | {"delimiter": "sep"}
        values: dict[str, object] = {}
        for key, value in options.items():
            if (name := names.get(key.lower())) is None:
                raise DeclarationError(
                    f"{reader} has no option {key!r}. It has timeZone, timestampFormat, dateFormat, epochUnit, "
                    "decimal, nullValue and encoding, and for CSV sep, quote, escape, header and multiLine."
                )
            values[name] = _flag(key, value) if name in ("header", "multi_line") else str(value)
        return cls(**values)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        if self.time_zone:
            require_zone(self.time_zone, "The option timeZone")
        if self.epoch_unit not in (None, *MICROS_IN):
            raise DeclarationError(f"The option epochUnit is {self.epoch_unit!r}. Give one of {', '.join(MICROS_IN)}.")
        if self.decimal not in (None, ".", ","):
            raise DeclarationError(f'The option decimal is {self.decimal!r}. Give "." or ",".')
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
