"""The SQL of a dbt snapshot. A history keeps every change of its rows, and a query picks dbt's versions from that."""

from lakehouse.column_names import VALID_FROM, VALID_TO, quote
from lakehouse.dbt_projects.compilation import Snapshot

_UPDATED = "_dbt_updated"


def key_of(snapshot: Snapshot) -> list[str]:
    return [f"_dbt_key_{index}" for index in range(len(snapshot.key))]


def rows_sql(snapshot: Snapshot, sql: str) -> str:
    """The snapshot's own query, with its key and its time as columns. dbt takes any expression for those."""
    added = dict(zip(key_of(snapshot), snapshot.key, strict=True))
    added |= {_UPDATED: snapshot.updated_at} if snapshot.updated_at else {}
    return f"SELECT *, {', '.join(f'{value} AS {name}' for name, value in added.items())} FROM ({sql})"


def versions_sql(snapshot: Snapshot, history: str) -> str:
    """A key's life lasts from its insert to its delete. Where deletes are ignored, each key has one life."""
    key, sees_deletes = ", ".join(key_of(snapshot)), snapshot.hard_deletes != "ignore"
    of_key = f"OVER (PARTITION BY {key} ORDER BY {VALID_FROM})"
    in_life = f"PARTITION BY {key}, _dbt_life ORDER BY {VALID_FROM}"
    is_born = f"lag({VALID_TO}) {of_key} IS DISTINCT FROM {VALID_FROM}"
    is_gone = f"{VALID_TO} IS NOT NULL AND lead({VALID_FROM}) {of_key} IS DISTINCT FROM {VALID_TO}"
    life = f"count_if(_dbt_is_born) {of_key}" if sees_deletes else "0"
    if snapshot.check_columns is None:
        is_changed = f"{_UPDATED} > max({_UPDATED}) OVER ({in_life} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    else:
        is_changed = " OR ".join(f"{c} IS DISTINCT FROM lag({c}) OVER ({in_life})" for c in snapshot.check_columns)
    start = _UPDATED if snapshot.updated_at else VALID_FROM
    deletes = (
        f"UNION ALL SELECT *, {VALID_TO}, {VALID_TO}, true FROM changes WHERE _dbt_is_gone" if sees_deletes else ""
    )
    identity = " || '|' || ".join(f"coalesce(CAST({c} AS string), '')" for c in [*key_of(snapshot), "_dbt_start"])
    shown = {
        "dbt_scd_id": f"md5({identity})",
        "dbt_updated_at": "_dbt_start",
        "dbt_valid_from": "_dbt_start",
        "dbt_valid_to": f"coalesce(_dbt_end, {snapshot.valid_to_current or 'NULL'})",
    }
    if shows_deletes := snapshot.hard_deletes == "new_record":
        shown["dbt_is_deleted"] = "if(_dbt_is_deleted, 'True', 'False')"
    hidden = [*key_of(snapshot), VALID_FROM, VALID_TO, *([_UPDATED] if snapshot.updated_at else [])]
    hidden += [f"_dbt_{name}" for name in ("is_born", "is_gone", "life", "is_new", "at", "start", "is_deleted", "end")]
    columns = ", ".join(f"{value} AS {quote(snapshot.names.get(name, name))}" for name, value in shown.items())
    return f"""
        WITH gaps AS (SELECT *, {is_born} AS _dbt_is_born, {is_gone} AS _dbt_is_gone FROM {history}),
        lives AS (SELECT *, {life} AS _dbt_life FROM gaps),
        changes AS (SELECT *, lag({VALID_FROM}) OVER ({in_life}) IS NULL OR {is_changed} AS _dbt_is_new FROM lives),
        events AS (
            SELECT *, {VALID_FROM} AS _dbt_at, {start} AS _dbt_start, false AS _dbt_is_deleted
            FROM changes WHERE _dbt_is_new {deletes if sees_deletes else ""}
        ),
        ended AS (SELECT *, lead(_dbt_start) OVER (PARTITION BY {key} ORDER BY _dbt_at) AS _dbt_end FROM events)
        SELECT * EXCEPT ({", ".join(hidden)}), {columns} FROM ended
        {"" if shows_deletes else "WHERE NOT _dbt_is_deleted"}
    """
