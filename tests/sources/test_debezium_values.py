"""Each of Debezium's encodings, by each way that a value reaches a column, with each option."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import NamedTuple

import pytest

import lakehouse as lh
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.families.ingested.fill import Fill
from lakehouse.runtime.families.ingested.retry import retry
from tests.support.debezium import change, log, since_1970, unscaled

COLUMNS = {
    "day": "date",
    "at": "timestamp",
    "text": "string",
    "total": "decimal(38,4)",
    "rate": "double",
    "count": "bigint",
}
BORN, PAID = datetime(1961, 2, 3, 4, 5, 6, 789000, tzinfo=UTC), datetime(2026, 3, 1, 1, tzinfo=UTC)
BORN_MS, PAID_MS, FEBRUARY_1970_MS = since_1970(BORN, "milliseconds"), since_1970(PAID, "milliseconds"), 2678400000


class Quarantined(NamedTuple):
    """The reason has these words."""

    words: str


def time(name):
    return {"type": "int64", "name": f"io.debezium.time.{name}"}


def decimal(scale):
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}


VARIABLE = {"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}
NO_SCALE, NO_UNIT, NO_HANDLING = map(Quarantined, ("decimalScales", "epochUnit", "decimalHandling"))

# The embedded schema's field, the value that is sent, the declared column, and what that must hold.
NAMED = [
    (time("Date"), -3254, "day", date(1961, 2, 3)),
    (time("Date"), 20513, "at", datetime(2026, 3, 1, tzinfo=UTC)),
    (time("Date"), 20513, "text", "2026-03-01"),
    (time("Date"), 20513, "count", 20513),
    (time("Timestamp"), BORN_MS, "at", BORN),
    (time("Timestamp"), FEBRUARY_1970_MS, "at", datetime(1970, 2, 1, tzinfo=UTC)),
    (time("Timestamp"), BORN_MS, "day", date(1961, 2, 3)),
    (time("MicroTimestamp"), BORN_MS * 1000, "at", BORN),
    (time("MicroTimestamp"), BORN_MS * 1000, "text", "1961-02-03 04:05:06.789000"),
    (time("MicroTimestamp"), 9223372036825200000, "at", Quarantined("years 1 to 9999")),
    (time("NanoTimestamp"), BORN_MS * 10**6, "at", BORN),
    (time("ZonedTimestamp"), "1961-02-03T05:05:06.789+01:00", "at", BORN),
    (time("Time"), 3_600_000, "text", "01:00:00.000000"),
    (time("MicroTime"), 45_296_000_007, "text", "12:34:56.000007"),
    (time("MicroTime"), -3_600_000_000 * 30, "text", "-30:00:00.000000"),
    (time("MicroTime"), 3_600_000_000, "at", Quarantined("MicroTime")),
    (time("MicroDuration"), 3_600_000_000, "at", Quarantined("MicroDuration")),
    (time("Year"), 2026, "day", Quarantined("Year")),
    (decimal(1), unscaled(-15), "total", Decimal("-1.5")),
    (decimal(2), "1234", "total", Decimal("-26588.24")),
    (decimal(2), unscaled(1999), "text", "19.99"),
    (decimal(3), unscaled(5), "rate", 0.005),
    (decimal(0), unscaled(7), "count", 7),
    (decimal(-3), unscaled(7), "count", 7000),
    (decimal(30), unscaled(-(10**64)), "text", f"-1{'0' * 34}.{'0' * 30}"),
    (decimal(30), unscaled(10**40 + 10**26), "total", Decimal("10000000000.0001")),
    (decimal(0), unscaled(10**40), "total", Quarantined("decimal(38,4)")),
    (decimal(0), unscaled(10**70), "text", Quarantined("65 digits")),
    *(
        (decimal(4), unscaled(n), "total", Decimal(f"{n}E-4"))
        for n in (0, 128, 2**63, -(2**64), 10**38 - 1, 1 - 10**38)
    ),
    *((decimal(0), n, "total", Decimal(n)) for n in (999, 1000, 20261231)),
    (decimal(2), 10.25, "total", Decimal("10.25")),
    (decimal(0), 1000, "text", "1000"),
    (decimal(0), 1000, "rate", 1000.0),
    (decimal(0), 1000, "count", 1000),
    (VARIABLE, {"scale": 1, "value": unscaled(128)}, "total", Decimal("12.8")),
    (VARIABLE, {"scale": 1, "value": unscaled(128)}, "text", "12.8"),
    ({"type": "string"}, "1234", "total", Decimal(1234)),
    ({"type": "string"}, "1234", "text", "1234"),
    ({"type": "double"}, 123456789.125, "rate", 123456789.125),
    ({"type": "bytes", "name": "io.debezium.data.Bits"}, "1234", "count", Quarantined("binary")),
    ({"type": "int32"}, 202603, "day", Quarantined("dateFormat")),
    ({"type": "int64"}, PAID_MS // 1000, "at", PAID),
]
BARE = [
    (None, 20513, "day", date(2026, 3, 1)),
    (None, 0, "at", datetime(1970, 1, 1, tzinfo=UTC)),
    *((None, PAID_MS * factor, "at", PAID) for factor in (1, 1000, 10**6)),
    (None, BORN_MS * 1000, "at", BORN),
    *((None, n, "at", NO_UNIT) for n in (86_400_000, FEBRUARY_1970_MS, FEBRUARY_1970_MS * 1000, BORN_MS)),
    (None, "2026-03-01T01:00:00Z", "at", PAID),
    (None, unscaled(1999), "total", NO_SCALE),
    *((None, "1234", column, NO_HANDLING) for column in ("total", "rate", "count")),
    (None, "1234", "text", "1234"),
    (None, "12.50", "total", Decimal("12.5")),
    (None, 7.25, "total", Decimal("7.25")),
    *((None, 1000, column, 1000) for column in ("total", "rate", "count")),
    (None, {"scale": 1, "value": unscaled(128)}, "total", Decimal("12.8")),
]
SCALES = {f"{way}{column}": 2 for way in ("", "list_", "parts.", "by_key.") for column in ("total", "rate")}
# What each option changes. An embedded schema overrules those that stand in for it.
WITH_OPTIONS = {
    "scales and milliseconds": (
        {"decimalScales": SCALES, "epochUnit": "ms"},
        [
            (None, unscaled(1999), "total", Decimal("19.99")),
            (None, unscaled(1999), "rate", 19.99),
            (None, "1234", "total", Decimal("-26588.24")),
            (None, 1000, "total", Decimal(1000)),
            (None, FEBRUARY_1970_MS, "at", datetime(1970, 2, 1, tzinfo=UTC)),
            (None, PAID_MS * 1000, "at", Quarantined("years 1 to 9999")),
            (decimal(1), unscaled(15), "total", Decimal("1.5")),
            (time("MicroTimestamp"), BORN_MS * 1000, "at", BORN),
        ],
    ),
    "precise in a zone": (
        {"decimalHandling": "precise", "timeZone": "Asia/Tokyo"},
        [
            (None, unscaled(1999), "total", NO_SCALE),
            (None, "1234", "total", NO_SCALE),
            (None, 1000, "total", Decimal(1000)),
            *((None, (PAID_MS + 9 * 3_600_000) * factor, "at", PAID) for factor in (1, 1000, 10**6)),
            (time("Timestamp"), PAID_MS + 9 * 3_600_000, "at", PAID),
            (time("ZonedTimestamp"), "2026-03-01T01:00:00Z", "at", PAID),
        ],
    ),
    "string and microseconds": (
        {"decimalHandling": "string", "epochUnit": "us"},
        [
            *((None, "1234", column, 1234) for column in ("total", "rate", "count")),
            (None, unscaled(1999), "total", Quarantined("not a readable")),
            (None, FEBRUARY_1970_MS * 1000, "at", datetime(1970, 2, 1, tzinfo=UTC)),
            (decimal(2), "1234", "total", Decimal("-26588.24")),
        ],
    ),
    "double and seconds": (
        {"decimalHandling": "double", "epochUnit": "s"},
        [
            (None, 19.99, "total", Decimal("19.99")),
            (None, 1000, "total", Decimal(1000)),
            (None, PAID_MS // 1000, "at", PAID),
        ],
    ),
}


def struct(name, field):
    return {"type": "struct", "fields": [field | {"field": name}]}


# For each way: the row and its schema, given the column, the value and its field; and the value in a stored row.
WAYS = {
    "column": (lambda c, v, f: ({c: v}, struct(c, f)), lambda c, row: row[c]),
    "delete": (lambda c, v, f: ({c: v}, struct(c, f)), lambda c, row: row[c]),
    "other spelling": (lambda c, v, f: ({c.upper(): v}, struct(c.upper(), f)), lambda c, row: row[c]),
    "array": (
        lambda c, v, f: ({f"list_{c}": [None, v]}, struct(f"list_{c}", {"type": "array", "items": f})),
        lambda c, row: row[f"list_{c}"][1],
    ),
    "struct": (lambda c, v, f: ({"parts": {c: v}}, struct("parts", struct(c, f))), lambda c, row: row["parts"][c]),
    "map": (
        lambda c, v, f: ({"by_key": {"k": {c: v}}}, struct("by_key", {"type": "map", "values": struct(c, f)})),
        lambda c, row: dict(row["by_key"])["k"][c],
    ),
}
FLAT = ", ".join(f"{name} {type_}" for name, type_ in COLUMNS.items())
LISTS = ", ".join(f"list_{name} array<{type_}>" for name, type_ in COLUMNS.items())
SCHEMA = f"id string, {FLAT}, {LISTS}, parts struct<{FLAT}>, by_key map<string, struct<{FLAT}>>"


def envelopes(cases, ways):
    for way in ways:
        for number, (field, value, column, _) in enumerate(cases):
            row, schema = WAYS[way][0](column, value, field or {})
            payload = change("d" if way == "delete" else "c", {"id": f"{way}:{number}", **row}, number + 1)
            images = [schema | {"field": image} for image in ("before", "after")]
            yield {"schema": {"type": "struct", "fields": images}, "payload": payload} if field else payload


def wrong_cells(lake, table, cases, ways):
    stored = {row["id"]: row for row in lake.iceberg(table).scan().to_arrow().to_pylist()}
    reasons = {}
    for record, reason in lake.quarantine(table, "record", "reason"):
        payload = json.loads(record).get("payload") or json.loads(record)
        reasons[(payload["after"] or payload["before"])["id"]] = reason
    wrong = []
    for way in ways:
        for number, (field, value, column, expected) in enumerate(cases):
            id_ = f"{way}:{number}"
            found = WAYS[way][1](column, stored[id_]) if id_ in stored else reasons[id_]
            is_quarantined = isinstance(expected, Quarantined)
            if not (expected.words in reasons.get(id_, "") if is_quarantined else found == expected):
                wrong.append(f"{way}: {value!r} as {field} gave {column} {found!r}, not {expected!r}")
    return wrong


def test_every_encoding_gives_its_value_or_is_quarantined_wherever_it_stands(lake, compiled):
    lake.land("rows", list(envelopes(NAMED + BARE, WAYS)))
    lake.run(table := log("rows", SCHEMA))
    assert not (wrong := wrong_cells(lake, table, NAMED + BARE, WAYS)), "\n".join(wrong)


@pytest.mark.parametrize(("options", "cases"), WITH_OPTIONS.values(), ids=WITH_OPTIONS)
def test_an_option_settles_what_no_schema_tells(lake, options, cases):
    ways, schema = (WAYS, SCHEMA) if "decimalScales" in options else (["column", "delete"], f"id string, {FLAT}")
    lake.land("rows", list(envelopes(cases, ways)))
    lake.run(table := log("rows", schema, lh.Files("rows", options=options)))
    assert not (wrong := wrong_cells(lake, table, cases, ways)), "\n".join(wrong)


def test_a_decimal_without_a_schema_waits_in_quarantine_until_its_scale_is_given(lake):
    schema = "id int, total decimal(10,4)"
    lake.land("rows", [change("c", {"id": 1, "total": unscaled(1999)}, 1)])
    lake.run(table := log("rows", schema))
    assert not lake.rows(table, "total")
    list(retry(lake.context, log("rows", schema, lh.Files("rows", options={"decimalScales": {"total": 2}}))))
    assert (lake.rows(table, "total"), lake.quarantine(table, "reason")) == ({Decimal("19.99"): 1}, {})


def test_a_field_that_is_declared_later_gets_its_value_or_stays_rescued(lake):
    # Only a schema shows that a number is no count of days, or that text is bytes, and `_rescued` has none.
    untold = [(2026, "day"), (202603, "day"), ("1234", "rate"), ("1234", "count"), (unscaled(10**70), "text")]
    cases = [case for case in NAMED + BARE if case[1:3] not in untold]
    lake.land("rows", list(envelopes(cases, ["column"])))
    lake.run(log("rows", "id string"))
    list(Fill(lake.context, table := log("rows", f"id string, {FLAT}"), ALL_TIME).run())
    stored = {row["id"]: row for row in lake.iceberg(table).scan().to_arrow().to_pylist()}
    assert len(stored) == len(cases)
    left = set()
    for number, (_, value, column, expected) in enumerate(cases):
        row = stored[f"column:{number}"]
        if row[column] is None:
            assert column in json.loads(row["_rescued"])
            left |= set() if isinstance(expected, Quarantined) else {str(value)}
        else:
            assert row[column] == expected, (value, column)
    # `_rescued` holds only text, which does not tell these numbers from Base64, or those from Debezium's own times.
    assert left == {"1000", "1234", "20261231", "20513", str(PAID_MS // 1000)}
