"""A query without partitions. Its plan depends on its inputs' columns, so it is made when those are known."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock

from cachetools import LRUCache, cached
from pyspark.sql.types import StructType

from lakehouse.declaring.code.statement import Statement, alias_under
from lakehouse.declaring.table import TEXT, Frames, Keyed
from lakehouse.errors import DeclarationError, LakehouseError
from lakehouse.operators.join_rows import Join
from lakehouse.operators.rows import Rows
from lakehouse.operators.totals import Totals, core_sql
from lakehouse.planning.reach import Lead
from lakehouse.plans.explanation import Explanation, explain_plan
from lakehouse.plans.plan import Method, Plan, plan_query
from lakehouse.plans.roots import Naming
from lakehouse.plans.sums import Sums
from lakehouse.plans.times import Time
from lakehouse.sql.columns import Column, Columns

_UNKNOWN = "Some of its inputs are not built yet. Once all their columns are known, the plan may be better."


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KeyedQuery(Keyed):
    statement: Statement
    has_hashed_key: bool = True  # Any change to an input's columns may change the plan.
    must_be_incremental: bool
    time: Time | None
    """How its event time comes from an input's, if it does."""

    # Only a table that is `bound` has these, and a `key`.
    plan: Plan = Plan(None, Method.WHOLE)  # noqa: RUF009
    result: StructType | None = None
    totals: Sequence[Totals] = ()
    inner_totals: Sequence[Totals] = ()

    passes_columns = True

    @cached_property
    def lead(self) -> Lead:
        return self.time.lead({alias: read.lead for alias, read in self.reads.items()}) if self.time else Lead()

    @property
    def has_memory(self) -> bool:
        return bool(self.remembered)

    @property
    def needed_totals(self) -> Sequence[Totals]:
        """The totals that it needs and its rows do not show."""
        return self.totals if self.plan.needs_memory or self.expectations else ()

    @property
    def remembered(self) -> Sequence[Totals]:
        """The totals that its memory may have. Each one's place in this list names its column there."""
        return [*self.needed_totals, *self.inner_totals]

    def bound(self, empty: Frames) -> "KeyedQuery":
        """Returns a copy with the plan for inputs that have the columns of these frames."""
        result = self.statement.run(empty).schema
        columns = {alias: self.statement.columns(rows.schema) for alias, rows in empty.items()}
        plan = plan_query(self.statement.parsed_for(empty), columns)
        if plan.root and not _fits(plan.root.columns, result):
            plan = Plan(None, Method.WHOLE, dict.fromkeys(empty, "its columns, which the planner cannot follow"))
        if self.must_be_incremental and plan.obstacles:
            raise LakehouseError(f"{self._refusal(plan)} It is declared at {self.declared_at}.")
        frames = {alias: self.statement.visible(rows) for alias, rows in empty.items()}
        rows = Rows.given(frames)

        def totals_of(aggregates: Sequence[Sums]) -> list[Totals]:
            cores = ((sums, Join(sums.select, rows).where(core_sql(sums), [], True)) for sums in aggregates)
            return [totals for sums, core in cores if (totals := Totals.of(sums, core.schema))]

        totals, inner = totals_of(plan.sums), totals_of(plan.inner)
        if len(totals) < len(plan.sums):
            totals, inner, plan = [], [], replace(plan, top=None)
        names = {index: plan.root.columns.named(index, result.names) for index in plan.key if plan.root}
        key = {index: name for index, name in names.items() if "map<" not in result[name].dataType.simpleString()}
        plan = replace(plan, key=list(key))
        return replace(self, plan=plan, key=list(key.values()), result=result, totals=totals, inner_totals=inner)

    def require_incremental_so_far(self) -> None:
        """Raises if no columns that its inputs may turn out to have could make the plan incremental."""
        columns = self.statement.narrowed(self.declared_inputs)
        if self.must_be_incremental and (plan := self._plan(columns)).obstacles and plan.is_final:
            raise DeclarationError(self._refusal(plan))

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        root = self._plan(self.statement.narrowed(reads)).root
        return root.columns if root else super().columns_given(reads)

    def explain(self, reads: Mapping[str, Columns]) -> Explanation:
        plan = self._plan(self.statement.narrowed(reads))
        found = explain_plan(plan, {alias: read.name for alias, read in self.reads.items()})
        return found if plan.is_final else found._replace(reason=f"{found.reason} {_UNKNOWN}")

    def _plan(self, columns: Mapping[str, Columns]) -> Plan:
        return _plan(self.statement, tuple((alias, tuple(each.known), each.is_open) for alias, each in columns.items()))

    def _refusal(self, plan: Plan) -> str:
        reason = explain_plan(plan, {alias: read.name for alias, read in self.reads.items()}).reason
        return f'It has incremental="required", but would be computed in full. {reason}'

    def _shape(self, named: Naming) -> dict[str, object]:
        reads = sorted((alias_under(alias, read, named), named(read)) for alias, read in self.reads.items())
        rules = [(rule.condition, rule.action) for rule in self.expectations]
        text = self.statement.digest(self.reads, named)
        return {"kind": self.kind, TEXT: text, "inputs": reads, "event_time": self.event_time, "expect": rules}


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
