"""`verify` first compares hashes. Rows that Spark's own hash takes for the same must not pass."""

import pytest

from lakehouse.spark.comparing.difference import are_distinct, count_if_same


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("(1, int(NULL))", "(int(NULL), 1)"),
        ("(array(array(1), array(2, 3)), 0)", "(array(array(1, 2), array(3)), 0)"),
        ("(struct(1, int(NULL)), 0)", "(struct(int(NULL), 1), 0)"),
        ("(1.0BD, 0)", "(0.10BD, 0)"),
        ("(map(1, 2), 0)", "(map(2, 1), 0)"),
        ("(1, 2), (1, 2), (1, 2)", "(1, 2)"),
        ("(1, 2), (3, 4)", "(1, 4), (3, 2)"),
    ],
)
def test_only_the_same_rows_pass(spark, one, other):
    ones, others = (spark.sql(f"SELECT * FROM VALUES {rows}") for rows in (one, other))
    assert count_if_same(ones, others) is None
    assert count_if_same(ones.union(others), others.union(ones)) == ones.count() + others.count()


def test_a_number_that_occurs_twice_is_found_among_near_and_far_ones(spark):
    numbers = spark.range(-70_000, 70_000).selectExpr("if(id % 1000 = 1, id << 30, id) AS n").where("n != 0")
    assert are_distinct(numbers.union(spark.sql("VALUES (NULL), (NULL)")), "n")
    for twice in (2, -32_768, 1001 << 30):
        assert not are_distinct(numbers.union(spark.sql(f"SELECT {twice}")), "n")
