"""Window functions over all rows are computed, before and after a change, from the first changed row on."""

from collections.abc import Iterator

from pyspark.sql import DataFrame

from lakehouse.operators.changes import Changes, between, by_position
from lakehouse.operators.join_changes import JoinChanges
from lakehouse.operators.join_rows import Join
from lakehouse.operators.rows import Rows
from lakehouse.plans.running import Running
from lakehouse.plans.select import Select
from lakehouse.spark.comparing.difference import copies, netted
from lakehouse.spark.literals import Spelled, spelled
from lakehouse.sql.parsing import Edit


def changes_in_last_rows(select: Select, running: Running, changes: Changes) -> DataFrame:
    join, extreme = Join(select, changes.rows), "max" if running.is_descending else "min"
    touched = JoinChanges(select, changes).touched([running.order]).toDF("value")
    first, nulls = spelled(touched.selectExpr(f"{extreme}(value)", "count_if(value IS NULL)"))
    if first.text is None or (running.has_nulls_first and nulls.text != "0"):
        return changes.anew(select)
    if running.neighbours:
        before = f"SELECT {running.order.sql} AS value {select.core.sql(f'NOT ({running.from_on(first.sql)})')}"
        nearest = f"{before} ORDER BY 1 {'ASC' if running.is_descending else 'DESC'} LIMIT {running.neighbours}"
        first, count = spelled(join.where(nearest, [], True).selectExpr(f"{extreme}(value)", "count(*)"))
        if count.text != str(running.neighbours):
            return changes.anew(select)
    test = running.from_on(first.sql)
    changes.require_few(select, lambda: join.where(f"SELECT 1 {select.core.sql(test)}", [], True).count())

    def last_rows(is_new: bool) -> DataFrame:
        return join.where(select.sql(test=test, edits=list(_edits(running, changes.rows, is_new))), [], is_new)

    # The first of these rows lack their neighbours, but are wrong alike both times.
    signed = between(last_rows)
    return copies(netted(by_position(signed))).toDF(*signed.columns)


def _edits(running: Running, rows: Rows, is_new: bool) -> Iterator[Edit]:
    """Adds to each accumulation the total of the earlier rows, which is that of all rows less that of the last ones."""
    totals = spelled(rows.of(running.totals, is_new)) if running.totals else []
    counts = totals[len(running.accumulations) :]
    for each, total, count in zip(running.accumulations, totals, counts, strict=False):
        yield each.span, _completed(each.call, each.total, "int" if each.is_rank else total.type, total, count)


def _completed(call: str, aggregate: str, type_: str, total: Spelled, count: Spelled) -> str:
    earlier = f"CAST({total.sql} - coalesce({aggregate} OVER (), 0) AS {type_})"
    has_earlier = f"{count.sql} > count({aggregate.partition('(')[2]} OVER ()"
    return f"if({has_earlier}, CAST({earlier} + coalesce({call}, 0) AS {type_}), {call})"
