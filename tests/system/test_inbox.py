"""sql/inbox.sql: a consumer does each event's work once, and can forget old events."""

from concurrent.futures import ThreadPoolExecutor

import psycopg2.errors
import pytest

from rig.postgres import execute
from rig.process import ROOT
from rig.wait import wait_for

INBOX = (ROOT / "sql/inbox.sql").read_text()
ACCEPT = "SELECT inbox.accept(%s, %s, %s)"
EVENT = ["billing", "shop", "1"]


@pytest.fixture
def inbox(database):
    database.sql(INBOX)
    return database


def receive(inbox, source, count, age):
    """Seven rows share each time, so batches end in the middle of a tie."""
    inbox.sql("""INSERT INTO inbox.received
                 SELECT 'billing', %s, n, now() - %s::interval - n / 7 * interval '1 ms'
                 FROM generate_series(1, %s) n""", [source, age, count])


def wait_for_a_lock_wait(inbox):
    wait_for(lambda: inbox.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), "a statement to wait for a lock")


def test_each_consumer_accepts_each_event_of_each_source_once(inbox):
    events = [EVENT, ["inventory", "shop", "1"], ["billing", "crm", "1"], ["billing", "shop", "01"],
              ["billing", "shop", "'); DROP TABLE x; -- é"], ["billing", "sho", "p1"]]
    assert [inbox.value(ACCEPT, event) for event in events] == [True] * len(events)
    inbox.sql(INBOX)
    assert [inbox.value(ACCEPT, event) for event in events] == [False] * len(events)


@pytest.mark.parametrize("first_commits", [True, False])
def test_of_two_consumers_with_the_same_event_the_second_works_only_if_the_first_failed(inbox, first_commits):
    with ThreadPoolExecutor(1) as pool:
        with inbox.transaction() as first:
            assert execute(first, ACCEPT, EVENT) == [(True,)]
            second = pool.submit(inbox.value, ACCEPT, EVENT)
            wait_for_a_lock_wait(inbox)
            if not first_commits:
                first.rollback()
        assert second.result() is not first_commits


def test_a_missing_header_or_a_senseless_age_is_an_error(inbox):
    receive(inbox, "shop", 3, "1 hour")
    for event in (["billing", None, "1"], ["billing", "shop", None], ["billing", "shop", ""]):
        with pytest.raises(psycopg2.errors.InvalidParameterValue, match="headers of the Kafka record"):
            inbox.sql(ACCEPT, event)
    for arguments in ("NULL", "'0'", "'-30 days'", "'1 minute', 0", "'1 minute', NULL"):
        with pytest.raises(psycopg2.errors.InvalidParameterValue, match="positive age and batch size"):
            inbox.sql(f"CALL inbox.prune({arguments})")
    assert inbox.value("SELECT count(*) FROM inbox.received") == 3


def test_the_documented_rights_suffice_and_pruning_forgets_only_old_events(inbox):
    receive(inbox, "old", 2500, "31 days")
    receive(inbox, "recent", 10, "29 days")
    role = inbox.server.create_role()
    inbox.sql(f"GRANT USAGE ON SCHEMA inbox TO {role}; GRANT SELECT, INSERT ON inbox.received TO {role}")
    consumer = inbox.connect(user=role, options="-c search_path=")
    assert execute(consumer, ACCEPT, ["billing", "old", "1"]) == [(False,)]
    inbox.sql(f"GRANT DELETE ON inbox.received TO {role}")
    assert execute(consumer, "CALL inbox.prune('30 days')") == [(2500,)]
    assert execute(consumer, "CALL inbox.prune('30 days')") == [(0,)]
    assert execute(consumer, ACCEPT, ["billing", "recent", "1"]) == [(False,)]
    assert execute(consumer, ACCEPT, ["billing", "old", "1"]) == [(True,)]
    consumer.close()


def test_pruning_commits_batch_by_batch(inbox):
    receive(inbox, "older", 100, "40 days")
    receive(inbox, "old", 1, "35 days")
    with ThreadPoolExecutor(1) as pool:
        with inbox.transaction() as obstacle:
            execute(obstacle, "SELECT FROM inbox.received WHERE source = 'old' FOR UPDATE")
            pruning = pool.submit(inbox.value, "CALL inbox.prune('30 days', batch_size => 10)")
            wait_for_a_lock_wait(inbox)
            assert inbox.sql("SELECT source FROM inbox.received") == [("old",)]
        assert pruning.result() == 101
