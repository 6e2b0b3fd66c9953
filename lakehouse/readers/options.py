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


@dataclass(frozen=True)
class ReadOptions:
    time_zone: Annotated[str, AfterValidator(lambda zone: zone and require_zone(zone, "It"))] | None = None
    timestamp_format: str | None = None
    date_format: str | None = None
    epoch_unit: Literal["s", "ms", "us", "ns"] | None = None
    decimal: Literal[".", ","] | None = None
    null_value: str | None = None
    encoding: Annotated[str, AfterValidator(lambda name: name and codecs.lookup(name) and name)] | None = None
    # Debezium only. It is not in the `repr`, by which a ledger knows the settings that refused a file.
    decimal_handling: Literal["precise", "string", "double"] | None = field(default=None, repr=False)
    # CSV only
    sep: Character | None = None
    quote: Character = '"'
    escape: Character | None = None
    header: bool = True
    multi_line: bool = True

    @classmethod
    def parse(cls, options: Mapping[str, object], reader: str) -> "ReadOptions":
        names = {each.name.replace("_", ""): each.name for each in fields(cls)} | {"delimiter": "sep"}
        values: dict[str, Any] = {}
        for key, value in options.items():
            if key.lower() not in names:
                raise DeclarationError(
                    f"{reader} has no option {key!r}. It has timeZone, timestampFormat, dateFormat, epochUnit, "
                    "decimal, decimalHandling, nullValue and encoding, "
                    "and for CSV sep, quote, escape, header and multiLine."
                )
            values[names[key.lower()]] = str(value)
            try:
                cls(**values)
            except (ValidationError, LookupError) as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                raise DeclarationError(f"The option {key} is {value!r}: {cause}") from None
        return cls(**values)

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.sep or "", self.quote, self.escape or self.quote)
