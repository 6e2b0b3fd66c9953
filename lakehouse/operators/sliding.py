"""Merges, for each point, the partial results of its key in a window before it, without pairing rows.

Time is cut into blocks as long as the window. A window is then the end of one block and the start of the next, and
each of those is a running total. Nothing is subtracted, so this suits any merge, and a hot key costs only its rows.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DecimalType

from lakehouse.plans.merges import SUM, AnyMerge, Distinct, Greatest, Merge
from lakehouse.spark.columns import union
from lakehouse.spark.sql import run_sql

TIME = "_time"
"""In microseconds."""

_IS_POINT, _IS_CHANGE, _GAP = "_is_point", "_is_change", "_gap"
# Spark gives up on a query that nests much deeper.
_SELECTS_A_QUERY = 18
_BEFORE = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"


def in_window(state: str, index: int) -> str:
    return f"{state}_in{index}"


def slide(
    points: DataFrame,
    states: DataFrame,
    keys: Sequence[str],
    merges: Mapping[str, AnyMerge],
    lengths: Sequence[int],
    arrange: Callable[[DataFrame, Sequence[str]], DataFrame],
) -> DataFrame:
    """Adds to each point a column `in_window` for each state and length, over [`TIME` - length, `TIME`).

    Both frames have the `keys` and `TIME`. For a list of distinct values it gives only their number. `arrange` brings
    the rows of each key into one task.
    """
    keyed, windows = ", ".join(keys), range(len(lengths))
    plain = [name for name, merge in merges.items() if isinstance(merge, Merge)]
    distinct = [name for name, merge in merges.items() if isinstance(merge, Distinct)]
    greatest = [name for name, merge in merges.items() if isinstance(merge, Greatest)]
    halved = {name: merge for name, merge in merges.items() if not isinstance(merge, Distinct)}
    parts = [points.withColumn(_IS_POINT, F.lit(True)), *([states.select(*keys, TIME, *plain)] if plain else [])]
    parts += [states.select(*keys, TIME, F.explode(name).alias(name)) for name in greatest]
    parts += [_changes_in_number(states, keys, name, lengths) for name in distinct]
    rows = arrange(union(parts), keys)
    passes = _Passes([*points.columns, _IS_POINT, *plain, *greatest])

    if numbers := [in_window(name, index) for name in distinct for index in windows]:
        so_far = f"OVER (PARTITION BY {keyed} ORDER BY {TIME}, {_IS_POINT} IS NULL {_BEFORE})"
        passes.add({_IS_CHANGE: _IS_CHANGE} | {name: f"sum({name}) {so_far}" for name in numbers})
        passes.add({}, where=f"{_IS_CHANGE} IS NULL")
    longest_first = sorted(windows if halved else (), key=lambda index: -lengths[index])
    for turn, index in enumerate(longest_first):
        length = lengths[index]
        if turn:
            passes.add({}, where=f"{_IS_POINT} OR {_GAP} <= {length}")
        # The direction changes once for each window, so that half of the sorts find their rows in order.
        for half in ("start", "end") if turn % 2 else ("end", "start"):
            time = TIME if half == "end" else f"if({_IS_POINT}, {TIME} - {length}, {TIME})"
            block = f"{keyed}, {time} - pmod({time}, {length})"
            # A row at a window's start is in it, and one at its end is not.
            order = f"2 * {time} + int({_IS_POINT} IS NULL) {'ASC' if half == 'end' else 'DESC'}"
            found = ", ".join(f"{_running(passes, n, merge, block, order)} AS {n}" for n, merge in halved.items())
            added = {f"_{half}{index}": f"if({_IS_POINT}, struct({found}), NULL)"}  # One column keeps most rows narrow.
            is_first_of_several = (turn, half) == (0, "end") and len(lengths) > 1
            passes.add(added | ({_GAP: _gap(block, order, length)} if is_first_of_several else {}))
    whole = [in_window(name, index) for name in distinct for index in windows]
    for (name, merge), index in product(halved.items(), windows):
        halves = (_addable(f"_{half}{index}.{name}", merge, states.schema[name].dataType) for half in ("start", "end"))
        whole.append(f"{merge.two(*halves)} AS {in_window(name, index)}")
    return passes.run(rows).where(_IS_POINT).selectExpr(*points.columns, *whole)


class _Passes:
    """A chain of SELECTs. As frames, a long one would nest too deeply for Spark Connect."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns, self._selects = {name: name for name in columns}, list[tuple[str, str]]()

    def add(self, columns: Mapping[str, str], where: str = "true") -> None:
        """Adds or replaces `columns`."""
        listed = ", ".join(f"{sql} AS {name}" for name, sql in {**self._columns, **columns}.items())
        self._selects.append((listed, where))
        self._columns |= {name: name for name in columns}

    def run(self, rows: DataFrame) -> DataFrame:
        for start in range(0, len(self._selects), _SELECTS_A_QUERY):
            sql = "passed"
            for listed, where in self._selects[start : start + _SELECTS_A_QUERY]:
                sql = f"(SELECT {listed} FROM {sql} WHERE {where})"
            rows = run_sql(rows.sparkSession, sql, {"passed": rows})
        return rows


