"""A subquery in the select list, which Spark cannot push through a union such as that of old and new rows."""

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from tests.support.lake import at, events, row

NEAR = "FROM plays p WHERE p.key = s.key AND p.t BETWEEN s.t AND s.t + INTERVAL 1 HOUR"
SAME = "FROM plays p WHERE p.key = s.key AND p.t = s.t"
RULES = "spark.sql.optimizer.excludedRules"


def test_a_selected_subquery_stays_right_after_the_first_batch(lake):
    lake.context.limits = Limits(tiny_bytes=0)
    inputs = {"shown": events("shown"), "plays": events("plays")}
    texts = {
        "summed": "SELECT date_trunc('HOUR', t) AS hour, key, count_if(was_played) AS n "
        f"FROM (SELECT *, EXISTS (SELECT 1 {NEAR}) AS was_played FROM shown s) GROUP BY ALL",
        "compared": f"SELECT t, key, (SELECT count(*) {SAME}) AS n FROM shown s",
        "united": "SELECT key, (SELECT count(*) FROM plays p WHERE p.key = s.key) AS n "
        "FROM (SELECT key FROM shown WHERE id = '1' UNION ALL SELECT key FROM shown WHERE id = '2') s",
    }
    summed, compared, united = tables = [lh.query(f"q.{name}", sql, inputs=inputs) for name, sql in texts.items()]
    for id, key, minute in (("1", "a", 10), ("2", "b", 20), ("3", "a", 30)):
        lake.land("shown", [row(id, at(1, minute), key)])
        lake.land("plays", [row(id, at(1, minute), "a")])
        lake.run(*tables)
    assert lake.rows(summed, "key", "n") == {("a", 2): 1, ("b", 0): 1}
    assert lake.rows(compared, "key", "n") == {("a", 1): 2, ("b", 0): 1}
    assert lake.rows(united, "key", "n") == {("a", 3): 1, ("b", 0): 1}


def test_a_run_keeps_the_rules_that_a_session_excludes_and_leaves_none_of_its_own(lake, spark):
    spark.conf.set(RULES, theirs := "org.apache.spark.sql.catalyst.optimizer.ConstantFolding")
    with lake.context as context:
        assert theirs in context.spark.session.conf.get(RULES).split(",")
    assert spark.conf.get(RULES) == theirs
