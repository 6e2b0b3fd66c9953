"""Turns an exception from Spark or from a user's function into a line that a person can read."""

import re

from lakehouse.errors import LakehouseError

_JAVA_CLASS = re.compile(r"^\(?(?:[a-z0-9]+\.)+\w+(?:Exception|Error)[):]* ")
_TRAILER = re.compile(r"\s*SQLSTATE: \w+|\n\s*JVM stacktrace:|\n\tat |\nDriver stacktrace")


def explain(error: BaseException) -> str:
    if isinstance(error, LakehouseError):
        return str(error)
    java_error = getattr(error, "java_exception", None)  # Py4J's errors have this, on a classic session.
    text = _TRAILER.split(str(java_error or error).strip(), maxsplit=1)[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    # A Python worker's traceback ends with the cause. Everything else starts with it.
    line = lines[-1] if "Traceback (most recent call last)" in text else lines[0]
    if java_error or type(error).__module__.startswith("pyspark"):
        return _JAVA_CLASS.sub("", line)
    return f"{type(error).__name__}: {line}"


def root_cause(error: BaseException) -> str:
    """Returns the last cause in a Java exception's chain, which `explain` leaves out, or "" if there is none."""
    causes = re.findall(r"^Caused by: (.*)", str(error), re.MULTILINE)
    return _JAVA_CLASS.sub("", causes[-1]) if causes else ""
