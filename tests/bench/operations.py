"""How long the operator waits."""

from __future__ import annotations

import time
from typing import Callable, Iterator

from bench.contenders import Outboxd
from bench.results import Sample
from bench.stage import Trial
from rig.config import config_for
from rig.relay import Relay
from rig.wait import PATIENCE_S, wait_for


def _timed(action: Callable[[], object], rows: int = 0) -> Sample:
    began = time.monotonic()
    action()
    seconds = time.monotonic() - began
    return {"seconds": seconds, **({"rows_per_second": rows / seconds} if rows else {})}


def start_up(trial: Trial) -> Iterator[Sample]:
    with Outboxd(trial) as outboxd:
        yield _timed(outboxd.relay.start)


def reload(trial: Trial) -> Iterator[Sample]:
    with Outboxd(trial) as outboxd:
        outboxd.relay.start().config["workers"] = 3
        yield _timed(lambda: outboxd.relay.ctl("reload"))


def adopt(trial: Trial) -> Iterator[Sample]:
    """`init` on a large table that has no order column, with a backlog to number."""
    trial.write_history()
    trial.write_backlog()
    trial.database.sql("ALTER TABLE outbox DROP COLUMN seq CASCADE")
    with Relay(config_for(trial.stage.kafka.bootstrap, trial.database)) as relay:
        yield _timed(lambda: relay.init("--existing=publish"), trial.workload.published_rows + trial.written)


def status(trial: Trial) -> Iterator[Sample]:
    """With the daemon down and a backlog to count, which is when it is asked."""
    trial.write_history()
    with Outboxd(trial) as outboxd:
        trial.write_backlog()
        yield _timed(lambda: outboxd.relay.ctl("status", status=1))


def over_published(trial: Trial, arguments: tuple[str, ...], copies: int) -> Iterator[Sample]:
    """A command that goes through every published event, and leaves this many copies of each in Kafka."""
    with Outboxd(trial) as outboxd:
        events = trial.write_backlog()
        outboxd.start()
        wait_for(lambda: trial.in_kafka() >= events, "the backlog to be published", 10 * PATIENCE_S)
        trial.database.wait_until_settled()

        def run() -> None:
            outboxd.relay.ctl(*arguments)
            wait_for(lambda: trial.in_kafka() == copies * events, f"{copies} copies of each event")

        yield _timed(run, events)
