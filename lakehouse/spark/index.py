"""The two tables of an index, and how a batch finds the rows of its keys in them.

One holds a copy of the rows, in time order and in small row groups. Neighbouring rows share a block number. The other
holds one number for each row: its key's hash, with its block in the lowest bits. A batch scans those numbers, and then
reads only the row groups of the blocks that it found.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.planning.ranges import Grain
from lakehouse.planning.times import TICK, to_micros
from lakehouse.spark.columns import PERIOD, col
from lakehouse.spark.keys import MAX_PRUNING, probe

BLOCK, ENTRY = "_block", "_entry"

# Block numbers wrap around, and hashes may collide. Either only makes a batch read a few more rows.
_BLOCK_BITS = 22
_ROWS_A_BLOCK = 1024
_ROWS_A_GROUP = 4 * _ROWS_A_BLOCK
_MAX_BLOCKS = 20_000
_EXACT = (T.IntegralType, T.StringType, T.BinaryType, T.BooleanType, T.DecimalType, T.DateType, T.TimestampType)

_NO_DICTIONARY = "write.parquet.dict-encoding-enabled.column."
ENTRY_PROPERTIES = {_NO_DICTIONARY + ENTRY: "false"}


def copy_properties(columns: Sequence[str], bytes_a_row: float) -> dict[str, str]:
    """A batch parses the footer of every file, which has an entry for each column of each row group."""
    return {
        "write.parquet.row-group-size-bytes": str(2 ** round(_ROWS_A_GROUP * (bytes_a_row + 16)).bit_length()),
        # By default a task takes at most 32 row groups, and each task parses the whole footer again.
        "read.split.open-file-cost": "1",
        _NO_DICTIONARY + PERIOD: "false",
        **{f"write.parquet.stats-enabled.column.{name}": "false" for name in columns if name not in (PERIOD, BLOCK)},
    }


def hash_alike(types: Collection[T.DataType]) -> bool:
    """Whether values of these types that Spark finds equal are sure to get the same hash."""
    are_integers = all(isinstance(type_, T.IntegralType) for type_ in types)
    return are_integers or (len(set(types)) == 1 and all(isinstance(type_, _EXACT) for type_ in types))


def block_of(time: str, rows: int, span: timedelta) -> Column:
    """Numbers the blocks of about so many `rows`, which lie within `span`."""
    micros = max(1, span // TICK * _ROWS_A_BLOCK // max(rows, _ROWS_A_BLOCK))
    return F.pmod(F.floor(F.unix_micros(col(time)) / F.lit(micros)), F.lit(2**_BLOCK_BITS))


def copy_of(rows: DataFrame, columns: Sequence[str], time: str, block: Column) -> DataFrame:
    """The columns are stored by number, so that none can clash with the index's own."""
    others = (col(name).alias(f"c{place}") for place, name in enumerate(columns) if name != time)
    return rows.select(col(time).alias(PERIOD), block.alias(BLOCK), *others)


def restored(copy: DataFrame, columns: Sequence[str], time: str) -> DataFrame:
    return copy.select(*(F.col(PERIOD if name == time else f"c{n}").alias(name) for n, name in enumerate(columns)))


def entries_of(
    rows: DataFrame, key: Sequence[str], time: str, block: Column, grain: Grain, markers: Sequence[datetime]
) -> DataFrame:
    """An entry has only the start of its partition as its time. A marker has a time and no entry."""
    entry = F.shiftleft(_hash(rows, key), _BLOCK_BITS) + block
    entries = rows.select(F.date_trunc(str(grain), col(time)).alias(PERIOD), entry.alias(ENTRY))
    if not markers:
        return entries
    times = rows.sparkSession.range(0, 1, 1, 1).select(F.explode(F.lit([*map(to_micros, markers)])).alias(PERIOD))
    return entries.unionByName(times.select(F.timestamp_micros(PERIOD).alias(PERIOD)), allowMissingColumns=True)


def blocks_with(entries: DataFrame, keys: DataFrame) -> list[int]:
    """The blocks that may have a row of one of the `keys`, in order."""
    parts = entries.selectExpr(f"shiftright({ENTRY}, {_BLOCK_BITS}) AS _hash", f"{ENTRY} & {2**_BLOCK_BITS - 1} AS _in")
    found = probe(parts, ["_hash"], keys.select(_hash(keys, keys.columns)))
    return sorted(found.agg(F.collect_set("_in")).collect()[0][0])


def in_blocks(blocks: Sequence[int]) -> Column:
    """Iceberg skips row groups only by short lists. The bounds before each spare it and Spark most of them."""
    if len(blocks) > _MAX_BLOCKS:
        return F.lit(True)
    lists = (blocks[start : start + MAX_PRUNING] for start in range(0, len(blocks), MAX_PRUNING))
    tests = (f"{BLOCK} BETWEEN {part[0]} AND {part[-1]} AND {BLOCK} IN ({', '.join(map(str, part))})" for part in lists)
    return F.expr(" OR ".join(tests) or "false")


def _hash(rows: DataFrame, key: Sequence[str]) -> Column:
    fields = rows.select(*map(col, key)).schema
    values = (col(f.name).cast("bigint") if isinstance(f.dataType, T.IntegralType) else col(f.name) for f in fields)
    return F.shiftright(F.xxhash64(*values), _BLOCK_BITS)
