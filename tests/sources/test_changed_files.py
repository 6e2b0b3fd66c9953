"""Landed files that grow, are edited or are moved after they were read."""

import gzip
import json
import os
import time
from collections import Counter

import boto3
import pytest
from moto.server import ThreadedMotoServer

import lakehouse as lh
from lakehouse.operations.status import statuses
from lakehouse.readers.files.folder import Folder
from lakehouse.writing.batch import Batch
from tests.support.lake import Commits, Lake, at, events, following, parquet


def line(id_):
    return json.dumps({"id": id_, "t": "2026-03-01"}) + "\n"


def append(path, content):
    modified = path.stat().st_mtime + 1
    with path.open("ab") as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
    os.utime(path, (modified, modified))


def test_appended_records_are_read_once_in_every_form(lake):
    a, b, c = (f"{id_},2026-03-01\n" for id_ in "abc")
    member = gzip.compress((line("b") + line("c")).encode())
    parts = {
        "plain.jsonl": [line("a"), line("b"), line("c")],
        "breaks first.jsonl": [line("a").strip(), "\n" + line("b").strip(), "\n" + line("c").strip()],
        "paused in a line.jsonl": [line("a") + line("b")[:9], line("b")[9:], line("c")],
        "indented.json": [json.dumps(json.loads(line(id_)), indent=1) for id_ in "abc"],
        "members.jsonl.gz": [gzip.compress(line(id_).encode()) for id_ in "abc"],
        "cut member.jsonl.gz": [gzip.compress(line("a").encode()), member[:20], member[20:]],
        "plain.csv": ["id,t\n" + a, b, c],
        "header first.csv": ["id,t\n", a + b, c],
        "header again.csv": ["Title\nid,t\n" + a, "id,t\n" + b, "id,t\n" + c],
        "windows.csv": [f"id,t\r\n{a[:-1]}\r", f"\n{b[:-1]}", f"\r\n{c[:-1]}"],
        "wide.csv": [f"id,t\n{a}".encode("utf-16"), b.encode("utf-16-le"), c.encode("utf-16-le")],
    }
    table, paths = events("events"), {name: lake.land("events", first, name) for name, (first, *_) in parts.items()}
    lake.run(table)
    for step in (1, 2):
        for name, path in paths.items():
            append(path, parts[name][step])
        lake.run(events("events"))
    assert lake.rows(table, "_source_file", "id") == Counter((name, id_) for name in parts for id_ in "abc")
    assert lake.quarantine(table, "origin", "record") == {("paused in a line.jsonl", line("b")[:9]): 1}
    in_order = sorted(lake.rows(table, "_source_file", "_sequence", "id"))
    assert "".join(id_ for *_, id_ in in_order) == "abc" * len(parts)
    assert lake.run(table).all == []


def test_any_other_edit_fails_the_run_by_name_and_holds_up_nothing_else(lake):
    table, ab = events("events"), line("a") + line("b")
    copy = lh.by_row("clean.events", table)(lambda rows: rows.select("id", "t"))
    edits = {
        "same size.jsonl": (ab, line("a") + line("x")),
        "shorter.jsonl": (ab, line("a")),
        "emptied.jsonl": (ab, ""),
        "edited and longer.jsonl": (ab, line("x") + line("b") + line("c")),
        "array.json": (f"[{line('a')},{line('b')}]", f"[{line('a')},{line('b')},{line('c')}]"),
        "last value grew.csv": ("t,id\n2026-03-01,a\n2026-03-01,b", "t,id\n2026-03-01,a\n2026-03-01,bc\n"),
        "table.parquet": tuple(parquet(id=list(ids), t=[at(0)] * len(ids)) for ids in ("ab", "abc")),
    }
    paths = [lake.land("events", before, name) for name, (before, _) in edits.items()]
    lake.land("events", ab, "saved again.jsonl")
    lake.run(copy)
    for name, (_, after) in edits.items():
        lake.land("events", after, name)
    lake.land("events", ab, "saved again.jsonl")
    lake.land("events", line("new"))
    with pytest.raises(lh.LakehouseError, match=r"Restore or remove.*lakehouse erase raw\.events") as raised:
        lake.run(copy)
    assert [name for name in (*edits, "saved again") if name in str(raised.value)] == list(edits)
    assert statuses(lake.context)[0].altered_files == sorted(edits)
    assert lake.rows(copy, "id") == {"a": 8, "b": 8, "new": 1}

    lake.land("events", ab, paths[0].name)
    for path in paths[1:]:
        path.unlink()
    lake.run(copy)
    assert lake.rows(copy, "id") == {"a": 8, "b": 8, "new": 1}


def test_a_run_that_follows_reads_what_is_appended_and_reports_an_edit_until_it_is_undone(lake, monkeypatch):
    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    said = []
    monkeypatch.setattr(Commits, "failed", lambda _, table, error: said.append(str(error)))
    monkeypatch.setattr(Commits, "recovered", lambda _, table: said.append("recovered"))
    path, table = lake.land("events", line("a"), "log.jsonl"), events("events")
    with following(lake, table) as commits:
        wait_for(lambda: sum(commit.written for commit in commits.all) == 1)
        append(path, line("b"))
        wait_for(lambda: sum(commit.written for commit in commits.all) == 2)
        lake.land("events", line("x"), "log.jsonl")
        wait_for(lambda: said)
        path.unlink()
        wait_for(lambda: len(said) == 2)
    assert ("log.jsonl" in said[0], said[1], lake.rows(table, "id")) == (True, "recovered", Counter("ab"))


