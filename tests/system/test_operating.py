"""outboxctl status, held, retry, skip, pause and resume."""

import json
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from rig.process import unique
from rig.slots import drop_slot
from rig.wait import stays, wait_for

FILL = """INSERT INTO outbox (seq, aggregate_type, aggregate_id, event_type, payload) OVERRIDING SYSTEM VALUE
          SELECT n, 'T', n, 'E', '{}' FROM generate_series(%s::bigint, %s, %s) n"""

# What the daemon writes when Kafka refuses the rows.
HOLD = """INSERT INTO outboxd.holds
          SELECT 1, outboxd.aggregate_key(aggregate_type::bytea, aggregate_id::bytea, NULL), false, seq, xmin,
                 2, id, aggregate_type, aggregate_id, %s, -1, 'too large', 'it is big', 'Shrink it.', now(),
                 now() + interval '1 hour' FROM outbox WHERE seq BETWEEN %s AND %s"""


def concerns(status):
    return {each["kind"] for each in status["concerns"] if each["needs_attention"]}


def report_as_an_instance(database, state, rate=0, faults=()):
    database.sql("""DELETE FROM outboxd.instances;
        INSERT INTO outboxd.instances
               (table_id, id, host, pid, version, source, state, events_per_second, faults, expires_at)
        VALUES (1, 'i', 'far', 7, '1', 'poll', %s, %s, %s, now() + '1h')""",
                 [state, rate, json.dumps(faults)])


def test_status_tells_idle_from_stuck(relay, database, oracle):
    def verdict(exit_status):
        status = relay.report("status", status=exit_status)
        return status["state"], concerns(status)

    relay.database["routes"] = [{"topic": oracle.topic}]
    relay.init()
    assert verdict(1) == ("down", {"no_instance"})
    report_as_an_instance(database, "relaying")
    assert verdict(0) == ("idle", set())
    database.sql(FILL, [1, 3, 1])
    database.sql("UPDATE outbox SET created_at = now() + interval '1h'")
    assert verdict(0) == ("flowing", set())
    database.sql("UPDATE outbox SET created_at = now() - interval '5s'")
    assert verdict(0) == ("waiting", set())
    database.sql("UPDATE outbox SET created_at = now() - interval '90s' WHERE seq = 1")
    assert verdict(1) == ("stuck", {"overdue"})
    report_as_an_instance(database, "relaying", rate=0.2)
    assert verdict(1) == ("flowing", {"overdue"})

    database.sql("UPDATE outbox SET created_at = '-infinity'")
    fault = {"kind": "kafka_connection", "message": "gone\x1b[2J", "hint": "Start it.", "age_ms": 900}
    report_as_an_instance(database, "relaying", faults=[fault])
    assert verdict(0) == ("failing", set())
    report_as_an_instance(database, "failing", faults=[{**fault, "kind": "slot_lost"}])
    assert verdict(1) == ("failing", {"slot_lost"})
    report_as_an_instance(database, "relaying", faults=[{**fault, "age_ms": 12000}])
    assert "for 12s: gone\\x1b[2J\n             Start it.\n" in relay.ctl("status", status=1).stdout

    report_as_an_instance(database, "relaying")
    database.sql(HOLD, ["t", 1, 1])
    assert verdict(1) == ("held", {"event_held"})
    assert "1 aggregate is held" in relay.ctl("check").stdout
    database.sql("UPDATE outboxd.instances SET expires_at = now()")
    assert verdict(1) == ("down", {"no_instance", "event_held"})


def test_status_names_the_rows_that_the_stream_cannot_see(relay, database, source):
    relay.init()
    report_as_an_instance(database, "relaying")
    database.sql(FILL, [1, 1, 1])
    database.sql("UPDATE outbox SET created_at = now() - interval '90s'")
    assert ('needs source = "poll"' in relay.ctl("status", status=1).stdout) == (source == "wal")


def test_status_sees_a_slot_that_is_lost_during_a_pause(relay, database):
    relay.database.update(source="wal", after_publish="keep")
    relay.launch().ctl("pause")
    assert "pins WAL" in relay.ctl("status").stdout
    drop_slot(database)
    assert concerns(relay.report("status", status=1)) == {"slot"}


