"""Follows a change to the columns of a timed table's inputs, which need not show as a change of any row."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pyiceberg.schema import Schema
from pyspark.sql import functions as F

from lakehouse.declaring.edits import is_edited
from lakehouse.declaring.table import Frames, Timed
from lakehouse.errors import Discontinuity, LostRace
from lakehouse.execution.context import Context
from lakehouse.logs import logged
from lakehouse.operators.functions import code_on
from lakehouse.operators.queries import Query
from lakehouse.operators.results import batch_query
from lakehouse.planning.ranges import ALL_TIME, Ranges
from lakehouse.plans.functions import Apply
from lakehouse.runtime.families import frames
from lakehouse.runtime.families.reads import Reads
from lakehouse.spark.columns import col
from lakehouse.spark.comparing.alike_plans import are_alike, unknown, with_unknowns
from lakehouse.spark.types import to_iceberg, to_spark
from lakehouse.storage.commits.schemas import drop_columns, has_same_columns, lost_columns, require_types
from lakehouse.writing.layout import give_columns

Schemas = Mapping[str, Schema]
"""The columns of each input, by its alias."""


def with_current_columns(context: Context, reads: Reads[Timed]) -> Reads[Timed]:
    """Gives the table the columns of its code, if that or an input's have changed. Raises if it cannot go on."""
    table, state, earlier = reads.table, reads.state, _earlier(reads)
    if earlier == _present(reads) and not is_edited(table, state.progress):
        return reads
    columns = frames.output_schema(context, table, reads.upstream)
    _require_external_columns(reads, to_iceberg(columns))
    require_same_origins(reads)
    has_frozen_rows = state.progress.frozen and state.files(Ranges.between(None, state.progress.frozen))
    if not has_frozen_rows and (gone := _gone_upstream(context, reads, columns.names)):
        drop_columns(context.store, state, gone)
        state = context.store.reload(table.name)
    state = give_columns(context.store, table, state, columns)
    if state.head_id != reads.state.head_id:
        raise LostRace
    return replace(reads, state=state.with_progress(reads.state.progress))


def require_same_origins(reads: Reads[Timed], declared: Mapping[str, Sequence[str]] | None = None) -> None:
    """Raises if a column of a join would hold another input's values in new rows than in the stored ones.

    `declared` has the columns that some inputs are yet to be given.
    """
    table, columns = reads.table, dict(_names(_present(reads)))
    for alias, names in (declared or {}).items():
        columns[alias] = [*columns[alias], *(name for name in names if name not in columns[alias])]
    then, now = table.root.origins(_names(_earlier(reads))), table.root.origins(columns)
    stored = {name.lower(): origin for name, origin in then.items()}
    for name, (alias, column) in now.items():
        former_alias, former = stored.get(name.lower(), (alias, column))
        if (former_alias, former.lower()) != (alias, column.lower()) and reads.state.size:
            raise Discontinuity(
                f"{table.name} cannot go on from its stored rows: {name} came from {table.reads[former_alias].name}."
                f"{former}, and would now come from {table.reads[alias].name}.{column}. Nothing was changed. Give the "
                f"new column another name, or rebuild it with the new meaning: lakehouse backfill {table.name} --all"
            )


def may_give_other_rows(context: Context, reads: Reads[Timed]) -> bool:
    """Whether the rows that it has consumed may give another result, now that they have other columns.

    That is so for code that goes by position, as a UNION of stars does, or that uses all columns, as `dropna` does.
    """
    table, earlier, present = reads.table, _earlier(reads), _present(reads)
    if earlier == present or is_edited(table, reads.state.progress):  # After an edit they are older code's anyway.
        return False
    if not isinstance(table.root, Apply | Query):  # A join breaks ties by its columns, in their order.
        then, now = (table.root.origins(_names(schemas)) for schemas in (earlier, present))
        return [name for name in then if name in now] != [name for name in now if name in then]
    with logged(f"Comparing the plans of {table.name}", logging.INFO):  # What is not proven is rebuilt.
        before, after = (code_on(table.root, _stand_ins(context, reads, each)) for each in (earlier, present))
        return not are_alike(before, after.select(*map(col, before.columns)))
    return True


