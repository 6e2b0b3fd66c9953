"""Fingerprints, `plan`, `preview`, renames and `drop`, on a lake."""

from collections import Counter

import pytest
from pyiceberg.catalog.sql import SqlCatalog

import lakehouse as lh
from lakehouse.execution.code import Code
from lakehouse.operations.backfill import Backfill
from lakehouse.operations.drop import drop, droppable, undeclared
from lakehouse.operations.plan import plan
from lakehouse.operations.preview import Preview
from lakehouse.operations.status import statuses
from lakehouse.planning.inputs import Limits
from lakehouse.planning.ranges import ALL_TIME, NOTHING
from lakehouse.runtime.control import pause, resume
from lakehouse.runtime.pipeline import with_upstream
from tests.support.lake import at, events, hour, hours, row

SCHEMA = "id string, key string, t timestamp, n int"


def deploy(lake, *tables):
    lake.context.tables = with_upstream(tables)
    return {table.name: table for table in lake.context.tables}


def chain(sql="SELECT id, key, t, n FROM rows", raw=None, **options):
    clean = lh.by_row("c.clean", raw or events("e", SCHEMA), **options)(sql)
    hourly = lh.aggregate("f.hourly", key="key", window="1h", metrics={"rows": lh.count(clean)})
    totals = lh.by_key("f.totals", inputs={"h": hourly}, key="key")("SELECT key, sum(rows) AS n FROM h GROUP BY key")
    return clean, hourly, totals


@pytest.fixture
def built(lake):
    lake.land("e", [row(f"{h}.{n}", at(h, n), "ab"[n % 2], n=n) for h in range(4) for n in range(3)])
    lake.run(*chain())
    return lake


def older(lake):
    return {status.table: status.older_code for status in statuses(lake.context) if status.older_code}


def planned(lake, *tables):
    deploy(lake, *tables)
    return {item.table: item for item in plan(lake.context)}


def actions(items):
    return {name: (item.change, item.action) for name, item in items.items()}


def test_status_says_which_ranges_older_code_wrote_until_they_are_backfilled(built):
    clean, _, totals = chain("SELECT id, key, t, n FROM rows WHERE n > 0")
    deploy(built, totals)
    built.land("e", [row("new", at(4), n=1), row("beside old ones", at(3, 30), n=1)])
    assert built.run(totals).rebuilt(clean) == []
    assert older(built) == {"c.clean": hours(0, 4)}
    (warning,) = next(status.warnings for status in statuses(built.context) if status.table == clean.name)
    assert warning.endswith("lakehouse backfill c.clean --from 2026-03-01T00:00 --to 2026-03-01T04:00")

    built.backfill(clean, hours(1, 2))
    assert older(built) == {"c.clean": hours(0, 1) | hours(2, 4)}
    deploy(built, *chain())
    assert older(built) == {"c.clean": hours(1, 2) | hours(3, 5)}

    by_key = lh.by_key(totals.name, inputs=totals.reads, key="key")(lambda h: h.groupBy("key").count().toDF("key", "n"))
    deploy(built, by_key)
    built.backfill(clean)
    assert older(built) == {"f.totals": ALL_TIME}
    built.backfill(by_key)
    assert older(built) == {}


def test_a_stopped_backfill_goes_on_although_another_file_has_changed(built):
    built.context.limits = Limits(slice_bytes=0)
    clean = deploy(built, *chain("SELECT id, key, t, 0 AS n FROM rows"))["c.clean"]
    Backfill(built.context, [clean], hours(0, 3)).request()
    built.rebuild(built.view(clean), clean, hours(0, 1))
    built.context.code = Code("another file has changed")
    assert built.backfill(clean, hours(0, 3)).rebuilt(clean) == [hour(1), hour(2)]


def test_plan_tells_what_each_change_would_do_and_writes_nothing(built):
    before, follow = built.store.locations(), dict.fromkeys(["f.hourly", "f.totals"], ("downstream", "follow"))
    size = built.store.load("raw.e").size
    assert planned(built, *chain()) == {}

    items = planned(built, *chain("SELECT id, key, t, n FROM rows WHERE n > 0"))
    assert actions(items) == {"c.clean": ("changed", "continue"), **follow}
    assert (items["c.clean"].bytes, items["c.clean"].backfill_bytes) == (0, size)

    items = planned(built, *chain(version=2, since=at(2)))
    assert actions(items) == {"c.clean": ("changed", "rebuild"), **follow}
    assert 0 < items["c.clean"].bytes < size
    assert items["c.clean"].warnings == ["It loses about 6 rows before 2026-03-01 02:00, its new since=."]

    for stopping in (chain(since=at(2)), chain(version=0), chain(raw=events("other", SCHEMA))):
        assert actions(planned(built, *stopping)).items() >= {
            ("c.clean", ("changed", "stop")),
            ("f.totals", ("downstream", "wait")),
        }

    landed = built.land("other", [row("1", at(0))]).stat().st_size
    items = planned(built, chain(raw=events("other", SCHEMA), version=2)[1])
    assert (items["raw.other"].change, items["raw.other"].bytes) == ("new", landed)
    assert "renamed_from" in items["raw.other"].warnings[0]
    assert "rows that only the former raw.e had are lost" in items["c.clean"].warnings[0]
    assert actions(items)["raw.e"] == actions(items)["f.totals"] == ("removed", "keep")

    for source, expected in [
        (events("e", "id string, key string, t timestamp"), "no longer has the column n"),
        (events("e", SCHEMA, retention="1h"), "retention deletes about 6 rows"),
        (events("e", SCHEMA.replace("int", "string")), "stores n as int, and declares it string"),
    ]:
        item = planned(built, *chain(raw=source))["raw.e"]
        assert expected in " ".join([item.detail, *item.warnings])
    assert built.store.locations() == before


