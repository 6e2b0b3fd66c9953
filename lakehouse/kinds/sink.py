"""`lh.sink`: a function that is given each batch of a table's changes, to take them out of the lake."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Unpack

from pyspark.sql import DataFrame

from lakehouse.declaring.code.user_code import logic_of, with_function
from lakehouse.declaring.options import Options, a_table, common, declaring
from lakehouse.declaring.table import Input, Table
from lakehouse.errors import DeclarationError

Publish = Callable[[DataFrame, str], object]

CHANGES = "changes"


def sink(name: str, table: Table, **options: Unpack[Options]) -> Callable[[Publish], "Sink"]:
    """Declares a function of `changes` and `batch`, which is called for each batch in order, and at least once.

    `changes` has the table's columns and `_change`, "insert" or "delete". An update is one of each, so apply the
    deletes first. `batch` is the same text on a repeat, with the same changes, and sorts after every earlier one.
    """
    with declaring(name):
        fields, inputs = common(name, "sink", options, None), {CHANGES: Input(a_table(table, "The table"))}

    def declare(function: Publish) -> Sink:
        with declaring(name):
            try:
                inspect.signature(function).bind(CHANGES, "batch")
            except TypeError:
                raise DeclarationError("Give it a function that takes (changes, batch).") from None
        own = with_function(fields, function)
        return Sink(**own, event_time=None, inputs=inputs, function=function, logic=(logic_of(function),))

    return declare


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Sink(Table):
    """Its Iceberg table has no rows, and only carries its progress record."""

    function: Publish

    can_be_read = False

    def __call__(self, changes: DataFrame, batch: str) -> object:
        return self.function(changes, batch)
