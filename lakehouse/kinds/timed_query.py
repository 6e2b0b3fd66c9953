"""A query with partitions."""

from collections.abc import Mapping
from dataclasses import dataclass

from lakehouse.caching import cached_property
from lakehouse.declaring.code.statement import Statement
from lakehouse.declaring.table import TEXT, Timed
from lakehouse.operators.timed_query import QueryByTime
from lakehouse.planning.progress import Progress
from lakehouse.planning.reach import Lead
from lakehouse.planning.times import micros
from lakehouse.plans.explanation import Explanation, explain_timing
from lakehouse.plans.plan import tree_of
from lakehouse.plans.roots import Mode, Naming
from lakehouse.sql.columns import Columns
from lakehouse.sql.parsing import Parsed, Unproven


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TimedQuery(Timed):
    root: QueryByTime
    statement: Statement
    passes_columns = True

    @property
    def parsed_sql(self) -> Parsed:
        return self.statement.parsed

    @cached_property
    def lead(self) -> Lead:
        return self.root.timing.time.lead({alias: read.lead for alias, read in self.reads.items()})

    def columns_given(self, reads: Mapping[str, Columns]) -> Columns:
        try:
            return tree_of(self.statement.parsed, self.statement.narrowed(reads)).columns
        except Unproven:
            return self.root.timing.root.columns

    def explain(self, reads: Mapping[str, Columns], record: Progress | None = None) -> Explanation:
        timing = self.root.replanned(self.statement.parsed, self.statement.narrowed(reads))
        names = {alias: read.name for alias, read in self.reads.items()}
        return self._with_ticks(explain_timing(timing or self.root.timing, names), reads)

    def _shape(self, named: Naming) -> dict[str, object]:
        reaches = sorted(
            (named(read), type(r).__name__, micros(r.before), micros(r.after)) for read, r in self.inputs.values()
        )
        # Rows that are updated in place would mix the totals of two queries.
        text = self.statement.digest(self.reads, named) if self.root.mode is Mode.REPLACE else None
        return {"kind": self.kind, "strategy": self.root.mode.name, "reach": reaches, TEXT: text}
