"""Code that breaks its kind's contract, with words of the refusal, and code that keeps it. Any session can try them."""

import re
from functools import partial, reduce

from pyspark.sql import Window
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

import lakehouse as lh
from lakehouse.declaring.code.plans import StandIns
from lakehouse.operators.functions import code_on
from tests.support.lake import events

SCHEMA = "id string, user string, country string, n int, day date, `price (a, b)` int, t timestamp"
RAW = events("rows", SCHEMA)
NAMES = lh.reference("raw.names", lh.Files("names"), schema="user string, name string", key="user")


def by_row(**settings):
    return lh.by_row("a.b", RAW, **settings)


def by_time(**settings):
    return lh.by_time("a.b", inputs={"rows": RAW}, **settings)


def by_key(key, **settings):
    return lh.by_key("a.b", inputs={"rows": RAW}, key=key, **settings)


def parse(code):
    return lh.source("a.b", RAW.reader, schema=SCHEMA, event_time="t", parse=code)


def day(rows):
    return rows.groupBy(F.date_trunc("day", "t").alias("t")).count()


def in_seconds(rows):
    six_hours = Window.partitionBy("user").orderBy(F.col("t").cast("long")).rangeBetween(-6 * 3600, 0)
    return rows.withColumn("n", F.sum("n").over(six_hours))


def drawn(rows):
    return rows.withColumn("n", F.udf(lambda n: n, "int").asNondeterministic()("n"))


def deep(rows):
    return reduce(lambda rows, n: rows.withColumn("n", F.col("n") + n), range(120), rows)


def both_counts(rows):
    one, other = (rows.where(test).groupBy("user").agg(F.count("*").alias(test[0])) for test in ("n > 1", "id > ''"))
    return one.join(other, "user", "full").join(rows.groupBy("user").count(), "user", "full")


ROW, USER, NAMED = by_row(), by_key("user"), {"lookups": {"names": NAMES}}
SIX_HOURS = "PARTITION BY user ORDER BY t RANGE BETWEEN INTERVAL 6 HOURS PRECEDING AND CURRENT ROW"
NEARBY = "SELECT a.t, b.n FROM rows a JOIN rows b ON a.user = b.user AND "
TODAY_SO_FAR = "SELECT t, {} OVER (PARTITION BY to_date(t) ORDER BY t) AS n FROM rows"
SLIDING = "SELECT window.end AS t, count(*) AS n FROM rows GROUP BY window(t, '6 hours', '1 hour')"

