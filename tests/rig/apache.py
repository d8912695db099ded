"""Apache Kafka in KRaft mode, from the jars that pom.xml names."""

import fcntl
import hashlib
import os
import signal
import socket
import struct
import subprocess
import uuid
from base64 import urlsafe_b64encode
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Mapping, Sequence

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from . import process
from .kafka import Kafka, client_settings
from .process import HOST
from .wait import PATIENCE_S, wait_for

POM = Path(__file__).with_name("pom.xml")
# Starts fast and stays small. A benchmark wants the optimising compiler and more heap.
QUICK_JVM = ("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")

DELETE_RECORDS = 21


def classpath(profile: str) -> str:
    """Fetches the jars of one of the pom's profiles on first use, into the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "outboxd")
    jars = cache / f"{profile}-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            process.run(["mvn", "--batch-mode", "--quiet", "--file", POM, "--activate-profiles", profile,
                         f"-DoutputDirectory={partial}"])
            partial.rename(jars)
    return f"{jars}/*"


def java(profile: str, jvm: Sequence[str]) -> list[str]:
    """A command line, up to the main class."""
    return ["java", *jvm, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classpath(profile)]


class RemoteKafka(Kafka):
    """The topics of an Apache Kafka that may belong to another process."""

    def __init__(self, ports: Sequence[int]) -> None:
        super().__init__()
        self.ports = list(ports)

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(client_settings(self.bootstrap))

    @staticmethod
    def finish(futures: Mapping[object, Future]) -> list:
        return [future.result(PATIENCE_S) for future in futures.values()]

    def _ask(self, broker: int, request: bytes) -> bytes:
        with socket.create_connection((HOST, self.ports[broker - 1]), PATIENCE_S) as link:
            link.sendall(struct.pack(">i", len(request)) + request)
            with link.makefile("rb") as replies:
                return replies.read(int.from_bytes(replies.read(4), "big"))

    def leaders(self, topic: str) -> dict[int, int]:
        """Each partition's leader, or -1. Empty for an unknown topic, which this does not create."""
        found = self.admin.list_topics(timeout=PATIENCE_S).topics.get(topic)
        return {number: each.leader for number, each in found.partitions.items()} if found else {}

    def _wait_for_leaders(self, topic: str, partitions: int) -> None:
        wait_for(lambda: sum(leader > 0 for leader in self.leaders(topic).values()) == partitions,
                 f"the leaders of {topic}")

    def create_topic(self, topic: str, partitions: int = 4, replication: int = 1,
                     config: Mapping[str, object] | None = None) -> None:
        settings = {name: str(value) for name, value in (config or {}).items()}
        self.finish(self.admin.create_topics([NewTopic(topic, partitions, replication, config=settings)]))
        self._wait_for_leaders(topic, partitions)

    def add_partitions(self, topic: str, total: int) -> None:
        self.finish(self.admin.create_partitions([NewPartitions(topic, total)]))
        self._wait_for_leaders(topic, total)

    def alter_topic(self, topic: str, config: Mapping[str, object]) -> None:
        """Replaces all of the topic's own settings."""
        settings = {name: str(value) for name, value in config.items()}
        self.finish(self.admin.alter_configs([ConfigResource("topic", topic, set_config=settings)]))

        def applied() -> bool:
            [current] = self.finish(self.admin.describe_configs([ConfigResource("topic", topic)]))
            return all(current[name].value == value for name, value in settings.items())

        wait_for(applied, f"the new settings of {topic}")

    def is_in_sync(self) -> bool:
        """Whether every replica of every partition is."""
        return all(len(partition.isrs) == len(partition.replicas)
                   for topic in self.admin.list_topics(timeout=PATIENCE_S).topics.values()
                   for partition in topic.partitions.values())

    def move_leaders(self, topic: str) -> None:
        """Makes another replica of each partition the preferred one, and waits until the controller has
        acted on that: set leader.imbalance.check.interval.seconds low."""
        partitions = self.admin.list_topics(timeout=PATIENCE_S).topics[topic].partitions
        orders = {number: sorted(each.replicas, key=lambda broker: (broker <= each.leader, broker))
                  for number, each in partitions.items()}
        # librdkafka has no call for AlterPartitionReassignments. Each length here is one more than the count.
        request = struct.pack(">hhihxiBB", 45, 0, 0, -1, 10_000, 2, len(topic) + 1) + topic.encode()
        request += bytes([len(orders) + 1])
        for number, order in orders.items():
            request += struct.pack(f">iB{len(order)}ix", number, len(order) + 1, *order)
        request += bytes(2)
        self._ask(1, request)
        wait_for(lambda: self.leaders(topic) == {number: order[0] for number, order in orders.items()},
                 f"the new leaders of {topic}", 15)

    def delete_records(self, topic: str, partition: int, before: int) -> None:
        """As kafka-delete-records.sh. This client library lacks the request, so it is written out here."""
        name = topic.encode()
        request = struct.pack(f">hhihih{len(name)}siiqi", DELETE_RECORDS, 0, 1, -1, 1, len(name), name,
                              1, partition, before, int(PATIENCE_S * 1000))
        reply = self._ask(self.leaders(topic)[partition], request)
        if struct.unpack(">qh", reply[-10:]) != (before, 0):
            raise RuntimeError(f"the records of {topic} were not deleted: {reply!r}")

    def delete_topic(self, topic: str) -> None:
        self.finish(self.admin.delete_topics([topic]))
        wait_for(lambda: not self.leaders(topic), f"{topic} to go")


