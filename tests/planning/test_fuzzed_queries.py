"""Whatever the text, the planner gives a plan or a refusal. And the text of each part means that part alone."""

import os
from collections import Counter
from random import Random

import pytest
from sqlglot import exp

import lakehouse as lh
from lakehouse.sql.parsing import is_placed, parse, parse_if_possible
from lakehouse.sql.tokens import tokens_of
from tests.engine.test_random_queries import IN_FULL, WHOLE_TABLE_LOGIC, WRITTEN
from tests.support.random_queries import APPENDED, CHANGING, SCHEMA, Queries, as_written

SEEDS = [int(seed) for seed in os.environ.get("SEEDS", "3").split()]
TABLES = {
    **{name: lh.reference(f"now.{name}", lh.Files(name), schema=SCHEMA, key="id") for name in CHANGING[1:]},
    **{name: lh.source(f"raw.{name}", lh.Files(name), schema=SCHEMA, event_time="t") for name in APPENDED},
    "a": lh.external("other.a"),
}


def valid_queries(random, count):
    generator = Queries(random)
    drawn = [generator.one() for _ in range(count)]
    return [as_written(sql) for sql in (*WRITTEN, *WHOLE_TABLE_LOGIC, *IN_FULL, *drawn) if "view" not in sql]


def mangled(random, words, others):
    """Leaves out, repeats, replaces or inserts a few words, or a run of another query's."""
    words = list(words)
    for _ in range(random.choice([1, 1, 2, 3])):
        at, start = random.randrange(len(words) + 1), random.randrange(len(others))
        taken = others[start : start + random.choice([0, 0, 1, 1, 1, 2, 4])]
        words[at : at + random.choice([0, 1, 1, 2])] = taken
    return " ".join(words)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mangled_query_gets_a_plan_or_a_refusal(seed):
    random, outcomes = Random(seed), Counter()
    texts = [[sql[token.start : token.end + 1] for token in tokens_of(sql)] for sql in valid_queries(random, 60)]
    short = [words for words in texts if len(words) < 120]
    for _ in range(2500):
        sql = mangled(random, random.choice(short), random.choice(texts))
        print(sql)
        try:
            table = lh.query("q.q", sql, inputs=TABLES)
        except lh.LakehouseError:
            outcomes["refused"] += 1
        else:
            outcomes[table.explain(table.declared_inputs).strategy] += 1
    assert min(outcomes[outcome] for outcome in ("refused", "full", "rows", "keys", "sums")) > 10


@pytest.mark.parametrize("seed", SEEDS)
def test_the_text_that_is_cut_out_for_an_expression_parses_to_that_expression(seed):
    checked = Counter()
    for sql in valid_queries(Random(seed), 30):
        if (parsed := parse_if_possible(sql)).unparsed:  # The parser lacks arithmetic on a PIVOT's aggregates too.
            assert sql in map(as_written, IN_FULL) or "PIVOT" in sql
            continue
        if sql in map(as_written, IN_FULL):
            continue
        assert is_placed(parsed.tree), sql
        for node in parsed.tree.find_all(exp.Binary, exp.Unary, exp.Anonymous, exp.Case, exp.In, exp.Between):
            if is_placed(node) and not node.find_ancestor(exp.Lambda, exp.Pivot, exp.Tuple):
                assert parse(f"SELECT {parsed.of(node)}").tree.expressions == [node], sql
                checked[type(node)] += 1
    assert len(checked) > 12
