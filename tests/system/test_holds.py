"""An event that Kafka does not take holds its own aggregate and no other, until the cause ends."""

import json

import pytest
from confluent_kafka import KafkaError

from rig.oracle import Oracle
from rig.relay import is_sanitized
from rig.wait import wait_for

HEALING_S = 75
# The length of an event's padding picks what is wrong with it.
FLAWED = """INSERT INTO outbox (aggregate_type, aggregate_id, event_type, headers, payload)
            SELECT aggregate_type, aggregate_id, 'Pad' || length(payload->>'pad'),
                   CASE length(payload->>'pad') WHEN 3 THEN '[1]'::jsonb END, payload FROM events"""


def held(database):
    return dict(database.sql("SELECT aggregate_id, cause FROM outboxd.holds"))


def wait_for_holds(database, expected):
    wait_for(lambda: held(database) == expected, lambda: f"the holds {expected}, not {held(database)}",
             HEALING_S)


@pytest.mark.mock
def test_each_kind_of_bad_event_is_named_and_holds_its_aggregate_across_a_takeover(relay, make_relay,
                                                                                   database, kafka, own,
                                                                                   source):
    oracle, missing, forbidden = (own(Oracle(database, kafka, FLAWED)) for _ in range(3))
    kafka.set_topic_error(missing.topic, KafkaError.UNKNOWN_TOPIC_OR_PART)
    kafka.set_topic_error(forbidden.topic, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    usual = "outbox.event.${aggregate_type}"
    relay.config["kafka"]["properties"] = ["message.max.bytes=20000"]
    relay.database["routes"] = [{"event_type": "Pad1", "topic": "${aggregate_id}"},
                                {"event_type": "Pad3", "topic": usual}, {"event_type": "*0", "topic": usual}]
    pads = {"invalid topic": 1, "no route": 2, "malformed": 3, "too large": 30_000}
    causes = [*pads, "missing topic", "forbidden topic"]
    relay.launch()
    oracle.write([*pads, "good"])
    for cause, pad in pads.items():
        oracle.write([cause], pad=pad)
    missing.write(["missing topic"])
    forbidden.write(["forbidden topic"])
    oracle.write([*pads, "good"])

    wait_for_holds(database, dict(zip(causes, causes)))
    for event, message, hint in database.sql("SELECT event_id, message, hint FROM outboxd.holds"):
        assert message in relay.wait_for_log(event) and hint and hint in relay.log
    heir = make_relay({**relay.config, "control_socket": str(relay.folder / "heir")}).start()
    relay.kill()
    oracle.write([*pads, "good"])
    wait_for(lambda: oracle.poll() and oracle.judge.highest("good") == 3, "the good aggregate's events")
    wait_for(lambda: database.pending() <= 3 * len(pads) + 2, "the published events to be settled")
    assert (oracle.verdict().lost, database.pending()) == (3 * len(pads), 3 * len(pads) + 2)
    assert held(database) == dict(zip(causes, causes))

    for each in (missing, forbidden):
        kafka.set_topic_error(each.topic, 0)
    [(malformed,)] = database.sql("UPDATE outbox SET headers = NULL WHERE headers IS NOT NULL RETURNING id")
    if source == "wal":
        heir.ctl("skip", malformed)
    heir.config["kafka"]["properties"] = heir.database["routes"] = None
    heir.ctl("reload")
    heir.ctl("retry")
    wait_for_holds(database, {})
    database.wait_until_settled()
    for each, skipped in ((oracle, source == "wal"), (missing, 0), (forbidden, 0)):
        verdict = each.verdict()
        assert (verdict.lost, verdict.out_of_order, verdict.invented) == (skipped, 0, 0)


@pytest.mark.apache
def test_the_brokers_refusals_heal_on_their_own_and_spare_the_rest_of_the_batch(relay, database, kafka, own,
                                                                                source):
    small = own(Oracle(database, kafka, partitions=1, config={"max.message.bytes": 4000}))
    missing = own(Oracle(database, kafka, create=False))
    compacted = own(Oracle(database, kafka, partitions=1, config={"cleanup.policy": "compact"}))
    relay.launch()
    with database.transaction() as connection:
        small.write(50, each=20, connection=connection)
        small.write(["a7"], pad=5000, connection=connection)
        small.write(50, each=20, connection=connection)
        compacted.write(50, connection=connection)
        usual, compacted.insert = compacted.insert, compacted.insert.replace("aggregate_id, 'C", "NULL, 'C")
        compacted.write(["keyless"], connection=connection)
        compacted.insert = usual
        compacted.write(50, connection=connection)
        missing.write(["a1"], each=3, connection=connection)
    wait_for_holds(database, {"a7": "too large", None: "rejected", "a1": "missing topic"})
    wait_for(lambda: database.pending() == 21 + 1 + 3, "all the others to be settled")

    kafka.alter_topic(small.topic, {"max.message.bytes": 10_000})
    kafka.alter_topic(compacted.topic, {"cleanup.policy": "delete"})
    kafka.create_topic(missing.topic)
    wait_for_holds(database, {})
    for oracle in (small, compacted, missing):
        oracle.check()


@pytest.mark.apache
def test_payloads_up_to_the_topics_limit_flow(relay, database, kafka, own, source):
    oracle = own(Oracle(database, kafka, config={"max.message.bytes": 12_000_000}))
    relay.launch()
    for pad in (1_100_000, 0, 11_990_000, 0):
        oracle.write(2, pad=pad)
    assert oracle.check().duplicates == 0
    assert not relay.log_lines("error:|warning:")


def test_a_huge_row_is_held_without_being_loaded(relay, database, oracle):
    relay.config["kafka"]["properties"] = ["message.max.bytes=1000000"]
    relay.launch()
    oracle.write(["huge"], pad=40_000_000)
    oracle.write(["huge", "other"])
    wait_for_holds(database, {"huge": "too large"})
    wait_for(lambda: database.pending() == 2, "the other aggregate's event")
    assert is_sanitized() or relay.rss_mb(peak=True) < 32


def test_a_small_row_that_the_server_cannot_print_holds_only_its_aggregate(relay, database, oracle):
    relay.init()
    oracle.write(["huge", "other"], each=3)
    huge = "aggregate_id = 'huge' AND payload->'n' = '2'"
    # Each of these is stored in a few bytes, and printed with all its digits: over a gigabyte in all.
    database.sql(f"""UPDATE outbox SET payload = payload || jsonb_build_object(
                         'numbers', array_fill(1e131071, ARRAY[8300])) WHERE {huge}""")
    relay.start()
    # A busy server needs a long time to find that out, and may be given up for silent meanwhile.
    relay.wait_for_log("shrink or delete its row", timeout=360)
    assert held(database) == {"huge": "too large"}
    oracle.write(["other"])
    wait_for(lambda: database.pending() == 2, "all but the held events to be settled")
    database.sql(f"UPDATE outbox SET payload = payload - 'numbers' WHERE {huge}")
    relay.ctl("retry")
    oracle.check()


def test_thousands_of_holds_stop_no_other_aggregate_and_end_in_order(relay, database, kafka, oracle, own,
                                                                     source):
    other = own(Oracle(database, kafka))
    relay.database["routes"] = [{"aggregate_type": other.aggregate_type, "topic": other.topic}]
    relay.launch()
    oracle.write(3000, each=4)
    with other.writers(), oracle.writers(aggregates=3000, pause=0.02):
        wait_for(lambda: len(held(database)) == 3000, "every aggregate to be held")
        other.wait_for_flow()
        [group] = json.loads(relay.ctl("--json", "held").stdout)["databases"][0]["groups"]
        assert group["cause"] == "no route" and len(relay.log.splitlines()) < 100
        relay.database["routes"] = None
        relay.ctl("reload")
        relay.ctl("retry")
        wait_for(lambda: not held(database), "the holds to end", HEALING_S)
    assert (oracle.check().duplicates, other.check().duplicates) == (0, 0)
