"""Reads back what the commands print."""

import json


def by_table(done):
    """Of `status --json`."""
    return {item["table"]: item for item in json.loads(done.stdout)}


def column(status, key):
    """Leaves out the tables that have nothing under this key."""
    return {table: item[key] for table, item in status.items() if item[key]}
