"""Finds where SQL reads the clock, and puts a given time there. It goes by tokens, so the text need not be parsed."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from sqlglot import Token, TokenType

from lakehouse.sql.parsing import Edit, Span
from lakehouse.sql.tokens import tokens_of

Type = Literal["date", "timestamp", "timestamp_ntz", "bigint"]

_CALLS: dict[str, Type] = {
    "curdate": "date",
    "current_date": "date",
    "current_timestamp": "timestamp",
    "localtimestamp": "timestamp_ntz",
    "now": "timestamp",
    "unix_timestamp": "bigint",
}
_KEYWORDS = (TokenType.CURRENT_DATE, TokenType.CURRENT_TIMESTAMP)
_TYPES: dict[str, Type] = {
    "date": "date",
    "timestamp": "timestamp",
    "timestamp_ltz": "timestamp",
    "timestamp_ntz": "timestamp_ntz",
}
_DAYS = {"'yesterday'": -1, "'today'": 0, "'tomorrow'": 1, "'now'": None}
# The words around a reading, which stands as `@`, that keep only its date.
_ONLY_THE_DATE = re.compile(
    r"\b((to_)?date \( @ \)|date_trunc \( '(day|week|month|quarter|year)' , @ \)|cast \( @ as date)|@ :: date"
)


class Reading(NamedTuple):
    span: Span
    type: Type
    days: int | None
    """If it is a midnight, how many days after today's."""

    is_of_date: bool
    """Whether only the date counts."""

    def at(self, now: datetime) -> str:
        """Its value at that time, as SQL. Spark's time zone is UTC."""
        time = now.astimezone(UTC).replace(tzinfo=None)
        if self.days is not None:
            time = datetime.combine(time.date() + timedelta(days=self.days), datetime.min.time())
        if self.type == "bigint":
            return f"bigint({int(now.timestamp() // 1)})"
        return f"{self.type.upper()} '{time.date() if self.type == 'date' else time.isoformat(' ')}'"


def readings(tokens: Sequence[Token]) -> list[Reading]:
    words, found = list(map(_word, tokens)), []
    for index, word in enumerate(words):
        is_called, following = words[index + 1 : index + 3] == ["(", ")"], "".join(words[index + 1 : index + 2])
        if index and words[index - 1] in (".", "as"):
            continue
        if word in _CALLS and (is_called or tokens[index].token_type in _KEYWORDS):
            type_, days, last = _CALLS[word], None, index + 2 if is_called else index
        elif word in _TYPES and following in _DAYS:
            type_, days, last = _TYPES[word], _DAYS[following], index + 1
        else:
            continue
        around = " ".join([*words[max(index - 4, 0) : index], "@", *words[last + 1 : last + 3]])
        is_of_date = type_ == "date" or days is not None or bool(_ONLY_THE_DATE.search(around))
        found.append(Reading((tokens[index].start, tokens[last].end + 1), type_, days, is_of_date))
    return found


def clock_edits(tokens: Sequence[Token], now: datetime) -> list[Edit]:
    return [(reading.span, reading.at(now)) for reading in readings(tokens)]


def readings_in(sql: str) -> list[Reading]:
    return readings(tokens_of(sql))


def expression_at(sql: str, now: datetime) -> str:
    for (start, end), value in reversed(clock_edits(tokens_of(sql), now)):
        sql = sql[:start] + value + sql[end:]
    return sql


def _word(token: Token) -> str:
    if token.token_type == TokenType.STRING:
        return f"'{token.text.strip().lower()}'"
    return "" if token.token_type == TokenType.IDENTIFIER else token.text.lower()
