"""What the commands say is true, and the way out that they name works."""

import csv
import json
import re
import shlex
from pathlib import Path

import pytest

import lakehouse as lh
from tests.support.command import ROOT, lakehouse
from tests.support.lake import at, events, row

shown, played = events("shown"), events("played")
clean = lh.by_row("clean.shown", shown, unchecked=True)(lambda rows: rows.dropDuplicates(["id"]))  # which is wrong
joined = lh.interval_join("features.joined", clean, played, key="key", after="1h", how="left")
defs = lh.definitions([joined], start="2026-03-01")


def said(*arguments, code=0):
    done = lakehouse(*arguments, "--module", __name__, cwd=ROOT, code=code)
    return done.stdout + done.stderr


def status_of(table):
    items = json.loads(lakehouse("status", "--json", "--module", __name__, cwd=ROOT).stdout)
    return next(item for item in items if item["table"] == table.name)


def local(uri):
    return Path(uri.removeprefix("file://").removeprefix("file:"))


def test_run_names_the_undecided_rows_and_the_input_that_holds_them(lake):
    lake.land("shown", [row("a", at(0)), row("b", at(5))])
    lake.land("played", [row("p", at(2))])
    text = said("run")
    assert "features.joined has undecided rows of clean.shown from 2026-03-01 05:00 on" in text
    assert "wait for later rows in raw.played" in text
    assert "up to date" not in text
    assert said("run", "--assume-complete").endswith("Every table is up to date.\n")


def test_verify_names_a_broken_contract_as_a_cause(lake):
    for minute in (0, 1):
        lake.land("shown", [row("a", at(0, minute))])
        lake.run(clean)
    assert "breaks its contract, and then the fault would return" in said("verify", clean.name, code=1)


def test_a_dropped_side_table_names_what_is_at_stake_and_status_still_counts_the_rows(lake):
    lake.land("shown", [row(id, at(0)) for id in "abc"])
    lake.run(shown)
    lake.store.catalog.drop_table("raw.shown__files")
    status = status_of(shown)
    assert status["rows"] == 3
    assert "Of its 3 rows and those in quarantine, any whose file or message is gone cannot come" in status["error"]


def test_a_source_that_was_renamed_in_the_catalog_is_told_to_take_its_side_tables(lake):
    lake.land("shown", [row("a", at(0)), "broken"])
    lake.run(shown)
    lake.sql("ALTER TABLE lake.raw.shown RENAME TO raw.views")
    views = events("views", reader=lh.Files("shown"))
    with pytest.raises(lh.LakehouseError, match=r"raw\.views was renamed from raw\.shown") as refusal:
        lake.run(views)
    for statement in re.findall(r"ALTER TABLE \S+ RENAME TO [\w.]+", str(refusal.value)):
        said("sql", statement)
    lake.run(views)
    assert (lake.rows(views, "id"), lake.quarantine(views, "record")) == ({"a": 1}, {"broken": 1})


def test_a_missing_metadata_file_gets_one_line_in_status(lake):
    lake.land("shown", [row("a", at(0))])
    lake.run(clean)
    for uri, name in (
        (lake.iceberg("raw.shown__files").current_snapshot().manifest_list, "raw.shown__files"),
        (lake.iceberg(shown).metadata_location, "raw.shown"),
    ):
        local(uri).unlink()
        assert status_of(shown)["error"].startswith(f"{name} has lost its file {local(uri)}. Restore it, or drop")
    assert "No such file" in lakehouse("plan", "--module", __name__, cwd=ROOT, code=1).stderr


@pytest.mark.parametrize("table", [shown, clean], ids=["source", "derived"])
def test_a_missing_data_file_is_named_with_a_command_that_goes_on_without_it(lake, table):
    lake.land("shown", [row("a", at(0)), row("b", at(1))])
    lake.run(clean)
    (task,) = lake.iceberg(table).scan("id = 'a'").plan_files()
    local(task.file.file_path).unlink()
    lost = f"{table.name} has lost its file {local(task.file.file_path)}."
    if table is shown:
        assert lost in said("backfill", clean.name, "--all", code=1)
    text = said("verify", table.name, code=1)
    assert lost in text

    said(*shlex.split(text.rpartition(": lakehouse ")[2]))
    said("run")
    assert lake.rows(clean, "id") == ({"b": 1} if table is shown else {"a": 1, "b": 1})


def test_a_map_in_a_key_is_named_with_the_fix(lake):
    tagged = events("tagged", "t timestamp, tags map<string, int>")
    for table, what in (
        (lh.by_row("a.unique", tagged, dedupe_by="tags")(lambda rows: rows), "dedupe_by"),
        (lh.interval_join("a.joined", tagged, tagged, key="tags"), "key"),
    ):
        with pytest.raises(
            lh.LakehouseError, match=rf"{table.name}: {what} names tags, which holds a map .*map_entries"
        ):
            lake.run(table)


def test_a_table_is_pinned_by_its_name_too(lake):
    lake.land("shown", [row("a", at(0)), row("b", at(2))])
    assert lh.Lake().pin("raw.shown") is None
    lake.run(shown)
    assert list(lh.Lake().pin("raw.shown").complete_partitions()) == [(at(0), at(1))]


def test_a_new_lake_can_be_attached_and_queried(spark):
    assert lh.Lake().attach(spark).sql("SHOW NAMESPACES").collect() == []


def test_text_stays_text_in_a_terminal_and_in_a_spreadsheet(lake):
    query = "SELECT '=1+1' AS `\x1b[2J`, -1 AS `@n`, '-1' AS text"
    assert "\x1b" not in said("sql", query)
    assert "\x1b" not in said("sql", "SELECT `\x1b[2J`", code=1)
    assert said("sql", query, "--format", "csv") == "\x1b[2J,'@n,text\n'=1+1,-1,'-1\n"
    assert said("sql", query, "--format", "csv", "--raw") == "\x1b[2J,@n,text\n=1+1,-1,-1\n"
    assert said("sql", "SELECT 1 AS n, 'a;=1+1' AS s", "--format", "csv") == 'n,s\n"1","a;=1+1"\n'

    lake.land("shown", [row("=1+1", at(0), " @x")])
    lake.run(shown)
    (change,) = csv.DictReader(said("changes", shown.name, "--format", "csv").splitlines()[:2])
    assert (change["id"], change["key"]) == ("'=1+1", "' @x")


def test_status_gives_the_cause_and_no_count_for_a_table_that_it_cannot_read(lake):
    lake.land("shown", [row("a", at(0)), "broken"])
    lake.run(shown)
    local(lake.iceberg(shown).metadata_location).write_text('{"format-version": 2, "loca')
    status = status_of(shown)
    assert [status[count] for count in ("rows", "late_rows", "quarantined_rows")] == [None] * 3
    assert re.fullmatch(r"raw\.shown cannot be read: .*\.metadata\.json is damaged\. .*", status["error"])
    assert re.search(r"raw\.shown +\? +\? +\? +a fix", said("status"))
    assert not re.search(r'_rows{[^}]*"raw\.shown"', said("status", "--format", "prometheus"))
