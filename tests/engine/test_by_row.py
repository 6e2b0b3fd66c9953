import json

import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import lakehouse as lh
from lakehouse.planning.inputs import Limits
from lakehouse.runtime.pipeline import with_upstream
from lakehouse.runtime.scheduler import Scheduler
from lakehouse.spark.tables import Tables
from tests.support.lake import at, events, row

raw = events("events", "id string, key string, t timestamp, n int")


def same(rows):
    return rows


def test_the_first_copy_ingested_wins_within_and_across_batches(lake):
    clean = lh.by_row("clean.events", raw, dedupe_by="id")(same)
    lake.land("events", [row("a", at(0), n=5), row("a", at(0), n=1), row("a", at(1), n=2)])
    lake.run(clean)
    lake.land("events", [row("a", at(0), n=0), row("b", at(2), n=9), row("b", at(2), n=3)])
    commits = lake.run(clean)
    assert lake.rows(clean, "id", "t", "n") == {("a", at(0), 5): 1, ("a", at(1), 2): 1, ("b", at(2), 9): 1}
    assert commits.rebuilt(clean) == []


def test_late_rows_are_compared_only_with_the_old_rows_of_their_times(lake, monkeypatch):
    probes = []
    monkeypatch.setattr("lakehouse.operators.dedupe.is_worth_probing", lambda *sizes: not probes.append(sizes))
    clean = lh.by_row("clean.events", raw, dedupe_by="id")(same)
    lake.land(
        "events", [row(id_, at(minute // 60, minute % 60), n=1) for id_, minute in [("a", 0), ("b", 9), ("c", 70)]]
    )
    lake.run(clean)
    lake.land("events", [row("a", at(0), n=0), row("b", at(0), n=2), row("c", at(1, 10), n=0), row("d", at(0, 9), n=2)])
    lake.run(clean)
    assert sorted(lake.rows(clean, "id", "n").elements()) == [("a", 1), ("b", 1), ("b", 2), ("c", 1), ("d", 2)]
    assert probes == [(4, 3)]


def test_a_rebuild_writes_no_dictionary_for_a_column_that_is_unique_in_its_input(lake):
    setting = "write.parquet.dict-encoding-enabled.column."
    wide = events("wide", "id string, key string, t timestamp, other string, unset int")
    clean = lh.by_row("clean.wide", wide, table_properties={setting + "other": "true"})(same)
    lake.land("wide", [row(f"id{n}", at(0), f"k{n % 7}", other=f"o{n}") for n in range(20_000)])
    lake.run(clean)
    found = {
        key.removeprefix(setting): value for key, value in lake.iceberg(clean).properties.items() if setting in key
    }
    assert {name: found[name] for name in found if name[0] != "_"} == {"id": "false", "other": "true"}


def test_table_properties_apply_from_the_first_file(lake):
    lake.context.limits = Limits(tiny_bytes=0)
    properties = {"write.parquet.dict-encoding-enabled.column.id": "false"}
    clean = lh.by_row("clean.events", raw, table_properties=properties)(same)
    lake.land("events", [row("a", at(0), key="a")] * 100)
    lake.run(clean)
    (task,) = lake.iceberg(clean).scan().plan_files()
    group = pq.read_metadata(task.file.file_path).row_group(0)
    has_dictionary = {column["path_in_schema"]: column["has_dictionary_page"] for column in group.to_dict()["columns"]}
    assert (has_dictionary["id"], has_dictionary["key"]) == (False, True)


def take_for_large(lake, monkeypatch):
    lake.context.limits = Limits(tiny_bytes=0)
    for module in ("writing.appending", "spark.evaluation"):
        monkeypatch.setattr(f"lakehouse.{module}.SMALL_BYTES", 0)


def test_a_large_batch_is_written_whole_whether_it_is_narrow_or_wide(lake, monkeypatch):
    take_for_large(lake, monkeypatch)
    clean = lh.by_row("clean.events", raw, dedupe_by="id", expect={"has_key": "key IS NOT NULL"})(same)
    for hours in ([0], [1, 1], [2, 30, 60]):
        lake.land("events", [*(row("a", at(hour)) for hour in hours), row("b", at(hours[0]), key=None)])
        lake.run(clean)
    assert lake.rows(clean, "t") == {at(hour): 1 for hour in (0, 1, 2, 30, 60)}
    assert lake.quarantine(clean, "reason") == {"has_key": 3}


@pytest.mark.parametrize(("tasks", "files"), [(2, 2), (8, 1)])
def test_a_rebuild_shuffles_its_rows_only_if_it_would_leave_many_small_files(lake, monkeypatch, tasks, files):
    take_for_large(lake, monkeypatch)
    lake.context.spark.session.conf.set("spark.sql.shuffle.partitions", tasks)
    scattered = lh.by_row("clean.events", raw)(lambda rows: rows.repartition(8, "id"))
    lake.land("events", [row(str(number), at(0)) for number in range(100)])
    lake.run(scattered)
    assert lake.rows(scattered, "id") == {str(number): 1 for number in range(100)}
    assert len(list(lake.iceberg(scattered).scan().plan_files())) == files


def test_rejected_rows_keep_their_file_even_if_the_function_drops_it(lake):
    expect = {"has_key": "key IS NOT NULL", "small": "n < 10", "even": lh.warn("n % 2 = 0")}
    clean = lh.by_row("clean.events", raw, dedupe_by="id", expect=expect)(
        lambda rows: rows.select("id", "key", "t", "n")
    )
    lake.land("events", [row("odd", at(0), n=1), row("both", at(1), key=None, n=10)], "one.jsonl")
    lake.land("events", [row("null", at(2)), row(None, at(3), n=2), row(None, at(3), n=4)], "two.jsonl")
    counts = lake.run(clean).all[-1].counts

    assert lake.rows(clean, "id") == {"odd": 1}
    expected = {("one.jsonl", "has_key, small"): 1, ("two.jsonl", "small"): 1, ("two.jsonl", "id is null"): 2}
    assert lake.quarantine(clean, "origin", "reason") == expected
    assert {json.loads(record)["n"] for record in lake.quarantine(clean, "record")} == {10, None, 2, 4}
    assert (counts["has_key"], counts["small"], counts["even"]) == (1, 2, 2)

    lake.backfill(clean)
    assert lake.quarantine(clean, "origin", "reason") == expected

    lenient = lh.by_row("clean.events", raw, version=2)(same)
    lake.run(lenient)
    assert (lake.rows(lenient, "id").total(), lake.quarantine(lenient, "reason")) == (5, {})


def test_a_failed_expectation_publishes_nothing_and_stops_only_what_is_downstream(lake):
    strict = lh.by_row("clean.strict", raw, expect={"has_key": "key IS NOT NULL", "small": lh.fail("n < 10")})(same)
    after, beside = lh.by_row("clean.after", strict)(same), lh.by_row("clean.beside", raw)(same)
    lake.land("events", [row("a", at(0), n=1)])
    lake.run(after, beside)
    before = lake.iceberg(strict).current_snapshot()

    lake.land("events", [row("b", at(1), n=2), row("c", at(1), key=None, n=3), row("d", at(1), n=10)])
    with pytest.raises(lh.LakehouseError, match=r"clean.strict: 1 of .* the expectation small \(n < 10\)"):
        lake.run(after, beside)
    assert lake.iceberg(strict).current_snapshot() == before
    assert set(lake.iceberg(strict).refs()) == {"main", "lakehouse_progress"}
    assert (lake.quarantine(strict, "reason"), lake.rows(after, "id")) == ({}, {"a": 1})
    assert lake.rows(beside, "id").total() == 4


def test_a_fault_in_a_function_names_its_table_file_and_line(lake):
    def raises(rows):
        raise KeyError("oops")

    functions = {
        "raises": (raises, rf"test_by_row.py:{raises.__code__.co_firstlineno + 1}: KeyError: 'oops'"),
        "misspells": (lambda rows: rows.select("t", "kye"), r"test_by_row.py:\d+: .*`kye` cannot be resolved"),
        "forgets": (lambda rows: None, "returned NoneType. Return a DataFrame"),
        "timeless": (lambda rows: rows.drop("t"), "The event time names t, which is not a column"),
        "shifts": (lambda rows: rows.withColumn("t", F.expr("t + INTERVAL 1 DAY")), "moved rows to other times"),
        "divides": (lambda rows: rows.withColumn("x", F.expr("1 / n")), "DIVIDE_BY_ZERO"),
    }
    tables = {
        lh.by_row(f"clean.{name}", raw, unchecked=name == "shifts")(function): message
        for name, (function, message) in functions.items()
    }
    lake.land("events", [row("a", at(0), n=0)])
    scheduler = Scheduler(lake.context, with_upstream(tables))
    scheduler.catch_up()
    for table, message in tables.items():
        with pytest.raises(lh.LakehouseError, match=rf"(?m)^{table.name}: .*{message}") as raised:
            scheduler.failures.raise_any()
        state = lake.store.load(table.name)
        assert state is None or state.rows == 0
    assert len(str(raised.value).splitlines()) == len(tables)


def test_a_changed_lookup_rewrites_no_history_until_someone_backfills(lake):
    kinds = lh.reference("raw.kinds", lh.Files("kinds"), schema="key string, kind string", key="key")
    clean = lh.by_row("clean.events", raw, lookups={"kinds": kinds})(lambda rows, kinds: rows.join(kinds, "key"))
    lake.land("kinds", [{"key": "k", "kind": "old"}])
    lake.land("events", [row("a", at(0))])
    lake.run(clean)
    lake.land("kinds", [{"key": "k", "kind": "new"}])
    lake.run(clean)
    assert lake.verify(clean).outcome == "stale"

    lake.land("events", [row("b", at(5))])
    lake.run(clean)
    assert lake.rows(clean, "id", "kind") == {("a", "old"): 1, ("b", "new"): 1}
    assert lake.verify(clean).outcome == "stale"

    lake.sql("DELETE FROM lake.clean.events WHERE id = 'a'")
    assert lake.verify(clean).outcome == "wrong"

    lake.backfill(clean)
    assert lake.rows(clean, "id", "kind") == {("a", "new"): 1, ("b", "new"): 1}
    assert lake.verify(clean).outcome == "right"


def test_a_decorated_function_stays_callable(spark):
    doubled = lh.by_row("clean.doubled", raw)(lambda rows: rows.select((2 * F.col("id")).alias("id")))
    assert doubled(spark.range(1, 3)).collect() == [(2,), (4,)]


@pytest.mark.parametrize("rows_by_hour", [(40, 40, 40, 40), (4000, 1, 1, 1)], ids=["even", "uneven"])
def test_a_rebuild_drops_copies_without_a_shuffle_if_its_hours_can_be_shared_out(
    lake, spark, monkeypatch, rows_by_hour
):
    plans, write = [], Tables.write
    monkeypatch.setattr(Tables, "write", lambda *given: plans.append(given[1]._explain_string()) or write(*given))
    spark.conf.set("spark.sql.shuffle.partitions", "2")
    lake.context.limits = Limits(tiny_bytes=0)
    clean = lh.by_row("clean.events", raw, dedupe_by="id", expect={"keyed": "key IS NOT NULL"})(same)
    good = [row(f"id{n}", at(hour), n=1) for hour, count in enumerate(rows_by_hour) for n in range(count)]
    bad = [row(None, at(0)), row("keyless", at(3), key=None), row("keyless", at(3), key=None)]
    lake.land("events", [*good, *bad, *({**each, "n": 0} for each in good)])
    lake.run(raw)
    plans.clear()
    lake.run(clean)
    assert lake.rows(clean, "id", "t", "n") == {(each["id"], each["t"], 1): 1 for each in good}
    assert lake.quarantine(clean, "reason", "event_time") == {("id is null", at(0)): 1, ("keyed", at(3)): 1}
    assert ("Exchange" in plans[0]) == (len(set(rows_by_hour)) > 1)
