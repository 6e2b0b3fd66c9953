"""Each operator of `plans/` on Spark: its rows, and what it gains and loses. They read frames and write nothing."""

from lakehouse.operators import (
    as_of_join,
    called,
    filters,
    first,
    functions,
    interval_join,
    leaves,
    pivots,
    select,
    sets,
    trailing,
    tumbling,
    union,
)
from lakehouse.operators.folds import log

# Importing an operator's file registers its rules.
__all__ = [
    "as_of_join",
    "called",
    "filters",
    "first",
    "functions",
    "interval_join",
    "leaves",
    "log",
    "pivots",
    "select",
    "sets",
    "trailing",
    "tumbling",
    "union",
]
