"""What held events and failing instances cost."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any, Iterator

from bench import measures, meters
from bench.contenders import Maker, Outboxd
from bench.results import Sample
from bench.stage import Trial
from rig import process
from rig.proxy import Proxy
from rig.wait import PATIENCE_S, wait_for


def _wait_for_holds(trial: Trial, count: int) -> None:
    wait_for(lambda: trial.database.value("SELECT count(*) FROM outboxd.holds") == count, f"{count} holds",
             4 * PATIENCE_S)


def _seconds_until_delivered(outboxd: Outboxd, began: float) -> float:
    measures.watch_kafka(outboxd, 4 * PATIENCE_S)  # a stream must first queue all that is held
    return time.monotonic() - began


def beside_holds(trial: Trial, make: Maker, holds: int, waiting: int) -> Iterator[Sample]:
    """`waiting` events of `holds` aggregates go to a topic that does not exist. Measures the others."""
    holds, waiting = (max(round(count * trial.stage.scale), 1) if count else 0 for count in (holds, waiting))
    with make(trial) as outboxd:
        if holds:
            held = replace(trial.workload, aggregates=holds)
            trial.database.sql(held.backlog(process.unique("absent"), "h", waiting))
        trial.database.sql("CHECKPOINT")
        trial.write_one()
        began = time.monotonic()
        outboxd.start()
        sample = {"seconds": _seconds_until_delivered(outboxd, began)}
        _wait_for_holds(trial, holds)
        trial.write_at_once(trial.workload.events)
        sample["rate"] = trial.workload.events / _seconds_until_delivered(outboxd, time.monotonic())
        trial.database.sql("CHECKPOINT")
        yield measures.latency_of(outboxd) | sample | {"rss_mb": meters.peak_rss_mb(outboxd.pid)}


def huge_row(trial: Trial, make: Maker, size: int) -> Iterator[Sample]:
    trial.database.sql("ALTER TABLE outbox ALTER payload TYPE text")  # jsonb ends at 255 MB
    with make(trial) as outboxd:
        trial.database.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                              VALUES ('huge', '1', 'Grown', repeat('x', %s))""", [size])
        trial.write_one()
        began = time.monotonic()
        outboxd.start()
        _wait_for_holds(trial, 1)
        yield {"seconds": _seconds_until_delivered(outboxd, began), "rss_mb": meters.peak_rss_mb(outboxd.pid)}


def takeover(trial: Trial, fault: str, **settings: Any) -> Iterator[Sample]:
    """From the fault until events of every shard, written just after it, are in Kafka."""
    with Proxy(trial.stage.postgres.port) as link, Outboxd(trial, **settings) as first, \
            Outboxd(trial, **settings) as second:
        relay = first.relay
        relay.database["conninfo"] = trial.database.conninfo(port=link.port)
        for instance in (first,) if fault == "restart" else (first, second):
            instance.start()
            trial.write_at_once(trial.workload.events)
            measures.watch_kafka(instance)
        time.sleep(2 * measures.WARM_UP_S)  # for the shards to be shared out
        began = time.monotonic()
        {"SIGTERM": relay.stop, "SIGKILL": relay.kill, "SIGSTOP": relay.freeze, "cut": link.blackhole,
         "restart": lambda: relay.kill() or first.start()}[fault]()
        trial.write_at_once(trial.workload.events)
        yield {"seconds": _seconds_until_delivered(first if fault == "restart" else second, began)}
