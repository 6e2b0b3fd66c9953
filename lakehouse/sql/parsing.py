"""Parses Spark SQL so that each part remembers where it stands. Spark only ever runs the user's own words."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from sqlglot import Token, TokenType, exp
from sqlglot.errors import ParseError, TokenError

from lakehouse.sql.places import SPAN, place
from lakehouse.sql.tokens import SPARK, for_parser, tokens_of, tree_from

MAX_DEPTH = 20

Span = tuple[int, int]
Edit = tuple[Span, str]

_WITH_A_UNIT = ("date_add", "dateadd", "date_diff", "datediff", "timediff", "timestampadd", "timestampdiff")
_REFERENCE = re.compile("\1([0-9]+):([0-9]+)\1")
_STARTS = (TokenType.SELECT, TokenType.WITH, TokenType.FROM, TokenType.VALUES, TokenType.TABLE, TokenType.L_PAREN)
_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}


class Refused(Exception):
    """The text is no query that can be kept. The message is a sentence, and `line` counts from 1."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


class Unparsed(Refused):
    """The parser cannot read the text. Spark may, since it knows more forms."""


class Unproven(Exception):
    """The planner does not understand a construct, which the message names. The query is then computed in full."""


@dataclass(frozen=True, eq=False)
class Parsed:
    text: str
    tree: exp.Expr
    tokens: list[Token]
    rewrites: Mapping[Span, str] = field(default_factory=dict)
    """New texts for some parts, to apply to whatever is cut out. They may hold a `reference` to other parts."""

    unparsed: str = ""
    """Where the parser gave up, if it did. The tree is then empty, and only the tokens tell anything."""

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
        first, end = (bisect_left(self.tokens, edge, key=lambda token: token.start) for edge in span)
        return self.tokens[first:end]

    def _cut(self, span: Span, edits: Mapping[Span, str], rewrites: Mapping[Span, str]) -> str:
        (position, end), pieces = span, []
        for start, stop in sorted({*edits, *rewrites}, key=lambda part: (part[0], -part[1])):
            if position <= start and stop <= end:
                if (new := edits.get((start, stop))) is None:
                    others = {part: text for part, text in rewrites.items() if part != (start, stop)}
                    new = self._filled(rewrites[start, stop], edits, others)
                # In FROM(SELECT ...)t, only the brackets keep the words apart.
                before = " " if _is_word(self.text[max(span[0], start - 1) : start]) and _is_word(new[:1]) else ""
                after = " " if _is_word(self.text[stop : min(end, stop + 1)]) and _is_word(new[-1:]) else ""
                pieces += [self.text[position:start], before, new, after]
                position = stop
        return "".join([*pieces, self.text[position:end]])

    def _filled(self, text: str, edits: Mapping[Span, str], rewrites: Mapping[Span, str]) -> str:
        return _REFERENCE.sub(lambda found: self._cut((int(found[1]), int(found[2])), edits, rewrites), text)

    def line_of(self, node: exp.Expr) -> int:
        placed: exp.Expr | None = node
        while placed and not is_placed(placed):
            placed = placed.parent
        starts = [part.meta["start"] for part in node.walk() if "start" in part.meta]
        return self.text.count("\n", 0, min(starts, default=span_of(placed)[0] if placed else 0)) + 1

    def shown(self, node: exp.Expr) -> str:
        """A part as a short line, for messages."""
        words = " ".join((self.text[slice(*span_of(node))] if is_placed(node) else node.sql("spark")).split())
        return words if len(words) <= 80 else f"{words[:77]}..."

    @property
    def words(self) -> list[str]:
        return _words(self.text, self.tokens)


def _is_word(character: str) -> bool:
    return character.isalnum() or character == "_"


def words_in(sql: str) -> list[str]:
    """The text without its layout and comments, and with keywords in one letter case."""
    try:
        return _words(sql, [token for token in SPARK.tokenize(sql) if token.token_type != TokenType.SEMICOLON])
    except TokenError:  # Spark says what is wrong with it.
        return [sql]


def _words(text: str, tokens: Sequence[Token]) -> list[str]:
    keeps_case = (TokenType.STRING, TokenType.RAW_STRING, TokenType.IDENTIFIER, TokenType.VAR)
    written = ((text[token.start : token.end + 1], token.token_type) for token in tokens)
    return [word if type_ in keeps_case else " ".join(word.upper().split()) for word, type_ in written]


