"""Gives a session the settings that a run requires, and later its own again."""

from collections.abc import Mapping

from pyspark.sql import SparkSession

from lakehouse.spark.settings import REQUIRED

_EXCLUDED_RULES = "spark.sql.optimizer.excludedRules"
# It fails on a correlated subquery in a select list over a union, and a batch often reads a union of old and new rows.
_BROKEN_RULE = "org.apache.spark.sql.catalyst.optimizer.PushProjectionThroughUnion"

Replaced = Mapping[str, str | None]
"""The session's own value of each setting that was changed, or None if it had none."""


def pin_settings(session: SparkSession) -> Replaced:
    own = {key: session.conf.get(key) for key in (*REQUIRED, _EXCLUDED_RULES)}
    rules = dict.fromkeys([*(own[_EXCLUDED_RULES] or "").split(","), _BROKEN_RULE])
    wanted = {**REQUIRED, _EXCLUDED_RULES: ",".join(filter(None, rules))}
    replaced = {key: value for key, value in own.items() if value != wanted[key]}
    for key in replaced:
        session.conf.set(key, wanted[key])
    return replaced


def restore_settings(session: SparkSession, replaced: Replaced) -> None:
    for key, value in replaced.items():
        if value is None:
            session.conf.unset(key)
        else:
            session.conf.set(key, value)
