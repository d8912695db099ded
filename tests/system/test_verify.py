"""outboxctl verify. Most tests write both the table and the topic, so that they can disagree."""

import json
import os
import subprocess

import pytest

from rig.process import unique
from rig.relay import BUILD
from rig.wait import wait_for

KINDS = ("missing", "out_of_order", "not_last", "duplicated", "mended", "committed_late", "expired",
         "compacted", "before_init")


class History:
    """Events are named by aggregate and number, as in "a1". A name that ends in "!" is a tombstone."""

    def __init__(self, relay, database, kafka):
        self.relay, self.database, self.kafka = relay, database, kafka
        self.topic = unique("events")
        relay.database["routes"] = [{"topic": self.topic}]
        database.sql("""CREATE TABLE outbox (
            event_id text, id bigserial, aggregate_id text, payload text,
            created_at timestamptz DEFAULT now(), published_at timestamptz DEFAULT NULL)""")
        self.mark("z0", age="1 minute")
        relay.init()

    def mark(self, names, age="0"):
        self.database.sql("""
            INSERT INTO outbox (event_id, aggregate_id, payload, published_at)
            SELECT name, left(name, 1), CASE WHEN name !~ '!$' THEN name END, now() - %s::interval
            FROM unnest(%s) name""", [age, names.split()])

    def send(self, names, source=None):
        headers = {"source": source or self.database.name}
        self.kafka.write(self.topic, [(name[0], None if name[-1] == "!" else name, {"id": name, **headers})
                                      for name in names.split()])

    def verify(self, *arguments, status=0):
        self.report = self.relay.report("verify", *arguments, status=status)
        return {kind: " ".join(event["event_id"] for event in self.report[kind]["events"])
                for kind in KINDS[:-1] if self.report[kind]["count"]}

    def mend(self):
        path = f"{BUILD}:{os.environ['PATH']}"
        subprocess.run(["bash", "-c", self.report["replay"]], stdin=subprocess.DEVNULL, check=True,
                       env={**os.environ, "PATH": path})


@pytest.fixture
def history(relay, database, kafka):
    return History(relay, database, kafka)


def test_verify_names_what_is_wrong_and_its_command_mends_it(history, kafka, database):
    kafka.create_topic(history.topic)
    hostile = "e'$(exit)\\\x1b"
    history.mark("x1", age="2 hours")
    history.mark(f"a1 a2 a3 b1 b2 b3 c1 c2 d1 d2 {hostile} f'1 g1 g2")
    database.sql("UPDATE outbox SET published_at = now() WHERE event_id = 'g1'")
    database.sql("INSERT INTO outbox (event_id, aggregate_id) VALUES ('pending', 'a')")
    history.send("a1 a3 b3 b1 b2 c1 c2 c1 c2 d1 g2 g1 unknown")
    history.send("d2", source="another")
    assert history.verify(status=1) == {"missing": f"a2 d2 {hostile} f'1", "out_of_order": "b1 b2",
                                        "duplicated": "c1 c2", "committed_late": "g1"}
    assert (history.report["events"], history.report["before_init"]["count"]) == (15, 1)
    text = history.relay.ctl("verify", status=1).stdout
    assert "4 missing" in text and history.report["replay"] in text and "\x1b" not in text
    history.mend()
    assert history.verify()["mended"] == "a2 b1 b2"
    assert history.verify("--since", "3h", "--until", "1h", status=1) == {"missing": "x1"}

    history.mark(" ".join(f"m{n}" for n in range(30)))
    assert len(history.verify("--limit=2", status=1)["missing"].split()) == 2
    assert history.report["missing"]["count"] == 30 and "--since" in history.report["replay"]
    history.mend()
    assert "missing" not in history.verify()


