"""`lh.reference`: a table of facts by key, from files or Kafka, upserted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Unpack

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.column_names import DELETED, SEQUENCE
from lakehouse.declaring.code.user_code import require_columns, require_key
from lakehouse.declaring.options import Options, choice, common, declaring, names
from lakehouse.declaring.screening import Expect, Screened
from lakehouse.declaring.sources.ingested import Ingested, Intake, Parse, reading, require_declared, require_undeclared
from lakehouse.declaring.table import Output, Table
from lakehouse.errors import DeclarationError
from lakehouse.operators.folds.folding import IS_DELETE, Fold, LastChange
from lakehouse.readers.reader import Reader
from lakehouse.readers.values.fields import Request
from lakehouse.spark.columns import col


def reference(
    name: str,
    reader: Reader,
    *,
    schema: str | StructType,
    key: str | Sequence[str],
    parse: Parse | None = None,
    expect: Expect | None = None,
    tombstones: Literal["quarantine", "delete"] = "quarantine",
    unchecked: bool = False,
    **options: Unpack[Options],
) -> Table:
    """A table with one row for each `key`: the last one ingested. Use it in `lookups=`.

    It has no event time. A row with a null key goes to quarantine.

    Args:
        tombstones: With "delete", a Kafka message without a value deletes the row of the message's key. That key is
            an object with the `key` columns, or else the value of the only one.
        unchecked: Turns off the check that `parse` keeps its contract.
    """
    with declaring(name):
        fields = common(name, "reference", options, None, unchecked) | reading(reader, schema, parse, expect)
        key, deletes = (
            names(key, "key", required=True),
            choice(tombstones, "tombstones", "quarantine", "delete") == "delete",
        )
        if parse is None:
            require_declared(schema, key, "key")
        if deletes and reader.keeps_ledger:
            raise DeclarationError("Only Kafka has tombstones. For a log of changes in files, use an lh.latest.")
        if deletes:
            require_undeclared(schema, [DELETED])
        return Reference(**fields, event_time=None, key=key, deletes=deletes)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Reference(Ingested):
    key: Sequence[str]
    deletes: bool

    retries_in_place = True  # a retried row must not displace one that landed after it

    @property
    def row_key(self) -> Sequence[str]:
        return self.key

    @property
    def has_memory(self) -> bool:
        return self.deletes  # or else a retried row would bring back a key that was deleted after it

    def as_changes(self, accepted: DataFrame) -> tuple[Fold, DataFrame]:
        """How a batch's rows replace stored ones, and those rows as that takes them."""
        require_key(accepted.schema, self.key, "key", self.name)
        changes = accepted.withColumnRenamed(DELETED, IS_DELETE) if self.deletes else accepted
        return LastChange(self.key, [SEQUENCE]), changes

    def _request(self, plain: Request) -> Request:
        return (
            replace(plain, added={**plain.added, DELETED: "boolean"}, tombstone_key=tuple(self.key))
            if self.deletes
            else plain
        )

    def _check_parsed(self, schema: StructType, where: str) -> None:
        require_columns(schema, self.key, "key", where)

    def _faults(self, intake: Intake) -> list[Column]:
        return [F.when(col(name).isNull(), f"{name} is null") for name in self.key]

    def _output(self, screened: Screened, intake: Intake) -> Output:
        def last(accepted: DataFrame) -> DataFrame:
            fold, changes = self.as_changes(accepted)
            return fold.apply(changes, changes.schema).rows

        return Output(screened, last)
