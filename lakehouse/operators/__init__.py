"""Each operator of `plans/` on Spark: its rows, and what it gains and loses. They read frames and write nothing."""

from lakehouse.operators import leaves, select, sets

__all__ = ["leaves", "select", "sets"]  # Importing an operator's file registers its rules.
