"""LIMIT as a step of a pipe. The parser folds a pipe's steps together, so they are found among the tokens."""

from collections.abc import Iterator, Sequence

from sqlglot import Token, TokenType

from lakehouse.sql.parsing import Parsed, Refused, Span, reference
from lakehouse.sql.ties.keys import Value, keys_of

_TIES = "_lakehouse_ties"

Step = Sequence[Token]


def pipe_rewrites(parsed: Parsed) -> dict[Span, str]:
    """Sorts the rows by their text too before each such step. Raises `Refused` if that would undo another order."""
    (key,), rewrites = keys_of([Value("*", None)]), dict[Span, str]()
    for steps in _pipes(parsed.tokens):
        for index, step in enumerate(steps[1:], start=1):
            if step[0].text.upper() not in ("LIMIT", "OFFSET"):
                continue
            sorts = [each for each in steps[:index] if _sorts(each)]
            if sorts and (sorts[-1] is not steps[index - 1] or sorts[-1][0].token_type != TokenType.ORDER_BY):
                raise Refused(
                    f"A pipe's {step[0].text} may keep any of the rows that tie. Put a step ORDER BY right before it.",
                    step[0].line,
                )
            order = f"{reference(_span(sorts[-1]))}," if sorts else "ORDER BY"
            span = _span([*sorts[-1], *step] if sorts else step)
            rewrites[span] = f"EXTEND {key} AS {_TIES} |> {order} {_TIES} |> {reference(_span(step))} |> DROP {_TIES}"
    return rewrites


def _pipes(tokens: Sequence[Token]) -> Iterator[list[Step]]:
    """The steps within each pair of brackets, and outside all. A step lacks what is inside its own brackets."""
    open_pipes: list[list[list[Token]]] = [[[]]]
    for token in tokens:
        if token.token_type == TokenType.R_PAREN:
            yield list(open_pipes.pop())
        if token.token_type == TokenType.PIPE_GT:
            open_pipes[-1].append([])
        else:
            open_pipes[-1][-1].append(token)
        if token.token_type == TokenType.L_PAREN:
            open_pipes.append([[]])
    yield list(open_pipes[0])


def _sorts(step: Step) -> bool:
    return any(token.token_type in (TokenType.ORDER_BY, TokenType.SORT_BY) for token in step)


def _span(step: Step) -> Span:
    return step[0].start, step[-1].end + 1
