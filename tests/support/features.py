"""Metrics and point-in-time joins in plain Python, to compare tables with."""

import math
from collections import Counter

import lakehouse as lh

SCHEMA = "id string, key string, t timestamp, amount int, item string"


def all_metrics(table):
    return {
        "n": lh.count(table),
        "large": lh.sum(table, "amount", where="amount > 4"),
        "least": lh.min(table, "amount"),
        "most": lh.max(table, "item"),
        "mean": lh.mean(table, "amount"),
        "items": lh.count_distinct(table, "item"),
        "about": lh.count_distinct(table, "item", approximate=True),
        "p75": lh.percentile(table, "amount", 0.75),
        "earliest": lh.first(table, "item"),
        "newest": lh.last(table, "amount"),
        "top": lh.top(table, "amount", 2),
    }


def measured(rows):
    """What `all_metrics` gives for so few rows that sketches are exact. They are in the order of their arrival."""
    amounts = sorted(row["amount"] for row in rows if row["amount"] is not None)
    items = {row["item"] for row in rows} - {None}

    def in_time(column):
        return [row[column] for row in sorted(rows, key=lambda row: row["t"]) if row[column] is not None]

    return {
        "n": len(rows),
        "large": sum(amount for amount in amounts if amount > 4) or None,
        "least": min(amounts, default=None),
        "most": max(items, default=None),
        "mean": sum(amounts) / len(amounts) if amounts else None,
        "items": len(items),
        "about": len(items),
        "p75": float(amounts[math.ceil(0.75 * len(amounts)) - 1]) if amounts else None,
        "earliest": next(iter(in_time("item")), None),
        "newest": next(reversed(in_time("amount")), None),
        "top": amounts[::-1][:2],
    }


def before(rows, key, time, length):
    return [row for row in rows if key is not None and row["key"] == key and time - length <= row["t"] < time]


def last_known(rows, key, time, within=None):
    """Of rows at one time, the last to arrive counts."""
    known = [row for row in rows if key is not None and row["key"] == key and row["t"] <= time]
    known = [row for row in known if within is None or time - row["t"] <= within]
    return max(reversed(known), key=lambda row: row["t"], default=None)


def as_multiset(rows):
    return Counter(frozenset((k, tuple(v) if isinstance(v, list) else v) for k, v in row.items()) for row in rows)


def require_rows(lake, table, expected, columns=None):
    """Compares the columns that the expected rows have."""
    stored = lake.iceberg(table).scan(selected_fields=tuple(columns or (expected[0] if expected else "*")))
    stored, expected = as_multiset(stored.to_arrow().to_pylist()), as_multiset(expected)
    wrong = [[dict(sorted(row)) for row in list(rows)[:3]] for rows in (stored - expected, expected - stored)]
    assert stored == expected, f"{table.name} has {wrong[0]}, and lacks {wrong[1]}"
