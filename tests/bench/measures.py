"""The ways to measure a contender. Each yields the figures of a run; the caller checks the delivery."""

from __future__ import annotations

import random
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from typing import Iterator

from bench import meters
from bench.contenders import Contender, Maker, sql_alone
from bench.results import Sample
from bench.stage import Pgbench, Trial
from rig import process
from rig.postgres import execute, program
from rig.relay import BUILD
from rig.wait import PATIENCE_S, wait_for

WARM_UP_S = 2
# Read backwards, the index answers at once for as long as anything is pending.
ANY_PENDING = "SELECT seq FROM outbox WHERE published_at IS NULL ORDER BY seq + 0 DESC LIMIT 1"


def watch_kafka(contender: Contender, patience_s: float = PATIENCE_S) -> float:
    """Returns when all that was written is in Kafka, with the last moment at which nothing new was.

    Looks seldom while the end is far off, so as to leave the cores to the contender.
    """
    trial = contender.trial
    empty_at = moved_at = time.monotonic()
    before = seen = trial.in_kafka()
    while seen < trial.written:
        pause = 0.005
        if seen > before:
            left_s = (trial.written - seen) * (time.monotonic() - empty_at) / (seen - before)
            pause = min(max(left_s / 4, 0.002), 0.2)
        time.sleep(pause)
        contender.require_alive()
        asked_at, previous, seen = time.monotonic(), seen, trial.in_kafka()
        if seen == before:
            empty_at = asked_at
        if seen > previous:
            moved_at = asked_at
        elif asked_at - moved_at > patience_s:
            raise TimeoutError(f"the flow stopped at {seen} of {trial.written} events")
    return empty_at


def _watch_tables(trial: Trial, connections: list) -> float:
    """Returns the moment when no row was pending any more: the start of the query that found none."""
    deadline = time.monotonic() + 2 * PATIENCE_S
    looking_s = 0.0
    for connection in connections:
        while (asked_at := time.monotonic()) and execute(connection, ANY_PENDING):
            if asked_at > deadline:
                raise TimeoutError(f"{trial.written} events are in Kafka, but some are still pending")
            looking_s = 0.0
            time.sleep(0.005)
        looking_s += time.monotonic() - asked_at
    return time.monotonic() - looking_s


def _drain(contender: Contender) -> Sample:
    trial = contender.trial
    events = trial.write_backlog()
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(database.connect(options="-c enable_seqscan=off")))
                       for database in trial.databases if contender.settles]
        server_cpu = meters.family_cpu_seconds(trial.stage.postgres.pid)
        launched_at = time.monotonic()
        contender.start()
        cpu = 0 if contender.timed_from_launch else meters.cpu_seconds(contender.pid)
        empty_at = watch_kafka(contender)
        ended_at = _watch_tables(trial, connections)
        server_cpu = meters.family_cpu_seconds(trial.stage.postgres.pid) - server_cpu
    sample = {"rate": events / (ended_at - (launched_at if contender.timed_from_launch else empty_at)),
              "cpu_usec": (meters.cpu_seconds(contender.pid) - cpu) * 1e6 / events,
              "server_cpu_usec": server_cpu * 1e6 / events, "rss_mb": meters.peak_rss_mb(contender.pid)}
    if contender.timed_from_launch:
        sample["start_ms"] = (empty_at - launched_at) * 1000
    return sample | contender.facts


def drain(trial: Trial, make: Maker) -> Iterator[Sample]:
    with make(trial) as contender:
        yield _drain(contender)


def drain_once_started(trial: Trial, make: Maker) -> Iterator[Sample]:
    """Without the start-up, which would flatter a longer backlog."""
    for sample in drain(trial, make):
        yield sample | {"rate": trial.written / (trial.written / sample["rate"] - sample["start_ms"] / 1000)}


def _drain_by_command(trial: Trial, argv: process.Argv) -> Sample:
    began = time.monotonic()
    process.run(argv)
    return {"rate": trial.written / (time.monotonic() - began)}


def drain_sql_alone(trial: Trial) -> Iterator[Sample]:
    trial.write_backlog()
    yield _drain_by_command(trial, sql_alone(trial))
    if trial.database.pending():
        raise AssertionError("the SQL left rows pending")


