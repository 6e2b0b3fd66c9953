"""Pinned reads and branch writes. Spark never reads or writes a table's `main` by name."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyiceberg.table import Table
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lakehouse.spark.columns import col, quote
from lakehouse.spark.types import to_spark


@dataclass(frozen=True)
class Tables:
    session: SparkSession
    catalog: str

    def empty(self, table: Table) -> DataFrame:
        columns = [F.lit(None).cast(field.dataType).alias(field.name) for field in to_spark(table.schema())]
        return self.session.range(0).select(*columns).limit(0)

    def at(self, table: Table, snapshot_id: int | None) -> DataFrame:
        """The rows of one snapshot, in the table's current columns."""
        if snapshot_id is None:
            return self.empty(table)
        rows = self.session.read.option("versionAsOf", snapshot_id).table(self.identifier(table))
        snapshot = table.snapshot_by_id(snapshot_id)
        if snapshot is None or snapshot.schema_id in (None, table.metadata.current_schema_id):
            return rows
        # Spark reads an old snapshot in its old columns.
        then = {field.field_id: col(field.name) for field in table.schemas()[snapshot.schema_id].fields}
        now = zip(table.schema().fields, to_spark(table.schema()), strict=True)
        return rows.select(*(then.get(f.field_id, F.lit(None)).cast(s.dataType).alias(f.name) for f, s in now))

    def appended(self, table: Table, from_exclusive: int | None, to_inclusive: int | None) -> DataFrame:
        """The rows that appends added. Iceberg passes over every other kind of snapshot in the range."""
        bounds = {"start-snapshot-id": from_exclusive, "end-snapshot-id": to_inclusive}
        return self.session.read.options(**bounds).table(self.identifier(table))

    def write(self, rows: DataFrame, table: Table, branch: str, summary: Mapping[str, str], small: bool) -> None:
        """Appends to a branch. A stored column that `rows` lacks is null."""
        present = {name.lower() for name in rows.columns}
        rows = rows.select(
            *(
                (col(f.name) if f.name.lower() in present else F.lit(None)).cast(f.dataType).alias(f.name)
                for f in to_spark(table.schema())
            )
        )
        options = {f"snapshot-property.{key}": value for key, value in summary.items()}
        if small:  # one task, and one file a partition, without a shuffle
            rows = rows.coalesce(1)
            options["distribution-mode"] = "none"
        # The branch must be in the name: as an option it is ignored, and the rows go to main.
        rows.writeTo(f"{self.identifier(table)}.{quote(f'branch_{branch}')}").options(**options).append()

    def compact(self, table: Table, smaller_than: int, at_least: int) -> None:
        options = f"map('min-file-size-bytes', '{smaller_than}', 'min-input-files', '{at_least}')"
        self._call("rewrite_data_files", table, f"options => {options}")

    def expire(self, table: Table, older_than_ms: int) -> None:
        self._call("expire_snapshots", table, f"older_than => timestamp_millis({older_than_ms})")

    def _call(self, procedure: str, table: Table, argument: str) -> None:
        statement = f"CALL {quote(self.catalog)}.system.{procedure}(table => :name, {argument})"
        self.session.sql(statement, {"name": self.identifier(table)}).collect()

    def identifier(self, table: Table) -> str:
        return ".".join(map(quote, (self.catalog, *table.name())))
