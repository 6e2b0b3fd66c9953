"""`check`, `run --now`, and views in `sql` and `explain`."""

from tests.support.command import lakehouse
from tests.support.lake import at, row

PROJECT = """
import lakehouse as lh
orders = lh.source("raw.orders", lh.Files("orders"), schema="id string, key string, t timestamp", event_time="t")
recent = lh.view("staging.recent", "SELECT id FROM o WHERE t > now() - INTERVAL 1 DAY", inputs={"o": orders})
everything = lh.view("staging.all", "SELECT * FROM o", inputs={"o": orders})
defs = lh.definitions([lh.unique(recent, "id"), everything], start="2026-03-01")
"""


def test_a_check_fails_for_as_long_as_the_copy_is_there_at_the_time_that_it_sees(lake, tmp_path):
    (tmp_path / "definitions.py").write_text(PROJECT)
    assert "NOT EVALUATED" in lakehouse("check", cwd=tmp_path, code=1).stdout
    lake.land("orders", [row("twice", at(1)), row("twice", at(2))])
    assert "1 failure of unique_id" in lakehouse("run", "--now", "2026-03-01T12:00", cwd=tmp_path).stderr
    assert "lakehouse check staging.recent" in lakehouse("status", cwd=tmp_path).stdout.replace("\n", "")
    assert lakehouse("check", "staging.recent", cwd=tmp_path).stdout == "staging.recent, unique_id: ok\n"

    (tmp_path / "definitions.py").write_text(PROJECT.replace("1 DAY", "9999 DAYS"))
    shown = lakehouse("check", cwd=tmp_path, code=1).stdout
    assert "FAILS, 1" in shown
    assert "twice" in shown
    assert lakehouse("sql", "SELECT count(*) n FROM staging.all", "--format", "csv", cwd=tmp_path).stdout == "n\n2\n"
    assert "(lh.view): view" in lakehouse("explain", "staging.all", cwd=tmp_path).stdout
    assert "is a view" in lakehouse("backfill", "staging.all", "--all", cwd=tmp_path, code=1).stderr