def _gap(block: str, order: str, length: int) -> str:
    """The least time from a row to a later point. A window that is shorter than that has no use for the row."""
    following = f"lead(if({_IS_POINT}, {TIME}, NULL)) IGNORE NULLS OVER (PARTITION BY {block} ORDER BY {order})"
    return f"coalesce({following} - {TIME}, {length} - pmod({TIME}, {length}))"


def _addable(state: str, merge: AnyMerge, type_: DataType) -> str:
    """Spark would round the sum of two numbers of 38 digits."""
    if merge == SUM and isinstance(type_, DecimalType):
        return f"CAST({state} AS decimal(37,{min(37, type_.scale)}))"
    return state


def _running(passes: _Passes, name: str, merge: Merge | Greatest, block: str, order: str) -> str:
    """The SQL that merges the states of the earlier rows of a block.

    The greatest values are among those of the last few rows, and the few older ones that were not beaten. A value is
    beaten if enough earlier ones are as great, or enough of those just after it are greater.
    """
    so_far = f"OVER (PARTITION BY {block} ORDER BY {order} {_BEFORE})"
    if isinstance(merge, Merge):
        return merge.many(name, so_far)
    number, recent, older, few = f"{name}_number", f"{name}_recent", f"{name}_older", 2 * merge.count + 8
    values = f"PARTITION BY {block}, {name} IS NULL ORDER BY"
    listed = merge.of(f"collect_list({name}) OVER ({values} {order} ROWS {few - 1} PRECEDING)")
    passes.add({number: f"if({name} IS NULL, NULL, row_number() OVER ({values} {order}))", recent: listed})
    bar, leaving = f"get({recent}, {merge.count - 1})", f"lag({name}, {few}) OVER ({values} {number})"
    earlier_bar = f"max({bar}) OVER ({values} {number} ROWS BETWEEN UNBOUNDED PRECEDING AND {few + 1} PRECEDING)"
    passes.add({older: f"if({leaving} <= {earlier_bar} OR {leaving} < {bar}, NULL, {leaving})"})
    return merge.two(f"coalesce(max_by({recent}, {number}) {so_far}, array())", f"collect_list({older}) {so_far}")


def _changes_in_number(states: DataFrame, keys: Sequence[str], name: str, lengths: Sequence[int]) -> DataFrame:
    """A value counts from its time until it leaves the window, or until it comes again and counts anew."""
    values = states.select(*keys, TIME, F.explode(name).alias("_value"))
    again = F.lead(TIME).over(Window.partitionBy(*keys, "_value").orderBy(TIME))

    def change(time: Column, amounts: Sequence[int]) -> Column:
        return F.struct(time.alias(TIME), *(F.lit(n).alias(in_window(name, i)) for i, n in enumerate(amounts)))

    ends = (
        change(F.least(F.col(TIME) + length, "_again"), [-(other == index) for other in range(len(lengths))])
        for index, length in enumerate(lengths)
    )
    changes = F.array(change(F.col(TIME), [1] * len(lengths)), *ends)
    return values.withColumn("_again", again).select(*keys, F.inline(changes), F.lit(True).alias(_IS_CHANGE))
