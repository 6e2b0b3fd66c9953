"""Books whose credits and debits are summed on separate paths. At any one moment, the two are equal."""

import json
import threading
from contextlib import contextmanager
from itertools import count

import lakehouse as lh
from tests.support.lake import at, events

entries = events("entries", "id long, side string, amount long, t timestamp")


def transfer(number, amount=None, hours=0):
    """Both entries of a transfer land in one file."""
    entry = {"amount": number if amount is None else amount, "t": at(hours, seconds=number)}
    return [{"id": 2 * number, "side": "credit", **entry}, {"id": 2 * number + 1, "side": "debit", **entry}]


def total(side, of=entries, column=None, **options):
    """The sum of one side's amounts, or else of a `column` that has only those."""
    amount = column or f"if(side = '{side}', amount, 0)"
    sql = f"SELECT coalesce(sum({amount}), 0) AS total FROM e"
    return lh.query(f"books.{side}s", sql, inputs={"e": of}, **options)


def balance(credits, debits, **options):
    sql = "SELECT c.total AS credits, d.total AS debits FROM c CROSS JOIN d"
    return lh.query("books.balance", sql, inputs={"c": credits, "d": debits}, **options)


def recording(table, path):
    """A sink that appends each row that it is given to a file."""

    @lh.sink("sinks.books", table)
    def record(changes, batch):
        rows = changes.where("_change = 'insert'").select("credits", "debits").collect()
        with path.open("a") as file:
            file.writelines(f"{json.dumps(list(row))}\n" for row in rows)

    return record


def recorded(path):
    return [tuple(json.loads(line)) for line in path.read_text().splitlines()] if path.exists() else []


@contextmanager
def traffic(lake, rows=transfer, seconds=0.1):
    """Lands a file this often. Gives the numbers of those that have landed."""
    done, landed = threading.Event(), []

    def land():
        for number in count(1):
            path = lake.land("entries", rows(number), f".{number}")
            path.rename(path.with_name(f"live-{number:06}.jsonl"))
            landed.append(number)
            if done.wait(seconds):
                return

    (thread := threading.Thread(target=land)).start()
    try:
        yield landed
    finally:
        done.set()
        thread.join()