def _earlier(reads: Reads[Timed]) -> Schemas:
    """As they were when the table last consumed them. An older record tells that only by its snapshot."""
    schemas = {}
    for alias, (read, _) in reads.table.inputs.items():
        state, pin = reads.upstream[read.name], reads.state.progress.inputs[read.name]
        snapshot = state.snapshot(pin.snapshot)
        id_ = snapshot.schema_id if pin.schema is None and snapshot else pin.schema
        is_same = id_ is None or has_same_columns(state, id_)
        schemas[alias] = state.iceberg.schemas().get(-1 if is_same else id_ or 0, state.iceberg.schema())
    return schemas


def _present(reads: Reads[Timed]) -> Schemas:
    return {alias: reads.upstream[read.name].iceberg.schema() for alias, (read, _) in reads.table.inputs.items()}


def _names(schemas: Schemas) -> Mapping[str, Sequence[str]]:
    return {alias: [field.name for field in schema.fields] for alias, schema in schemas.items()}


def _stand_ins(context: Context, reads: Reads[Timed], schemas: Schemas) -> Frames:
    """Frames that stand for the consumed rows under these columns. One that has been added since is null in them."""
    found, earlier, present = dict(frames.lookups_now(context, reads)), _earlier(reads), _present(reads)
    for alias, (read, _) in reads.table.inputs.items():
        known, values = to_spark(earlier[alias]).names, []
        types = {field.name: field.dataType for field in to_spark(present[alias])}
        for field in to_spark(schemas[alias]):
            # A wider type changes no value, so the earlier column gets it too. Another order within a struct may.
            is_nested = "struct<" in field.dataType.simpleString()
            type_ = field.dataType if is_nested else types.get(field.name, field.dataType)
            value = unknown(f"{alias}.{field.name}") if field.name in known else F.lit(None)
            values.append(value.cast(type_).alias(field.name))
        found[alias] = frames.cut(with_unknowns(context.spark.session, values), reads.upstream[read.name], ALL_TIME)
    return found


def _gone_upstream(context: Context, reads: Reads[Timed], columns: Sequence[str]) -> list[str]:
    """The stored columns that it gave only while an input had them, as under a star."""
    table, earlier, present = reads.table, _names(_earlier(reads)), _names(_present(reads))
    if all(set(earlier[alias]) <= set(present[alias]) for alias in earlier):
        return []
    with logged(f"Finding the former columns of {table.name}", logging.INFO):  # Edited code may need the new ones.
        former = batch_query(
            table, _stand_ins(context, reads, _earlier(reads)), dict.fromkeys(reads.upstream)
        ).rows.columns
        gone = {name.lower() for name in former} - {name.lower() for name in columns}
        return [field.name for field in reads.state.iceberg.schema().fields if field.name.lower() in gone]
    return []


def _require_external_columns(reads: Reads[Timed], wanted: Schema) -> None:
    """Raises if another engine has dropped or renamed a column that the table stores."""
    table, earlier = reads.table, _earlier(reads)
    for alias, (read, _) in table.inputs.items():
        if not read.is_ours and (lost := lost_columns(reads.upstream[read.name], earlier[alias].schema_id)):
            require_types(reads.state, wanted)
            stored = {field.name.lower() for field in reads.state.iceberg.schema().fields}
            if used := [column for column in lost if column.lower() in stored]:
                raise Discontinuity(
                    f"{table.name} reads {read.name}, whose column {used[0]} was dropped or renamed, or a field of it. "
                    f"Nothing was changed. To rebuild it with the new columns: lakehouse backfill {table.name} --all"
                )
