"""A view stores nothing. Each query that reads one gets it, and the views below it, as CTEs before its own text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import TokenType

from lakehouse.caching import cached_property
from lakehouse.column_names import quote
from lakehouse.declaring.code.statement import Statement
from lakehouse.declaring.table import Table
from lakehouse.errors import DeclarationError
from lakehouse.sql.names import times_named, with_names
from lakehouse.sql.parsing import Parsed, parse_if_possible

# Spark writes a CTE out at each use, so views that each read the last one twice would double its work at each step.
MAX_EXPANDED_CHARACTERS, MAX_EXPANDED_VIEWS = 1_000_000, 1000


class Size(NamedTuple):
    """That of a query with each view written out at each use."""

    characters: int
    views: int


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class InlinedView:
    """A declared view. Make one with `lh.view`."""

    name: str
    declared_at: str
    statement: Statement
    reads: Mapping[str, "Table | InlinedView"]
    description: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    asset_key: Sequence[str] = ()
    group: str = ""
    owners: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    has_asset: bool = False
    """Whether `asset_key` names an asset that already exists, so that lakehouse must not define another."""

    kind = "view"

    @property
    def sql(self) -> str:
        return self.statement.text

    @cached_property
    def size(self) -> Size:
        return expanded_size(self.statement, self.reads)

    @cached_property
    def below(self) -> Sequence["InlinedView"]:
        """The views that it reads, directly or not, each after those that it reads itself."""
        return with_views_below(self.reads.values())

    @property
    def tables(self) -> list[Table]:
        """The tables that it reads, directly or through views."""
        reads = (read for view in (*self.below, self) for read in view.reads.values())
        return list(dict.fromkeys(read for read in reads if isinstance(read, Table)))

    def __repr__(self) -> str:
        return f"<view {self.name}>"


Readable = Table | InlinedView


def tables_of(read: Readable) -> list[Table]:
    return read.tables if isinstance(read, InlinedView) else [read]


def with_views_below(reads: Iterable[Readable]) -> list[InlinedView]:
    views = (read for read in reads if isinstance(read, InlinedView))
    return list(dict.fromkeys(each for view in views for each in (*view.below, view)))


def expanded_size(statement: Statement, reads: Mapping[str, Readable]) -> Size:
    """Raises if it is over a limit."""
    characters, views = len(statement.text), 0
    for alias, read in reads.items():
        if isinstance(read, InlinedView):
            uses = times_named(statement.parsed, alias)
            characters, views = characters + uses * read.size.characters, views + uses * (read.size.views + 1)
    if characters > MAX_EXPANDED_CHARACTERS or views > MAX_EXPANDED_VIEWS:
        raise DeclarationError(
            f"With each view written out at each use it has {views:,} views and {characters:,} characters, and the "
            f"limits are {MAX_EXPANDED_VIEWS:,} and {MAX_EXPANDED_CHARACTERS:,}. Store a view that is read often."
        )
    return Size(characters, views)


def inlined(statement: Statement, reads: Mapping[str, Readable]) -> tuple[Statement, dict[str, Table]]:
    """The same query over tables alone, and those by their names in it. The views call each by its own name."""
    tables = {alias: read for alias, read in reads.items() if isinstance(read, Table)}
    if not (views := with_views_below(reads.values())):
        return statement, tables
    expanded_size(statement, reads)
    named: dict[str, Readable] = dict(tables)
    for read in (*views, *(read for view in views for read in view.reads.values())):
        if (other := named.setdefault(read.name.lower(), read)) is not read:
            raise DeclarationError(f"{read.name} stands both for {read.declared_at} and for {other.declared_at}.")
    own = parse_if_possible(with_names(statement.parsed, _own_names(reads, only_views=True)))
    opening, rest = _split_at_ctes(own)
    text, parts = opening, []
    for view in views:
        parts.append((text.count("\n"), view.statement.place))
        body = with_names(view.statement.parsed, _own_names(view.reads, only_views=False))
        text += f"{quote(view.name.lower())} AS ({body}\n){',' if view is not views[-1] or rest != own.text else ''}\n"
    parts.append((text.count("\n"), statement.place))
    tables = {alias: read for alias, read in named.items() if isinstance(read, Table)}
    return statement.expanded(text + rest, list(tables), parts), tables


def _own_names(reads: Mapping[str, Readable], *, only_views: bool) -> dict[str, str]:
    return {
        alias: read.name.lower() for alias, read in reads.items() if isinstance(read, InlinedView) or not only_views
    }


def _split_at_ctes(parsed: Parsed) -> tuple[str, str]:
    """The words that open the list of CTEs, and the text without them. Its lines keep their numbers."""
    first, *others = parsed.tokens
    if first.token_type != TokenType.WITH:
        return "WITH ", parsed.text
    opening = [first, others[0]] if others[0].token_type == TokenType.RECURSIVE else [first]
    rest = parsed.between((0, len(parsed.text)), [((token.start, token.end + 1), "") for token in opening])
    return f"{' '.join(token.text for token in opening)} ", rest
