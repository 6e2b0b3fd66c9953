"""`lh.by_row`: a function of one row at a time, with deduplication and expectations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Unpack

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.contracts.findings import Finding
from lakehouse.contracts.operators import Plan
from lakehouse.contracts.rows import check_rows
from lakehouse.declaring.code.user_code import (
    ROWS,
    Function,
    Logic,
    call,
    function_of,
    logic_of,
    named_tables,
    own_columns,
    require_event_time,
    require_key,
    result_of,
    with_function,
)
from lakehouse.declaring.options import Options, a_table, common, declaring, names
from lakehouse.declaring.screening import Expect, Screened, expectations
from lakehouse.declaring.table import Delta, Frames, Input, Output, Table, Timed
from lakehouse.errors import DeclarationError
from lakehouse.kinds.by_changed_row import ByChangedRow
from lakehouse.planning.inputs import Watermarks
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.spark.columns import (
    BOOKKEEPING,
    ORIGIN,
    REASON,
    RECORD,
    ROW_KEY,
    SEQUENCE,
    SOURCE_FILE,
    as_json,
    col,
    union,
)
from lakehouse.spark.evaluation import built_once
from lakehouse.spark.keys.sets import is_worth_probing, probe, split_keys, with_keys
from lakehouse.spark.types import sortable

_NEW = "_new"


def by_row(
    name: str,
    table: Table,
    *,
    lookups: Mapping[str, Table] | None = None,
    dedupe_by: str | Sequence[str] = (),
    expect: Expect | None = None,
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Callable[[Logic], "ByRow | ByChangedRow"]:
    """Declares a table from a function that treats each row alone and keeps its event time.

    Args:
        name: "namespace.table".
        table: The input. Its rows are the function's first argument. If it is keyed, or has no event time, then so is
            this table, which takes no `dedupe_by` and has no partitions.
        lookups: Tables that the function takes by keyword, whole and as they are now.
        dedupe_by: Input rows equal in these columns and in event time count once: the first ingested.
        expect: SQL conditions on the function's output, by name. A row for which one is false or null
            goes to quarantine, unless the condition is wrapped in `lh.warn` or `lh.fail`.
        unchecked: Turns off the check that the code keeps its contract.
    """
    with declaring(name):
        table = a_table(table, "The input")
        fields = common(name, "by_row", options, table.grain, unchecked)
        tables = named_tables(lookups, "lookups", [ROWS])
        key, rules = names(dedupe_by, "dedupe_by"), expectations(expect)
        if key and not table.grain:
            raise DeclarationError(f"dedupe_by is for events, and the rows of {table.name} change. Use an lh.by_key.")

    def declare(logic: Logic) -> ByRow | ByChangedRow:
        with declaring(name):
            function = function_of(logic, tables, takes_rows=True)
        own = with_function(fields, function)
        own |= {"event_time": table.event_time, "inputs": {ROWS: Input(table)}}
        own |= {"lookups": tables, "expectations": rules, "has_quarantine": True, "function": function}
        if table.grain:
            return ByRow(**own, dedupe_by=key)
        return ByChangedRow(**own, key=[ROW_KEY], input_key=table.row_key)

    return declare


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ByRow(Timed):
    function: Function
    dedupe_by: Sequence[str]

    def __call__(self, *args: DataFrame, **kwargs: DataFrame) -> DataFrame:
        return self.function(*args, **kwargs)

    def batch(self, frames: Frames, watermarks: Watermarks, ranges: Ranges = ALL_TIME) -> Output:
        rows = frames[ROWS]
        unique = self._ranked(rows).where("_first").drop("_first") if self.dedupe_by else rows
        return Output(self._transform(unique, rows, frames))

    def on_append(self, delta: Delta) -> Output:
        new = delta.new[ROWS]
        # Duplicates share their event time, so the input's old rows at those times are the only state that is needed.
        if not (self.dedupe_by and (count_old := delta.count_old(ROWS, delta.ranges))):
            return self.batch({**delta.lookups, ROWS: new}, delta.watermarks)
        old = delta.old[ROWS]
        if is_worth_probing(delta.count_new, count_old):  # One late row would otherwise have hours of rows sorted.
            old = probe(old, [self.event_time], new.select(col(self.event_time)))
        both = union([new.withColumn(_NEW, F.lit(True)), old.withColumn(_NEW, F.lit(False))])
        winners = self._ranked(both, new).withColumn("_seen", F.bool_or(~F.col(_NEW)).over(self._copies))
        winners = winners.where(f"_first AND {_NEW}")
        screened = self._transform(winners.where("NOT _seen").drop("_first", "_seen", _NEW), new, delta.lookups)
        # In ingestion order a new duplicate never ranks first. Ranked by value it may, which outdates a written row.
        is_ordered = SEQUENCE in new.columns and self.is_in_ingestion_order
        displacing = None if is_ordered else winners.where("_seen").select(col(self.event_time))
        return Output(screened, outdated=displacing)

    def pieces(self, frames: Frames, watermarks: Watermarks) -> list[DataFrame]:
        """Computes groups of rows apart. Like a rebuild, each keeps only the output in the partitions of its input."""
        rows, pieces = frames[ROWS], []
        for group in split_keys(rows, [self.event_time, *(self.dedupe_by or rows.columns)]):
            output = self.batch({**frames, ROWS: group}, watermarks).rows.localCheckpoint()
            partition = F.date_trunc(str(self.grain), col(self.event_time)).alias("_partition")
            pieces.append(with_keys(output.select("*", partition), group.select(partition)).drop("_partition"))
        return pieces

    def code_on(self, frames: Frames, records: Callable[[StructType], DataFrame]) -> DataFrame:
        return self._called(frames[ROWS], frames)

    def breaches(self, plan: Plan) -> Iterable[Finding]:
        return check_rows(
            plan, [[SEQUENCE], [*self.dedupe_by, self.event_time] if self.dedupe_by else []], self.event_time
        )

    @property
    def contract(self) -> str:
        return (
            "A by_row function must treat each row alone, give the same every time and keep the event time. "
            "For windows, ranks and aggregates use lh.by_time or lh.by_key."
        )

    def _logic(self) -> tuple[object, ...]:
        return logic_of(self.function), sorted(self.dedupe_by)

    @property
    @built_once
    def _copies(self) -> WindowSpec:
        """The window of a row's duplicates. Event time comes first, since rows are nearly sorted by it already."""
        return Window.partitionBy(*map(col, dict.fromkeys([self.event_time, *self.dedupe_by])))

    def _ranked(self, rows: DataFrame, like: DataFrame | None = None) -> DataFrame:
        schema = (rows if like is None else like).schema
        require_key(schema, self.dedupe_by, "dedupe_by", self.inputs[ROWS].table.name)
        order = [F.col(SEQUENCE)] if SEQUENCE in schema.names else []
        order += [sortable(field) for field in schema if field.name not in BOOKKEEPING]
        order += [] if like is None else [F.col(_NEW)]
        keyed = rows.where(self._null_key.isNull())
        # With a filter on rank 1, Spark would also sort before the shuffle, which helps only if most rows are copies.
        return keyed.withColumn("_first", F.lag(F.lit(True)).over(self._copies.orderBy(*order)).isNull())

    @property
    @built_once
    def _null_key(self) -> Column:
        """The reason to quarantine a row whose key is null, since its duplicates cannot be identified."""
        return F.coalesce(*(F.when(col(name).isNull(), f"{name} is null") for name in self.dedupe_by))

    def _called(self, rows: DataFrame, frames: Frames) -> DataFrame:
        result = call(self.function, rows, **own_columns(frames, self.lookups))
        require_event_time(result.schema, self.event_time, result_of(self.function))
        return result

    def _transform(self, unique: DataFrame, rows: DataFrame, frames: Frames) -> Screened | DataFrame:
        result = self._called(unique, frames)
        if not (self.expectations or self.dedupe_by):
            return result
        frame = self._labelled(result, F.lit(None).cast("string"))
        if self.dedupe_by:
            keyless = self._labelled(rows, self._null_key).where(F.col(REASON).isNotNull())
            frame = union([frame, keyless.select(col(self.event_time), REASON, RECORD, ORIGIN)])
        trace = partial(self._trace, rows=rows, kept=result.columns)
        return Screened(
            frame, self.expectations, event_time=self.event_time, trace=trace, is_costly=bool(self.dedupe_by)
        )

    def _labelled(self, rows: DataFrame, reason: Column) -> DataFrame:
        return rows.withColumns({REASON: reason, **_labels(*rows.columns)})

    def _trace(self, rejected: DataFrame, rows: DataFrame, kept: Sequence[str]) -> DataFrame:
        """Fills in rejected rows' origins. If the function dropped `_source_file`, it is looked up by event time."""
        fallback = F.lit(self.inputs[ROWS].table.name)
        if SOURCE_FILE in rows.columns and SOURCE_FILE not in kept:
            files = F.concat_ws(" or ", F.slice(F.array_sort(F.collect_set(SOURCE_FILE)), 1, 5))
            by_time = rows.groupBy(col(self.event_time).alias("_time")).agg(files.alias("_files"))
            rejected = rejected.join(by_time, col(self.event_time) == F.col("_time"), "left")
            fallback = F.coalesce(F.col("_files"), fallback)
        return rejected.withColumn(ORIGIN, F.coalesce(F.col(ORIGIN), fallback))


@built_once
def _labels(*columns: str) -> dict[str, Column]:
    origin = F.col(SOURCE_FILE) if SOURCE_FILE in columns else F.lit(None).cast("string")
    return {RECORD: as_json(*(name for name in columns if name not in (SOURCE_FILE, SEQUENCE))), ORIGIN: origin}
