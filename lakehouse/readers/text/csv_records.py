"""Finds a CSV file's header and where its records end. Spark cuts them into fields."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lakehouse.readers.text.content import CHUNK, MAX_FIELDS, MAX_RECORD, Refused, TooLong
from lakehouse.readers.text.names import match_columns

_SEPARATORS = ",;\t|"
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class Dialect(NamedTuple):
    """How a CSV file separates and quotes fields. Its regular expressions work in both Python and Spark."""

    separator: str
    quote: str
    escape: str
    is_padded: bool = False
    """Whether a space follows each separator."""

    def fitted_to(self, separator: str, header: str = "") -> "Dialect":
        return Dialect(separator, self.quote, self.escape, header.count(f"{separator} ") == header.count(separator) > 0)

    @property
    def closed(self) -> str:
        """Matches a record in which every quote that opens a field is closed at the field's end."""
        return f"(?s){self._field}(?:{_literal(self.separator)}{self._field})*+"

    @property
    def unfinished(self) -> str:
        """Matches a line that ends inside quotes."""
        return f"(?s)(?:{self._field}{_literal(self.separator)})*+{self._opening}{self._quoted}"

    @property
    def blank(self) -> str:
        """Matches what a spreadsheet saves for an empty row."""
        return f"(?:[\\s{_literal(self.separator)}]|{_literal(self.quote) * 2})*+"

    def cells(self, record: str) -> list[str]:
        found = re.findall(f"(?s){_literal(self.separator)}({self._field})", self.separator + record)
        cells, escaped = (cell.strip() for cell in found), self.escape + self.quote
        return [cell[1:-1].replace(escaped, self.quote) if cell.startswith(self.quote) else cell for cell in cells]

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
    """Joins lines into records, but only into well-formed ones, so that a stray quote swallows no other lines."""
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


def find_header(head: Sequence[str], declared: Sequence[str], given: Dialect) -> tuple[str, str, tuple[int, ...]]:
    """Returns the separator and header that name the most declared columns, and the positions of non-data records."""
    announced = re.fullmatch(r'"?sep=(.)"?', head[0])  # as Excel writes it
    best: tuple[int, Dialect, list[str]] = 0, given, []
    for separator in given.separator or (announced[1] if announced else _SEPARATORS):
        found = list(records(head, given.fitted_to(separator)))
        for index, record in enumerate(found):
            dialect = given.fitted_to(separator, record)
            if (score := len(match_columns(dialect.cells(record), declared)) * len(head) - index) > best[0]:
                best = score, dialect, found[: index + 1]
    if not best[0] and _NOT_UTF8.search("".join(head)):
        raise Refused("no header names any declared column, and the file is not UTF-8; pass the option encoding")
    if not best[0]:
        raise Refused('no header names any declared column; for a file without one, pass options={"header": False}')
    _, dialect, (*above, header) = best
    if _NOT_UTF8.search(header):
        raise Refused("the header is not UTF-8; pass the option encoding")
    if (width := len(dialect.cells(header))) > MAX_FIELDS or len(header) >= CHUNK:
        raise Refused(f"the header has more than {MAX_FIELDS:,} fields, or is longer than 1 MiB")
    # Anything wider than a label and its value may be data, and is left to be read or quarantined.
    titles = (i for i, text in enumerate(above) if sum(map(bool, dialect.cells(text))) <= max(1, min(2, width - 1)))
    return dialect.separator, header, (*titles, len(above))


def without_header(
    head: Sequence[str], declared: Sequence[str], in_folders: Sequence[str], given: Dialect
) -> tuple[str, str]:
    """Guesses the separator of a headerless file. If it lacks the columns named by folders, also makes up a header."""
    own = [name for name in declared if name not in in_folders]

    def fit(separator: str, names: Sequence[str]) -> int:
        dialect = given.fitted_to(separator)
        return sum(len(dialect.cells(record)) == len(names) for record in records(head, dialect))

    separators = given.separator or _SEPARATORS
    names = max(declared, own, key=lambda names: max(fit(each, names) for each in separators))
    best, *others = sorted(separators, key=lambda each: -fit(each, names))
    if others and len(names) > 1 and fit(others[0], names) == fit(best, names) > 0:
        raise Refused(f"its separator may be {best!r} or {others[0]!r}; pass the option sep")
    return best, "" if names is declared else best.join(names)
