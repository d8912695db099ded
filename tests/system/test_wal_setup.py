"""What outboxctl's init, check and slot do for source = "wal"."""

import json
import subprocess

import psycopg2
import pytest

from rig.config import config_for, database_entry
from rig.postgres import Postgres, execute
from rig.process import unique
from rig.slots import drop_slot, invalidate_slot, slot_value, slots

PUBLICATIONS = "SELECT pubname, pubinsert, pubupdate OR pubdelete, pubviaroot FROM pg_publication ORDER BY 1"


@pytest.fixture(autouse=True)
def source():
    return "wal"


def findings(relay, verdict="fault"):
    """What check says, by subject."""
    report = json.loads(relay.ctl("--json", "check", status=None).stdout)["databases"][0]
    return {each["subject"]: f"{each['message']}\n{each['hint']}"
            for each in report["findings"] if each["verdict"] == verdict}


def test_init_sets_up_a_role_that_can_stream_and_slot_drop_undoes_it(relay, database):
    role = unique("relay")
    relay.database["conninfo"] = database.conninfo(user=role)
    relay.init("--admin", database.conninfo())

    assert [row[1:] for row in database.sql(PUBLICATIONS)] == [(True, False, True)]
    assert slot_value(database, "coalesce(to_jsonb(pg_replication_slots) -> 'failover', 'true')") is True
    assert relay.ctl("init").stdout == f"{database.name}: table public.outbox is ready\n"
    assert findings(relay) == {}
    assert "max_slot_wal_keep_size" in findings(relay, "warning")["wal"]
    assert "has lost nothing" in relay.ctl("slot", "reset").stdout

    database.sql(f"ALTER ROLE {role} NOREPLICATION")
    assert "needs REPLICATION" in findings(relay)["replication"]
    assert "needs REPLICATION" in relay.ctl("slot", "drop", status=1).stderr
    database.sql(f"ALTER ROLE {role} REPLICATION")

    relay.ctl("slot", "drop")
    assert slots(database) == [] and database.sql(PUBLICATIONS) == []
    assert "no slot to drop" in relay.ctl("slot", "drop").stdout
    assert findings(relay).keys() == {"publication", "slot"}


def test_default_names_never_collide_and_outlive_a_new_name_or_a_copy(relay, make_database, database):
    other = make_database()
    long = "Ünïcode " + "x" * 80
    relay.config["databases"] = [
        database_entry(where, name=long + suffix, source="wal", table=table)
        for suffix, where, table in [("-", database, "outbox"), ("_", database, '"Out\'box"'),
                                     (".", other, "outbox")]]
    relay.init()
    before = slots(database)
    assert len({*before, *slots(other)}) == 3

    relay.config["databases"] = [database_entry(database, name="renamed", source="wal")]
    assert "create" not in relay.ctl("init").stdout

    copy = make_database()
    copy.drop()
    database.server.admin.sql(f"CREATE DATABASE {copy.name} TEMPLATE {database.name}")
    relay.config["databases"] = [database_entry(copy, source="wal")]
    relay.init()
    assert len(slots(copy)) == 1
    relay.ctl("slot", "drop")
    assert slots(copy) == [] and slots(database) == before


def test_what_the_server_lacks_is_named_before_anything_changes(make_relay, kafka, own):
    server = own(Postgres({"wal_level": "replica", "max_replication_slots": 1, "fsync": "off"}))
    relay = make_relay(config_for(kafka.bootstrap, server.admin, source="wal"))
    assert "wal_level is replica" in relay.ctl("init", status=1).stderr
    assert "ALTER SYSTEM SET wal_level = logical" in findings(relay)["wal"]

    server.admin.sql("ALTER SYSTEM SET wal_level = logical")
    server.admin.sql("SELECT pg_create_physical_replication_slot('standby')")
    server.stop()
    server.start()
    assert "no replication slot is free" in relay.ctl("init", status=1).stderr
    assert "max_replication_slots is 1" in findings(relay)["wal"]
    relay.database["slot"] = "standby"
    assert "is a physical slot" in relay.ctl("init", status=1).stderr
    assert server.admin.value("SELECT to_regclass('outbox')") is None


def test_init_names_the_transaction_that_its_slot_waits_for(relay, database):
    with database.transaction(application_name="report") as blocker:
        pid = execute(blocker, "SELECT pg_backend_pid(), pg_current_xact_id()")[0][0]
        init = relay.spawn_ctl("init", stderr=subprocess.PIPE)
        said = init.stderr.readline()
    assert f"process {pid} (role postgres, database {database.name}, application report)" in said
    assert init.wait() == 0 and len(slots(database)) == 1


