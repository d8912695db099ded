"""The ways in which librdkafka's answers mislead."""

import pytest
from confluent_kafka import KafkaError

from rig.mock import MockKafka
from rig.oracle import Oracle
from rig.wait import wait_for

# Keys of a topic with two partitions.
ONE_PARTITION = "abceijklmpwxyzABCFIJ"
OTHER_PARTITION = "d"


@pytest.mark.parametrize("aggregates, each", [(20, 1), (1, 20), (10, 5)])
def test_a_failed_first_batch_is_not_lost_or_passed_when_the_second_lands(relay, database, kafka, kafka_proxy,
                                                                          own, aggregates, each):
    """A broker takes any first sequence number from a producer that it does not know. Given the chance,
    the second batch lands, and librdkafka then reports the first as delivered too."""
    oracle = own(Oracle(database, kafka, partitions=2))
    relay.config["workers"] = 1
    relay.config["kafka"]["properties"] = ["batch.size=500"]  # room for one event
    relay.launch()
    # Events that have had to wait for their topic go one at a time anyway, so make it known first.
    oracle.write([OTHER_PARTITION])
    database.wait_until_settled()
    connections = kafka_proxy.accepted
    kafka_proxy.delay(0.2)
    if isinstance(kafka, MockKafka):
        kafka.push_errors(KafkaError.NOT_ENOUGH_REPLICAS)
    else:
        kafka_proxy.brokers[0].misdirect(oracle.topic)
    oracle.write(ONE_PARTITION[:aggregates], each)
    database.wait_until_settled()
    oracle.check(timeout=0)
    assert all((record.partition == 0) == (record.key.decode() in ONE_PARTITION)
               for record in kafka.read(oracle.topic))
    assert aggregates == 1 or kafka_proxy.accepted > connections, "the producer that failed is replaced"


@pytest.mark.mock
def test_events_flow_on_after_errors_that_are_fatal_to_a_producer(relay, database, kafka, oracle):
    relay.config["workers"] = 1
    relay.launch()
    for error in ("OUT_OF_ORDER_SEQUENCE_NUMBER", "UNKNOWN_PRODUCER_ID", "INVALID_PRODUCER_EPOCH",
                  "CLUSTER_AUTHORIZATION_FAILED", "UNKNOWN"):
        kafka.push_errors(getattr(KafkaError, error))
        oracle.write(20)
        database.wait_until_settled()
        oracle.check(timeout=0)


@pytest.mark.parametrize("refuser", ["client", pytest.param("broker", marks=pytest.mark.apache)])
def test_a_refused_event_stays_pending_is_named_and_is_not_overtaken(relay, database, kafka, own, source,
                                                                     after_publish, refuser):
    relay.config["kafka"]["properties"] = ["compression.type=none"]
    if refuser == "client":
        relay.config["kafka"]["properties"].append("message.max.bytes=20000")
    topic_config = {"max.message.bytes": 20000} if refuser == "broker" else None
    oracle = own(Oracle(database, kafka, config=topic_config))
    relay.launch()
    with database.transaction() as connection:
        oracle.write(["bad", "good"], each=2, connection=connection)
        oracle.write(["bad"], pad=30000, connection=connection)
        oracle.write(["bad", "good"], each=2, connection=connection)
    event = database.value("SELECT id::text FROM outbox WHERE length(payload->>'pad') > 0")

    line = relay.wait_for_log(event)
    assert oracle.topic in line
    assert "xxxxxxxx" not in relay.log
    relay.kill()
    relay.start()
    oracle.write(["bad", "good"])
    wait_for(lambda: oracle.poll() and oracle.judge.highest("good") == 5, "the other aggregate's events")
    oracle.stays_at(7)
    wait_for(lambda: database.pending() <= 4, "the published events to be settled")
    assert database.sql("""SELECT aggregate_id, payload->'n' FROM outbox WHERE published_at IS NULL
                           ORDER BY seq""") == [("bad", n) for n in (3, 4, 5, 6)]
