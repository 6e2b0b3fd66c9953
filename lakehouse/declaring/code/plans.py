"""Gives a user's code frames that show in its plan, and reads that plan from whichever kind of session runs it."""

from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.contracts.catalyst import read_objects
from lakehouse.contracts.operators import INPUT, LOOKUP, Plan
from lakehouse.contracts.repeatable import check_repeatable
from lakehouse.contracts.text import read_text
from lakehouse.errors import LakehouseError
from lakehouse.spark.columns import col
from lakehouse.spark.plans import is_deterministic, plan_objects, plan_text

READ_AN_INPUT = "lakehouse: the code has read the rows of an input"
"""The error of any action on a stand-in."""

# Another session may have another function of the same name.
_repeatable = WeakKeyDictionary[SparkSession, set[tuple[str, bool]]]()


class StandIns:
    """The frames for one call of some code."""

    def __init__(self, session: SparkSession) -> None:
        self._session = session
        self._types: dict[str, Mapping[str, str]] = {}
        self._names: set[str] = set()

    def input(self, alias: str, schema: StructType) -> DataFrame:
        """A frame whose rows cannot be read. Its generator keeps Spark from working out that it would not need to."""
        self._types[alias] = {field.name: field.dataType.simpleString() for field in schema}
        unreadable = self._session.range(1).where(F.assert_true(F.col("id") < 0, READ_AN_INPUT).isNull())
        return self._marked(unreadable.select(F.inline(F.array(F.lit(None).cast(schema)))), schema.names, INPUT + alias)

    def lookup(self, rows: DataFrame) -> DataFrame:
        return self._marked(rows, rows.columns, LOOKUP)

    def plan_of(self, result: DataFrame) -> Plan:
        objects = plan_objects(result)
        root = read_objects(objects) if objects else read_text(plan_text(result), self._names)
        return Plan(root, result.columns, self._types, is_deterministic(result))

    def _marked(self, rows: DataFrame, names: list[str], mark: str) -> DataFrame:
        self._names.update(names)
        return rows.select(*map(col, names)).alias(mark)


def require_repeatable(
    code: Callable[..., DataFrame], frames: Mapping[str, DataFrame], place: str, sql: str, may_read_clock: bool = False
) -> None:
    """Asks Spark what the text `sql` cannot tell: how its functions are declared, and whether 'today' is a time."""
    session = next(iter(frames.values())).sparkSession
    if (sql, may_read_clock) in _repeatable.setdefault(session, set()):
        return
    stand_ins = StandIns(session)
    result = code(**{name: stand_ins.input(name, rows.schema) for name, rows in frames.items()})
    for finding in check_repeatable(stand_ins.plan_of(result), may_read_clock=may_read_clock):
        raise LakehouseError(f"{place}: {finding.construct} {finding.why}. Nothing was written. {finding.advice}")
    _repeatable[session].add((sql, may_read_clock))
