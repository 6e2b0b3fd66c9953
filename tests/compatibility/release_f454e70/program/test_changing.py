import json
from collections import Counter

import lakehouse as lh
from tests.compatibility.reading import by_table
from tests.compatibility.release_f454e70.program import PROJECT, changing
from tests.support.command import lakehouse
from tests.support.debezium import change
from tests.support.lake import at


def said(*arguments, code=0):
    return lakehouse(*arguments, "--module", "changing", cwd=PROJECT, code=code)


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def order(op, hour, id, total):
    return change(op, {"id": id, "customer": "ann", "total": total}, 100 * hour + id, at(hour))


def test_a_log_is_followed_and_an_edit_is_planned_previewed_and_deployed(lake, tmp_path, monkeypatch):
    monkeypatch.setenv("TARGET", str(target := tmp_path / "target"))
    lake.land("orders", [order("c", 1, 1, "10.00"), order("c", 1, 2, "20.00")])
    lake.land("clicks", [{"id": 1, "at": at(2)}, {"id": 1, "at": at(4)}, {"id": 2, "at": at(4)}])
    said("run")
    seen = lh.Lake().pin(changing.orders).snapshot_id
    lake.land("orders", [order("u", 3, 1, "15.00"), order("d", 3, 2, "20.00")])
    said("run")

    assert [row["total"] for row in lh.Lake().get(changing.orders, id=1)] == [15]
    assert lake.rows("shop.priced", "at", "total") == Counter([(at(2), 10), (at(4), 15), (at(4), None)])
    published = [(kind, revenue) for _, kind, _, revenue in sorted(lines_of(target.read_text()))]
    assert published == [("insert", 30), ("delete", 30), ("insert", 15)]
    moved = lines_of(said("changes", "shop.orders", "--after", str(seen), "--format", "json").stdout)
    assert sorted((row["_change"], row["id"]) for row in moved) == [("delete", 1), ("delete", 2), ("insert", 1)]
    (explained,) = lines_of(said("explain", "shop.revenue", "--json").stdout)
    assert (explained["incremental"], explained["strategy"]) == (True, "sums")

    monkeypatch.setenv("EDITED", "1")
    planned = {item["table"]: item["action"] for item in lines_of(said("plan", "--check", "--json").stdout)}
    assert planned.items() >= {"shop.known": "continue", "shop.offers": "rename", "sinks.revenue": "keep"}.items()
    (previewed,) = lines_of(said("preview", "shop.known", "--all", "--json").stdout)
    assert (previewed["added"], previewed["removed"]) == (0, 1)
    said("pause", "shop.known")
    said("backfill", "shop.known", "--all", code=1)
    said("resume")
    said("backfill", "shop.known", "--all")
    said("run")
    said("drop", "sinks.revenue", "--yes")
    status = by_table(said("status", "--json"))
    assert (status["shop.known"]["rows"], status["shop.offers"]["rows"]) == (2, 3)
    assert not lh.Lake().catalog().table_exists("sinks.revenue")
