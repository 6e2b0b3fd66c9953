"""A shop, with a table of each kind and every argument by keyword."""

from datetime import timedelta

from pyspark.sql import functions as F

import lakehouse as lh

SHOWN = {"description": "Of the shop.", "group": "shop", "owners": ["team:shop"], "tags": {"tier": "gold"}}
WRITTEN = {"version": 2, "every": "1ms", "table_properties": {"team": "shop"}}
TIMED = {"retention": "30d", "max_lag": timedelta(hours=1)}


def in_cents(rows):
    return rows.withColumn("cents", (F.col("price") * 100).cast("bigint")).drop("price")


orders = lh.source(
    name="raw.orders",
    reader=lh.Files(
        path="orders",
        format="csv",
        glob="*.txt",
        options={
            "sep": "#",
            "quote": "'",
            "escape": "\\",
            "encoding": "iso-8859-2",
            "decimal": ",",
            "nullValue": "NA",
            "timeZone": "Europe/Berlin",
            "timestampFormat": "dd.MM.yyyy HH:mm",
            "dateFormat": "dd.MM.yyyy",
        },
        settle="1h",
    ),
    schema="id string, product string, price decimal(8,2), note string, due date, t timestamp",
    event_time="t",
    watermark_delay="10m",
    idle_after="1h",
    parse=in_cents,
    expect={"paid": "cents > 0"},
    max_future="2h",
    partition="hour",
    since="2026-02-27",
    sort_by="cents",
    asset_key="shop/orders",
    **SHOWN,
    **WRITTEN,
    **TIMED,
)
products = lh.reference(
    name="raw.products",
    reader=lh.Files("products", options={"header": False, "multiLine": False, "sep": "!"}),
    schema="product string, label string",
    key=["product"],
    parse="SELECT product, upper(label) AS label FROM rows",
    expect={"labelled": "label != 'NONE'"},
    sort_by=["label"],
    asset_key=["shop", "products"],
    **SHOWN,
    **WRITTEN,
)
payments = lh.external(
    name="bank.payments",
    event_time="paid_at",
    watermark_delay="5m",
    idle_after="1ms",
    max_future="2h",
    partition="hour",
    asset_key="shop/payments",
    **SHOWN,
    **TIMED,
)
taxes = lh.external("bank.taxes")


@lh.by_row(
    name="clean.orders",
    table=orders,
    lookups={"products": products},
    dedupe_by=["id"],
    expect={
        "listed": "label IS NOT NULL",
        "noted": lh.warn(condition="note IS NOT NULL"),
        "named": lh.fail(condition="id != 'nameless'"),
    },
    partition="hour",
    since="2026-02-27",
    sort_by="cents",
    asset_key="shop/clean",
    **SHOWN,
    **WRITTEN,
    **TIMED,
)
def clean(rows, products):
    return rows.join(products, "product", "left").select("id", "product", "label", "cents", "note", "t")


paid = lh.interval_join(
    name="sales.paid",
    left=clean,
    right=payments,
    key={"id": "order_id"},
    before="10m",
    after="30m",
    how="left",
    match="last",
    partition="day",
    since="2026-02-27",
    sort_by="cents",
    asset_key="shop/paid",
    **SHOWN,
    **WRITTEN,
    **TIMED,
)
daily = lh.aggregate(
    name="sales.daily",
    key=["product"],
    window="1d",
    metrics={
        "orders": lh.count(clean),
        "noted": lh.count(table=clean, column="note", where="cents > 250"),
        "total": lh.sum(table=clean, column="cents", where="cents < 1000"),
        "least": lh.min(table=clean, column="cents", where="cents > 250"),
        "most": lh.max(table=clean, column="cents", where="cents < 400"),
        "mean": lh.mean(table=clean, column="cents", where="cents > 250"),
    },
    derive={"each": "total / orders"},
    timezone="America/Sao_Paulo",
    partition="day",
    since="2026-02-27",
    sort_by="product",
    asset_key="shop/daily",
    **SHOWN,
    **WRITTEN,
    **TIMED,
)
nearby = lh.by_time(
    name="sales.nearby",
    inputs={"orders": orders},
    before="1h",
    after="30m",
    event_time="seen",
    lookups={"products": products},
    partition="day",
    since="2026-02-27",
    sort_by="id",
    asset_key="shop/nearby",
    **SHOWN,
    **WRITTEN,
    **TIMED,
)(
    """SELECT id, label, t AS seen,
    count(*) OVER (ORDER BY t RANGE BETWEEN INTERVAL 60 MINUTES PRECEDING AND INTERVAL 30 MINUTES FOLLOWING) AS n
    FROM orders LEFT JOIN products USING (product)"""
)


@lh.by_key(
    name="sales.taxed",
    inputs={"products": products},
    key="product",
    lookups={"taxes": taxes},
    sort_by="product",
    asset_key="shop/taxed",
    **SHOWN,
    **WRITTEN,
)
def taxed(products, taxes):
    return products.join(taxes, "label").select("product", "percent")


defs = lh.definitions(
    tables=[paid, daily, nearby, taxed],
    start="2026-03-01",
    resources={"global_watermark": lh.GlobalWatermark(max_drift=None)},
    rebuilds=lh.Rebuilds(),
)
