"""outboxctl replay."""

import json
import os
import pty
import signal
from collections import Counter, defaultdict

import pytest

from rig.config import config_for
from rig.pgbouncer import PgBouncer
from rig.process import unique
from rig.wait import wait_for

PUBLISHED = """INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload, published_at)
               SELECT %s, left(name, 1), 'E', to_jsonb(name), now() - %s::interval FROM unnest(%s) name"""


@pytest.fixture
def topic(relay, kafka):
    name = unique("events")
    kafka.create_topic(name)
    relay.database["routes"] = [{"aggregate_type": "?", "topic": name}]
    return name


@pytest.fixture
def news(kafka, topic, own):
    """news() gives what has arrived since the last call, as "a1 a2 b1": each key's in order."""
    reader = kafka.reader(topic)
    yield lambda: " ".join(json.loads(record.value)
                           for record in sorted(reader.drain(), key=lambda record: record.key))
    reader.close()


def ask(relay, own, *arguments):
    """Starts a replay on a terminal, and returns it with its keyboard once it has shown the count."""
    keyboard, terminal = pty.openpty()
    with open(terminal) as stdin:
        child = relay.spawn_ctl("replay", *arguments, stdin=stdin)
    assert "to publish" in child.stdout.readline()
    return child, own(os.fdopen(keyboard, "wb", buffering=0))


def test_replay_carries_each_chosen_aggregate_through_its_newest_published_event(relay, database, news, own):
    def replay(*arguments):
        done = relay.ctl("--json", "replay", *arguments)
        report, arrived = json.loads(done.stdout)["databases"][0], news()
        assert done.stderr == ""
        assert report["published"] == report["events"] == len(arrived.split())
        return arrived

    relay.init()
    database.sql(PUBLISHED, ["T", "3 hours", ["a1", "b1", "c1"]])
    database.sql(PUBLISHED, ["T", "2 hours", ["a2", "'1"]])
    database.sql(PUBLISHED, ["U", "1 minute", ["c7"]])
    database.sql(PUBLISHED, ["T", "1 minute", ["a3", "b2"]])
    database.sql(PUBLISHED, ["T", None, ["a4"]])
    ids = dict(database.sql("SELECT payload, id::text FROM outbox"))
    before = database.sql("SELECT xmin::text, * FROM outbox")

    counts = relay.report("replay", "--since=150m", "--until=1h", "--dry-run")
    assert [counts[key] for key in ("events", "chosen", "aggregates", "published")] == [3, 2, 2, 0]
    child, keyboard = ask(relay, own, "--all")
    keyboard.write(b"\n")
    assert child.wait() == 1
    assert "has the id" in relay.ctl("replay", "--id", ids["a1"], "--id", ids["a4"], status=1).stderr
    assert "needs --since" in relay.ctl("replay", status=64).stderr
    assert news() == ""

    assert replay("--since=150m", "--until=1h") == "'1 a2 a3"
    assert replay("--id", ids["b1"], "--id", ids["a3"]) == "a3 b1 b2"
    assert replay("--aggregate-type=T", "--aggregate-id=c", "--aggregate-id='") == "'1 c1"
    assert replay("--aggregate-id=nobody") == ""
    assert database.sql("SELECT xmin::text, * FROM outbox") == before

    database.sql(PUBLISHED, ["Unrouted", "0", ["z1"]])
    assert "no route matches" in relay.ctl("replay", "--all", status=1).stderr
    assert news() == ""


