"""librdkafka's built-in broker: starts at once, needs no Java, and fails on command.

It checks neither sequence numbers nor sizes, creates any topic that is asked for, and keeps only the
last 5 MiB of a partition. What depends on those needs Apache Kafka.
"""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Mapping

from . import process
from .kafka import Kafka

# Kafka's numbers for its requests. Its error codes are in confluent_kafka.KafkaError.
PRODUCE = 0
METADATA = 3
INIT_PRODUCER_ID = 22


class MockKafka(Kafka):
    def __init__(self, brokers: int = 1) -> None:
        super().__init__()
        self._lock = threading.Lock()
        argv = [sys.executable, "-IS", Path(__file__).with_name("mock_host.py"), str(brokers)]
        self._child = process.spawn(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._owned.enter_context(self._child)
        self._owned.callback(self._child.kill)
        self.ports = [int(address.rpartition(":")[2]) for address in self._reply().split(",")]

    def _reply(self) -> str:
        if line := self._child.stdout.readline():
            return line
        raise RuntimeError(f"the mock broker exited with status {self._child.wait()}")

    def _call(self, function: str, *arguments: str | int, void: bool = False) -> None:
        with self._lock:
            print(json.dumps([function, *arguments]), file=self._child.stdin, flush=True)
            code = int(self._reply())
        if code and not void:
            raise RuntimeError(f"rd_kafka_mock_{function}{arguments} failed with error {code}")

    def create_topic(self, topic: str, partitions: int = 4, replication: int = 1,
                     config: Mapping[str, object] | None = None) -> None:
        if config:
            raise ValueError("the mock broker has no topic settings")
        self._call("topic_create", topic, partitions, replication)

    def stop(self, broker: int = 1) -> None:
        """The broker drops its connections and takes no more. It keeps its data and its partitions."""
        self._call("broker_set_down", broker)

    def start(self, broker: int = 1) -> None:
        self._call("broker_set_up", broker)

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def set_leader(self, topic: str, partition: int, broker: int) -> None:
        """Broker -1 leaves the partition without a leader."""
        self._call("partition_set_leader", topic, partition, broker)

    def set_topic_error(self, topic: str, code: int) -> None:
        """Metadata reports this error for the topic, until it is set to 0."""
        self._call("topic_set_error", topic, code, void=True)

    def set_rtt(self, milliseconds: int, broker: int = 1) -> None:
        self._call("broker_set_rtt", broker, milliseconds)

    def push_errors(self, *codes: int, request: int = PRODUCE) -> None:
        """The next requests of this kind fail with these codes, one each; 0 lets one pass."""
        for first in range(0, len(codes), 100):
            some = codes[first:first + 100]
            self._call("push_request_errors", request, len(some), *some, void=True)

    def push_replies(self, *replies: tuple[int, int], request: int = PRODUCE, broker: int = 1) -> None:
        """As push_errors, for one broker and with a delay each: (code, milliseconds)."""
        for code, milliseconds in replies:
            self._call("broker_push_request_error_rtts", broker, request, 1, code, milliseconds)

    def clear_errors(self, request: int = PRODUCE) -> None:
        self._call("clear_request_errors", request, void=True)
