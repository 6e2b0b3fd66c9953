"""The totals of each group of an aggregate, and how signed rows are merged into them.

A frame of totals has the keys `_k<i>`, for each measure its total `_t<i>` and its number of values `_n<i>`, and the
group's number of rows. A count that a table does not show is null.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DecimalType, DoubleType, FloatType, IntegralType, StructType

from lakehouse.column_names import SIGN
from lakehouse.declaring.table import Frames
from lakehouse.errors import LakehouseError
from lakehouse.operators import moments
from lakehouse.operators.join_rows import Join
from lakehouse.operators.rows import Rows
from lakehouse.operators.totalling import IS_STORED, as_totals, grouped, merged
from lakehouse.plans.merges import Total
from lakehouse.plans.sums import GROUPS, ROWS, Function, Sums
from lakehouse.spark.columns import col
from lakehouse.spark.sql import run_sql
from lakehouse.spark.types import to_iceberg

UNSURE, HASH = "_unsure", "_key_hash"

_MAX_DIGITS = 38
# With more digits than these, the division in `_mean` would not be sure to round as Spark's `avg` does.
_MAX_MEAN_DIGITS, _MAX_MEAN_SCALE = 33, 10
# Spark takes the mean of decimals with up to this many digits as doubles, without their point. It rounds otherwise.
_MAX_DIGITS_AS_DOUBLE = 11


@dataclass(frozen=True)
class _Measure:
    index: int
    function: Function
    argument: DataType

    @property
    def type(self) -> str | None:
        """The type in which it is stored. None if it cannot be kept exactly."""
        given = self.argument
        if self.function in ("count", "min", "max"):
            return "bigint" if self.function == "count" else given.simpleString()
        if isinstance(given, DecimalType):
            is_too_fine = self.function == "avg" and (
                given.precision > _MAX_MEAN_DIGITS or given.scale > _MAX_MEAN_SCALE
            )
            return None if is_too_fine else f"decimal({min(given.precision + 10, _MAX_DIGITS)},{given.scale})"
        if isinstance(given, IntegralType):
            return "bigint" if self.function == "sum" else "decimal(30,0)"
        return "double" if self._is_float else None

    @property
    def _is_float(self) -> bool:
        return isinstance(self.argument, FloatType | DoubleType)

    def columns(self, is_counted: bool) -> list[Total]:
        """The total and its number of values. `is_counted` says whether stored totals have that number."""
        value, total, count = (f"_{letter}{self.index}" for letter in "vtn")
        present, merged = f"if({value} IS NULL, 0, {SIGN})", self.result
        if self.function == "count":
            of_rows, of_change = f"count({value})", present
        elif self.function in ("min", "max"):
            of_rows, of_change = f"{self.function}({value})", f"if({SIGN} > 0, {value}, NULL)"
        else:
            of_rows = f"sum(CAST({value} AS decimal(20,0)))" if self._is_mean_of_integers else f"sum({value})"
            of_change = f"if({SIGN} > 0, CAST({value} AS {self.type}), -CAST({value} AS {self.type}))"
            merged = f"if({self._has_values(is_counted)}, {self._sum}, NULL)"
        counted = Total(count, f"count({value})", f"coalesce(sum({count}), 0)", present)
        return [Total(total, of_rows, merged, of_change), counted]

    @property
    def gone(self) -> list[str]:
        """The value of a row that went, if subtracting cannot undo it."""
        is_needed = self.function in ("min", "max") or (self._is_float and self.function != "count")
        return [f"if({SIGN} < 0, _v{self.index}, NULL) AS _x{self.index}"] if is_needed else []

    def doubt(self, is_counted: bool) -> str | None:
        """The aggregate that tells whether only its group's rows can say what the merged total is."""
        if self.function in ("min", "max"):
            return f"{self.function}(_x{self.index}) {'<=' if self.function == 'min' else '>='} {self.result}"
        if self.gone:
            return f"count(_x{self.index}) > 0 AND ({self._has_values(is_counted)})"
        if is_counted or self.function == "count":
            return None
        return f"sum(_n{self.index}) < 0 AND sum(_t{self.index}) = 0"  # A sum of zero may be a sum of nothing.

    @property
    def proof(self) -> str:
        """The aggregate that, if it holds, proves that its group has rows."""
        return f"{self.result} IS NOT NULL" if self.function in ("min", "max") else f"sum(_t{self.index}) != 0"

    def _has_values(self, is_counted: bool) -> str:
        counted = f"sum(_n{self.index}) > 0"
        return counted if is_counted else f"{counted} OR count_if({IS_STORED} AND _t{self.index} IS NOT NULL) > 0"

    @property
    def _is_mean_of_integers(self) -> bool:
        return self.function == "avg" and isinstance(self.argument, IntegralType)

    @property
    def result(self) -> str:
        """The aggregate itself, over one or more rows of totals."""
        if self.function == "avg":
            return self._mean
        total = f"_t{self.index}"
        return {"count": f"coalesce(sum({total}), 0)", "sum": self._sum}.get(self.function, f"{self.function}({total})")

    @property
    def _sum(self) -> str:
        return f"CAST(sum(_t{self.index}) AS {self.type})"

    @property
    def _mean(self) -> str:
        count, given = f"nullif(sum(_n{self.index}), 0)", self.argument
        if not isinstance(given, DecimalType):
            return f"(CAST({self._sum} AS DOUBLE) / {count})"
        mean = f"decimal({given.precision + 4},{given.scale + 4})"
        if given.precision <= _MAX_DIGITS_AS_DOUBLE:
            unit = 10**given.scale
            return f"CAST(CAST({self._sum} * {unit} AS DOUBLE) / {count} / {unit}D AS {mean})"
        # Dividing a wide decimal leaves too few digits, so only the remainder is divided with rounding.
        rest = f"CAST({self._sum} % {count} AS decimal({12 + given.scale},{given.scale}))"
        return f"CAST(CAST(({self._sum} - {rest}) / {count} AS {mean}) + CAST({rest} / {count} AS {mean}) AS {mean})"


