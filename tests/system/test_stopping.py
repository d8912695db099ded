"""A clean stop is quick and repeats nothing. A crash loses nothing."""

import pytest

from rig.relay import preloading
from rig.wait import wait_for

STOP_S = 5


def test_sigterm_under_load_causes_no_duplicate(relay, oracle, kafka_proxy, source, after_publish):
    relay.init()
    # With slow confirmations, every stop finds events in flight.
    kafka_proxy.delay(0.02)
    oracle.write(50, each=100)
    with oracle.writers():
        for _ in range(4):
            arrived = oracle.poll()
            relay.start()
            oracle.wait_for_arrivals(arrived + 1)
            relay.stop(STOP_S)
            oracle.verdict()
    kafka_proxy.restore()
    relay.start()
    assert oracle.check().duplicates == 0


@pytest.mark.parametrize("frozen", ["postgres", "kafka"])
def test_sigterm_does_not_wait_for_a_frozen_server(relay, oracle, postgres_proxy, kafka_proxy, source,
                                                   frozen):
    proxy = {"postgres": postgres_proxy, "kafka": kafka_proxy}[frozen]
    relay.launch()
    with oracle.writers():
        oracle.wait_for_flow()
        proxy.freeze()
        committed = oracle.committed()
        wait_for(lambda: oracle.committed() > committed + 100, "events to pile up")
    relay.stop(STOP_S)
    proxy.cut()
    proxy.restore()
    relay.start()
    oracle.check()


@pytest.mark.parametrize("server", ["postgres", "kafka"])
def test_sigterm_does_not_wait_for_a_name_lookup(relay, database, tmp_path, server):
    relay.init()
    relay.env.update(preloading("stuck_lookup.c", tmp_path))
    if server == "postgres":
        relay.database["conninfo"] = database.conninfo(host="stuck.invalid")
    else:
        relay.config["kafka"]["brokers"] = "stuck.invalid:9092"
    relay.start(wait=False)
    relay.wait_for_log("the lookup is stuck")
    relay.stop(STOP_S)


def test_sigkill_under_load_loses_and_reorders_nothing(relay, database, oracle, kafka_proxy, source,
                                                       after_publish):
    relay.launch()
    with oracle.writers():
        for fault in (kafka_proxy.restore, kafka_proxy.freeze, kafka_proxy.withhold_replies):
            oracle.wait_for_flow()
            fault()
            committed = oracle.committed()
            wait_for(lambda: oracle.committed() > committed + 100, "more events")
            relay.kill()
            kafka_proxy.cut()
            kafka_proxy.restore()
            relay.start()
    database.wait_until_settled()
    oracle.check(timeout=0)
