"""The expressions by which tied rows are put in order. They depend on the types of the rows' values."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import TokenType, exp

from lakehouse.sql.columns import Column
from lakehouse.sql.parsing import Parsed, Unproven, span_of

Describe = Callable[[str], Sequence[Column] | None]
"""Gives the columns of a query over the inputs, or None if it is not valid."""

_UNORDERED = re.compile(r"map<|\b(variant|geometry|geography)\b(?!:)|\binterval\b(?![ :])")
# Values of these types can compare as equal and yet differ: 0.0 and -0.0, or 'a' and 'A' under a collation.
_LOOSELY_ORDERED = re.compile(r"\b(float|double|collate)\b(?!:)")
_MICROS = "\"yyyy-MM-dd'T'HH:mm:ss.SSSSSS\""
_JSON_OPTIONS = f"map('ignoreNullFields', 'false', 'timestampFormat', {_MICROS}, 'timestampNTZFormat', {_MICROS})"


@dataclass(frozen=True)
class Value:
    sql: str
    type: str | None
    """As Spark spells it, if it is known."""

    @property
    def has_order(self) -> bool:
        return self.type is not None and not _UNORDERED.search(self.type)

    @property
    def needs_text(self) -> bool:
        """Whether only its text tells it from every other value."""
        return not self.has_order or bool(_LOOSELY_ORDERED.search(self.type or ""))


def keys_of(values: Sequence[Value]) -> list[str]:
    """Sort keys on which only rows with the very same `values` tie."""
    return [value.sql for value in values if value.has_order] + text_keys(values)


def text_keys(values: Sequence[Value]) -> list[str]:
    """The last of those keys, which are needed beyond the values themselves."""
    floats = [value for value in values if value.type in ("float", "double")]
    zeros = [f"if(({value.sql}) = 0, string({value.sql}), NULL)" for value in floats]
    listed = ", ".join(value.sql for value in values if value.needs_text and value not in floats)
    return [*zeros, f"to_json(struct({listed}), {_JSON_OPTIONS})"] if listed else zeros


@dataclass(frozen=True)
class Types:
    """Finds out the types in one part of a query. It cannot where that part names a column of an enclosing query."""

    parsed: Parsed
    describe: Describe

    def of_rows(self, select: exp.Expr | None, listed: Sequence[str]) -> Sequence[Column] | None:
        """The columns of a select list over the FROM of `select`, or over the table of a PIVOT."""
        if not isinstance(select, exp.Select | exp.Pivot):
            return None
        return self._described(select, lambda: f"SELECT {', '.join(listed)} {self._tables(select)}")

    def of_result(self, query: exp.Expr, added: Sequence[str] = ()) -> Sequence[Column] | None:
        """The columns that `query` gives, and then those of the entries `added` to its select list."""
        parsed = self.parsed

        def text() -> str:
            if not isinstance(query, exp.Select):
                return parsed.of(query)
            listed = ", ".join([*map(parsed.of, query.expressions), *added])
            group = parsed.of(query.args["group"]) if query.args.get("group") else ""
            named = ", ".join(map(parsed.of, query.args.get("windows") or ()))
            return f"SELECT {listed} {self._tables(query)} {group} {named and f'WINDOW {named}'}"

        return self._described(query, text)

    def values(self, listed: Sequence[str], found: Sequence[Column] | None) -> list[Value]:
        """Pairs some expressions with the types of the last columns that were `found`."""
        types = [column.type for column in found[len(found) - len(listed) :]] if found else [None] * len(listed)
        return [Value(sql, type_) for sql, type_ in zip(listed, types, strict=True)]

    def _tables(self, select: exp.Select | exp.Pivot) -> str:
        """Its FROM. The WHERE changes no type, and is where a subquery usually names the outer row."""
        if isinstance(select, exp.Pivot):
            start = span_of(select.parent or select)[0]
            before = self.parsed.tokens_in((start, span_of(select.expressions[0])[0]))
            end = max(token.start for token in before if token.token_type == TokenType.PIVOT)
            return f"FROM {self.parsed.between((start, end))}"
        clauses = [select.args.get("from_"), *(select.args.get("joins") or ()), *(select.args.get("laterals") or ())]
        spans = [span_of(clause) for clause in clauses if clause]
        return self.parsed.between((min(spans)[0], max(spans)[1])) if spans else ""

    def _described(self, place: exp.Expr, text: Callable[[], str]) -> Sequence[Column] | None:
        try:
            return self.describe(self._under_ctes(place, self.parsed.filled(text())))
        except Unproven:  # The steps of a pipe have no text of their own.
            return None

    def _under_ctes(self, place: exp.Expr, sql: str) -> str:
        """Puts before `sql` the CTEs that can be named at `place`."""
        inner: exp.Expr | None = None
        outer: exp.Expr | None = place
        while outer:
            if isinstance(outer, exp.With):
                assert inner is not None
                clause, visible = outer, outer.expressions[: (inner.index or 0) + bool(outer.recursive)]
            else:
                clause = outer.args.get("with_") or exp.With()
                visible = [] if clause is inner else clause.expressions
            if visible:
                keyword = "WITH RECURSIVE" if clause.recursive else "WITH"
                sql = f"{keyword} {', '.join(map(self.parsed.of, visible))} SELECT * FROM ({sql}\n)"
            inner, outer = outer, outer.parent
        return sql
