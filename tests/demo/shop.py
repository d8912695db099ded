"""The shop, which writes events, and the services that consume them."""

import json
import random
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from demo.screen import CYAN, DIM, GREEN, YELLOW, dollars, line, paint
from rig import process
from rig.kafka import Kafka, Record
from rig.postgres import Database, execute

TOPIC = "outbox.event.customer"
INBOX = process.ROOT / "sql/inbox.sql"
CUSTOMERS = ["Amara", "Bo", "Chen", "Dalia", "Emil", "Farah"]
MENU = {"espresso": 250, "cortado": 320, "flat white": 380, "latte": 420, "mocha": 460, "cold brew": 440}
DECLINED_EVERY = 6
WORK = {
    "billing": "INSERT INTO charges (order_id, customer, cents) VALUES (%(order)s, %(customer)s, %(cents)s)",
    "inventory": """INSERT INTO stock_used (order_id, customer, drink)
                    VALUES (%(order)s, %(customer)s, %(drink)s)""",
    "notifications": """INSERT INTO messages (order_id, customer, body)
                        VALUES (%(order)s, %(customer)s, 'Your ' || %(drink)s || ' is on its way')""",
}


class Till(process.Resource):
    """Knows nothing of Kafka. shop.sql has its checkout."""

    def __init__(self, database: Database) -> None:
        super().__init__()
        database.sql(Path(__file__).with_name("shop.sql").read_text())
        self.checkouts = 0
        self._dice = random.Random()
        self._connection = self._owned.enter_context(closing(database.connect(autocommit=False)))

    def checkout(self) -> None:
        self.checkouts += 1
        customer, (drink, cents) = self._dice.choice(CUSTOMERS), self._dice.choice(list(MENU.items()))
        [[order]] = execute(self._connection, "SELECT checkout(%s, %s, %s)", [customer, drink, cents])
        ticket = f"#{order:<3}{customer:<7}{drink:<11}{dollars(cents)}"
        if self.checkouts % DECLINED_EVERY == 0:
            self._connection.rollback()
            line(paint(DIM, f"till   {ticket}  card declined: ROLLBACK"))
        else:
            self._connection.commit()
            line(f"{paint(CYAN, 'till')}   {ticket}  COMMIT")


class Service(process.Resource):
    """A consumer, with its own place in the topic."""

    def __init__(self, name: str, database: Database, kafka: Kafka) -> None:
        super().__init__()
        self.name = name
        self.reader = self._owned.enter_context(closing(kafka.reader(TOPIC)))
        self._connection = self._owned.enter_context(closing(database.connect(autocommit=False)))

    def handle(self, record: Record, event: dict[str, Any]) -> bool:
        """The consumer's half of the pattern. False for a duplicate."""
        with self._connection as transaction:
            [[is_new]] = execute(transaction, "SELECT inbox.accept(%s, %s, %s)",
                                 [self.name, record.header("source"), record.header("id")])
            if is_new:
                execute(transaction, WORK[self.name], event)
        return is_new


class Services(process.Resource):
    """Runs the consumers in turn, and shows each record once all have had it."""

    def __init__(self, database: Database, kafka: Kafka) -> None:
        super().__init__()
        database.sql(INBOX.read_text())
        database.sql(Path(__file__).with_name("services.sql").read_text())
        self.deliveries = 0
        self.duplicates = 0
        self.orders_seen: set[int] = set()
        self._services = [self._owned.enter_context(Service(name, database, kafka)) for name in WORK]
        self._outcomes: dict[tuple[int, int], dict[str, bool]] = defaultdict(dict)

    def _deliver(self, service: Service, record: Record) -> None:
        event = json.loads(record.value)
        outcomes = self._outcomes[record.partition, record.offset]
        outcomes[service.name] = service.handle(record, event)
        self.deliveries += 1
        self.duplicates += not outcomes[service.name]
        if len(outcomes) == len(WORK):
            self.orders_seen.add(event["order"])
            verdicts = "  ".join(paint(GREEN, f"{name} done") if outcomes[name]
                                 else paint(YELLOW, f"{name} SEEN") for name in WORK)
            line(f"{paint(DIM, 'kafka')}  #{event['order']:<3}{event['customer']:<7}{verdicts}")

    def work_for(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while True:
            for service in self._services:
                for record in service.reader.poll(0.005):
                    self._deliver(service, record)
            if time.monotonic() >= until:
                return

    def finish(self) -> None:
        """Handles all that the topic holds now."""
        for service in self._services:
            for record in service.reader.drain():
                self._deliver(service, record)
