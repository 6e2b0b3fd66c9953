"""Applies a user's SQL condition to rows, and to the text of records that could not be read."""

import json
import re
from dataclasses import dataclass

import sqlglot
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from sqlglot import exp

from lakehouse.errors import LakehouseError
from lakehouse.spark.columns import col


@dataclass(frozen=True)
class Condition:
    sql: str
    tree: exp.Expr

    @classmethod
    def parse(cls, sql: str) -> "Condition":
        try:
            tree = sqlglot.parse_one(sql, dialect="spark")
        except sqlglot.errors.SqlglotError:
            tree = None
        if not isinstance(tree, exp.Condition) or tree.find(exp.Select) or not tree.find(exp.Column):
            raise LakehouseError(
                f"--where is {sql!r}. Give a condition on the table's own columns, such as: profile_id = 'p42'"
            )
        return cls(sql, tree)

    @property
    def columns(self) -> set[str]:
        return {column.parts[0].name.lower() for column in self.tree.find_all(exp.Column)}

    def fits(self, rows: DataFrame) -> bool:
        return self.columns <= {name.lower() for name in rows.columns}

    @property
    def holds(self) -> Column:
        """True where the condition holds, and false where it is false or null."""
        return F.expr(self.sql).eqNullSafe(True)

    @property
    def can_be_told(self) -> Column:
        """True where a partly read row has a value in every column that the condition uses."""
        return F.least(F.lit(True), *(col(name).isNotNull() for name in self.columns))

    def may_hold_in(self, text: Column) -> Column:
        """Tests raw text: `column = value` holds if the value is in it as a whole word. Other tests give null."""
        return _in_text(self.tree, text)


def _spellings(value: str) -> set[str]:
    """Lists how a value may appear in raw text: as it is, escaped by JSON or CSV, or garbled by a wrong encoding."""
    in_json = (json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    # A garbled value without any ASCII letter would match unrelated garbled records, so it is not used.
    garbled = re.sub(r"[^\0-\x7f]", "\ufffd", value) if re.search("[A-Za-z]", value) else value
    return {value, *in_json, value.replace('"', '""'), garbled}


def _in_text(node: exp.Expr, text: Column) -> Column:
    node = node.unnest()
    if isinstance(node, exp.And | exp.Or):
        left, right = _in_text(node.left, text), _in_text(node.right, text)
        return left & right if isinstance(node, exp.And) else left | right
    if isinstance(node, exp.EQ | exp.In):
        sides = [node.this, *(node.expressions if isinstance(node, exp.In) else [node.expression])]
        values = [side.name for side in sides if isinstance(side, exp.Literal) and side.name]
        if values and len(values) == len(sides) - 1 and any(isinstance(side, exp.Column) for side in sides):
            words = "|".join(re.sub(r"(\W)", r"\\\1", form) for value in values for form in _spellings(value))
            return F.coalesce(text.rlike(rf"(?U)(?<!\w)({words})(?!\w)"), F.lit(False))
    return F.lit(None).cast("boolean")
