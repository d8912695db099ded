"""Writes numbered events, reads them back from Kafka, and has them judged.

A writer takes each number from its aggregate's row in a ledger table, in the event's own transaction, as
an application locks its aggregate. The ledger thus knows what committed even when the writer never heard.
"""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any, Callable, Iterable, Iterator, Sequence

import psycopg2

from . import process
from .judge import Judge, Verdict
from .kafka import Kafka, Reader, Record
from .postgres import Connection, Database, execute
from .wait import PATIENCE_S, stays, wait_for

INSERT = """INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload)
            SELECT gen_random_uuid(), aggregate_type, aggregate_id, 'Counted', payload FROM events"""

_WRITE = """
    WITH counted AS (
        INSERT INTO {ledger} AS ledger
        SELECT aggregate, %(each)s, %(each)s * %(stamp)s::bigint
        FROM unnest(%(aggregates)s::text[]) aggregate ORDER BY aggregate
        ON CONFLICT (aggregate) DO UPDATE
        SET events = ledger.events + excluded.events, stamps = ledger.stamps + excluded.stamps
        RETURNING aggregate, events
    ), events AS (
        SELECT %(type)s::text AS aggregate_type, aggregate AS aggregate_id,
               jsonb_build_object('aggregate', aggregate, 'n', events - %(each)s + i, 'stamp', %(stamp)s,
                                  'doomed', %(doomed)s, 'pad', repeat('x', %(pad)s)) AS payload
        FROM counted, generate_series(1, %(each)s) i ORDER BY i, aggregate
    ) {insert}"""


class Oracle(process.Resource):
    """The events of one new aggregate type, and the topic that they go to by default.

    `insert` is for other tables: a statement that reads events(aggregate_type, aggregate_id, payload).
    `topic_options` go to create_topic(); with create=False that is left to the caller.
    """

    def __init__(self, database: Database, kafka: Kafka, insert: str = INSERT, topic: str | None = None,
                 create: bool = True, **topic_options: Any) -> None:
        super().__init__()
        self.database = database
        self.kafka = kafka
        self.insert = insert
        self.aggregate_type = process.unique("order")
        self.topic = topic or f"outbox.event.{self.aggregate_type}"
        self.judge = Judge()
        self._ledger = f"public.ledger_{self.aggregate_type}"
        database.sql(f"CREATE TABLE {self._ledger} (aggregate text PRIMARY KEY, events int8, stamps int8)")
        if create:
            kafka.create_topic(self.topic, **topic_options)

    def write(self, aggregates: int | Sequence[str] = 1, each: int = 1, pad: int = 0, rollback: bool = False,
              connection: Connection | None = None) -> None:
        """Writes `each` events, `pad` bytes longer, for each aggregate; a number means "a0", "a1"...

        On a `connection`, the caller ends the transaction, and `rollback` only announces how.
        """
        if connection is None:
            with self.database.transaction() as connection:
                self.write(aggregates, each, pad, rollback, connection)
                if rollback:
                    connection.rollback()
            return
        names = [f"a{number}" for number in range(aggregates)] if isinstance(aggregates, int) else aggregates
        execute(connection, _WRITE.format(ledger=self._ledger, insert=self.insert),
                {"aggregates": list(names), "each": each, "pad": pad, "doomed": rollback,
                 "type": self.aggregate_type, "stamp": random.SystemRandom().getrandbits(30)})

    @contextmanager
    def writers(self, threads: int = 3, aggregates: int = 20, each: int = 3, pause: float = 0.005,
                seed: int = 0, prefix: str = "a", width: int = 3, durable: bool = True,
                rests: Callable[[], bool] = bool) -> Iterator[None]:
        """Keeps writing during the block, through outages too.

        Transactions stay open for up to `pause`, so they commit out of turn. One in ten rolls back.
        Each touches up to `width` aggregates. None begins while `rests` says so.
        """
        done = threading.Event()

        def transact(connection: Connection, dice: random.Random) -> None:
            names = {f"{prefix}{dice.randrange(aggregates)}" for _ in range(width)}
            rollback = dice.random() < 0.1
            while rests() and not done.wait(0.02):
                continue
            if not durable:
                execute(connection, "SET LOCAL synchronous_commit = off")
            self.write(sorted(names), dice.randint(1, each), rollback=rollback, connection=connection)
            done.wait(dice.uniform(0, pause))
            if rollback:
                connection.rollback()
            else:
                connection.commit()

        def keep_writing(dice: random.Random) -> None:
            while not done.is_set():
                try:
                    with closing(self.database.connect(autocommit=False)) as connection:
                        while not done.is_set():
                            transact(connection, dice)
                except psycopg2.Error as error:
                    # Without a code, or in class 57, the server went away. Anything else is a real fault.
                    if error.pgcode and not error.pgcode.startswith("57"):
                        raise
                    done.wait(0.05)

        with ThreadPoolExecutor(threads) as pool:
            running = [pool.submit(keep_writing, random.Random(f"{seed}/{prefix}/{number}"))
                       for number in range(threads)]
            try:
                yield
            finally:
                done.set()
            for writer in running:
                writer.result()

    @cached_property
    def _reader(self) -> Reader:
        return self._owned.enter_context(closing(self.kafka.reader(self.topic)))

    def _see(self, records: Iterable[Record]) -> None:
        for record in records:
            event = json.loads(record.value.decode())
            if event["doomed"]:
                self.judge.see_invented(f"{event['aggregate']} #{event['n']}")
            else:
                self.judge.see(event["aggregate"], event["n"], event["stamp"])

    def poll(self) -> int:
        """Judges what has come in. Returns how many distinct events have arrived so far."""
        while records := self._reader.poll(0.01):
            self._see(records)
            if len(records) < 1000:
                break
        return self.judge.arrived

    def committed(self) -> int:
        return self.database.value(f"SELECT coalesce(sum(events), 0)::bigint FROM {self._ledger}")

    def wait_for_arrivals(self, count: int, timeout: float = PATIENCE_S) -> None:
        wait_for(lambda: self.poll() >= count, lambda: f"{count} events, not {self.poll()}", timeout)

    def stays_at(self, count: int, seconds: float = 1.0) -> None:
        """Waits for so many events, and fails if the topic has or gets more."""
        def holds_no_more() -> bool:
            self._see(self._reader.drain())
            return self.judge.arrived == count

        self.wait_for_arrivals(count)
        stays(holds_no_more, f"no more than {count} events arrive", seconds)

    def wait_for_flow(self, timeout: float = PATIENCE_S) -> None:
        """While writers run: waits until more has arrived than was committed before this call."""
        self.wait_for_arrivals(self.committed() + 1, timeout)

    def verdict(self) -> Verdict:
        """On all that the topic holds now."""
        self._see(self._reader.drain())
        return self.judge.verdict(self.database.sql(f"SELECT aggregate, events, stamps FROM {self._ledger}"))

    def check(self, timeout: float = PATIENCE_S) -> Verdict:
        """Waits for every committed event. Fails if one is lost, invented or out of order."""
        try:
            self.wait_for_arrivals(self.committed(), timeout)
        except TimeoutError:
            pass  # The verdict says what is missing.
        verdict = self.verdict()
        if not verdict.ok:
            raise AssertionError(verdict)
        return verdict
