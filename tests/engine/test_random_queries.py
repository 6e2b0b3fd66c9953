"""Queries over randomly changing tables equal the plain query: random ones, and shapes that the generator lacks."""

import os
from dataclasses import replace
from random import Random

import pytest

from lakehouse.operations.explain import explain
from tests.support.changing_tables import World
from tests.support.look_ups import copies, look_up_eagerly
from tests.support.random_queries import Queries
from tests.support.random_shapes import Shapes

# For a longer search, of 40 queries a seed: LAKEHOUSE_SEEDS=100-149 make test-long ARGS="-k many_random"
FIRST, LAST = map(int, os.environ.get("LAKEHOUSE_SEEDS", "10-12").split("-"))
FELL_BACK = "is computed in full, because"

# For the marks in «as written¦spelled out», see tests/support/random_queries.py.
WRITTEN = [
    "SELECT * FROM b NATURAL JOIN (SELECT id, k AS own FROM e) NATURAL JOIN (SELECT k, x AS cx FROM c)",
    "SELECT b.*, e.x AS ex FROM b JOIN e ON b.k = e.k",
    "SELECT * EXCEPT (f) FROM b LEFT JOIN (SELECT k, count(*) AS n FROM a GROUP BY k) USING (k)",
    "SELECT k, n, m, o FROM (SELECT k, count(*) n FROM a GROUP BY k) FULL JOIN (SELECT k, max(x) m FROM b GROUP BY k) "
    "USING (k) FULL JOIN (SELECT k, min(d) o FROM c GROUP BY k) USING (k)",
    "SELECT c.id, l.n FROM c, LATERAL (SELECT count(*) AS n FROM a WHERE a.k = c.k) l",
    "SELECT id FROM c WHERE k IN (SELECT k FROM a WHERE x > (SELECT min(x) FROM b WHERE b.g = a.g))",
    "SELECT id FROM c WHERE x IN (SELECT x FROM a WHERE a.k = c.k)",
    "SELECT id, k NOT IN (SELECT k FROM z) AS is_new FROM a",
    "SELECT sum(x), count(*), avg(d), k + 1 FROM a GROUP BY k + 1",
    "SELECT g, sum(x) / sum(count(*)) OVER () AS share FROM a GROUP BY g",
    "SELECT k, sum(x) AS x FROM a GROUP BY k HAVING sum(x) > 2",
    "SELECT g, k, grouping_id() AS level, sum(d) AS d, count(DISTINCT x) AS n FROM a GROUP BY g, k WITH ROLLUP",
    "SELECT g, sum(d * d * d) AS cubes, avg(d * d) AS mean FROM a GROUP BY g ORDER BY cubes DESC, g LIMIT 2",
    "SELECT count(*) AS n FROM a GROUP BY k SORT BY n",
    "SELECT count(DISTINCT k) AS ks, count(DISTINCT g) AS gs, sum(x) AS x FROM a",
    "SELECT g, median(d) AS d, percentile(x, array(0.1, 0.95)) AS x FROM a GROUP BY ROLLUP (g)",
    "SELECT id FROM a WHERE (k, x) IN (SELECT k, max(x) FROM a GROUP BY k)",
    "SELECT c.id, a.x FROM c LEFT JOIN a ON a.k = c.k AND EXISTS (SELECT 1 FROM b WHERE b.x = a.x)",
    "WITH t(n, m) AS (SELECT k, x FROM a) "
    "SELECT n, m, v.name FROM t JOIN VALUES (1, 'one'), (2, '{x}') v(i, name) ON n = i",
    "SELECT id, x + 1 AS y, y * 2 AS twice, map('g', g) AS m, named_struct('k', k) AS s FROM a",
    "SELECT id, posexplode(array(x, k)) AS (place, v), transform(array(x), i -> i + k) AS sums FROM a",
    "SELECT a.id, c.id AS cid FROM a JOIN c ON CAST(a.k AS STRING) = c.k",
    "SELECT id, sum(x) OVER w AS run, lead(x) OVER w AS next FROM a WINDOW w AS (PARTITION BY g ORDER BY id)",
    "SELECT id, x FROM a ORDER BY x DESC, id LIMIT 4",
    "SELECT c.k, (SELECT count(*) FROM a WHERE a.k = c.k) AS n, EXISTS (SELECT 1 FROM b WHERE b.k = c.k) AS has FROM c",
    "SELECT 'a' AS name, count(*) AS n FROM a UNION ALL SELECT 'b', max(x) FROM b UNION ALL SELECT 'z', sum(x) FROM z",
    "WITH s AS (SELECT g, sum(d) AS d FROM a GROUP BY g) SELECT g, d - (SELECT max(d) FROM s) AS gap FROM s",
    "SELECT k, lag(n) OVER (ORDER BY k) AS before FROM (SELECT k, count(DISTINCT x) AS n FROM a GROUP BY k)",
    "SELECT * FROM (SELECT date_trunc('hour', t) h, count(*) n FROM a GROUP BY 1) "
    "FULL JOIN (SELECT date_trunc('hour', t) h, count(*) m FROM b GROUP BY 1) USING (h)",
    "SELECT id, s.*, extract(dow FROM t) AS day FROM (SELECT id, t, struct(k, x) AS s FROM a)",
    "SELECT k FROM a UNION SELECT d FROM b INTERSECT SELECT x FROM c",
    "SELECT to_date(t) AS day, window.start AS w, count(*) AS n FROM a GROUP BY 1, window(t, '1 hour', '30 minutes')",
    "SELECT e.t, e.x, c.g, timestampadd(HOUR, 1, e.t) AS later FROM e JOIN c USING (k)",
    "SELECT date_trunc('hour', t) AS h, sum(x) AS x, sum(x) / count(*) AS mean, count(*) AS n FROM e GROUP BY h",
    "SELECT t, id, x FROM (SELECT *, row_number() OVER (PARTITION BY k, t ORDER BY id DESC) AS n FROM e) WHERE n = 1",
    "SELECT g, k, row_number() OVER (ORDER BY count(*)«¦, g, k») AS n FROM a GROUP BY g, k",
    "SELECT k + 1 AS j, lag(sum(x)) OVER (ORDER BY count(*)«¦, k + 1, grouping_id()») AS n "
    "FROM a GROUP BY ROLLUP (k + 1)",
    "SELECT window.start AS w, k, row_number() OVER (PARTITION BY window.start ORDER BY count(*) DESC«¦, k») AS n "
    "FROM e GROUP BY window(t, '1 hour'), k",
    "SELECT a.id, b.x, c.g, z.d FROM a LEFT JOIN b ON b.k = a.k LEFT JOIN c ON c.x = a.x + 1 LEFT JOIN z ON z.g = b.g",
    "SELECT a.k, p.x, q.g FROM a LEFT JOIN a p ON p.id = a.x LEFT JOIN a q ON q.id = p.k LEFT JOIN c ON c.g <=> a.g",
    "SELECT k, s.x, l.g FROM (SELECT k, x FROM a) s FULL JOIN (SELECT k, x AS y FROM b) t USING (k) "
    "LEFT JOIN (SELECT x, g FROM c) l ON l.x = t.y",
    "SELECT c.id, t.* FROM c LEFT JOIN (SELECT k, avg(d) AS d, min(x) AS x FROM a GROUP BY k HAVING count(*) > 1) t "
    "ON t.k = c.k",
    "SELECT g, max(n) AS n FROM (SELECT g, k, count(*) AS n FROM a GROUP BY g, k) GROUP BY g",
    "SELECT q.x, p.id, lag(p.id) OVER (PARTITION BY q.x ORDER BY p.id) AS before FROM b p JOIN b q USING (k)",
    "SELECT f, count(*) AS n FROM a GROUP BY f ORDER BY n DESC«¦, f» LIMIT 3",
]
WHOLE_TABLE_LOGIC = [
    "SELECT id FROM c WHERE x < (SELECT max(n) FROM (SELECT k, count(*) AS n FROM a GROUP BY k))",
    "SELECT id, d FROM a WHERE d > (SELECT avg(d) FROM a) AND g <> (SELECT min(g) FROM c)",
    "SELECT id FROM a t WHERE array(t.k) >= (SELECT array(max(k) - 3) FROM b)",
    "WITH t(n, m) AS (SELECT k, x FROM a) SELECT n FROM t WHERE m > (SELECT min(x) + 2 FROM b)",
    "SELECT id, x / (SELECT sum(abs(x)) FROM a) AS share, max(k) OVER () AS most FROM a",
    "SELECT a.id, m.x FROM a CROSS JOIN (SELECT max(x) AS x FROM b) m WHERE a.x > m.x - 4",
    "SELECT id FROM c WHERE EXISTS (SELECT 1 FROM z)",
    "SELECT k, sum(x) AS x FROM a GROUP BY k HAVING sum(x) > (SELECT count(*) / 9 FROM b) ORDER BY x, k LIMIT 3",
    "SELECT k, size(collect_set(x)) - (SELECT max(x) FROM b) AS n FROM a GROUP BY k",
    "SELECT c.id, a.id AS aid FROM c LEFT JOIN a ON a.x BETWEEN c.x AND c.x + 1",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.x > a.x + 2 AND b.k < a.k)",
    "SELECT id FROM a ORDER BY x DESC«¦, id» LIMIT 3 OFFSET 1",
    "SELECT g, x FROM b «¦ORDER BY g, x» LIMIT 4",
    "SELECT c.g, sum(s.x) AS x FROM (SELECT k, x FROM a ORDER BY x DESC«¦, k» LIMIT 5) s JOIN c USING (k) GROUP BY 1",
    "SELECT x FROM a UNION ALL SELECT x FROM b ORDER BY x LIMIT 6",
    "SELECT * FROM (SELECT k, count(*) AS n FROM a GROUP BY k ORDER BY n DESC«¦, k») LIMIT 2",
    "SELECT * FROM (SELECT id, rank() OVER (ORDER BY x DESC) AS n FROM a WHERE g <> 'w') WHERE n <= 3",
    "SELECT * FROM (SELECT g, k, x FROM a) PIVOT (sum(x) FOR g IN ('u', 'v'))",
    "SELECT * FROM (SELECT g, k, x FROM a) PIVOT (count(x) AS n, avg(x) AS mean FOR k IN (1, 2 AS two))",
    "SELECT * FROM (SELECT g, k, x FROM a) PIVOT (count(x) AS n, max(string(x)) AS most FOR g IN ('u', 'v'))",
    "SELECT * FROM (SELECT g, x FROM a) PIVOT (max(x) FOR g IN ('u', 'v'))",
    "SELECT name, sum(v) AS v FROM (SELECT id, k, x FROM a) UNPIVOT (v FOR name IN (k, x AS other)) GROUP BY name",
    "SELECT a.id, b.x FROM a LEFT JOIN (b JOIN c ON b.k = c.k) ON a.x = b.x",
    "SELECT a.id, z.x FROM (a JOIN c USING (k)) LEFT JOIN (b LEFT JOIN z ON b.g = z.g) ON a.x = b.x",
    "SELECT stddev(x) AS x, var_pop(f) FILTER (WHERE k > 1) AS f, covar_samp(x, d) AS both FROM a",
    "SELECT g, k, rank() OVER (PARTITION BY grouping(k) ORDER BY sum(x)) AS n, grouping(k) AS level FROM a "
    "GROUP BY ROLLUP (g, k) ORDER BY CASE WHEN level = 0 THEN g END, n«¦, g, k, level» LIMIT 5",
    "SELECT id, t, sum(d) OVER (ORDER BY t) / 3 AS d, count(x) OVER (ORDER BY t) AS n, "
    "rank() OVER (ORDER BY t) AS r FROM p",
    "SELECT id, row_number() OVER (ORDER BY id) AS n, lag(x, 2) OVER (ORDER BY id) AS x FROM(SELECT * FROM p)s",
    "SELECT id, avg(x) OVER (ORDER BY -id DESC ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING) AS x FROM p",
    "SELECT id, sum(x) OVER (ORDER BY k NULLS LAST) AS x FROM a",
    "SELECT g, k, avg(d) AS d FROM a GROUP BY ROLLUP (g, k) ORDER BY g, a.k«¦, d» LIMIT 7",
    "SELECT g, stddev_pop(d) AS d, variance(k) AS k FROM b GROUP BY ROLLUP (g)",
]
IN_FULL = [
    "WITH RECURSIVE r(n) AS (SELECT k FROM c UNION ALL SELECT n + 2 FROM r WHERE n < 4) SELECT n FROM r",
    "FROM a |> WHERE x > 0 |> AGGREGATE sum(x) AS x GROUP BY g",
    "TABLE b",
    "SELECT * FROM (SELECT id, x FROM a ORDER BY x DESC«¦, id» LIMIT 6) LIMIT 2",
    "SELECT IDENTIFIER('x') AS x FROM IDENTIFIER('b') WHERE t < «now()¦<now>» - INTERVAL 1 HOUR",
]


