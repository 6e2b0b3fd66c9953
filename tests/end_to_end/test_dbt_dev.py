"""Under `dev`, a dbt project is compiled whenever it must be."""

from tests.commands.test_dbt import DEFINITIONS, FILES, PIVOT
from tests.support.dbt_projects import write
from tests.support.demo import eventually, running
from tests.support.lake import at, row


def test_a_new_answer_and_a_saved_edit_both_reach_the_table(lake, tmp_path):
    def pivoted():
        return lake.store.load("shop.pivoted") and lake.iceberg("shop.pivoted").scan().to_arrow().to_pylist()

    (tmp_path / "definitions.py").write_text(DEFINITIONS)
    write(tmp_path / "project", FILES)
    lake.land("log", [row("1", at(1), "a")])
    with running(tmp_path, "dev") as dev:
        eventually(lambda: pivoted() == [{"n": 1, "a": 1}])
        write(tmp_path / "project", {"pivoted": PIVOT.replace("count(*)", "count(*) + 10")})
        eventually(lambda: pivoted() == [{"n": 11, "a": 1}])
        assert dev.ctrl_c() == 0
