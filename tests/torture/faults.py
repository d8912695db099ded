"""The faults. Each tormentor brings one at a time on its own part of the site, and undoes it; the
tormentors run side by side, so their faults overlap."""

from __future__ import annotations

import itertools
import os
import random
import signal
import threading
import time
from contextlib import suppress
from typing import Callable, NamedTuple

from rig.proxy import KafkaProxy, Proxy
from rig.wait import wait_for
from torture.site import PICKY_BYTES, UNROUTED_PAD, Instance, Site, insist

# Longer than a lease, and than the deadlines that expose a silent server.
LONG_S = 11
STORM_FAULTS = 25
FLOW_PER_FAULT_S = 0.5


class Fault(NamedTuple):
    kind: str
    weight: float
    inflict: Callable[[], object]


class Weather:
    """Faults come in storms. Under an endless one the relays would do little but start again, so the next
    waits until its share of events has arrived: on any machine, faults strike a flow that is under way."""

    def __init__(self, site: Site) -> None:
        self.over = threading.Event()
        self._site = site
        self._turns = itertools.count()

    def admit(self) -> bool:
        """Waits until another fault may begin. False if the run is over."""
        storm = next(self._turns) // STORM_FAULTS
        while self._site.arrived < storm * STORM_FAULTS * self._site.rate * FLOW_PER_FAULT_S:
            if self.over.wait(0.1):
                return False
        return True


class Tormentor:
    rest_s: float  # between two faults, on average

    def __init__(self, site: Site, name: str, seed: int, weather: Weather) -> None:
        self.site, self.name, self.weather = site, name, weather
        self.dice = random.Random(f"{seed}/{name}")
        self.done: list[tuple[float, str]] = []  # when each fault began, and its kind

    def faults(self) -> list[Fault]:
        raise NotImplementedError

    def linger(self, usual_s: float = 1.0) -> None:
        self.weather.over.wait(LONG_S if self.dice.random() < 0.03 else self.dice.uniform(0, usual_s))

    def spell(self, begin: Callable[[], object], end: Callable[[], object], usual_s: float = 1.0) -> None:
        begin()
        try:
            self.linger(usual_s)
        finally:
            end()

    def run(self) -> None:
        faults = self.faults()
        while not self.weather.over.wait(self.dice.uniform(0, 2 * self.rest_s)):
            if not self.weather.admit():
                return
            [fault] = self.dice.choices(faults, [each.weight for each in faults])
            began = time.time()
            # False means that it found no victim.
            if fault.inflict() is not False:
                self.done.append((began, fault.kind))


class OfRelay(Tormentor):
    """The first relay is never ended, so that a leak would add up."""

    rest_s = 0.7

    def __init__(self, site: Site, number: int, seed: int, weather: Weather) -> None:
        super().__init__(site, f"relay {number + 1}", seed, weather)
        self.instance: Instance = site.instances[number]
        self.relay = self.instance.relay
        self.mortal = number > 0

    def faults(self) -> list[Fault]:
        relay = self.relay
        return [
            Fault("relay: SIGKILL", 6 * self.mortal, lambda: self.interrupt(relay.kill, relay.start)),
            Fault("relay: SIGTERM", 2 * self.mortal, lambda: self.interrupt(relay.stop, relay.start)),
            Fault("relay: SIGSTOP", 3, lambda: self.interrupt(relay.freeze, relay.thaw)),
            Fault("relay: reload", 2, self.reload),
            *self.network("PostgreSQL", self.instance.to_postgres),
            *self.network("Kafka", self.instance.to_kafka),
        ]

    def interrupt(self, begin: Callable[[], object], end: Callable[[], object]) -> None:
        with self.instance.lock:
            self.spell(begin, end)

    def reload(self) -> None:
        with self.instance.lock:
            self.relay.config["workers"] = self.dice.randint(1, 4)
            self.relay.ctl("reload")

    def network(self, server: str, proxy: Proxy | KafkaProxy) -> list[Fault]:
        def lose_replies() -> None:
            proxy.cut()
            proxy.restore()

        link = f"link to {server}"
        return [
            Fault(f"{link}: cut", 3, proxy.cut),
            Fault(f"{link}: refused", 1, lambda: self.spell(proxy.refuse, proxy.restore)),
            Fault(f"{link}: frozen", 1, lambda: self.spell(proxy.freeze, proxy.restore)),
            Fault(f"{link}: replies lost", 2, lambda: self.spell(proxy.withhold_replies, lose_replies)),
            Fault(f"{link}: half-open", 0.5, lambda: self.spell(proxy.blackhole, proxy.restore)),
        ]