def test_a_file_that_grows_during_every_read_is_read_as_far_as_it_was_seen(lake, monkeypatch):
    table, log = events("events"), lake.land("events", line("0"))
    lake.land("events", line("other"))
    write, written = Batch.append, ["0"]

    def write_while_it_grows(*arguments, **more):
        write(*arguments, **more)
        written.append(str(len(written)))
        append(log, line(written[-1]))

    with monkeypatch.context() as patch:
        patch.setattr(Batch, "append", write_while_it_grows)
        lake.run(table)
    assert lake.rows(table, "id") == Counter([*written[:-1], "other"])
    lake.run(table)
    assert lake.rows(table, "id") == Counter([*written, "other"])


def test_a_file_that_is_moved_is_not_read_again_and_leaves_its_name_free(lake):
    table = events("events")
    moved, grown, removed = (lake.land("events", line(id_), f"{id_}.jsonl") for id_ in "abc")
    lake.run(table)
    (done := moved.parent / "done").mkdir()
    moved.rename(done / "first.jsonl")
    append(grown.rename(done / "b.1.jsonl"), line("appended"))
    removed.unlink()
    lake.land("events", line("c"), "the same record again.jsonl")
    lake.run(table)
    lake.land("events", line("another"), "a.jsonl")
    (done / "first.jsonl").rename(done / "second.jsonl")
    lake.run(events("events"))
    assert lake.rows(table, "id") == Counter(["a", "b", "c", "c", "appended", "another"])


@pytest.mark.parametrize("is_large", [False, True], ids=["a small folder", "between the sweeps of a large one"])
def test_a_log_that_is_rotated_gives_each_record_once(lake, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("lakehouse.readers.files.reader._FEW_FILES", 0)
        monkeypatch.setattr("lakehouse.readers.files.reader._FILES_A_SECOND", 1e-4)
    table, log = events("events"), lake.land("events", line("a"), "app.jsonl")
    lake.run(table)
    lake.due(table)  # a sweep
    first = log.rename(log.with_name("app.1.jsonl"))
    lake.land("events", line("b"), "app.jsonl")
    lake.run(table)
    assert lake.rows(table, "id") == Counter("ab")
    append(log, line("c"))
    first.rename(log.with_name("app.2.jsonl"))
    log.rename(first)
    lake.land("events", line("d"), "app.jsonl")
    lake.run(table)
    assert lake.rows(table, "id") == Counter("abcd")


def test_a_ledger_without_checksums_carries_on(lake, monkeypatch):
    table, yesterday = events("events"), time.time() - 86_400
    old, recent = (lake.land("events", line(id_), f"{id_}.jsonl") for id_ in ("old", "recent"))
    os.utime(recent, (yesterday, yesterday))
    lake.run(table)
    ledger = lake.iceberg("raw.events__files")
    with ledger.update_schema() as update:
        update.delete_column("read_size").delete_column("checksum")
    lake.sql("CALL lake.system.rewrite_data_files('raw.events__files', options => map('rewrite-all', 'true'))")
    monkeypatch.setattr("lakehouse.storage.ledger._known", {})  # as in a new process
    lake.run(table := events("events"))
    append(recent, line("appended"))
    append(old, line("unproven"))
    with pytest.raises(lh.LakehouseError, match=rf"old\.jsonl \(its first {len(line('old'))} bytes were read, without"):
        lake.run(table)
    assert lake.rows(table, "id") == Counter(["old", "recent", "appended"])


def test_a_file_that_a_listing_sees_under_both_its_names_is_read_once(lake, monkeypatch):
    path = lake.land("events", line("a"), "a.jsonl")
    lake.run(table := events("events"))
    path.rename(path.with_name("b.jsonl"))
    monkeypatch.setattr(Folder, "names", {"a.jsonl", "b.jsonl"})
    lake.run(table)
    assert lake.rows(table, "id") == {"a": 1}


@pytest.mark.long
def test_an_object_in_a_bucket_may_grow_or_move_and_an_edit_fails_the_run(home, spark):
    def put(name, *ids):  # In UTF-16, since this Spark has no jars for S3 and only Python can read there.
        s3.put_object(Bucket="landing", Key=f"events/{name}", Body="".join(map(line, ids)).encode("utf-16"))

    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        s3 = boto3.Session("key", "secret", region_name="us-east-1").client("s3", endpoint_url=endpoint)
        s3.create_bucket(Bucket="landing")
        login = {"s3.access-key-id": "key", "s3.secret-access-key": "secret", "s3.region": "us-east-1"}
        lake = Lake(home, spark, lh.Lake(properties={"s3.endpoint": endpoint, **login}))
        for name in ("grown", "moved", "again", "edited"):
            put(f"{name}.jsonl", name)
        large = parquet(id=["large"], t=[at(0)], padding=[os.urandom(2**21)])
        s3.put_object(Bucket="landing", Key="events/large.parquet", Body=large)
        lake.run(table := events("events", reader=lh.Files("s3://landing/events")))
        put("grown.jsonl", "grown", "appended")
        put("done/moved.jsonl", "moved")
        s3.put_object(Bucket="landing", Key="events/done/large.parquet", Body=large)
        for name in ("moved.jsonl", "large.parquet"):
            s3.delete_object(Bucket="landing", Key=f"events/{name}")
        put("again.jsonl", "again")
        put("edited.jsonl", "other", "edited")
        with pytest.raises(lh.LakehouseError, match=r"appending records: edited\.jsonl\. "):
            lake.run(table)
    finally:
        server.stop()
    assert lake.rows(table, "id") == Counter(["grown", "appended", "moved", "again", "edited", "large"])
