"""Hashes of keys, and a sieve that picks rows by more keys than could be broadcast."""

from collections.abc import Collection, Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.spark.columns import col

# With ten million keys, about one in fifteen of the other rows passes too.
_WORDS, _BITS_A_KEY = 2**20, 3
_EXACT = (T.IntegralType, T.StringType, T.BinaryType, T.BooleanType, T.DecimalType, T.DateType, T.TimestampType)


def hash_alike(types: Collection[T.DataType]) -> bool:
    """Whether values of these types that Spark finds equal are sure to get the same hash."""
    are_integers = all(isinstance(type_, T.IntegralType) for type_ in types)
    return are_integers or (len(set(types)) == 1 and all(isinstance(type_, _EXACT) for type_ in types))


def _hash_of(rows: DataFrame, key: Sequence[str]) -> Column:
    fields = rows.select(*map(col, key)).schema
    return F.xxhash64(
        *(col(f.name).cast("bigint") if isinstance(f.dataType, T.IntegralType) else col(f.name) for f in fields)
    )


def sieve(rows: DataFrame, key: Sequence[str], keys: DataFrame) -> DataFrame:
    """Keeps the `rows` whose `key` is in `keys`, and all those of a few other keys. The two must `hash_alike`.

    The keys become a Bloom filter with a row for each 64 bits, so its size has a limit however many they are.
    """
    word, bits = _place(_hash_of(keys, keys.columns))
    words = keys.groupBy(word.alias("_word")).agg(F.bit_or(bits).alias("_bits"))
    word, bits = _place(_hash_of(rows, key))
    return rows.join(words.hint("broadcast"), (word == words._word) & (words._bits.bitwiseAND(bits) == bits), "semi")


def _place(hashed: Column) -> tuple[Column, Column]:
    """A key's word, and its bits there."""
    distances = (F.shiftright(hashed, 32 + 6 * n).bitwiseAND(63).cast("int") for n in range(_BITS_A_KEY))
    bits = (F.call_function("shiftleft", F.lit(1).cast("bigint"), distance) for distance in distances)
    return F.pmod(hashed, _WORDS), reduce(lambda one, other: one.bitwiseOR(other), bits)
