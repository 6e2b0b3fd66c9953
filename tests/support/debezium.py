"""Envelopes as Debezium's connectors write them."""

from base64 import b64encode
from datetime import UTC, datetime, timedelta

import lakehouse as lh
from tests.support.lake import at

UNAVAILABLE = "__debezium_unavailable_value"


def since_1970(time, unit):
    return (time.replace(tzinfo=UTC) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(**{unit: 1})


def change(op, row, lsn, time=None, /, **source):
    """A change in PostgreSQL's log. Without an `lsn`, `source` gives the position."""
    source = {"ts_ms": since_1970(time or at(0), "milliseconds"), "lsn": lsn} | source
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": since_1970(at(9), "milliseconds")}


def update(before, after, lsn, time=None, /, **source):
    """An update from a table whose log has the old row too."""
    return change("u", after, lsn, time, **source) | {"before": before}


def in_binlog(op, row, pos, time=None, file="bin.000007"):
    return change(op, row, None, time, file=file, pos=pos, row=0)


def snapshot(rows, lsn, time=None, /, **source):
    marks = ["true"] * (len(rows) - 1) + ["last_in_data_collection"]
    return [change("r", row, lsn, time, snapshot=mark, **source) for row, mark in zip(rows, marks, strict=True)]


def embedding(envelope, **encodings):
    """Adds a schema. Each encoding is a logical name, or one with its scale."""
    fields = [{"field": name, "type": "string"} for name in envelope["after"] if name not in encodings]
    for name, encoding in encodings.items():
        logical, *scale = encoding if isinstance(encoding, tuple) else (encoding,)
        fields.append({"field": name, "name": logical} | ({"parameters": {"scale": str(*scale)}} if scale else {}))
    images = [{"type": "struct", "field": image, "fields": fields} for image in ("before", "after")]
    return {"schema": {"type": "struct", "fields": [*images, {"field": "op", "type": "string"}]}, "payload": envelope}


def unscaled(number):
    """As Java's BigInteger.toByteArray, in Base64."""
    return b64encode(number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, signed=True)).decode()


def log(name, schema, reader=None, **settings):
    return lh.source(f"raw.{name}", reader or lh.Files(name), schema=schema, envelope="debezium", **settings)
