"""The events that every contender is given."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace

# A payload without its note, as PostgreSQL prints it.
BARE_PAYLOAD_BYTES = 96
TRACE_HEADER = """'{"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}'"""


@dataclass(frozen=True)
class Workload:
    events: int = 300_000  # the backlog, over all databases
    payload_bytes: int = 250
    aggregates: int = 1000
    per_transaction: int = 100
    topics: int = 1
    partitions: int = 8  # of each topic
    databases: int = 1
    headers: bool = False
    rate: int = 0  # events a second, written while the relay runs
    per_live_transaction: int = 1
    published_rows: int = 0  # already in the table

    def scaled(self, factor: float) -> Workload:
        events = max(round(self.events * factor), self.databases) if self.events else 0
        return replace(self, events=events, published_rows=round(self.published_rows * factor))

    def __str__(self) -> str:
        def many(count: int, noun: str) -> str:
            return f"{count:,} {noun}{'' if count == 1 else 's'}"

        parts = [
            self.events and f"{self.events:,} events, {self.per_transaction:,} a transaction",
            self.rate and f"{self.rate:,} events/s, {self.per_live_transaction} a transaction",
            f"{self.payload_bytes:,}-byte payloads",
            many(self.aggregates, "aggregate"),
            f"{many(self.topics, 'topic')} of {many(self.partitions, 'partition')}",
            self.databases > 1 and many(self.databases, "database"),
            self.published_rows and many(self.published_rows, "published row"),
        ]
        return "; ".join(part for part in parts if part)

    def insert(self, type_prefix: str, lane: str, first: str, last: str) -> str:
        """Inserts the events numbered `first` to `last`; these and `lane` are SQL expressions.

        A lane is one writer's own set of aggregates, so that each aggregate's "n" counts 1, 2, 3... in commit
        order without any locking. The note is random, so that PostgreSQL cannot compress it away.
        """
        length = max(self.payload_bytes - BARE_PAYLOAD_BYTES, 0)
        filler = random.Random(0).randbytes(length // 2 + 32).hex()
        return f"""
            INSERT INTO outbox (aggregate_type, aggregate_id, event_type, headers, payload)
            SELECT '{type_prefix}' || g % {self.aggregates} % {self.topics},
                   {lane} || '-' || g % {self.aggregates}, 'OrderPaid',
                   {TRACE_HEADER if self.headers else "NULL"},
                   jsonb_build_object('n', g / {self.aggregates} + 1,
                                      'at', (date_part('epoch', clock_timestamp()) * 1e6)::bigint,
                                      'total', g % 9973, 'status', 'paid', 'currency', 'EUR',
                                      'note', substr('{filler}', 1 + g % 61, {length}))
            FROM generate_series({first}, {last}) g"""

    def backlog(self, type_prefix: str, lane: str, count: int) -> str:
        last = f"least(head + {self.per_transaction}, {count}) - 1"
        return f"""DO $$ BEGIN
                       FOR head IN 0..{count - 1} BY {self.per_transaction} LOOP
                           SET LOCAL synchronous_commit = off;
                           {self.insert(type_prefix, f"'{lane}'", "head", last)};
                           COMMIT;
                       END LOOP;
                   END $$"""

    def pgbench_script(self, type_prefix: str, lane: str) -> str:
        """Needs -D next=0."""
        insert = self.insert(type_prefix, f"'{lane}c' || :client_id::int", ":head::int", ":next::int - 1")
        return f"\\set head :next\n\\set next :next + {self.per_live_transaction}\n{insert};\n"

    def history(self) -> str:
        """Rows published a week ago. Their ids ascend across the whole range of a uuid, which fills the
        primary key as random ones would, in a fraction of the time."""
        stride = (1 << 32) // (self.published_rows + 1)
        return f"""
            INSERT INTO outbox (id, aggregate_type, aggregate_id, event_type, payload,
                                created_at, published_at)
            SELECT (lpad(to_hex(g * {stride}::bigint), 8, '0') || repeat('0', 24))::uuid, 'history',
                   'old-' || g % {self.aggregates}, 'OrderPaid', '{{}}', at, at
            FROM (SELECT generate_series(1, {self.published_rows}) g) numbers,
                 LATERAL (SELECT now() - interval '7 days' + g * interval '1 ms' AS at) times"""
