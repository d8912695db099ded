"""The tables that users bring."""

import json
import re
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

from rig.config import config_for, database_entry
from rig.oracle import Oracle
from rig.postgres import execute
from rig.process import unique
from rig.scrape import Pages
from rig.wait import wait_for

UUID = "9f2c6d1e-0b7a-4c55-8e0d-3a1f5b7c9d20"


def shape(name):
    return (Path(__file__).parent / f"tables/{name}.sql").read_text()


class Case(NamedTuple):
    """In SQL, {kind} is the aggregate type and {topic} its topic. `record` is the id, key and value."""
    table: str
    insert: str
    record: tuple[str, bytes | None, bytes | None]
    settings: dict = {}
    unsettled: str = "published_at IS NULL"


ONE_TOPIC = {"routes": [{"topic": "{topic}"}]}
CASES = {
    "textbook": Case(
        shape("textbook"), f"""outbox VALUES ('{UUID}', '{{kind}}', 'é', 'E', '[1,  2]')""",
        (UUID, "é".encode(), b"[1, 2]")),
    "debezium": Case(
        shape("debezium"), f"outbox VALUES ('{UUID}', '{{kind}}', 'k', 'E', NULL)",
        (UUID, b"k", None), {"after_publish": "delete"}, "true"),
    "dispatched": Case(
        shape("dispatched"), "outbox VALUES (DEFAULT, 'k', 'E', '1.50')",
        ("1", b"k", b"1.50"), ONE_TOPIC, "dispatched_at IS NULL"),
    "text_id": Case(
        shape("dispatched").replace("bigserial", "text"), "outbox VALUES ('evt_9f2c', '', 'E', '1')",
        ("evt_9f2c", b"", b"1"), ONE_TOPIC, "dispatched_at IS NULL"),
    "partitioned": Case(
        shape("partitioned"), "outbox_old VALUES (DEFAULT, '{kind}', -7, 'E', '1', NULL, 'epoch')",
        ("1", b"-7", b"1")),
    "record": Case(
        shape("record"), r"outbox VALUES (DEFAULT, now(), '{topic}', NULL, '\x00ff5c78')",
        ("1", None, b"\x00\xff\\x"),
        {"after_publish": "delete", "routes": [{"topic": "${kafka_topic}"}],
         "columns": {"aggregate_id": "kafka_key", "payload": "kafka_value"}}, "true"),
    "status": Case(
        shape("status"), f"""billing."OutboxEvent" VALUES (DEFAULT, '{{kind}}', '{UUID}', 'E', '[1,  2]')""",
        ("1", UUID.encode(), b"[1,  2]"),
        {"table": 'billing."OutboxEvent"', "pending": "status = 'NEW'", "mark": "status = 'SENT'"},
        "status <> 'SENT'"),
    "domains": Case(
        """CREATE TYPE kind AS ENUM ('{kind}'); CREATE TYPE state AS ENUM ('new', 'sent');
           CREATE DOMAIN bytes AS bytea; CREATE DOMAIN body AS bytes NOT NULL;
           CREATE DOMAIN ident AS uuid NOT NULL; CREATE DOMAIN moment AS timestamp;
           CREATE DOMAIN code AS char(4) CHECK (VALUE IS NOT NULL);
           CREATE TABLE outbox (event_id ident, aggregate_type kind, aggregate_id code, payload body,
                                state state DEFAULT 'new', created_at moment, sent_at moment)""",
        rf"outbox VALUES ('{UUID}', '{{kind}}', 'ab', '\x00ff')", (UUID, b"ab  ", b"\x00\xff"),
        {"pending": "state = 'new'", "mark": "state = 'sent', sent_at = now()"},
        "state = 'new' OR sent_at IS NULL"),
    "flag": Case(
        """CREATE TABLE outbox ("ID" smallserial, gone int, "AGGREGATE_TYPE" name, "AggregateID" numeric,
                                "Payload" text, "Timestamp" bigint, done boolean DEFAULT false,
                                tags text[], place point, size int GENERATED ALWAYS AS (1) STORED);
           ALTER TABLE outbox DROP gone""",
        r"outbox VALUES (DEFAULT, '{kind}', 1.10, E'\\x41\r\n<é/>')",
        ("1", b"1.10", "\\x41\r\n<é/>".encode()), {"pending": "NOT done", "mark": "done = true"}, "NOT done"),
    "awkward": Case(
        """CREATE TABLE "it's ""a"" $1 %s;--" (
             "order" int GENERATED ALWAYS AS IDENTITY, "ключ ""%n"" $1" boolean, "a.b\\" xml,
             aggregate_type text, "sent?" timestamptz)""",
        """"it's ""a"" $1 %s;--" VALUES (DEFAULT, true, '<a/>', '{kind}')""", ("1", b"t", b"<a/>"),
        {"table": '''awkward."it's ""a"" $1 %s;--"''',
         "columns": {"id": "order", "sequence": "order", "aggregate_id": 'ключ "%n" $1',
                     "payload": "a.b\\", "published_at": "sent?"}}, '"sent?" IS NULL'),
}


