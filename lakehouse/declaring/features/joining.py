"""What the joins share: their keys, and the names of their columns."""

from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField

from lakehouse.declaring.options import names
from lakehouse.errors import LakehouseError
from lakehouse.spark.columns import BOOKKEEPING
from lakehouse.spark.types import fit_together

JoinKey = str | Sequence[str] | Mapping[str, str]


def join_keys(key: JoinKey) -> tuple[Sequence[str], Sequence[str]]:
    """The key's columns on the left and on the right."""
    left = names(list(key) if isinstance(key, Mapping) else key, "key", required=True)
    return left, names(list(key.values()), "key") if isinstance(key, Mapping) else left


def unbooked(rows: DataFrame) -> list[str]:
    """The columns other than those that a source adds."""
    return [name for name in rows.columns if name not in BOOKKEEPING]


def joined_columns(
    rows: DataFrame, left: Sequence[str], right: Sequence[str], left_key: Sequence[str], right_key: Sequence[str]
) -> DataFrame:
    """Unpacks the structs `l` and `r`."""
    origins = joined_names(left, right, left_key, right_key)
    return rows.select(*(F.col(side[0])[name].alias(alias) for alias, (side, name) in origins.items()))


def joined_names(
    left: Sequence[str], right: Sequence[str], left_key: Sequence[str], right_key: Sequence[str]
) -> dict[str, tuple[str, str]]:
    """Each column's side, and its name there. A shared key appears once. A right name that clashes gets `_right`."""
    origins = {name: ("left", name) for name in left if name not in BOOKKEEPING}
    taken = {name.lower() for name in origins}
    shared = {name for name, other in zip(right_key, left_key, strict=True) if name == other}
    for name in right:
        if name not in shared and name not in BOOKKEEPING:
            alias = name
            while alias.lower() in taken:
                alias += "_right"
            taken.add(alias.lower())
            origins[alias] = "right", name
    return origins


def require_fitting(columns: Sequence[tuple[str, StructField]]) -> None:
    """Checks that these columns, each given with its table's name, can be one. Spark would convert text silently."""
    types = list({field.dataType.simpleString(): (table, field) for table, field in reversed(columns)}.values())[::-1]
    for index, (table, field) in enumerate(types):
        for other_table, other in types[index + 1 :]:
            if not fit_together(field.dataType, other.dataType):
                raise LakehouseError(
                    f"{field.name} is of type {field.dataType.simpleString()} in {table}, and {other.name} of type "
                    f"{other.dataType.simpleString()} in {other_table}. Cast one of them in a table before this one."
                )
