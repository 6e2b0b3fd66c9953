"""The lake equals a real MySQL and a real MongoDB after random writes, with the pipeline and Debezium killed."""

import subprocess
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

import pytest

from tests.services.databases import Mongodb, Mysql
from tests.support.command import LAKEHOUSE, lakehouse
from tests.support.demo import eventually

pytestmark = pytest.mark.long

EPOCH, COLUMNS = datetime(1970, 1, 1, tzinfo=UTC), ("_id", "note", "total", "placed_at")
DEFINITIONS = """
import lakehouse as lh

SCHEMA, tables = "_id long, note string, total decimal(12,2), placed_at timestamp", []
for name, envelope in {envelopes}.items():
    log = lh.source(f"raw.{{name}}", lh.Files(f"{{name}}.shop.orders"), schema=SCHEMA, envelope=envelope)
    tables.append(lh.latest(f"shop.{{name}}", log, key="_id"))
defs = lh.definitions(tables, start="2026-01-01")
"""
FLATTENED = {
    "transforms": "flat",
    "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.flat.delete.tombstone.handling.mode": "rewrite",
    "transforms.flat.add.fields": "op,source.file,source.pos,source.snapshot,source.ts_ms",
}


def landed(lake, name):
    return "".join(path.read_text() for path in (lake.home / "landing").glob(f"{name}.*/[!.]*"))


def follow(lake, folder, database, engines, write):
    """Yields when the log has caught up, and again after a second snapshot.

    `write` makes a few random changes. Given a note, it writes only a row with that.
    """

    def start():
        return [database.capture(lake.home / "landing", name, **more) for name, more in engines.items()]

    def await_note(note):
        def has_landed():
            for child in children:
                assert child.process.poll() is None, child.log.read_text()
            return all(note in landed(lake, name) for name in engines)

        write(note)
        eventually(has_landed)

    def kill_debezium():
        for child in children:
            child.process.kill()
            child.process.wait()

    envelopes = {name: "debezium-flattened" if more else "debezium" for name, more in engines.items()}
    (folder / "definitions.py").write_text(DEFINITIONS.format(envelopes=envelopes))
    for _ in range(10):
        write()
    children = start()
    await_note("started")
    for kill in range(2):
        with (folder / "run.log").open("a") as log:
            run = subprocess.Popen([LAKEHOUSE, "run", "--follow"], cwd=folder, stdout=log, stderr=log)
        try:
            for _ in range(50):
                write()
                time.sleep(0.5)
            assert run.poll() is None, (folder / "run.log").read_text()
        finally:
            run.kill()
            run.wait()
        if not kill:
            kill_debezium()
            children = start()
    await_note("the last change")
    kill_debezium()
    yield

    for _ in range(10):  # These are never streamed, since Debezium loses its place and takes another snapshot.
        write()
    write("before the snapshot")
    for path in [*database.folder.glob("*.offsets"), *database.folder.glob("*.history")]:
        path.unlink()
    children = start()
    eventually(lambda: all("before the snapshot" in landed(lake, name) for name in engines))
    await_note("after the snapshot")
    yield


def draw_row(draw, note):
    id_ = 100 + len(note) if note else draw.randrange(30)
    return id_, note or draw.choice("abc") * 200, Decimal(draw.randint(-999, 99999)) / 100, draw.randrange(2 * 10**12)


def test_mysql_with_compressed_transactions_as_envelopes_and_flattened(lake, tmp_path):
    def write(note=""):
        statements = []
        for _ in range(1 if note else draw.randint(1, 6)):
            id_, text, total, millis = draw_row(draw, note)
            placed_at = EPOCH + timedelta(milliseconds=millis)
            choices = [
                f"REPLACE orders VALUES ({id_}, '{text}', {total}, '{placed_at:%F %T.%f}')",
                f"UPDATE orders SET total = total + 1 WHERE _id % 3 = {id_ % 3}",
                f"UPDATE IGNORE orders SET _id = {draw.randrange(30)} WHERE _id = {id_}",
                f"DELETE FROM orders WHERE _id = {id_}",
            ]
            statements += draw.choices(choices, [1, 0, 0, 0] if note else [4, 3, 1, 2])
        database.execute(f"USE shop; BEGIN; {'; '.join(statements)}; COMMIT;")

    draw = Random(1)
    with Mysql() as database:
        columns = "_id bigint PRIMARY KEY, note text, total decimal(12,2), placed_at datetime(3)"
        database.execute(f"CREATE DATABASE shop; CREATE TABLE shop.orders ({columns});")
        for _ in follow(lake, tmp_path, database, {"whole": {}, "flat": FLATTENED}, write):
            lakehouse("run", cwd=tmp_path)
            rows = database.execute("SELECT * FROM shop.orders")
            expected = Counter((int(a), b, Decimal(c), datetime.fromisoformat(f"{d}Z")) for a, b, c, d in rows)
            assert lake.rows("shop.whole", *COLUMNS) == lake.rows("shop.flat", *COLUMNS) == expected
        assert "Transaction_payload" in str(database.execute("SHOW BINLOG EVENTS"))
    assert not lake.rows("raw.whole__quarantine", "reason") + lake.rows("raw.flat__quarantine", "reason")


def test_mongodb(lake, tmp_path):
    def write(note=""):
        for _ in range(1 if note else draw.randint(1, 6)):
            id_, text, total, millis = draw_row(draw, note)
            key = {"_id": {"$numberLong": str(id_)}}
            whole = {"note": text, "total": {"$numberDecimal": str(total)}}
            whole["placed_at"] = {"$date": {"$numberLong": str(millis)}}
            some = {"q": {"_id": {"$mod": [3, id_ % 3]}}, "u": {"$inc": {"total": 1}}, "multi": True}
            choices = [
                {"update": "orders", "updates": [{"q": key, "u": whole, "upsert": True}]},
                {"update": "orders", "updates": [some]},
                {"delete": "orders", "deletes": [{"q": key, "limit": 1}]},
            ]
            database.execute(*draw.choices(choices, [1, 0, 0] if note else [4, 3, 2]))

    def as_row(document):
        time_ = EPOCH + timedelta(milliseconds=int(document["placed_at"]["$date"]["$numberLong"]))
        return (
            int(document["_id"]["$numberLong"]),
            document["note"],
            Decimal(document["total"]["$numberDecimal"]),
            time_,
        )

    draw = Random(1)
    with Mongodb() as database:
        database.execute({"create": "orders", "changeStreamPreAndPostImages": {"enabled": True}})
        next(stages := follow(lake, tmp_path, database, {"whole": {}}, write))
        lakehouse("run", cwd=tmp_path)
        expected = Counter(map(as_row, database.execute({"find": "orders"})["cursor"]["firstBatch"]))
        assert lake.rows("shop.whole", *COLUMNS) == expected
        next(stages)
        run = subprocess.run([LAKEHOUSE, "run"], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert "MongoDB's second snapshot" in " ".join(run.stderr.split())
        assert lake.rows("shop.whole", *COLUMNS) == expected
    assert not lake.rows("raw.whole__quarantine", "reason")