def test_status_estimates_a_large_backlog_whatever_its_gaps(relay, database):
    relay.init()
    database.sql(FILL, [-2**62, -2**62, 1])
    database.sql(FILL, [1, 19_000, 1])
    status = relay.report("status", status=1)
    assert (status["pending"], status["pending_is_estimate"]) == (19_001, False)
    database.sql(FILL, [20_000, 1_000_000, 100])
    database.sql(FILL, [1_000_001, 1_200_000, 5])
    status = relay.report("status", status=1)
    assert status["pending_is_estimate"] and status["pending"] == pytest.approx(database.pending(), rel=0.15)


def test_many_holds_stay_readable_and_can_be_retried(relay, database):
    relay.init()
    assert "no aggregate is held" in relay.ctl("held").stdout
    database.sql(FILL, [1, 5000, 1])
    database.sql(HOLD, ["big", 1, 4500])
    database.sql(HOLD, ["", 4501, 5000])
    database.sql("UPDATE outboxd.holds SET topic = 'bad ' || seq WHERE seq > 4900")
    first = database.value("SELECT id FROM outbox WHERE seq = 1")

    text = relay.ctl("held").stdout
    assert len(text.splitlines()) < 150
    for words in ("5,000 aggregates are held", "big: too large, 4,500 aggregates", "Shrink it.", first,
                  "and 4,495 more", "(no topic): too large, 400", "82 smaller groups"):
        assert words in text
    group, = relay.report("held", "--topic", "big", "--limit", "70")["groups"]
    assert [event["aggregate_id"] for event in group["events"]] == [str(n) for n in range(1, 71)]

    for arguments, due in (([first], 1), (["--topic", "big"], 4500), ([], 5000)):
        assert relay.report("retry", *arguments)["retried"] == due
        assert database.value("SELECT count(*) FROM outboxd.holds WHERE retry_at = '-infinity'") == due
    for command in ("retry", "skip"):
        assert "no held event has the id \"' OR true\"" in relay.ctl(command, "' OR true", status=1).stderr


@pytest.mark.parametrize("queued", [False, True])
def test_skip_moves_one_event_with_the_relays_own_rights(relay, database, after_publish, queued):
    relay.database["conninfo"] = database.conninfo(user=unique("relay"))
    relay.init("--admin", "user=postgres")
    database.sql(FILL, [1, 3, 1])
    database.sql("UPDATE outbox SET aggregate_id = '1', payload = '\"é\"' WHERE seq < 3")
    database.sql(HOLD, ["t", 1, 1])
    event = database.value("SELECT id FROM outbox WHERE seq = 1")
    if queued:
        database.sql("""UPDATE outboxd.holds SET queued = true;
            INSERT INTO outboxd.queue
                   (table_id, aggregate, event_id, column_names, column_values, committed_at)
            SELECT 1, aggregate, id, '{id,seq,payload}',
                   ARRAY[id::text, outbox.seq::text, payload::text]::bytea[], now()
            FROM outboxd.holds, outbox WHERE outbox.seq < 3 ORDER BY outbox.seq""")

    assert relay.report("skip", event)["skipped"]
    (event_id, names, values, reason), = database.sql(
        "SELECT event_id, column_names, column_values, reason FROM outboxd.skipped")
    stored = {name: value and bytes(value).decode() for name, value in zip(names, values)}
    assert (event_id, reason) == (event, "too large: it is big")
    assert (stored["id"], stored["payload"], stored.get("published_at")) == (event, '"é"', None)
    assert database.sql("SELECT seq FROM outbox WHERE published_at IS NULL ORDER BY 1") == [(2,), (3,)]
    assert database.sql("""SELECT (SELECT count(*) FROM outbox), (SELECT count(*) FROM outboxd.queue),
                                  (SELECT count(*) FROM outboxd.holds), rewinds FROM outboxd.tables""") == [
        (3 if after_publish == "mark" else 2, int(queued), 0, 1)]


def test_progress_is_shown_only_on_a_terminal(relay, database):
    relay.init()
    database.sql(FILL, [1, 3, 1])
    database.sql(HOLD, ["t", 1, 3])
    assert "\x1b" not in relay.ctl("retry").stderr
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown:
        with open(terminal, "wb") as stderr:
            assert relay.spawn_ctl("retry", stderr=stderr).wait() == 0
        assert shown.read(1000).startswith(b"\rasking for tries: 3")


def test_skip_spares_an_event_that_took_the_held_ones_number(relay, database):
    relay.init()
    database.sql(FILL, [1, 1, 1])
    database.sql(HOLD, ["t", 1, 1])
    event = database.value("DELETE FROM outbox RETURNING id")
    database.sql(FILL, [1, 1, 1])
    assert not relay.report("skip", event)["skipped"]
    assert (database.pending(), relay.report("held")["held_aggregates"]) == (1, 0)


