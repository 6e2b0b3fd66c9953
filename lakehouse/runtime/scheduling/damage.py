"""Tells which table a missing file belongs to, and how to go on without it."""

import logging
import re
import shlex
import traceback
from itertools import chain

from lakehouse.column_names import quote
from lakehouse.declaring.table import Table
from lakehouse.errors import LakehouseError, Redeclared, SetupError
from lakehouse.execution.context import Context
from lakehouse.logs import log, logged
from lakehouse.planning.ranges import Ranges
from lakehouse.runtime.families.frames import output_schema
from lakehouse.runtime.families.reads import upstream_states
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.view import View
from lakehouse.storage.history.manifests import live_entries, manifests_of
from lakehouse.storage.sides import LEDGER, QUARANTINE, side_name

# As Hadoop, S3 and PyArrow say it.
_NOT_FOUND = re.compile(r"NotFound(Exception|Error)|NoSuchKey|does not exist")
_SCHEME = r"(?:file:/*(?=/)|\w+:(?=//)|(?=/))"
_FILE = re.compile(rf"(?<![\w/]){_SCHEME}([^:'\"\n]+?\.(?:parquet|orc|avro|puffin|metadata\.json))\b")


def with_missing_file_explained(context: Context, table: Table, error: Exception) -> Exception:
    """Returns an error that says how to recover, if a file of `table` or an input is missing. Else returns `error`."""
    said = traceback.format_exception(error, limit=0)
    lines = [line for text in said for line in text.splitlines() if _NOT_FOUND.search(line)]
    for path in (found[1] for line in lines for found in _FILE.finditer(line)):
        for owner in with_upstream([table]):
            for name in (owner.name, side_name(owner.name, QUARANTINE), side_name(owner.name, LEDGER)):
                if re.search(r"(\.db)?/".join(map(re.escape, name.split("."))) + "/(data|metadata)/", path):
                    if not _is_needed(context, name, path):
                        return error
                    way_out = _way_out(context, owner, path) if name == owner.name else None
                    way_out = way_out or (
                        f"Restore it, or drop {owner.name} and its side tables in the catalog, as with "
                        f"lh.Lake().catalog().drop_table({owner.name!r}), to build it from what input is left."
                    )
                    explained = LakehouseError(f"{name} has lost its file {path}. {way_out}")
                    explained.__cause__ = error
                    return explained
    return error


def diagnosed(context: Context, table: Table, error: Exception) -> Exception:
    """The error to report for a step. Raises `SetupError` if Spark is at fault, and not the table."""
    if isinstance(error, SetupError):
        raise error
    context.require_spark_alive(error)
    if isinstance(error, Redeclared) and (fault := _fault_in_code(context, table)):
        return fault
    return with_missing_file_explained(context, table, error)


def _fault_in_code(context: Context, table: Table) -> LakehouseError | None:
    """What is wrong with an edit, such as an unknown column. A rebuild would only fail with it too."""
    with logged(f"Trying the code of {table.name}", logging.INFO):
        upstream = upstream_states(View.of(context, [table]), table)
        try:
            if context.may_read_rows and table.can_be_read:
                output_schema(context, table, upstream)
        except LakehouseError as fault:
            return fault
    return None


def _is_needed(context: Context, table: str, path: str) -> bool:
    """Whether the table's current snapshot needs the file. One that expiry deleted under a reader is no loss."""
    try:
        stored = context.store.catalog.load_table(table)
        if (head := stored.current_snapshot()) is None:
            return False
        manifests = manifests_of(head, stored.io)
        files = (entry.data_file.file_path for manifest in manifests for entry in live_entries(manifest, stored.io))
        return any(
            each.endswith(path) for each in chain([head.manifest_list], (m.manifest_path for m in manifests), files)
        )
    except Exception as error:  # the caller is already reporting a failure
        log.info("Looking for %s in %s failed: %s", path, table, error)
        return isinstance(error, FileNotFoundError)


def _way_out(context: Context, table: Table, path: str) -> str | None:
    """Says how to recover from the missing file. Returns None if only restoring it or dropping the table helps."""
    if not table.is_ours:
        return "Its owner must restore it."
    if "/metadata/" in path or not (table.event_time and table.grain):
        return None
    with logged(f"Looking up {path} in {table.name}"):
        state = context.store.reload(table.name)
        for file in state.timeline.files(state.head):
            if file.file_path.endswith(path):
                ((start, end),) = table.grain.cover(Ranges([state.timeline.range_of(file)]))
                first, last, time = f"{start:%Y-%m-%dT%H:%M}", f"{end:%Y-%m-%dT%H:%M}", quote(table.event_time)
                if table.is_computed:
                    return f"Restore it, or run: lakehouse backfill {table.name} --from {first} --to {last}"
                delete = f'DELETE FROM {table.name} WHERE {time} >= "{first}" AND {time} < "{last}"'
                return (
                    f"Restore it, or give up that {table.grain}'s rows and land them again under new names: "
                    f"lakehouse sql {shlex.quote(delete)}"
                )
    return None
