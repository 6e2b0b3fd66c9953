"""Translates what dbt's manifest says of a node."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import agate
from dbt.adapters.spark.impl import SparkAdapter

from lakehouse.column_names import quote
from lakehouse.dbt_projects.compilation import Kind, Snapshot, Test
from lakehouse.errors import DeclarationError
from lakehouse.kinds.checks import plain_name

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(["view", "ephemeral"], "view"),
    **dict.fromkeys(["table", "incremental", "materialized_view", "streaming_table", "dynamic_table"], "table"),
    "seed": "seed",
    "snapshot": "snapshot",
    "test": "test",
}
_TAG = re.compile(r"[\w.-]{1,63}", re.ASCII)


def name_of(node: Any) -> str:
    return f"{node.schema}.{node.identifier}"


def kind_of(node: Any) -> Kind | None:
    """None for a materialization that is the project's own."""
    if node.resource_type in ("source", "operation"):
        return "source" if node.resource_type == "source" else "hook"
    return _KINDS.get(node.config.materialized)


def options_of(node: Any, groups: Mapping[str, Any]) -> dict[str, Any]:
    """Its keywords. The asset is as dagster-dbt would make it, so that either can take a model over."""
    meta = {**node.meta, **(node.config.meta or {})}
    own, dagster = meta.get("lakehouse") or {}, meta.get("dagster") or {}
    if not isinstance(own, Mapping) or not isinstance(dagster, Mapping):
        raise DeclarationError("Under meta, lakehouse and dagster each take names with their values.")
    described = {"description": node.description} if node.description else {}
    if node.resource_type == "test":
        return {**described, **own}
    group = node.config.get("group") if node.resource_type != "source" else None
    owners = dagster.get("owners") or _owners(groups.get(group or ""), meta.get("owner"))
    return {
        **described,
        "columns": {name: column.description for name, column in node.columns.items() if column.description},
        "asset_key": dagster.get("asset_key") or _asset_key(node),
        "group": plain_name(dagster.get("group") or group or node.schema),
        "owners": list(owners),
        "tags": {tag: "" for tag in (*node.tags, *node.config.get("tags", ())) if _TAG.fullmatch(tag)},
        **own,
    }


def _asset_key(node: Any) -> list[str]:
    if node.resource_type == "source":
        return [node.source_name, node.name]
    if getattr(node, "version", None):
        return [node.alias]
    return [node.name] if node.config.schema is None else [node.config.schema, node.name]


def _owners(group: Any, named: object) -> list[str]:
    """Dagster takes an address, or else a team."""
    given = (group.owner.email or group.owner.name) if group else named
    listed = [given] if isinstance(given, str) else given if isinstance(given, list) else []
    return [text if "@" in text[1:] else f"team:{plain_name(text.lstrip('@#'))}" for text in map(str, listed)]


def seed_types(node: Any, table: agate.Table) -> list[str]:
    given = node.config.column_types
    return [given.get(name) or SparkAdapter.convert_type(table, index) for index, name in enumerate(table.column_names)]


def snapshot_of(config: Any, columns: Sequence[str]) -> Snapshot:
    """`columns` are those of its query, if it checks them all."""
    if config.strategy not in ("timestamp", "check"):
        raise DeclarationError(f"Its strategy is {config.strategy}. lakehouse has timestamp and check.")
    checked = list(map(quote, columns)) if config.check_cols == "all" else config.check_cols
    older = "invalidate" if config.get("invalidate_hard_deletes") else "ignore"
    return Snapshot(
        key=[config.unique_key] if isinstance(config.unique_key, str) else config.unique_key,
        updated_at=config.updated_at,
        check_columns=checked if config.strategy == "check" else None,
        hard_deletes=config.get("hard_deletes") or older,
        names={name: other for name, other in config.snapshot_meta_column_names.to_dict().items() if other},
        valid_to_current=config.dbt_valid_to_current,
    )


def tests_of(node: Any, subject: str, sql: str) -> Iterator[tuple[str, Test, str]]:
    """The suffix of the table, the check and the query for each threshold that a test has."""
    config, name = node.config, plain_name(node.name)
    only_warns = config.severity.lower() == "warn"
    thresholds = {"": (config.warn_if if only_warns else config.error_if, only_warns)}
    if not only_warns and config.warn_if != config.error_if:
        thresholds["_warning"] = config.warn_if, True
    for suffix, (condition, is_warning) in thresholds.items():
        failures = sql  # Unless a number decides, the check has the rows themselves.
        if (config.fail_calc, condition.replace(" ", "")) not in (("count(*)", "!=0"), ("count(*)", ">0")):
            rows = sql if config.limit is None else f"SELECT * FROM ({sql}) LIMIT {config.limit}"
            failures = f"SELECT * FROM (SELECT {config.fail_calc} AS failures FROM ({rows})) WHERE failures {condition}"
        yield suffix, Test(name=name + suffix, subject=subject, only_warns=is_warning), failures
