"""What the engine knows of a table, whatever its kind."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from lakehouse.caching import cached_property
from lakehouse.declaring.code.fingerprints import Digested, Sql, digest, digested, sql_in
from lakehouse.declaring.explanations import OF_KINDS
from lakehouse.declaring.screening import Expectation, Screened
from lakehouse.planning.clock import Ticks, ticks_for
from lakehouse.planning.progress import Progress
from lakehouse.planning.ranges import Grain
from lakehouse.planning.reach import Lead, Lookback, Reach
from lakehouse.plans.explanation import Explanation, explain_ticks
from lakehouse.plans.functions import Apply
from lakehouse.plans.plan import Plan
from lakehouse.plans.roots import RESULT, Naming, Root, TableScan, TimedRoot
from lakehouse.spark.setup.jars import Jar
from lakehouse.sql.bounds import clock_only_bounds
from lakehouse.sql.clock import Reading, readings_in
from lakehouse.sql.columns import Column as Known
from lakehouse.sql.columns import Columns
from lakehouse.sql.parsing import Parsed, parse_if_possible

if TYPE_CHECKING:
    from lakehouse.declaring.views import InlinedView

TEXT = "text"
"""The setting in the shape of a table that cannot go on after any change to its code."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Table:
    """A declared table. Make one with `lh.source`, `lh.by_row` or another constructor."""

    name: str
    kind: str
    declared_at: str
    event_time: str | None
    grain: Grain | None
    description: str | None = None
    sql: str = ""
    """Its code as the user wrote it, if that is SQL."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """The descriptions of some of its columns."""

    since: datetime | Literal["now"] | None = None
    version: int = 1
    renamed_from: str | None = None
    every: timedelta | None = None
    retention: timedelta | None = None
    max_lag: timedelta | None = None
    idle_after: timedelta | None = None
    sort_by: Sequence[str] = ()
    table_properties: Mapping[str, str] = field(default_factory=dict)
    asset_key: Sequence[str] = ()
    group: str = ""
    owners: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    expectations: Sequence[Expectation] = ()
    has_quarantine: bool = False
    inputs: Mapping[str, "Input"] = field(default_factory=dict)
    lookups: Mapping[str, "Table"] = field(default_factory=dict)

    root: Root = field(default_factory=Root)
    """The top of its plan."""

    logic: tuple[object, ...] = ()
    """Its code, without the name of any table."""

    oldest_revision: int = 0
    """The oldest `REVISION` of the engine that gives it the rows that this one does."""

    state_columns: Set[str] = frozenset()
    """The columns in which it may keep partial results for itself."""

    reads_undated_rows: bool = False
    """Whether it is given the rows of its inputs whose event time is null."""

    has_asset: bool = False
    """Whether `asset_key` names an asset that already exists, so that lakehouse must not define another."""

    makes_temporary_views: bool = False
    """Whether its code makes temporary views. A Spark session shares those, so such tables run one at a time."""

    is_unchecked: bool = False
    """Whether its author vouches for it. Its code is then not checked against the contract of its kind."""

    tick: timedelta | None = None
    now: datetime | None = None
    """The time that its SQL sees. Only the copy that `at` gives for one step has it."""

    stamps: Sequence[str] = ()
    """The columns of a query that tell when their row last changed."""

    named: Sequence["Table | InlinedView"] = ()
    """What its query names, if any of that is a view."""

    checked: "Checked | None" = None
    """Set if its rows are the failures of a check."""

    restarts_on_edit: bool = False
    """Whether it is rebuilt, and does not stop, if it cannot go on from its stored rows."""

    compiled_for: Mapping[str, str] = field(default_factory=dict)
    """For a dbt model whose text depends on the columns of some tables: a digest of each, or "" if it was missing."""

    ancestors: frozenset["Table"] = field(init=False)
    """All the tables that it reads, directly or through others."""

    sources: frozenset["Table"] = field(init=False)
    """The sources and external tables whose rows flow into it. A lookup's do not count."""

    is_ours: ClassVar[bool] = True
    """Whether lakehouse writes it."""

    can_be_read: ClassVar[bool] = True
    can_be_replaced: ClassVar[bool] = False
    """Whether a table that is built anew from its inputs would lack none of its rows, retention aside."""

    may_read_rows: ClassVar[bool] = False
    """Whether its code may need its inputs' rows even to tell its columns."""

    passes_columns: ClassVar[bool] = False
    """Whether `columns_given` needs to know its inputs' columns."""

    def __post_init__(self) -> None:
        ancestors = frozenset(self.upstream).union(*(read.ancestors for read in self.upstream))
        sources = frozenset[Table]().union(*(input_.table.sources for input_ in self.inputs.values()))
        object.__setattr__(self, "ancestors", ancestors)
        object.__setattr__(self, "sources", sources or frozenset([self]))
        _ = self.lead, self.rewritten_by  # Asked for later, they would go up a whole chain at once.

    def at(self, now: datetime | None) -> Self:
        """A copy whose SQL sees that time. It has the digests of the declaration."""
        declared = self.declaration
        if now is None:
            return declared
        _ = declared.fingerprint, declared.shape, declared.settings, declared.clock_conditions
        other = copy(declared)
        vars(other).update(now=now, _declared=declared)
        if declared.clock_conditions:
            vars(other).update(root=declared.root.at(now), expectations=[r.at(now) for r in declared.expectations])
        return other

    def named_as(self, name: str) -> Self:
        """A copy that keeps the same rows in another table."""
        other = copy(self.declaration)
        vars(other).update(name=name, renamed_from=None)
        return other

    @property
    def parsed_sql(self) -> Parsed:
        """Its SQL, with the views that it names written out."""
        return parse_if_possible(self.sql)

    @property
    def input_row_columns(self) -> Sequence[str]:
        """The columns in which one of its rows equals the row of its first input that it came from."""
        return [*self.row_key, *filter(None, [self.upstream[0].event_time])]

    @property
    def declaration(self) -> Self:
        declared: Self = vars(self).get("_declared", self)
        return declared

    @cached_property
    def clock_conditions(self) -> Mapping[str, Sequence[str]]:
        """The expressions that decide its rows and read the clock, by the input or the `RESULT` that they are on."""
        found = {alias: list(texts) for alias, texts in self.root.conditions.items()}
        found.setdefault(RESULT, []).extend(rule.condition for rule in self.expectations if not rule.may_read_clock)
        return {alias: timed for alias, texts in found.items() if (timed := list(filter(readings_in, texts)))}

    @cached_property
    def readings(self) -> Sequence[Reading]:
        """Where its SQL reads the clock, other than for a stamp."""
        return [each for texts in self.clock_conditions.values() for sql in texts for each in readings_in(sql)]

    def ticks(self, reads: Callable[[], Mapping[str, Columns]]) -> Ticks | None:
        """When its time moves, given a way to the columns of the tables that it reads."""
        if not self.readings:
            return None
        is_of_date = all(reading.is_of_date for reading in self.readings)
        return ticks_for(is_of_date=is_of_date, only_bounds=self._clock_only_bounds(reads), tick=self.tick)

    def _clock_only_bounds(self, reads: Callable[[], Mapping[str, Columns]]) -> bool:
        return all(clock_only_bounds(sql) for texts in self.clock_conditions.values() for sql in texts)

    def _with_ticks(self, found: Explanation, reads: Mapping[str, Columns], plan: Plan | None = None) -> Explanation:
        if (ticks := self.ticks(lambda: reads)) is None:
            return found
        conditions = [sql for texts in self.clock_conditions.values() for sql in texts]
        return found._replace(clock=explain_ticks(ticks, plan, conditions))

    @property
    def is_asset(self) -> bool:
        """Whether lakehouse materializes an asset for it."""
        return self.is_ours and not self.checked

    @property
    def is_computed(self) -> bool:
        """False for a source and for an external table."""
        return bool(self.upstream)

    @property
    def has_ledger(self) -> bool:
        return False

    @property
    def jars(self) -> Sequence[Jar]:
        """What Spark needs for it, whatever the lake is."""
        return ()

    @property
    def has_memory(self) -> bool:
        """Whether it has a side table for changes that its rows do not show, such as deletes."""
        return False

    @cached_property
    def lead(self) -> Lead:
        """How long after its event time a row is fully known."""
        return Lead.of_all(read.lead.through(reach) for read, reach in self._flowing)

    @cached_property
    def rewritten_by(self) -> "Table | None":
        """A keyed table whose rows it has or is made from. An event at any later time may change those."""
        if isinstance(self, Keyed):
            return self
        return next(filter(None, (read.rewritten_by for read, _ in self._flowing)), None)

    @property
    def _flowing(self) -> Iterable["Input"]:
        return (input_ for input_ in self.inputs.values() if not isinstance(input_.reach, Lookback))

    @property
    def row_key(self) -> Sequence[str]:
        """The columns by which its rows are replaced, if they are."""
        return ()

    @cached_property
    def upstream(self) -> Sequence["Table"]:
        return list(dict.fromkeys(self.reads.values()))

    @property
    def reads(self) -> Mapping[str, "Table"]:
        """Its inputs and lookups, keyed by the names under which its code gets their frames."""
        return {alias: input_.table for alias, input_ in self.inputs.items()} | dict(self.lookups)

    @property
    def horizon(self) -> timedelta:
        return self.root.horizon if isinstance(self.root, TimedRoot) else timedelta(0)

    @property
    def is_in_ingestion_order(self) -> bool:
        """Whether a row that is appended later always has a greater `_sequence`, if it has one."""
        return all(source.is_ours for source in self.sources)

    @property
    def has_contract(self) -> bool:
        """Whether it has code of a user's that must follow a rule."""
        return isinstance(self.root, Apply)

    @cached_property
    def declared_columns(self) -> Columns:
        """What is known of its columns without Spark or a lake."""
        return self.columns_given(self.declared_inputs)

    @property
    def declared_inputs(self) -> Mapping[str, Columns]:
        return {alias: read.declared_columns for alias, read in self.reads.items() if self.passes_columns}

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        """What is known of its columns, given those of the tables that it reads."""
        return Columns([Known(self.event_time, "timestamp")] if self.event_time else [])

    def explain(self, reads: Mapping[str, Columns], record: Progress | None = None) -> Explanation:
        """Says how it is kept up to date."""
        found = OF_KINDS.get(self.kind) or Explanation(True, self.kind, "Its kind decides.", "")
        return self._with_ticks(found._replace(reason=found.reason + self.root.remark), reads)

    @cached_property
    def shape(self) -> str:
        """A digest of the settings that give stored rows their meaning. If it changes, the table must be rebuilt."""
        return self.shape_under({})

    def shape_under(self, formerly: Mapping[str, str]) -> str:
        """Its shape from when some of its inputs had other names, which `formerly` gives by their present ones."""
        return digest(tuple(self._settings(_naming(formerly)).values()), 12)

    @cached_property
    def settings(self) -> str:
        """A digest of each setting in its shape, which tells the one that has changed."""
        return " ".join(self.settings_under({}).values())

    def settings_under(self, formerly: Mapping[str, str]) -> dict[str, str]:
        settings = self._settings(named := _naming(formerly))
        if settings.get(TEXT):
            settings[TEXT] = settings[TEXT], self._details(named)
        return {name: digest((name, value), 8) for name, value in settings.items()}

    def _settings(self, named: Naming) -> dict[str, object]:
        return self._shape(named) | ({"since": str(self.since)} if self.since else {})

    def _shape(self, named: Naming) -> dict[str, object]:
        """The settings for `shape`, by their names in a message. Its digest is of their values, in this order."""
        return {"kind": self.kind, **self.root.shape(named)}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of its code. If that changes the table goes on, and its record tells old rows from new."""
        return self.fingerprint_under({})

    def fingerprint_under(self, formerly: Mapping[str, str]) -> str:
        """Its first part alone is the fingerprint that records of format 2 have, so what goes into that must stay."""
        surroundings = self._digested.surroundings if self.can_be_read else []  # A sink's only say where it writes.
        return f"{self._digested.digest}.{digest((self._details(_naming(formerly)), surroundings), 8)}"

    @cached_property
    def _digested(self) -> Digested:
        return digested(self._code, self.declared_at.rpartition(":")[0])

    @cached_property
    def _code(self) -> tuple[object, ...]:
        return [Sql.of(rule.condition) for rule in self.expectations if rule.action == "quarantine"], self.logic

    def _details(self, named: Naming) -> tuple[object, ...]:
        """What counts of its code beside `logic`: the table behind each name, and the spelling of names in SQL."""
        reads = self.reads
        given = sorted((alias, named(read)) for alias, read in reads.items() if alias.lower() != read.name.lower())
        return given, [(list(sql.spelled), [named(reads[alias]) for alias in sql.tables]) for sql in sql_in(self._code)]

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"


class Checked(NamedTuple):
    subject: "Table | InlinedView"
    name: str
    only_warns: bool = False


class Input(NamedTuple):
    table: Table
    reach: Reach = Reach()


Frames = Mapping[str, DataFrame]


def or_placeholder(frames: Frames, session: SparkSession) -> Frames:
    """Code finds its session through its frames, so a query that reads no table gets one that it does not use."""
    return frames or {"_lakehouse_no_table": session.range(0)}


def scans(inputs: Mapping[str, Input]) -> dict[str, TableScan]:
    return {alias: TableScan(input=alias, table=table, reach=reach) for alias, (table, reach) in inputs.items()}


def _naming(formerly: Mapping[str, str]) -> Naming:
    return lambda read: formerly.get(read.name, read.name)


@dataclass(frozen=True)
class Output:
    """The rows that a batch is to write, and how to write them."""

    given: DataFrame | Screened
    finish: Callable[[DataFrame], DataFrame] | None = None
    """Turns the given rows, or the accepted ones if they are screened, into the rows to write."""

    replaces: bool = False
    """Whether `rows` replace the partitions in which they fall, rather than being appended."""

    outdated: DataFrame | None = None
    """The event times of written rows that a late row has made wrong."""

    with_sketches: DataFrame | None = None
    """The rows with the sketches behind their estimates, if they lack those."""

    @property
    def screened(self) -> Screened | None:
        return self.given if isinstance(self.given, Screened) else None

    @cached_property
    def rows(self) -> DataFrame:
        rows = self.given.accepted if isinstance(self.given, Screened) else self.given
        return self.finish(rows) if self.finish else rows

    @property
    def schema(self) -> StructType:
        return self.rows.schema if self.finish else self.given.schema

    def settled(self) -> DataFrame:
        """Computes the rows now, outside any table. Raises if one breaks an expectation that fails a batch."""
        rows = self.rows.localCheckpoint()
        if self.screened and self.screened.can_fail:
            self.screened.require_no_failure(self.screened.count_now())
        return rows


class KeyedRows(NamedTuple):
    """What a keyed table, its memory and its quarantine should have for some keys."""

    rows: DataFrame
    remembered: DataFrame | None = None
    rejected: DataFrame | None = None
    counts: Mapping[str, int] = {}

    @staticmethod
    def of(output: Output) -> "KeyedRows":
        if output.screened is None:
            return KeyedRows(output.rows)
        screened = output.screened.settled()
        screened.require_no_failure(screened.counts)
        return KeyedRows(screened.accepted, rejected=screened.rejected, counts=screened.counts)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Computed(Table):
    def __call__(self, *args: DataFrame, **kwargs: DataFrame) -> DataFrame:
        """A decorated function can still be called, as in its tests."""
        if not isinstance(self.root, Apply):
            raise TypeError(f"{self.name} is no function.")
        result: DataFrame = self.root.function(*args, **kwargs)
        return result


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Timed(Computed):
    """A table with partitions, to which a batch appends or of which it replaces some."""

    event_time: str
    grain: Grain
    root: TimedRoot
    can_be_replaced = True


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Keyed(Computed):
    """A table into which a batch merges rows by key."""

    key: Sequence[str]
    has_hashed_key: bool = False
    """Whether its keys may all change when an input's columns do."""

    can_be_replaced = True

    @property
    def row_key(self) -> Sequence[str]:
        return self.key
