"""Tells which of a source's declared columns each result of its `parse` comes from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from lakehouse.contracts.findings import Breach
from lakehouse.contracts.lineage import lineage as terms_of
from lakehouse.contracts.terms import Term
from lakehouse.declaring.code.plans import StandIns

Records = Callable[[StructType], DataFrame]


class Inputs(NamedTuple):
    names: frozenset[str]
    is_copy: bool
    """Whether the result is the only one of those columns, unchanged."""

    def is_itself(self, name: str) -> bool:
        """Whether the result of this name is the declared column of that name."""
        return self.is_copy and self.names == {name}


def lineage(code: Callable[[Records], DataFrame], spark: SparkSession, declared: Sequence[str]) -> dict[str, Inputs]:
    """A result whose origin Spark's plan does not show is taken to come from every column."""
    stand_ins = StandIns(spark)
    result = code(lambda schema: stand_ins.input("rows", schema))
    try:
        terms = terms_of(stand_ins.plan_of(result))
    except (Breach, ValueError):  # The code is unchecked.
        return dict.fromkeys(result.columns, Inputs(frozenset(declared), is_copy=False))
    found = ((name, terms[name.lower()]) for name in result.columns)
    return {name: Inputs(term.behind.intersection(declared), _is_copy(term, declared)) for name, term in found}


def _is_copy(term: Term, declared: Sequence[str]) -> bool:
    return term.name == "#column" and not term.behind.isdisjoint(declared)
