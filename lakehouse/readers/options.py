"""The options of readers. An option that Spark's readers also have goes by Spark's name for it."""

import codecs
from collections.abc import Mapping
from dataclasses import field, fields
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError
from pydantic.dataclasses import dataclass

from lakehouse.errors import DeclarationError
from lakehouse.planning.times import require_zone
from lakehouse.readers.text.csv_records import Dialect

Character = Annotated[str, Field(min_length=1, max_length=1)]


@dataclass(frozen=True, repr=False)
class ReadOptions:
    time_zone: Annotated[str, AfterValidator(lambda zone: zone and require_zone(zone, "It"))] | None = None
    timestamp_format: str | None = None
    date_format: str | None = None
    epoch_unit: Literal["s", "ms", "us", "ns"] | None = None
    decimal: Literal[".", ","] | None = None
    null_value: str | None = None
    encoding: Annotated[str, AfterValidator(lambda name: name and codecs.lookup(name) and name)] | None = None
    round_decimals: bool = field(default=False, repr=False)
    # Debezium only
    decimal_handling: Literal["precise", "string", "double"] | None = field(default=None, repr=False)
    decimal_scales: tuple[tuple[str, Annotated[int, Field(ge=-1000, le=1000)]], ...] = field(default=(), repr=False)
    # CSV only
    sep: Character | None = None
    quote: Character = '"'
    escape: Character | None = None
    header: bool = True
    multi_line: bool = True
    dbt_seed: bool = field(default=False, repr=False)

    def __repr__(self) -> str:
        """Ledgers and fingerprints store this, so a field with `repr=False` shows only if it is set."""
        shown = (each.name for each in fields(self) if each.repr or getattr(self, each.name) != each.default)
        return f"ReadOptions({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    @classmethod
    def parse(cls, options: Mapping[str, object], reader: str) -> "ReadOptions":
        names = {each.name.replace("_", ""): each.name for each in fields(cls)} | {"delimiter": "sep"}
        values: dict[str, Any] = {}
        for key, value in options.items():
            if key.lower() not in names:
                raise DeclarationError(
                    f"{reader} has no option {key!r}. It has timeZone, timestampFormat, dateFormat, epochUnit, "
                    "decimal, roundDecimals, nullValue and encoding, for Debezium decimalHandling and decimalScales, "
                    "and for CSV sep, quote, escape, header, multiLine and dbtSeed."
                )
            name = names[key.lower()]
            if name == "decimal_scales" and not isinstance(value, Mapping):
                raise DeclarationError(f'The option {key} is {value!r}. Give each column its scale: {{"total": 2}}.')
            values[name] = tuple(value.items()) if isinstance(value, Mapping) else str(value)
            try:
                cls(**values)
            except (ValidationError, LookupError) as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                raise DeclarationError(f"The option {key} is {value!r}: {cause}") from None
        return cls(**values)

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.sep or "", self.quote, self.escape or self.quote)
