"""A sink that keeps a PostgreSQL table equal to a lake table, exactly once."""

from collections.abc import Sequence
from contextlib import closing
from itertools import islice

import psycopg2
from psycopg2 import sql
from psycopg2.extras import execute_values
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import lakehouse as lh


def to_postgres(
    name: str, table: lh.Table, uri: str, target: str, key: Sequence[str], columns: Sequence[str]
) -> lh.Table:
    """`target` must exist, with these `columns` and the primary key `key`."""

    @lh.sink(name, table)
    def publish(changes: DataFrame, batch: str) -> None:
        # One transaction has the rows and the batch's id, so a repeat, or a run that has fallen behind, does nothing.
        with closing(psycopg2.connect(uri)) as connection, connection, connection.cursor() as cursor:
            cursor.execute("CREATE TABLE IF NOT EXISTS lakehouse_sinks (sink text PRIMARY KEY, batch text)")
            cursor.execute(
                "INSERT INTO lakehouse_sinks AS last VALUES (%s, %s) "
                "ON CONFLICT (sink) DO UPDATE SET batch = excluded.batch WHERE last.batch < excluded.batch",
                (name, batch),
            )
            if not cursor.rowcount:
                return
            into, keys, values = sql.Identifier(target), _names(key), _names(columns)
            # PostgreSQL reads each row's JSON in the types of its own table.
            given = sql.SQL("FROM (VALUES %s) v (line), json_populate_record(NULL::{}, line::json) r").format(into)
            delete = sql.SQL("DELETE FROM {} WHERE ({}) IN (SELECT {} {})").format(into, keys, _names(key, "r"), given)
            insert = sql.SQL("INSERT INTO {} ({}) SELECT {} {}").format(into, values, _names(columns, "r"), given)
            # Inserted keys are deleted too, so that it is safe to be given every row again.
            for statement, rows in ((delete, changes), (insert, changes.where("_change = 'insert'"))):
                lines = rows.select(
                    F.to_json(F.struct(*(rows[column] for column in columns)), _EXACT)
                ).toLocalIterator()
                while page := list(islice(lines, 1000)):
                    execute_values(cursor, statement, page, page_size=1000)

    return publish


_EXACT = {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"}


def _names(columns: Sequence[str], *table: str) -> sql.Composable:
    return sql.SQL(", ").join(sql.Identifier(*table, column) for column in columns)