@pytest.fixture(autouse=True)
def only_warnings(caplog):
    caplog.set_level("WARNING", "lakehouse")


def random_world(lake, spark, seed, monkeypatch, queries):
    world, generator = World(lake, spark, seed, monkeypatch), Queries(Random(seed))
    while len(world.texts) < queries:
        sql = generator.one()
        world.add_views(generator.views)
        world.add(sql)
    return world


def test_random_queries_equal_the_plain_query(lake, spark, monkeypatch, caplog):
    world = random_world(lake, spark, 6, monkeypatch, queries=14)
    world.add("SELECT k, avg(x) AS x FROM a GROUP BY k")
    world.run(batches=2)
    assert {"_by_key", "_by_changes", "_by_remembered_totals"} <= world.ways.keys()
    assert FELL_BACK not in caplog.text


def check_look_ups(lake, spark, seed, monkeypatch, queries):
    """Copies are deleted at random. With every third seed, most do not fit."""
    world, chance = random_world(lake, spark, seed, monkeypatch, queries), Random(seed)
    world.add("SELECT a.id, b.x FROM a JOIN b USING (k)")

    def delete_some():
        for path in copies(lake):
            if chance.random() < 0.1:
                path.unlink(missing_ok=True)

    found = look_up_eagerly(lake, monkeypatch, delete_some)
    if seed % 3 == 0:
        lake.context.limits = replace(lake.context.limits, cache_bytes=40_000)
    world.run(batches=2)
    return {name.partition(".")[0] for name in found}


