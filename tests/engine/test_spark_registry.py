"""Our lists of functions and settings agree with Spark's own."""

import zipfile
from pathlib import Path

import pyspark
import pytest

import lakehouse as lh
from lakehouse.sql import functions
from tests.support.lake import at, events, row

ONLY_IN_FROM = {"collations", "python_worker_logs", "range", "sql_keywords"}
ONLY_IN_THE_GRAMMAR = {"timediff", "timestamp_ltz", "timestamp_ntz", "timestampadd", "timestampdiff"}


def test_each_function_of_sparks_is_in_the_one_list_that_its_class_tells(spark):
    classes = {each.name: each.className for each in spark.catalog.listFunctions() if each.name[0].isalpha()}
    classes = {name: class_ for name, class_ in classes.items() if name not in {"case", *ONLY_IN_FROM}}
    windows = functions.RANKS | functions.POSITIONS
    lists = [functions.SCALARS, functions.GENERATORS, functions.AGGREGATES, windows]
    lists += [functions.CLOCK, functions.CHANCE, functions.SESSION]
    assert sorted(name for names in lists for name in names) == sorted({*classes, *ONLY_IN_THE_GRAMMAR})

    # A compiled class names what it extends, and its group in Spark's manual.
    with zipfile.ZipFile(next(Path(pyspark.__file__).parent.glob("jars/spark-catalyst_*.jar"))) as jar:
        files = {name: f"{class_.replace('.', '/')}.class" for name, class_ in classes.items() if class_}
        code = {name: jar.read(file) for name, file in files.items() if file in jar.NameToInfo}

    def naming(*marks):
        return {name for name, content in code.items() if any(mark in content for mark in marks)}

    assert naming(b"agg_funcs", b"/TypedImperativeAggregate") == functions.AGGREGATES
    assert naming(b"window_funcs") == windows
    assert naming(b"generator_funcs", b"expressions/Generator") | {"variant_explode", "variant_explode_outer"} == (
        functions.GENERATORS
    )
    assert naming(b"Nondeterministic") <= functions.CHANCE
    of_the_moment = naming(b"CURRENT_LIKE", b"CurrentTimestampLike") - {"current_timezone"}  # which is pinned
    assert of_the_moment <= functions.CLOCK | functions.SESSION


OTHER_MEANINGS = {
    "spark.sql.caseSensitive": "true",
    "spark.sql.groupByOrdinal": "false",
    "spark.sql.ansi.enabled": "false",
    "spark.sql.ansi.doubleQuotedIdentifiers": "true",
    "spark.sql.legacy.sizeOfNull": "true",
}


def test_a_sessions_settings_change_no_row_of_a_run_of_verify_or_of_a_test_and_it_keeps_them(lake, spark):
    for name, value in OTHER_MEANINGS.items():
        spark.conf.set(name, value)
    raw = events("events")
    sql = """SELECT KEY AS key, count(*) AS n, "text" AS text FROM e GROUP BY 1"""
    counts, rows = lh.query("a.counts", sql, inputs={"e": raw}), [row("a", at(0)), row("b", at(0))]

    assert lh.testing.evaluate(counts, {raw: rows}, spark).collect() == [("k", 2, "text")]
    with pytest.raises(Exception, match="CAST_INVALID_INPUT"):
        lh.testing.evaluate(lh.by_row("a.cast", raw)("SELECT t, int(id) AS id FROM rows"), {raw: rows}, spark)
    lake.land("events", rows)
    with lake.context:
        lake.run(counts)
        assert lake.verify(counts).outcome == "right"
    assert lake.rows(counts, "key", "n", "text") == {("k", 2, "text"): 1}
    assert {name: spark.conf.get(name) for name in OTHER_MEANINGS} == OTHER_MEANINGS