def test_pause_does_not_believe_an_old_report(relay, database):
    relay.init()
    report_as_an_instance(database, "paused")
    with ThreadPoolExecutor() as pool:
        pause = pool.submit(relay.ctl, "pause")
        wait_for(lambda: database.value("SELECT paused FROM outboxd.tables"), "the pause to be set")
        stays(lambda: not pause.done(), "pause waits for a new report", 0.3)
        stays(lambda: not (report_as_an_instance(database, "relaying") or pause.done()), "pause waits", 0.4)
        wait_for(lambda: report_as_an_instance(database, "paused") or pause.done(), "pause to return")
        assert "nothing is in flight" in pause.result().stdout
    assert relay.report("status")["state"] == "paused"


def test_a_pause_spans_instances_and_restarts(relay, make_relay, database, oracle, kafka_proxy, source):
    relay.launch()
    other = make_relay({**relay.config, "control_socket": str(relay.folder / "other")}).start()
    kafka_proxy.delay(0.02)
    with oracle.writers(threads=2):
        oracle.wait_for_flow()
        assert ("pins WAL" in relay.ctl("pause").stderr) == (source == "wal")
        oracle.verdict()
        arrived = oracle.poll()
        assert arrived == database.value("SELECT count(published_at) FROM outbox")
        other.stop()
        other.start()
        oracle.stays_at(arrived)
        status = relay.report("status")
        assert (status["state"], len(status["instances"])) == ("paused", 2) and status["pending"] > 0
        relay.ctl("resume")
        oracle.wait_for_flow()
    assert oracle.check().duplicates == 0


def test_a_held_aggregate_goes_on_after_a_skip(relay, database, kafka, oracle, after_publish, source):
    def held():
        return {event["aggregate_id"]: event["event_id"]
                for group in relay.report("held")["groups"] for event in group["events"]}

    relay.config["kafka"]["properties"] = ["message.max.bytes=20000"]
    relay.launch()
    oracle.write(["big"], pad=30000)
    oracle.write(["big", "small"], each=2)
    event = wait_for(held, "a hold")["big"]
    assert concerns(relay.report("status", status=1)) == {"event_held"}
    relay.ctl("retry", event)
    wait_for(lambda: database.value("SELECT isfinite(retry_at) FROM outboxd.holds"), "the try")
    relay.ctl("skip", event)
    oracle.write(["big"])
    records = kafka.read(oracle.topic, 5)
    assert [json.loads(record.value)["n"] for record in records if record.key == b"big"] == [2, 3, 4]
    wait_for(lambda: relay.report("status", status=None)["state"] == "idle", "the relay to be idle")
    assert database.sql("SELECT event_id FROM outboxd.skipped") == [(event,)]


def test_a_try_that_fails_after_a_skip_does_not_hold_the_aggregate_anew(relay, database, oracle, source):
    relay.database["routes"] = [{"event_type": "Counted", "topic": oracle.topic}]
    relay.launch()
    event = database.value("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                              VALUES (%s, 'a', 'Unrouted', '{}') RETURNING id""", [oracle.aggregate_type])
    oracle.write(["a"], each=2)
    wait_for(lambda: database.sql("TABLE outboxd.holds"), "a hold")
    database.sql("""CREATE TABLE put_back (due boolean);
        CREATE FUNCTION await_skip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT EXISTS (TABLE outboxd.skipped) LOOP PERFORM pg_sleep(0.01); END LOOP;
            INSERT INTO public.put_back VALUES (NEW.retry_at <= now());
            RETURN NEW;
        END $$;
        CREATE TRIGGER await_skip BEFORE INSERT ON outboxd.holds
            FOR EACH ROW EXECUTE FUNCTION await_skip()""")
    relay.ctl("retry")
    wait_for(lambda: database.sql("""SELECT pid FROM pg_stat_activity
                                     WHERE datname = current_database() AND wait_event = 'PgSleep'"""),
             "the try to fail")
    relay.ctl("skip", event)
    oracle.check()
    assert database.sql("SELECT due FROM put_back") == [(True,)]


def test_watch_goes_on_through_an_outage(relay, postgres_proxy):
    lines = relay.init().spawn_ctl("status", "--watch", stderr=subprocess.STDOUT).stdout
    assert next(lines).endswith(": down\n")
    postgres_proxy.refuse()
    assert any("could not connect" in line for line in islice(lines, 40))
    postgres_proxy.restore()
    assert any(line.endswith(": down\n") for line in islice(lines, 40))