WRONG = [
    (ROW, "SELECT user, max(t) AS t, count(*) AS n FROM rows GROUP BY user", "GROUP BY user.*lh.query"),
    (ROW, lambda rows: rows.groupBy("t", "user").count(), "GROUP BY t, user"),
    (ROW, "SELECT *, row_number() OVER (PARTITION BY user ORDER BY t) AS r FROM rows", r"row_number\(\) OVER"),
    (ROW, "SELECT * FROM rows LIMIT 5", "LIMIT 5"),
    (ROW, lambda rows: rows.dropDuplicates(["id"]), "dropDuplicates.*dedupe_by"),
    (ROW, "SELECT DISTINCT user, t FROM rows", "DISTINCT"),
    (ROW, "SELECT * FROM rows WHERE n > (SELECT avg(n) FROM rows)", "an aggregate of all rows"),
    (ROW, "SELECT * FROM rows WHERE user IN (SELECT id FROM rows)", "a subquery"),
    (ROW, "SELECT id, t, sum(v) AS n FROM rows LATERAL VIEW explode(array(n, 1)) AS v GROUP BY id, t", "GROUP BY id"),
    (ROW, "SELECT t FROM rows EXCEPT ALL SELECT t FROM rows WHERE n > 1", "EXCEPT"),
    (ROW, "SELECT t FROM rows UNION ALL SELECT timestamp_seconds(0)", "a union with rows of no input"),
    (ROW, "SELECT id, t + INTERVAL 1 MINUTE AS t FROM rows", "may not be the event time"),
    (ROW, "SELECT * FROM rows WHERE t > current_timestamp() - INTERVAL 1 DAY", r"current_timestamp\(\)"),
    (ROW, "SELECT *, datediff(current_date, day) AS age FROM rows", r"current_date\(\)"),
    (ROW, "SELECT * FROM (SELECT *, now() AS at FROM rows) WHERE at > t", r"now\(\)"),
    (ROW, "SELECT * FROM rows WHERE t > 'yesterday'", "'yesterday' depends on the clock"),
    (ROW, "SELECT * FROM rows WHERE t > to_timestamp('10:00:00')", r"to_timestamp\(\)"),
    (ROW, lambda rows: rows.withColumn("token", F.expr("uuid()")), r"uuid\(\)"),
    (ROW, lambda rows: rows.sample(0.5), "a sample"),
    (ROW, drawn, "declared non-deterministic"),
    (ROW, lambda rows: rows.mapInArrow(lambda batches: batches, rows.schema), "MapInArrow"),
    (by_row(**NAMED), "SELECT user, t FROM names LEFT JOIN rows USING (user)", "keeps a lookup's rows"),
    (parse, lambda rows: rows.withColumn("n", F.sum("n").over(Window.partitionBy("user"))), r"sum\(n\) OVER"),
    (by_time(before="1h"), f"SELECT t, sum(n) OVER ({SIX_HOURS}) AS n FROM rows", "needs 6h.*before= allows 1h"),
    (by_time(before="1h"), in_seconds, "needs 21601s.*before= allows 1h"),
    (by_time(before="1h"), SLIDING, "needs 6h.*before= allows 1h"),
    (by_time(before="1h"), NEARBY + "b.t BETWEEN a.t - INTERVAL 6 HOURS AND a.t", "a join needs 6h"),
    (by_time(after="6h"), NEARBY + "b.t BETWEEN a.t - INTERVAL 6 HOURS AND a.t", "before= allows 0s"),
    (by_time(before="6h"), NEARBY + "b.t <= a.t", "a join.*nothing bounds it"),
    (by_time(before="6h"), NEARBY + "(b.t = a.t OR b.n = 1)", "a join.*nothing bounds it"),
    (by_time(before="1d"), day, "needs 1d.*after= allows 0s"),
    (by_time(after="23h"), day, "needs 1d.*after= allows 23h"),
    (
        by_time(before="1h"),
        "SELECT t, lag(n) OVER (PARTITION BY user ORDER BY t) AS n FROM rows",
        "lag.*nothing bounds",
    ),
    (by_time(before="1h"), "SELECT t, max(n) OVER (PARTITION BY user ORDER BY t) AS n FROM rows", "nothing bounds it"),
    (by_time(before="1d"), TODAY_SO_FAR.format("lead(n)"), "after= allows 0s"),
    (by_time(before="1d"), TODAY_SO_FAR.format("percent_rank()"), "after= allows 0s"),
    (by_time(after="1d"), "SELECT min(t) AS t FROM rows GROUP BY hour(t)", "nothing bounds it"),
    (by_time(after="1h"), "SELECT min(t) AS t FROM rows GROUP BY session_window(t, '5 minutes')", "nothing bounds it"),
    (by_time(), "SELECT t + INTERVAL 1 HOUR AS t FROM rows", "needs 1h.*before= allows 0s"),
    (
        by_time(before="6h"),
        f"SELECT t, max(n) OVER ({SIX_HOURS}) AS n FROM (SELECT t, user, sum(n) OVER ({SIX_HOURS}) AS n FROM rows)",
        "needs 12h",
    ),
    (
        by_time(before="9d", after="9d"),
        "SELECT min(a.t) AS t FROM rows a LEFT JOIN rows b ON a.t = b.t AND b.n > 1 GROUP BY b.t",
        "nothing bounds it",
    ),
    (USER, "SELECT country, max(user) AS user, count(*) AS n FROM rows GROUP BY country", "GROUP BY country mixes"),
    (
        USER,
        "WITH c AS (SELECT country, count(*) AS total FROM rows GROUP BY 1) SELECT * FROM rows JOIN c USING (country)",
        "GROUP BY country mixes",
    ),
    (USER, lambda rows: rows.rollup("user").count(), "GROUP BY user mixes"),
    (USER, "SELECT a.user, b.n FROM rows a JOIN rows b ON a.id = b.id", "a join mixes"),
    (USER, "SELECT a.user, b.n FROM rows a JOIN rows b ON a.user < b.user", "a join mixes"),
    (USER, "SELECT upper(user) AS user FROM rows", r"upper\(user\) AS user may not be the key"),
    (USER, "SELECT coalesce(user, 'nobody') AS user FROM rows", "may not be the key"),
    (USER, "SELECT user FROM rows UNION ALL SELECT id FROM rows", "may not be the key"),
    (USER, "SELECT b.user FROM rows a LEFT JOIN rows b ON a.user = b.user AND b.n > 1", "may not be the key"),
    (USER, "SELECT user FROM rows WHERE user NOT IN (SELECT user FROM rows WHERE n > 1)", "a subquery mixes"),
    (
        by_key("day"),
        "SELECT day, sum(n) OVER (PARTITION BY trunc(day, 'MM') ORDER BY day) AS n FROM rows",
        r"PARTITION BY trunc\(day, MM\).* mixes",
    ),
]

