"""The ways in which reading a table in a loop loses, reorders or invents events."""

import os
import signal
from contextlib import closing

from rig.postgres import execute
from rig.wait import wait_for

# No topic can have this name, so these rows can be settled only by mistake.
UNPUBLISHABLE = """INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                   SELECT 'not a topic!', n, 'Placed', '{}' FROM generate_series(1, 20) n"""


def test_order_is_not_that_of_timestamps_transaction_ids_or_the_heap(relay, database, oracle):
    relay.init()
    with database.transaction() as began_first:
        execute(began_first, "SELECT now(), pg_current_xact_id()")
        oracle.write(20)
        oracle.write(20, connection=began_first)
    database.sql("UPDATE outbox SET event_type = 'Moved' WHERE payload->>'n' = '1'")
    relay.start()
    oracle.check()


def test_a_cached_sequence_is_not_taken_for_an_order(relay, database, oracle):
    relay.init()
    database.sql("ALTER TABLE outbox ALTER seq SET CACHE 50")
    with closing(database.connect()) as first, closing(database.connect()) as second:
        for connection in (first, second, first):
            oracle.write(connection=connection)
    relay.start()
    relay.wait_for_log("(?i)error:.*cache")
    assert oracle.verdict().lost == 3


def test_an_event_that_commits_long_after_later_ones_is_not_lost(relay, database, oracle, source):
    relay.launch()
    with database.transaction() as slow:
        oracle.write(["slow"], connection=slow)
        for _ in range(10):
            oracle.write(5)
            oracle.check()
        database.wait_until_settled()
    assert oracle.check().duplicates == 0


def test_reading_ahead_does_not_pass_an_event_that_commits_late(relay, database, oracle, kafka_proxy):
    relay.launch()
    # Slow confirmations keep events in flight, so the reader is never back at the start by chance.
    kafka_proxy.delay(0.02)
    with oracle.writers(threads=2):
        for turn in range(5):
            with database.transaction() as slow:
                oracle.write([f"slow{turn}"], connection=slow)
                oracle.wait_for_flow()
                oracle.write([f"slow{turn}"], connection=slow)
    assert oracle.check().duplicates == 0


def test_a_locked_row_is_not_overtaken_and_stops_no_other(relay, database, oracle, after_publish):
    relay.init()
    oracle.write(each=3)
    with database.transaction() as locker:
        execute(locker, "SELECT FROM outbox ORDER BY seq LIMIT 1 FOR UPDATE")
        relay.start()
        oracle.check()
        oracle.write(["other"])
        oracle.check()
    database.wait_until_settled()
    oracle.check()


def test_statistics_of_an_empty_table_do_not_lead_off_the_index(relay, database, oracle, after_publish):
    backlog = 12_000
    relay.init()
    database.sql("ALTER TABLE outbox SET (autovacuum_enabled = off); ANALYZE outbox")
    relay.start()
    # Enough rounds on the tiny table for the server to settle on a plan and keep it.
    for _ in range(10):
        oracle.write()
        oracle.check()
    if after_publish == "mark":
        database.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, published_at)
                        SELECT 'Old', n, 'Placed', '{}', now() FROM generate_series(1, 30000) n""")
    oracle.write(100, each=backlog // 100)
    oracle.check()
    relay.stop()

    def counters():
        [row] = database.sql("""SELECT n_tup_upd + n_tup_del, seq_tup_read, idx_tup_fetch
                                FROM pg_stat_user_tables WHERE relid = 'outbox'::regclass""")
        return row if row[0] >= backlog + 10 else None

    _, scanned, fetched = wait_for(counters, "the relay's sessions to report their statistics")
    assert scanned < backlog
    assert fetched < 5 * backlog


def test_a_row_that_takes_a_published_rows_place_is_not_settled(relay, database, oracle, kafka_proxy,
                                                                after_publish):
    relay.launch()
    oracle.write()
    database.wait_until_settled()
    kafka_proxy.withhold_replies()
    oracle.write(10)
    oracle.wait_for_arrivals(2)
    database.sql(f"""{UNPUBLISHABLE};
                     CREATE INDEX reversed ON outbox (seq DESC);
                     CLUSTER outbox USING reversed""")
    kafka_proxy.restore()
    assert_only_the_unpublishable_stay(database)
    oracle.check()


def test_a_row_at_the_same_place_in_another_partition_is_not_settled(relay, database, oracle, after_publish):
    database.sql("""
        CREATE TABLE outbox (seq bigserial, id uuid DEFAULT gen_random_uuid(), aggregate_type text,
                             aggregate_id text, event_type text, payload jsonb, published_at timestamptz)
            PARTITION BY LIST (event_type);
        CREATE TABLE placed PARTITION OF outbox FOR VALUES IN ('Placed');
        CREATE TABLE others PARTITION OF outbox DEFAULT""")
    relay.launch()
    database.sql(UNPUBLISHABLE)
    oracle.write(20)
    assert_only_the_unpublishable_stay(database)
    oracle.check()


def assert_only_the_unpublishable_stay(database):
    wait_for(lambda: database.pending() <= 20, "the published events to be settled")
    assert database.sql("""SELECT aggregate_type, count(*) FROM outbox WHERE published_at IS NULL
                           GROUP BY 1""") == [("not a topic!", 20)]


def test_row_level_security_is_an_error_not_a_filter(relay, postgres, database, oracle):
    owner = postgres.create_role()
    database.sql(f"ALTER DATABASE {database.name} OWNER TO {owner}")
    relay.database["conninfo"] = database.conninfo(user=owner)
    relay.launch()
    oracle.write()
    database.wait_until_settled()
    database.sql("""ALTER TABLE outbox ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
                    CREATE POLICY hide_one ON outbox USING (payload->>'n' <> '2')""")
    oracle.write(each=2)
    relay.wait_for_log("error:.*row.level security")
    oracle.stays_at(1, seconds=0.3)
    database.sql("ALTER TABLE outbox DISABLE ROW LEVEL SECURITY")
    oracle.check()


def test_a_crash_cannot_undo_an_event_that_was_published(relay, postgres, database, oracle, kafka_proxy,
                                                         source):
    relay.init()
    database.sql(f"ALTER DATABASE {database.name} SET synchronous_commit = off")
    relay.start()
    oracle.write()
    database.wait_until_settled()
    database.sql("CHECKPOINT")
    # Now neither the WAL writer nor the settling of the event can flush its commit by the way.
    kafka_proxy.withhold_replies()
    for (pid,) in database.sql("""SELECT pid FROM pg_stat_activity
                                  WHERE backend_type IN ('walwriter', 'background writer')"""):
        os.kill(pid, signal.SIGSTOP)
    oracle.write()
    oracle.wait_for_arrivals(2)
    postgres.crash()
    postgres.start()
    kafka_proxy.restore()
    assert oracle.check().committed == 2
