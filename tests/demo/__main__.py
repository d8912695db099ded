"""The story. Exits with 1 unless every total is right."""

import argparse
import sys
from contextlib import ExitStack

from demo import books
from demo.screen import BOLD, DIM, GREEN, RED, line, paint, scene
from demo.shop import TOPIC, Services, Till
from rig.config import config_for
from rig.mock import MockKafka
from rig.postgres import Database, Postgres, execute
from rig.relay import Relay
from rig.wait import wait_for

RELAY_BACKENDS = "FROM pg_stat_activity WHERE datname = 'shop' AND application_name NOT IN ('rig', '')"


class Day:
    def __init__(self, stack: ExitStack, pace: float) -> None:
        self.pace = pace
        postgres, kafka = stack.enter_context(Postgres()), stack.enter_context(MockKafka())
        self.shop: Database = postgres.create_database("shop")
        self.back_office = postgres.create_database("back_office")
        kafka.create_topic(TOPIC, partitions=1)
        line(f"PostgreSQL  127.0.0.1:{postgres.port}, thrown away at the end")
        line(f"Kafka       {kafka.bootstrap}, librdkafka's built-in broker")
        self.relay = stack.enter_context(Relay(config_for(kafka.bootstrap, self.shop))).launch()
        line(f"outboxd     pid {self.relay.pid}, relaying the table outbox to {TOPIC}")
        self.till = stack.enter_context(Till(self.shop))
        self.services = stack.enter_context(Services(self.back_office, kafka))

    def serve(self, customers: int, pace: float) -> None:
        for _ in range(customers):
            self.till.checkout()
            self.services.work_for(pace)

    def catch_up(self) -> None:
        wait_for(lambda: self.services.work_for(0.05) or not self.shop.pending(), "the relay to catch up")
        self.services.finish()
        self.services.work_for(2 * self.pace)

    def kill_between_publishing_and_marking(self) -> None:
        """That gap lasts about a millisecond. A lock on the new rows holds it open."""
        seen = len(self.services.orders_seen)
        self.relay.freeze()
        self.serve(4, self.pace / 2)
        with self.shop.transaction() as obstacle:
            execute(obstacle, "SELECT FROM outbox WHERE published_at IS NULL FOR SHARE")
            self.relay.thaw()
            wait_for(lambda: self.services.work_for(0.05) or len(self.services.orders_seen) > seen,
                     "the events to be published")
            self.services.work_for(2 * self.pace)
            line()
            line(paint(f"{BOLD};{RED}", f"kill -KILL {self.relay.pid}"))
            self.relay.kill()
            # Its UPDATE, still waiting in the server, would otherwise outlive it and succeed.
            wait_for(lambda: not self.shop.sql(f"SELECT pg_terminate_backend(pid) {RELAY_BACKENDS}"),
                     "the relay's connections to end")
        self.services.work_for(3 * self.pace)

    def run(self) -> list[books.Total]:
        scene("1. The shop opens",
              "A checkout writes its order and its event in one transaction: both, or neither.")
        self.serve(8, self.pace)
        self.catch_up()

        scene("2. The relay dies at the worst moment",
              "Kafka has these events, but the relay has not yet marked them as published.")
        self.kill_between_publishing_and_marking()

        scene("3. The shop does not notice", "Checkouts commit as before. Their events wait in the table.")
        self.serve(5, self.pace)

        scene("4. The relay is back",
              f"It sends all {self.shop.pending()} events that are not marked. The services have SEEN some:",
              "they know them by their source and id headers, and do nothing twice.",
              "Customers may overtake each other, but each customer's orders stay in order.")
        self.services.work_for(3 * self.pace)
        self.relay.start()
        self.catch_up()
        self.serve(4, self.pace)
        self.catch_up()
        return books.count(self.shop, self.back_office, self.till, self.services)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="demo", description=__doc__)
    parser.add_argument("--pace", type=float, default=0.45, help="seconds between checkouts")
    pace = parser.parse_args(arguments).pace
    scene("A coffee shop, on outboxd")
    with ExitStack() as stack:
        totals = Day(stack, pace).run()
    scene("Closing time: the books")
    for total in totals:
        verdict = paint(GREEN, "ok   ") if total.right else paint(RED, "WRONG")
        line(f"{total.name:<20}{total.count:>4}  {verdict} {paint(DIM, total.remark)}")
    right = all(total.right for total in totals)
    scene(paint(GREEN, "Every order was charged, once.") if right else paint(RED, "The books are wrong."))
    return 0 if right else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
