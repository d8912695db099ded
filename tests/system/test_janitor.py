"""retention: the daemon deletes old published rows, and no others."""

from rig.config import config_for
from rig.postgres import execute
from rig.wait import wait_for

HISTORY = """INSERT INTO outbox (aggregate_type, aggregate_id, event_type, published_at)
             SELECT 'Order', n, %s, now() - %s::interval - n / %s * interval '1 ms'
             FROM generate_series(1, %s) n"""


def wait_for_rows(database, expected, column="event_type"):
    def counts():
        return dict(database.sql(f"SELECT {column}::text, count(*) FROM outbox GROUP BY 1"))

    wait_for(lambda: counts() == expected, lambda: f"{expected}, not {counts()}")


def test_two_instances_clear_old_rows_without_a_scan_and_then_hang_up(relay, make_relay, kafka, database):
    relay.database.update(retention="1h", routes=[{"event_type": "Routed", "topic": "nowhere"}])
    relay.init()
    database.sql(HISTORY, ["old", "2 hours", 700, 9000])
    database.sql(HISTORY, ["marked at one instant", "3 hours", 10**6, 9000])
    database.sql(HISTORY, ["recent", "59 minutes", 1, 100])
    database.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, created_at)
                    VALUES ('Order', 'x', 'held', '2001-01-01')""")
    other = make_relay(config_for(kafka.bootstrap, database))
    other.database.update(relay.database)

    def statistics():
        return database.sql("SELECT n_tup_del, seq_tup_read FROM pg_stat_user_tables "
                            "WHERE relname = 'outbox'")[0]

    # An old snapshot keeps the dead rows in the index.
    with database.transaction() as old:
        execute(old, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        relay.start(wait=False)
        other.start()
        wait_for(lambda: statistics()[0] >= 18_000, "the old rows to go")
    wait_for(lambda: not database.sql("""SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
                                         AND application_name = 'outboxd janitor'"""),
             "the janitors to hang up")
    assert statistics() == (18_000, 0)
    wait_for_rows(database, {"recent": 100, "held": 1})
    assert "could not delete" not in relay.log + other.log


def test_the_janitor_rests_after_a_batch_that_is_slow_however_small(relay, database):
    relay.database["retention"] = "1h"
    relay.init()
    database.sql(HISTORY, ["old", "2 hours", 1, 40])
    database.sql("""
        CREATE TABLE work (batch xid8, began timestamptz, ended timestamptz);
        CREATE FUNCTION toil() RETURNS trigger LANGUAGE plpgsql AS $$
        DECLARE began timestamptz = clock_timestamp();
        BEGIN
            PERFORM pg_sleep(0.025);
            INSERT INTO public.work VALUES (pg_current_xact_id(), began, clock_timestamp());
            RETURN NULL;
        END $$;
        CREATE TRIGGER toil AFTER DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION toil()""")
    relay.start()
    wait_for_rows(database, {})
    batches = database.sql("SELECT min(began), max(ended) FROM work GROUP BY batch ORDER BY 1")
    assert len(batches) >= 4
    for (began, ended), (resumed, _) in zip(batches, batches[1:]):
        assert resumed - ended >= ended - began


def test_only_rows_as_the_mark_leaves_them_go_from_a_partitioned_table(relay, database):
    database.sql(f"""
        ALTER DATABASE {database.name} SET timezone = 'Pacific/Honolulu';
        CREATE TYPE state AS ENUM ('NEW', 'SENT', 'FAILED');
        CREATE TABLE outbox (id serial, aggregate_type text, aggregate_id int, payload text, status state,
                             tries int DEFAULT 0, processed_at timestamp) PARTITION BY HASH (aggregate_id);
        CREATE TABLE even PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1)""")
    database.sql("""
        INSERT INTO outbox (aggregate_type, aggregate_id, status, processed_at)
        SELECT 'Order', n, status, localtimestamp - age
        FROM generate_series(1, 900) n, unnest('{NEW,SENT,FAILED,NULL}'::state[]) status,
             unnest('{50 min,70 min}'::interval[]) age""")
    relay.database.update(retention="1h", pending="outbox.status = 'NEW'",
                          mark="status = 'SENT', tries = tries + 1, processed_at = now()")
    relay.launch("--existing=skip")
    wait_for_rows(database, {"NEW": 1800, "SENT": 900, "FAILED": 1800, None: 1800}, "status")


def test_what_stops_the_janitor_is_named_and_it_goes_on_once_mended(relay, database):
    relay.init()
    assert "retention" not in str(database.sql("SELECT indexname FROM pg_indexes"))
    database.sql(HISTORY, ["old", "1 day", 1, 10])
    relay.database["retention"] = "1s"
    assert "which retention needs" in relay.ctl("check", status=1).stdout
    assert "(published_at, seq)" in relay.ctl("init", "--print").stdout
    relay.start().wait_for_log("could not delete old published rows: .* no index on .*published_at")
    assert "init" in relay.log
    relay.init()
    wait_for_rows(database, {})
    relay.wait_for_log("deleting old published rows again")
    assert "index" not in relay.ctl("init").stdout
