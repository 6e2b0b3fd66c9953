import os
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

import lakehouse as lh
from tests.compatibility.reading import by_table, column
from tests.compatibility.release_f454e70.program import PROJECT
from tests.support.command import lakehouse
from tests.support.lake import at

HEADER = "id#product#price#note#due#t\n"
ORDERS = r"""o1#tea#1.234,50#'Łódź#\'s'#02.03.2026#01.03.2026 02:00
o1#tea#9,00#again#NA#01.03.2026 02:00
o2#tea#2,00#plain#NA#01.03.2026 02:30
o3#oil#8,00#NA#NA#01.03.2026 02:40
o4#jam#5,00#NA#NA#01.03.2026 04:00
o5#jam#3,00#NA#NA#01.03.2026 05:10
free#tea#0,00#NA#NA#01.03.2026 02:00
early#tea#1,00#NA#NA#20.02.2026 02:00
"""


def land_the_shop(lake):
    soon = datetime.now(UTC) + timedelta(hours=12)  # within the default max_future, and beyond the declared one
    orders = f"{HEADER}{ORDERS}soon#tea#1,00#NA#NA#{soon:%d.%m.%Y %H:%M}\n"
    lake.land("orders", orders.encode("iso-8859-2"), "orders.txt")
    lake.land("orders", f"{HEADER}unmatched#tea#1,00#NA#NA#01.03.2026 02:00\n", "other.csv")
    os.utime(lake.land("orders", f"{HEADER}unsettled#tea#1,00#NA#NA#01.03.2026 02:00\n", "fresh.txt"))
    lake.land("products", 'jam!red\ntea!black\ntea!green\noil!none\nfig!"two\nlines"\n', "products.csv")

    catalog = lh.Lake().catalog()
    catalog.create_namespace("bank")
    taxes = pa.table({"label": ["GREEN", "RED"], "percent": [7, 19]})
    catalog.create_table("bank.taxes", taxes.schema).append(taxes)
    times = [at(0, 55), at(1, 20), at(1, 25), at(3)]
    payments = pa.table({"payment": ["m1", "m2", "m3", "m4"], "order_id": ["o1", "o1", "o2", "o2"], "paid_at": times})
    table = catalog.create_table("bank.payments", payments.schema)
    table.append(payments)
    table.append(pa.table({"payment": ["soon"], "order_id": ["o0"], "paid_at": [soon]}))


def test_a_table_of_each_kind_holds_what_its_arguments_say(lake):
    land_the_shop(lake)
    lakehouse("run", cwd=PROJECT)

    assert lake.rows("raw.orders", "id", "cents", "note", "due", "t") == Counter(
        [
            ("o1", 123450, "Łódź#'s", date(2026, 3, 2), at(1)),
            ("o1", 900, "again", None, at(1)),
            ("o2", 200, "plain", None, at(1, 30)),
            ("o3", 800, None, None, at(1, 40)),
            ("o4", 500, None, None, at(3)),
            ("o5", 300, None, None, at(4, 10)),
        ]
    )
    refused = lake.rows("raw.orders__quarantine", "record").elements()
    assert sorted(record.partition("#")[0] for record in refused) == ["early", "free", "soon"]
    assert lake.rows("raw.products", "product", "label") == Counter([("tea", "GREEN"), ("jam", "RED")])
    assert lake.rows("clean.orders", "id", "cents", "label") == Counter(
        [("o1", 123450, "GREEN"), ("o2", 200, "GREEN"), ("o4", 500, "RED"), ("o5", 300, "RED")]
    )
    assert lake.rows("clean.orders__quarantine", "reason", "origin", "event_time") == {
        ("listed", "orders.txt", at(1, 40)): 1
    }
    # o4 is decided only because the payments are idle.
    assert lake.rows("sales.paid", "id", "payment") == Counter([("o1", "m2"), ("o2", "m3"), ("o4", None)])
    metrics = ("orders", "noted", "total", "least", "most", "mean", "each")
    assert lake.rows("sales.daily", "product", "window_start", *metrics) == Counter(
        [("tea", at(-21), 2, 1, 200, 123450, 200, 123450.0, 100.0), ("jam", at(3), 2, 0, 800, 300, 300, 400.0, 400.0)]
    )
    assert lake.rows("sales.nearby", "id", "label", "seen", "n") == {
        ("o1", "GREEN", at(1), 3): 2,
        ("o2", "GREEN", at(1, 30), 4): 1,
        ("o3", None, at(1, 40), 4): 1,
        ("o4", "RED", at(3), 1): 1,
    }
    assert lake.rows("sales.taxed", "product", "percent") == Counter([("tea", 7), ("jam", 19)])

    written = ["raw.orders", "raw.products", "clean.orders", "sales.paid", "sales.daily", "sales.nearby", "sales.taxed"]
    assert {lake.iceberg(table).properties["team"] for table in written} == {"shop"}
    files = (task.file.file_path.removeprefix("file://") for task in lake.iceberg("raw.orders").scan().plan_files())
    assert [200, 800, 900, 123450] in [pq.ParquetFile(path).read()["cents"].to_pylist() for path in files]

    status = by_table(lakehouse("status", "--json", cwd=PROJECT))
    assert status["raw.orders"]["watermark"] == "2026-03-01T04:00:00+00:00"
    assert status["bank.payments"]["watermark"] == "2026-03-01T02:55:00+00:00"
    timed = {"raw.orders", "clean.orders", "sales.paid", "sales.daily", "sales.nearby"}
    assert column(status, "floor").items() >= dict.fromkeys(timed, "2026-02-27T00:00:00+00:00").items()
    assert column(status, "warnings").keys() == {*timed, "bank.payments"}  # of max_lag


def test_a_topic_is_declared_without_its_secrets_being_set():
    assert "raw.clicks" in lakehouse("explain", "-m", "clicks", cwd=PROJECT).stdout
