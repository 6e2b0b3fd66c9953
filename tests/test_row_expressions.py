"""Each SQL expression that a constructor takes is checked as a query is, when the definitions load."""

import pytest

import lakehouse as lh
from tests.support.lake import events

raw = events("events")

PLACES = {
    "expect of a by_row": lambda sql: lh.by_row("a.b", raw, expect={"e": sql}),
    "lh.fail of a by_row": lambda sql: lh.by_row("a.b", raw, expect={"e": lh.fail(sql)}),
    "expect of a query": lambda sql: lh.query("a.b", "SELECT * FROM r", inputs={"r": raw}, expect={"e": sql}),
    "deleted_when of a latest": lambda sql: lh.latest("a.b", raw, key="id", deleted_when=sql),
    "deleted_when of a history": lambda sql: lh.history("a.b", raw, key="id", deleted_when=sql),
    "where in an aggregate": lambda sql: lh.aggregate("a.b", window="1h", metrics={"n": lh.count(raw, where=sql)}),
    "where in a trailing": lambda sql: lh.trailing(
        "a.b", raw, key="id", over="1h", metrics={"n": lh.max(raw, "id", where=sql)}
    ),
    "derive": lambda sql: lh.aggregate(
        "a.b", key="id", window="1h", metrics={"t": lh.max(raw, "t")}, derive={"d": sql}
    ),
}
WITH_A_CLOCK = {
    "expect of a source": lambda sql: events("other", expect={"e": lh.fail(sql)}),
    "expect of a reference": lambda sql: lh.reference(
        "a.b", raw.reader, schema="id string", key="id", expect={"e": sql}
    ),
    "lh.warn": lambda sql: lh.by_row("a.b", raw, expect={"e": lh.warn(sql)}),
}
CLOCKS = ["t < now()", "t > current_date", "unix_timestamp() > 0", "t > TIMESTAMP 'yesterday'"]
HIDDEN_CLOCKS = ["t > to_timestamp('10:00:00')", "t > CAST('T10' AS timestamp)"]
NEVER = {
    "count(*) OVER (PARTITION BY id) = 1": "looks at other rows",
    "lag(t) OVER (ORDER BY t) < t": "looks at other rows",
    "max(t) = t": "looks at other rows",
    "schema_of_variant_agg(parse_json(id)) = 'INT'": "looks at other rows",
    "id IN (SELECT id FROM raw.events)": "reads raw.events",
    "explode(array(true, false))": "several rows",
    "rand() < 0.5": "depends on chance",
    "aes_encrypt(id, '0123456789abcdef') > id": "depends on chance",
    "id = current_user()": "depends on the Spark session",
    "true FROM raw.events": "not one expression|not a SQL",
}
RIGHT = [
    "id != 'call now(please)' -- not rand()",
    "exists(array(id), x -> x = 'today')",
    "t > to_timestamp('10:00:00', 'HH:mm:ss') AND t > TIMESTAMP '2026-01-01 10:00:00'",
    "aes_encrypt(id, '0123456789abcdef', 'ECB') IS NOT NULL",
]


@pytest.mark.parametrize("place", [*PLACES, *WITH_A_CLOCK])
def test_an_expression_whose_value_does_not_depend_on_its_row_alone_is_refused_with_its_line(place):
    declare = (PLACES | WITH_A_CLOCK)[place]
    clocks = [*(HIDDEN_CLOCKS if place in PLACES else ()), *(CLOCKS if "trailing" in place else ())]
    for sql, cause in (NEVER | dict.fromkeys(clocks, "reads the clock")).items():
        with pytest.raises(lh.LakehouseError, match=rf"test_row_expressions.py:\d+.*({cause})|lake.py:\d+.*({cause})"):
            declare(sql)
    for sql in (*RIGHT, *(sql for sql in CLOCKS if sql not in clocks)):
        declare(sql)


@pytest.mark.parametrize("place", WITH_A_CLOCK)
def test_a_verdict_that_is_given_once_or_changes_no_row_may_read_the_clock_in_any_way(place):
    for sql in HIDDEN_CLOCKS:
        assert WITH_A_CLOCK[place](sql)


def test_sql_in_place_of_a_function_may_not_read_the_clock_through_a_literal():
    for literal in ("DATE 'today'", "timestamp '10:00:00'"):
        with pytest.raises(lh.LakehouseError, match=f"{literal} depends on the clock"):
            lh.by_row("a.b", raw)(f"SELECT * FROM rows WHERE t > {literal}")
    assert lh.by_row("a.b", raw)("SELECT * FROM rows WHERE t > DATE '2026-01-01' AND id != 'today'")