@pytest.mark.parametrize("settling", ["mark", "keep"])
def test_the_streams_commit_order_is_no_fault(relay, database, kafka, oracle, settling):
    relay.database.update(source="wal", after_publish=settling)
    relay.launch()
    with database.transaction() as slow:
        oracle.write(["unlocked"], connection=slow)
        database.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type)
                        VALUES (%s, 'unlocked', 'Quick')""", [oracle.aggregate_type])
    kafka.read(oracle.topic, at_least=2)
    if settling == "mark":
        database.wait_until_settled()
        database.sql("UPDATE outbox SET published_at = now()")  # as when one batch has both
    assert relay.report("verify")["committed_late"]["count"] == 1


def test_under_the_stream_disorder_is_a_fault_where_the_times_prove_it(history, kafka, database):
    kafka.create_topic(history.topic)
    history.relay.database["source"] = "wal"
    history.relay.init()
    for names in ("a1", "a2", "b1 b2 b3 c1 c2"):
        history.mark(names)
    database.sql("""UPDATE outbox SET created_at = '2001-01-01' WHERE event_id ~ '^[bc]';
                    UPDATE outbox SET created_at = created_at + '1 us' WHERE event_id IN ('b1', 'b2')""")
    history.send("a2 a1 b3 b2 b1 c2 c1")
    assert history.verify(status=1) == {"out_of_order": "a1 b1", "committed_late": "b2 c1"}


@pytest.mark.mock
def test_what_cannot_be_compared_is_an_error_and_never_a_verdict(history, relay, kafka):
    def failure(*arguments, status=1):
        done = relay.ctl("--json", "verify", *arguments, status=status)
        assert status != 1 or "missing" not in json.loads(done.stdout)["databases"][0]
        return done.stderr

    history.mark("a1")
    for bad in ("1", "1 hour", "-1h", "10:00", ""):
        assert "takes an age" in failure("--since", bad, status=64)
    assert "out of range" in failure("--since", "2027-13-01")
    assert "is not before --until" in failure("--since", "1h", "--until", "2h")
    assert "is not before now" in failure("--since", "2999-01-01 08:00")
    kafka.close()
    assert "could not connect to Kafka" in failure()
    relay.env["TMPDIR"] = str(relay.folder / "nowhere")
    assert "Set TMPDIR" in failure()
    relay.database["after_publish"] = "delete"
    assert "keeps nothing to compare" in failure()


@pytest.mark.apache
def test_deleted_records_are_lost_unless_retention_accounts_for_them(history, kafka):
    kafka.create_topic(history.topic, partitions=1)
    history.mark("a1 b1 a2 b2 a3 b3 a4")
    history.send("a1 b1 a2 b2 b3 a4")
    kafka.delete_records(history.topic, 0, before=2)
    assert history.verify(status=1) == {"missing": "a1 b1 a3"}
    assert history.report["notes"] == []
    kafka.alter_topic(history.topic, {"retention.bytes": 1 << 30})
    assert history.verify(status=1) == {"expired": "a1 b1", "missing": "a3"}

    kafka.alter_topic(history.topic, {"retention.ms": 1})
    wait_for(lambda: history.verify(status=None) == {"expired": "a1 b1 a2 b2 a3 b3 a4"}, "retention")
    assert history.report["ok"]
    kafka.delete_topic(history.topic)
    assert history.verify(status=1) == {"missing": "a1 b1 a2 b2 a3 b3 a4"}
    assert history.report["notes"] == [f"Topic {history.topic} does not exist."]
    assert not kafka.leaders(history.topic)


@pytest.mark.apache
def test_compaction_is_no_loss_but_a_lost_last_word_is(history, kafka, database):
    settings = {"cleanup.policy": "compact", "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0.0}
    kafka.create_topic(history.topic, partitions=1, config=settings)
    history.mark("a1 a2 a3 b1 b2 c1 c2! d1 d2 e1 e2")
    database.sql("UPDATE outbox SET published_at = now() WHERE event_id = 'e1'")
    history.send("a1 a3 b1 c1 c2! d1 d2 d1 e2 e1 e1")
    assert history.verify(status=1) == {"missing": "a2 b2", "not_last": "d2", "duplicated": "d1 e1",
                                        "committed_late": "e1"}

    def compacted():
        history.send("filler", source="another")
        return history.verify(status=1) == {"compacted": "a1 a2 c1 c2! e2", "missing": "b2 d2"}

    kafka.alter_topic(history.topic, {**settings, "segment.ms": 1})
    wait_for(compacted, lambda: f"compaction, not {history.verify(status=None)}")
    history.mend()
    assert "missing" not in history.verify()
