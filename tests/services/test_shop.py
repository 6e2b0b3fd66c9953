"""The shop example against PostgreSQL's own answers, with concurrent writers, and the pipeline and Debezium killed."""

import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC
from threading import Event

import psycopg2

from examples.shop import database
from examples.shop.servers import Shop
from tests.support.command import LAKEHOUSE, ROOT, lakehouse
from tests.support.debezium import UNAVAILABLE
from tests.support.demo import eventually
from tests.support.lake import MIDNIGHT

EXAMPLE = ROOT / "examples" / "shop"
# PostgreSQL keeps its own history of countries, to compare with.
AUDIT = """
    CREATE TABLE audit (number serial, id bigint, country text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.country IS DISTINCT FROM OLD.country THEN
            INSERT INTO audit VALUES (DEFAULT, coalesce(NEW.id, OLD.id), NEW.country);
        END IF;
        RETURN NULL;
    END $$;
    CREATE TRIGGER noted AFTER INSERT OR UPDATE OR DELETE ON customers FOR EACH ROW EXECUTE FUNCTION note();
    INSERT INTO audit (id, country) SELECT id, country FROM customers"""
VERSIONS = """
    SELECT id, country, is_current FROM (
        SELECT *, lead(number) OVER (PARTITION BY id ORDER BY number) IS NULL AS is_current FROM audit
    ) a WHERE country IS NOT NULL ORDER BY id, number"""


def write(uri, seed, should_stop):
    rng = random.Random(seed)
    with closing(psycopg2.connect(uri)) as connection:
        while not should_stop.wait(0.1):
            with suppress(psycopg2.errors.DeadlockDetected):
                database.change(connection, rng, MIDNIGHT.replace(tzinfo=None))


def test_its_tables_equal_the_same_queries_in_postgresql(lake, tmp_path):
    def query(statement):
        with connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.description and cursor.fetchall()

    def landed():
        shop.require_running()
        return "".join(path.read_text() for path in (lake.home / "landing").glob("*/[!.]*"))

    def commits():
        return len(lake.iceberg("shop.revenue").snapshots()) if lake.store.catalog.table_exists("shop.revenue") else 0

    rng, should_stop = random.Random(1), Event()
    with Shop(lake.home / "landing") as shop, ThreadPoolExecutor() as pool, (tmp_path / "run.log").open("w") as log:
        connection = shop.start_postgres()
        query(database.TABLES)
        for _ in range(100):
            database.change(connection, rng, MIDNIGHT.replace(tzinfo=None))
        query(AUDIT)
        shop.start_debezium()
        eventually(landed)
        writers = [pool.submit(write, shop.uri, seed, should_stop) for seed in (2, 3)]
        try:
            for kill in range(3):
                before, run = (
                    commits(),
                    subprocess.Popen([LAKEHOUSE, "run", "--follow"], cwd=EXAMPLE, stdout=log, stderr=log),
                )
                try:
                    eventually(lambda: commits() > before + 1 or run.poll() is not None)  # noqa: B023
                    time.sleep(rng.uniform(0, 6))
                    assert run.poll() is None, (tmp_path / "run.log").read_text()
                finally:
                    run.kill()
                    run.wait()
                if kill == 1:
                    shop.kill_debezium()
                    shop.start_debezium()
        finally:
            should_stop.set()
        for writer in writers:
            writer.result()
        query("INSERT INTO customers VALUES (999, 'the last change', 'Chile', '')")
        eventually(lambda: "the last change" in landed())
        shop.kill_debezium()
        lakehouse("run", cwd=EXAMPLE)

        assert lake.rows("shop.revenue", "country", "day", "revenue") == Counter(query(database.REVENUE))
        assert lake.rows("shop.customers", "id", "name", "country", "notes") == Counter(
            query("SELECT * FROM customers")
        )
        orders = Counter((*row[:3], row[3].replace(tzinfo=UTC), row[4]) for row in query("SELECT * FROM orders"))
        assert lake.rows("shop.orders", "id", "customer_id", "total", "placed_at", "deliver_on") == orders
        versions = sorted(lake.rows("shop.customer_history", "id", "_position", "country", "valid_to").elements())
        assert [(id_, country, end is None) for id_, _, country, end in versions] == query(VERSIONS)

        query("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
        query("DELETE FROM customers WHERE id % 2 = 0")
        copies = landed().count("the last change")
        shop.forget_offsets()
        shop.start_debezium()
        eventually(lambda: landed().count("the last change") > copies)
        query("TRUNCATE orders")
        query("INSERT INTO customers VALUES (1001, 'after the truncate', 'Chile', '')")
        eventually(lambda: '"op":"t"' in landed() and "after the truncate" in landed())
        lakehouse("run", cwd=EXAMPLE)
        assert lake.rows("shop.customers", "id", "name") == Counter(query("SELECT id, name FROM customers"))
        assert not lake.rows("shop.orders", "id")

    assert UNAVAILABLE in lake.rows("raw.customers", "notes")
    assert not lake.rows("raw.orders__quarantine", "reason") + lake.rows("raw.customers__quarantine", "reason")
    assert "WRONG" not in lakehouse("verify", cwd=EXAMPLE).stdout
