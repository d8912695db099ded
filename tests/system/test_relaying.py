"""The main job: committed events arrive once and in order, and only then are settled."""

from rig.config import config_for
from rig.oracle import Oracle
from rig.proxy import Proxy
from rig.wait import stays, wait_for


def test_concurrent_writers_events_arrive_once_and_in_order(relay, database, oracle, source, after_publish):
    relay.launch()
    with oracle.writers(threads=6):
        oracle.wait_for_arrivals(2000)
    database.wait_until_settled()
    verdict = oracle.check()
    assert verdict.duplicates == 0
    rows = database.value("SELECT count(*) FROM outbox")
    assert rows == {"mark": verdict.committed, "delete": 0}[after_publish]
    assert not relay.log_lines("error:|warning:")


def test_a_backlog_with_a_hot_aggregate_drains_in_order(relay, database, oracle, source):
    relay.config["workers"] = 3
    relay.init()
    oracle.write(["hot"], each=5000)
    oracle.write(500, each=10)
    oracle.write(["hot"], each=10, rollback=True)
    relay.start()
    database.wait_until_settled()
    assert oracle.check().duplicates == 0


def test_an_event_is_settled_only_after_kafka_has_confirmed_it(relay, database, oracle, kafka_proxy, source,
                                                               after_publish):
    relay.launch()
    oracle.write()
    database.wait_until_settled()
    kafka_proxy.withhold_replies()
    oracle.write()
    oracle.wait_for_arrivals(2)
    stays(lambda: database.pending() == 1, "the unconfirmed event is pending")
    kafka_proxy.restore()
    database.wait_until_settled()
    assert oracle.check().duplicates == 0


def test_the_application_does_not_feel_a_relay_that_waits_for_kafka(relay, database, oracle, kafka_proxy,
                                                                    source):
    relay.launch()
    oracle.write()
    database.wait_until_settled()
    kafka_proxy.withhold_replies()
    oracle.write(10, each=3)
    oracle.wait_for_arrivals(2)
    # These need the table, or its rows, to themselves.
    database.sql("SET lock_timeout = '10s'; SELECT FROM outbox FOR UPDATE; LOCK TABLE outbox")
    open_transactions = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                           AND backend_type = 'client backend' AND xact_start < now() - interval '1.5 s'"""
    stays(lambda: database.value(open_transactions) == 0, "no transaction stays open", seconds=2)
    assert database.value("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'outbox'::regclass") == 0
    kafka_proxy.restore()
    oracle.check()


def test_each_database_flows_by_its_own_settings_and_despite_the_others(make_database, make_relay, postgres,
                                                                        kafka, own, source):
    shop, crm = make_database(), make_database()
    orders, contacts = own(Oracle(shop, kafka)), own(Oracle(crm, kafka))
    proxy = own(Proxy(postgres.port))
    relay = make_relay(config_for(kafka.bootstrap, shop, crm, source=source))
    relay.database.update(conninfo=shop.conninfo(port=proxy.port), after_publish="delete")
    relay.launch()
    with orders.writers(threads=2), contacts.writers(threads=2):
        orders.wait_for_flow()
        proxy.freeze()
        for _ in range(3):
            contacts.wait_for_flow()
        proxy.restore()
    for oracle, database in ((orders, shop), (contacts, crm)):
        oracle.check()
        assert {record.header("source") for record in kafka.read(oracle.topic)} == {database.name}
    wait_for(lambda: shop.value("SELECT count(*) FROM outbox") == 0, "the rows to be deleted")
    crm.wait_until_settled()
    assert crm.value("SELECT count(*) FROM outbox") == contacts.committed()


def test_the_daemon_asks_for_init_and_waits_for_it(relay, database, oracle, source):
    relay.start()
    relay.wait_for_log("outboxctl.* init")
    assert database.sql("SELECT to_regclass('outbox'), to_regnamespace('outboxd')") == [(None, None)]
    relay.init()
    oracle.write(3)
    oracle.check()
