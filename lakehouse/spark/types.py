"""Converts between Spark's types and Iceberg's."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import count

from pyiceberg import types as iceberg
from pyiceberg.schema import Schema, index_by_id
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as spark

from lakehouse.column_names import DELETED, STORED_DELETED
from lakehouse.errors import LakehouseError
from lakehouse.spark.columns import col, to_json

_MAX_DIGITS = 38

_SAME: list[tuple[spark.DataType, iceberg.IcebergType]] = [
    (spark.StringType(), iceberg.StringType()),
    (spark.BooleanType(), iceberg.BooleanType()),
    (spark.IntegerType(), iceberg.IntegerType()),
    (spark.LongType(), iceberg.LongType()),
    (spark.FloatType(), iceberg.FloatType()),
    (spark.DoubleType(), iceberg.DoubleType()),
    (spark.DateType(), iceberg.DateType()),
    (spark.TimestampType(), iceberg.TimestamptzType()),
    (spark.TimestampNTZType(), iceberg.TimestampType()),
    (spark.BinaryType(), iceberg.BinaryType()),
]
_TO_ICEBERG = {type(ours): theirs for ours, theirs in _SAME} | {
    spark.ByteType: iceberg.IntegerType(),
    spark.ShortType: iceberg.IntegerType(),
}
_TO_SPARK = {type(theirs): ours for ours, theirs in _SAME} | {
    iceberg.UUIDType: spark.StringType(),
    iceberg.FixedType: spark.BinaryType(),
}


def to_iceberg(schema: spark.StructType) -> Schema:
    """Converts a schema, making every column optional so that a column can be added or left out later."""
    names = Counter(name.lower() for name in schema.names)
    if repeated := [name for name, times in names.items() if times > 1]:
        raise LakehouseError(f"The column {repeated[0]} appears twice. Drop or rename one of them.")
    fields = _fields(schema, count(1))
    return Schema(*(f.model_copy(update={"name": STORED_DELETED}) if f.name == DELETED else f for f in fields))


def to_spark(schema: Schema | iceberg.StructType) -> spark.StructType:
    names = {STORED_DELETED: DELETED} if isinstance(schema, Schema) else {}
    columns = ((names.get(f.name, f.name), _spark_type(f.field_type)) for f in readable_columns(schema))
    return spark.StructType([spark.StructField(name, type_) for name, type_ in columns])


def readable_columns(schema: Schema | iceberg.StructType) -> list[iceberg.NestedField]:
    """Lists the columns whose types lakehouse supports. Another engine's table may have others, such as `variant`."""

    def is_known(type_: iceberg.IcebergType) -> bool:
        return not type_.is_primitive or type(type_) in (*_TO_SPARK, iceberg.DecimalType)

    def parts(column: iceberg.NestedField) -> Iterable[iceberg.NestedField]:
        return [column] if column.field_type.is_primitive else index_by_id(Schema(column)).values()

    return [column for column in schema.fields if all(is_known(part.field_type) for part in parts(column))]


def unreadable_columns(schema: Schema) -> list[str]:
    readable = {column.name for column in readable_columns(schema)}
    return [column.name for column in schema.fields if column.name not in readable]


def converted(value: Column, then: iceberg.IcebergType, now: iceberg.IcebergType) -> Column:
    """Converts a value from an earlier type to the current one. Unlike a cast, it pairs nested fields by their ids."""
    if isinstance(then, iceberg.StructType) and isinstance(now, iceberg.StructType):
        fields = converted_fields(value.getField, then.fields, now.fields)
        return F.when(value.isNotNull(), F.struct(*fields))
    if isinstance(then, iceberg.ListType) and isinstance(now, iceberg.ListType):
        return F.transform(value, lambda each: converted(each, then.element_type, now.element_type))
    if isinstance(then, iceberg.MapType) and isinstance(now, iceberg.MapType):
        keyed = F.transform_keys(value, lambda key, _: converted(key, then.key_type, now.key_type))
        return F.transform_values(keyed, lambda _, each: converted(each, then.value_type, now.value_type))
    return value.cast(_spark_type(now))


