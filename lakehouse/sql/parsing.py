"""Parses Spark SQL so that each part remembers where it stands. Spark only ever runs the user's own words."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from itertools import accumulate
from typing import Any, ClassVar

from sqlglot import Dialect, Token, TokenType, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.spark import SparkParser

MAX_CHARACTERS, MAX_DEPTH = 100_000, 20

Span = tuple[int, int]
Edit = tuple[Span, str]

_SPARK = Dialect.get_or_raise("spark")
_SPAN = "span"
# These take keywords between their arguments. Any other call stays as it was written, under its own name.
_WITH_KEYWORDS = ("CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTR", "SUBSTRING", "TRIM")
_WITH_A_UNIT = ("date_add", "dateadd", "date_diff", "datediff", "timediff", "timestampadd", "timestampdiff")
_PLACED = (
    *("select", "table", "from", "join", "lateral", "where", "group", "having", "named_window"),
    *("order", "limit", "offset", "expression", "disjunction", "equality", "comparison", "range", "bitwise"),
    *("term", "factor", "unary", "column", "ordered", "sort", "cluster", "cte"),
)
# The places of these are kept apart, under other keys. The planner takes no part apart that has only such a one.
_PLACED_APART = {"table_parts": "name", "function": "call", "lambda": "argument"}
_REFERENCE = re.compile("\1([0-9]+):([0-9]+)\1")
_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}


class Refused(Exception):
    """The text is no query that can be kept. The message is a sentence, and `line` counts from 1."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


class Unproven(Exception):
    """The planner does not understand a construct, which the message names. The query is then computed in full."""


class _Parser(SparkParser):
    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {name: SparkParser.FUNCTION_PARSERS[name] for name in _WITH_KEYWORDS}
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {"CASE": SparkParser.NO_PAREN_FUNCTION_PARSERS["CASE"]}
    EXTRACT_FUNCTIONS: ClassVar[dict[str, Any]] = {}
    COLON_IS_VARIANT_EXTRACT = True
    # Without this, a GROUP BY would end at `window(...)`.
    QUERY_MODIFIER_TOKENS: ClassVar[set[TokenType]] = SparkParser.QUERY_MODIFIER_TOKENS - {TokenType.WINDOW}

    def _parse_hint(self) -> exp.Hint | None:
        self._match(TokenType.HINT)  # A hint changes no row.
        return None


def _placing(parse: Callable[..., Any], key: str) -> Callable[..., Any]:
    @wraps(parse)
    def placed(parser: _Parser, *args: Any, **kwargs: Any) -> Any:
        # A rule that is handed its left operand has not seen where that starts.
        first, is_whole = parser._curr, not any(isinstance(arg, exp.Expr) for arg in (*args, *kwargs.values()))
        node = parse(parser, *args, **kwargs)
        if is_whole and first and isinstance(node, exp.Expr):
            node.meta[key] = first.start, parser._prev.end + 1
        return node

    return placed


for _rule, _key in (dict.fromkeys(_PLACED, _SPAN) | _PLACED_APART).items():
    setattr(_Parser, f"_parse_{_rule}", _placing(getattr(SparkParser, f"_parse_{_rule}"), _key))


@dataclass(frozen=True, eq=False)
class Parsed:
    text: str
    tree: exp.Expr
    tokens: list[Token]
    rewrites: Mapping[Span, str] = field(default_factory=dict)
    """New texts for some parts, to apply to whatever is cut out. They may hold a `reference` to other parts."""

    def of(self, node: exp.Expr, edits: Iterable[Edit] = ()) -> str:
        """The text of a part, with those `edits` applied that lie inside it."""
        return self.between(span_of(node), edits)

    def between(self, span: Span, edits: Iterable[Edit] = ()) -> str:
        return self._cut(span, dict(reversed(list(edits))), self.rewrites)

    @property
    def whole(self) -> str:
        return self.between((0, len(self.text)))

    def filled(self, text: str) -> str:
        """Puts in place of each `reference` the text of its part."""
        return self._filled(text, {}, self.rewrites)

    def tokens_in(self, span: Span) -> list[Token]:
        return [token for token in self.tokens if span[0] <= token.start < span[1]]

    def _cut(self, span: Span, edits: Mapping[Span, str], rewrites: Mapping[Span, str]) -> str:
        (position, end), pieces = span, []
        for start, stop in sorted({*edits, *rewrites}, key=lambda part: (part[0], -part[1])):
            if position <= start and stop <= end:
                if (new := edits.get((start, stop))) is None:
                    others = {part: text for part, text in rewrites.items() if part != (start, stop)}
                    new = self._filled(rewrites[start, stop], edits, others)
                pieces += [self.text[position:start], new]
                position = stop
        return "".join([*pieces, self.text[position:end]])

    def _filled(self, text: str, edits: Mapping[Span, str], rewrites: Mapping[Span, str]) -> str:
        return _REFERENCE.sub(lambda found: self._cut((int(found[1]), int(found[2])), edits, rewrites), text)

    def line_of(self, node: exp.Expr) -> int:
        placed: exp.Expr | None = node
        while placed and not is_placed(placed):
            placed = placed.parent
        return self.text.count("\n", 0, span_of(placed)[0]) + 1 if placed else 1

    def shown(self, node: exp.Expr) -> str:
        """A part as a short line, for messages."""
        words = " ".join((self.text[slice(*span_of(node))] if is_placed(node) else node.sql("spark")).split())
        return words if len(words) <= 80 else f"{words[:77]}..."

    @property
    def words(self) -> list[str]:
        return _words(self.text, self.tokens)


