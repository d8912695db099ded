"""outboxctl init."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.postgres import execute
from rig.process import unique
from rig.wait import wait_for

TEXTBOOK = """
    CREATE TABLE outbox (
      id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregate_type text NOT NULL, aggregate_id text NOT NULL,
      event_type text NOT NULL, payload jsonb NOT NULL,
      created_at timestamptz NOT NULL DEFAULT now(), published_at timestamptz);
    CREATE INDEX ON outbox (created_at) WHERE published_at IS NULL"""

INSERT = "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ('T', 'a', 'E', %s)"


def pending_as_the_relay_sees_it(database):
    return [payload for payload, in database.sql("""
        SELECT payload FROM outbox, outboxd.tables WHERE published_at IS NULL AND seq >= first_seq
        ORDER BY seq""")]


def is_untouched(database):
    return database.value("""SELECT to_regnamespace('outboxd') IS NULL AND NOT EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = to_regclass('outbox') AND attname = 'seq')""")


def test_a_second_init_changes_nothing(relay, database):
    relay.write_config()
    with ThreadPoolExecutor() as pool:
        outputs = [done.stdout for done in pool.map(lambda _: relay.ctl("init"), range(3))]
    assert sum("create table public.outbox" in output for output in outputs) == 1
    assert outputs.count(f"{database.name}: table public.outbox is ready\n") == 2
    assert database.value("SELECT count(*) FROM outboxd.leases") == 64


def test_the_new_tables_ids_begin_with_the_time(relay, database):
    now_ms = "SELECT extract(epoch FROM clock_timestamp()) * 1000"
    relay.init()
    before = database.value(now_ms)
    ids = [uuid.UUID(text) for text, in database.sql("""
        INSERT INTO outbox (aggregate_type, event_type) SELECT 'T', 'E' FROM generate_series(1, 1000)
        RETURNING id::text""")]
    after = database.value(now_ms)
    assert {(each.variant, each.version) for each in ids} == {(uuid.RFC_4122, 7)}
    assert all(before - 1 <= each.int >> 80 <= after + 1 for each in ids)
    assert len({each.int % 2**62 for each in ids}) == 1000


@pytest.mark.parametrize("existing, expected", [(None, [2]), ("publish", [1, 2]), ("skip", [2])])
def test_the_printed_script_does_what_init_would(relay, database, existing, expected):
    role = unique("relay")
    relay.database["conninfo"] = database.conninfo(user=role)
    options = ["--admin", "user=postgres"]
    if existing:
        database.sql(f"{TEXTBOOK}; {INSERT}", ["1"])
        options.append(f"--existing={existing}")
    script = relay.ctl("init", "--print", *options).stdout
    assert is_untouched(database)
    with database.transaction() as connection:
        execute(connection, script)
    database.sql(INSERT, ["2"])
    assert pending_as_the_relay_sees_it(database) == expected
    assert relay.report("init")["changes"] == []


def test_an_administrator_gives_the_relay_the_least_rights(relay, database, postgres):
    owner, role = postgres.create_role(), unique("relay")
    database.sql(f"ALTER DATABASE {database.name} OWNER TO {owner}")
    relay.database["conninfo"] = database.conninfo(user=role, password="it's secret")
    assert "--as postgres" in relay.ctl("init", status=1).stderr
    relay.init("--admin", "user=postgres")

    def rights():
        return {right for right in ("SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE")
                if database.value("SELECT has_table_privilege(%s, 'outbox', %s)", [role, right])}

    assert rights() == {"SELECT"}
    assert database.sql("""SELECT attname FROM pg_attribute WHERE attrelid = 'outbox'::regclass
                           AND has_column_privilege(%s, attrelid, attnum, 'UPDATE')""",
                        [role]) == [("published_at",)]
    assert database.value("SELECT tableowner FROM pg_tables WHERE tablename = 'outbox'") == owner
    assert database.value("""SELECT rolpassword LIKE 'SCRAM%%' AND NOT (rolsuper OR rolreplication)
                             FROM pg_authid WHERE rolname = %s""", [role])

    relay.database["after_publish"] = "delete"
    assert "GRANT SELECT, DELETE" in relay.ctl("init", status=1).stderr
    relay.init("--admin", "user=postgres")
    assert rights() == {"SELECT", "DELETE"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_as_connects_as_the_system_user(relay, database, postgres):
    role = unique("relay")
    postgres.admin.sql("CREATE ROLE nobody LOGIN SUPERUSER")
    relay.database["conninfo"] = database.conninfo(user=role)
    assert 'no system user "no one"' in relay.ctl("init", "--as", "no one", status=1).stderr
    relay.init("--as", "nobody")
    assert database.value("SELECT nspowner::regrole FROM pg_namespace WHERE nspname = 'outboxd'") == "nobody"
    assert database.value("SELECT has_table_privilege(%s, 'outbox', 'SELECT')", [role])


def test_adoption_neither_stalls_nor_breaks_the_writers(relay, database, postgres, oracle):
    application = postgres.create_role()
    database.sql(f"{TEXTBOOK}; GRANT INSERT ON outbox TO {application}")
    oracle.write(aggregates=20, each=600)
    file = database.value("SELECT pg_relation_filenode('outbox')")
    with ThreadPoolExecutor() as pool, oracle.writers():
        with database.transaction() as slow:
            oracle.write(["slow"], connection=slow)
            init = pool.submit(relay.init, "--existing=publish")
            wait_for(lambda: init.done() or "lock timeout" in postgres.log.read_text(), "init to give way")
            # With init queued for its lock, this would wait for as long as `slow` does.
            oracle.write(["quick"])
            assert not init.done()
        init.result()
        with database.transaction(user=application) as connection:
            execute(connection, INSERT, ["{}"])
    assert database.value("SELECT pg_relation_filenode('outbox')") == file
    assert database.value("SELECT count(*) - count(DISTINCT seq) FROM outbox") == 0
    assert database.value("SELECT count(*) FROM outbox WHERE seq < 0") > 12000
    assert database.sql("""SELECT * FROM (
        SELECT (payload->'n')::int AS n, row_number() OVER (PARTITION BY aggregate_id ORDER BY seq) AS place
        FROM outbox WHERE event_type = 'Counted' AND (payload->'n')::int <= 600
          AND aggregate_id LIKE 'a%') numbered WHERE n <> place""") == []
    assert database.value("""SELECT bool_and(n = place) FROM (
        SELECT max((payload->'n')::int) AS n, count(*) AS place FROM outbox WHERE seq < 0
        GROUP BY aggregate_id) old""")


@pytest.mark.parametrize("existing, expected", [("publish", [1, 2, 3, 4, 5]), ("skip", [5])])
def test_pending_rows_need_a_decision(relay, database, existing, expected):
    database.sql(TEXTBOOK)
    # Neither their places in the table nor their times alone give the order.
    database.sql(f"{INSERT}; {INSERT}", ["3", "4"])
    database.sql(f"{INSERT}; {INSERT}; {INSERT}", ["2", "1", "0"])
    database.sql("""UPDATE outbox SET created_at = now() - (9 - payload::int) * interval '1 day',
                    published_at = CASE WHEN payload = '0' THEN now() END WHERE payload < '3'""")
    assert "has 4 pending rows" in relay.ctl("init", status=1).stderr
    assert is_untouched(database)
    relay.init(f"--existing={existing}")
    database.sql(INSERT, ["5"])
    assert pending_as_the_relay_sees_it(database) == expected
    assert database.pending() == 5


@pytest.mark.parametrize("column, added", [
    ("seq bigserial", None),
    ("seq integer NOT NULL DEFAULT 1", "outboxd_seq"),
    ("seq bigint GENERATED ALWAYS AS IDENTITY (CACHE 20)", "outboxd_seq"),
    ("seq bigint GENERATED ALWAYS AS IDENTITY (CYCLE)", "outboxd_seq"),
])
def test_an_order_column_is_known_by_its_definition(relay, database, column, added):
    database.sql(f"{TEXTBOOK}; ALTER TABLE outbox ADD {column}")
    changes = relay.report("init")["changes"]
    assert [change.split()[4] for change in changes if "order column" in change] == [added] * bool(added)


@pytest.mark.parametrize("change, words", [
    ("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY", "BYPASSRLS"),
    ("ALTER TABLE outbox SET UNLOGGED", "SET LOGGED"),
    ("ALTER TABLE outbox DROP payload", "payload"),
    ('ALTER TABLE outbox ADD "aggregateId" text', "aggregateId"),
])
def test_a_table_that_cannot_work_is_refused_untouched(relay, database, change, words):
    database.sql(f"{TEXTBOOK}; {change}")
    relay.database["conninfo"] = database.conninfo(user=unique("relay"))
    assert words in relay.ctl("init", "--admin", "user=postgres", status=1).stderr
    assert is_untouched(database)


def test_under_keep_rows_that_came_since_a_run_that_made_no_slot_are_not_left_unasked(relay, database):
    relay.database["conninfo"] = database.conninfo(user=unique("relay"))
    relay.init("--admin", "user=postgres")
    relay.database.update(source="wal", after_publish="keep")
    assert "could not create publication" in relay.ctl("init", status=1).stderr
    database.sql(INSERT, ["1"])
    assert "has 1 pending row\n" in relay.ctl("init", "--admin", "user=postgres", status=1).stderr
    relay.init("--admin", "user=postgres", "--existing=skip")
    relay.init()
