"""Each query in `plans/` stands above the plan that it gets, so a change of plan is a diff. None of this needs Spark.

To write the plans anew, and then review them: python -m tests.planning.test_plans
"""

import re
import textwrap
from pathlib import Path

import pytest

import lakehouse as lh
from tests.planning.test_queries import explained, query

FOLDER = Path(__file__).with_name("plans")


def queries_in(path):
    return [sql.strip() for sql in re.sub(r"(?m)^--.*", "", path.read_text()).split(";") if sql.strip()]


def with_plans(queries):
    blocks = []
    for sql in queries:
        plan = explained(sql)
        sentences = (f"{plan.strategy}: {plan.reason}", f"reads: {plan.reads}")
        lines = [f"-- {line}" for text in sentences for line in textwrap.wrap(text, 117, subsequent_indent="  ")]
        blocks.append("\n".join([f"{sql};", *lines]))
    return "\n\n".join(blocks) + "\n"


@pytest.mark.parametrize("strategy", ["rows", "time", "sums", "keys", "full"])
def test_each_query_gets_the_plan_below_it_and_the_strategy_of_its_file(strategy):
    queries = queries_in(path := FOLDER / f"{strategy}.sql")
    assert with_plans(queries) == path.read_text()
    assert {explained(sql)[:2] for sql in queries} == {(strategy != "full", strategy)}


@pytest.mark.parametrize("sql", queries_in(FOLDER / "full.sql"))
def test_a_full_plan_is_an_error_that_names_its_cause_if_an_incremental_one_is_required(sql):
    with pytest.raises(lh.LakehouseError, match=r"test_queries\.py") as error:
        query(sql, incremental="required")
    assert explained(sql).reason in str(error.value)


if __name__ == "__main__":
    for path in FOLDER.glob("*.sql"):
        path.write_text(with_plans(queries_in(path)))
