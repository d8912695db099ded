"""What is tortured: PostgreSQL, three brokers, three relays, and an application that writes events."""

from __future__ import annotations

import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Callable, Iterator, TypeVar

import psycopg2
from confluent_kafka import KafkaError, KafkaException

from rig import process
from rig.apache import ApacheKafka
from rig.config import config_for
from rig.oracle import Oracle
from rig.postgres import Postgres
from rig.proxy import KafkaProxy, Proxy
from rig.relay import Relay
from rig.wait import PATIENCE_S, wait_for

T = TypeVar("T")

# Processes crash here and the machine does not, so what was written need not reach the disk.
POSTGRES = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "512MB", "max_wal_size": "192MB",
            "autovacuum_naptime": "5s"}
# Failures are noticed quickly, and a broker that was killed has little of its log to check.
BROKER = {"broker.session.timeout.ms": 2500, "replica.lag.time.max.ms": 4000, "replica.fetch.backoff.ms": 100,
          "leader.imbalance.check.interval.seconds": 1, "log.segment.bytes": 16 << 20,
          "log.flush.offset.checkpoint.interval.ms": 2000, "log.initial.task.delay.ms": 0,
          "min.insync.replicas": 2}
PICKY_BYTES = 20_000
UNROUTED_PAD = 1
INSERT = f"""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
             SELECT aggregate_type, aggregate_id,
                    CASE length(payload->>'pad') WHEN {UNROUTED_PAD} THEN 'Novel' ELSE 'Counted' END, payload
             FROM events"""
# Of backlog, at the rate that is aimed for. Past this the bulk writers wait, so that the relays work where
# transactions are still open.
MOST_BEHIND_S = 8


def insist(action: Callable[[], T], what: str) -> T:
    """Repeats the action until it gets through the other faults."""
    failures: list[Exception] = []

    def attempt() -> list[T]:
        try:
            return [action()]
        except (psycopg2.OperationalError, psycopg2.InterfaceError, KafkaException, TimeoutError) as failure:
            failures.append(failure)
            return []

    return wait_for(attempt, lambda: f"{what}: {failures[-1]}", 3 * PATIENCE_S)[0]


class Instance(process.Resource):
    """A relay with a network of its own."""

    def __init__(self, site: Site, **settings: Any) -> None:
        super().__init__()
        own = self._owned.enter_context
        self.to_postgres = own(Proxy(site.postgres.port))
        self.to_kafka = own(KafkaProxy(site.kafka))
        conninfo = site.database.conninfo(port=self.to_postgres.port)
        self.relay = own(Relay(config_for(self.to_kafka.bootstrap, site.database, conninfo=conninfo,
                                          **settings)))
        self.lock = threading.Lock()  # held to start, stop or reload it
        self.route("Counted")

    def route(self, event_types: str) -> None:
        self.relay.database["routes"] = [{"event_type": event_types,
                                          "topic": "outbox.event.${aggregate_type}"}]


class Site(process.Resource):
    def __init__(self, rate: int, **settings: Any) -> None:
        super().__init__()
        self.rate = rate
        self._own = self._owned.enter_context
        self.postgres = self._own(Postgres(POSTGRES))
        self.database = self.postgres.create_database()
        self.kafka = self._own(ApacheKafka(3, BROKER))
        self.oracles: list[Oracle] = []
        self.busy, self.picky = self.add_oracle(), self.add_oracle()
        self.create_topic(self.busy, partitions=6)
        self.create_topic(self.picky, partitions=2)
        self.limit_picky(PICKY_BYTES)
        self.instances = [self._own(Instance(self, **settings)) for _ in range(3)]
        self.instances[0].relay.init()
        for instance in self.instances:
            instance.relay.start()
        self.committed = self.arrived = 0  # of the two topics that are always written to

    def add_oracle(self) -> Oracle:
        """Its topic does not exist yet."""
        oracle = insist(lambda: Oracle(self.database, self.kafka, INSERT, create=False), "a new ledger")
        self.oracles.append(self._own(oracle))
        return oracle

    def create_topic(self, oracle: Oracle, partitions: int) -> None:
        def create() -> None:
            try:
                self.kafka.create_topic(oracle.topic, partitions, replication=3)
            except KafkaException as failure:
                if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

        insist(create, "a new topic")

    def limit_picky(self, size: int) -> None:
        """This topic also has too few replicas whenever any broker is out."""
        settings = {"max.message.bytes": size, "min.insync.replicas": 3}
        insist(lambda: self.kafka.alter_topic(self.picky.topic, settings), "a topic's new limit")

    def follow(self) -> None:
        """Judges what has arrived, and brings the counts up to date."""
        self.arrived = self.busy.poll() + self.picky.poll()
        with suppress(psycopg2.OperationalError):
            self.committed = self.busy.committed() + self.picky.committed()

    @contextmanager
    def application(self, seed: int) -> Iterator[None]:
        """Writes about `rate` events a second. One transaction in ten rolls back."""
        rate, began = self.rate, time.monotonic()

        def is_ahead() -> bool:
            return self.committed > min(rate * (time.monotonic() - began),
                                        self.arrived + rate * MOST_BEHIND_S)

        crews = [
            (self.busy, dict(prefix="bulk", threads=2, aggregates=5000, width=100, each=1 + rate // 1000,
                             pause=0.1, rests=is_ahead)),
            (self.busy, dict(prefix="hot", threads=2, aggregates=2, each=1 + rate // 100, pause=0.1,
                             rests=is_ahead)),
            (self.busy, dict(prefix="small", threads=4, aggregates=50, pause=0.1)),
            (self.busy, dict(prefix="hasty", threads=1, pause=0.05, durable=False)),
            (self.busy, dict(prefix="slow", threads=2, aggregates=10, pause=12)),
            (self.picky, dict(threads=1, pause=0.1)),
        ]
        with ExitStack() as stack:
            for oracle, crew in crews:
                stack.enter_context(oracle.writers(seed=seed, **crew))
            yield
