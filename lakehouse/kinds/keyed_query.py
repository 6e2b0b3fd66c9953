"""A query without partitions, whether it is SQL or a function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from pyspark.errors import AnalysisException
from pyspark.sql.types import StructType

from lakehouse.caching import cached_property
from lakehouse.declaring.code.statement import QueryCode
from lakehouse.declaring.table import TEXT, Frames, Keyed
from lakehouse.errors import LakehouseError
from lakehouse.logs import log
from lakehouse.operators.aggregate import finished
from lakehouse.operators.first import Choice
from lakehouse.operators.rows import Rows
from lakehouse.operators.totals import Totals, core_of
from lakehouse.planning.reach import Lead
from lakehouse.plans.explanation import explain_plan
from lakehouse.plans.first import First
from lakehouse.plans.needs import State
from lakehouse.plans.plan import Method, Plan
from lakehouse.plans.roots import Naming
from lakehouse.plans.sums import Sums
from lakehouse.plans.times import Time
from lakehouse.spark.failures import explain
from lakehouse.sql.clock import Reading


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class KeyedQuery(Keyed):
    statement: QueryCode
    has_hashed_key: bool = True  # Any change to an input's columns may change the plan.
    must_be_incremental: bool
    time: Time | None
    """How its event time comes from an input's, if it does."""

    # Only a table that is `bound` has these, and a `key`.
    plan: Plan = Plan(None, Method.WHOLE)  # noqa: RUF009
    result: StructType | None = None
    totals: Sequence[Totals] = ()
    required: Sequence[Totals | Choice] = ()
    inner_totals: Sequence[Totals] = ()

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
    def remembered(self) -> Sequence[Totals | Choice]:
        """What its memory may have. Each one's place in this list names its column there."""
        return [*self.needed_totals, *self.required, *self.inner_totals]

    @property
    def always_remembered(self) -> int:
        """How many of those it cannot follow changes without."""
        return len(self.needed_totals) + len(self.required)

    @property
    def is_computed(self) -> bool:
        return True

    @cached_property
    def readings(self) -> Sequence[Reading]:
        return [*self.statement.readings, *super().readings]

    @property
    def noted(self) -> Mapping[str, Any]:
        """What its record is to say of its plan."""
        return {}

    def bound(self, frames: Frames, now: datetime) -> Self:
        """Returns a copy with the plan for inputs that have the columns of these frames, at that time."""
        result = self.statement.run(frames).schema
        rows = Rows.given({alias: self.statement.visible(each) for alias, each in frames.items()}, now=now)
        try:
            bound = self._with_state(self._planned(frames, now, result), rows)
        except AnalysisException as error:
            cause = f"a part that Spark does not accept when it is taken out ({explain(error)})"
            log.warning("%s is computed in full, because of %s.", self.name, cause)
            bound = replace(self, plan=Plan(None, Method.WHOLE, dict.fromkeys(self.reads, cause)))
        plan = bound.plan
        if self.must_be_incremental and plan.obstacles:
            raise LakehouseError(f"{self._refusal(plan)} It is declared at {self.declared_at}.")
        names = {index: plan.root.columns.named(index, result.names) for index in plan.key if plan.root}
        key = {index: name for index, name in names.items() if "map<" not in result[name].dataType.simpleString()}
        return replace(bound, plan=replace(plan, key=list(key)), key=list(key.values()), result=result)

    def _with_state(self, plan: Plan, rows: Rows) -> Self:
        """Has Spark analyze all that a whole computation from that state would run, since nothing could stand in."""
        totals, inner = _totals_of(plan.sums, rows), _totals_of(plan.inner, rows)
        choices = (Choice.of(state, rows) for state in plan.required if isinstance(state, First))
        required: list[Totals | Choice] = [*_totals_of(plan.required, rows), *filter(None, choices)]
        if len(totals) < len(plan.sums):
            totals, inner, plan = [], [], replace(plan, top=None)
        if plan.root and (required or inner or any(each.sums.select is not plan.root for each in totals)):
            _ = rows.of(plan.root, True).schema
        return replace(self, plan=plan, totals=totals, required=required, inner_totals=inner)

    def _planned(self, frames: Frames, now: datetime, result: StructType) -> Plan:
        raise NotImplementedError

    @property
    def _names(self) -> Mapping[str, str]:
        return {alias: read.name for alias, read in self.reads.items()}

    def _refusal(self, plan: Plan) -> str:
        return f'It has incremental="required", but would be computed in full. {explain_plan(plan, self._names).reason}'

    def _shape(self, named: Naming) -> dict[str, object]:
        rules = [(rule.condition, rule.action) for rule in self.expectations]
        return {"kind": self.kind, TEXT: None, "inputs": None, "event_time": self.event_time, "expect": rules}


def _totals_of(states: Sequence[State], rows: Rows) -> list[Totals]:
    """Leaves out those whose types cannot be stored."""
    found = []
    for sums in (state for state in states if isinstance(state, Sums)):
        if totals := Totals.of(sums, (core := core_of(sums, rows, True)).schema):
            _ = finished(totals, sums.select, totals.typed(totals.grouped(core)), rows, True).schema
            found.append(totals)
    return found