def words_in(sql: str) -> list[str]:
    """The text without its layout and comments, and with keywords in one letter case."""
    try:
        return _words(sql, [token for token in _SPARK.tokenize(sql) if token.token_type != TokenType.SEMICOLON])
    except TokenError:  # Spark says what is wrong with it.
        return [sql]


def _words(text: str, tokens: Sequence[Token]) -> list[str]:
    keeps_case = (TokenType.STRING, TokenType.RAW_STRING, TokenType.IDENTIFIER, TokenType.VAR)
    written = ((text[token.start : token.end + 1], token.token_type) for token in tokens)
    return [word if type_ in keeps_case else " ".join(word.upper().split()) for word, type_ in written]


def parse(text: str) -> Parsed:
    if len(text) > MAX_CHARACTERS:
        raise Refused(f"The query has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Split it.")
    try:
        tokens = _SPARK.tokenize(text)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        _require_one_query(tokens)
        (tree,) = _Parser(dialect=_SPARK).parse(tokens, text)
    except TokenError as error:
        line = text.count("\n", 0, _start_of_fault(text)) + 1
        raise Refused("Syntax error: a quote or a comment is not closed.", line) from error
    except AttributeError:  # The parser's own fault, as on a LIMIT that is piped from a SELECT.
        raise Refused("The parser cannot read this form of query. If it is a pipe, start it with FROM.") from None
    except (ParseError, RecursionError) as error:
        if not isinstance(error, ParseError) or isinstance(error.__context__, RecursionError):
            raise Refused("The query is nested too deeply. Split it.") from None
        fault = error.errors[0] if error.errors else {}
        raise Refused(f"Syntax error at {fault.get('highlight', '')!r}.", fault.get("line") or 1) from None
    if not isinstance(tree, exp.Query | exp.Values):
        raise Refused(f"It starts with {tokens[0].text}, and is no query. Write one SELECT.", tokens[0].line)
    if any(not select.expressions for select in tree.find_all(exp.Select)):
        raise Refused("Syntax error: a SELECT has no columns.", tokens[0].line)
    for call in tree.find_all(exp.Anonymous):
        if call.name.lower() in _WITH_A_UNIT and len(call.expressions) == 3:
            call.expressions[0].replace(exp.var(call.expressions[0].name.upper()))
    return Parsed(text[: tokens[-1].end + 1], tree, tokens)


def is_placed(node: exp.Expr) -> bool:
    return _SPAN in node.meta


def span_of(node: exp.Expr) -> Span:
    if not is_placed(node):
        raise Unproven(node.sql("spark")[:80])
    span: Span = node.meta[_SPAN]
    return span


def written_at(node: exp.Expr) -> Span:
    """Like `span_of`, and also for any call or argument."""
    apart: Span | None = node.meta.get("call") or node.meta.get("argument")
    return span_of(node) if is_placed(node) or not apart else apart


def reference(part: exp.Expr | Span) -> str:
    """Stands in a rewrite for the text of a part, with whatever edits apply to that."""
    start, end = written_at(part) if isinstance(part, exp.Expr) else part
    return f"\1{start}:{end}\1"


def _require_one_query(tokens: list[Token]) -> None:
    if not tokens:
        raise Refused("The query is empty.")
    for token, depth in zip(tokens, accumulate(_DEPTH.get(token.token_type, 0) for token in tokens), strict=True):
        if token.token_type == TokenType.SEMICOLON:
            raise Refused("There are several statements. Write one query.", token.line)
        if depth > MAX_DEPTH:
            raise Refused(f"Its brackets are nested more than {MAX_DEPTH} deep, which is the limit.", token.line)


def _start_of_fault(text: str) -> int:
    """Where the first thing stands that is no token."""
    tokenizer = _SPARK.tokenizer()
    try:
        tokenizer.tokenize(text)
    except TokenError:
        end = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        return len(text) - len(text[end:].lstrip())
    return 0
