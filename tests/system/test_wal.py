"""What the WAL stream relays, and what it lets the server forget."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg2
import pytest

from rig.config import config_for
from rig.oracle import INSERT, Oracle
from rig.postgres import execute
from rig.process import unique
from rig.slots import slot_value, wait_until_confirmed, wait_until_streaming
from rig.wait import stays, wait_for

EMIT = "SELECT outboxd.emit(aggregate_type, aggregate_id, 'Counted', payload) FROM events"


@pytest.fixture(autouse=True)
def source():
    return "wal"


@pytest.fixture
def topic(relay, kafka):
    """Of one partition, and the route of every event."""
    name = unique("events")
    kafka.create_topic(name, partitions=1)
    relay.database["routes"] = [{"topic": name}]
    return name


def test_records_are_byte_for_byte_those_of_polling(make_database, make_relay, kafka):
    database, topic = make_database(encoding="LATIN1"), unique("events")
    kafka.create_topic(topic, partitions=1)
    values = {"at timestamptz": "'2024-02-29 12:00+05'", "ratio float8": "0.1::float8 + 0.2",
              "yes bool": "true", "span interval": "'1 day 2 s'", "tags text[]": "'{é,NULL}'",
              "raw bytea": "'\\x00ff'", "padded char(4)": "'é'", "host inet": "'10.0.0.1'",
              "nothing text": "NULL", "empty text": "''"}
    database.sql(f"""
        CREATE TABLE outbox (gone int, id bigserial, aggregate_id text, payload bytea, headers json,
                             published_at timestamptz, {", ".join(values)},
                             twice bigint GENERATED ALWAYS AS (id * 2) STORED) PARTITION BY RANGE (id);
        CREATE TABLE first PARTITION OF outbox FOR VALUES FROM (1) TO (3);
        ALTER TABLE outbox DROP gone;
        CREATE TABLE rest PARTITION OF outbox DEFAULT;
        ALTER DATABASE {database.name} SET timezone = 'Asia/Tokyo';
        ALTER DATABASE {database.name} SET bytea_output = 'escape';
        ALTER DATABASE {database.name} SET extra_float_digits = -5""")
    names = [column.split()[0] for column in values]
    insert = f"""INSERT INTO outbox (aggregate_id, payload, headers, {", ".join(names)})
                 VALUES ('Zoë', %s, '{{"né": "é"}}', {", ".join(values.values())})"""
    relay = make_relay(config_for(kafka.bootstrap, database, source="wal", after_publish="keep", routes=[
        {"topic": topic, "headers": [f"{name}=${{{name}}}" for name in names]}]))
    relay.launch()
    toasted = b"".join(unique("").encode() for _ in range(20_000))
    for payload in (bytes(range(256)), b"", None):
        database.sql(insert, [payload])
    database.sql("ALTER TABLE outbox ADD later text")
    database.sql(insert, [toasted])
    streamed = kafka.read(topic, at_least=4)
    relay.stop()

    relay.database.update(source="poll", after_publish="mark")
    relay.launch("--existing=publish")
    polled = kafka.read(topic, at_least=8)[4:]
    assert [record[:3] for record in streamed] == [record[:3] for record in polled]
    assert [record.value for record in streamed] == [bytes(range(256)), b"", None, toasted]


def test_keep_relays_inserts_in_commit_order_and_writes_nothing_for_them(relay, database, kafka, topic):
    insert = """INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                VALUES ('a', '1', 'e', %s)"""
    relay.database["after_publish"] = "keep"
    relay.launch()
    with database.transaction() as slow:
        execute(slow, insert, ["2"])
        database.sql(insert, ["1"])
    database.sql(f"{insert}; UPDATE outbox SET payload = '0'; DELETE FROM outbox; TRUNCATE outbox", ["3"])
    wait_until_confirmed(database)
    relay.stop()
    # The rows of a COPY share positions in the WAL.
    rows = io.StringIO("".join(f"a\t1\te\t{n}\n" for n in range(4, 2000)))
    with database.transaction() as connection:
        connection.cursor().copy_from(rows, "outbox",
                                      columns=["aggregate_type", "aggregate_id", "event_type", "payload"])
    relay.start()
    wait_until_confirmed(database)
    assert [int(record.value) for record in kafka.read(topic)] == list(range(1, 2000))
    assert database.sql("SELECT count(*), count(published_at) FROM outbox WHERE xmax = 0") == [(1996, 0)]
    assert database.value("SELECT last_value FROM outboxd.queue_seq_seq") == 1


def test_only_inserts_that_meet_the_pending_condition_are_relayed(relay, database, kafka, topic):
    def insert(*rows):
        database.sql(f"INSERT INTO outbox (payload, status, tags, raw, more) VALUES {', '.join(rows)}")

    role = unique("relay")
    database.sql("""
        CREATE SCHEMA hidden;
        CREATE TYPE hidden.status AS ENUM ('FRESH', 'DRAFT', 'SENT');
        CREATE DOMAIN hidden.name AS text NOT NULL;
        CREATE TABLE outbox (id bigserial, aggregate_id hidden.name DEFAULT '1', payload text,
                             status hidden.status, tags text[], raw bytea, more jsonb)""")
    relay.database.update(
        conninfo=database.conninfo(user=role), mark="status = 'SENT'",
        pending="""outbox.status < 'DRAFT' AND 'é"' = ANY ("tags") AND RAW <> '\\x00' AND more IS NOT NULL""")
    relay.init("--admin", database.conninfo())
    # A row that the server can no longer judge is not dropped, and does not take its neighbours along.
    insert("('1', 'FRESH', ARRAY['é\"'], 'x', '1')", "('draft', 'DRAFT', ARRAY['é\"'], 'x', '1')")
    database.sql("ALTER TYPE hidden.status RENAME VALUE 'FRESH' TO 'NEW'")
    relay.start()
    for payload in "23":
        insert("('sent', 'SENT', ARRAY['é\"'], 'x', '1')", "('untagged', 'NEW', '{}', 'x', '1')",
               "('zero', 'NEW', ARRAY['é\"'], '\\x00', '1')", "('no more', 'NEW', ARRAY['é\"'], 'x', NULL)",
               f"('{payload}', 'NEW', ARRAY['é\"'], 'x', 'null')")
        wait_until_confirmed(database)
    assert [record.value for record in kafka.read(topic)] == [b"1", b"2", b"3"]
    assert database.value("SELECT count(*) FROM outbox WHERE status = 'SENT'") == 5
    assert database.value("SELECT table_tells FROM outboxd.streams")


def test_a_commit_that_is_streamed_before_it_is_visible_is_still_settled(relay, postgres, database, oracle,
                                                                         after_publish):
    waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    database.sql(f"ALTER DATABASE {database.name} SET synchronous_commit = local")
    relay.launch()
    with postgres.setting("synchronous_standby_names", "absent"), ThreadPoolExecutor() as pool:
        # The checkpointer is the one to tell the others of this setting.
        database.sql("CHECKPOINT")
        with closing(database.connect(options="-c synchronous_commit=on")) as connection:
            commit = pool.submit(oracle.write, 3, connection=connection)
            try:
                oracle.wait_for_arrivals(3)
                stays(lambda: database.value(f"SELECT count(*) {waiting}") == 1, "the commit is invisible")
            finally:
                database.sql(f"SELECT pg_cancel_backend(pid) {waiting}")
            commit.result()
    database.wait_until_settled()
    assert oracle.check().duplicates == 0
    assert database.value("SELECT table_tells FROM outboxd.streams")


def test_the_slot_waits_for_kafka_but_the_server_never_waits_for_the_relay(relay, postgres, database, oracle,
                                                                           kafka_proxy):
    relay.database["after_publish"] = "keep"
    database.sql(f"ALTER DATABASE {database.name} SET wal_sender_timeout = '3s'")
    relay.launch()
    oracle.write()
    wait_until_confirmed(database)
    sender = wait_until_streaming(database)

    kafka_proxy.refuse()
    oracle.write(2)
    end = database.value("SELECT pg_current_wal_flush_lsn()")
    database.sql("CREATE TABLE other AS SELECT 1")
    stays(lambda: slot_value(database, f"active_pid = {sender} AND confirmed_flush_lsn < '{end}'"),
          "the stream lives, and confirms nothing", seconds=4)
    postgres.stop()
    postgres.start()
    relay.kill()
    kafka_proxy.restore()
    relay.start()
    oracle.check()


def test_neither_a_quiet_outbox_nor_a_held_aggregate_pins_wal(make_relay, make_database, kafka, own):
    # Rows and messages must agree on a name, whatever the encoding.
    database, names = make_database(encoding="LATIN1"), ["Zoë", "a0"]
    oracle, unrouted = own(Oracle(database, kafka)), own(Oracle(database, kafka))
    relay = make_relay(config_for(kafka.bootstrap, database, source="wal", message_prefix="évén",
                                  publication="É",
                                  routes=[{"aggregate_type": oracle.aggregate_type, "topic": oracle.topic}]))
    relay.launch()
    make_database().sql("CREATE TABLE busy AS SELECT generate_series(1, 10000)")
    wait_until_confirmed(database)

    for unrouted.insert in (INSERT, EMIT, INSERT):
        unrouted.write(names, each=50)
    oracle.write(5)
    oracle.check()
    wait_until_confirmed(database)
    assert database.sql("SELECT count(*), count(DISTINCT aggregate) FROM outboxd.queue") == [(300, 2)]
    assert database.pending() == 200

    relay.kill()
    relay.database["routes"] = None
    with unrouted.writers(aggregates=2, pause=0.02):
        relay.start().ctl("retry")
        unrouted.wait_for_flow()
    unrouted.check()
    database.wait_until_settled()
    wait_for(lambda: database.value("SELECT count(*) FROM outboxd.queue") == 0, "the queue to empty")


def test_messages_between_init_and_reload_are_not_passed_over(relay, database, oracle):
    relay.launch()
    wait_until_streaming(database)
    relay.database["message_prefix"] = "outboxd"
    relay.init()
    oracle.insert = EMIT
    oracle.write(3)
    relay.wait_for_log("reload")
    relay.ctl("reload")
    oracle.check()


def test_committed_messages_are_relayed_and_a_bad_one_holds_its_aggregate(relay, database, kafka, topic):
    raw = "SELECT pg_logical_emit_message(%s, %s, %s::text)"

    def debezium(event, **more):
        return json.dumps({"id": event, "aggregatetype": "Order", "aggregateid": "42", "type": "A", **more})

    relay.database["message_prefix"] = "shop"
    relay.launch()
    with database.transaction(user=database.server.create_role()) as connection:
        execute(connection, raw, [False, "shop", debezium("survives a rollback", payload=1)])
        execute(connection, raw, [True, "shop", debezium("rolled back", payload=1)])
        connection.rollback()
        execute(connection, raw, [True, "shopping", debezium("foreign", payload=1)])
        execute(connection, raw, [True, "shop", debezium("object", payload={"b": 1.5, "a": "é"})])
        execute(connection, raw, [True, "shop", debezium("string", payload='{"a":"é"}')])
    event = ["Order", "42", "Placed", '"Zoë\'s \\"☕\\""', '{"trace": "t-1"}']
    row_id = database.value("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, headers)
                               VALUES (%s, %s, %s, %s, %s) RETURNING id::text""", event)
    database.sql("SELECT outboxd.emit(%s, %s, %s, %s, %s, id => %s)", [*event, row_id])
    with pytest.raises(psycopg2.Error, match="no logical messages with the prefix shopping"):
        database.sql("SELECT outboxd.emit('Order', '42', 'Placed', '{}', prefix => 'shopping')")

    as_object, as_string, row, emitted = kafka.read(topic, at_least=4)
    assert (as_object.header("id"), as_object.value) == ("object", b'{"b": 1.5, "a": "\\u00e9"}')
    assert (as_string.header("id"), as_string.value) == ("string", '{"a":"é"}'.encode())
    assert emitted[:3] == row[:3]

    database.sql(raw, [True, "shop", debezium("no payload")])
    behind = database.value("SELECT outboxd.emit('Order', '42', 'Erased', NULL)::text")
    other = database.value("SELECT outboxd.emit('Order', '43', 'Placed', '{}')::text")
    wait_until_confirmed(database)
    assert 'has no "payload"' in relay.ctl("held").stdout
    relay.ctl("skip", "no payload")
    assert [(record.header("id"), record.value) for record in kafka.read(topic, at_least=6)[4:]] == [
        (other, b"{}"), (behind, None)]


def test_a_standby_takes_over_from_a_frozen_instance_and_hands_back(relay, make_relay, database, oracle):
    relay.launch()
    wait_until_streaming(database)
    standby = make_relay({**relay.config, "control_socket": str(relay.folder / "other")}).start()
    with oracle.writers(threads=2, pause=0.05):
        oracle.wait_for_flow()
        assert oracle.judge.duplicates == 0 and not standby.log_lines("error:|warning:")
        relay.freeze()
        oracle.wait_for_flow()
        relay.thaw()
        oracle.wait_for_flow()
        standby.stop()
        oracle.wait_for_flow()
    oracle.check()
    database.wait_until_settled()
