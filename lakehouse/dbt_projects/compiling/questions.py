"""Answers what a node's macros ask, and notes all that its text then depends on."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlglot import exp

from lakehouse.dbt_projects.compilation import Node, Question
from lakehouse.dbt_projects.compiling.lines import on_lines_of
from lakehouse.dbt_projects.compiling.rows import WouldBe
from lakehouse.dbt_projects.tables import ROW_DIGEST, Declared
from lakehouse.declaring.views import InlinedView, Readable, tables_of
from lakehouse.errors import DeclarationError
from lakehouse.operations.compiled import MISSING, columns_digest, visible_columns
from lakehouse.sql.clock import readings
from lakehouse.sql.parsing import parse_if_possible, words_in

MAX_ANSWER_ROWS = 100_000

_QUERIES = ("SELECT", "WITH", "VALUES", "FROM", "TABLE", "(")
_CHANGE_NO_ROW = ("ANALYZE", "CACHE", "COMMENT", "GRANT", "OPTIMIZE", "REFRESH", "REVOKE", "UNCACHE", "VACUUM")


class Questions:
    """The warehouse as one node sees it. `find` gives a table or view by its name."""

    def __init__(self, node: Node, declared: Declared, would_be: WouldBe, find: Callable[[str], Readable]) -> None:
        self._node, self._declared, self._would_be, self._find = node, declared, would_be, find

    def kind_of(self, name: str) -> str | None:
        if name.lower() == self._node.name.lower():  # It is built from nothing.
            return None
        if not self._would_be.exists(read := self._find(name)):
            self._node.compiled_for[read.name] = MISSING
            return None
        return "view" if isinstance(read, InlinedView) else "table"

    def columns_of(self, name: str) -> list[tuple[str, str]]:
        if self.kind_of(name) is None:
            return []
        self.depend_on_columns(read := self._find(name))
        return visible_columns(self._would_be.schema(read))

    def depend_on_columns(self, read: Readable) -> None:
        """The project's own tables change their columns only with a compilation, or with the tables that they read."""
        for table in tables_of(read):
            node = self._declared.nodes.get(table.name.lower())
            if table.name.endswith(("__rows", "__changes")) or (node and node.kind != "source"):
                for other in table.upstream:
                    self.depend_on_columns(other)
            elif table.name not in self._node.compiled_for:
                exists = self._would_be.exists(table)
                self._node.compiled_for[table.name] = (
                    columns_digest(self._would_be.schema(table)) if exists else MISSING
                )

    def answer(self, sql: str) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
        first = next(iter(words_in(sql)), "").upper()
        if not first:
            return [], []
        if first in _CHANGE_NO_ROW and ";" not in sql.strip().rstrip(";"):
            self._node.skipped.append(first)
            return [], []
        if first not in _QUERIES:
            shown = " ".join(sql.split())[:80]
            raise DeclarationError(f"A hook or a macro runs a statement that only dbt can run: {shown}")
        sql = _for_the_day(on_lines_of("", sql))
        statement = self._declared.statement(self._node, _limited(sql))
        rows = self._would_be.run(statement, {name: self._would_be.rows(self._find(name)) for name in statement.tables})
        found = rows.selectExpr("*", ROW_DIGEST).collect()
        if len(found) > MAX_ANSWER_ROWS:
            raise DeclarationError(f"A macro asks for over {MAX_ANSWER_ROWS:,} rows, which is the limit.")
        question = Question(sql=sql, rows=len(found), digest=sum(int(row[-1]) for row in found))
        if question not in self._node.questions and (statement.tables or statement.readings):
            self._node.questions.append(question)
        return rows.columns, [row[:-1] for row in found]


def _for_the_day(sql: str) -> str:
    """The query as at the start of the day. An answer that changed by the second would edit its model as often."""
    parsed = parse_if_possible(sql)
    edits = [
        (each.span, "CAST(current_date() AS timestamp)") for each in readings(parsed.tokens) if not each.is_of_date
    ]
    return parsed.between((0, len(parsed.text)), edits)


def _limited(sql: str) -> str:
    """Under a LIMIT ties are broken, so that the same rows always come in the same order."""
    tree = parse_if_possible(sql).tree
    if isinstance(tree, exp.Query) and tree.args.get("order"):
        return sql if tree.args.get("limit") or tree.args.get("offset") else f"{sql} LIMIT {MAX_ANSWER_ROWS + 1}"
    return f"SELECT * FROM ({sql}) LIMIT {MAX_ANSWER_ROWS + 1}"