class OfBrokers(Tormentor):
    """Never more than one broker is out, so Kafka has no excuse to lose what it confirmed."""

    rest_s = 1.0

    def faults(self) -> list[Fault]:
        kafka = self.site.kafka
        return [
            Fault("broker: SIGKILL", 1, lambda: self.take_out(kafka.kill, kafka.start)),
            Fault("broker: SIGTERM", 0.5, lambda: self.take_out(kafka.stop, kafka.start)),
            Fault("broker: SIGSTOP", 2, lambda: self.take_out(kafka.freeze, kafka.thaw)),
            Fault("broker: leader change", 5, self.change_leaders),
        ]

    def take_out(self, begin: Callable[[int], None], end: Callable[[int], None]) -> None:
        broker = self.dice.choice(self.site.kafka.brokers)
        self.spell(lambda: begin(broker), lambda: end(broker), usual_s=4)
        insist(lambda: wait_for(self.site.kafka.is_in_sync, "the replicas to catch up"), "the cluster")

    def change_leaders(self) -> None:
        topic = self.dice.choice([self.site.busy, self.site.picky]).topic
        insist(lambda: self.site.kafka.move_leaders(topic), "new leaders")


class OfPostgres(Tormentor):
    rest_s = 1.0

    def faults(self) -> list[Fault]:
        server = self.site.postgres
        return [
            Fault("backend: SIGTERM", 10, lambda: self.signal_backend(signal.SIGTERM)),
            Fault("backend: SIGSTOP", 6, lambda: self.signal_backend(signal.SIGSTOP)),
            Fault("backend: SIGKILL", 0.6, lambda: self.signal_backend(signal.SIGKILL)),
            Fault("PostgreSQL: SIGKILL", 0.4, lambda: self.spell(server.crash, server.start)),
            Fault("PostgreSQL: SIGSTOP", 1, lambda: self.spell(server.freeze, server.thaw)),
        ]

    def signal_backend(self, signum: signal.Signals) -> bool:
        """Of a relay, and a busy one if there is any. SIGKILL makes the server recover from a crash."""
        backends = insist(lambda: self.site.database.sql("""
            SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'outboxd%'
            ORDER BY state = 'idle', state_change DESC LIMIT 2"""), "the list of backends")
        pick = self.dice.randrange(2)
        with suppress(IndexError, ProcessLookupError):
            [pid] = backends[pick]
            os.kill(pid, signum)
            if signum == signal.SIGSTOP:
                self.linger()
                os.kill(pid, signal.SIGCONT)
            return True
        return False


class OfEvents(Tormentor):
    """Writes an event that must be held, among good ones of the same aggregate, and then ends the cause."""

    rest_s = 1.0

    def faults(self) -> list[Fault]:
        return [
            Fault("bad event: too large", 3, self.too_large),
            Fault("bad event: no route", 2, self.no_route),
            Fault("bad event: missing topic", 1, self.missing_topic),
        ]

    def write_bad(self, pad: int) -> None:
        aggregate = f"a{self.dice.randrange(20)}"
        insist(lambda: self.site.picky.write([aggregate], pad=pad), "a bad event")
        self.linger(4)

    def retry(self) -> None:
        # It fails while PostgreSQL is away, and holds end without it too.
        self.site.instances[0].relay.ctl("retry", status=None)
        self.linger(4)

    def too_large(self) -> None:
        self.site.limit_picky(PICKY_BYTES)
        self.write_bad(2 * PICKY_BYTES)
        self.site.limit_picky(100 * PICKY_BYTES)
        self.retry()

    def route(self, event_types: str) -> None:
        for instance in self.site.instances:
            with instance.lock:
                instance.route(event_types)
                instance.relay.ctl("reload")

    def no_route(self) -> None:
        self.route("Counted")
        self.write_bad(UNROUTED_PAD)
        self.route("*")
        self.retry()

    def missing_topic(self) -> None:
        oracle = self.site.add_oracle()
        insist(lambda: oracle.write(20, each=20), "events for a missing topic")
        self.linger(8)
        self.site.create_topic(oracle, partitions=1)
        insist(lambda: oracle.write(20, each=20), "events for a new topic")


def tormentors(site: Site, seed: int, weather: Weather) -> list[Tormentor]:
    return [*(OfRelay(site, number, seed, weather) for number in range(len(site.instances))),
            OfBrokers(site, "brokers", seed, weather), OfPostgres(site, "PostgreSQL", seed, weather),
            OfEvents(site, "events", seed, weather)]