def test_each_shape_is_relayed_by_a_role_with_the_least_rights(make_relay, database, kafka, source):
    kind, role = unique("Order"), unique("relay")
    topic = f"outbox.event.{kind}"
    kafka.create_topic(topic)

    def fill(text):
        return text.replace("{kind}", kind).replace("{topic}", topic)

    config = config_for(kafka.bootstrap)
    for name, case in CASES.items():
        database.sql(f"CREATE SCHEMA {name}; SET search_path = {name}; {fill(case.table)}")
        config["databases"].append({"name": name, "conninfo": database.conninfo(user=role), "source": source,
                                    "table": f"{name}.outbox", **json.loads(fill(json.dumps(case.settings)))})
    relay = make_relay(config).launch("--admin", "user=postgres")
    for name, case in CASES.items():
        database.sql(f"SET search_path = {name}; INSERT INTO {fill(case.insert)}")

    records = {each.header("source"): (each.header("id"), each.key, each.value)
               for each in kafka.read(topic, at_least=len(CASES))}
    assert records == {name: case.record for name, case in CASES.items()}
    for entry, case in zip(config["databases"], CASES.values()):
        wait_for(lambda: not database.sql(f"SELECT 1 FROM {entry['table']} WHERE {case.unsettled}"),
                 f"the row of {entry['name']} to be settled")
    relay.ctl("check")
    assert relay.log_lines("error|warning") == []


def test_text_arrives_as_utf8_from_any_server_encoding(make_database, make_relay, kafka, source):
    words = {"LATIN1": "Zoë", "EUC_JP": "注文", "KOI8R": "заказ", "SQL_ASCII": "Zoë ☕"}
    topic = unique("legacy")
    kafka.create_topic(topic)
    databases = {word: make_database(encoding=encoding) for encoding, word in words.items()}
    config = config_for(kafka.bootstrap)
    for word, database in databases.items():
        database.sql(f"""CREATE TABLE "{word}" (id serial, "{word}" text, payload json, headers json,
                                                state text DEFAULT '{word}')""")
        config["databases"].append(database_entry(
            database, source=source, table=f'"{word}"', columns={"aggregate_id": word},
            routes=[{"topic": topic}], pending=f"state = '{word}'", mark="state = 'sent'"))
    make_relay(config).launch()
    for word, database in databases.items():
        database.sql(f"""INSERT INTO "{word}" VALUES (1, '{word}', '"{word}"', '{{"{word}": "{word}"}}')""")
    assert {each.key.decode(): (json.loads(each.value), each.header(each.key.decode()))
            for each in kafka.read(topic, at_least=len(words))} == {word: (word, word) for word in databases}
    for word, database in databases.items():
        wait_for(lambda: database.value(f'SELECT state FROM "{word}"') == "sent", "the row to be marked")


