"""Beside Debezium's Outbox Event Router, and in its place."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from rig.debezium import Connect
from rig.oracle import Oracle
from rig.process import unique
from rig.slots import slots
from rig.wait import stays, wait_for

pytestmark = pytest.mark.xdist_group("debezium")

TABLE = (Path(__file__).parent / "tables/debezium.sql").read_text()
INSERT = "INSERT INTO outbox SELECT gen_random_uuid(), aggregate_type, aggregate_id, 'E', payload FROM events"
SETTLING = {"poll": "delete", "wal": "keep"}

KEYS = ["42", "Zoë ☕ 🎉", "", "9f2c6d1e-0b7a-4c55-8e0d-3a1f5b7c9d20", 'a "b" \\ c/d\te\x1f\x7f']
DOCUMENTS = ['{"b": 1.50, "a": "é ☕ \\"q\\" \\\\ \\n \\u0001", "list": [1, 2], "in": {"x": true}}',
             "{}", '"text"', "[]"]

JSON = {f"{part}.converter{option}": value for part in ("key", "value") for option, value in [
    ("", "org.apache.kafka.connect.json.JsonConverter"), (".schemas.enable", "false")]}
CONVERTERS = {
    # The payload's type, its values, the connector's settings, and the route's.
    "string": ("jsonb", [*DOCUMENTS, None], {}, {}),
    "binary": ("bytea", [bytes(range(256)), b"\\x41"],
               {"value.converter": "io.debezium.converters.BinaryDataConverter"}, {}),
    "json": ("jsonb", DOCUMENTS, JSON, {"key": "${aggregate_id|json}", "value": "${payload|json}"}),
    "expanded": ("jsonb", DOCUMENTS[:1], {**JSON, "transforms.outbox.table.expand.json.payload": "true"},
                 {"key": "${aggregate_id|json}"}),
}


@pytest.fixture(scope="module")
def workers():
    started = []
    yield started
    for worker in started:
        worker.close()


@pytest.fixture
def connect(workers, kafka, database):
    """One worker serves the module. A test's connectors go before its database."""
    if not workers:
        workers.append(Connect(kafka.bootstrap))
    yield workers[0]
    workers[0].thaw()
    for name in workers[0].request("GET", "/connectors"):
        workers[0].remove(name)


@pytest.mark.apache
@pytest.mark.parametrize("converter", CONVERTERS)
def test_a_consumer_gets_the_same_records(relay, database, kafka, connect, converter):
    payload_type, payloads, theirs, ours = CONVERTERS[converter]
    database.sql(TABLE.replace("jsonb", payload_type))
    kind = unique("Order")
    kafka.create_topic(f"outbox.event.{kind}", partitions=7)
    relay.database.update(source="wal", after_publish="keep", routes=[ours] if ours else None)
    relay.launch()
    connect.add(database, theirs)
    rows = [[kind, key, payload] for key in KEYS for payload in payloads]
    for row in rows:
        database.sql("INSERT INTO outbox VALUES (gen_random_uuid(), %s, %s, 'Placed', %s)", row)

    records = kafka.read(f"outbox.event.{kind}", at_least=2 * len(rows))
    read = json.loads if converter == "expanded" else lambda value: value
    records.sort(key=lambda each: each.key or b"")  # only each key's records have an order

    def sent_by(source):
        return [(each.partition, each.key, read(each.value), each.header("id"))
                for each in records if each.header("source") == source]

    assert sent_by(database.name) == sent_by(None)
    assert len(sent_by(None)) == len(rows)


def start_take_over(relay, slot):
    """Returns once the command has said that it waits."""
    child = relay.spawn_ctl("init", f"--take-over={slot}", stderr=subprocess.PIPE)
    note = next(line for line in child.stderr if "waiting for the connector" in line)
    return child, note


def finish(child):
    assert "safe to stop" in child.stdout.read()
    assert child.wait() == 0


@pytest.mark.apache
def test_taking_over_from_a_lagging_connector_loses_reorders_and_republishes_nothing(
        relay, database, kafka, connect, own, source):
    database.sql(TABLE)
    oracle = own(Oracle(database, kafka, INSERT))
    relay.database["after_publish"] = SETTLING[source]
    slot = connect.add(database, {"poll.interval.ms": 20})
    relay.start()
    with oracle.writers(pause=0.03):
        oracle.wait_for_flow()
        connect.freeze()
        oracle.write(20)
        history = {event for event, in database.sql("SELECT id::text FROM outbox")}
        child, _ = start_take_over(relay, slot)
        stays(lambda: child.poll() is None, "the take-over waits")
        connect.thaw()
        finish(child)
        # Now it is the connector that is passed, and then sends the same events.
        connect.freeze()
        oracle.wait_for_flow()
        connect.thaw()
        oracle.wait_for_flow()
        connect.remove(slot)
        oracle.wait_for_flow()
    oracle.check()
    copies = Counter(record.header("id") for record in kafka.read(oracle.topic))
    assert {copies[event] for event in history} == {1}


