"""`advance`: consumes what has changed in a derived table's inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lakehouse.kinds.table import Delta, Derived
from lakehouse.planning.advance import Advance, TableView, plan_advance, plan_restart, watermarks_of
from lakehouse.planning.inputs import InputView, extent
from lakehouse.planning.ranges import Grain, Ranges
from lakehouse.planning.times import from_micros
from lakehouse.runtime import frames
from lakehouse.runtime.batch import Batch, Commit
from lakehouse.runtime.context import Context
from lakehouse.runtime.create import create
from lakehouse.runtime.survey import Survey, load, load_upstream, require_current
from lakehouse.spark.columns import col, instant, within
from lakehouse.spark.types import to_iceberg, to_spark
from lakehouse.storage.schemas import conform_columns
from lakehouse.storage.sides import settle


def advance(context: Context, table: Derived, *, restart: bool = False) -> Iterator[Commit]:
    """Nothing if the inputs have not moved. With `restart`, all history becomes pending."""
    state, upstream = load(context.store, table), load_upstream(context.store, table)
    if isinstance(upstream, str):
        return
    if state is None:
        created = create(context, table, frames.output_schema(context, table, upstream))
        state = created.state
        yield created
    require_current(table, state)
    settle(context.store, state)
    survey = Survey(table, state, upstream)
    if restart or survey.must_restart:
        yield _restart(context, survey)
        return
    survey.require_continuity()
    view = survey.at_heads()
    if plan := plan_advance(view, context.limits):
        yield _follow(context, survey, view, plan)


def _restart(context: Context, survey: Survey) -> Commit:
    table = survey.table
    if survey.state.progress.inputs:
        schema = frames.output_schema(context, table, survey.upstream)
        conform_columns(context.store, survey.state, to_iceberg(schema), anew=True)
    plan = plan_restart(survey.at_heads(with_changes=False), table.version, table.shape)
    return Batch(context, table, survey.state).publish(plan.progress)


def _follow(context: Context, survey: Survey, view: TableView, plan: Advance) -> Commit:
    table, state = survey.table, survey.state
    late = {input_.table: _count_late(context, survey, input_) for input_ in {v.table: v for v in view.inputs}.values()}
    progress = replace(plan.progress, late_rows=plan.progress.late_rows + sum(late.values()))
    with Batch(context, table, state) as batch:
        if not plan.compute:
            return batch.publish(progress)
        output = table.on_append(_delta(context, survey, view, plan, late))
        if output.outdated is not None and (outdated := _partitions(output.outdated, table.grain)):
            progress = progress.mark(outdated, table.grain)
            output = replace(output, rows=output.rows.where(~within(table.event_time, outdated)))
        batch.write(output, _bytes_read(view, plan))
        frames.require_inside(batch.stats, plan.compute, table)

        # A rebuild that is under way keeps what was appended meanwhile. It cannot keep anything else.
        unkept = plan.compute if output.replaces else batch.quarantined
        progress = progress.mark(unkept & progress.pending, table.grain)
        progress = frames.with_lookups(batch.with_written(progress), survey)
        if not (output.replaces and batch.files):
            return batch.publish(progress)
        partitions = table.grain.cover(extent(batch.stats))
        return batch.publish(progress, replacing=list(state.timeline.files(state.head, partitions)))


def _delta(context: Context, survey: Survey, view: TableView, plan: Advance, late: Mapping[str, int]) -> Delta:
    table, state = survey.table, survey.state
    new = {
        alias: frames.cut(_appended(context, survey, input_), read.event_time, reach.needed(plan.compute))
        for (alias, (read, reach)), input_ in zip(table.inputs.items(), view.inputs, strict=True)
        if input_.changes.appended
    }
    stored = context.spark.at(state.iceberg, state.head_id)
    return Delta(
        old=frames.inputs_as_recorded(context, survey, plan.compute),
        new=new,
        lookups=frames.lookups_now(context, survey),
        late={alias for alias, input_ in table.inputs.items() if late[input_.table.name]},
        watermarks_before=watermarks_of(state.progress),
        watermarks=watermarks_of(plan.progress),
        stored=frames.cut(stored, table.event_time, table.grain.cover(plan.compute)),
        schema=to_spark(state.iceberg.schema()),
    )


def _appended(context: Context, survey: Survey, input_: InputView) -> DataFrame:
    consumed = survey.state.progress.inputs[input_.table].snapshot
    return context.spark.appended(survey.upstream[input_.table].iceberg, consumed, input_.position.snapshot)


def _count_late(context: Context, survey: Survey, input_: InputView) -> int:
    """Statistics settle it, unless a file has rows on both sides of the watermark."""
    watermark = survey.state.progress.inputs[input_.table].watermark
    files = [file for file in input_.changes.appended if watermark and file.range.start < watermark]
    if watermark is None or all(file.range.end <= watermark for file in files):
        return sum(file.rows for file in files)
    event_time = next(t.event_time for t in survey.table.upstream if t.name == input_.table)
    return _appended(context, survey, input_).where(col(event_time or "") < instant(watermark)).coalesce(1).count()


def _bytes_read(view: TableView, plan: Advance) -> int:
    appended = sum(file.size for input_ in view.inputs for file in input_.changes.appended)
    return max(appended, sum(input_.bytes_for(plan.compute) for input_ in view.inputs))


def _partitions(times: DataFrame, grain: Grain) -> Ranges:
    starts = times.select(F.unix_micros(F.date_trunc(str(grain), times[0]))).distinct().collect()
    return Ranges((start := from_micros(row[0]), start + grain.length) for row in starts)