def test_random_queries_that_look_their_rows_up_equal_the_plain_query(lake, spark, monkeypatch, caplog):
    assert check_look_ups(lake, spark, 7, monkeypatch, queries=10) >= {"raw", "now", "other", "q"}
    assert FELL_BACK not in caplog.text
    assert "cannot be looked up" not in caplog.text


def check_shapes(lake, spark, seed, monkeypatch):
    """Returns the shapes whose changes were not followed, and those whose inputs happened not to change."""
    world, shapes = World(lake, spark, seed, monkeypatch), Shapes(Random(seed))
    drawn = {}
    for kind, draw in shapes.all().items():
        while not (table := [world.add(sql, name) for name, sql in draw().items()][-1]):
            pass
        drawn[kind] = table
    world.run(batches=2)
    assert [kind for kind, table in drawn.items() if bool(table.grain) != kind.startswith("timed")] == []
    changed = {kind: table for kind, table in drawn.items() if world.has_changed(table)}
    idle = [kind for kind in drawn if kind not in changed]
    return [kind for kind, table in changed.items() if table.name not in world.followed], idle


def test_random_ties_zeros_chains_and_diamonds_are_followed_to_the_plain_query(lake, spark, monkeypatch, caplog):
    assert check_shapes(lake, spark, 5, monkeypatch) == ([], [])
    assert FELL_BACK not in caplog.text


