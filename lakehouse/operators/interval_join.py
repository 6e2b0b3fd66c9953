"""An interval join adds the pairs that are new or newly decided. Its full rows are those with every left row new.

Both sides are packed as `l` or `r` (the row), `lt` or `rt` (its time in microseconds), whether it is new, and the keys.
"""

from collections.abc import Sequence
from functools import partial

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lakehouse.column_names import SEQUENCE
from lakehouse.declaring.code.user_code import require_key
from lakehouse.declaring.table import Output
from lakehouse.operators.appends import Appends, on_append
from lakehouse.operators.point_in_time import unpacked
from lakehouse.operators.rows import Rows, Wanted, rows_of
from lakehouse.planning.ranges import ALL_TIME, NOTHING, Ranges
from lakehouse.planning.times import EARLIEST, micros, shift, to_micros
from lakehouse.plans.interval_join import IntervalJoin
from lakehouse.plans.pairs import LEFT, RIGHT, users_columns
from lakehouse.spark.columns import col, steady, union
from lakehouse.spark.keys.sets import is_worth_probing
from lakehouse.spark.keys.values import keys_of
from lakehouse.spark.types import sortable


@rows_of.register
def _rows(join: IntervalJoin, rows: Rows, is_new: bool, wanted: Wanted) -> DataFrame:
    left, right = rows.of(join.scans[LEFT], is_new), rows.of(join.scans[RIGHT], is_new)
    sides, now = (_lefts(join, left, True), _rights(join, right, False)), to_micros(join.watermark(rows.watermarks))
    return unpacked(join, _joined(join, *sides, to_micros(EARLIEST), now)[0], left.columns, right.columns)


@on_append.register
def _appended(join: IntervalJoin, appends: Appends) -> Output:
    old_lefts, old_right = _worth_joining(join, appends)
    lefts, rights = [_lefts(join, part, False) for part in old_lefts], [_rights(join, old_right, False)]
    if LEFT in appends.added:
        lefts.append(_lefts(join, appends.added[LEFT], True))
    if RIGHT in appends.added:
        rights.append(_rights(join, appends.added[RIGHT], True))
    was, now = (to_micros(join.watermark(each)) for each in (appends.watermarks_before, appends.rows.watermarks))
    rows, wrong = _joined(join, union(lefts), union(rights), was, now)
    outdated = wrong.select(F.timestamp_micros("lt")) if RIGHT in appends.late else None
    return Output(unpacked(join, rows, old_lefts[0].columns, old_right.columns), outdated=outdated)


def _worth_joining(join: IntervalJoin, appends: Appends) -> tuple[list[DataFrame], DataFrame]:
    """Leaves out the old rows of keys to which nothing happens, so that a large window is not sorted.

    An old left row's result changes only if its window closes, or a right row of its key is new or now decided.
    """
    old, added, after = appends.rows.old, appends.added, join.reach.after
    passed = Ranges.between(join.watermark(appends.watermarks_before), join.watermark(appends.rows.watermarks))
    closing = passed.map(lambda r: (shift(r.start, -after), shift(r.end, -after))) if join.waits else NOTHING
    news = appends.count_added + old[LEFT].count(closing) + old[RIGHT].count(passed)
    if not is_worth_probing(news, old[LEFT].count() + old[RIGHT].count()):
        return [old[LEFT].all], old[RIGHT].all

    def keys_in(frames: Sequence[DataFrame], key: Sequence[str]) -> DataFrame:
        return union(rows.select(*map(col, key)).toDF(*join.keys) for rows in frames)

    def picked(side: str, times: Ranges, key: Sequence[str], keys: DataFrame) -> DataFrame:
        if (wanted := keys_of(keys.where(join.has_key).toDF(*key))) is None:
            return old[side].all.limit(0)
        found = wanted.look_up(partial(old[side].look_up, times=times))
        return wanted.select(old[side].at(times)) if found is None else found

    closed, decided = old[LEFT].at(closing), old[RIGHT].at(passed if join.match == "first" else NOTHING)
    right_keys = keys_in([decided, added[RIGHT]] if RIGHT in added else [decided], join.right_key)
    keys = keys_in([closed, added[LEFT]] if LEFT in added else [closed], join.left_key)
    # A pair is written whatever its left row has matched before. Only a late one can make a written row wrong.
    if join.match != "all" or RIGHT in appends.late:
        keys = union([right_keys, keys])
    still_open = picked(LEFT, ALL_TIME - closing, join.left_key, right_keys)
    return [closed, still_open], picked(RIGHT, ALL_TIME, join.right_key, keys)