def test_plan_warns_of_a_column_that_a_query_would_drop(lake):
    def query(columns, version):
        return lh.query("f.q", f"SELECT {columns} FROM e", inputs={"e": events("e")}, version=version)

    lake.run(query("id, key, t", 1))
    assert planned(lake, query("id, t", 2))["f.q"].warnings == [
        "It no longer has the column key. Its stored values are dropped."
    ]


@pytest.mark.parametrize(
    ("sql", "ranges", "columns"),
    [
        ("SELECT id, if(n = 2, 'c', key) AS key, t, n FROM rows WHERE n > 0", hours(1, 3), []),
        ("SELECT id, key, t, nullif(n, 0) AS more FROM rows", ALL_TIME, ["n", "more"]),
    ],
)
def test_preview_gives_the_counts_that_the_backfill_then_produces(built, spark, sql, ranges, columns):
    tables = deploy(built, *chain(sql))
    before = built.store.locations()
    found = {item.table: item for item in Preview(built.context, tables["c.clean"], ranges).run(lambda _: None)}
    assert built.store.locations() == before
    assert list(found["c.clean"].columns) == columns
    assert found["c.clean"].samples[0][:3] in ("- {", "+ {")

    heads = {name: built.store.load(name).head_id for name in found}
    built.backfill(tables["c.clean"], ranges)
    for name, item in found.items():
        changes = Counter(
            change[0] for change in lh.Lake().changes(spark, name, after=heads[name])[["_change"]].collect()
        )
        assert (item.added, item.removed) == (changes["insert"], changes["delete"]), name
    assert (found["c.clean"].added, found["c.clean"].removed) == ((2, 4) if not columns else (8, 8))


def test_preview_beside_a_live_run_takes_no_new_row_for_a_difference_and_shows_a_new_table(built):
    clean, hourly, totals = chain()
    for table in (hourly, clean, clean.upstream[0]):  # Each table is now one batch behind its input.
        built.land("e", [row("live", at(3, 30), "a", n=1)])
        built.run(table)
    new = lh.by_row("f.new", clean)("SELECT t FROM rows")
    deploy(built, totals, new)
    found = {i.table: (i.added, i.removed) for i in Preview(built.context, clean, ALL_TIME).run(lambda _: None)}
    assert found == {"c.clean": (0, 0), "f.hourly": (0, 0), "f.totals": (0, 0), "f.new": (14, 0)}


def shop(folder, send, *, is_renamed):
    """A table of most kinds, and a reader of each that keeps its name."""

    def named(old):
        return (f"new.{old.partition('.')[2]}_2", {"renamed_from": old}) if is_renamed else (old, {})

    def declared(kind, old, *arguments, **keywords):
        name, former = named(old)
        return kind(name, *arguments, **keywords, **former)

    raw = declared(lh.source, "raw.e", lh.Files("e"), schema=SCHEMA, event_time="t", partition="hour")
    kinds = declared(lh.reference, "raw.kinds", lh.Files("kinds"), schema="key string, kind string", key="key")
    clean = lh.by_row("c.clean", raw, lookups={"kinds": kinds})(
        "SELECT id, key, t, kind FROM rows JOIN kinds USING (key)"
    )
    joined = declared(lh.interval_join, "f.joined", clean, raw, key="key", after="1h")
    last = declared(lh.latest, "f.last", raw, key="key")
    recent = lh.trailing("f.recent", joined, key="key", over="5h", metrics={"m": lh.count(raw)})
    (folder / "m").mkdir(parents=True, exist_ok=True)
    (folder / "m/q.sql").write_text(f"SELECT {last.name.split('.')[1]}.key, avg(n) AS n FROM {last.name} GROUP BY ALL")
    sink = declared(lh.sink, "s.out", last)(lambda changes, batch: send(changes.select("id", "_change").collect()))
    return raw, recent, sink, *lh.queries(folder, tables=[last])


class Killed(BaseException):
    pass


