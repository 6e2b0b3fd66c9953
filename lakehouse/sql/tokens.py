"""Splits Spark SQL into tokens, and has sqlglot parse them so that each call stays as it was written."""

from collections.abc import Iterator, Sequence

from sqlglot import Dialect, Token, TokenType, exp

SPARK = Dialect.get_or_raise("spark")
# Unlike Spark's, this parser knows the paths of variants, such as `payload:id`.
_PARSER = Dialect.get_or_raise("databricks").parser_class

# These take keywords between their arguments, so they need the parser's own rules.
_WITH_KEYWORDS = {"CASE", "CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTR", "SUBSTRING", "TRIM"}
_KNOWN_CALLS = {*_PARSER.FUNCTIONS, *_PARSER.FUNCTION_PARSERS} - _WITH_KEYWORDS
_KNOWN_WORDS = {*_PARSER.NO_PAREN_FUNCTION_PARSERS, "DAYOFWEEK", "DOW"} - _WITH_KEYWORDS
_TEXTS = (TokenType.STRING, TokenType.RAW_STRING)
_DISGUISE = "\2"


def tokens_of(text: str) -> list[Token]:
    """Raises `TokenError`."""
    tokens = SPARK.tokenize(text)
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    return tokens


def for_parser(tokens: Sequence[Token]) -> list[Token]:
    """Leaves out hints, which change no row, and the last sign of `>>>`, which the parser lacks."""
    return [
        token
        for index, token in enumerate(tokens)
        if token.token_type != TokenType.HINT and _types(tokens, index - 2, index + 1) != [TokenType.GT] * 3
    ]


def tree_from(tokens: Sequence[Token], text: str) -> exp.Expr | None:
    """Raises `ParseError`. sqlglot would rewrite the calls that it knows, so it sees those under other names."""
    tree = _PARSER(dialect=SPARK).parse(list(_disguised(tokens)), text)[0]
    for node in tree.walk() if tree else ():
        if isinstance(name := node.args.get("this"), str) and name.startswith(_DISGUISE) and not node.is_string:
            node.set("this", name.removeprefix(_DISGUISE))
    return tree


def _disguised(tokens: Sequence[Token]) -> Iterator[Token]:
    for index, token in enumerate(tokens):
        type_, text = token.token_type, token.text
        is_called = _types(tokens, index + 1, index + 2) == [TokenType.L_PAREN]
        if type_ not in _TEXTS and (text.upper() in _KNOWN_WORDS or (is_called and text.upper() in _KNOWN_CALLS)):
            text = _DISGUISE + text
        if type_ == TokenType.WINDOW and is_called:  # As a keyword, it would end a GROUP BY.
            type_ = TokenType.VAR
        if type_ == TokenType.WINDOW and _types(tokens, index + 2, index + 3) != [TokenType.ALIAS]:
            type_ = TokenType.VAR
        yield Token(type_, text, token.line, token.col, token.start, token.end, [])


def _types(tokens: Sequence[Token], start: int, end: int) -> list[TokenType]:
    return [token.token_type for token in tokens[max(start, 0) : end]]
