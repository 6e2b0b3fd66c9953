"""What the engine knows of a table, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql.types import StructType

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.operators import Plan
from lakehouse.declaring.code.fingerprints import Digested, Sql, digest, digested, sql_in
from lakehouse.declaring.explanations import OF_KINDS
from lakehouse.declaring.past import Past
from lakehouse.declaring.screening import Expectation, Screened
from lakehouse.planning.advance import Advance
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Grain, Ranges
from lakehouse.planning.reach import Lead, Lookback, Reach
from lakehouse.planning.summaries import Summary
from lakehouse.plans.explanation import Explanation
from lakehouse.spark.keys.sets import LookUp
from lakehouse.spark.setup.jars import Jar
from lakehouse.sql.columns import Column as Known
from lakehouse.sql.columns import Columns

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

    has_asset: bool = False
    """Whether `asset_key` names an asset that already exists, so that lakehouse must not define another."""

    makes_temporary_views: bool = False
    """Whether its code makes temporary views. A Spark session shares those, so such tables run one at a time."""

    is_unchecked: bool = False
    """Whether its author vouches for it. Its code is then not checked against the contract of its kind."""

    ancestors: frozenset["Table"] = field(init=False)
    """All the tables that it reads, directly or through others."""

    sources: frozenset["Table"] = field(init=False)
    """The sources and external tables whose rows flow into it. A lookup's do not count."""

    is_ours: ClassVar[bool] = True
    """Whether lakehouse writes it."""

    can_be_read: ClassVar[bool] = True
    passes_columns: ClassVar[bool] = False
    """Whether `columns_given` needs to know its inputs' columns."""

    reads_undated_rows: ClassVar[bool] = False
    """Whether it is given the rows of its inputs whose event time is null."""

    def __post_init__(self) -> None:
        ancestors = frozenset(self.upstream).union(*(read.ancestors for read in self.upstream))
        sources = frozenset[Table]().union(*(input_.table.sources for input_ in self.inputs.values()))
        object.__setattr__(self, "ancestors", ancestors)
        object.__setattr__(self, "sources", sources or frozenset([self]))
        _ = self.lead, self.rewritten_by  # Asked for later, they would go up a whole chain at once.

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

    @property
    def oldest_revision(self) -> int:
        """The oldest `REVISION` of the engine that gives it the rows that this one does."""
        return 0

    @property
    def has_figures(self) -> bool:
        return False

    @property
    def state_columns(self) -> Set[str]:
        """The columns in which it may keep partial results for itself."""
        return frozenset()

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
        """How far its inputs' watermarks must pass their last row for all its rows to be decided."""
        return max((input_.reach.after for input_ in self.inputs.values()), default=timedelta(0))

    @property
    def is_in_ingestion_order(self) -> bool:
        """Whether a row that is appended later always has a greater `_sequence`, if it has one."""
        return all(source.is_ours for source in self.sources)

    def batch(self, frames: "Frames", watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> "Output":
        """Computes the batch query of a table that reads others: every row that these watermarks have decided.

        `frames` are keyed like `reads`, and hold all that `ranges` needs. `watermarks` are keyed by table name.
        """
        raise NotImplementedError

    def comparable(self, stored: DataFrame, expected: "Output") -> tuple[DataFrame, DataFrame]:
        """The stored rows and those of `batch`, in a form in which `verify` can require them to be equal."""
        return stored, expected.rows

    def pieces(self, frames: "Frames", watermarks: Watermarks) -> list[DataFrame]:
        """Computes `batch` in parts, as a pipeline might, to check a user's code. Kinds without such code give none."""
        return []

    @property
    def contract(self) -> str:
        """The rule that a user's code must follow for `pieces` to add up to `batch`, as text for an error message."""
        return ""

    @property
    def has_contract(self) -> bool:
        """Whether it has code of a user's that must follow a rule. Then it has `code_on` and `breaches` too."""
        return bool(self.contract)

    def code_on(self, frames: "Frames", records: Callable[[StructType], DataFrame]) -> DataFrame:
        """Calls the user's code and nothing else. A source has no `frames`, and asks for some `records`."""
        raise NotImplementedError

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        """Finds what breaks the contract, in Spark's plan of `code_on`."""
        raise NotImplementedError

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

    def explain(self, reads: Mapping[str, Columns]) -> Explanation:
        """Says how it is kept up to date."""
        return OF_KINDS.get(self.kind) or Explanation(True, self.kind, "Its kind decides.", "")

    def take(self, rows: DataFrame, *, are_lines: bool) -> "Output":
        """Returns what a source would store if `rows` had landed in one file."""
        raise NotImplementedError

    def read_again(self, quarantine: DataFrame, block: int) -> DataFrame:
        """Reads and parses a source's quarantined records again, as far as possible. Each row keeps its `_record`."""
        raise NotImplementedError

    def figures(self, rows: DataFrame, group: Column) -> DataFrame:
        """Sums up each `group` of stored rows in numbers for people to watch. Only a kind that `has_figures` can."""
        raise NotImplementedError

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

    def _settings(self, named: "Naming") -> dict[str, object]:
        return self._shape(named) | ({"since": str(self.since)} if self.since else {})

    def _shape(self, named: "Naming") -> dict[str, object]:
        """The settings for `shape`, by their names in a message. Its digest is of their values, in this order."""
        return {"kind": self.kind}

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
        return [Sql.of(rule.condition) for rule in self.expectations if rule.action == "quarantine"], self._logic()

    def _details(self, named: "Naming") -> tuple[object, ...]:
        """What counts of its code beside `_logic`: the table behind each name, and the spelling of names in SQL."""
        reads = self.reads
        given = sorted((alias, named(read)) for alias, read in reads.items() if alias.lower() != read.name.lower())
        return given, [(list(sql.spelled), [named(reads[alias]) for alias in sql.tables]) for sql in sql_in(self._code)]

    def _logic(self) -> tuple[object, ...]:
        """Lists the code for `fingerprint`, without the name of any table."""
        return ()

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"


class Input(NamedTuple):
    table: Table
    reach: Reach = Reach()


Frames = Mapping[str, DataFrame]
Naming = Callable[[Table], str]


def _naming(formerly: Mapping[str, str]) -> Naming:
    return lambda read: formerly.get(read.name, read.name)


@dataclass(frozen=True)
class Output:
    """The rows that a batch is to write, and how to write them."""

    given: DataFrame | Screened
    finish: Callable[[DataFrame], DataFrame] = lambda rows: rows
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
        return self.finish(self.given.accepted if isinstance(self.given, Screened) else self.given)

    def settled(self) -> DataFrame:
        """Computes the rows now, outside any table. Raises if one breaks an expectation that fails a batch."""
        rows = self.rows.localCheckpoint()
        if self.screened and self.screened.can_fail:
            self.screened.require_no_failure(self.screened.count_now())
        return rows

    def then(self, step: Callable[[DataFrame], DataFrame]) -> "Output":
        return replace(self, finish=lambda rows: step(self.finish(rows)))


@dataclass(frozen=True)
class Delta:
    """The rows appended to a table's inputs. Frames hold only the event times that those can affect."""

    ranges: Ranges
    """The event times of the output to compute."""

    old: Frames
    new: Frames
    """The appended rows of each input. An input that has none is left out."""

    lookups: Frames
    old_within: Callable[[str, Ranges, Sequence[str]], DataFrame]
    """Reads an input's old rows in these ranges, with at least these columns. A short stretch is looked up."""

    old_with: Callable[[str, Ranges, Sequence[str]], LookUp]
    """How to look up some columns of an input's old rows in these ranges."""

    late: Set[str]
    """The inputs with a new row below their earlier watermark."""

    watermarks_before: Watermarks
    watermarks: Watermarks
    stored: Callable[[], DataFrame]
    """Reads the table's own rows in the partitions affected."""

    schema: StructType
    count_new: int
    count_old: Callable[[str, Ranges], int]
    """About how many old rows an input has in these ranges, by its files' statistics."""

    past: Past
    """The inputs with their new rows, and the summaries that those leave valid."""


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
class Keyed(Table, ABC):
    """A table whose rows for a key depend only on the input rows with that key."""

    key: Sequence[str]

    passes_added_columns: ClassVar[bool] = False
    """Whether its code sees the columns that lakehouse adds to its inputs, such as `_source_file`."""

    finds_input_by_key: ClassVar[bool] = False
    """Whether its inputs store the `key` columns themselves, so that `with_key` has nothing to do."""

    @property
    def row_key(self) -> Sequence[str]:
        return self.key

    @property
    def has_hashed_key(self) -> bool:
        """Whether `with_key` hashes columns, so that its keys may all change when the input's columns do."""
        return False

    def with_key(self, rows: DataFrame) -> DataFrame:
        """Gives an input's rows the `key` columns, if they lack them."""
        return rows

    def rows_for(self, frames: Frames) -> KeyedRows:
        """Like `batch`, for frames that may hold only some keys, and with the rows of its side tables."""
        return KeyedRows.of(self.batch(frames, {}))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Timed(Table, ABC):
    """A table whose rows for a time depend only on the input rows within reach of that time."""

    event_time: str
    grain: Grain

    @property
    def builds_on_stored_rows(self) -> bool:
        """Whether `on_append` reads the table's own rows, and not its inputs' old ones."""
        return False

    @abstractmethod
    def on_append(self, delta: Delta) -> Output:
        """Returns what to write after rows were appended to the inputs, so that the table equals `batch` again."""

    def released(self, before: Watermarks, after: Watermarks) -> Ranges:
        """Returns the event times at which rows may become decided just because the watermarks have moved."""
        return NOTHING

    @property
    def held_back(self) -> Sequence[str]:
        """The inputs whose rows wait for a watermark."""
        return list(self.inputs)

    @property
    def deciding(self) -> Sequence[str]:
        """The inputs whose watermarks the rows of `held_back` wait for."""
        return list(self.inputs)

    def narrow(self, plan: Advance, before: Watermarks) -> Advance:
        """Removes from the plan's fast path the ranges that this kind need not or cannot compute there."""
        return plan

    def origins(self, columns: Mapping[str, Sequence[str]]) -> Mapping[str, tuple[str, str]]:
        """For a join whose inputs have these `columns`: the input of each of its own, and the name there."""
        return {}

    @property
    def runs_code(self) -> bool:
        """Whether it has a user's function or query, which `code_on` calls."""
        return self.has_contract

    @property
    def summaries(self) -> Sequence[Summary]:
        """What it may store of its inputs' past. A kind with any has `summarize` and `from_past` too."""
        return ()

    @property
    def summarized(self) -> Sequence[str]:
        """The inputs that its summaries are of."""
        return list(self.inputs)

    def summarize(self, summary: Summary, past: Past, periods: Ranges) -> DataFrame:
        """Makes the summaries of these periods. Each row has the start of its own as `PERIOD`."""
        raise NotImplementedError

    def from_past(self, past: Past, watermarks: Watermarks, ranges: Ranges) -> Output:
        """Gives the same as `batch`, reading summaries in place of rows where it can."""
        raise NotImplementedError