def test_events_that_the_relay_publishes_meanwhile_are_not_buried(relay, database, kafka, topic, news, own):
    """The test plays the relay: a2 and b2 reach Kafka before the replay does, and b2 is marked late."""
    relay.init()
    database.sql("""INSERT INTO outboxd.instances
                      (table_id, id, host, pid, version, source, state, expires_at)
                    VALUES (1, 'i', 'far', 7, '1', 'poll', 'relaying', 'infinity')""")
    database.sql(PUBLISHED, ["T", "0", ["a1", "b1", "c1"]])
    child, keyboard = ask(relay, own, "--all")
    database.sql(PUBLISHED, ["T", "0", ["a2", "d1"]])
    database.sql(PUBLISHED, ["T", None, ["b2"]])
    keyboard.write(b"y\n")
    kafka.read(topic, at_least=4)
    assert news() == "a1 a2 b1 c1"
    database.sql("UPDATE outbox SET published_at = now() WHERE published_at IS NULL")
    assert child.wait() == 0
    assert news() == "b2"


@pytest.mark.mock
def test_an_interrupted_replay_leaves_no_aggregate_halfway(relay, database, kafka, topic):
    relay.init()
    database.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, published_at)
                    SELECT 'T', n % 1000, 'E', now() FROM generate_series(1, 50000) n""")
    reader = kafka.reader(topic)
    for partition in (1, 2, 3):
        kafka.set_leader(topic, partition, -1)
    child = relay.spawn_ctl("replay", "--all")
    wait_for(reader.poll, "the first events")
    reader.close()
    child.send_signal(signal.SIGTERM)  # A script's background job inherits an ignored SIGINT.
    for partition in (1, 2, 3):
        kafka.set_leader(topic, partition, 1)
    assert child.wait() == 1
    counts = Counter(record.key for record in kafka.read(topic))
    assert set(counts.values()) == {50} and len(counts) < 1000


@pytest.mark.apache
def test_a_refused_event_stops_only_its_aggregate(relay, database, kafka, topic, news):
    relay.init()
    kafka.alter_topic(topic, {"max.message.bytes": 2000})
    database.sql(PUBLISHED, ["T", "0", ["a1", "a" * 3000, "a3", "b1", "b2"]])
    failure = relay.ctl("replay", "--all", status=1).stderr
    assert "too large for topic" in failure and "run the same replay again" in failure
    assert news() == "a1 b1 b2"


def test_replayed_records_are_the_relays_and_skipped_events_follow_on_request(relay, database, kafka, topic,
                                                                              source):
    def contents():
        found = defaultdict(list)
        for record in kafka.read(topic):
            found[record.header("id")].append(record[:4])
        return found

    database.sql("""CREATE TABLE outbox (
        id serial, aggregate_type text, aggregate_id char(3), type text, payload bytea, headers json,
        urgent boolean DEFAULT true, created_at timestamptz DEFAULT now(), published_at timestamptz)""")
    route = {"topic": topic, "format": "cloudevents", "headers": ["urgent=${urgent}"]}
    relay.database["routes"] = [{**route, "event_type": "E"}]
    relay.launch()
    database.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, type, payload, headers)
                    VALUES ('T', 'é', 'E', '\\x00ff', '{"a": 1}'), ('T', 'é', 'Unrouted', '', NULL),
                           ('T', 'é', 'E', NULL, NULL), ('T', 'b', 'E', '', NULL)""")
    wait_for(lambda: database.sql("SELECT 1 FROM outboxd.holds"), "the hold")
    relay.ctl("skip", "2")
    database.wait_until_settled()
    relayed = contents()
    assert sorted(relayed) == ["1", "3", "4"]
    assert relay.report("verify")["events"] == 3
    relay.ctl("replay", "--since=1h")
    assert contents() == {id: 2 * copies for id, copies in relayed.items()}

    relay.database["routes"] = [route]
    assert relay.report("replay", "--skipped")["published"] == 2
    assert [record.header("id") for record in kafka.read(topic) if record.key != b"b  "][-2:] == ["2", "3"]
    assert relay.report("replay", "--skipped")["events"] == 0
    assert relay.report("replay", "--id=1", "--dry-run")["events"] == 3

    relay.database["retention"] = "1h"
    database.sql("DELETE FROM outbox; UPDATE outboxd.skipped SET skipped_at = now() - interval '2h'")
    assert relay.report("replay", "--all")["events"] == 0
    assert "will be the last word" in relay.ctl("replay", "--id=2", "--dry-run").stderr