def converted_fields(
    value_of: Callable[[str], Column], then: Iterable[iceberg.NestedField], now: Iterable[iceberg.NestedField]
) -> Iterator[Column]:
    """Converts the fields of an earlier schema to the current ones, by id. A field that was added since is null."""
    by_id = {field.field_id: field for field in then}
    for field in now:
        old, nothing = by_id.get(field.field_id), F.lit(None).cast(_spark_type(field.field_type))
        yield (converted(value_of(old.name), old.field_type, field.field_type) if old else nothing).alias(field.name)


def fit_together(one: spark.DataType, other: spark.DataType) -> bool:
    """Whether Spark can put values of both types in one column without changing any."""
    if isinstance(one, spark.StructType) and isinstance(other, spark.StructType):
        theirs = {field.name.lower(): field.dataType for field in other}
        return all(fit_together(field.dataType, theirs.get(field.name.lower(), field.dataType)) for field in one)
    if isinstance(one, spark.ArrayType) and isinstance(other, spark.ArrayType):
        return fit_together(one.elementType, other.elementType)
    if isinstance(one, spark.MapType) and isinstance(other, spark.MapType):
        return one.keyType == other.keyType and one.valueType.simpleString() == other.valueType.simpleString()
    if (ours := _digits(one)) and (others := _digits(other)):
        return sum(map(max, ours, others)) <= _MAX_DIGITS
    return one == other or all(isinstance(type_, spark.FloatType | spark.DoubleType) for type_ in (one, other))


def _digits(type_: spark.DataType) -> tuple[int, int] | None:
    """How many digits an exact number has before and after the point."""
    if isinstance(type_, spark.DecimalType):
        return type_.precision - type_.scale, type_.scale
    return (20 if isinstance(type_, spark.LongType) else 10, 0) if isinstance(type_, spark.IntegralType) else None


def sortable(field: spark.StructField) -> Column:
    """Returns a value by which to sort or compare a column. Spark can do neither with maps, so those become JSON."""
    return to_json(col(field.name)) if "map<" in field.dataType.simpleString() else col(field.name)


def canonical(value: Column, type_: spark.DataType) -> Column:
    """A value that is equal for equal values: each map in it becomes a list of its entries, sorted by key."""
    if "map<" not in type_.simpleString():
        return value
    if isinstance(type_, spark.MapType):
        values = F.transform_values(value, lambda _, each: canonical(each, type_.valueType))
        return F.array_sort(F.map_entries(values))
    if isinstance(type_, spark.ArrayType):
        return F.transform(value, lambda each: canonical(each, type_.elementType))
    assert isinstance(type_, spark.StructType)
    return F.when(value.isNotNull(), F.struct(*(canonical(value[f.name], f.dataType).alias(f.name) for f in type_)))


def _fields(struct: spark.StructType, ids: Iterator[int]) -> list[iceberg.NestedField]:
    return [iceberg.NestedField(next(ids), f.name, _iceberg_type(f.dataType, f.name, ids)) for f in struct]


def _iceberg_type(type_: spark.DataType, name: str, ids: Iterator[int]) -> iceberg.IcebergType:
    if isinstance(type_, spark.StructType):
        return iceberg.StructType(*_fields(type_, ids))
    if isinstance(type_, spark.ArrayType):
        return iceberg.ListType(next(ids), _iceberg_type(type_.elementType, name, ids), False)
    if isinstance(type_, spark.MapType):
        key, value = (_iceberg_type(part, name, ids) for part in (type_.keyType, type_.valueType))
        return iceberg.MapType(next(ids), key, next(ids), value, False)
    if isinstance(type_, spark.DecimalType):
        return iceberg.DecimalType(type_.precision, type_.scale)
    if type(type_) not in _TO_ICEBERG:
        raise LakehouseError(
            f"The column {name} has the type {type_.simpleString()}, which Iceberg cannot store. "
            "Cast it to a number, a string or a timestamp."
        )
    return _TO_ICEBERG[type(type_)]


def _spark_type(type_: iceberg.IcebergType) -> spark.DataType:
    if isinstance(type_, iceberg.StructType):
        return to_spark(type_)
    if isinstance(type_, iceberg.ListType):
        return spark.ArrayType(_spark_type(type_.element_type))
    if isinstance(type_, iceberg.MapType):
        return spark.MapType(_spark_type(type_.key_type), _spark_type(type_.value_type))
    if isinstance(type_, iceberg.DecimalType):
        return spark.DecimalType(type_.precision, type_.scale)
    return _TO_SPARK[type(type_)]
