"""Memory is bounded in bytes, whatever the backlog and however long the relay runs."""

import pytest

from rig.oracle import Oracle
from rig.relay import is_sanitized
from rig.wait import stays, wait_for


@pytest.mark.mock
@pytest.mark.parametrize("events, size, limit_mb", [(80_000, 900, 32), (600, 300_000, 64)])
def test_a_backlog_is_not_loaded_while_kafka_is_down_or_afterwards(relay, database, kafka, oracle, source,
                                                                   events, size, limit_mb):
    if is_sanitized():
        pytest.skip("a sanitizer's own memory swamps the daemon's")
    relay.database["after_publish"] = "delete"
    kafka.stop()
    relay.launch()
    oracle.write(200, each=events // 200, pad=size)
    stays(lambda: relay.rss_mb(peak=True) <= limit_mb, f"at most {limit_mb} MB with Kafka down", seconds=2)
    assert database.pending() == events
    kafka.start()
    # The mock broker keeps too little of this for the oracle.
    database.wait_until_settled()
    assert relay.rss_mb(peak=True) <= limit_mb


@pytest.mark.mock
@pytest.mark.skipif(is_sanitized(), reason="a sanitizer's own memory swamps the daemon's")
def test_threads_that_come_and_go_leave_no_memory_behind(relay, database, oracle):
    relay.database["after_publish"] = "delete"
    relay.config["workers"] = 4
    relay.launch()
    for _ in range(10):
        oracle.write(10, pad=900_000)
        database.wait_until_settled()
        relay.ctl("reload")
    wait_for(lambda: relay.rss_mb() <= 24, lambda: f"at most 24 MB, not {relay.rss_mb():.0f}", 5)


@pytest.mark.mock
@pytest.mark.skipif(is_sanitized(), reason="a sanitizer's own memory swamps the daemon's")
def test_batches_leave_no_memory_behind(relay, database, kafka, own, source):
    def rss_mb_after(batches):
        for _ in range(batches):
            oracle.write(128, each=8)
            database.wait_until_settled()
        return relay.rss_mb()

    oracle = own(Oracle(database, kafka, partitions=128))
    relay.database["after_publish"] = "delete"
    relay.launch()
    limit_mb = rss_mb_after(15) + 1.2
    assert rss_mb_after(150) <= limit_mb
