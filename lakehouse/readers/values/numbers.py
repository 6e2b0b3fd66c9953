"""Reads numbers from text. A number with a comma is unreadable unless the option `decimal` says what that means."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lakehouse.readers.options import ReadOptions

_SPACES = " \u00a0\u202f'\u2019"
_ADORNED = rf"^(?=.*\p{{Nd}})(?:.*[^\d.,Ee+{_SPACES}-]|.+-$)"
_NO_VALUE = r"(?i)^(?:#?n/?a|null|none|-)$"
_TINY_FRACTION = r"\.\d{18}0*+[1-9]|[Ee]-0*+\d\d"  # A decimal of 18 places might round it away.


def read(text: Column, type_: T.NumericType, options: ReadOptions, has_numbers: bool) -> Column:
    if decimal := options.decimal:
        group = "[" + ",.".replace(decimal, "") + _SPACES + "]"
        is_local = text.rlike(rf"^[+-]?(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:[{decimal}]\d+(?:[Ee][+-]?\d+)?)?$")
        if has_numbers:  # In a format such as JSON, the point in 1.234 never separates thousands.
            is_local &= ~text.rlike(r"^[+-]?\d+\.\d+$")
        text = F.when(is_local, F.translate(F.regexp_replace(text, group, ""), ",", ".")).otherwise(text)
    # Java would accept 1d and 0x1p3, and would read 1e300 as a float's infinity. These are all refused.
    if isinstance(type_, T.FloatType | T.DoubleType):
        is_finite = F.abs(value := text.try_cast(type_)) < float("inf")
        return F.when(F.when(is_finite, ~text.rlike("[xXdDfF]")).otherwise(text.rlike("(?i)inf|nan")), value)
    if isinstance(type_, T.DecimalType):
        is_unfit = text.rlike(r"[Ee]-0*+\d{4}")  # Java would write out all its zeros.
        if not options.round_decimals:
            is_unfit |= _has_more_places(text, type_.scale)
        return F.when(~is_unfit, text.try_cast(type_))
    # Tools without nullable integers write 3 as 3.0. But 3.000 may mean three thousand, and 3E+15 may be rounded.
    doubts = [r"[Ee]\+", _TINY_FRACTION, *([] if decimal or has_numbers else [r"^[+-]?[1-9]\d{0,2}\.000$"])]
    is_doubtful = text.rlike("|".join(doubts))
    number = F.when(~is_doubtful, text.try_cast("decimal(38,18)"))
    return F.coalesce(text.try_cast(type_), F.when(number % 1 == 0, number.try_cast(type_)))


def _has_more_places(text: Column, scale: int) -> Column:
    """Whether a decimal of this scale would round the number."""
    fraction = F.length(F.regexp_extract(text, r"\.(\d*+)", 1))
    exponent = F.regexp_extract(text, r"[Ee]([+-]?\d++)", 1).try_cast("bigint")
    # For zero this finds nothing, and zero has no places to lose.
    zeros = F.length(F.regexp_substr(F.regexp_replace(text, r"\.|[Ee].*", ""), F.lit("[1-9]0*+$"))) - 1
    with_exponent = F.coalesce(F.try_subtract(fraction - zeros, exponent) > scale, F.lit(False))
    return F.when(text.rlike("[Ee]"), with_exponent).otherwise(text.rlike(rf"\.\d{{{scale}}}0*+[1-9]"))


def advice(text: Column, type_: T.NumericType, options: ReadOptions) -> Column:
    plainly = "; write it in plain digits, with any minus as a - in front, and without a unit"
    as_null = "; for no value, pass the option nullValue"
    hints = [F.when(text.rlike(_ADORNED), plainly).when(text.rlike(_NO_VALUE), as_null)]
    if not options.decimal:
        is_grouped = text.rlike(rf"^[+-]?\d[\d.]*[,{_SPACES}][\d.,{_SPACES}]*\d$|^[+-]?\d{{1,3}}(?:\.\d{{3}})+$")
        hint = '; it may have a decimal comma or group its thousands, so pass the option decimal, "," or "."'
        hints.append(F.when(is_grouped, hint))
    if isinstance(type_, T.DecimalType) and not options.round_decimals:
        number = F.translate(text, options.decimal or ".", ".")
        has_more = number.try_cast("double").isNotNull() & _has_more_places(number, type_.scale)
        hint = "; it has more decimal places, so declare a larger scale, or pass the option roundDecimals"
        hints.append(F.when(has_more, hint))
    return F.concat_ws("", *hints)
