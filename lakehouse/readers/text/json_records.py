"""Cuts JSON that is not one object a line, such as an array, into its objects. Spark parses them."""

import io
import re
from collections.abc import Iterator

from lakehouse.readers.text.content import MAX_RECORD, Refused

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_BETWEEN = re.compile(r"[\s,]*+")
_SCALAR = re.compile(rf'{_STRING}|[^\s,"\[\]{{}}]++', re.DOTALL)
_TO_BRACKET = re.compile(rf'(?:[^"\[\]{{}}]++|{_STRING})*+([\[\]{{}}])', re.DOTALL)

# An array of objects, or an object whose first line is followed by more of its fields.
is_document = re.compile(r'\s*+(?:\[[ \t]*+(?:[{\]\n]|null)|\{.*+(?<!\})\n\s*+,?\s*+")').match


def values(text: io.TextIOWrapper) -> Iterator[str]:
    """Each top-level value, and for an array its elements, as written. Memory does not grow with the file."""
    buffer, at, count = "", 0, 0
    has_more, in_array = True, False
    while has_more or at < len(buffer):
        if has_more and len(buffer) - at <= MAX_RECORD:
            more = text.read(2 * MAX_RECORD)
            buffer, at, has_more = buffer[at:] + more, 0, bool(more)
        elif (between := _BETWEEN.match(buffer, at)) and between.end() > at:
            at = between.end()
        elif buffer[at] == ("]" if in_array else "["):
            in_array, at = not in_array, at + 1
        elif end := _end_of_value(buffer, at):
            yield buffer[at:end]
            at, count = end, count + 1
        else:
            raise Refused(f"value {count + 1:,} of the JSON is cut off, lacks a bracket or is longer than 16 MiB")
    if in_array:
        raise Refused(f"the JSON array is cut off after value {count:,}")


def _end_of_value(buffer: str, start: int) -> int | None:
    limit = start + MAX_RECORD
    if buffer[start] not in "[{":
        scalar = _SCALAR.match(buffer, start, limit)
        return scalar.end() if scalar else None
    at, depth = start, 0
    while bracket := _TO_BRACKET.match(buffer, at, limit):
        at, depth = bracket.end(), depth + (1 if bracket[1] in "[{" else -1)
        if depth == 0:
            return at
    return None
