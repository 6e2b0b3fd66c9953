"""The old values that an update replaced, which `_debezium` keeps as they were written."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import IntegralType, StringType, StructField

from lakehouse.column_names import DEBEZIUM, quote
from lakehouse.readers.text.names import PUNCTUATION, loose
from lakehouse.spark.condition import Condition
from lakehouse.spark.keys.bounds import literal

_OLD_VALUES = f"from_json({DEBEZIUM}.before, 'map<string,string>')"


def needs_no_decoding(field: StructField) -> bool:
    return isinstance(field.dataType, StringType | IntegralType)


def entries_sql(columns: Sequence[str]) -> str:
    """The old row's entries for those of these columns that the update changed."""
    return f"filter(map_entries({_OLD_VALUES}), entry -> {is_among_sql('entry.key', columns)})"


def is_among_sql(name: str, columns: Sequence[str]) -> str:
    """Whether a field's name, which the SQL `name` gives, stands for one of these columns."""
    listed = ", ".join(literal(loose(column)) for column in columns)
    return f"regexp_replace(lower({name}), {literal(PUNCTUATION)}, '') IN ({listed})" if columns else "false"


def with_only(columns: Sequence[str]) -> Column:
    """Gives `_debezium` with the old values of only these columns. Of the others it still tells that they changed."""
    kept = f"transform_values({_OLD_VALUES}, (name, text) -> if({is_among_sql('name', columns)}, text, NULL))"
    return F.col(DEBEZIUM).withField("before", F.to_json(F.expr(kept)))


def old_row_matches(rows: DataFrame, condition: Condition) -> Column:
    """Tests whether a row is an update that keeps values of an old row for which `condition` holds."""
    if DEBEZIUM not in rows.columns:
        return F.lit(False)
    test = f"({condition.sql}\n)"
    for field in rows.schema:
        if field.name.lower() in condition.columns and needs_no_decoding(field):
            old = f"try_cast(get({entries_sql([field.name])}, 0).value AS {field.dataType.simpleString()})"
            # The function's argument hides the column, so the condition is used as it was written.
            test = f"exists(array(coalesce({old}, {quote(field.name)})), {quote(field.name)} -> {test})"
    return (F.col(DEBEZIUM)["before"].isNotNull() & F.expr(test)).eqNullSafe(True)


def without_old_values(rows: DataFrame, where: Column) -> DataFrame:
    if DEBEZIUM not in rows.columns:
        return rows
    facts = F.col(DEBEZIUM)
    return rows.withColumn(DEBEZIUM, facts.withField("before", F.when(~where, facts["before"])))
