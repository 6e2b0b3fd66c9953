"""Current orders, from a log whose changes a test writes."""

import lakehouse as lh
from tests.support.lake import at, events

LOG = "id int, customer string, cents int, v int, gone boolean, t timestamp"


class Shop:
    def __init__(self, lake):
        self._lake, self._version = lake, 0
        self.log = events("orders", LOG)
        self.orders = lh.latest("shop.orders", self.log, key="id", order_by="v", deleted_when="gone")

    def change(self, **orders):
        """Takes o1=("ann", 5) for an order, and o1=None to delete it."""
        self._version += 1
        rows = [
            {"id": int(name[1:]), "gone": not order, **dict(zip(("customer", "cents"), order or (), strict=False))}
            for name, order in orders.items()
        ]
        self._lake.land("orders", [{**each, "v": self._version, "t": at(1)} for each in rows])

    def query(self, sql, name="shop.q", **keywords):
        return lh.query(name, sql, inputs={"orders": self.orders}, **keywords)
