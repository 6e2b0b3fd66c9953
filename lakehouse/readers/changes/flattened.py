"""Puts the envelope back around an event that Debezium's `ExtractNewRecordState` has flattened.

What the transform keeps of the envelope is in fields whose names begin with two underscores.
"""

from pyspark.sql import Column
from pyspark.sql import functions as F

from lakehouse.readers.changes import positions

IN_LOG_ORDER, IS_UPSERT = "in_log_order", "is_upsert"
"""Marks in `source`: the event has none of the fields of a position, or does not say whether its row is new."""

_OF_SOURCE = (*positions.FIELDS, "row", "snapshot", "name", "db", "schema", "table", "collection")


def is_flat(fields: Column) -> Column:
    has_row = F.map_contains_key(fields, "before") | F.map_contains_key(fields, "after")
    return fields.isNotNull() & ~(has_row & F.map_contains_key(fields, "op") & F.map_contains_key(fields, "source"))


def envelope(fields: Column, sent: Column) -> Column:
    """As a map of texts, without the row. `sent` is the time of its message, if it has one."""
    op = F.when(fields["__deleted"] == "true", "d").otherwise(F.coalesce(fields["__op"], F.lit("u")))
    # Without positions, a second snapshot is told from the first only by coming later.
    op = F.when((op == "r") & ~_has_position(fields), "c").otherwise(op)
    millis = F.coalesce(fields["__ts_ms"], F.unix_millis(sent).cast("string"))
    return F.create_map(F.lit("op"), op, F.lit("ts_ms"), millis, F.lit("ts_us"), fields["__ts_us"])


def source(fields: Column) -> Column:
    found = {name: F.coalesce(fields[f"__source_{name}"], fields[f"__{name}"]) for name in _OF_SOURCE}
    found |= {name: fields[f"__source_{name}"] for name in ("ts_ms", "ts_us")}
    found[IN_LOG_ORDER] = F.when(~_has_position(fields), "true")
    found[IS_UPSERT] = F.when(fields["__op"].isNull(), "true")
    return F.create_map(*(part for name, value in found.items() for part in (F.lit(name), value)))


def row(fields: Column) -> Column:
    added = [f"__{prefix}{name}" for prefix in ("", "source_") for name in (*_OF_SOURCE, "ts_ms", "ts_us", "ts_ns")]
    return F.map_filter(fields, lambda name, _: ~name.isin("__op", "__deleted", *added))


def _has_position(fields: Column) -> Column:
    names = [f"__{prefix}{name}" for prefix in ("", "source_") for name in positions.FIELDS]
    return F.arrays_overlap(F.map_keys(fields), F.lit(names))
