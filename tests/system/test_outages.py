"""Flow resumes by itself after an outage, and an outage of one part stops no other."""

import pytest
from confluent_kafka import KafkaError

from rig.config import config_for
from rig.mock import MockKafka
from rig.oracle import Oracle
from rig.postgres import Database
from rig.process import HOST
from rig.wait import stays, wait_for


def holds(database):
    return database.value("SELECT count(*) FROM outboxd.holds")


def test_flow_follows_a_failover_to_the_next_host(relay, postgres, database, oracle, postgres_proxy, source):
    with postgres.standby() as standby:
        relay.database["conninfo"] = database.conninfo(
            host=f"{HOST},{HOST}", port=f"{postgres_proxy.port},{standby.port}",
            target_session_attrs="read-write")
        relay.launch()
        with oracle.writers():
            oracle.wait_for_flow()
            # The first host neither answers nor refuses from now on.
            postgres_proxy.blackhole()
            oracle.write(50)
        standby.catch_up(postgres)
        standby.promote()
        oracle.database = Database(standby, database.name)
        oracle.write(50)
        oracle.database.wait_until_settled()
        attempts = postgres_proxy.accepted
        relay.ctl("reload")
        oracle.write(50)
        oracle.check()
        assert postgres_proxy.accepted == attempts, "the vanished host is not waited for again"
        relay.stop()


def test_flow_resumes_after_a_restart_a_freeze_and_a_half_open_broker(relay, postgres, database, oracle,
                                                                      kafka_proxy, source):
    relay.launch()
    with oracle.writers(pause=0.05):
        oracle.wait_for_flow()
        postgres.stop()
        postgres.start()
        oracle.wait_for_flow()
        kafka_proxy.blackhole()
        kafka_proxy.restore()
        oracle.wait_for_flow()
        postgres.freeze()
        stays(lambda: relay.running, "the relay waits")
        postgres.thaw()
        oracle.wait_for_flow()
    database.wait_until_settled()
    oracle.check(timeout=0)


@pytest.mark.parametrize("trouble, source", [("no leader", "wal"), ("too few replicas", "poll")])
def test_an_unavailable_partition_delays_only_its_own_events(make_relay, database, own, source, trouble):
    kafka = own(MockKafka(brokers=2))
    oracle, other = own(Oracle(database, kafka, partitions=8)), own(Oracle(database, kafka, partitions=1))
    kafka.set_leader(other.topic, 0, 1)
    for partition in range(8):
        kafka.set_leader(oracle.topic, partition, 1)
    relay = make_relay(config_for(kafka.bootstrap, database, source=source))
    # More will wait than the relay keeps in memory, and the mock broker has room for that only compressed.
    relay.config["kafka"]["properties"] = ["compression.type=lz4"]
    relay.launch()
    oracle.write(100)
    stuck = [record.key.decode() for record in kafka.read(oracle.topic, 100) if record.partition == 0]
    database.wait_until_settled()

    kafka.push_replies(*[(KafkaError.NOT_ENOUGH_REPLICAS, 0)] * 5000, broker=2)
    kafka.set_leader(oracle.topic, 0, {"no leader": -1, "too few replicas": 2}[trouble])
    oracle.write(100, each=2)
    oracle.write(stuck[:1], each=4000, pad=10_000)
    oracle.write(100)
    other.write(100)
    other.check()
    wait_for(lambda: database.pending() == 4000 + 3 * len(stuck), "the other partitions' events")
    relay.wait_for_log(f'(error|warning):.*partition 0 of topic "{oracle.topic}"')

    kafka.set_leader(oracle.topic, 0, 1)
    database.wait_until_settled()
    wait_for(lambda: holds(database) == 0, "the holds to end")
    oracle.check(timeout=0)


@pytest.mark.mock
def test_a_topic_that_is_unknown_for_a_moment_holds_nothing(relay, database, kafka, oracle):
    relay.launch()
    with oracle.writers(pause=0.05):
        oracle.wait_for_flow()
        kafka.set_topic_error(oracle.topic, KafkaError.UNKNOWN_TOPIC_OR_PART)
        kafka.push_errors(*[KafkaError.UNKNOWN_TOPIC_OR_PART] * 8)
        stays(lambda: holds(database) == 0, "nothing is held", seconds=2.5)
        kafka.set_topic_error(oracle.topic, 0)
    oracle.check()
    assert not relay.log_lines("does not exist")


@pytest.mark.apache
def test_after_the_manuals_steps_for_adding_partitions_each_key_has_one_new_place(relay, database, kafka,
                                                                                  own):
    oracle = own(Oracle(database, kafka, partitions=2))
    relay.launch()
    with oracle.writers(aggregates=100):
        oracle.wait_for_flow()
        relay.ctl("pause")
        oracle.verdict()
        before = {(record.partition, record.offset) for record in kafka.read(oracle.topic)}
        kafka.add_partitions(oracle.topic, 5)
        relay.ctl("reload")
        relay.ctl("resume")
    oracle.write(100)
    database.wait_until_settled()
    assert oracle.check(timeout=0).duplicates == 0
    places = {(record.key, record.partition) for record in kafka.read(oracle.topic)
              if (record.partition, record.offset) not in before}
    assert (len(places), {partition for _, partition in places}) == (100, set(range(5)))


@pytest.mark.mock
@pytest.mark.parametrize("slow", ["every request", "confirmations"])
def test_a_broker_that_takes_longer_than_a_silent_one_is_given_still_gets_the_events(relay, database, kafka,
                                                                                     kafka_proxy, own, slow):
    oracle = own(Oracle(database, kafka, partitions=1))
    relay.config["workers"] = 1
    relay.init()
    oracle.write(5, each=4)
    if slow == "every request":
        kafka_proxy.delay(5)
    else:
        kafka.push_replies(*[(0, 5000)] * 500)
    relay.start()
    wait_for(lambda: database.pending() == 0, "the events to be settled", timeout=180)
    oracle.check(timeout=0)
