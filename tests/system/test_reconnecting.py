"""The daemon outlasts its servers, and says so once."""

import pytest

from rig.postgres import Database
from rig.wait import stays, wait_for

RECOVERY = r"notice:.*after \d+ s"


def test_servers_that_are_down_at_start_are_waited_for(relay, oracle, postgres_proxy, kafka_proxy, source):
    relay.init()
    oracle.write(5, each=3)
    postgres_proxy.refuse()
    kafka_proxy.refuse()
    relay.start()
    relay.wait_for_log("error:.*refused")
    postgres_proxy.restore()
    relay.wait_for_log(RECOVERY)
    kafka_proxy.restore()
    assert oracle.check().duplicates == 0


@pytest.mark.parametrize("server", ["postgres", "kafka"])
def test_a_lasting_fault_is_logged_once_and_so_is_its_end(relay, database, oracle, postgres_proxy,
                                                          kafka_proxy, server):
    proxy = {"postgres": postgres_proxy, "kafka": kafka_proxy.brokers[0]}[server]
    relay.launch()
    oracle.write(10)
    database.wait_until_settled()
    start, attempts, target = len(relay.log), proxy.accepted, proxy.target
    # Nothing listens there, so the proxy counts each attempt and hangs up.
    proxy.target = proxy.reserve_port()
    proxy.cut()
    oracle.write(10)
    relay.wait_for_log("error:", start)
    wait_for(lambda: proxy.accepted >= attempts + 4, "more attempts to connect")
    stays(lambda: proxy.accepted < attempts + 150, "the relay backs off", seconds=2)
    assert len(relay.log[start:].splitlines()) == 1

    proxy.target = target
    oracle.check()
    relay.wait_for_log(RECOVERY, start)
    assert len(relay.log_lines(RECOVERY, start)) == 1


def test_events_flow_on_after_cut_connections_and_a_crash_of_postgres(relay, postgres, database, oracle,
                                                                      kafka_proxy, source):
    relay.launch()
    with oracle.writers():
        oracle.wait_for_flow()
        kafka_proxy.cut()
        oracle.wait_for_flow()
        postgres.crash()
        postgres.start()
        oracle.wait_for_flow()
    database.wait_until_settled()
    oracle.check(timeout=0)


def test_a_half_open_connection_to_postgres_is_given_up(relay, oracle, postgres_proxy, source):
    relay.launch()
    oracle.write()
    oracle.check()
    postgres_proxy.blackhole()
    postgres_proxy.restore()
    oracle.write()
    oracle.check()
    assert relay.log_lines("error:")


def test_a_read_only_server_is_named_and_left_for_the_writable_one(relay, postgres, database, oracle,
                                                                   postgres_proxy):
    relay.init()
    oracle.write(5, each=2)
    with postgres.standby() as standby:
        assert Database(standby, database.name).pending() == 10
        postgres_proxy.target = standby.port
        relay.start()
        relay.wait_for_log("error:.*(read.only|standby|recovery)")
        postgres_proxy.target = postgres.port
        database.wait_until_settled()
    assert oracle.check().duplicates == 0


def test_a_long_statement_that_cannot_be_interrupted_gets_more_time(relay, database, oracle):
    relay.init()
    database.sql("""CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$
                    BEGIN
                        PERFORM pg_sleep(11);
                        RETURN NULL;
                    EXCEPTION WHEN query_canceled THEN
                        PERFORM pg_sleep(5);
                        RAISE;
                    END $$;
                    CREATE TRIGGER dawdle BEFORE UPDATE ON outbox EXECUTE FUNCTION dawdle()""")
    oracle.write()
    relay.start()
    database.wait_until_settled()
