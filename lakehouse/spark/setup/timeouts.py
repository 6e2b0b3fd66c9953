"""How long a SQL catalog or Hive has to answer a call, whether PyIceberg or Spark makes it."""

from collections.abc import Mapping

from lakehouse.errors import SetupError

_PROPERTY = "socket-timeout-ms"


def seconds_to_answer(properties: Mapping[str, str]) -> int:
    text = properties.get(_PROPERTY, "60000")
    if not (text.isdecimal() and int(text) >= 1000):
        raise SetupError(f"The catalog's {_PROPERTY} is {text!r}. Give a whole number from 1000.")
    return int(text) // 1000
