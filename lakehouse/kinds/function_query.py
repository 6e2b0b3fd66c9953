"""`lh.query` on a function."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from lakehouse.declaring.code.function import FunctionCode
from lakehouse.declaring.code.statement import Statement
from lakehouse.declaring.code.user_code import Function, function_of, with_function
from lakehouse.declaring.table import TEXT, Frames, Input, Table, scans
from lakehouse.declaring.views import InlinedView, Readable, inlined
from lakehouse.errors import DeclarationError
from lakehouse.kinds.keyed_query import KeyedQuery
from lakehouse.operators.queries import Query
from lakehouse.planning.progress import Progress
from lakehouse.plans.called import Called, Proved
from lakehouse.plans.explanation import Explanation, explain_proved
from lakehouse.plans.nodes import Scan
from lakehouse.plans.plan import Plan, plan_tree
from lakehouse.plans.roots import Naming
from lakehouse.sql.columns import Column, Columns

_UNPROVED = Explanation(
    False,
    "unknown",
    "Spark's plan of its function decides, and its first build will read that.",
    "The changed rows or keys where that proves it right, and otherwise everything.",
)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FunctionQuery(KeyedQuery):
    statement: FunctionCode
    may_read_rows = True

    def __call__(self, *args: DataFrame, **kwargs: DataFrame) -> DataFrame:
        return self.statement.function(*args, **kwargs)

    @property
    def noted(self) -> Mapping[str, Any]:
        return asdict(self.plan.root.proved) if isinstance(self.plan.root, Called) else {}

    def explain(self, reads: Mapping[str, Columns], record: Progress | None = None) -> Explanation:
        is_proved = record and record.cursor and record.logic == self.fingerprint
        found = explain_proved(Proved(**record.cursor), self._names) if record and is_proved else _UNPROVED
        return self._with_ticks(found, reads, self.plan if self.statement.readings else None)

    def _clock_only_bounds(self, reads: Callable[[], Mapping[str, Columns]]) -> bool:
        return not self.statement.readings and super()._clock_only_bounds(reads)

    def _planned(self, frames: Frames, now: datetime, result: StructType) -> Plan:
        code, given = self.statement, {alias: self.statement.visible(rows) for alias, rows in frames.items()}
        root = Called(
            columns=Columns([Column(field.name, field.dataType.simpleString()) for field in result], is_open=False),
            code=code.run,
            scans={alias: Scan(input=alias, columns=code.columns(given[alias].schema)) for alias in self.reads},
            proved=code.proved(given, list(self.reads), result),
            has_time=bool(code.readings),
        )
        return plan_tree(root, list(self.reads))

    def _shape(self, named: Naming) -> dict[str, object]:
        reads = sorted(
            (alias if alias in self.statement.tables else "", named(read)) for alias, read in self.reads.items()
        )
        return super()._shape(named) | {TEXT: (self._digested.digest, self._digested.surroundings), "inputs": reads}


def function_query(logic: Function, named: Mapping[str, Readable], fields: Mapping[str, Any]) -> FunctionQuery:
    if not named or not all(alias.isidentifier() for alias in named):
        raise DeclarationError('inputs must name each of the function\'s arguments: {"orders": orders}.')
    reads = {alias: read for alias, read in named.items() if isinstance(read, Table)}
    function, tables, views = function_of(logic, named), list(reads), {}
    for alias, view in ((alias, read) for alias, read in named.items() if isinstance(read, InlinedView)):
        views[alias], below = inlined(Statement.of("SELECT * FROM v", view.declared_at, ["v"]), {"v": view})
        reads |= below
    if retained := next((read.name for read in reads.values() if read.retention), None):
        raise DeclarationError(
            f"It reads all history, and {retained} has a retention. Read an lh.latest or a sum of it."
        )
    code, inputs = FunctionCode(function, tables, views), {alias: Input(read) for alias, read in reads.items()}
    texts = [(alias, statement.nameless({a: reads[a] for a in statement.tables})) for alias, statement in views.items()]
    return FunctionQuery(
        **with_function(fields, function),
        statement=code,
        inputs=inputs,
        logic=(function, texts),
        root=Query(scans=scans(inputs), statement=code, event_time=fields["event_time"]),
        time=None,
        key=(),
    )
