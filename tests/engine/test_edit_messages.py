"""What `run`, `plan`, `preview` and `verify` say of an edit."""

import pytest

import lakehouse as lh
from lakehouse.cli.verify import advice
from lakehouse.operations.plan import plan
from lakehouse.operations.preview import Preview
from lakehouse.planning.ranges import ALL_TIME
from lakehouse.runtime.pipeline import with_upstream
from tests.support import books
from tests.support.lake import at, events, row

raw, other = events("e", "id string, key string, t timestamp, n int"), events("other")


def planned(lake, table):
    lake.context.tables = with_upstream([table])
    return next(item for item in plan(lake.context) if item.table == table.name)


def test_an_edit_that_needs_a_rebuild_is_named_and_a_typo_in_it_has_its_file_and_line(lake, tmp_path):
    def in_file(column):
        (tmp_path / "m").mkdir(exist_ok=True)
        (tmp_path / "m/q.sql").write_text(f"\n-- A note.\nSELECT key,\n  sum({column}) AS n\nFROM raw.e GROUP BY key")
        return lh.queries(tmp_path, tables=[raw])["m.q"]

    def inline(column):
        return lh.query("m.inline", f"\n  SELECT key,\n  sum({column}) AS n FROM e GROUP BY key", inputs={"e": raw})

    def counts(table=raw, **settings):
        return lh.aggregate("m.counts", **{"window": "1h", "metrics": {"n": lh.count(table)}} | settings)

    lake.land("e", [row("a", at(0), n=1)])
    lake.run(in_file("n"), inline("n"), counts(since=at(0)))
    with pytest.raises(lh.LakehouseError, match=r"m/q\.sql:4: .*`totl` cannot be resolved"):
        lake.run(in_file("totl"))
    with pytest.raises(lh.LakehouseError, match=r"messages\.py:\d+, line 3 of the query: .*`totl` cannot be resolved"):
        lake.run(inline("totl"))

    for table, change in [
        (in_file("2 * n"), "its text changed"),
        (counts(since=at(0), key="key", window="2h"), "its key and window changed"),
        (counts(since=at(1)), "its since changed"),
        (counts(), "one of its settings was taken away"),
        (counts(other, since=at(0)), "it read raw.e, and now reads raw.other"),
        (lh.by_time("m.counts", inputs={"e": raw}, event_time="window_start")("SELECT 1"), "has become an lh.by_time"),
    ]:
        assert change in planned(lake, table).detail


def test_exchanged_inputs_show_in_the_plan_and_a_rename_of_one_does_not(lake):
    def stacked(x, y):
        return lh.query("m.q", "SELECT id, t FROM x UNION ALL SELECT upper(id), t FROM y", inputs={"x": x, "y": y})

    lake.land("e", [row("a", at(0))])
    lake.run(stacked(raw, other))
    item = planned(lake, stacked(other, raw))
    assert (item.change, item.action) == ("changed", "continue")
    assert "lakehouse backfill m.q --from 2026-03-01T00:00" in item.detail

    renamed = stacked(raw, events("renamed", reader=lh.Files("other"), renamed_from="raw.other"))
    assert planned(lake, renamed).change == "downstream"
    lake.run(renamed)
    lake.context.tables = with_upstream([renamed])
    assert plan(lake.context) == []


def test_preview_shows_the_old_values_of_a_column_whose_type_changes(lake):
    lake.land("e", [row("a", at(0), n=7), row("lost", at(1), n=8), row("same", at(2))])
    lake.run(lh.by_row("m.rows", raw)("SELECT id, t, n FROM rows"))
    edited = lh.by_row("m.rows", raw)("SELECT id, t, nullif(concat('#', n), '#8') AS n FROM rows")
    lake.context.tables = with_upstream([edited])
    (found,) = Preview(lake.context, edited, ALL_TIME).run(lambda _: None)
    assert found.columns == {"n": "from int to string"}
    assert [(line[0], line.partition('"n":')[2]) for line in found.samples] == [
        ("-", "7}"),
        ("+", '"#7"}'),
        ("-", "8}"),
        ("+", "null}"),
    ]


def test_preview_takes_the_inputs_of_a_new_table_at_one_moment(lake):
    credits, debits = books.total("credit"), books.total("debit")
    lake.land("entries", books.transfer(1))
    lake.run(credits, debits)
    lake.land("entries", books.transfer(2))
    lake.run(credits)
    lake.context.tables = with_upstream([balance := books.balance(credits, debits)])
    (found,) = Preview(lake.context, balance, ALL_TIME).run(lambda _: None)
    assert found.samples == ['+ {"credits":1,"debits":1}']


def test_verify_blames_an_edit_only_where_older_code_wrote_the_rows(lake, tmp_path):
    def declared(sql):
        return lh.by_row("m.rows", raw)(lambda rows: rows.selectExpr("t", sql + outside.read_text() + " AS n"))

    (outside := tmp_path / "outside").write_text("")
    lake.land("e", [row("a", at(0), n=1)])
    lake.run(table := declared("n"))
    lake.land("e", [row("b", at(1), n=2)])
    lake.run(edited := declared("2 * n"))
    assert "has changed since they were written" in advice(edited, lake.verify(edited))

    outside.write_text(" + 1")
    for each in (table, edited):
        assert "The cause is not known" in advice(each, lake.verify(each))
        assert "has changed" not in advice(each, lake.verify(each))
