"""Changes of the stored project's orders."""

import json

from tests.support.debezium import change
from tests.support.lake import at


def order(op, lsn, id, customer, day, total, details=None):
    """Its time is `lsn` minutes after midnight."""
    details = details or json.dumps({"date": f"day {day}", "Date": "another"})
    row = {"id": id, "customer": customer, "day": day, "total": f"{total}.00", "details": details}
    return change(op, row, lsn, at(0, lsn))


def deletion(lsn, id):
    return change("d", {"id": id}, lsn, at(0, lsn))
