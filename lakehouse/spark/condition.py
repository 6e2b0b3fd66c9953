"""A user's SQL condition, and what can be told of it from a record that could not be read."""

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
        """Never null."""
        return F.expr(self.sql).eqNullSafe(True)

    @property
    def can_be_told(self) -> Column:
        """Whether a row that was read in part has a value in each column that matters."""
        return F.least(F.lit(True), *(col(name).isNotNull() for name in self.columns))

    def may_hold_in(self, text: Column) -> Column:
        """Takes `column = value` to hold if the text has that value as a whole word. Null where that cannot tell."""
        return _in_text(self.tree, text)


def _spellings(value: str) -> set[str]:
    """As it is, as JSON and CSV escape it, and as it shows if it came in an encoding other than UTF-8."""
    in_json = (json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    # With no letter left, it would match every such record.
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
