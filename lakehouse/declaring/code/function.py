"""The function of an `lh.query`, over tables alone, and what Spark's plan of it proves."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial

from pyspark.sql import DataFrame
from pyspark.sql.types import AtomicType, StructType

from lakehouse.column_names import ADDED_COLUMNS
from lakehouse.contracts.findings import Finding
from lakehouse.contracts.keys import check_keys
from lakehouse.contracts.operators import Plan
from lakehouse.contracts.repeatable import check_repeatable
from lakehouse.contracts.rows import check_rows
from lakehouse.declaring.code.plans import READ_AN_INPUT, StandIns
from lakehouse.declaring.code.statement import QueryCode, Statement
from lakehouse.declaring.code.user_code import Function, call, own_columns, place_of
from lakehouse.declaring.table import Frames
from lakehouse.errors import LakehouseError
from lakehouse.plans.called import Proved
from lakehouse.spark.failures import explain
from lakehouse.sql.clock import Reading, readings
from lakehouse.sql.stamps import UNSTAMPED

_ACTION = "an action on an input, such as collect(), first() or a pivot without its values"


@dataclass(frozen=True, eq=False)
class FunctionCode(QueryCode):
    function: Function
    tables: Sequence[str]
    """The arguments that are tables."""

    views: Mapping[str, Statement]
    """For each other argument, the query that gives its view's rows."""

    @property
    def readings(self) -> Sequence[Reading]:
        return [each for view in self.views.values() for each in readings(view.parsed.tokens)]

    def sees(self, column: str) -> bool:
        return column not in ADDED_COLUMNS or any(view.sees(column) for view in self.views.values())

    def run(self, frames: Frames, now: datetime | None = None) -> DataFrame:
        views = {
            name: view.run({n: frames[n] for n in view.tables} or frames, now) for name, view in self.views.items()
        }
        return call(self.function, **own_columns(frames, self.tables), **views)

    def uses_absent(self, frames: Frames, alias: str, column: str) -> bool:
        return False  # As for any function, its frames lack such a column.

    def proved(self, frames: Frames, aliases: Sequence[str], result: StructType) -> Proved:
        """`frames` have the inputs' rows, since the function may read them. Raises if it is not deterministic."""
        for finding in check_repeatable(self._plan(frames, frozenset())):
            advice = "To read the clock, write it as SQL." if "clock" in finding.why else finding.advice
            raise LakehouseError(
                f"{place_of(self.function)}: {finding.construct} {finding.why}. Nothing was written. {advice}"
            )
        plan_for = cache(partial(self._plan, frames))
        if cause := _obstacle(plan_for, aliases, lambda _: ()):  # Its plan may differ with the rows that it reads.
            return Proved(obstacles=dict.fromkeys(aliases, cause))
        causes = {alias: _obstacle(plan_for, [alias], lambda plan: check_rows(plan, [])) for alias in aliases}
        obstacles = {alias: cause for alias, cause in causes.items() if cause}
        best = Proved([alias for alias in aliases if alias not in obstacles], obstacles=obstacles)
        for key, keyed in _possible_keys(frames, result, obstacles):
            left = {alias: cause for alias, cause in obstacles.items() if alias not in keyed}
            is_better = len(left) < len(best.obstacles or ())
            if is_better and not _obstacle(plan_for, keyed, partial(check_keys, key=[key], unique_keys={})):
                best = Proved(best.by_row, key, keyed, left)
        return best

    def _plan(self, frames: Frames, inputs: frozenset[str]) -> Plan:
        """The other frames are taken to stay as they are."""
        stand_ins = StandIns(next(iter(frames.values())).sparkSession)
        given = {
            a: stand_ins.input(a, rows.schema) if a in inputs else stand_ins.lookup(rows) for a, rows in frames.items()
        }
        return stand_ins.plan_of(self.run(given, UNSTAMPED))


def _possible_keys(frames: Frames, result: StructType, unfollowed: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """Each column of the result with the inputs that have it: all of them, those that need a key, and each of those."""
    for field in (field for field in result if isinstance(field.dataType, AtomicType)):
        having = [alias for alias, rows in frames.items() if (field.name, field.dataType.simpleString()) in rows.dtypes]
        needing = [alias for alias in having if alias in unfollowed]
        for keyed in (having, needing, *([alias] for alias in needing)):
            yield field.name, keyed


def _obstacle(
    plan_for: Callable[[frozenset[str]], Plan], inputs: Collection[str], check: Callable[[Plan], Iterable[Finding]]
) -> str | None:
    try:
        return next((finding.construct for finding in check(plan_for(frozenset(inputs)))), None)
    except Exception as error:  # What cannot be checked is computed in full.
        return _ACTION if READ_AN_INPUT in str(error) else f"its plan, which could not be checked ({explain(error)})"
