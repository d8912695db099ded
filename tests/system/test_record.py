"""What a consumer finds in Kafka for a row."""

import json
import re

from rig.config import config_for
from rig.process import unique

INSERT = """INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, headers)
            VALUES (%s, %s, %s, %s, %s) RETURNING id::text"""


def java_murmur2(data):
    """As org.apache.kafka.common.utils.Utils.murmur2, unsigned."""
    def times_m(value):
        return value * 0x5BD1E995 & 0xFFFFFFFF

    whole = len(data) & ~3
    state = 0x9747B28C ^ len(data)
    for start in range(0, whole, 4):
        word = times_m(int.from_bytes(data[start:start + 4], "little"))
        state = times_m(state) ^ times_m(word ^ word >> 24)
    if data[whole:]:
        state = times_m(state ^ int.from_bytes(data[whole:], "little"))
    state = times_m(state ^ state >> 13)
    return state ^ state >> 15


def by_id(records):
    return {record.header("id"): record for record in records}


def test_a_row_becomes_a_key_a_value_and_headers(relay, database, kafka, oracle, source):
    relay.launch()
    kind = oracle.aggregate_type
    awkward = "Zoë's \"☕\" %s \\ ${id}"
    plain = database.value(INSERT, [kind, "42", "Placed", '{"b":1.50,   "a":"é"}', None])
    quoted = database.value(INSERT, [kind, awkward, awkward, json.dumps(awkward), None])
    keyless = database.value(INSERT, [kind, None, "Placed", "{}", None])
    tombstone = database.value(INSERT, [kind, "42", "Erased", None, None])
    extra = {"trace": "t-1", "id": "x", "source": "x", "event_type": "x", "aggregate_type": "x"}
    headed = database.value(INSERT, [kind, "", "Placed", "null", json.dumps(extra)])

    records = by_id(kafka.read(oracle.topic, at_least=5))
    assert {event: (record.key, record.value) for event, record in records.items()} == {
        plain: (b"42", '{"a": "é", "b": 1.50}'.encode()),
        quoted: (awkward.encode(), json.dumps(awkward, ensure_ascii=False).encode()),
        keyless: (None, b"{}"),
        tombstone: (b"42", None),
        headed: (b"", b"null"),
    }
    standard = [("source", database.name.encode()), ("event_type", b"Placed"),
                ("aggregate_type", kind.encode())]
    assert records[plain].headers == [("id", plain.encode()), *standard]
    assert records[headed].headers == [("id", headed.encode()), *standard, ("trace", b"t-1")]
    assert records[quoted].header("event_type") == awkward


def test_a_key_goes_to_the_partition_that_the_java_client_picks(relay, kafka, oracle, source):
    # From the Java client's own tests.
    assert [java_murmur2(key) for key in (b"21", b"foobar", b"abc")] == [
        -973932308 % 2**32, -790332482 % 2**32, 479470107]
    relay.launch()
    oracle.write([f"{'é' * (number % 5)}{number}" for number in range(60)])
    records = kafka.read(oracle.topic, at_least=60)
    assert [record.partition for record in records] == [
        (java_murmur2(record.key) & 0x7FFFFFFF) % 4 for record in records]


def test_the_first_matching_route_gives_topic_key_and_headers(relay, database, kafka, source):
    payments = unique("payments")
    rest = f"{database.name}.Order"
    kafka.create_topic(payments)
    kafka.create_topic(rest)
    relay.init()
    database.sql("ALTER TABLE outbox ADD tenant_id int DEFAULT 7")
    relay.database["routes"] = [
        {"aggregate_type": "Ord?r", "event_type": "Payment*", "topic": payments},
        {"topic": "${database}.${aggregate_type}", "key": "${tenant_id}/${aggregate_id}",
         "headers": ["tenant=${tenant_id}"]},
    ]
    relay.start()
    paid = database.value(INSERT, ["Order", "1", "PaymentTaken", "{}", None])
    placed = database.value(INSERT, ["Order", "1", "NoPayment", "{}", None])
    database.wait_until_settled()

    def summary(topic):
        return [(each.header("id"), each.key, each.header("tenant")) for each in kafka.read(topic)]

    assert summary(payments) == [(paid, b"1", None)]
    assert summary(rest) == [(placed, b"7/1", "7")]