@pytest.mark.parametrize("kind, settling", [("poll", "mark"), ("wal", "mark"), ("wal", "keep")])
def test_beside_busy_writers_nothing_seems_lost_and_the_newest_events_end_up_last(relay, oracle, kafka, kind,
                                                                                  settling):
    relay.database.update(source=kind, after_publish=settling)
    relay.launch()
    with oracle.writers(aggregates=5):
        oracle.wait_for_flow()
        assert relay.report("verify")["events"] > 0
        assert relay.report("replay", "--since=1h")["published"] > 0
    assert oracle.check().duplicates > 0
    numbers = defaultdict(list)
    for record in kafka.read(oracle.topic):
        numbers[record.key].append(json.loads(record.value)["n"])
    assert all(each[-1] == max(each) for each in numbers.values())
    assert relay.report("verify")["duplicated"]["count"] > 0


def test_under_keep_a_table_with_neither_order_nor_times_is_served_as_far_as_it_allows(
        make_relay, make_database, kafka):
    database = make_database(encoding="LATIN1")
    database.sql("CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, payload text)")
    topic = unique("events")
    kafka.create_topic(topic)
    relay = make_relay(config_for(kafka.bootstrap, database, source="wal", after_publish="keep",
                                  routes=[{"topic": topic}])).init()
    database.sql("INSERT INTO outbox SELECT 'é' || n, 'T', 'ü', n FROM generate_series(1, 3) n")
    database.sql("""INSERT INTO outboxd.queue (table_id, aggregate, event_id, column_names, column_values,
                                               committed_at)
                    VALUES (1, 0, 'é3', '{id}', ARRAY[convert_to('é3', 'LATIN1')], now())""")
    assert "does not tell when" in relay.ctl("replay", "--since=1h", status=1).stderr
    verdict = relay.report("verify", status=1)
    assert verdict["missing"]["count"] == 2 and "may only be pending" in verdict["notes"][0]
    assert "may not be their order" in relay.ctl("replay", "--id=é1").stderr
    assert [(record.key.decode(), record.header("id")) for record in kafka.read(topic)] == [("ü", "é1"),
                                                                                            ("ü", "é2")]
    assert relay.report("verify")["events"] == 2

    message = {"id": "m1", "aggregatetype": "T", "aggregateid": "m", "type": "E", "payload": "hello"}
    database.sql("""INSERT INTO outboxd.skipped (table_id, aggregate, event_id, message, reason)
                    VALUES (1, 7, 'm1', %s::text::bytea, '')""", [json.dumps(message)])
    assert "will be the last word" in relay.ctl("replay", "--id=m1").stderr
    assert b"hello" in [record.value for record in kafka.read(topic)]


def test_both_commands_serve_a_partitioned_table_through_a_pooler_with_the_least_rights(relay, database, news,
                                                                                        own):
    database.sql("""
        CREATE TABLE outbox (id bigserial, aggregate_type text, aggregate_id text, payload jsonb, status text,
                             "timestamp" timestamp DEFAULT now()) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF outbox FOR VALUES WITH (MODULUS 2, REMAINDER 1)""")
    role = database.server.create_role()
    relay.database.update(pending="status = 'NEW'", mark="status = 'SENT'",
                          conninfo=database.conninfo(user=role))
    relay.init("--admin", database.conninfo())
    database.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, payload, status)
                    SELECT 'T', 'a', to_jsonb('a' || n), CASE n WHEN 3 THEN 'FAILED' ELSE 'SENT' END
                    FROM generate_series(1, 6) n""")
    pooler = own(PgBouncer(database.server, [role]))
    relay.database["conninfo"] = database.conninfo(user=role, port=pooler.port)
    relay.ctl("replay", "--since=1h")
    assert news() == "a1 a2 a4 a5 a6"
    assert relay.report("verify")["events"] == 5
