"""Gives a session the settings that a run requires, and later its own again."""

from collections.abc import Mapping

from pyspark.sql import SparkSession

from lakehouse.spark.setup.settings import BEARS_ON_MEANING, REQUIRED

_EXCLUDED_RULES = "spark.sql.optimizer.excludedRules"
# It fails on a correlated subquery in a select list over a union, and a batch often reads a union of old and new rows.
_BROKEN_RULE = "org.apache.spark.sql.catalyst.optimizer.PushProjectionThroughUnion"

Replaced = Mapping[str, str | None]
"""The session's own value of each setting that was changed, or None if it had none."""


def pin_settings(session: SparkSession) -> Replaced:
    own = session.conf.getAll
    rules = dict.fromkeys([*own.get(_EXCLUDED_RULES, "").split(","), _BROKEN_RULE])
    defaults = {key: None for key in own if BEARS_ON_MEANING.fullmatch(key) and session.conf.isModifiable(key)}
    wanted = {**defaults, **REQUIRED, _EXCLUDED_RULES: ",".join(filter(None, rules))}
    replaced = {key: own.get(key) for key, value in wanted.items() if own.get(key) != value}
    _apply(session, {key: wanted[key] for key in replaced})
    return replaced


def restore_settings(session: SparkSession, replaced: Replaced) -> None:
    _apply(session, replaced)


def _apply(session: SparkSession, settings: Mapping[str, str | None]) -> None:
    for key, value in settings.items():
        if value is None:
            session.conf.unset(key)
        else:
            session.conf.set(key, value)
