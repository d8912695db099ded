"""What the mock broker and Apache Kafka have in common: addresses, topics, and reading one back."""

import logging
from abc import ABC, abstractmethod
from contextlib import closing
from typing import Iterable, Iterator, Mapping, NamedTuple

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from . import process
from .process import HOST
from .wait import PATIENCE_S, wait_for

# The rig's own clients see every outage that a test causes, and have nothing to add about it.
_silent = logging.getLogger("rig.kafka")
_silent.disabled = True


def client_settings(bootstrap: str) -> dict[str, object]:
    return {"bootstrap.servers": bootstrap, "logger": _silent, "log_level": 0, "error_cb": lambda _: None,
            "socket.nagle.disable": True, "reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 200,
            "topic.metadata.refresh.fast.interval.ms": 50}


class Record(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    partition: int
    offset: int

    def header(self, name: str) -> str | None:
        value = dict(self.headers).get(name)
        return None if value is None else value.decode()


class Reader:
    """Reads an existing topic from its start, each record once. Fails if the broker has dropped any."""

    def __init__(self, bootstrap: str, topic: str) -> None:
        self.topic = topic
        self._next: dict[int, int] = {}
        self._consumer = Consumer({
            **client_settings(bootstrap), "group.id": process.unique("reader"), "enable.auto.commit": False,
            "auto.offset.reset": "error", "fetch.wait.max.ms": 25, "fetch.error.backoff.ms": 50,
            "queued.min.messages": 1_000_000,
        })
        self._assign()

    def _assign(self) -> None:
        def partitions() -> list[int]:
            return list(self._consumer.list_topics(self.topic, PATIENCE_S).topics[self.topic].partitions)

        added = [each for each in wait_for(partitions, f"topic {self.topic}") if each not in self._next]
        if added:
            self._next.update(dict.fromkeys(added, 0))
            self._consumer.incremental_assign([TopicPartition(self.topic, each, 0) for each in added])

    def poll(self, timeout: float = 0.05) -> list[Record]:
        """What has arrived, waiting at most `timeout` for the first record."""
        first = self._consumer.poll(timeout)
        records = []
        for message in [] if first is None else [first, *self._consumer.consume(10_000, 0)]:
            if message.error():
                raise KafkaException(message.error())
            partition, offset = message.partition(), message.offset()
            if offset != self._next[partition]:
                raise RuntimeError(f"the broker dropped records of {self.topic} before offset {offset}")
            self._next[partition] = offset + 1
            records.append(Record(message.key(), message.value(), message.headers() or [], partition, offset))
        return records

    def _end(self, partition: int) -> int:
        def offsets() -> tuple[int, int] | None:
            try:
                return self._consumer.get_watermark_offsets(TopicPartition(self.topic, partition), 5)
            except KafkaException:
                return None

        return wait_for(offsets, f"a leader of partition {partition} of {self.topic}")[1]

    def drain(self) -> Iterator[Record]:
        """The rest of what the topic holds now. Every partition needs a leader."""
        self._assign()
        ends = {partition: self._end(partition) for partition in self._next}
        while any(self._next[partition] < end for partition, end in ends.items()):
            yield from wait_for(self.poll, f"the rest of topic {self.topic}")

    def close(self) -> None:
        self._consumer.close()


class Kafka(process.Resource, ABC):
    """A cluster whose brokers are numbered from 1."""

    ports: list[int]

    @property
    def bootstrap(self) -> str:
        return ",".join(f"{HOST}:{port}" for port in self.ports)

    @abstractmethod
    def create_topic(self, topic: str, partitions: int = 4, replication: int = 1,
                     config: Mapping[str, object] | None = None) -> None:
        """Returns once the topic can be written to."""

    def write(self, topic: str,
              records: Iterable[tuple[str | None, str | None, Mapping[str, str]]]) -> None:
        """Each is a key, a value and headers. Returns once Kafka has them all."""
        failures = []
        producer = Producer({**client_settings(self.bootstrap), "partitioner": "murmur2", "max.in.flight": 1,
                             "on_delivery": lambda error, _: error and failures.append(error)})
        producer.list_topics(topic, PATIENCE_S)
        for key, value, headers in records:
            producer.produce(topic, value, key, headers=dict(headers))
        if producer.flush(PATIENCE_S) or failures:
            raise RuntimeError(f"could not write to {topic}: {failures[:1]}")

    def reader(self, topic: str) -> Reader:
        return Reader(self.bootstrap, topic)

    def read(self, topic: str, at_least: int = 0) -> list[Record]:
        """All of a topic, once it has that many records. Only each partition's are in order."""
        records: list[Record] = []

        def enough() -> bool:
            records.extend(reader.poll())
            return len(records) >= at_least

        with closing(self.reader(topic)) as reader:
            wait_for(enough, lambda: f"{at_least} records in {topic}, which has {len(records)}")
            return [*records, *reader.drain()]