def drain_recvlogical(trial: Trial) -> Iterator[Sample]:
    database = trial.database
    database.sql("CREATE PUBLICATION bench FOR TABLE outbox WITH (publish = 'insert')")
    database.sql("SELECT pg_create_logical_replication_slot('bench', 'pgoutput')")
    trial.write_backlog()
    yield _drain_by_command(trial, [
        program("pg_recvlogical"), f"--dbname={database.conninfo()}", "--slot=bench", "--start", "--no-loop",
        f"--endpos={database.value('SELECT pg_current_wal_flush_lsn()')}", "--option=proto_version=1",
        "--option=publication_names=bench", "--file=/dev/null", "--fsync-interval=0"])
    transactions = -(-trial.written // trial.workload.per_transaction)
    sent = "SELECT total_txns FROM pg_stat_replication_slots WHERE slot_name = 'bench'"
    wait_for(lambda: database.value(sent) >= transactions, f"{transactions} transactions to be decoded")


@contextmanager
def _stopwatch(contender: Contender) -> Iterator[list[tuple[float, float]]]:
    """After the block, the list has each of its events: when it was written, in s; its delay, in ms."""
    trial, timings = contender.trial, []
    output = trial.make_folder() / "timings"
    child = process.spawn([BUILD / "tests/bench/stopwatch", trial.stage.kafka.bootstrap, trial.topics[0],
                           str(trial.workload.partitions)], output, stderr=subprocess.STDOUT)
    try:
        process.wait_until_up(child, output, lambda: "ready" in process.read_log(output))
        before = trial.written
        yield timings
        watch_kafka(contender)
        child.terminate()
        child.wait(PATIENCE_S)
    finally:
        process.kill(child)
    lines = output.read_text().splitlines()[1:]
    if child.returncode != 0 or len(lines) != trial.written - before:
        raise AssertionError(f"consumed {len(lines)} of {trial.written - before} events: {lines[-1:]}")
    timings += [(int(at) / 1e6, int(delay) / 1e3) for at, delay in map(str.split, lines)]


def _start_flowing(contender: Contender) -> None:
    contender.start()
    contender.trial.write_one()
    wait_for(lambda: contender.require_alive() or contender.trial.in_kafka(), "the first event")


def latency_of(contender: Contender) -> Sample:
    trial = contender.trial
    with _stopwatch(contender) as timings:
        measured_from, cpu = time.time() + WARM_UP_S, meters.cpu_seconds(contender.pid)
        events = trial.write_live(WARM_UP_S + trial.stage.seconds)
        cpu = meters.cpu_seconds(contender.pid) - cpu
    delays = sorted(delay for at, delay in timings if at >= measured_from)
    return {"p50_ms": delays[len(delays) // 2], "p99_ms": delays[len(delays) * 99 // 100],
            "written": len(delays) / trial.stage.seconds, "cpu_usec": cpu * 1e6 / events}


def latency(trial: Trial, make: Maker) -> Iterator[Sample]:
    with make(trial) as contender:
        _start_flowing(contender)
        yield latency_of(contender)


def idle(trial: Trial, make: Maker) -> Iterator[Sample]:
    def used() -> float:
        return meters.cpu_seconds(contender.pid) + meters.family_cpu_seconds(trial.stage.postgres.pid)

    with make(trial) as contender:
        _start_flowing(contender)
        time.sleep(WARM_UP_S)
        before = used()
        time.sleep(trial.stage.seconds)
        percent = (used() - before) * 100 / trial.stage.seconds
        with _stopwatch(contender) as timings:
            for _ in range(5):
                time.sleep(random.uniform(0.6, 0.8))  # at any phase of the relay's polling
                trial.write_one()
        yield {"idle_percent": percent, "first_ms": max(delay for _, delay in timings)}


def commit_rate(trial: Trial, make: Maker) -> Iterator[Sample]:
    """An application commits as fast as it can, beside the workload's steady flow of events."""
    seconds = trial.stage.seconds
    trial.database.sql("CREATE TABLE visits (id bigserial PRIMARY KEY, at timestamptz DEFAULT now())")
    with make(trial) as contender:
        _start_flowing(contender)
        trial.write_live(WARM_UP_S)
        with Pgbench(trial.database.conninfo(), "INSERT INTO visits DEFAULT VALUES;", seconds,
                     ["--client=16"]) as application:
            events = trial.write_live(seconds)
            commits = application.transactions()
        watch_kafka(contender)
        yield {"commits": commits / seconds, "written": events / seconds}


def drain_then_latency(trial: Trial, make: Maker, old_snapshot: bool) -> Iterator[Sample]:
    with make(trial) as contender, trial.database.transaction() as report:
        if old_snapshot:
            execute(report, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 1")
        drained = _drain(contender)
        trial.database.sql("CHECKPOINT")
        yield latency_of(contender) | drained


def drains_after_history(trial: Trial, make: Maker) -> Iterator[Sample]:
    """The history takes long to write, so all the runs share it."""
    trial.write_history()
    for _ in range(trial.stage.repeats):
        yield from drain(trial, make)


def latency_while_clearing(trial: Trial, make: Maker) -> Iterator[Sample]:
    trial.write_history()
    with make(trial) as contender:
        began = time.monotonic()
        _start_flowing(contender)
        sample = latency_of(contender)
        seconds = time.monotonic() - began
        left = trial.database.value("SELECT count(*) FROM outbox WHERE aggregate_type = 'history'")
    if rows := trial.workload.published_rows:
        sample |= {"rows_per_second": (rows - left) / seconds, "rows_left": left}
    yield sample
