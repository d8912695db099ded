"""outboxctl check."""

import re

import pytest

from rig.process import unique


def findings(relay, verdict, status):
    report = relay.report("check", status=status)
    return {each["subject"]: f"{each['message']} / {each['hint']}"
            for each in report["findings"] if each["verdict"] == verdict}


def test_check_follows_an_event_to_its_topic(relay, database, oracle):
    assert "outboxctl -d" in findings(relay, "fault", 1)["table"]
    relay.init()
    oracle.write()
    passed = findings(relay, "ok", 0)
    assert {"database", "table", "columns", "settling", "routes", "kafka"} < set(passed)
    assert f"{oracle.topic}, with 4 partitions" in passed["topic"]

    relay.database["routes"] = [{"aggregate_type": "Other", "topic": oracle.topic}]
    assert database.value("SELECT id FROM outbox") in findings(relay, "fault", 1)["routes"]
    assert database.pending() == 1


def test_check_names_a_missing_right_and_a_mark_that_fails_on_some_rows(relay, database, oracle):
    role = unique("relay")
    relay.database.update(conninfo=database.conninfo(user=role), pending="published_at IS NULL",
                          mark="published_at = CASE WHEN aggregate_id <> 'a1' THEN now() END")
    relay.init("--admin", "user=postgres")
    oracle.write(2)
    assert "still pending" in findings(relay, "fault", 1)["settling"]
    database.sql(f"REVOKE UPDATE ON outbox FROM {role}")
    assert "GRANT UPDATE (published_at)" in findings(relay, "fault", 1)["table"]


def test_check_goes_on_after_a_fault(relay, postgres_proxy, kafka_proxy):
    postgres_proxy.refuse()
    kafka_proxy.refuse()
    faults = findings(relay, "fault", 1)
    assert "conninfo" in faults["database"] and "brokers" in faults["kafka"]
    assert not re.search("[a-z] (Is|This) ", faults["database"]), "libpq's lines run together"


@pytest.mark.apache
def test_check_creates_no_topic(relay):
    topic = unique("absent")
    relay.database["routes"] = [{"topic": topic}]
    relay.init()
    for _ in range(2):
        assert f"--create --topic {topic}" in findings(relay, "fault", 1)["topic"]
