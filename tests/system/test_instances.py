"""Instances with one config share a table, and take over from each other."""

import pytest

from rig.config import config_for
from rig.pgbouncer import PgBouncer
from rig.postgres import execute
from rig.proxy import Proxy
from rig.relay import preloading
from rig.scrape import Pages
from rig.wait import wait_for

SHARES = """SELECT count(*) FROM outboxd.leases JOIN outboxd.instances ON instance = id
            WHERE expires_at > now() GROUP BY id"""


@pytest.fixture(params=["direct", "pgbouncer"])
def conninfo(request, postgres, database, own):
    if request.param == "direct":
        return database.conninfo()
    return database.conninfo(port=own(PgBouncer(postgres, settings={"default_pool_size": 2})).port)


def wait_for_fair_shares(database, instances):
    def are_fair():
        shares = [share for share, in database.sql(SHARES)]
        return len(shares) == instances and sum(shares) == 64 and max(shares) - min(shares) <= 2

    wait_for(are_fair, lambda: f"{instances} fair shares, not {database.sql(SHARES)}")


def test_instances_share_the_work_as_they_come_and_go_whatever_their_clocks(make_relay, database, kafka,
                                                                            oracle, conninfo, tmp_path):
    skewed = preloading("skewed_clock.c", tmp_path)
    # Kafka refuses a record from more than an hour ahead.
    relays = [make_relay(config_for(kafka.bootstrap, database, conninfo=conninfo),
                         {**skewed, "SKEW_S": str(skew_s)}) for skew_s in (0, 1800, -86400)]
    pages = [Pages(relay) for relay in relays]
    relays[0].init()
    with oracle.writers(aggregates=200):
        for count, relay in enumerate(relays, 1):
            relay.start()
            wait_for_fair_shares(database, count)
        for page in pages:
            before = page.value("published_events_total")
            wait_for(lambda: page.value("published_events_total") > before, "each instance to publish")
        for count, relay in ((2, relays[0]), (1, relays[1])):
            relay.stop()
            assert database.value("SELECT count(*) FROM outboxd.instances") == count
            wait_for_fair_shares(database, count)
        oracle.wait_for_flow()
    assert oracle.check().duplicates == 0
    assert not [line for relay in relays for line in relay.log_lines("error:|warning:")]


def test_one_instance_takes_over_from_a_frozen_a_killed_and_a_cut_off_one(relay, make_relay, postgres,
                                                                          database, kafka, kafka_proxy,
                                                                          oracle, own, source):
    link = own(Proxy(postgres.port))
    killed, cut_off, survivor = (make_relay(config_for(kafka.bootstrap, database, source=source))
                                 for _ in range(3))
    cut_off.database["conninfo"] = database.conninfo(port=link.port)
    relay.launch()
    with oracle.writers(aggregates=200, pause=0.05):
        oracle.wait_for_flow()
        for other in (killed, cut_off, survivor):
            other.start()
        if source == "poll":
            wait_for_fair_shares(database, 4)
        # What it has sent reaches the broker only after the survivor has gone on from there.
        kafka_proxy.freeze()
        oracle.write(200)
        wait_for(lambda: database.pending() > 20, "events to be in flight")
        relay.freeze()
        killed.kill()
        link.blackhole()
        oracle.write([f"late{n}" for n in range(200)])
        wait_for(lambda: oracle.poll() and all(oracle.judge.highest(f"late{n}") for n in range(200)),
                 "the survivor to take every shard")
        kafka_proxy.restore()
        relay.thaw()
        link.restore()
        if source == "poll":
            wait_for_fair_shares(database, 3)
        oracle.wait_for_flow()
    database.wait_until_settled()
    oracle.check(timeout=0)


def test_a_lone_instance_does_not_wait_for_its_own_leases_after_a_crash(relay, database, oracle, conninfo):
    relay.database["conninfo"] = conninfo
    relay.launch()
    oracle.write(200)
    database.wait_until_settled()
    relay.kill()
    database.sql("UPDATE outboxd.instances SET expires_at = now() + '1h'")
    oracle.write(200)
    relay.start()
    assert oracle.check().duplicates == 0


def test_a_dead_instances_row_that_is_locked_does_not_stop_its_heir(relay, database, oracle):
    relay.launch()
    wait_for_fair_shares(database, 1)
    relay.kill()
    with database.transaction() as locker:
        execute(locker, "SELECT FROM outboxd.instances FOR UPDATE")
        relay.start()
        oracle.write(200)
        oracle.check()
        execute(locker, "LOCK outboxd.instances")
        relay.wait_for_log("error:.*outboxd.instances.*lock")
    oracle.write(200)
    oracle.check()
