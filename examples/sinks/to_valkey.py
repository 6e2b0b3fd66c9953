"""A sink that keeps an online copy of a lake table in Valkey or Redis, with a JSON value for each key."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from valkey import Valkey

import lakehouse as lh

_EXACT = {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX", "ignoreNullFields": "false"}


def to_valkey(name: str, table: lh.Table, url: str, key: Sequence[str]) -> lh.Table:
    """`table` must have one row for each `key`, whose columns are text or whole numbers."""

    @lh.sink(name, table)
    def publish(changes: DataFrame, batch: str) -> None:
        # An update is a delete and an insert. Only the insert is sent, so that a reader never finds the key missing.
        row = F.to_json(F.struct(*(changes[column] for column in changes.columns if column != "_change")), _EXACT)
        values = changes.groupBy(*(changes[column] for column in key)).agg(
            F.max(F.when(changes._change == "insert", row))
        )
        rows = values.toLocalIterator()
        with Valkey.from_url(url) as store:
            while page := list(islice(rows, 1000)):
                with store.pipeline() as transaction:
                    # A run that has fallen behind another must not bring old values back.
                    transaction.watch(name)  # type: ignore[no-untyped-call]
                    if isinstance(last := transaction.get(name), bytes) and last.decode() > batch:
                        return
                    transaction.multi()
                    transaction.set(name, batch)
                    for *parts, value in page:
                        if value:
                            transaction.set(_entry(name, parts), value)
                        else:
                            transaction.delete(_entry(name, parts))
                    transaction.execute()

    return publish


def lookup(store: Valkey, name: str, *key: str | int) -> dict[str, Any] | None:
    """The row that the sink `name` last sent for this key."""
    value = store.get(_entry(name, key))
    return json.loads(value) if isinstance(value, bytes | str) else None


def _entry(name: str, key: Sequence[object]) -> str:
    return f"{name}:{json.dumps(list(key))}"
