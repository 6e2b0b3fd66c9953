"""The two tables of an index, and how a batch finds the rows of its keys in them.

One holds a copy of the rows, in time order and in small row groups. Neighbouring rows share a block number. The other
is a hash table with a row for each bucket, whose entries are packed into bytes. An entry has the rest of a key's hash,
and a block. A batch searches the buckets of its keys, and then reads only the row groups of the blocks that it found.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lakehouse.planning.ranges import Grain
from lakehouse.planning.times import TICK, to_micros
from lakehouse.spark.columns import NO_DICTIONARY, PERIOD, col
from lakehouse.spark.hashing import hash_of
from lakehouse.spark.keys import MAX_PRUNING

BLOCK, BUCKET, ENTRIES = "_block", "_bucket", "_entries"
BUCKETS = 2**16

# Block numbers wrap around, and hashes may collide. Either only makes a batch read a few more rows.
_HASH_BYTES = _BLOCK_BYTES = 3
_ROWS_A_BLOCK, _ROWS_A_GROUP = 256, 4096
_MAX_BLOCKS, _SHORTEST_SET = 20_000, 11
_LISTS = 32  # Java does not compile a loop that tests many more.

ENTRY_PROPERTIES = {
    "write.parquet.compression-codec": "uncompressed",  # Hashes do not shrink, and each batch reads them all.
    "write.parquet.row-group-size-bytes": str(16 * 2**20),
    **{NO_DICTIONARY + name: "false" for name in (BUCKET, ENTRIES)},
}


def copy_properties(columns: Sequence[str], bytes_a_row: float) -> dict[str, str]:
    """A batch parses the footer of every file, which has an entry for each column of each row group."""
    return {
        "write.parquet.row-group-size-bytes": str(2 ** round(_ROWS_A_GROUP * (bytes_a_row + 16)).bit_length()),
        # By default a task takes at most 32 row groups, and each task parses the whole footer again.
        "read.split.open-file-cost": "1",
        # Iceberg would read the dictionary of each row group that it considers.
        **{NO_DICTIONARY + name: "false" for name in (PERIOD, BLOCK)},
        **{f"write.parquet.stats-enabled.column.{name}": "false" for name in columns if name not in (PERIOD, BLOCK)},
    }


def block_of(time: str, rows: int, span: timedelta) -> Column:
    """Numbers the blocks of about so many `rows`, which lie within `span`."""
    micros = max(1, span // TICK * _ROWS_A_BLOCK // max(rows, _ROWS_A_BLOCK))
    return F.pmod(F.floor(F.unix_micros(col(time)) / F.lit(micros)), F.lit(256**_BLOCK_BYTES))


def copy_of(rows: DataFrame, columns: Sequence[str], time: str, block: Column) -> DataFrame:
    """The columns are stored by number, so that none can clash with the index's own."""
    others = (col(name).alias(f"c{place}") for place, name in enumerate(columns) if name != time)
    return rows.select(col(time).alias(PERIOD), block.alias(BLOCK), *others)


def restored(copy: DataFrame, columns: Sequence[str], time: str) -> DataFrame:
    return copy.select(*(F.col(PERIOD if name == time else f"c{n}").alias(name) for n, name in enumerate(columns)))


def entries_of(
    rows: DataFrame, key: Sequence[str], time: str, block: Column, grain: Grain, markers: Sequence[datetime]
) -> DataFrame:
    """A bucket has only the start of its partition as its time. A marker has a time and nothing else."""
    bucket, rest = _hash(rows, key)
    entry = F.concat(rest, _hex(block, _BLOCK_BYTES)).alias(ENTRIES)
    entries = rows.select(F.date_trunc(str(grain), col(time)).alias(PERIOD), bucket.alias(BUCKET), entry)
    # Shuffling first spares Spark a second sort, for partial results that would hardly be fewer.
    # The bucket leads, since Spark's sort is quick only if the first column decides.
    buckets = entries.repartition(BUCKET).groupBy(BUCKET, PERIOD)
    entries = buckets.agg(F.unhex(F.array_join(F.collect_set(ENTRIES), "")).alias(ENTRIES))
    if not markers:
        return entries
    times = rows.sparkSession.range(0, 1, 1, 1).select(F.explode(F.lit([*map(to_micros, markers)])).alias(PERIOD))
    return entries.unionByName(times.select(F.timestamp_micros(PERIOD).alias(PERIOD)), allowMissingColumns=True)


def merged(entries: DataFrame) -> DataFrame:
    """Each addition to an index has rows of its own. Of one partition, this leaves one a bucket, and one marker."""
    return entries.groupBy(BUCKET).agg(F.max(PERIOD).alias(PERIOD), F.listagg(ENTRIES).alias(ENTRIES))


def blocks_with(entries: DataFrame, keys: DataFrame) -> list[int]:
    """The blocks that may have a row of one of the `keys`, in order."""
    (bucket, rest), size = _hash(keys, keys.columns), _HASH_BYTES + _BLOCK_BYTES
    wanted = keys.select(bucket.alias(BUCKET), F.unhex(rest).alias("_rest")).coalesce(1).distinct()
    likely = entries.join(wanted.hint("broadcast"), BUCKET).where(f"contains({ENTRIES}, _rest)")
    places = likely.withColumn("_at", F.expr(f"explode(sequence(1, length({ENTRIES}), {size}))"))
    found = places.where(f"substring({ENTRIES}, _at, {_HASH_BYTES}) = _rest")
    blocks = found.selectExpr(f"collect_set(hex(substring({ENTRIES}, _at + {_HASH_BYTES}, {_BLOCK_BYTES})))")
    return sorted(int(block, 16) for block in blocks.collect()[0][0])


def in_blocks(blocks: Sequence[int]) -> Column:
    """Iceberg skips row groups only by short lists, so those follow the whole one, which spares Spark most of them.

    Their number is fixed, and each has blocks of every time. So batches share one compiled loop, all of it in use.
    """
    if len(blocks) > _MAX_BLOCKS:
        return F.lit(True)
    test = _among(blocks)
    if MAX_PRUNING < len(blocks) <= _LISTS * MAX_PRUNING:
        test += f" AND ({' OR '.join(_among(blocks[first::_LISTS]) for first in range(_LISTS))})"
    return F.expr(test if blocks else "false")


def _among(blocks: Sequence[int]) -> str:
    """Spark compiles a shorter list into its code, so that is padded with numbers that no block has."""
    return f"{BLOCK} IN ({', '.join(map(str, [*blocks, *range(len(blocks) - _SHORTEST_SET, 0)]))})"


def _hash(rows: DataFrame, key: Sequence[str]) -> tuple[Column, Column]:
    """A key's bucket, and the rest of its hash in hexadecimal."""
    hashed = hash_of(rows, key)
    return F.pmod(F.shiftright(hashed, 32), BUCKETS).cast("int"), _hex(hashed, _HASH_BYTES)


def _hex(number: Column, size: int) -> Column:
    """The lowest `size` bytes of a number."""
    return F.lpad(F.hex(F.pmod(number, 256**size)), 2 * size, "0")
