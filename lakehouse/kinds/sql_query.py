"""A SQL query without partitions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from threading import Lock

from cachetools import LRUCache, cached
from pyspark.sql.types import StructType

from lakehouse.declaring.code.statement import Statement, alias_under
from lakehouse.declaring.table import TEXT, Frames
from lakehouse.errors import DeclarationError
from lakehouse.kinds.keyed_query import KeyedQuery
from lakehouse.planning.progress import Progress
from lakehouse.plans.explanation import Explanation, explain_plan
from lakehouse.plans.plan import Method, Plan, plan_query
from lakehouse.plans.roots import Naming
from lakehouse.sql.columns import Column, Columns
from lakehouse.sql.parsing import Parsed

_UNKNOWN = "Some of its inputs are not built yet. Once all their columns are known, the plan may be better."


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SqlQuery(KeyedQuery):
    statement: Statement
    passes_columns = True

    @property
    def parsed_sql(self) -> Parsed:
        return self.statement.parsed

    def require_incremental_so_far(self) -> None:
        """Raises if no columns that its inputs may turn out to have could make the plan incremental."""
        columns = self.statement.narrowed(self.declared_inputs)
        if self.must_be_incremental and (plan := self._plan(columns)).obstacles and plan.is_final:
            raise DeclarationError(self._refusal(plan))

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        root = self._plan(self.statement.narrowed(reads)).root
        return root.columns if root else super().columns_given(reads)

    def explain(self, reads: Mapping[str, Columns], record: Progress | None = None) -> Explanation:
        plan = self._plan(self.statement.narrowed(reads))
        found = self._with_ticks(explain_plan(plan, self._names), reads, plan if self.statement.readings else None)
        return found if plan.is_final else found._replace(reason=f"{found.reason} {_UNKNOWN}")

    def _planned(self, frames: Frames, now: datetime, result: StructType) -> Plan:
        columns = {alias: self.statement.columns(frames[alias].schema) for alias in self.reads}
        plan = plan_query(self.statement.parsed_for(frames, now), columns)
        if plan.root and not _fits(plan.root.columns, result):
            return Plan(None, Method.WHOLE, dict.fromkeys(columns, "its columns, which the planner cannot follow"))
        return plan

    def _clock_only_bounds(self, reads: Callable[[], Mapping[str, Columns]]) -> bool:
        is_so = not self.statement.readings or self._plan(self.statement.narrowed(reads())).clock_only_bounds
        return is_so and super()._clock_only_bounds(reads)

    def _plan(self, columns: Mapping[str, Columns]) -> Plan:
        return _plan(self.statement, tuple((alias, tuple(each.known), each.is_open) for alias, each in columns.items()))

    def _shape(self, named: Naming) -> dict[str, object]:
        reads = sorted((alias_under(alias, read, named), named(read)) for alias, read in self.reads.items())
        return super()._shape(named) | {TEXT: self.statement.digest(self.reads, named), "inputs": reads}


@cached(LRUCache(2048), lock=Lock())
def _plan(statement: Statement, inputs: tuple[tuple[str, tuple[Column, ...], bool], ...]) -> Plan:
    return plan_query(statement.parsed, {alias: Columns(known, is_open) for alias, known, is_open in inputs})


def _fits(columns: Columns, result: StructType) -> bool:
    """Whether the planner and Spark agree on the result's columns."""
    names = [name.lower() for name in result.names]
    if columns.is_open:
        return all(column.name.lower() in names for column in columns.known if column.name)
    expected = [column.name and column.name.lower() for column in columns.known]
    return len(names) == len(expected) and all(own in (None, name) for own, name in zip(expected, names, strict=True))