def test_objects_that_a_dba_made_are_used_if_they_are_fit_and_never_altered(relay, database):
    relay.database["source"] = "poll"
    relay.init()
    relay.database.update(source="wal", slot="theirs", publication="Their's")
    database.sql("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')")
    assert "its publication \"Their's\" does not" in relay.ctl("init", status=1).stderr

    database.sql("""CREATE TABLE other (id int); CREATE PUBLICATION "Their's" FOR TABLE other""")
    unfit = {"SET TABLE other": "does not include table public.outbox"}
    if database.value("SELECT current_setting('server_version_num')::int >= 150000"):
        unfit["SET TABLE other, outbox WHERE (seq > 5)"] = "only some rows or columns"
        unfit["SET TABLE other, outbox (id, seq)"] = "only some rows or columns"
    unfit["SET (publish = 'update')"] = "leaves out inserts"
    for change, fault in unfit.items():
        database.sql(f"""ALTER PUBLICATION "Their's" {change}""")
        assert fault in relay.ctl("init", status=1).stderr

    database.sql("""ALTER PUBLICATION "Their's" SET (publish = 'insert, update');
                    ALTER PUBLICATION "Their's" SET TABLE other, outbox""")
    start = slot_value(database, "confirmed_flush_lsn")
    assert "take over slot theirs" in relay.ctl("init").stdout
    assert database.value("SELECT position FROM outboxd.streams") == start and findings(relay) == {}

    relay.database["slot"] = "another"
    assert "slot drop" in relay.ctl("init", status=1).stderr
    assert "has other tables, and stays" in relay.ctl("slot", "drop").stderr
    assert slots(database) == [] and database.sql(PUBLICATIONS) == [("Their's", True, True, False)]


def test_a_generated_column_that_events_need_is_refused(relay, database):
    relay.init()
    database.sql("ALTER TABLE outbox ADD tenant text GENERATED ALWAYS AS (payload ->> 'tenant') STORED")
    relay.init()
    relay.database["routes"] = [{"topic": "events.${tenant}"}]
    assert "column tenant of table public.outbox, which is generated" in relay.ctl("init", status=1).stderr
    relay.database.update(routes=None, columns={"aggregate_id": "tenant"})
    assert "it is generated" in relay.ctl("init", status=1).stderr
    relay.database.update(columns=None, after_publish="delete", pending="Tenant = 'a'")
    assert "pending uses column tenant" in relay.ctl("init", status=1).stderr


def rejoin_publication(database):
    name = database.value("SELECT pubname FROM pg_publication")
    database.sql(f"ALTER PUBLICATION {name} DROP TABLE outbox; ALTER PUBLICATION {name} ADD TABLE outbox")


def advance_slot(database):
    database.sql("SELECT pg_logical_emit_message(true, 'filler', '')")
    slot_value(database, "pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn())")


def test_init_replaces_a_lost_slot_only_if_the_table_can_tell(relay, database):
    relay.init()
    drop_slot(database)
    assert findings(relay) == {} and "Nothing is lost" in findings(relay, "warning")["slot"]
    assert "create slot" in relay.ctl("init").stdout

    relay.database["after_publish"] = "keep"
    relay.init()
    for lose, words in [(drop_slot, "is gone"), (invalidate_slot, "was invalidated"),
                        (rejoin_publication, "has a gap"), (advance_slot, "is not where outboxd left it")]:
        lose(database)
        assert words in relay.ctl("init", status=1).stderr
        assert "slot reset" in findings(relay)["slot"]
        position = slot_value(database, "confirmed_flush_lsn")
        relay.ctl("slot", "reset")
        assert (slot_value(database, "confirmed_flush_lsn") == position) == (lose is advance_slot)
    assert findings(relay) == {}


def test_polling_needs_a_table_that_tells_and_points_to_the_slot_left_behind(relay, database):
    emit = "SELECT outboxd.emit('Order', '1', 'Placed', '{}')"
    relay.database.update(after_publish="keep", message_prefix="it's")
    relay.init()
    database.sql(f"SET ROLE {database.server.create_role()}; {emit}")

    relay.database.update(source="poll", after_publish="mark")
    assert "--existing" in relay.ctl("init", status=1).stderr
    assert "logical messages have no rows" in relay.ctl("init", "--existing=skip", status=1).stderr

    relay.database.update(source="wal", message_prefix=None)
    relay.init("--existing=skip")
    with pytest.raises(psycopg2.Error, match="relays no logical messages"):
        database.sql(emit)

    relay.database["source"] = "poll"
    assert "slot drop" in relay.ctl("init").stderr
    assert "slot drop" in findings(relay)["slot"]
    relay.ctl("slot", "drop")
    assert findings(relay) == {}


@pytest.mark.parametrize("after_publish", ["mark", "keep"])
def test_the_printed_script_runs_as_one_transaction(relay, database, after_publish):
    relay.database.update(after_publish=after_publish, conninfo=database.conninfo(user=unique("relay")))
    script = relay.ctl("init", "--print", "--admin", database.conninfo()).stdout
    assert database.sql(PUBLICATIONS) == [] and slots(database) == []
    database.sql(script)

    assert ("afterwards" in script) == (after_publish == "keep") == ("slot" in findings(relay))
    relay.init()
    assert len(slots(database)) == 1 and findings(relay) == {}
    assert "DROP PUBLICATION" in relay.ctl("slot", "drop", status=1).stderr and slots(database) == []
