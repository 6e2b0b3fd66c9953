"""Code that breaks its kind's contract is stopped before it commits, and doubtful code runs with a warning."""

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.operations.status import statuses
from lakehouse.orchestration.describe import metadata_of
from tests.support.lake import at, events

SCHEMA = "id string, user string, country string, n int, t timestamp"
ROWS = [{"id": "1", "user": "u", "country": "de", "n": 1, "t": at(1)}]
LAST_SIX_HOURS = "PARTITION BY user ORDER BY t RANGE BETWEEN INTERVAL 6 HOURS PRECEDING AND CURRENT ROW"


def by_row(**settings):
    return lambda name, raw: lh.by_row(name, raw, **settings)


def by_time(**settings):
    return lambda name, raw: lh.by_time(name, inputs={"rows": raw}, **settings)


def by_user(name, raw):
    return lh.by_key(name, inputs={"rows": raw}, key="user")


def parse(name, raw):
    return lambda code: lh.source(name, raw.reader, schema=SCHEMA, event_time="t", parse=code)


def day(rows):
    return rows.groupBy(F.date_trunc("day", "t").alias("t")).count()


WRONG = [
    (by_row(), "SELECT user, max(t) AS t, count(*) AS n FROM rows GROUP BY user", "GROUP BY user.*lh.query"),
    (by_row(), lambda rows: rows.groupBy("t", "user").count(), "GROUP BY t, user"),
    (by_row(), "SELECT *, row_number() OVER (PARTITION BY user ORDER BY t) AS r FROM rows", r"row_number\(\) OVER"),
    (
        by_row(),
        lambda rows: rows.withColumn("r", F.row_number().over(Window.partitionBy("user").orderBy("t"))),
        r"row_number\(\) OVER",
    ),
    (by_row(), "SELECT * FROM rows LIMIT 5", "LIMIT 5"),
    (by_row(), lambda rows: rows.limit(5), "LIMIT 5"),
    (by_row(), lambda rows: rows.dropDuplicates(["id"]), "dropDuplicates.*dedupe_by"),
    (by_row(), "SELECT DISTINCT user, t FROM rows", "DISTINCT"),
    (by_row(), "SELECT * FROM rows WHERE n > (SELECT avg(n) FROM rows)", "an aggregate of all rows"),
    (by_row(), "SELECT * FROM rows WHERE t > current_timestamp() - INTERVAL 1 DAY", r"current_timestamp\(\)"),
    (parse, "SELECT * FROM rows LIMIT 1", "contract of parse: LIMIT 1"),
    (
        parse,
        lambda rows: rows.withColumn("n", F.sum("n").over(Window.partitionBy("user"))),
        r"contract of parse: sum\(n\) OVER",
    ),
    (by_time(before="1h"), f"SELECT t, sum(n) OVER ({LAST_SIX_HOURS}) AS n FROM rows", "needs 6h.*before= allows 1h"),
    (
        by_time(before="1h"),
        lambda rows: rows.withColumn(
            "n", F.sum("n").over(Window.partitionBy("user").orderBy(F.col("t").cast("long")).rangeBetween(-6 * 3600, 0))
        ),
        "needs 6h.*before= allows 1h",
    ),
    (
        by_time(before="1h"),
        "SELECT window.end AS t, count(*) AS n FROM rows GROUP BY window(t, '6 hours', '1 hour')",
        "needs 6h.*before= allows 1h",
    ),
    (
        by_time(before="1h"),
        "SELECT a.t, b.n FROM rows a JOIN rows b ON a.user = b.user AND b.t BETWEEN a.t - INTERVAL 6 HOURS AND a.t",
        "a join needs 6h",
    ),
    (by_time(), "SELECT date_trunc('day', t) AS t, count(*) AS n FROM rows GROUP BY 1", "needs 1d.*after= allows 0s"),
    (by_time(before="1d"), day, "needs 1d.*after= allows 0s"),
    (by_time(), "SELECT timestamp(to_date(t)) AS t, count(*) AS n FROM rows GROUP BY to_date(t)", "needs 1d"),
    (
        by_time(),
        lambda rows: rows.groupBy(F.window("t", "1 day")).count().selectExpr("window.start AS t", "count"),
        "needs 1d",
    ),
    (by_user, "SELECT country, max(user) AS user, count(*) AS n FROM rows GROUP BY country", "GROUP BY country mixes"),
    (by_user, lambda rows: rows.groupBy("country").count(), "GROUP BY country mixes"),
    (
        by_user,
        "WITH c AS (SELECT country, count(*) AS total FROM rows GROUP BY 1) SELECT * FROM rows JOIN c USING (country)",
        "GROUP BY country mixes",
    ),
    (
        by_user,
        lambda rows: rows.withColumn("n", F.sum("n").over(Window.partitionBy("country"))),
        "PARTITION BY country",
    ),
    (by_user, lambda rows: rows.rollup("user").count(), "GROUP BY user mixes"),
]
DOUBTFUL = [
    (by_row(), "SELECT *, current_timestamp() AS loaded_at FROM rows", "current_timestamp()"),
    (by_row(), lambda rows: rows.withColumn("token", F.expr("uuid()")), "uuid()"),
    (
        by_row(),
        "SELECT id, t, sum(v) AS n FROM rows LATERAL VIEW explode(array(n, 1)) AS v GROUP BY id, t",
        "GROUP BY id",
    ),
    (by_time(before="1h"), "SELECT t, sum(n) OVER (PARTITION BY user ORDER BY t) AS n FROM rows", "nothing bounds it"),
    (by_user, "SELECT a.user, b.n FROM rows a JOIN rows b ON a.id = b.id", "on other columns"),
    (parse, lambda rows: rows.withColumn("loaded_at", F.current_timestamp()), "current_timestamp()"),
]
RIGHT = [
    (by_user, "SELECT user, (SELECT id FROM rows b WHERE b.user = a.user ORDER BY id LIMIT 1) AS least FROM rows a"),
    (by_user, "SELECT id, user FROM rows a WHERE n = (SELECT max(n) FROM rows b WHERE b.user = a.user)"),
    (by_row(), "SELECT *, 'GROUP BY x LIMIT 3' AS note, explode(array(1, 2)) AS copy FROM rows"),
    (by_row(dedupe_by="id"), lambda rows: rows.dropDuplicates(["id", "t"])),
    (by_time(before="6h"), f"SELECT t, sum(n) OVER ({LAST_SIX_HOURS}) AS n FROM rows"),
    (by_time(after="1d"), day),
    (by_time(before="1h"), "SELECT window.end AS t, count(*) AS n FROM rows GROUP BY window(t, '1 hour', '5 minutes')"),
    (by_time(), "SELECT t, rank() OVER (PARTITION BY t ORDER BY n) AS n FROM rows"),
    (
        by_user,
        "SELECT u AS user, country, count(*) AS n FROM (SELECT user AS u, country FROM rows) GROUP BY u, country",
    ),
    (
        by_user,
        "WITH c AS (SELECT * FROM rows) SELECT b.user, count(*) AS n FROM c a JOIN c b ON a.user = b.user GROUP BY 1",
    ),
]