class ApacheKafka(RemoteKafka):
    """A running cluster. Each broker is also a controller, so most of them must be up for any change.

    `listeners` adds to the plain one, as {name: security protocol}; see address(). `format_arguments` go
    to the storage tool, for --add-scram. Topics are not created on demand unless `properties` say so.
    """

    def __init__(self, brokers: int = 1, properties: Mapping[str, object] | None = None,
                 listeners: Mapping[str, str] | None = None, format_arguments: Sequence[str] = (),
                 jvm: Sequence[str] = QUICK_JVM) -> None:
        super().__init__([])
        self.folder = self.make_folder()
        self.brokers = range(1, brokers + 1)
        self._java = java("broker", jvm)
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._ports = {name: [self.reserve_port() for _ in self.brokers] for name in self._protocols}
        self.ports = self._ports["PLAINTEXT"]
        self._children: dict[int, subprocess.Popen] = {}
        self._owned.callback(lambda: [self.kill(broker) for broker in self._children])
        cluster_id = urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")

        def prepare(broker: int) -> None:
            settings = {**self._properties(broker), **(properties or {})}
            self._file(broker).write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
            process.run([*self._java, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}",
                         "--config", self._file(broker), *format_arguments])
            self.start(broker, wait=False)

        with ThreadPoolExecutor() as pool:
            list(pool.map(prepare, self.brokers))
        for broker in self.brokers:
            self.start(broker)

    def _file(self, broker: int) -> Path:
        return self.folder / f"{broker}.properties"

    def _properties(self, broker: int) -> dict[str, object]:
        addresses = ",".join(f"{name}://{HOST}:{ports[broker - 1]}" for name, ports in self._ports.items())
        voters = zip(self.brokers, self._ports["CONTROLLER"])
        return {
            "node.id": broker,
            "process.roles": "broker,controller",
            "log.dirs": self.folder / f"{broker}.data",
            "listeners": addresses,
            "advertised.listeners": addresses,
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{voter}@{HOST}:{port}" for voter, port in voters),
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": len(self.brokers),
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "log.cleaner.backoff.ms": 250,
            "log.retention.check.interval.ms": 500,
            "log.initial.task.delay.ms": 0,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
        }

    def log(self, broker: int = 1) -> Path:
        return self.folder / f"{broker}.log"

    def address(self, listener: str) -> str:
        """The bootstrap list of one of the extra listeners."""
        return ",".join(f"{HOST}:{port}" for port in self._ports[listener])

    def _serves(self, broker: int) -> bool:
        port = self.ports[broker - 1]
        if not process.is_listening(port):
            return False
        try:
            return broker in AdminClient(client_settings(f"{HOST}:{port}")).list_topics(timeout=2).brokers
        except KafkaException:
            return False

    def start(self, broker: int = 1, wait: bool = True) -> None:
        if broker not in self._children or self._children[broker].poll() is not None:
            self._children[broker] = process.spawn([*self._java, "kafka.Kafka", self._file(broker)],
                                                   self.log(broker))
        if wait:
            process.wait_until_up(self._children[broker], self.log(broker), lambda: self._serves(broker))

    def stop(self, broker: int = 1) -> None:
        """A controlled shutdown, which hands the broker's partitions over first."""
        self.thaw(broker)
        self._children[broker].terminate()
        self._children[broker].wait(PATIENCE_S)

    def kill(self, broker: int = 1) -> None:
        process.kill(self._children[broker])

    def freeze(self, broker: int = 1) -> None:
        self._children[broker].send_signal(signal.SIGSTOP)

    def thaw(self, broker: int = 1) -> None:
        self._children[broker].send_signal(signal.SIGCONT)