def parse_if_possible(text: str) -> Parsed:
    """Raises `Refused` only if the text is sure to be no query."""
    try:
        return parse(text)
    except Unparsed as fault:
        tokens = tokens_of(text)
        return Parsed(text[: tokens[-1].end + 1], exp.Command(), tokens, unparsed=f"line {fault.line}: {fault}")


def parse(text: str) -> Parsed:
    try:
        tokens = tokens_of(text)
    except TokenError as error:
        line = text.count("\n", 0, _start_of_fault(text)) + 1
        raise Refused("Syntax error: a quote or a comment is not closed.", line) from error
    _require_one_query(tokens)
    tree = _tree(text, for_parser(tokens))
    if isinstance(tree, exp.DML):
        raise Refused(f"It would {tree.key} rows, and is no query. Write one SELECT.", tokens[0].line)
    if not isinstance(tree, exp.Query | exp.Values):
        raise Unparsed(f"Syntax error at {tokens[0].text!r}.", tokens[0].line)
    if any(not select.expressions for select in tree.find_all(exp.Select)):
        raise Refused("Syntax error: a SELECT has no columns.", tokens[0].line)
    for call in tree.find_all(exp.Anonymous):
        if call.name.lower() in _WITH_A_UNIT and len(call.expressions) == 3:
            call.expressions[0].replace(exp.var(call.expressions[0].name.upper()))
    return Parsed(text[: tokens[-1].end + 1], tree, tokens)


def _tree(text: str, tokens: list[Token]) -> exp.Expr | None:
    for before, word, after in zip([None, *tokens], tokens, tokens[1:], strict=False):
        # The parser would take these for a function and for a table's name.
        is_identifier = word.text.upper() == "IDENTIFIER" and after.token_type == TokenType.L_PAREN
        is_table = word.token_type == TokenType.TABLE and before is not None and before.token_type == TokenType.L_PAREN
        if is_identifier or (is_table and after.token_type not in (TokenType.R_PAREN, TokenType.COMMA)):
            raise Unparsed(f"Syntax error at {word.text!r}.", word.line)
    try:
        if tree := tree_from(tokens, text):
            place(tree, tokens)
    except (ParseError, RecursionError) as error:
        if not isinstance(error, ParseError) or isinstance(error.__context__, RecursionError):
            raise Refused("The query is nested too deeply. Split it.") from None
        fault = error.errors[0] if error.errors else {}
        raise Unparsed(f"Syntax error at {fault.get('highlight', '')!r}.", fault.get("line") or 1) from None
    except Exception:  # The parser's own fault, as on a LIMIT that is piped from a SELECT.
        raise Unparsed("The parser cannot read this form of query.") from None
    return tree


def is_placed(node: exp.Expr) -> bool:
    return SPAN in node.meta


def span_of(node: exp.Expr) -> Span:
    if not is_placed(node):
        raise Unproven(node.sql("spark")[:80])
    span: Span = node.meta[SPAN]
    return span


def reference(part: exp.Expr | Span) -> str:
    """Stands in a rewrite for the text of a part, with whatever edits apply to that."""
    start, end = span_of(part) if isinstance(part, exp.Expr) else part
    return f"\1{start}:{end}\1"


def _require_one_query(tokens: list[Token]) -> None:
    if not tokens:
        raise Refused("The query is empty.")
    if tokens[0].token_type not in _STARTS:
        raise Refused(f"It starts with {tokens[0].text}, and is no query. Write one SELECT.", tokens[0].line)
    for token, depth in zip(tokens, accumulate(_DEPTH.get(token.token_type, 0) for token in tokens), strict=True):
        if token.token_type == TokenType.SEMICOLON:
            raise Refused("There are several statements. Write one query.", token.line)
        if depth > MAX_DEPTH:
            raise Refused(f"Its brackets are nested more than {MAX_DEPTH} deep, which is the limit.", token.line)
        if depth < 0 or (depth and token is tokens[-1]):
            raise Refused("Syntax error: its brackets do not match.", token.line)


def _start_of_fault(text: str) -> int:
    """Where the first thing stands that is no token."""
    tokenizer = SPARK.tokenizer()
    try:
        tokenizer.tokenize(text)
    except TokenError:
        end = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        return len(text) - len(text[end:].lstrip())
    return 0
