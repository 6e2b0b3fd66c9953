"""Merges, for each point, the partial results of its key in a window before it, without pairing rows.

Time is cut into blocks as long as the window. A window is then the end of one block and the start of the next, and
each of those is a running total. Nothing is subtracted, so this suits any merge, and a hot key costs only its rows.
"""

from collections.abc import Callable, Mapping, Sequence

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DecimalType

from lakehouse.spark.columns import union
from lakehouse.spark.merges import AnyMerge, Distinct, Greatest, Merge

TIME = "_time"
"""In microseconds."""

_IS_POINT, _IS_CHANGE = "_is_point", "_is_change"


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
    types = {name: states.schema[name].dataType for name in merges}
    plain = {name: merge for name, merge in merges.items() if isinstance(merge, Merge)}
    greatest = {name: merge for name, merge in merges.items() if isinstance(merge, Greatest)}
    distinct = [name for name, merge in merges.items() if isinstance(merge, Distinct)]
    parts = [points.withColumn(_IS_POINT, F.lit(True)), *([states.select(*keys, TIME, *plain)] if plain else [])]
    parts += [states.select(*keys, TIME, F.explode(name).alias(name)) for name in greatest]
    parts += [_changes_in_number(states, keys, name, lengths) for name in distinct]
    rows, is_point = arrange(union(parts), keys), F.col(_IS_POINT).isNotNull()

    def so_far(block: Sequence[Column], *order: Column) -> WindowSpec:
        return Window.partitionBy(*keys, *block).orderBy(*order).rowsBetween(Window.unboundedPreceding, -1)

    if numbers := [in_window(name, index) for name in distinct for index in range(len(lengths))]:
        rows = rows.withColumns({name: F.sum(name).over(so_far([], F.col(TIME), ~is_point)) for name in numbers})
        rows = rows.where(F.col(_IS_CHANGE).isNull())
    # All the passes forward come first, since they leave the rows in the order that the next one needs.
    for is_forward in (True, False) if plain or greatest else ():
        for index, length in enumerate(lengths):
            time = F.col(TIME) if is_forward else F.when(is_point, F.col(TIME) - length).otherwise(F.col(TIME))
            block = time - F.pmod(time, F.lit(length))
            # A row at a window's start is in it, and one at its end is not.
            rows = rows.withColumns({"_block": block, "_order": 2 * time + (~is_point).cast("bigint")})
            window = so_far([F.col("_block")], F.col("_order") if is_forward else F.col("_order").desc())
            found = {name: merge.over(F.col(name), window) for name, merge in plain.items()}
            for name, top in greatest.items():
                rows, found[name] = _running_greatest(rows, name, top.count, window)
            rows = rows.withColumns({f"{name}_found": state for name, state in found.items()})
            kept = {in_window(name, index): _kept(merges[name], name, index, types[name], is_forward) for name in found}
            rows = rows.withColumns({name: F.when(is_point, state) for name, state in kept.items()})
    wanted = (in_window(name, index) for name in merges for index in range(len(lengths)))
    return rows.where(is_point).select(*points.columns, *wanted)


def _kept(merge: AnyMerge, name: str, index: int, type_: DataType, is_first: bool) -> Column:
    found, earlier = F.col(f"{name}_found"), F.col(in_window(name, index))
    if is_first:
        return found
    if isinstance(merge, Greatest):
        return merge.of(F.concat(earlier, found))
    assert isinstance(merge, Merge)
    if merge.adds and isinstance(type_, DecimalType):  # Spark would round the sum of two numbers of 38 digits.
        earlier, found = (total.cast(DecimalType(37, min(37, type_.scale))) for total in (earlier, found))
    return merge.two(earlier, found)


def _running_greatest(rows: DataFrame, name: str, count: int, window: WindowSpec) -> tuple[DataFrame, Column]:
    """Each place in the list is the running greatest of the values that the places above it have let through."""
    value = F.col(name)
    for place in range(count):
        held = F.col(f"{name}_place{place}")
        rows = rows.withColumns({f"{name}_place{place}": F.max(value).over(window), f"{name}_rest{place}": value})
        value = F.col(f"{name}_rest{place}")
        value = F.when(value.isNotNull() & held.isNotNull(), F.least(value, held))
    return rows, F.array_compact(F.array(*(f"{name}_place{place}" for place in range(count))))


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