def test_the_roles_settings_do_not_change_a_record(relay, postgres, database, kafka, oracle, source):
    database.sql(r"""
        CREATE TABLE outbox (
            id bigserial PRIMARY KEY, aggregate_type text, aggregate_id text DEFAULT 'é\',
            payload bytea DEFAULT '\x00ff5c27', published_at timestamptz,
            due timestamptz DEFAULT '2024-02-03 04:05:06+00', grace interval DEFAULT '1 day 2 hours',
            ratio float8 DEFAULT 0.1::float8 + 0.2, digest bytea DEFAULT '\x41ff');
        CREATE SCHEMA decoy;
        CREATE TABLE decoy.outbox (LIKE outbox);
        CREATE FUNCTION decoy.now() RETURNS timestamptz LANGUAGE sql RETURN NULL::timestamptz""")
    role = postgres.create_role("SUPERUSER")
    headers = [f"{name}=${{{name}}}" for name in ("due", "grace", "ratio", "digest")]
    relay.database.update(conninfo=database.conninfo(user=role), table="public.outbox",
                          routes=[{"topic": oracle.topic, "headers": headers}])
    relay.init()

    def publish_one():
        relay.start()
        database.sql("INSERT INTO outbox (aggregate_type) VALUES ('Order')")
        database.wait_until_settled()
        relay.stop()

    publish_one()
    for setting in ("client_encoding = LATIN1", "DateStyle = 'German, DMY'", "TimeZone = 'Asia/Kolkata'",
                    "IntervalStyle = iso_8601", "extra_float_digits = -5", "bytea_output = escape",
                    "search_path = decoy, pg_catalog", "standard_conforming_strings = off",
                    "default_transaction_isolation = serializable", "statement_timeout = 1"):
        database.sql(f"ALTER ROLE {role} SET {setting}")
    publish_one()

    before, after = kafka.read(oracle.topic)
    assert (before.key, before.value) == (after.key, after.value) == ("é\\".encode(), b"\x00\xff\\'")
    assert before.header("ratio") == "0.30000000000000004"
    assert dict(after.headers) == {**dict(before.headers), "id": b"2"}


def test_text_arrives_as_utf8_and_a_byte_without_that_form_holds_only_its_aggregate(
        make_database, make_relay, kafka, source):
    database = make_database(encoding="WIN1252")
    topic = unique("legacy")
    kafka.create_topic(topic)
    relay = make_relay(config_for(kafka.bootstrap, database, source=source, routes=[{"topic": topic}]))
    relay.launch()
    database.sql(r"""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES
                     ('Order', 'bad', 'Placed', to_jsonb(convert_from('\x81', 'WIN1252'))),
                     ('Order', 'bad', 'Paid', '{}'),
                     ('Order', 'Zoë', 'Placed', '"5 €"')""")
    relay.wait_for_log(database.value("SELECT id::text FROM outbox ORDER BY seq LIMIT 1"))
    assert [(record.key.decode(), record.value.decode()) for record in kafka.read(topic, at_least=1)] == [
        ("Zoë", '"5 €"')]
    assert database.sql("SELECT published_at FROM outbox WHERE aggregate_id = 'bad'") == [(None,), (None,)]


def test_a_cloudevent_follows_the_kafka_bindings_binary_mode(relay, database, kafka, oracle, source):
    relay.database.update(name="shop/é", routes=[{"format": "cloudevents", "headers": ["ce_tenant=acme"]}])
    relay.launch()
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    event = database.value(INSERT, [oracle.aggregate_type, "Zoë", "Placed", '{"total": 450}',
                                    json.dumps({"traceparent": trace, "ce_id": "forged"})])
    [record] = kafka.read(oracle.topic, at_least=1)
    attributes = {name[3:]: value.decode() for name, value in record.headers if name.startswith("ce_")}
    time = attributes.pop("time")
    assert attributes == {"specversion": "1.0", "id": event, "source": "/outboxd/shop%2F%C3%A9",
                          "type": "Placed", "subject": "Zoë", "tenant": "acme"}
    # RFC 3339.
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", time)
    assert database.value("SELECT created_at = %s FROM outbox", [time])
    assert (record.header("content-type"), record.header("traceparent")) == ("application/json", trace)
    assert (record.key.decode(), record.value) == ("Zoë", b'{"total": 450}')
    assert len(dict(record.headers)) == len(record.headers)