REFUSALS = [
    # A change to a working table, its settings, what the message names, and a word of the fix.
    ("RENAME payload TO body", {}, '"payload"', "columns = { payload"),
    ('ADD "aggregateId" text', {}, '"aggregateId"', "columns = { aggregate_id"),
    ("DROP aggregate_type", {}, "aggregate_type", "routes"),
    ("ALTER published_at SET DEFAULT now()", {}, '"published_at"', "pending ="),
    ("ALTER published_at TYPE boolean USING NULL", {}, '"published_at" (boolean)', "pending ="),
    ("ALTER headers TYPE int USING NULL", {}, '"headers" (integer)', '"" for none'),
    ("ADD tenant_id int", {"routes": [{"key": "${tenantid}"}]}, '"tenantid"', "${tenant_id}"),
    ("ADD version int", {"columns": {"sequence": "version"}}, '"version"', "Remove sequence"),
    ('ADD "State" text', {"pending": "State = 'NEW'", "mark": "State = 'SENT'"}, '"state"', "double quotes"),
]


def test_what_cannot_work_is_refused_with_the_column_and_the_fix(make_relay, database, kafka, oracle):
    config = config_for(kafka.bootstrap, database)
    config["databases"] += [database_entry(database, name=f"t{number}", table=f"t{number}")
                            for number in range(len(REFUSALS))]
    relay = make_relay(config).init()
    for entry, (change, settings, _, _) in zip(config["databases"][1:], REFUSALS):
        database.sql(f"ALTER TABLE {entry['table']} {change}")
        entry.update(settings)
    relay.start()
    reports = json.loads(relay.ctl("check", "--json", status=1).stdout)["databases"][1:]
    for report, (_, _, column, fix) in zip(reports, REFUSALS, strict=True):
        [fault] = [each for each in report["findings"] if each["verdict"] == "fault"]
        assert column in fault["message"] and fix in fault["hint"], fault
        relay.wait_for_log(re.escape(fault["message"]))
        relay.wait_for_log(re.escape(fault["hint"]))
    oracle.write()
    oracle.check()


def test_names_and_values_stay_data(relay, database, kafka, oracle, source):
    hostile = "x'); DROP TABLE outbox; -- \"%n%s\\ \x1b]0;t\x07\x1b[2J\r\nFORGED \u202e\u009b{a=\"b\"} 1"
    database.sql("""CREATE TABLE outbox (id text, aggregate_type text, aggregate_id text, payload text,
                                         published_at timestamptz, "\x1b[2J\nFORGED" text)""")
    relay.database["routes"] = [{"headers": ["odd=${\x1b[2J\nFORGED}"]}]
    pages = Pages(relay)
    outputs = [relay.ctl("init").stdout]
    relay.start("-v")
    for kind in (oracle.aggregate_type, hostile):
        database.sql("INSERT INTO outbox VALUES (%s, %s, %s, %s, NULL, %s)",
                     [kind + hostile, kind, hostile, hostile, hostile])
    [record] = kafka.read(oracle.topic, at_least=1)
    assert (record.key.decode(), record.value.decode(), record.header("odd")) == (hostile,) * 3
    pages.wait_for("held_aggregates", 1)

    outputs += [pages.get("/metrics")[1], pages.get("/healthz")[1]]
    for command in (["held"], ["status"], ["check"], ["verify"]):
        done = relay.ctl(*command, status=None)
        outputs += [done.stdout, done.stderr]
    held = relay.report("held")["groups"][0]["events"][0]["event_id"]
    outputs += [relay.ctl("skip", held).stdout, relay.log, *relay.notifications]
    database.wait_until_settled()
    assert "DROP TABLE" in relay.log
    for output in outputs:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^FORGED", output, re.MULTILINE), output


