"""Turns the rows of a log into the changes that a fold takes, and makes the fold for them."""

from collections.abc import Iterable, Sequence

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from lakehouse.column_names import (
    ADDED_COLUMNS,
    DEBEZIUM,
    DELETED,
    LOG_POSITION,
    ORIGIN,
    REASON,
    SEQUENCE,
    SOURCE_FILE,
    VALID_FROM,
    VALID_TO,
)
from lakehouse.declaring.code.user_code import require_columns, require_event_time, require_key
from lakehouse.declaring.fragments import require_repeatable_over
from lakehouse.errors import Misfit
from lakehouse.operators.changes import with_key
from lakehouse.operators.folds import closings
from lakehouse.operators.folds.capture import ARRIVAL, Capture
from lakehouse.operators.folds.closings import Closing
from lakehouse.operators.folds.folding import IS_DELETE, Fold, LastChange, Versions
from lakehouse.operators.folds.moved_keys import with_moves
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.plans.fold import LOG, History, Latest
from lakehouse.spark.columns import col, union
from lakehouse.spark.failures import explain


@rows_of.register
def _rows(node: Latest, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    log = rows.of(node.scans[LOG], is_new)
    return folded(node, log, closings_in(node, log))


def folded(node: Latest, log: DataFrame, ends: Sequence[Closing], frozen: DataFrame | None = None) -> DataFrame:
    """The rows that a log gives, together with the `frozen` changes that it has lost."""
    changes = changes_in(node, with_key(node, log))
    fold = fold_for(node, changes, ends, knows_past=frozen is None)
    rows = fold.apply(changes if frozen is None else union([changes, frozen]), changes.schema).rows
    if node.event_time:
        require_event_time(rows.schema, node.event_time, node.log.name)
    return rows


def fold_for(node: Latest, changes: DataFrame, ends: Sequence[Closing], *, knows_past: bool = True) -> Fold:
    """`changes` come from `changes_in`. Without `knows_past`, a key's first changes may be gone."""
    names, capture = changes.columns, None
    order = node.order(names)
    if (source := node.captured) and node.is_captured(names):
        # Tables list their primary key first, and nothing else in a log says what it is.
        inputs = source.inputs_of_columns(changes.sparkSession)
        has_first = any(source.first_column in inputs[name].names for name in node.by if name in inputs)
        capture = Capture(node.log.name, node.by, order, ends, node.is_checked, knows_past and not has_first)
    deleted_when = _is_delete(node, names, has_flag=True) if node.can_judge_held_changes else None
    if not isinstance(node, History):
        return LastChange(node.by, order, capture, deleted_when)
    require_columns(changes.schema, node.track, "track", node.log.name)
    if taken := {name.lower() for name in names} & {VALID_FROM, VALID_TO}:
        raise Misfit(f"{node.log.name} has a column {min(taken)}, as versions do. Rename it there.")
    return Versions(node.by, order, capture, deleted_when, time=node.scans[LOG].time, track=node.tracked(names))


def closings_in(
    node: Latest, rows: DataFrame, known: Iterable[Closing] = (), *, has_several_tables: bool = False
) -> Sequence[Closing]:
    """The closings that it needs, of those in the log's `rows` and those `known` from its past."""
    if not node.captured:
        return []
    name = node.log.name
    found = closings.closings_in(rows, name, known, has_several_tables=has_several_tables, is_checked=node.is_checked)
    return found if isinstance(node, History) else found[-1:]


@with_key.register
def _with_key(node: Latest, rows: DataFrame) -> DataFrame:
    """Leaves out truncates, which have no key, and gives a change of key a delete under the old one."""
    if not (node.captured and {DEBEZIUM, DELETED, LOG_POSITION, *node.by} <= set(rows.columns)):
        return rows
    stop = (
        f"In {node.log.name}, an update has changed {', '.join(node.by)}, whose old value cannot be read from it. "
        "Nothing was changed. Name the primary key as key=, or columns of text or integers that parse leaves alone."
    )
    changes = rows.where(~F.col(DEBEZIUM)["op"].eqNullSafe("t"))
    key, inputs = [rows.schema[name] for name in node.by], node.captured.inputs_of_columns(rows.sparkSession)
    return with_moves(changes, key, inputs, stop if node.is_checked else "")


def changes_in(node: Latest, rows: DataFrame) -> DataFrame:
    """Turns rows from `with_key` into what a fold takes: it marks the deletes, and those that cannot be placed."""
    schema, names, log = rows.schema, rows.columns, node.log.name
    if node.captured:
        _require_envelope(node, schema)
    require_key(schema, node.by, "key", log)
    require_key(schema, node.order(names), "order_by", log)
    labels = {
        IS_DELETE: _is_delete(node, names, has_flag=DELETED in names).eqNullSafe(True),
        REASON: _reason(node, names),
        ORIGIN: F.col(SOURCE_FILE) if SOURCE_FILE in names else F.lit(log),
    }
    if SEQUENCE in names and node.is_in_ingestion_order:
        labels[ARRIVAL] = F.col(SEQUENCE)
    if DEBEZIUM in names:
        labels[DEBEZIUM] = F.col(DEBEZIUM)
    own = (col(name) for name in names if name not in (*ADDED_COLUMNS, DELETED))
    try:
        changes = rows.select(*own, *(value.alias(name) for name, value in labels.items()))
        _ = changes.schema
        require_repeatable_over(rows, node.deleted_when)
    except AnalysisException as error:
        raise Misfit(f"deleted_when does not fit {log}: {explain(error)}") from None
    return changes


def _require_envelope(node: Latest, schema: StructType) -> None:
    """Raises if a table between Debezium and this one has dropped what the defaults need."""
    if not node.order_by:
        require_columns(schema, [LOG_POSITION], "The default of order_by", node.log.name)
    if node.is_captured(schema.names) or not node.deleted_when:
        require_columns(schema, [DELETED], "The test for a delete", node.log.name)


def _is_delete(node: Latest, names: Sequence[str], *, has_flag: bool) -> Column:
    """What the database has deleted is deleted, whatever else is."""
    if node.deleted_when is None:
        return F.col(DELETED) if has_flag else F.lit(False)
    is_delete = F.expr(node.deleted_when)
    return F.col(DELETED) | is_delete if node.is_captured(names) else is_delete


def _reason(node: Latest, names: Sequence[str]) -> Column:
    keys = F.coalesce(*(F.when(col(name).isNull(), f"{name} is null") for name in node.by))
    order = F.coalesce(*(F.when(col(name).isNull(), f"{name} is null") for name in node.order(names)))
    if not node.is_captured(names):
        return F.coalesce(keys, order)
    if node.is_checked:
        stop = (
            f"In {node.log.name}, a delete has no {' or '.join(node.by)}, so its row would stay. Nothing was "
            "changed. Name the primary key as key=, or give the database's table REPLICA IDENTITY FULL and a new "
            "source. If the key was null in the row itself, say so with unchecked=True."
        )
        is_lost = F.col(DELETED) & F.col(LOG_POSITION).isNotNull() & keys.isNotNull()
        keys = F.when(is_lost, F.raise_error(stop)).otherwise(keys)
    return F.coalesce(keys, F.when(~F.col(DELETED), order))  # A delete is placed by its arrival.