@pytest.fixture
def raw(lake):
    lake.land("rows", ROWS)
    lake.run(table := events("rows", SCHEMA))
    return table


def test_code_that_is_sure_to_be_wrong_fails_its_table_and_names_the_construct(lake, raw):
    for number, (kind, code, message) in enumerate(WRONG):
        table = kind(f"wrong.t{number}", raw)(code)
        with pytest.raises(
            lh.LakehouseError,
            match=f"(?s){__file__}:.* breaks the .*{message.removeprefix('contract of ')}.*unchecked=True",
        ):
            lake.step(table)
        assert not lake.store.catalog.table_exists(table.name)


def test_doubtful_code_runs_and_warns_in_the_run_in_status_and_on_the_asset(lake, raw):
    tables = {kind(f"doubtful.t{number}", raw)(code): words for number, (kind, code, words) in enumerate(DOUBTFUL)}
    warnings = lake.run(*tables, complete=True, warns=True).warnings
    shown = {status.table: status.warnings for status in statuses(lake.context)}
    for table, words in tables.items():
        (warning,) = [text for text in warnings if text.startswith(f"{table.name}:")]
        assert words in warning
        assert shown[table.name] == [warning]
        assert metadata_of(lake.view(table), table)["warning"] == warning
        assert lake.iceberg(table).scan().to_arrow().num_rows == 1


def test_code_that_keeps_its_contract_gets_no_warning(lake, raw):
    tables = [kind(f"right.t{number}", raw)(code) for number, (kind, code) in enumerate(RIGHT)]
    lookup = lh.by_row("right.looked_up", raw, lookups={"all": raw})(
        "SELECT * FROM rows JOIN (SELECT user, count(*) AS total FROM all GROUP BY user LIMIT 9) USING (user)"
    )
    assert lake.run(*tables, lookup).warnings == []
    assert lake.rows(lookup, "total") == {1: 1}


def test_unchecked_runs_the_code_and_a_fix_takes_the_warning_away(lake, raw):
    lake.run(unchecked := lh.by_row("t.first", raw, unchecked=True)("SELECT * FROM rows LIMIT 5"))
    assert lake.rows(unchecked, "id") == {"1": 1}

    lake.run(lh.by_row("t.stamped", raw)("SELECT *, now() AS seen FROM rows"), warns=True)
    lake.land("rows", [{**ROWS[0], "t": at(2)}])
    lake.run(lh.by_row("t.stamped", raw)("SELECT *, t AS seen FROM rows"))
    [warnings] = [status.warnings for status in statuses(lake.context) if status.table == "t.stamped"]
    assert [text.partition(" for ")[0] for text in warnings] == ["t.stamped was written by older code"]
