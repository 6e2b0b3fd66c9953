"""Reads numbers from text. A number with a comma is unreadable unless the option `decimal` says what that means."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

_SPACES = " \u00a0\u202f'\u2019"
_TINY_FRACTION = r"\.\d{18}0*+[1-9]|[Ee]-0*+\d\d"  # A decimal of 18 places might round it away.


def read(text: Column, type_: T.NumericType, decimal: str | None, has_numbers: bool) -> Column:
    if decimal:
        group = "[" + ",.".replace(decimal, "") + _SPACES + "]"
        is_local = text.rlike(rf"^[+-]?(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:[{decimal}]\d+(?:[Ee][+-]?\d+)?)?$")
        if has_numbers:  # In a format such as JSON, the point in 1.234 never separates thousands.
            is_local &= ~text.rlike(r"^[+-]?\d+\.\d+$")
        text = F.when(is_local, F.translate(F.regexp_replace(text, group, ""), ",", ".")).otherwise(text)
    # Java would accept 1d and 0x1p3, and would read 1e300 as a float's infinity. These are all refused.
    if isinstance(type_, T.FloatType | T.DoubleType):
        is_finite = F.abs(value := text.try_cast(type_)) < float("inf")
        return F.when(F.when(is_finite, ~text.rlike("[xXdDfF]")).otherwise(text.rlike("(?i)inf|nan")), value)
    if not isinstance(type_, T.IntegralType):
        return F.when(~text.rlike(r"[Ee]-0*+\d{4}"), text.try_cast(type_))  # Java would write out all its zeros.
    # Tools without nullable integers write 3 as 3.0. But 3.000 may mean three thousand, and 3E+15 may be rounded.
    doubts = [r"[Ee]\+", _TINY_FRACTION, *([] if decimal or has_numbers else [r"^[+-]?[1-9]\d{0,2}\.000$"])]
    is_doubtful = text.rlike("|".join(doubts))
    number = F.when(~is_doubtful, text.try_cast("decimal(38,18)"))
    return F.coalesce(text.try_cast(type_), F.when(number % 1 == 0, number.try_cast(type_)))


def advice(text: Column, decimal: str | None) -> Column:
    if decimal:
        return F.lit("")
    is_grouped = text.rlike(rf"^[+-]?\d[\d.]*[,{_SPACES}][\d.,{_SPACES}]*\d$|^[+-]?\d{{1,3}}(?:\.\d{{3}})+$")
    hint = '; it may have a decimal comma or group its thousands, so pass the option decimal, "," or "."'
    return F.when(is_grouped, hint).otherwise("")
