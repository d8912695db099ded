"""The servers that all runs share, and the databases and topics that each run has to itself."""

from __future__ import annotations

import re
import subprocess
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Sequence

from confluent_kafka import OFFSET_END, Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic

from bench.workload import Workload
from rig import process
from rig.apache import ApacheKafka
from rig.debezium import Connect
from rig.judge import Judge
from rig.kafka import client_settings
from rig.postgres import Postgres, program
from rig.wait import PATIENCE_S, wait_for

# What Kafka's own start scripts pass, to the broker and to Connect alike, besides the heap's size.
STOCK_JVM = ("-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35",
             "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15")
# Durable, as in production. Checkpoints come between the runs, and not by chance within one.
POSTGRES = {"shared_buffers": "1GB", "max_wal_size": "16GB", "checkpoint_timeout": "1h",
            "max_connections": 400, "max_replication_slots": 120, "max_wal_senders": 120,
            "wal_sender_timeout": "30min"}
BROKER = {"log.segment.delete.delay.ms": 0, "log.initial.task.delay.ms": 0}
WRITERS = 8


class Stage(process.Resource):
    def __init__(self, scale: float, seconds: int) -> None:
        super().__init__()
        self.scale, self.seconds = scale, seconds
        self.repeats = 1
        self.connects: dict[str, Connect] = {}
        self.warm_for_live: set[str] = set()
        self.own = self._owned.enter_context
        self.folder = self.make_folder()

    @cached_property
    def postgres(self) -> Postgres:
        return self.own(Postgres(POSTGRES))

    @cached_property
    def certificate(self) -> Path:
        """Signs itself. Its key is in the same file."""
        pem = self.folder / "server.pem"
        process.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", pem, "-out", pem,
                     "-subj", f"/CN={process.HOST}", "-addext", f"subjectAltName=IP:{process.HOST}"])
        return pem

    @cached_property
    def kafka(self) -> ApacheKafka:
        tls = {"ssl.keystore.type": "PEM", "ssl.keystore.location": self.certificate}
        return self.own(ApacheKafka(properties=BROKER | tls, listeners={"SSL": "SSL"},
                                    jvm=("-Xms1g", "-Xmx1g", *STOCK_JVM)))


class Pgbench(process.Resource):
    """Runs a script for a time, from now."""

    def __init__(self, conninfo: str, script: str, seconds: int, options: Sequence[str]) -> None:
        super().__init__()
        file = self.make_folder() / "script.sql"
        file.write_text(script)
        self._child = process.spawn([program("pgbench"), "--no-vacuum", "--protocol=prepared",
                                     f"--file={file}", f"--time={seconds}", *options, conninfo],
                                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self._owned.callback(process.kill, self._child)

    def transactions(self) -> int:
        """Waits for the end."""
        output = self._child.communicate()[0]
        if self._child.returncode != 0:
            raise RuntimeError(f"pgbench failed:\n{output}")
        return int(re.findall(r"transactions actually processed: (\d+)", output)[0])


class Trial(process.Resource):
    """New databases with an empty outbox each, and new topics. Counts what is written to them."""

    def __init__(self, stage: Stage, workload: Workload) -> None:
        super().__init__()
        self.stage, self.workload = stage, workload
        self.written = 0
        self._type_prefix = process.unique("order") + "_"
        self.topics = [f"outbox.event.{self._type_prefix}{number}" for number in range(workload.topics)]
        self.databases = [stage.postgres.create_database() for _ in range(workload.databases)]
        self.database = self.databases[0]
        for database in self.databases:
            self._owned.callback(database.drop)
            database.sql((process.ROOT / "sql/outbox.sql").read_text())
        self._create_topics()
        self._consumer = self._owned.enter_context(closing(Consumer({
            **client_settings(stage.kafka.bootstrap), "group.id": "bench", "enable.auto.commit": False,
            "fetch.wait.max.ms": 25, "queued.min.messages": 10_000_000,
            "queued.max.messages.kbytes": 1 << 20})))
        wait_for(self._topics_answer, "the topics' leaders", 4 * PATIENCE_S)

    def _create_topics(self) -> None:
        kafka, partitions = self.stage.kafka, self.workload.partitions
        kafka.finish(kafka.admin.create_topics([NewTopic(topic, partitions, 1) for topic in self.topics]))
        self._owned.callback(lambda: kafka.finish(kafka.admin.delete_topics(self.topics)))

    def _partitions(self, offset: int) -> list[TopicPartition]:
        return [TopicPartition(topic, partition, offset)
                for topic in self.topics for partition in range(self.workload.partitions)]

    def _topics_answer(self) -> bool:
        try:
            return self.in_kafka() == 0
        except KafkaException:
            return False

    def in_kafka(self) -> int:
        """How many records the topics hold: one small request, whatever their number."""
        ends = self._consumer.offsets_for_times(self._partitions(OFFSET_END), PATIENCE_S)
        if failed := [end.error for end in ends if end.error]:
            raise KafkaException(failed[0])
        return sum(end.offset for end in ends)

    def write_history(self) -> None:
        if self.workload.published_rows:
            self.database.sql(self.workload.history())
            self.database.sql("VACUUM (ANALYZE) outbox")
            self.database.sql("CHECKPOINT")

    def write_backlog(self) -> int:
        each = self.workload.events // len(self.databases)
        for database in self.databases:
            database.sql(self.workload.backlog(self._type_prefix, process.unique("b"), each))
        self.database.sql("CHECKPOINT")
        self.written += each * len(self.databases)
        return each * len(self.databases)

    def write_at_once(self, count: int) -> None:
        lane = f"'{process.unique('s')}'"
        self.database.sql(self.workload.insert(self._type_prefix, lane, "0", str(count - 1)))
        self.written += count

    def write_one(self) -> None:
        self.write_at_once(1)

    def write_live(self, seconds: int) -> int:
        """Writes at the workload's rate, with Poisson arrivals. Returns how many events that came to."""
        each = self.workload.per_live_transaction
        script = self.workload.pgbench_script(self._type_prefix, process.unique("l"))
        options = [f"--client={WRITERS}", f"--rate={self.workload.rate / each}", "--define=next=0"]
        with Pgbench(self.database.conninfo(), script, seconds, options) as writers:
            count = writers.transactions() * each
        self.written += count
        return count

    def check_delivery(self) -> int:
        """Reads everything back, and returns the duplicates. Fails unless each event is there, in order."""
        judge, keys, left = Judge(), set(), self.in_kafka()
        self._consumer.assign(self._partitions(0))
        while left > 0:
            messages = wait_for(lambda: self._consumer.consume(min(left, 10_000), 0.1), "the topics' records")
            for message in messages:
                if message.error():
                    raise KafkaException(message.error())
                key, value = message.key().decode(), message.value()
                keys.add(key)
                # jsonb prints its shortest key first: {"n": 12, ...
                judge.see(key, int(value[6:value.index(b",")]), 0)
            left -= len(messages)
        self._consumer.unassign()
        verdict = judge.verdict((key, judge.highest(key), 0) for key in keys)
        if not verdict.ok or judge.arrived != self.written:
            raise AssertionError(f"{self.written} events were written and {judge.arrived} arrived: {verdict}")
        return verdict.duplicates
