"""The other tests are worth only as much as the oracle's power to fail, and as the faults are real."""

import json
import subprocess
import sys

import psycopg2
import pytest
from confluent_kafka import KafkaError, Producer

from rig import process
from rig.judge import Judge
from rig.kafka import client_settings
from rig.pgbouncer import PgBouncer
from rig.postgres import Database, execute
from rig.proxy import KafkaProxy, Proxy
from rig.wait import wait_for

TABLE = """CREATE TABLE outbox (seq bigserial, id uuid, aggregate_type text, aggregate_id text,
                                event_type text, payload jsonb)"""
EVENTS = "SELECT payload FROM outbox ORDER BY seq"


def publish(bootstrap, topic, rows, timeout_ms=30000):
    """Returns the error of each, or None."""
    producer = Producer({**client_settings(bootstrap), "message.timeout.ms": timeout_ms, "max.in.flight": 1})
    producer.list_topics(topic, 30)
    errors = []
    for (payload,) in rows:
        producer.produce(topic, json.dumps(payload), payload["aggregate"],
                         on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    return errors


@pytest.mark.parametrize("arrivals, lost, invented, out_of_order, duplicates", [
    ([1, 2, 3], 0, 0, 0, 0),
    ([1, 2, 1, 2, 3, 1], 0, 0, 0, 3),
    ([], 3, 0, 0, 0),
    ([1, 2], 1, 0, 0, 0),
    ([1, 3, 3], 1, 0, 0, 1),
    ([1, 3, 2, 3], 0, 0, 1, 1),
    ([3, 2, 1], 0, 0, 2, 0),
    ([1, 2, 3, 4], 0, 1, 0, 0),
    ([1, 2, 5], 1, 1, 0, 0),
])
def test_the_judge_counts_each_kind_of_fault(arrivals, lost, invented, out_of_order, duplicates):
    judge = Judge()
    for n in arrivals:
        judge.see("a", n, stamp=n)
    verdict = judge.verdict([("a", 3, 1 + 2 + 3)])
    assert (verdict.lost, verdict.invented, verdict.out_of_order, verdict.duplicates) == (
        lost, invented, out_of_order, duplicates)
    assert verdict.ok == (lost + invented + out_of_order == 0)


def test_the_judge_notices_an_unknown_aggregate_and_an_event_in_anothers_place():
    judge = Judge()
    judge.see("unknown", 1, stamp=5)
    judge.see("a", 1, stamp=7)
    judge.see("a", 1, stamp=8)
    assert judge.verdict([("a", 1, 8)]).invented == 2


def test_the_oracle_passes_a_faithful_relay_and_no_other(database, kafka, oracle):
    database.sql(TABLE)
    with oracle.writers():
        wait_for(lambda: oracle.committed() > 200, "the writers")
    publish(kafka.bootstrap, oracle.topic, database.sql(EVENTS))
    assert oracle.check().committed == database.value("SELECT count(*) FROM outbox")

    database.sql("TRUNCATE outbox")
    with database.transaction() as connection:
        oracle.write(["undone"], rollback=True, connection=connection)
        undone = execute(connection, EVENTS)
        connection.rollback()
    oracle.write(["a0"], each=3)
    first, second, _ = database.sql(EVENTS)
    publish(kafka.bootstrap, oracle.topic, [second, first, first, *undone])
    with pytest.raises(AssertionError, match="lost=1, invented=1, out_of_order=1, duplicates=1"):
        oracle.check(timeout=0)


def test_a_client_cannot_get_around_the_kafka_proxy(kafka, oracle, own):
    proxy = own(KafkaProxy(kafka))
    producer = Producer({**client_settings(proxy.bootstrap), "message.timeout.ms": 30000})
    assert [broker.port for broker in producer.list_topics(timeout=30).brokers.values()] == [
        proxy.brokers[0].port]
    proxy.refuse()
    producer.produce(oracle.topic, "late")
    assert producer.flush(0.3) == 1
    proxy.restore()
    assert producer.flush(30) == 0
    assert [record.value for record in kafka.read(oracle.topic)] == [b"late"]


@pytest.mark.mock
def test_the_mock_broker_fails_on_command(kafka, oracle):
    kafka.push_errors(KafkaError.INVALID_RECORD)
    event = ({"aggregate": "a"},)
    assert [error.code() for error in publish(kafka.bootstrap, oracle.topic, [event])] == [
        KafkaError.INVALID_RECORD]
    assert publish(kafka.bootstrap, oracle.topic, [event]) == [None]


@pytest.mark.parametrize("fault, symptom",
                         [("refuse", "refused"), ("blackhole", "timeout"), ("freeze", "timeout")])
def test_the_proxy_fails_and_recovers(postgres, own, fault, symptom):
    proxy = own(Proxy(postgres.port))
    getattr(proxy, fault)()
    with pytest.raises(psycopg2.OperationalError, match=symptom):
        postgres.admin.connect(port=proxy.port, connect_timeout=2)
    proxy.restore()
    connection = postgres.admin.connect(port=proxy.port)
    proxy.cut()
    with pytest.raises(psycopg2.OperationalError):
        execute(connection, "SELECT 1")


def test_a_promoted_standby_has_the_data_and_a_crashed_primary_comes_back(postgres, database):
    with postgres.standby() as standby:
        database.sql("CREATE TABLE kept AS SELECT 7 AS n")
        standby.catch_up(postgres)
        postgres.crash()
        standby.promote()
        assert Database(standby, database.name).value("UPDATE kept SET n = n + 1 RETURNING n") == 8
    postgres.start()
    assert database.value("SELECT n FROM kept") == 7


def test_pgbouncer_keeps_no_session(postgres, own):
    connection = postgres.admin.connect(port=own(PgBouncer(postgres)).port)
    execute(connection, "SET work_mem = '77MB'")
    assert execute(connection, "SHOW work_mem") == [("4MB",)]


def test_a_server_dies_with_its_parent():
    script = "from rig.postgres import *; s = Postgres(); print(s.port, s.folder, flush=True); input()"
    with process.spawn([sys.executable, "-c", script], cwd=process.ROOT / "tests", text=True,
                       stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        port, folder = parent.stdout.readline().split()
        assert process.is_listening(int(port))
        parent.kill()
    wait_for(lambda: not process.is_listening(int(port)), "the server to die")
    process.run(["rm", "-rf", folder])
