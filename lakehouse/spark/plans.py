"""Asks Spark how it understands some code, without running it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

import sqlglot
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from sqlglot import TokenType

_FIELDS_SHOWN = "spark.sql.debug.maxToStringFields"
_lock = Lock()

# The first line of the analyzed plan lists the columns.
_ANALYZED = re.compile(r"== Analyzed Logical Plan ==\n[^\n]*\n(.*?)\n== Optimized Logical Plan ==", re.DOTALL)
_OPTIMIZED = re.compile(r"== Optimized Logical Plan ==\n(.*)\n== Physical Plan ==", re.DOTALL)

# A text like this can be told from the syntax around it. Durations and times must be, since they have to be literals.
_PLAIN = re.compile(r"[\w:./%-]*\w[\w:./%-]*|-?\d[\w:.+-]*( [\w:.+-]+)*|")
_KEYWORD = re.compile(r"\b(AND|AS|ASC|CASE|DESC|ELSE|END|IN|None|OR|THEN|WHEN|as|div)\b")


def plan_objects(rows: DataFrame) -> Any | None:
    """The analyzed plan in Java, if the session is a classic one."""
    return vars(rows)["_jdf"].queryExecution().analyzed() if "_jdf" in vars(rows) else None


def plan_text(rows: DataFrame) -> str:
    """The analyzed plan of a frame of Spark Connect. Texts that would look like syntax in it are in hexadecimal."""
    written, masked = _unresolved(rows), _unresolved(rows)
    _mask_texts(masked)
    with _all_fields_shown(rows):
        if masked != written:
            with suppress(PySparkException):  # A few functions take only a literal.
                return _explained(rows, masked, _ANALYZED)
        return _explained(rows, written, _ANALYZED)


def optimized_plan(rows: DataFrame) -> str:
    with _all_fields_shown(rows):
        if "_jdf" in vars(rows):
            return str(vars(rows)["_jdf"].queryExecution().optimizedPlan().toString())
        return _explained(rows, _unresolved(rows), _OPTIMIZED)


def is_deterministic(rows: DataFrame) -> bool:
    if plan := plan_objects(rows):
        return bool(plan.deterministic())
    # Connect does not tell, but Spark refuses an aggregate of anything else. PySpark cannot nest a deep plan itself.
    session: Any = rows.sparkSession
    counted = _unresolved(session.range(1).select(F.count(session.range(1).exists())))
    (subquery,) = counted.root.with_relations.references
    subquery.to_df.input.CopyFrom(_unresolved(rows).root)
    subquery.to_df.column_names.extend(f"c{index}" for index in range(len(rows.columns)))
    try:
        session.client._analyze(method="schema", plan=counted)
    except AnalysisException as error:
        if error.getCondition() != "AGGREGATE_FUNCTION_WITH_NONDETERMINISTIC_EXPRESSION":
            raise
        return False
    return True


@contextmanager
def _all_fields_shown(rows: DataFrame) -> Iterator[None]:
    conf = rows.sparkSession.conf
    with _lock:
        usual = conf.get(_FIELDS_SHOWN) or "25"
        conf.set(_FIELDS_SHOWN, "100000")
        try:
            yield
        finally:
            conf.set(_FIELDS_SHOWN, usual)


def _unresolved(rows: Any) -> Any:
    from pyspark.sql.connect.proto import Plan

    plan = Plan()
    plan.root.CopyFrom(rows._plan.plan(rows.sparkSession.client))  # The constructor refuses a deep one.
    return plan


def _explained(rows: Any, plan: Any, section: re.Pattern[str]) -> str:
    # The public `explain` only prints, and the output of other threads would be caught with it.
    text = rows.sparkSession.client._analyze(method="explain", plan=plan, explain_mode="extended").explain_string
    (found,) = section.findall(text)
    return str(found)


def _mask_texts(plan: Any) -> None:
    for message in _messages(plan):
        kind = message.DESCRIPTOR.name
        if kind == "SQL":
            message.query = _masked(message.query)
        elif kind == "ExpressionString":
            message.expression = _masked(message.expression)
        elif kind == "Expression" and message.literal.HasField("string") and not _is_plain(message.literal.string):
            message.expression_string.expression = _in_hex(message.literal.string)
        elif kind == "Literal" and not _is_plain(message.string):  # As in fillna, which takes no expression.
            message.string = message.string.encode().hex()


def _messages(root: Any) -> Iterator[Any]:
    waiting = [root]
    while waiting:
        yield (message := waiting.pop())
        for field, value in message.ListFields():
            if field.message_type and not field.message_type.GetOptions().map_entry:
                waiting += [value] if hasattr(value, "ListFields") else value


def _masked(sql: str) -> str:
    tokens = sqlglot.tokenize(sql, dialect="spark")
    for before, token in reversed(list(zip([None, *tokens], tokens, strict=False))):
        is_text = token.token_type in (TokenType.STRING, TokenType.RAW_STRING)
        if is_text and not _is_plain(token.text) and not (before and before.token_type == TokenType.ESCAPE):
            sql = sql[: token.start] + _in_hex(token.text) + sql[token.end + 1 :]
    return sql


def _is_plain(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text)) and not _KEYWORD.search(text)


def _in_hex(text: str) -> str:
    return f" CAST(X'{text.encode().hex()}' AS string) "
