"""Finds a CSV file's header and where its records end. Spark cuts them into fields."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lakehouse.readers.text.content import MAX_RECORD, Refused, TooLong, has_strays
from lakehouse.readers.text.names import match_columns

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Dialect:
    """Its patterns are for Python and for Spark."""

    separator: str
    quote: str
    escape: str
    is_padded: bool = False
    """Whether a space follows each separator."""

    def fitted_to(self, header: str) -> "Dialect":
        is_padded = header.count(f"{self.separator} ") == header.count(self.separator) > 0
        return Dialect(self.separator, self.quote, self.escape, is_padded)

    @property
    def closed(self) -> str:
        """A record in which every quote that opens a field is closed at the field's end."""
        return f"(?s){self._field}(?:{_literal(self.separator)}{self._field})*+"

    @property
    def unfinished(self) -> str:
        """A line that ends inside quotes."""
        return f"(?s)(?:{self._field}{_literal(self.separator)})*+{self._opening}{self._quoted}"

    @property
    def blank(self) -> str:
        """What a spreadsheet saves for an empty row."""
        return f"(?:[\\s{_literal(self.separator)}]|{_literal(self.quote) * 2})*+"

    def cells(self, record: str) -> list[str]:
        found = re.findall(f"(?s){_literal(self.separator)}({self._field})", self.separator + record)
        return [self._unquoted(cell.strip()) for cell in found]

    def _unquoted(self, cell: str) -> str:
        return cell[1:-1].replace(self.escape + self.quote, self.quote) if cell.startswith(self.quote) else cell

    @property
    def _opening(self) -> str:
        return " *+" * self.is_padded + _literal(self.quote)

    @property
    def _quoted(self) -> str:
        quote, escape = _literal(self.quote), _literal(self.escape)
        return f"(?:[^{quote}{escape}]++|{escape}{quote}|{escape}(?<!{quote}).?)*+"

    @property
    def _field(self) -> str:
        plain = f"(?!{self._opening})[^{_literal(self.separator)}]*+"
        return f"(?:{self._opening}{self._quoted}{_literal(self.quote)} *+|{plain})"


def _literal(character: str) -> str:
    return f"\\u{ord(character):04x}"


def records(lines: Iterable[str], dialect: Dialect) -> Iterator[str]:
    """Lines are joined only into a well-formed record, so that a stray quote swallows no others."""
    unfinished, closed = re.compile(dialect.unfinished).fullmatch, re.compile(dialect.closed).fullmatch
    begun: list[str] = []
    length = 0
    for line in lines:
        if begun and not isinstance(line, TooLong) and (length := length + len(line) + 1) <= MAX_RECORD:
            if dialect.quote not in line or unfinished(dialect.quote + line):
                begun.append(line)
                continue
            if closed(dialect.quote + line):
                yield "\n".join([*begun, line])
                begun = []
                continue
        yield from begun
        begun, length = [], len(line)
        if dialect.quote in line and not isinstance(line, TooLong) and unfinished(line):
            begun = [line]
        else:
            yield line
    yield from begun


class Header(NamedTuple):
    dialect: Dialect
    text: str
    skipped: tuple[int, ...]
    """The positions of the records that are not data: the header and the titles above it."""


def find_header(head: Sequence[str], declared: Sequence[str], separator: str | None, quote: str, escape: str) -> Header:
    """The record that names the most declared columns, under any separator."""
    announced = re.fullmatch(r'"?sep=(.)"?', head[0])  # as Excel writes it
    best: tuple[int, Dialect, list[str]] | None = None
    for candidate in separator or (announced[1] if announced else _SEPARATORS):
        found = list(records(head, Dialect(candidate, quote, escape)))
        for index, record in enumerate(found):
            dialect = Dialect(candidate, quote, escape).fitted_to(record)
            score = len(match_columns(dialect.cells(record), declared)) * len(head) - index
            if score > (best[0] if best else 0):
                best = score, dialect, found[: index + 1]
    if best is None:
        raise Refused(
            'no header names any declared column; for a file without a header, pass options={"header": False}'
        )
    _, dialect, (*above, header) = best
    if has_strays(header):
        raise Refused("the header is not UTF-8; pass the option encoding")
    width = len(dialect.cells(header))
    # Anything wider than a label and its value may be data, and is left to be read or quarantined.
    titles = (i for i, text in enumerate(above) if sum(map(bool, dialect.cells(text))) <= max(1, min(2, width - 1)))
    return Header(dialect, header, (*titles, len(above)))


def without_header(head: Sequence[str], width: int, separator: str | None, quote: str, escape: str) -> Header:
    """With the separator that gives the most records the declared number of fields."""

    def fit(dialect: Dialect) -> int:
        return sum(len(dialect.cells(record)) == width for record in records(head, dialect))

    best, *others = sorted((Dialect(each, quote, escape) for each in separator or _SEPARATORS), key=fit, reverse=True)
    if others and width > 1 and fit(others[0]) == fit(best) > 0:
        raise Refused(f"its separator may be {best.separator!r} or {others[0].separator!r}; pass the option sep")
    return Header(best, "", ())