RIGHT = [
    (ROW, "SELECT *, 'GROUP BY x LIMIT 3' AS note, explode(array(1, 2)) AS copy FROM rows"),
    (ROW, "SELECT t, concat_ws(', ', id, ')', 'a\nb') AS `a) AS b` FROM rows WHERE id != 'call now(please)'"),
    (ROW, lambda rows: rows.where(F.col("id") != "call now(please)").where("id NOT IN ('rand()', '[', 'x#1')")),
    (ROW, "SELECT *, current_timestamp() AS loaded_at, date(now()) AS loaded_on FROM rows WHERE id != 'today'"),
    (
        ROW,
        "SELECT t, from_json(id, 'a decimal(9,2), b array<int>').b[0] + `price (a, b)` AS b FROM rows",
    ),
    (
        ROW,
        "SELECT t, transform(array(n), x -> -x), CASE WHEN n > 1 THEN if(n > 2, 'END', id) END FROM rows",
    ),
    (ROW, lambda rows: rows.withColumn("n", F.udf(lambda n: n, "int")("n")).repartition(2).fillna(0).sort("n")),
    (ROW, lambda rows: rows.where("n > 1").union(rows.where("n < 0")).unpivot("t", ["id", "user"], "name", "value")),
    (ROW, lambda rows: rows.join(rows.sparkSession.createDataFrame([("u", 1)], "user string, m int"), "user", "left")),
    (ROW, "SELECT t, nvl(id, '') FROM rows WHERE t > '2026-01-01 10:00:00' AND id LIKE '%(!%' ESCAPE '!'"),
    (ROW, lambda rows: rows.fillna(":) now()").withColumn("n", F.expr("~n")).where(F.col("id").rlike("[(]"))),
    (ROW, "SELECT t, twice FROM rows, LATERAL (SELECT 2 * n AS twice), range(2)"),
    (by_row(dedupe_by="id"), lambda rows: rows.dropDuplicates(["id", "t"])),
    (by_row(dedupe_by="id"), "SELECT id, t, sum(v) n FROM rows LATERAL VIEW explode(array(n, 1)) AS v GROUP BY id, t"),
    (
        by_row(**NAMED),
        "SELECT * FROM rows JOIN (SELECT user, count(*) c FROM names GROUP BY 1 LIMIT 9) USING (user)",
    ),
    (by_row(**NAMED), "SELECT *, (SELECT max(name) FROM names m WHERE m.user = r.user) AS name FROM rows r"),
    (parse, lambda rows: rows.withColumn("t", F.current_timestamp())),
    (by_time(before="6h"), f"SELECT t, sum(n) OVER ({SIX_HOURS}) AS n FROM rows"),
    (by_time(before="21601s", after="1s"), in_seconds),
    (by_time(before="6h"), SLIDING),
    (by_time(before="6h"), f"SELECT t, n / sum(n) OVER (PARTITION BY t) AS share FROM ({SLIDING})"),
    (by_time(before="6h"), SLIDING.replace("'1 hour'", "'4 hours'")),
    (by_time(after="6h"), SLIDING.replace("'1 hour'", "'4 hours'").replace("window.end", "window.start")),
    (by_time(before="1h"), NEARBY + "b.t <= a.t AND b.t >= timestampadd(HOUR, -1, a.t)"),
    (ROW, "FROM rows |> WHERE n > 1 |> EXTEND n + 1 AS m"),
    (ROW, deep),
    (by_time(after="1d"), day),
    (by_time(after="1d"), lambda rows: rows.groupBy(F.window("t", "1 day")).count().selectExpr("window.start AS t")),
    (by_time(after="1d"), "SELECT timestamp(to_date(t)) AS t, count(*) AS n FROM rows GROUP BY to_date(t)"),
    (by_time(before="1d"), TODAY_SO_FAR.format("lag(n)")),
    (by_time(), "SELECT t, rank() OVER (PARTITION BY t ORDER BY n) AS n FROM rows"),
    (by_time(before="6h"), NEARBY + "b.t BETWEEN a.t - INTERVAL 6 HOURS AND a.t"),
    (by_time(after="6h"), "SELECT a.t, b.n FROM rows a, rows b WHERE b.t >= a.t AND b.t - a.t <= INTERVAL 6 HOURS"),
    (
        by_time(after="1h"),
        "SELECT t FROM rows a WHERE NOT EXISTS (SELECT 1 FROM rows b WHERE b.t > a.t AND b.t < a.t + INTERVAL 1 HOUR)",
    ),
    (by_time(after="1d"), lambda rows: day(rows.select("t").union(rows.where("n > 1").select("t")))),
    (USER, "SELECT user, (SELECT id FROM rows b WHERE b.user = a.user ORDER BY id LIMIT 1) AS least FROM rows a"),
    (USER, "SELECT id, user FROM rows a WHERE n = (SELECT max(n) FROM rows b WHERE b.user = a.user)"),
    (USER, "SELECT id, user FROM rows WHERE user IN (SELECT user FROM rows WHERE n > 1)"),
    (USER, "SELECT u AS user, country, count(*) AS n FROM (SELECT user AS u, country FROM rows) GROUP BY u, country"),
    (
        USER,
        "WITH c AS (SELECT * FROM rows) SELECT b.user, count(*) n FROM c a, c b WHERE a.user = b.user GROUP BY 1",
    ),
    (USER, "SELECT user, country, count(DISTINCT n) AS n FROM rows GROUP BY user, ROLLUP (country)"),
    (USER, "SELECT user FROM rows EXCEPT SELECT user FROM rows WHERE n > 1"),
    (USER, lambda rows: rows.groupBy("user").pivot("country", ["de", "fr"]).count()),
    (USER, both_counts),
    (by_key("n"), "SELECT n FROM rows UNION SELECT bigint(n) FROM rows"),
    (by_key("user", **NAMED), "SELECT user, name FROM names JOIN rows USING (user)"),
]


def verdict(spark, kind, code):
    """What the check finds, as text. It is empty if the code is proved right."""
    table, stand_ins = kind(code), StandIns(spark)
    frames = {alias: stand_ins.input(alias, StructType.fromDDL(SCHEMA)) for alias in table.inputs}
    frames |= {alias: stand_ins.lookup(spark.sql("SELECT 'u' AS user, 'n' AS name")) for alias in table.lookups}
    result = code_on(table.root, frames) if table.inputs else table.parsed(partial(stand_ins.input, "rows"))
    plan = stand_ins.plan_of(result)
    return " ".join(" ".join(finding) for finding in table.root.breaches(plan))


def misjudged(spark):
    """The cases in which the check errs, each with what it has found."""
    cases = [*WRONG, *((kind, code, "^$") for kind, code in RIGHT)]
    found = ((code, verdict(spark, kind, code), words) for kind, code, words in cases)
    return [(code, text) for code, text, words in found if not re.search(words, text)]
