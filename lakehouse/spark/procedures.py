"""Calls Iceberg's maintenance procedures. All but `expire` return how many files they replaced or deleted."""

import re
from dataclasses import dataclass
from datetime import datetime

from pyiceberg.table import Table
from pyspark.sql import Row
from tenacity import retry, retry_if_exception, stop_after_attempt

from lakehouse.column_names import quote
from lakehouse.spark.columns import instant_sql
from lakehouse.spark.tables import Tables, refusal_as_lost_race


def _met_deleted_file(error: BaseException) -> bool:
    """Whether a file was missing, as when a live run publishes or expires a snapshot that the procedure is reading."""
    return bool(re.search(r"NotFoundException|NoSuchKeyException|Location does not exist", str(error)))


@dataclass(frozen=True)
class Procedures:
    spark: Tables
    table: Table

    def compact(self, smaller_than: int, where: str) -> int:
        return self._rewrite(f"'min-file-size-bytes', '{smaller_than}', 'min-input-files', '2'", where)

    def apply_deletes(self) -> int:
        """Rewrites each data file that has rows hidden by a delete file."""
        return self._rewrite("'min-file-size-bytes', '0', 'delete-file-threshold', '1'", "true")

    def rewrite_manifests(self) -> int:
        return int(self._call("rewrite_manifests")[0]["rewritten_manifests_count"])

    def expire(self, older_than_ms: int) -> None:
        self._call("expire_snapshots", f"older_than => timestamp_millis({older_than_ms})", "retain_last => 1")

    def remove_orphans(self, older_than: datetime) -> int:
        # Hadoop lists a local or HDFS folder. A bucket is listed by prefix, which uses the catalog's credentials.
        by_prefix = f"prefix_listing => {not self.table.location().startswith(('file:', '/', 'hdfs:'))}"
        return len(self._call("remove_orphan_files", f"older_than => {instant_sql(older_than)}", by_prefix))

    def _rewrite(self, options: str, where: str) -> int:
        (result,) = self._call("rewrite_data_files", f"options => map({options})", "where => :rows", rows=where)
        head = self.table.current_snapshot()
        # Rewriting the delete files drops the deletes that were just applied.
        if head and head.summary and int(head.summary["total-delete-files"] or 0):
            self._call("rewrite_position_delete_files", "options => map('rewrite-all', 'true')")
        return int(result["rewritten_data_files_count"])

    @retry(retry=retry_if_exception(_met_deleted_file), stop=stop_after_attempt(10), reraise=True)
    def _call(self, procedure: str, *arguments: str, **texts: str) -> list[Row]:
        statement = f"CALL {quote(self.spark.catalog)}.system.{procedure}({', '.join(['table => :name', *arguments])})"
        with refusal_as_lost_race():
            return self.spark.session.sql(statement, {"name": self.spark.identifier(self.table), **texts}).collect()