def test_a_union_of_stars_is_followed_before_and_after_random_edits_of_its_inputs(lake, spark, monkeypatch, caplog):
    world, shapes = World(lake, spark, 5, monkeypatch), Shapes(Random(2))
    for version in (1, 2):
        for name, sql in (shapes.united("a", width=version + 1) | shapes.united("e", width=version + 1)).items():
            assert world.add(sql, name, **({} if name.startswith("both") else {"version": version}))
        world.followed.clear()
        world.run(batches=1)
        assert {"q.both_a", "q.both_e"} <= world.followed
    assert (world.tables["both_a"].grain, world.tables["both_e"].grain) == (None, "hour")
    assert FELL_BACK not in caplog.text


def test_written_queries_equal_the_plain_query(lake, spark, monkeypatch, caplog):
    world = World(lake, spark, 5, monkeypatch)
    assert [sql for sql in (*WRITTEN, *IN_FULL) if not world.add(sql)] == []
    world.run(batches=2)
    assert [sql for table, sql in world.texts.items() if not explain(lake.view(table), table).incremental] == IN_FULL
    assert {"_by_top", "_by_shown_totals", "COMPARE", "REPLACE"} <= world.ways.keys()
    assert FELL_BACK not in caplog.text


def test_logic_over_whole_tables_is_followed_to_the_plain_query(lake, spark, monkeypatch, caplog):
    world = World(lake, spark, 5, monkeypatch)
    assert [sql for sql in WHOLE_TABLE_LOGIC if not world.add(sql)] == []
    world.run(batches=2)
    assert [sql for table, sql in world.texts.items() if not explain(lake.view(table), table).incremental] == []
    assert [sql for table, sql in world.texts.items() if table.name not in world.followed] == []
    assert FELL_BACK not in caplog.text


@pytest.mark.long
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_many_random_queries_equal_the_plain_query(lake, spark, seed, monkeypatch, caplog):
    (world := random_world(lake, spark, seed, monkeypatch, queries=40)).run(batches=3 if seed % 10 == 0 else 1)
    print("WAYS", dict(world.ways))
    assert world.ways.total() >= 10
    assert FELL_BACK not in caplog.text


@pytest.mark.long
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_many_random_queries_that_look_their_rows_up(lake, spark, seed, monkeypatch, caplog):
    assert check_look_ups(lake, spark, seed, monkeypatch, queries=40)
    assert FELL_BACK not in caplog.text
    assert ("no room in the cache" in caplog.text) == (seed % 3 == 0)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_many_random_shapes_equal_the_plain_query(lake, spark, seed, monkeypatch, caplog):
    in_full, idle = check_shapes(lake, spark, seed, monkeypatch)
    assert len(in_full) < 3  # Some draws need a full computation.
    assert len(idle) < 7
    assert FELL_BACK not in caplog.text
