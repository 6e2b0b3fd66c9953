"""Gives a source's stored rows the columns that it has since declared, or declared in another type."""

from functools import reduce
from operator import or_

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructType

from lakehouse.kinds.ingested import Ingested
from lakehouse.readers.json_values import with_declared_names
from lakehouse.readers.values import as_text, fault_of, once, present, read_value, rescue
from lakehouse.spark.columns import BOOKKEEPING, FORMER, RESCUED, SOURCE_FILE, col

IS_FILLED = "_is_filled"
UNFIT = "_unfit"


def filled(table: Ingested, stored: DataFrame, wanted: StructType) -> DataFrame:
    """The same rows. `_is_filled` tells which differ, and `_unfit` why a value had to stay in `_rescued`."""
    options, columns = table.reader.options, [field for field in wanted if field.name not in BOOKKEEPING]
    former = {field.name.removeprefix(FORMER): field for field in stored.schema if field.name.startswith(FORMER)}
    # What `parse` would have made of a rescued field is unknown, so only stored values are converted.
    rescuable = [] if table.parse else [field.name for field in columns]
    found = F.coalesce(F.from_json(RESCUED, "map<string,string>"), F.create_map().cast("map<string,string>"))
    rows = stored.withColumn("_fields", once(found))
    if rescuable:
        rows = rows.withColumn("_fields", once(with_declared_names(F.col("_fields"), rescuable)))

    values, faults, changes, gone, unfit = {}, [], [], [], []
    for field in (field for field in columns if field.name in rescuable or field.name in former):
        name = field.name
        is_rescued = F.map_contains_key("_fields", name) & col(name).isNull() & F.lit(name in rescuable)
        was_stored = col(former[name].name).isNotNull() if name in former else F.lit(False)
        text = F.when(is_rescued, F.try_element_at("_fields", F.lit(name)))
        if name in former:
            text = F.coalesce(as_text(former[name]), text)
        given = present(text, field.dataType, options)
        was_text = name not in former or isinstance(former[name].dataType, StringType)
        as_in_csv = table.reader.lacks_numbers(col(SOURCE_FILE)) & F.lit(was_text)
        value = F.when(as_in_csv, read_value(given, field.dataType, options, has_numbers=False)).otherwise(
            read_value(given, field.dataType, options)
        )
        fault = fault_of(given, value, field, options)
        values[name] = F.coalesce(col(name), value)
        faults.append(fault)
        changes.append(is_taken := was_stored | (is_rescued & fault.isNull()))
        gone.append(F.when(is_taken, name))
        unfit.append(F.when(was_stored & fault.isNotNull(), F.struct(F.lit(name).alias("key"), text.alias("value"))))
    if not values:
        return stored.withColumns({IS_FILLED: F.lit(False), UNFIT: F.lit(None).cast("string")})
    rows = rows.withColumn("_taken", F.array_compact(F.array(*gone)))
    rest = F.map_filter("_fields", lambda key, _: ~F.array_contains("_taken", key))
    rest = F.map_concat(rest, F.map_from_entries(F.array_compact(F.array(*unfit))))
    is_filled = reduce(or_, changes)
    values |= {RESCUED: F.when(is_filled, rescue(rest)).otherwise(col(RESCUED))}
    values |= {IS_FILLED: is_filled, UNFIT: F.coalesce(*faults)}
    kept = [col(name) for name in stored.columns if name not in values and not name.startswith(FORMER)]
    return rows.select(*kept, *(value.alias(name) for name, value in values.items()))