class _Moments(_Measure):
    """The values that came and went are totalled apart, and then combined with the stored moments."""

    @property
    def type(self) -> str:
        return moments.TYPE

    def columns(self, is_counted: bool) -> list[Total]:
        value, count = f"_v{self.index}", f"_n{self.index}"
        own = Total(f"_t{self.index}", moments.of_pairs(value), self._merged, f"CAST(NULL AS {moments.TYPE})")
        return [own, Total(count, "0L", "0L", "0L")]

    @property
    def gone(self) -> list[str]:
        tests = {"x": "<", "y": ">"}
        return [f"if({SIGN} {test} 0, _v{self.index}, NULL) AS _{name}{self.index}" for name, test in tests.items()]

    def doubt(self, is_counted: bool) -> str:
        return f"count(_x{self.index}) > 0 AND {moments.is_imprecise(self._merged)}"

    @property
    def result(self) -> str:
        return moments.combined(f"collect_list(_t{self.index})")

    @property
    def _merged(self) -> str:
        changes = f"{moments.of_pairs(f'_y{self.index}')}, {moments.of_pairs(f'_x{self.index}', -1)}"
        return moments.combined(f"array(any_value(_t{self.index}, true), {changes})")


@dataclass(frozen=True)
class Totals:
    sums: Sums
    _keys: Sequence[DataType]
    _totals: Sequence[_Measure]

    @classmethod
    def of(cls, sums: Sums, core: StructType) -> "Totals | None":
        """`core` is the schema of `core_sql`. Returns None if its types cannot be stored and merged exactly."""
        totals = [
            (_Moments if measure.function == "moments" else _Measure)(i, measure.function, core[f"_v{i}"].dataType)
            for i, measure in enumerate(sums.measures)
        ]
        try:
            to_iceberg(core)
        except LakehouseError:
            return None
        keys = [field.dataType for field in core.fields[: len(sums.keys)]]
        return cls(sums, keys, totals) if all(total.type for total in totals) else None

    @property
    def identity(self) -> int:
        return self.sums.identity

    def computed(self, rows: Rows, is_new: bool) -> DataFrame:
        return self.typed(self.grouped(core_of(self.sums, rows, is_new)))

    @property
    def keys(self) -> list[str]:
        return [f"_k{index}" for index in range(len(self._keys))]

    def doubts(self, *, is_counted: bool) -> list[str]:
        """The aggregates that tell whether a row that went has left a group in doubt. Often there can be none."""
        doubts = [doubt for total in self._totals if (doubt := total.doubt(is_counted))]
        if self.keys and not (is_counted or self._counts_of_rows):
            proofs = " OR ".join(["false", *(total.proof for total in self._totals)])
            doubts.append(f"sum({ROWS}) < 0 AND NOT coalesce({proofs}, false)")
        return doubts

    def grouped(self, core: DataFrame, *beside: str) -> DataFrame:
        """The totals of rows of the core, for each group and each value of the columns `beside`."""
        return grouped(core, [*self.keys, *beside], self._columns(True))

    def stored(self, memory: DataFrame) -> DataFrame:
        """The totals in a table's memory, in the types that Spark gave them."""
        return self.typed(memory.where(f"{ROWS} IS NOT NULL"))

    def typed(self, totals: DataFrame) -> DataFrame:
        return totals.selectExpr(*self._typed())

    def with_hash(self, rows: DataFrame) -> DataFrame:
        """Adds the `HASH` of the keys. Totals are found by that, whatever the number and the types of their keys."""
        keys = (cast(name, type_.simpleString()) for name, type_ in zip(self.keys, self._keys, strict=True))
        return rows.selectExpr("*", f"xxhash64({', '.join(['0', *keys])}) AS {HASH}")

    def shown_in(self, rows: DataFrame, names: Sequence[str]) -> DataFrame:
        """The totals that the result shows, if it `is_in_result`. `names` are those of its columns, in order."""
        outputs, unknown = self.sums.select.outputs, F.lit(None).cast("bigint")
        values = [col(names[outputs[key.identity]]).alias(f"_k{index}") for index, key in enumerate(self.sums.keys)]
        counts = self._counts_of_rows
        values.append((col(names[counts[0]]) if counts else unknown).alias(ROWS))
        for index, measure in enumerate(self.sums.measures):
            values += [col(names[measure.column or 0]).alias(f"_t{index}"), unknown.alias(f"_n{index}")]
        return self.typed(rows.select(*values))

    def merged(self, stored: DataFrame, changes: DataFrame, *, is_counted: bool) -> DataFrame:
        """The totals after signed rows of the core. A group is `UNSURE` if only its rows can tell what they are.

        `is_counted` says whether `stored` has all its counts.
        """
        exists = f"sum({ROWS}) > 0" if self.keys else "true"
        if not (is_counted or self._counts_of_rows):
            exists += f" OR bool_or({IS_STORED})"
        doubt = " OR ".join(["false", *(f"({each})" for each in self.doubts(is_counted=is_counted))])
        columns, tests = self._columns(is_counted), (f"coalesce({doubt}, false) AS {UNSURE}", f"{exists} AS _exists")
        changes = as_totals(changes, self.keys, columns, *(gone for total in self._totals for gone in total.gone))
        return merged(stored, changes, self.keys, columns, *tests).where("_exists").drop("_exists")

    def finish(self, totals: DataFrame, late: Frames | None = None, *, is_limited: bool = True) -> DataFrame:
        """The rows of the SELECT, given its `late` slots. Unless it `is_limited`, those before its ending."""
        sql = self.sums.finish([total.result for total in self._totals], is_limited=is_limited)
        return run_sql(totals.sparkSession, sql, {GROUPS: totals, **(late or {})})

    @property
    def _counts_of_rows(self) -> list[int]:
        return [m.column for m in self.sums.measures if m[:2] == ("count", "1") and m.column is not None]

    def _columns(self, is_counted: bool) -> list[Total]:
        rows = Total(ROWS, "count(*)", f"coalesce(sum({ROWS}), 0)", SIGN)
        return [rows, *(column for total in self._totals for column in total.columns(is_counted))]

    def _typed(self) -> Iterator[str]:
        for name, type_ in zip(self.keys, self._keys, strict=True):
            yield f"{cast(name, type_.simpleString())} AS {name}"
        yield ROWS
        for total in self._totals:
            name = f"_t{total.index}"
            yield f"{cast(name, total.type or '')} AS {name}"
            yield f"_n{total.index}"


def cast(name: str, type_: str) -> str:
    """The text of a nested type does not quote its fields' names, so such a value stays as it is."""
    return name if "<" in type_ else f"CAST({name} AS {type_})"


def core_of(sums: Sums, rows: Rows, is_new: bool) -> DataFrame:
    return Join(sums.select, rows).where(core_sql(sums), [], is_new)


def core_sql(sums: Sums, added: str = "", test: str = "") -> str:
    """The text that gives the keys and the measures' arguments for each row of the core."""
    entries = [f"{key.sql} AS _k{index}" for index, key in enumerate(sums.keys)]
    entries += [f"{measure.argument} AS _v{index}" for index, measure in enumerate(sums.measures)]
    return f"SELECT {', '.join(filter(None, [*entries, added]))} {sums.select.core.sql(test)}"