def _joined(join: IntervalJoin, lefts: DataFrame, rights: DataFrame, was: int, now: int) -> tuple[DataFrame, DataFrame]:
    """Returns the rows to add as the right watermark moves from `was` to `now`, and the written rows made wrong."""
    return (_all if join.match == "all" else _one)(join, lefts, rights, was, now)


def _all(join: IntervalJoin, lefts: DataFrame, rights: DataFrame, was: int, now: int) -> tuple[DataFrame, DataFrame]:
    rights, (opens, closes) = rights.withColumnsRenamed({key: f"r{key}" for key in join.keys}), _window(join)
    on = [F.col(key) == F.col(f"r{key}") for key in join.keys] + [F.col("rt").between(opens, closes)]
    written_alone = ~F.col("l_new") & (closes < _steady(was)) & F.lit(join.how == "left")
    is_new_pair = F.col("l_new") | F.col("r_new")
    is_newly_alone = (closes < _steady(now)) & ~written_alone
    rows = lefts.join(rights, on, join.how)
    rows = rows.where(F.when(F.col("rt").isNotNull(), is_new_pair).otherwise(is_newly_alone))
    wrong = lefts.where(written_alone).join(rights.where("r_new"), on, "left_semi")
    return rows, wrong.join(rights.where("NOT r_new"), on, "left_anti")


def _one(join: IntervalJoin, lefts: DataFrame, rights: DataFrame, was: int, now: int) -> tuple[DataFrame, DataFrame]:
    """Finds each left row's first or last match by sorting both sides together, so a hot key makes no pairs."""
    first, (opens, closes) = join.match == "first", _window(join)
    time, tie = F.coalesce(F.col("rt"), opens if first else closes), F.col("tie")
    # Right rows come before a left row at the same time, and of two equal ones the older comes last.
    order = [time.desc() if first else time, F.col("lt").isNotNull(), tie.desc() if first else tie, F.desc("r_new")]
    so_far = Window.partitionBy(*join.keys).orderBy(*order).rowsBetween(Window.unboundedPreceding, 0)
    candidate = F.when(F.col("rt").isNotNull(), F.struct("r", "rt", "r_new"))
    nearest = F.last(candidate, ignorenulls=True).over(so_far)
    nearest_old = F.last(F.when(~F.col("r_new"), F.col("rt")), ignorenulls=True).over(so_far)
    rows = union([lefts, rights]).select("l", "lt", "l_new", nearest.alias("best"), nearest_old.alias("old"))

    best = F.when(F.col("best.rt").between(opens, closes), F.col("best"))
    old = F.when(F.col("old").between(opens, closes), F.col("old"))

    def is_written(match_time: Column, watermark: int) -> Column:
        decided_at = F.coalesce(match_time, closes) if first else closes
        return (decided_at < _steady(watermark)) & (match_time.isNotNull() | F.lit(join.how == "left"))

    rows = rows.where(F.col("lt").isNotNull())
    was_written = ~F.col("l_new") & is_written(old, was)
    added = rows.where(is_written(best["rt"], now) & ~was_written).withColumn("r", best["r"])
    return added, rows.where(was_written & best["r_new"])


def _steady(watermark: int) -> Column:
    return F.expr(steady(f"{watermark}L", "lt"))


def _window(join: IntervalJoin) -> tuple[Column, Column]:
    return F.col("lt") - micros(join.reach.before), F.col("lt") + micros(join.reach.after)


def _lefts(join: IntervalJoin, rows: DataFrame, is_new: bool) -> DataFrame:
    return rows.select(*_packed(join, LEFT, rows, join.left_key, is_new))


def _rights(join: IntervalJoin, rows: DataFrame, is_new: bool) -> DataFrame:
    by_arrival = [SEQUENCE] if join.match == "last" and SEQUENCE in rows.columns else []
    ranking = [*by_arrival, *users_columns(rows.columns)]
    tie = F.struct(*(sortable(rows.schema[name]).alias(f"c{index}") for index, name in enumerate(ranking)))
    return rows.select(*_packed(join, RIGHT, rows, join.right_key, is_new), tie.alias("tie")).where(join.has_key)


def _packed(join: IntervalJoin, side: str, rows: DataFrame, key: Sequence[str], is_new: bool) -> list[Column]:
    scan, letter = join.scans[side], side[0]
    require_key(rows.schema, key, "key", scan.table.name)
    return [
        *(col(name).alias(alias) for name, alias in zip(key, join.keys, strict=True)),
        F.struct(*map(col, users_columns(rows.columns))).alias(letter),
        F.unix_micros(col(scan.time)).alias(f"{letter}t"),
        F.lit(is_new).alias(f"{letter}_new"),
    ]
