"""Polls start past what is settled, so that dead rows do not slow them. Nothing may hide behind that."""

from contextlib import closing

import pytest

from rig.postgres import execute
from rig.wait import stays, wait_for


def test_polls_do_not_wade_through_the_dead_rows_that_an_old_snapshot_keeps(relay, database, oracle):
    def index_use():
        return database.sql("""SELECT sum(idx_scan), sum(idx_tup_read) FROM pg_stat_user_indexes
                               WHERE relid = 'outbox'::regclass""")[0]

    def polls_are_cheap():
        scans, entries = index_use()
        wait_for(lambda: index_use()[0] > scans + 10, "more polls")
        return index_use()[1] - entries < 5000

    relay.launch()
    with database.transaction() as report:
        # It writes too, but not to the outbox: delivery must not wait for it.
        execute(report, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; CREATE TABLE report AS SELECT 1")
        oracle.write(50, each=100)
        oracle.check()
        wait_for(polls_are_cheap, "polls that read fewer entries than there are dead rows", timeout=20)


@pytest.mark.parametrize("prepared", [False, True])
def test_a_transaction_that_stays_open_among_many_rollbacks_is_not_passed(relay, database, oracle, prepared):
    relay.launch()
    with closing(database.connect()) as slow, closing(database.connect(autocommit=False)) as fickle:
        execute(slow, "BEGIN")
        oracle.write(["slow"], connection=slow)
        if prepared:
            execute(slow, f"PREPARE TRANSACTION '{database.name}'")
        try:
            # Each leaves a gap in the numbers, which looks like the open transaction's.
            for turn in range(400):
                oracle.write(rollback=turn % 2 == 0, connection=fickle)
                fickle.commit() if turn % 2 else fickle.rollback()
            oracle.check()
            stays(lambda: database.pending() <= 200, "the relay has time to forget", seconds=2)
        finally:
            execute(slow, f"COMMIT PREPARED '{database.name}'" if prepared else "COMMIT")
    # If only a later sweep found the first, this would pass it.
    oracle.write(["slow"])
    assert oracle.check().duplicates == 0


def test_a_number_that_is_drawn_long_before_its_insert_is_not_passed(relay, database, oracle):
    relay.launch()
    usual = oracle.insert
    with database.transaction() as slow:
        [(seq,)] = execute(slow, "SELECT nextval(pg_get_serial_sequence('outbox', 'seq'))")
        oracle.write(20)
        oracle.check()
        stays(lambda: oracle.write() or True, "the relay has time to forget", seconds=1.5)
        oracle.insert = f"""INSERT INTO outbox (seq, aggregate_type, aggregate_id, event_type, payload)
                            OVERRIDING SYSTEM VALUE
                            SELECT {seq}, aggregate_type, aggregate_id, 'Counted', payload FROM events"""
        oracle.write(["slow"], connection=slow)
    oracle.insert = usual
    oracle.write(["slow"])
    oracle.check()


def test_a_sequence_that_is_set_back_and_a_row_that_is_reset_by_hand_are_noticed(relay, database, oracle):
    relay.launch()
    for rewind in ("TRUNCATE outbox RESTART IDENTITY",
                   "DELETE FROM outbox; SELECT setval(pg_get_serial_sequence('outbox', 'seq'), 1)"):
        oracle.write(10, each=5)
        database.wait_until_settled()
        database.sql(rewind)
        # The numbers are past their old height again before the relay can look.
        oracle.write(10, each=10)
        database.wait_until_settled()
        assert oracle.check().duplicates == 0
    database.sql("UPDATE outbox SET published_at = NULL WHERE seq = 5")
    database.wait_until_settled()
    assert oracle.check().duplicates == 1
