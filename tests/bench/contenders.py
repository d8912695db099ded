"""The programs that are compared. Each is made ready before the backlog is written, and started after."""

from __future__ import annotations

import subprocess
from abc import ABC, abstractmethod
from typing import Any, Callable, Mapping

from bench import meters
from bench.stage import STOCK_JVM, Trial
from rig import process
from rig.config import config_for
from rig.debezium import OUTBOXD_COLUMNS, Connect
from rig.postgres import program
from rig.proxy import KafkaProxy, Proxy
from rig.relay import BUILD, Relay


class Contender(process.Resource, ABC):
    pid: int
    settles = True  # marks or deletes the rows, which is part of its work
    timed_from_launch = False  # else from its first record, so that its start-up costs it nothing

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.trial = trial
        self.facts: dict[str, float] = {}  # reported with its figures

    @abstractmethod
    def start(self) -> None:
        ...

    @abstractmethod
    def require_alive(self) -> None:
        ...


Maker = Callable[[Trial], Contender]


class Outboxd(Contender):
    """On its defaults, but for `settings`, which go to each database."""

    timed_from_launch = True

    def __init__(self, trial: Trial, workers: int | None = None, round_trip_ms: int = 0, tls: bool = False,
                 unix: bool = False, **settings: Any) -> None:
        super().__init__(trial)
        self.settles = settings.get("after_publish") != "keep"
        stage = trial.stage
        config = {**config_for(stage.kafka.bootstrap, *trial.databases, **settings), "workers": workers}
        if tls:
            properties = ["security.protocol=SSL", f"ssl.ca.location={stage.certificate}"]
            config["kafka"] = {"brokers": stage.kafka.address("SSL"), "properties": properties}
        if unix:
            config["databases"][0]["conninfo"] = trial.database.conninfo(host=str(stage.postgres.folder))
        if round_trip_ms:
            postgres = self._owned.enter_context(Proxy(stage.postgres.port))
            kafka = self._owned.enter_context(KafkaProxy(stage.kafka))
            postgres.delay(round_trip_ms / 1000)
            kafka.delay(round_trip_ms / 1000)
            config["kafka"]["brokers"] = kafka.bootstrap
            config["databases"][0]["conninfo"] = trial.database.conninfo(port=postgres.port)
        self.relay = self._owned.enter_context(Relay(config)).init()

    def start(self) -> None:
        self.relay.start(wait=False)
        self.pid = self.relay.pid

    def require_alive(self) -> None:
        if not self.relay.running:
            raise RuntimeError(f"outboxd has exited:\n{self.relay.log[-4000:]}")


class Textbook(Contender):
    def __init__(self, trial: Trial, batch: int, tick_ms: int = 0) -> None:
        super().__init__(trial)
        self._argv = [BUILD / "tests/bench/textbook", trial.database.conninfo(), trial.stage.kafka.bootstrap,
                      trial.database.name, str(batch), str(tick_ms)]
        self.facts = {"batch": batch}

    def start(self) -> None:
        self._child: subprocess.Popen = process.spawn(self._argv)
        self._owned.callback(process.kill, self._child)
        self.pid = self._child.pid

    def require_alive(self) -> None:
        if self._child.poll() is not None:
            raise RuntimeError(f"the textbook relay exited with status {self._child.returncode}")


# The same headers as outboxd's, but for the constant `source`, which would cost Debezium another transform.
SAME_RECORDS = {
    **OUTBOXD_COLUMNS,
    "transforms.outbox.table.fields.additional.placement": "event_type:header,aggregate_type:header",
    "producer.override.acks": "all",
}
CONNECT_JVM = ("-Xms256m", "-Xmx2g", *STOCK_JVM)
TUNED_JVM = ("-Xms1g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+UseCompactObjectHeaders")
LEAN = {"extended.headers.enabled": "false", "producer.override.enable.idempotence": "true"}
FOR_THROUGHPUT = {
    **LEAN, "max.batch.size": 8192, "max.queue.size": 32768, "max.queue.size.in.bytes": 128 << 20,
    "poll.interval.ms": 5, "producer.override.batch.size": 512 << 10, "producer.override.linger.ms": 20,
    "producer.override.buffer.memory": 128 << 20,
}
FOR_LATENCY = {**LEAN, "poll.interval.ms": 1, "producer.override.linger.ms": 0}


class Debezium(Contender):
    """A connector that already streams, in a warm worker. Until start(), the whole worker is frozen."""

    settles = False

    def __init__(self, trial: Trial, connect: Connect, tuning: Mapping[str, object]) -> None:
        super().__init__(trial)
        self._connect = connect
        self.pid = connect.pid
        connect.thaw()
        self._owned.callback(connect.freeze)
        for database in trial.databases:
            self._owned.callback(self._remove, connect.add(database, {**SAME_RECORDS, **tuning}))
        connect.freeze()

    def _remove(self, name: str) -> None:
        self._connect.thaw()
        self._connect.require_healthy(name)
        self._connect.remove(name)

    def start(self) -> None:
        meters.forget_peak_rss(self.pid)
        self._connect.thaw()

    def require_alive(self) -> None:
        if process.process_state(self.pid) == "Z":
            raise RuntimeError(f"Kafka Connect has exited:\n{process.read_log(self._connect.log)[-4000:]}")


def sql_alone(trial: Trial, batch: int = 5000) -> process.Argv:
    """A command that reads the backlog and marks it, by ranges of seq, and publishes nothing."""
    script = trial.make_folder() / "script.sql"
    ranges = (f"published_at IS NULL AND seq + 0 > {low} AND seq + 0 <= {low + batch}"
              for low in range(0, trial.written, batch))
    script.write_text("SET enable_seqscan = off;\n" + "".join(
        f"COPY (SELECT id, aggregate_type, aggregate_id, event_type, headers, payload FROM outbox"
        f" WHERE {rows} ORDER BY seq + 0) TO STDOUT (FORMAT binary);\n"
        f"UPDATE outbox SET published_at = now() WHERE {rows};\n"
        for rows in ranges))
    return [program("psql"), "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--output=/dev/null",
            f"--file={script}", trial.database.conninfo()]
