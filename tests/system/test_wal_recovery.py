"""Where the stream meets the table: older rows, a lost slot, a failover, and a change of source."""

import pytest

from rig.config import config_for
from rig.oracle import INSERT, Oracle
from rig.postgres import Postgres, execute
from rig.slots import (drop_slot, invalidate_slot, slot_value, slots, wait_until_confirmed,
                       wait_until_streaming)
from rig.wait import stays, wait_for


@pytest.fixture(autouse=True)
def source():
    return "wal"


def test_pending_rows_go_first_even_after_an_interrupted_catch_up(relay, database, oracle, kafka_proxy,
                                                                  after_publish):
    relay.database["source"] = "poll"
    relay.init()
    oracle.write(20, each=300)
    relay.database["source"] = "wal"
    with oracle.writers(pause=0.02):
        relay.init()
        kafka_proxy.delay(0.05)
        relay.start()
        oracle.wait_for_arrivals(1)
        relay.kill()
        kafka_proxy.restore()
        relay.start()
        oracle.wait_for_flow()
    oracle.check()
    database.wait_until_settled()


def test_a_row_that_both_the_table_and_the_stream_give_is_published_once(relay, database, oracle):
    relay.init()
    database.sql("UPDATE outboxd.tables SET polled = true")
    with database.transaction() as slow:
        oracle.write(["slow"], connection=slow)
        oracle.write(["quick"])
        relay.start()
        oracle.wait_for_arrivals(1)
        relay.stop()
    relay.start()
    wait_until_confirmed(database)
    assert oracle.check().duplicates == 0


def test_a_lost_slot_loses_nothing_where_the_table_can_tell(relay, database, oracle):
    relay.launch()
    publication = database.value("SELECT pubname FROM pg_publication")
    with oracle.writers(pause=0.02):
        oracle.wait_for_flow()
        with database.transaction() as blocker:
            pid = execute(blocker, "SELECT pg_backend_pid(), pg_current_xact_id()")[0][0]
            drop_slot(database)
            relay.wait_for_log(f"waits for the open transaction of process {pid}")
        oracle.wait_for_flow()

        relay.kill()
        invalidate_slot(database)
        relay.start()
        oracle.wait_for_flow()

        database.sql(f"ALTER PUBLICATION {publication} DROP TABLE outbox")
        oracle.write(20)
        database.sql(f"ALTER PUBLICATION {publication} ADD TABLE outbox")
        oracle.wait_for_flow()
    oracle.check()
    database.wait_until_settled()


def test_a_row_that_the_server_cannot_stream_is_named_and_a_new_slot_gets_past_it(relay, database, oracle):
    relay.launch()
    database.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                    VALUES ('Order', 'huge', 'Placed', to_jsonb(array_fill(1e131071, ARRAY[8300])))""")
    oracle.write(3)
    # A busy server needs a long time to print that much.
    relay.wait_for_log("more than 1 GB", timeout=360)
    relay.stop()
    drop_slot(database)
    relay.start().wait_for_log("aggregate huge is held", timeout=360)
    oracle.check()


@pytest.mark.parametrize("settings, insert", [
    ({"after_publish": "keep"}, INSERT),
    ({"message_prefix": "outboxd"}, INSERT),
    ({}, f"{INSERT}; DELETE FROM outbox"),
], ids=["keep", "messages", "deleted"])
def test_a_lost_slot_stops_the_flow_until_reset_where_it_cannot(relay, database, oracle, settings, insert):
    relay.database.update(settings)
    relay.launch()
    oracle.insert = insert
    oracle.write()
    wait_until_confirmed(database)
    drop_slot(database)
    relay.wait_for_log("slot reset")
    wait_for(lambda: "slot reset" in relay.ctl("status", status=None).stdout, "status to say so")
    assert slots(database) == []

    relay.database.update(source="poll", after_publish="mark")
    relay.ctl("init", status=1)
    relay.database.update(source="wal", **settings)
    relay.ctl("slot", "reset")
    oracle.write(3)
    assert oracle.check().duplicates == 0


def test_sources_switch_under_load_and_an_idle_slot_replays_nothing(relay, database, oracle, after_publish):
    relay.database["source"] = "poll"
    relay.launch()
    with oracle.writers(pause=0.02):
        for relay.database["source"] in ("wal", "poll", "wal", "poll"):
            oracle.wait_for_flow()
            relay.init().ctl("reload")
        oracle.wait_for_flow()
        relay.wait_for_log("slot drop")
        relay.ctl("slot", "drop")
        oracle.wait_for_flow()
    database.wait_until_settled()
    assert oracle.check().duplicates == 0 and slots(database) == []


def test_leaving_keep_publishes_the_table_if_told_to(relay, database, oracle):
    relay.database["source"] = "poll"
    relay.init()
    oracle.write(3)
    relay.database.update(source="wal", after_publish="keep")
    relay.launch("--existing=skip")
    wait_until_streaming(database)
    relay.database["after_publish"] = "mark"
    relay.init("--existing=publish").ctl("reload")
    oracle.write(3)
    database.wait_until_settled()
    oracle.check()


def test_the_daemon_creates_the_slot_of_a_script_but_not_one_that_was_dropped(relay, database, oracle):
    database.sql(relay.ctl("init", "--print").stdout)
    oracle.write(3)
    relay.start()
    oracle.check()
    relay.ctl("slot", "drop")
    relay.wait_for_log("outboxctl.* init")
    stays(lambda: slots(database) == [], "the slot stays dropped", seconds=0.5)


@pytest.mark.parametrize("follows", [False, True], ids=["slot is lost", "slot follows"])
def test_a_failover_loses_nothing(make_relay, postgres, kafka, own, follows):
    if follows and postgres.admin.value("SELECT current_setting('server_version_num')::int < 170000"):
        pytest.skip("failover slots need PostgreSQL 17")
    primary = own(Postgres({"fsync": "off"}))
    oracle = own(Oracle(primary.admin, kafka))
    primary.admin.sql("SELECT pg_create_physical_replication_slot('standby')")
    syncing = {"primary_slot_name": "standby", "hot_standby_feedback": "on", "sync_replication_slots": "on"}
    standby = primary.standby(syncing if follows else {})
    relay = make_relay(config_for(kafka.bootstrap, primary.admin, source="wal",
                                  after_publish="keep" if follows else "mark"))
    relay.database["conninfo"] = primary.admin.conninfo(host="127.0.0.1,127.0.0.1",
                                                        port=f"{primary.port},{standby.port}")
    relay.launch()

    def slot_has_followed():
        primary.admin.sql("SELECT pg_log_standby_snapshot()")
        return slot_value(standby.admin, "synced AND NOT temporary")

    oracle.write(5, each=3)
    oracle.check()
    if follows:
        wait_for(slot_has_followed, "the slot to reach the standby")
    relay.freeze()
    oracle.write(5, each=3)
    standby.catch_up(primary)
    primary.stop("immediate")
    standby.promote()
    oracle.database = standby.admin
    relay.thaw()
    oracle.write(5, each=3)
    oracle.check()
