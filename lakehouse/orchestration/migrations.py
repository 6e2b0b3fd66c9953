"""Keeps a tick cheap on Dagster's default storage."""

from functools import cache
from types import SimpleNamespace

from lakehouse.orchestration.private import private

_MODULE, _WITHOUT = "dagster._core.storage.sql", "each tick of a sensor takes more CPU"


@cache
def remember_migrations() -> None:
    """Dagster opens its SQLite storage for each tick, and loads all its migration scripts to find the newest, thrice.

    That takes twice as long as the rest of a tick. After this call, the process loads them once.
    """
    if scripts := private(_MODULE, "ScriptDirectory", without=_WITHOUT):
        private(_MODULE, without=_WITHOUT).ScriptDirectory = SimpleNamespace(from_config=cache(scripts.from_config))
