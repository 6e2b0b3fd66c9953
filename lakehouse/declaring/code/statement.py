"""A query's text with the tables that it names: what both the timed and the keyed kind of query are made of."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from sqlglot import exp

from lakehouse.caching import cached_property
from lakehouse.column_names import ADDED_COLUMNS, SIGN
from lakehouse.declaring.code.fingerprints import Sql
from lakehouse.declaring.code.one_answer import decided
from lakehouse.declaring.code.plans import require_repeatable
from lakehouse.declaring.code.user_code import Query, call, located_errors
from lakehouse.declaring.table import Frames, Table
from lakehouse.errors import DeclarationError
from lakehouse.plans.plan import VERSION
from lakehouse.plans.roots import Naming
from lakehouse.spark.evaluation import sealed
from lakehouse.spark.sql import run_sql
from lakehouse.sql.clock import Reading, clock_edits, readings
from lakehouse.sql.columns import Column, Columns
from lakehouse.sql.determinism import require_deterministic
from lakehouse.sql.expressions import is_star_in_call, misleads_optimizer, uses_unnamed_columns
from lakehouse.sql.fragments import needs_spark_to_check
from lakehouse.sql.names import tables_named, with_plain_names, with_table_renamed
from lakehouse.sql.parsing import Parsed, Refused, Span, parse_if_possible
from lakehouse.sql.spelling import keywords_as_names
from lakehouse.sql.stamps import UNSTAMPED, stamps_in
from lakehouse.sql.ties.breaking import has_ties

MAX_CHARACTERS = 100_000


class QueryCode(ABC):
    """What computes all the rows of an `lh.query`."""

    @property
    @abstractmethod
    def readings(self) -> Sequence[Reading]:
        """Where it reads the clock, other than for a stamp."""

    @abstractmethod
    def run(self, frames: Frames, now: datetime | None = None) -> DataFrame: ...

    @abstractmethod
    def sees(self, column: str) -> bool: ...

    @abstractmethod
    def uses_absent(self, frames: Frames, alias: str, column: str) -> bool: ...

    def visible(self, rows: DataFrame) -> DataFrame:
        """Drops the columns that the query does not see."""
        hidden = [name for name in rows.columns if not (self.sees(name) or name == SIGN)]
        return rows.drop(*hidden) if hidden else rows

    def columns(self, schema: StructType) -> Columns:
        """The columns of an input, as the query sees them."""
        known = [Column(field.name, field.dataType.simpleString()) for field in schema if self.sees(field.name)]
        return Columns(known, is_open=False)


@dataclass(frozen=True, eq=False)
class Statement(QueryCode):
    text: str
    """As the user wrote it."""

    parsed: Parsed
    tables: Mapping[str, int]
    """The line at which it first names each table."""

    place: str
    has_ties: bool
    """Whether SQL may allow it several answers."""

    parts: Sequence[tuple[int, str]] = ()
    """If views are written into it, the number of lines before each of its parts, and where that is declared."""

    @classmethod
    def of(cls, text: object, place: str, known: Collection[str]) -> "Statement":
        """Raises `Refused` unless the text is one deterministic query. `known` are the names of its inputs."""
        if not isinstance(text, str):
            raise Refused(f"The query is {text!r}. Give its text.")
        if len(text) > MAX_CHARACTERS:
            raise Refused(f"The query has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Split it.")
        require_deterministic(parsed := parse_if_possible(text))
        tables = tables_named(parsed, known)
        parsed = with_plain_names(parsed, tables)
        return cls(text, parsed, tables, place, has_ties(parsed))

    def expanded(self, text: str, tables: Sequence[str], parts: Sequence[tuple[int, str]]) -> "Statement":
        """The same query in another `text`, which has its views written in and reads these `tables`."""
        parsed = parse_if_possible(text)
        return replace(self, parsed=parsed, tables=dict.fromkeys(tables, 1), has_ties=has_ties(parsed), parts=parts)

    @cached_property
    def function(self) -> Query:
        return Query(self.parsed.text, list(self.tables), self.place, self.parts)

    @cached_property
    def stamps(self) -> Mapping[str, Span]:
        return stamps_in(self.parsed)

    @cached_property
    def readings(self) -> Sequence[Reading]:
        return [each for each in readings(self.parsed.tokens) if each.span not in self.stamps.values()]

    def digest(self, reads: Mapping[str, Table], named: Naming) -> str:
        """Changes with the query and with the planner's version, but not with layout or comments."""
        return hashlib.sha256(repr((VERSION, self._words(reads, named))).encode()).hexdigest()[:12]

    def nameless(self, reads: Mapping[str, Table]) -> Sql:
        """Its words, which stay the same when a table that it names is renamed."""
        first_named = {word: index for index, word in reversed(list(enumerate(self.parsed.words)))}
        order = sorted(reads.values(), key=lambda read: first_named.get(f"`{read.name.lower()}`", 0))
        names = [read.name for read in order]
        words = self._words(reads, lambda read: f"table.t{names.index(read.name)}")
        own_names = [read.name.lower() for read in order if reads.get(read.name.lower()) is read]
        return Sql(words, keywords_as_names(self.parsed), own_names)

    def _words(self, reads: Mapping[str, Table], named: Naming) -> list[str]:
        """Its words as they would be with these names for its tables."""
        words = self.parsed.words
        for alias, read in reads.items():
            if alias_under(alias, read, named) != alias:
                words = with_table_renamed(words, read.name, named(read))
        return words

    def run(self, frames: Frames, now: datetime | None = None) -> DataFrame:
        """Without `now`, it reads Spark's own clock."""
        if self._needs_spark_to_check:  # With a time in place of each reading, any other use of the clock shows.
            text = self.parsed.between((0, len(self.parsed.text)), clock_edits(self.parsed.tokens, UNSTAMPED))
            require_repeatable(partial(call, replace(self.function, sql=text)), self._seen(frames), self.place, text)
        if self.has_ties:  # They are broken by the columns that it sees, which must be the same in every batch.
            given = self._seen(frames)
        else:
            hidden = [name for name in ADDED_COLUMNS if not self.sees(name)]
            given = {name: rows.drop(*hidden) for name, rows in frames.items()}
        rows = call(self.function, **given)
        if now and (self.readings or self.stamps):  # Spark makes some names up from the text, which must not vary.
            rows = run_sql(rows.sparkSession, self._at(frames, now, now).whole, given).toDF(*rows.columns)
        return sealed(rows) if self._misleads_optimizer else rows

    def parsed_for(self, frames: Frames, now: datetime | None = None) -> Parsed:
        """The query with its ties broken, which takes the columns of its inputs. All that Spark runs is cut from it."""
        if now:
            return self._at(frames, now, UNSTAMPED)
        with located_errors(self.function):
            found = decided(self.parsed.text, self._seen(frames)) if self.has_ties else None
        return found.parsed if found else self.parsed

    def _at(self, frames: Frames, now: datetime, stamp: datetime) -> Parsed:
        parsed = self.parsed_for(frames)
        times = {each.span: each.at(now if each in self.readings else stamp) for each in readings(parsed.tokens)}
        return replace(parsed, rewrites={**parsed.rewrites, **times}) if times else parsed

    def uses_absent(self, frames: Frames, alias: str, column: str) -> bool:
        """Whether it would give another result, or only then any, if an input had one more column."""
        if not self.sees(column):
            return False

        def result(given: Frames) -> str | None:
            with suppress(AnalysisException):
                return self.function(**given).schema.simpleString()
            return None

        # Rows with a variant cannot be compared, so that a DISTINCT or the like shows too.
        widened = frames[alias].withColumn(column, F.lit(None).cast("variant"))
        with_it, without = result({**frames, alias: widened}), result(frames)
        is_needed = without is None and column.lower() in self._names
        return with_it != without or is_needed or any(map(is_star_in_call, self.parsed.tree.walk()))

    def _seen(self, frames: Frames) -> Frames:
        return {name: self.visible(rows) for name, rows in frames.items()}

    def narrowed(self, reads: Mapping[str, Columns]) -> dict[str, Columns]:
        """The same for columns that may only be declared, among which those that lakehouse adds are missing."""
        return {alias: self._narrowed(columns) for alias, columns in reads.items()}

    def _narrowed(self, columns: Columns) -> Columns:
        known = [column for column in columns.known if column.name is None or self.sees(column.name)]
        is_stored = any(column.name in ADDED_COLUMNS for column in columns.known)
        return Columns(known, columns.is_open or not (is_stored or self._names.isdisjoint(ADDED_COLUMNS)))

    def sees(self, column: str) -> bool:
        """A column that lakehouse adds must be named. Of the others, leaving out the unused ones saves reading them."""
        return column.lower() in self._names or (column not in ADDED_COLUMNS and self._may_use_any)

    @cached_property
    def _needs_spark_to_check(self) -> bool:
        return needs_spark_to_check(self.parsed)

    @cached_property
    def _misleads_optimizer(self) -> bool:
        return any(map(misleads_optimizer, self.parsed.tree.find_all(exp.Select)))

    @cached_property
    def _names(self) -> set[str]:
        return {token.text.lower() for token in self.parsed.tokens}

    @cached_property
    def _may_use_any(self) -> bool:
        is_opaque = self.parsed.unparsed or "|>" in self._names
        return bool(is_opaque) or any(map(uses_unnamed_columns, self.parsed.tree.walk()))


def alias_under(alias: str, read: Table, named: Naming) -> str:
    """A query in a folder calls each table by its own name."""
    return named(read).lower() if alias == read.name.lower() else alias


@contextmanager
def refusing(name: str, place: str, in_file: bool) -> Iterator[None]:
    """Adds the table, the file and the line to a refusal. If `in_file`, the query is all of that file."""
    try:
        yield
    except Refused as refusal:
        where = (
            f"{place.rpartition(':')[0]}:{refusal.line}" if in_file else f"{place}, line {refusal.line} of the query"
        )
        raise DeclarationError(f"{name} ({where}): {refusal}") from None
