"""TCP proxies that fail on command, so that a test can have an outage of a server that others share."""

import socket
import threading
import time
from contextlib import suppress
from itertools import chain
from queue import SimpleQueue
from typing import Callable, Iterator, Mapping

from . import process
from .kafka import Kafka
from .process import HOST

Chunks = Callable[[socket.socket], Iterator[bytes]]


def _as_received(source: socket.socket) -> Iterator[bytes]:
    return iter(lambda: source.recv(1 << 16), b"")


def _hang_up(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class _Link:
    """One client's connection. Once silent, it passes nothing ever again, not even its end."""

    def __init__(self, client: socket.socket, silent: bool) -> None:
        self.client = client
        self.server = socket.socket()
        self.silent = silent
        for each in (self.client, self.server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Proxy(process.Resource):
    """Listens on `port` and forwards to the port `target`, which may be changed at any time."""

    def __init__(self, target: int, replies: Chunks = _as_received) -> None:
        super().__init__()
        self.target = target
        self.port = self.reserve_port()
        self.accepted = 0
        self._replies = replies
        self._misdirected: bytes | None = None
        self._lock = threading.Lock()
        self._links: set[_Link] = set()
        self._listener: socket.socket | None = None
        self._requests_flow = threading.Event()
        self._replies_flow = threading.Event()
        self._owned.callback(self._let_flow)
        self._owned.callback(self.refuse)
        self.restore()

    def cut(self) -> None:
        """Ends the present connections. New ones work."""
        with self._lock:
            for link in self._links:
                _hang_up(link.client, link.server)

    def refuse(self) -> None:
        """As a server that is down: ends the present connections and refuses new ones."""
        if self._listener:
            _hang_up(self._listener)
            self._acceptor.join()
            self._listener = None
        self.cut()

    def blackhole(self) -> None:
        """As a vanished host: present and new connections stay open and silent, even after restore()."""
        with self._lock:
            self._silent = True
            for link in self._links:
                link.silent = True

    def freeze(self) -> None:
        """As a stopped process: everything waits, and goes on after restore()."""
        self._requests_flow.clear()
        self.withhold_replies()

    def withhold_replies(self) -> None:
        """The server acts on requests, but the client hears of it only after restore()."""
        self._replies_flow.clear()

    def _let_flow(self) -> None:
        self._requests_flow.set()
        self._replies_flow.set()

    def delay(self, seconds: float) -> None:
        """Holds each reply back for this long."""
        self._delay = seconds

    def misdirect(self, topic: str) -> None:
        """The next Produce request for the topic names one that does not exist, and fails for that."""
        self._misdirected = topic.encode()

    def _requests(self, client: socket.socket) -> Iterator[bytes]:
        for chunk in _as_received(client):
            if (topic := self._misdirected) and chunk[4:6] == b"\0\0" and topic in chunk:
                self._misdirected = None
                chunk = chunk.replace(topic, topic.upper(), 1)
            yield chunk

    def restore(self) -> None:
        self._silent = False
        self._delay = 0.0
        self._let_flow()
        if not self._listener:
            self._listener = socket.create_server((HOST, self.port))
            self._acceptor = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
            self._acceptor.start()

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):
            while True:
                client = listener.accept()[0]
                with self._lock:
                    link = _Link(client, self._silent)
                    self._links.add(link)
                    self.accepted += 1
                threading.Thread(target=self._serve, args=[link], daemon=True).start()

    def _serve(self, link: _Link) -> None:
        with link.client, link.server:
            if link.silent or link.server.connect_ex((HOST, self.target)) == 0:
                chunks = self._delayed(self._replies(link.server))
                replies = threading.Thread(target=self._pump, args=[link, chunks, link.client], daemon=True)
                replies.start()
                self._pump(link, self._requests(link.client), link.server)
                replies.join()
            with self._lock:
                self._links.remove(link)

    def _delayed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Reads on while a chunk waits, as a long wire does: a delay must not limit the bandwidth."""
        wire: SimpleQueue[tuple[float, bytes] | None] = SimpleQueue()

        def feed(first: bytes) -> None:
            with suppress(OSError):
                for chunk in chain([first], chunks):
                    wire.put((time.monotonic() + self._delay, chunk))
            wire.put(None)

        for chunk in chunks:
            if self._delay:
                threading.Thread(target=feed, args=[chunk], daemon=True).start()
                break
            yield chunk
        else:
            return
        for due, chunk in iter(wire.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            yield chunk

    def _pump(self, link: _Link, chunks: Iterator[bytes], sink: socket.socket) -> None:
        flow = self._replies_flow if sink is link.client else self._requests_flow
        with suppress(OSError):
            for chunk in chunks:
                flow.wait()
                if not link.silent:
                    sink.sendall(chunk)
        flow.wait()
        if not link.silent:
            _hang_up(link.client, link.server)


def _kafka_replies(detours: Mapping[int, int]) -> Chunks:
    """Brokers tell clients where to find them. This puts the proxies' ports into those answers."""
    def address(port: int) -> bytes:
        return HOST.encode() + port.to_bytes(4, "big")

    def replies(source: socket.socket) -> Iterator[bytes]:
        with source.makefile("rb") as stream:
            while size := stream.read(4):
                reply = stream.read(int.from_bytes(size, "big"))
                for port, detour in detours.items():
                    reply = reply.replace(address(port), address(detour))
                yield size + reply

    return replies


class KafkaProxy(process.Resource):
    """A Proxy for each plain-text broker. A client that starts from `bootstrap` never gets around them."""

    def __init__(self, kafka: Kafka) -> None:
        super().__init__()
        detours: dict[int, int] = {}
        replies = _kafka_replies(detours)
        self.brokers = [self._owned.enter_context(Proxy(port, replies)) for port in kafka.ports]
        detours.update((proxy.target, proxy.port) for proxy in self.brokers)
        self.bootstrap = ",".join(f"{HOST}:{proxy.port}" for proxy in self.brokers)

    @property
    def accepted(self) -> int:
        return sum(proxy.accepted for proxy in self.brokers)

    def _on_all(self, action: Callable[[Proxy], None]) -> None:
        for proxy in self.brokers:
            action(proxy)

    def cut(self) -> None:
        self._on_all(Proxy.cut)

    def refuse(self) -> None:
        self._on_all(Proxy.refuse)

    def blackhole(self) -> None:
        self._on_all(Proxy.blackhole)

    def freeze(self) -> None:
        self._on_all(Proxy.freeze)

    def withhold_replies(self) -> None:
        self._on_all(Proxy.withhold_replies)

    def delay(self, seconds: float) -> None:
        self._on_all(lambda proxy: proxy.delay(seconds))

    def restore(self) -> None:
        self._on_all(Proxy.restore)