def test_a_rename_that_is_killed_at_every_step_finishes_with_no_rebuild_and_no_row_read_twice(
    lake, tmp_path, monkeypatch
):
    sent, lake.context.limits = [], Limits(summary_rows=1)
    lake.land("kinds", [{"key": "k", "kind": "x"}])
    lake.land("e", [row("a", at(0), n=1), row("b", at(2), n=2), "broken"])
    lake.run(*(old := shop(tmp_path, sent.extend, is_renamed=False)))
    raw, *_ = new = shop(tmp_path, sent.extend, is_renamed=True)
    items = planned(lake, *new)
    assert {item.action for item in items.values()} == {"rename", "follow"}
    assert {item.change for item in items.values()} == {"renamed", "downstream"}

    def dying(change):
        def change_and_die(*arguments, **keywords):
            result = change(*arguments, **keywords)
            if change.__name__ != "update_namespace_properties" or next(turns):
                raise Killed
            return result

        return change_and_die

    kills, turns, records = 0, iter([True, False] * 99), []
    with monkeypatch.context() as patch:
        for name in ("rename_table", "update_namespace_properties", "commit_table"):
            patch.setattr(SqlCatalog, name, dying(getattr(SqlCatalog, name)))
        for table in lake.context.tables:
            while lake.due(table):
                with pytest.raises(Killed):
                    lake.step(table)
                kills += 1
                records += filter(None, [lake.view(table).progress(table)])
    assert kills > 25
    assert {record.pending for record in records} == {NOTHING}

    assert lake.run(*new).all == []
    assert (plan(lake.context), older(lake), undeclared(lake.context)) == ([], {}, [])
    lake.land("e", [row("c", at(3), n=3)])
    commits = lake.run(*new)
    assert not [commit for commit in commits.all if commit.state.progress.operation == "rebuild"]
    assert lake.rows(raw, "id") == dict.fromkeys("abc", 1)
    assert lake.quarantine(raw, "record") == {"broken": 1}
    assert sorted(map(tuple, sent)) == [("b", "delete"), ("b", "insert"), ("c", "insert")]
    assert {lake.verify(table).outcome for table in lake.context.tables} == {"right", "external"}

    lake.context.tables = []
    with pytest.raises(lh.LakehouseError, match=r"raw\.e was renamed to new\.e_2"):
        lake.run(old[0])


def test_a_name_that_is_used_again_gets_its_own_folder_and_a_pause_goes_with_the_rename(lake):
    lake.land("e", [row("a", at(0))])
    lake.run(first := events("e"))
    pause(lake.context, [first])
    renamed = events("kept", reader=lh.Files("e"), renamed_from="raw.e")
    deploy(lake, renamed)
    lake.land("e", [row("b", at(1))])
    lake.run(renamed)
    assert lake.rows(renamed, "id") == {"a": 1}
    assert resume(lake.context, [first, renamed]) == ["raw.kept"]
    with pytest.raises(lh.LakehouseError, match="claims that name too"):
        lh.Pipeline([first, renamed], start=at(0))

    lake.run(first)
    for side in ("", "__files", "__quarantine"):
        assert lake.iceberg(f"raw.e{side}").location() != lake.iceberg(f"raw.kept{side}").location()
    deploy(lake, events("kept", reader=lh.Files("e")))
    drop(lake.context, droppable(lake.context, "raw.e"))
    assert lake.rows(renamed, "id") == {"a": 1}


def test_drop_refuses_what_is_needed_and_leaves_no_file_of_the_rest(built):
    built.sql("CREATE TABLE lake.f.theirs (id int)")
    built.context.projects = ["another"]
    built.run(events("shared"))
    built.context.projects, raw = ["lakehouse"], events("e", SCHEMA)
    deploy(built, lh.by_row("c.renamed", raw, renamed_from="c.clean")("SELECT * FROM rows"))
    assert [made.state.name for made in undeclared(built.context)] == ["f.hourly", "f.totals"]
    for name, message in [
        ("raw.e", r"still declared.*read by c\.renamed"),
        ("c.clean", "is to be renamed"),
        ("f.hourly", r"still read by f\.totals"),
        ("f.theirs", "not a table of its own that lakehouse made"),
        ("raw.e__files", "not a table of its own"),
        ("raw.shared", "made by the pipeline another"),
        ("f.total", r"does not exist.*Did you mean f\.totals"),
    ]:
        with pytest.raises(lh.LakehouseError, match=message):
            droppable(built.context, name)

    deploy(built, raw)
    for name in ("f.totals", "f.hourly", "c.clean"):
        drop(built.context, droppable(built.context, name))
    assert not [name for name in built.store.locations() if name.startswith(("c.", "f.")) and name != "f.theirs"]
    assert [path.name for space in "cf" for path in (built.home / "warehouse" / space).iterdir()] == ["theirs"]
    assert built.rows(raw, "id").total() == 12
