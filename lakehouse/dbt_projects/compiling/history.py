"""Tells an incremental model that keeps history, which a full refresh would lose."""

from typing import Any

from sqlglot import exp

from lakehouse.sql.clock import readings_in
from lakehouse.sql.parsing import Parsed, is_placed

WAY_OUT = "Make it a snapshot, or leave it to dbt. If a full refresh is right for it, give it full_refresh=true."


def why_it_keeps_history(config: Any, code: str, parsed: Parsed) -> str | None:
    """`code` is the model's template with its macros, and `parsed` what that gives for a full refresh."""
    if config.materialized != "incremental" or config.full_refresh:
        return None
    if config.full_refresh is False:
        return "it has full_refresh=false"
    is_overwritten = config.incremental_strategy in ("insert_overwrite", "microbatch")
    is_appended = config.incremental_strategy == "append" or not (config.unique_key or is_overwritten)
    if is_appended and "is_incremental" not in code:
        return "each run appends all its rows again"
    keys = [config.get("partition_by")] if is_overwritten else [] if is_appended else [config.unique_key]
    named = {name.strip().lower() for key in keys if key for name in (key.split(",") if isinstance(key, str) else key)}
    for name, is_date in _columns_of_the_clock(parsed).items():
        if name in named or (is_appended and is_date):
            return f"its column {name} is the time of the run, and sets each run's rows apart"
    return None


def _columns_of_the_clock(parsed: Parsed) -> dict[str, bool]:
    """The columns that the clock goes into, each with whether it is nothing but the date of the run."""
    found: dict[str, bool] = {}
    aliases = [alias for alias in parsed.tree.find_all(exp.Alias) if is_placed(alias)]
    for alias in aliases:
        if readings := readings_in(parsed.of(alias)):
            found[alias.alias.lower()] = not alias.find(exp.Column) and all(each.is_of_date for each in readings)
    for alias in aliases:  # such as a key that is a hash of the date and an id
        if any(column.name.lower() in found for column in alias.find_all(exp.Column)):
            found.setdefault(alias.alias.lower(), False)
    return found