def test_columns_and_partitions_come_and_go_under_load(relay, database, kafka, own, source):
    database.sql(shape("partitioned").replace("aggregate_id bigint", "aggregate_id text").replace(
        "DEFAULT now()", "DEFAULT '2026-01-01'"))
    oracle = own(Oracle(database, kafka, """
        INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
        SELECT aggregate_type, aggregate_id, 'E', payload FROM events"""))
    relay.launch()
    with oracle.writers():
        for change in ("ALTER TABLE outbox ADD tenant int DEFAULT 7, ADD note text",
                       "ALTER TABLE outbox RENAME tenant TO tenant_id",
                       'ALTER TABLE outbox RENAME published_at TO "publishedAt"',
                       "ALTER TABLE outbox DROP headers, DROP note",
                       """ALTER TABLE outbox ALTER created_at SET DEFAULT '2028-01-01';
                          DROP TABLE outbox_new; CREATE TABLE outbox_next PARTITION OF outbox DEFAULT"""):
            oracle.wait_for_flow()
            database.sql(change)
        oracle.wait_for_flow()
    oracle.check()
    wait_for(lambda: not database.sql('SELECT 1 FROM outbox WHERE "publishedAt" IS NULL'), "the marks")


def test_a_dropped_column_does_not_shift_the_roles_of_streamed_rows(relay, database, kafka, own):
    database.sql("""CREATE TABLE outbox (id serial, old text, aggregate_type text, aggregate_id text,
                                         body jsonb, published_at timestamptz, tenant int DEFAULT 7)""")
    oracle = own(Oracle(database, kafka, """INSERT INTO outbox (aggregate_type, aggregate_id, body)
                                            SELECT * FROM events"""))
    relay.database.update(source="wal", columns={"payload": "body"})
    relay.init()
    oracle.write(3)
    database.sql("""ALTER TABLE outbox DROP old, DROP tenant; ALTER TABLE outbox RENAME body TO payload;
                    ALTER TABLE outbox RENAME published_at TO processed_at""")
    relay.database["columns"] = None
    relay.start()
    oracle.check()


def test_a_dropped_column_is_not_taken_for_the_status_of_streamed_rows(relay, database, kafka, own):
    database.sql("""CREATE TABLE outbox (id serial, aggregate_type text, aggregate_id text, payload jsonb,
                                         published_at timestamptz)""")
    oracle = own(Oracle(database, kafka, """INSERT INTO outbox (aggregate_type, aggregate_id, payload)
                                            SELECT * FROM events"""))
    relay.database["source"] = "wal"
    relay.init()
    oracle.write(3)
    database.sql("ALTER TABLE outbox DROP published_at, ADD status text DEFAULT 'NEW'")
    relay.database.update(pending="status = 'NEW'", mark="status = 'SENT'")
    relay.launch("--existing=publish")
    oracle.check()


@pytest.mark.apache
def test_one_daemon_serves_a_hundred_tenants_and_a_busy_one_starves_none(make_relay, database, kafka):
    topic = unique("tenants")
    kafka.create_topic(topic)
    tenants = [f"tenant{number}" for number in range(100)]
    config = config_for(kafka.bootstrap)
    config["databases"] = [database_entry(database, name=name, table=f"{name}.outbox", after_publish="delete",
                                          poll_interval="500ms", routes=[{"topic": topic}])
                           for name in tenants]
    relay = make_relay(config).launch()

    def insert(tenant, count):
        return f"""INSERT INTO {tenant}.outbox (aggregate_type, aggregate_id, event_type, payload)
                   SELECT 'T', n % 50, 'E', '1' FROM generate_series(1, {count}) n;"""

    busy, *quiet = tenants
    with closing(database.connect()) as connection:
        def served():
            """Keeps the busy tenant's backlog from ever running out."""
            [(backlog, waiting)] = execute(connection, f"SELECT count(*), {quiet_rows} FROM {busy}.outbox")
            if backlog < 30000:
                execute(connection, insert(busy, 30000))
            return waiting == 0

        quiet_rows = " + ".join(f"(SELECT count(*) FROM {tenant}.outbox)" for tenant in quiet)
        execute(connection, insert(busy, 30000) + "".join(insert(tenant, 1) for tenant in quiet))
        wait_for(served, "the quiet tenants' events")
    relay.stop()
    sources = {record.header("source") for record in kafka.read(topic)}
    assert sources >= set(quiet)
