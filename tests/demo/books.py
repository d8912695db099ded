"""The closing totals, counted in the two databases."""

from collections import Counter
from typing import NamedTuple

from demo.screen import dollars
from demo.shop import WORK, Services, Till
from rig.postgres import Database

EFFECTS = ("charges", "stock_used", "messages")


class Total(NamedTuple):
    name: str
    count: int
    right: bool
    remark: str


def count(shop: Database, back_office: Database, till: Till, services: Services) -> list[Total]:
    orders = dict(shop.sql("SELECT id, cents FROM orders"))
    lost = twice = invented = out_of_order = 0
    for table in EFFECTS:
        done = Counter(order for order, in back_office.sql(f"SELECT order_id FROM {table}"))
        lost += len(orders.keys() - done.keys())
        invented += len(done.keys() - orders.keys())
        twice += sum(times - 1 for times in done.values())
        out_of_order += back_office.value(f"""
            SELECT count(*) FILTER (WHERE order_id < before)
            FROM (SELECT order_id, lag(order_id) OVER (PARTITION BY customer ORDER BY arrival) AS before
                  FROM {table}) steps""")
    [(charges, charged)] = back_office.sql("SELECT count(*), coalesce(sum(cents), 0) FROM charges")
    ordered, first_deliveries = sum(orders.values()), services.deliveries - services.duplicates
    return [
        Total("orders", len(orders), 0 < len(orders) < till.checkouts,
              f"of {till.checkouts} checkouts; {till.checkouts - len(orders)} rolled back"),
        Total("deliveries", services.deliveries, first_deliveries == len(orders) * len(WORK),
              f"to {len(WORK)} services"),
        Total("duplicates absorbed", services.duplicates, services.duplicates > 0, "by sql/inbox.sql"),
        Total("charges", charges, (charges, charged) == (len(orders), ordered),
              f"{dollars(charged)} charged, {dollars(ordered)} ordered"),
        Total("done twice", twice, not twice, ""),
        Total("invented", invented, not invented, "from a checkout that rolled back"),
        Total("out of order", out_of_order, not out_of_order, "for any one customer"),
        Total("lost", lost, not lost, ""),
    ]
