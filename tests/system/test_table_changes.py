"""The table is not always what it was, and a row that is not pending is not always published."""

from rig.oracle import Oracle
from rig.process import ROOT
from rig.wait import stays, wait_for


def test_a_table_that_is_renamed_swapped_or_dropped_is_named_and_then_served_again(relay, database, oracle,
                                                                                   kafka_proxy):
    create = (ROOT / "sql/outbox.sql").read_text()
    relay.launch()
    oracle.write(5)
    database.wait_until_settled()

    kafka_proxy.withhold_replies()
    oracle.write(5)
    oracle.wait_for_arrivals(10)
    # Each new row has the place and the number of one that is still to be settled.
    with database.transaction() as connection:
        connection.cursor().execute(f"ALTER TABLE outbox RENAME TO retired; {create}")
        oracle.write(5, each=3, connection=connection)
    kafka_proxy.restore()
    oracle.check()
    database.wait_until_settled()

    for removal, repair in (("ALTER TABLE outbox RENAME TO aside", "ALTER TABLE aside RENAME TO outbox"),
                            ("DROP TABLE outbox", create)):
        since = len(relay.log)
        database.sql(removal)
        relay.wait_for_log("error:.*outbox", since)
        database.sql(repair)
        oracle.write(5, each=2)
        oracle.check()
        database.wait_until_settled()


def test_a_status_column_is_obeyed_and_a_mark_that_does_not_stick_is_not_repeated(relay, database, kafka,
                                                                                  own):
    database.sql("""CREATE TABLE outbox (seq bigserial, id uuid, aggregate_type text, aggregate_id text,
                                         event_type text, payload jsonb, status text DEFAULT 'NEW');
                    CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN OLD; END';
                    CREATE TRIGGER undo BEFORE UPDATE ON outbox
                        FOR EACH ROW WHEN (OLD.aggregate_id = 'stubborn') EXECUTE FUNCTION undo()""")
    oracle = own(Oracle(database, kafka))
    relay.database.update(pending="status = 'NEW'", mark="status = 'SENT'")
    relay.launch()
    with database.transaction() as connection:
        oracle.write(["given up"], rollback=True, connection=connection)
        connection.cursor().execute(
            f"UPDATE outbox SET status = 'FAILED'; TRUNCATE ledger_{oracle.aggregate_type}")
    oracle.write(3)
    statuses = "SELECT status, count(*) FROM outbox GROUP BY 1 ORDER BY 1"
    wait_for(lambda: database.sql(statuses) == [("FAILED", 1), ("SENT", 3)], "the new rows to be marked")

    oracle.write(["stubborn"])
    relay.wait_for_log("error:.*pending")
    assert oracle.check().duplicates == 0
    database.sql("DROP TRIGGER undo ON outbox")
    wait_for(lambda: database.sql(statuses) == [("FAILED", 1), ("SENT", 4)], "the last row to be marked")
    oracle.check()


def test_a_row_that_cannot_be_marked_is_named_and_is_not_repeated(relay, database, oracle):
    relay.init()
    database.sql("ALTER TABLE outbox ADD CHECK (published_at IS NULL OR aggregate_id <> 'a3')")
    relay.start()
    oracle.write(20)
    relay.wait_for_log("error:.*could not settle.*Check the table's constraints")
    oracle.write(["other"])
    wait_for(lambda: database.pending() == 1, "the other rows to be marked")
    assert oracle.check().duplicates == 0


def test_a_right_that_stays_missing_is_named_and_does_not_repeat_events_for_ever(relay, postgres, database,
                                                                                 oracle):
    owner = postgres.create_role()
    database.sql(f"ALTER DATABASE {database.name} OWNER TO {owner}; REVOKE SELECT ON pg_locks FROM PUBLIC")
    relay.database["conninfo"] = database.conninfo(user=owner)
    relay.init()
    oracle.write(5)
    oracle.write(rollback=True)  # the gap that this leaves makes the reader look at the locks
    oracle.write(5)
    relay.start()
    relay.wait_for_log("error:.*Grant.*SELECT on pg_locks")
    stays(lambda: oracle.verdict().duplicates <= 10, "each event is repeated once at most", seconds=8)
    assert "SELECT on pg_locks" in relay.ctl("status", status=None).stdout
    database.sql("GRANT SELECT ON pg_locks TO PUBLIC")
    oracle.write(5)
    database.wait_until_settled()
    oracle.check()
