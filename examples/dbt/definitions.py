"""A dbt project on the shop's orders and customers, which arrive as Debezium's changes."""

import lakehouse as lh

order_changes = lh.source(
    "raw.orders",
    lh.Files("shop.public.orders", options={"decimalHandling": "string"}),
    envelope="debezium",
    schema="id long, customer_id long, total decimal(12,2), placed_at timestamp, deliver_on date",
)
customer_changes = lh.source(
    "raw.customers",
    lh.Files("shop.public.customers"),
    envelope="debezium",
    schema="id long, name string, country string, notes string",
)
orders = lh.latest("shop.orders", order_changes, key="id")
customers = lh.latest("shop.customers", customer_changes, key="id")

models = lh.dbt("analytics", sources=[orders, customers])

defs = lh.definitions(models, start="2026-01-01")