@pytest.mark.apache
def test_taking_over_a_quiet_outbox_needs_no_further_event(relay, database, kafka, connect, own):
    database.sql(TABLE)
    oracle = own(Oracle(database, kafka, INSERT))
    relay.database["after_publish"] = "delete"
    slot = connect.add(database, JSON | {"transforms.outbox.table.expand.json.payload": "true"})
    oracle.write(5)
    oracle.check()
    assert 'with the key <"a' in relay.ctl("init", f"--take-over={slot}", status=1).stderr
    relay.database["routes"] = [{"key": "${aggregate_id|json}"}]
    assert "safe to stop" in relay.ctl("init", f"--take-over={slot}").stdout
    connect.remove(slot)
    relay.start()
    oracle.write(5)
    assert oracle.check().duplicates == 0


@pytest.fixture
def old_slot(relay, database):
    """As a connector that has stopped leaves it."""
    database.sql(f"{TABLE}; CREATE PUBLICATION dbz_publication FOR ALL TABLES")
    relay.database["after_publish"] = "delete"
    return database.value("SELECT slot_name FROM pg_create_logical_replication_slot(%s, 'pgoutput')",
                          [unique("debezium")])


def test_nothing_flows_until_kafka_has_the_older_events_even_if_the_wait_is_cut_short(
        relay, database, kafka, own, old_slot):
    oracle = own(Oracle(database, kafka, INSERT))
    assert "slot.name" in relay.ctl("init", "--take-over=absent", status=1).stderr
    assert database.value("SELECT to_regnamespace('outboxd')") is None
    oracle.write(2)
    older = [(key, value, {"id": event})
             for key, value, event in database.sql("SELECT aggregateid, payload::text, id::text FROM outbox")]
    kafka.write(oracle.topic, older[:1])
    relay.start()
    child, note = start_take_over(relay, old_slot)
    assert "1 earlier event" in note
    child.kill()
    oracle.write(2)
    wait_for(lambda: relay.report("status", status=None)["state"] == "paused", "the daemon to find the table")
    assert f"--take-over={old_slot}" in relay.ctl("resume", status=1).stderr

    child, _ = start_take_over(relay, old_slot)
    newer = database.sql("SELECT aggregateid, payload::text, id::text FROM outbox WHERE seq > 0")
    kafka.write(oracle.topic, [*older[1:], *[(key, value, {"id": event}) for key, value, event in newer]])
    finish(child)
    oracle.write(2)
    assert oracle.check().duplicates == 2
    assert slots(database) == [old_slot]


def test_polling_may_not_take_over_rows_that_the_application_deletes(relay, database, old_slot):
    database.sql("INSERT INTO outbox VALUES (gen_random_uuid(), 'T', 'k', 'E'); DELETE FROM outbox")
    database.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", [old_slot])
    wait_for(lambda: database.value("SELECT pg_stat_get_tuples_deleted('outbox'::regclass)"), "statistics")
    assert 'source = "wal"' in relay.ctl("init", f"--take-over={old_slot}", status=1).stderr
    relay.database.update(source="wal", after_publish="keep")
    assert "safe to stop" in relay.ctl("init", f"--take-over={old_slot}").stdout


def test_an_adopted_table_is_paused_for_a_slot_of_any_plugin(relay, database, kafka, own, old_slot):
    slot = unique("decoderbufs")
    database.sql("SELECT pg_create_logical_replication_slot(%s, 'test_decoding')", [slot])
    own(Oracle(database, kafka, INSERT)).write()
    child, note = start_take_over(relay.init("--existing=skip"), slot)
    assert "1 earlier event" in note
    assert database.sql("SELECT paused, predecessor FROM outboxd.tables") == [(True, slot)]
    database.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", [slot])
    finish(child)
    assert not database.value("SELECT paused FROM outboxd.tables")


def test_a_role_that_cannot_decode_waits_for_the_slot(relay, postgres, database, old_slot):
    role = postgres.create_role()
    database.sql(f"ALTER TABLE outbox OWNER TO {role}; GRANT CREATE ON DATABASE {database.name} TO {role};"
                 f"GRANT CREATE ON SCHEMA public TO {role}")
    relay.database["conninfo"] = database.conninfo(user=role)
    child, note = start_take_over(relay, old_slot)
    assert "to confirm its position" in note
    assert database.value("SELECT paused FROM outboxd.tables")
    database.sql("SELECT pg_replication_slot_advance(%s, pg_current_wal_flush_lsn())", [old_slot])
    finish(child)
    assert not database.value("SELECT paused FROM outboxd.tables")
