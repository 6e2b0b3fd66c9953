"""A new family in one module: a table with a row for each snapshot of another at which it looked."""

from dataclasses import dataclass, replace

from pyspark.sql import functions as F

from lakehouse.declaring.options import common
from lakehouse.declaring.table import Input, Output, Table
from lakehouse.planning.progress import Position
from lakehouse.planning.steps import Due, Step
from lakehouse.runtime.create import CREATE, create, creation
from lakehouse.runtime.family import Family, Verdict
from lakehouse.writing.appending import Appending
from lakehouse.writing.batch import Batch


def row_counts(name, table, **options):
    return RowCounts(**common(name, "row_counts", options, None), event_time=None, inputs={"rows": Input(table)})


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RowCounts(Table):
    pass


class RowCountsFamily(Family[RowCounts], serves=RowCounts):
    def due(self, view, table):
        if (read := view.state(table.upstream[0])) is None:
            return Due(waits_for="its input")
        if (state := view.state(table)) is None:
            return creation(table)
        if (seen := state.progress.inputs.get(read.name)) and seen.snapshot == read.head_id:
            return Due()
        return Due(Step(table.name, "count", "rows to count", {read.name: read.head_id}, size=read.size))

    def run(self, view, table, step):
        context, read = view.context, view.built(table.upstream[0])
        rows = context.spark.at(read.iceberg, read.head_id).agg(F.count("*").alias("n"))
        if step.action == CREATE:
            yield create(context, table, rows.schema)
            return
        with Batch(context, table, state := view.built(table)) as batch:
            Appending(batch, step.size).write(Output(rows))
            inputs = {read.name: Position(read.uuid, read.head_id)}
            commit = batch.publish(replace(state.progress.next("advance"), inputs=inputs))
        yield commit

    def verify(self, view, table, ranges):
        return Verdict(table.name, "right", view.built(table).rows)
