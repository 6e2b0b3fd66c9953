"""Code runs only once its plan proves that it keeps its kind's contract."""

import random
import sys
from importlib import import_module

import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from tests.support.contract_cases import NAMES, RAW, RIGHT, SCHEMA, deep, misjudged, parse
from tests.support.lake import at, events, row

ROWS = [{"id": "1", "user": "u", "country": "de", "n": 1, "t": at(1)}]
# A stamp differs each time, and Spark Connect cannot checkpoint a deep plan.
COMPARABLE = [(k, code) for k, code in RIGHT if k is not parse and code is not deep and "loaded_at" not in str(code)]


@pytest.fixture
def raw(lake):
    lake.land("rows", ROWS)
    lake.run(table := events("rows", SCHEMA))
    return table


def test_the_check_refuses_each_wrong_or_doubtful_construct_and_proves_each_right_one(spark):
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert misjudged(spark) == []


def test_code_that_is_not_proved_fails_its_table_with_its_line_and_writes_nothing(lake, raw):
    def by_row(**settings):
        return lh.by_row("wrong.table", raw, **settings)

    stamped, first = "SELECT *, now() AS at FROM rows", "SELECT * FROM rows LIMIT 1"
    for table, words in {
        by_row()(lambda rows: rows.withColumn("n", F.lit(rows.agg(F.max("n")).first()[0]))): "an action on an input",
        by_row()(lambda rows: rows.withColumn("n", F.lit(rows.where("n = 1").count()))): "an action on an input",
        by_row()(
            "SELECT rows.* FROM rows JOIN lake.raw.rows other USING (id)"
        ): "lake.raw.rows is not among its inputs",
        by_row()(lambda rows: rows.join(rows.sparkSession.table("lake.raw.rows"), "id", "anti")): "not among its",
        by_row(expect={"fresh": "t > at - INTERVAL 1 DAY"})(stamped): "the stamp at .* the expectation fresh",
        lh.by_key("wrong.table", inputs={"rows": raw}, key="id", event_time="at")(stamped): "its event time depends",
        lh.source("wrong.table", raw.reader, schema=SCHEMA, event_time="t", parse=first): "LIMIT",
    }.items():
        with pytest.raises(lh.LakehouseError, match=f"{__file__}:.* break the contract .*{words}.*unchecked=True"):
            lake.step(table)
        assert not lake.store.catalog.table_exists(table.name)


def test_an_error_in_the_checker_fails_the_table_unless_it_is_unchecked(lake, raw, monkeypatch):
    monkeypatch.setattr("lakehouse.declaring.code.plans.read_text", lambda *_: 1 / 0)
    with pytest.raises(lh.LakehouseError, match=r"could not be checked .*ZeroDivisionError.*unchecked=True"):
        lake.step(lh.by_row("t.first", raw)("SELECT * FROM rows"))
    lake.run(unchecked := lh.by_row("t.first", raw, unchecked=True)("SELECT * FROM rows LIMIT 5"))
    assert lake.rows(unchecked, "id") == {"1": 1}


def test_a_stamp_and_an_action_on_a_lookup_run_without_a_warning_and_verify(lake, raw):
    @lh.by_row("t.stamped", raw, lookups={"all": raw})
    def stamped(rows, all):
        return rows.withColumns({"most": F.lit(all.count()), "loaded_at": F.current_timestamp()})

    lake.run(stamped)
    assert lake.rows(stamped, "id", "most") == {("1", 1): 1}
    assert lake.verify(stamped).outcome == "right"
    lake.sql("UPDATE lake.t.stamped SET most = 2")
    assert lake.verify(stamped).outcome == "wrong"


def test_what_only_spark_can_tell_of_a_query_or_an_expression_fails_its_table(lake, spark, raw):
    spark.udf.register("drawn", F.udf(lambda n: n, "int").asNondeterministic())
    spark.udf.register("same", F.udf(lambda n: n, "int"))

    def tables(sql):
        counted = {"key": "n", "window": "1h", "metrics": {"t": lh.max(raw, "t")}}
        yield lh.query("t.query", f"SELECT id FROM r WHERE {sql}", inputs={"r": raw})
        yield lh.by_row("t.expect", raw, expect={"e": sql})(lambda rows: rows)
        yield lh.aggregate("t.where", window="1h", metrics={"n": lh.count(raw, where=sql)})
        yield lh.aggregate("t.derive", **counted, derive={"d": sql})
        yield lh.latest("t.deleted", raw, key="id", deleted_when=sql)

    for sql, words in {"drawn(n) > 0": "declared non-deterministic", "t > '10:00:00'": "depends on the clock"}.items():
        for table in tables(sql):
            with pytest.raises(lh.LakehouseError, match=words):
                lake.step(table)
    for table in tables("same(n) > 0 AND string(n) != 'today'"):
        assert lake.step(table)


def test_functions_whose_library_makes_a_temporary_view_take_turns(lake, tmp_path, monkeypatch):
    (tmp_path / "a_library.py").write_text(
        "import time\n"
        "def through_a_view(rows):\n"
        "    rows.createOrReplaceTempView('shared')\n"
        "    time.sleep(0.3)\n"
        "    return rows.sparkSession.sql('SELECT * FROM shared')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "a_library", raising=False)
    tables = [
        lh.by_row(f"clean.{name}", events(name))(lambda rows: import_module("a_library").through_a_view(rows))
        for name in "ab"
    ]
    assert not any(table.makes_temporary_views for table in tables)
    for name in "ab":
        lake.land(name, [row(name, at(0))])
    lake.run(*(table.upstream[0] for table in tables))
    lake.run(*tables)
    assert [lake.rows(table, "id") for table in tables] == [{"a": 1}, {"b": 1}]


@pytest.mark.long
@pytest.mark.parametrize("number", range(len(COMPARABLE)))
def test_code_that_is_proved_right_gives_the_same_rows_in_pieces_as_whole(spark, number):
    (kind, code), rng = COMPARABLE[number], random.Random(number)
    rows = [
        {"id": str(index), "user": rng.choice([*"uvwx", None]), "country": rng.choice(["de", "fr"])}
        | {"n": rng.randrange(-2, 5), "t": at(minutes=rng.randrange(0, 3000, 30), seconds=rng.choice([0, 0.5]))}
        for index in range(60)
    ]
    table = kind(code)
    names = {NAMES: [{"user": "u", "name": "n"}]} if table.lookups else {}
    lh.testing.check(table, {RAW: rows, **names}, spark)
