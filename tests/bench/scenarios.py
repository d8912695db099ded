"""Every benchmark, by name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable, Iterator, Mapping

from bench import measures, operations, troubles
from bench.contenders import (CONNECT_JVM, FOR_LATENCY, FOR_THROUGHPUT, TUNED_JVM, Contender, Debezium, Maker,
                              Outboxd, Textbook)
from bench.results import Results, Sample
from bench.stage import Stage, Trial
from bench.targets import (DEBEZIUM_DEFAULT, DEBEZIUM_TUNED, DELETE, KEEP, MARK, MODES, PLAIN, RECVLOGICAL,
                           SQL_ALONE, TEXTBOOK_TUNED, TEXTBOOK_USUAL)
from bench.workload import Workload
from rig.debezium import Connect

BACKLOG = Workload()
LIVE = Workload(events=0, rate=1000)
BUSY = replace(LIVE, rate=5000, per_live_transaction=5)
# Small batches take other paths than a drain does, which Java needs about half a minute to compile.
WARMING_LOADS = 3
MODE_SETTINGS = {MARK: {}, DELETE: {"after_publish": "delete"},
                 KEEP: {"source": "wal", "after_publish": "keep"}}


@dataclass(frozen=True)
class Entry:
    contender: str
    workload: Workload
    measure: Callable[[Trial], Iterator[Sample]]
    case: str = ""
    delivers: bool = True  # else the measure checks its own outcome


@dataclass(frozen=True)
class Scenario:
    group: str
    entries: list[Entry]
    repeats: int = 3
    repeats_itself: bool = False
    needs: str = ""  # a scenario whose results this one uses


def warm_up(stage: Stage, measure: Callable[..., Iterator[Sample]], workload: Workload, make: Maker) -> None:
    """An untimed run, so that a Java program has compiled its hot paths."""
    with Trial(stage, workload.scaled(min(stage.scale, 1))) as trial:
        list(measure(trial, make))


def warm_up_broker(stage: Stage) -> None:
    print("Warming the broker up, for about a minute.", flush=True)
    for measure, workload in [(measures.drain, BACKLOG)] * 3 + [(measures.latency, BUSY)] * WARMING_LOADS:
        warm_up(stage, measure, workload, partial(Outboxd, **MODE_SETTINGS[DELETE]))


def debezium(trial: Trial, name: str) -> Contender:
    """The default and the tuned connector have a worker each, which lasts as long as the stage."""
    stage, tuned = trial.stage, name == DEBEZIUM_TUNED
    if is_new := name not in stage.connects:
        stage.connects[name] = stage.own(Connect(stage.kafka.bootstrap, TUNED_JVM if tuned else CONNECT_JVM))
    for_backlog, for_live = (partial(Debezium, connect=stage.connects[name], tuning=tuning if tuned else {})
                             for tuning in (FOR_THROUGHPUT, FOR_LATENCY))
    for _ in range(2 if is_new else 0):
        warm_up(stage, measures.drain, replace(BACKLOG, events=200_000), for_backlog)
    if not trial.workload.rate:
        return for_backlog(trial)
    if name not in stage.warm_for_live:
        stage.warm_for_live.add(name)
        for _ in range(WARMING_LOADS):
            warm_up(stage, measures.latency, BUSY, for_live)
    return for_live(trial)


def entries(measure: Callable[..., Iterator[Sample]], workload: Workload, names: list[str], case: str = "",
            **settings: Any) -> list[Entry]:
    """`settings` go to outboxd."""
    makers: dict[str, Maker] = {
        **{mode: partial(Outboxd, **MODE_SETTINGS[mode], **settings) for mode in MODES},
        **{name: partial(debezium, name=name) for name in (DEBEZIUM_DEFAULT, DEBEZIUM_TUNED)},
    }
    return [Entry(name, workload, partial(measure, make=makers[name]), case) for name in names]


def textbook(name: str, workload: Workload, make: Maker, case: str = "") -> Entry:
    return Entry(name, workload, partial(measures.drain, make=make), case)


def headline(results: Results) -> dict[str, Scenario]:
    def best_textbook(trial: Trial) -> Contender:
        best = max(results.of("sweep"), key=lambda series: series.median("rate") or 0)
        return Textbook(trial, int(best.case))

    both = [DEBEZIUM_DEFAULT, DEBEZIUM_TUNED]
    rivals = [MARK, KEEP, *both]
    shorter = replace(BACKLOG, events=200_000)
    scenario = partial(Scenario, "headline")
    return {
        "sweep": scenario([textbook("textbook relay", replace(BACKLOG, events=150_000),
                                    partial(Textbook, batch=batch), str(batch))
                           for batch in (500, 2000, 5000, 10_000, 25_000, 50_000)], repeats=1),
        "drain": scenario([
            *entries(measures.drain, BACKLOG, [MARK, DELETE]),
            Entry(SQL_ALONE, BACKLOG, measures.drain_sql_alone, delivers=False),
            textbook(TEXTBOOK_TUNED, BACKLOG, best_textbook),
            textbook(TEXTBOOK_USUAL, replace(BACKLOG, events=2000),
                     partial(Textbook, batch=100, tick_ms=200)),
        ], needs="sweep"),
        "drain-wal": scenario([*entries(measures.drain, BACKLOG, [KEEP]),
                               Entry(RECVLOGICAL, BACKLOG, measures.drain_recvlogical, delivers=False)]),
        "drain-debezium": scenario(entries(measures.drain, shorter, [*MODES, *both])),
        "latency-1k": scenario(entries(measures.latency, LIVE, rivals)),
        "latency-5k": scenario(entries(measures.latency, BUSY, rivals)),
        "commit-rate": scenario(entries(measures.commit_rate, LIVE, rivals)),
        "hot-aggregate": scenario(entries(measures.drain, replace(shorter, aggregates=1), [DELETE],
                                          round_trip_ms=5)),
        "idle": scenario(entries(measures.idle, Workload(events=0), [MARK, KEEP]), repeats=1),
    }


def long() -> dict[str, Scenario]:
    scenario = partial(Scenario, "long")
    retained = replace(BACKLOG, published_rows=50_000_000)
    return {
        "old-snapshot": scenario([
            entry for case, held in ((PLAIN, False), ("old snapshot", True))
            for entry in entries(partial(measures.drain_then_latency, old_snapshot=held),
                                 replace(BACKLOG, events=5_000_000, rate=1000), [MARK], case)], repeats=1),
        "backlog-10x": scenario([
            entry for case, factor in ((PLAIN, 1), ("10x", 10))
            for entry in entries(measures.drain_once_started, BACKLOG.scaled(factor), MODES, case)
        ], repeats=1),
        "retained": scenario([*entries(measures.drains_after_history, BACKLOG, [MARK], PLAIN),
                              *entries(measures.drains_after_history, retained, [MARK], "retained")],
                             repeats_itself=True),
        "janitor": scenario([
            entry for case, rows in ((PLAIN, 0), ("clearing", 10_000_000))
            for entry in entries(measures.latency_while_clearing, replace(LIVE, published_rows=rows), [MARK],
                                 case, retention="1d")], repeats=1),
    }


def wide() -> dict[str, Scenario]:
    def across(names: list[str], cases: Mapping[str, Workload]) -> Scenario:
        return Scenario("wide", [entry for case, workload in cases.items()
                                 for entry in entries(measures.drain, workload, names, case)], repeats=1)

    def under(names: list[str], cases: Mapping[str, Mapping[str, Any]]) -> list[Entry]:
        return [entry for case, settings in cases.items()
                for entry in entries(measures.drain, base, names, case, **settings)]

    def operation(case: str, workload: Workload, measure: Callable[[Trial], Iterator[Sample]]) -> Entry:
        return Entry("outboxd", workload, measure, case, delivers=False)

    base = replace(BACKLOG, events=100_000)
    large = replace(base, published_rows=1_000_000)
    rivals = [*MODES, DEBEZIUM_TUNED]
    cloudevents = [{"topic": "outbox.event.${aggregate_type}", "format": "cloudevents"}]
    return {
        "payloads": across(rivals, {
            case: replace(base, payload_bytes=size, events=events, per_transaction=each)
            for case, size, events, each in (("100 B", 100, 100_000, 100), ("1 KB", 1000, 100_000, 100),
                                             ("100 KB", 100_000, 1500, 10), ("900 KB", 900_000, 160, 1))}),
        "aggregates": across([MARK, DELETE, KEEP], {
            f"{count:,}": replace(base, aggregates=count, events=max(count, base.events))
            for count in (1, 1000, 1_000_000)}),
        "transactions": across(rivals, {f"of {count:,}": replace(base, per_transaction=count)
                                        for count in (1, 100, 10_000)}),
        "topics": across(rivals, {f"{count:,}": replace(base, topics=count, partitions=1)
                                  for count in (1, 30, 1000)}),
        "databases": across(MODES, {str(count): replace(base, databases=count) for count in (1, 10, 100)}),
        "workers": Scenario("wide", under(MODES, {str(n): {"workers": n} for n in (1, 2, 4, 8, 16)}),
                            repeats=1),
        "features": Scenario("wide", [
            *under([DELETE, KEEP], {PLAIN: {}, "CloudEvents": {"routes": cloudevents}, "TLS": {"tls": True},
                                    "Unix socket": {"unix": True}}),
            *entries(measures.drain, replace(base, headers=True), [DELETE, KEEP], "headers")], repeats=1),
        "operations": Scenario("wide", [
            operation("start-up", Workload(events=0), operations.start_up),
            operation("reload", Workload(events=0), operations.reload),
            operation("init", large, operations.adopt),
            operation("status", large, operations.status),
            operation("verify", base, partial(operations.over_published, copies=1,
                                              arguments=("verify", "--since", "1h"))),
            operation("replay", base, partial(operations.over_published, copies=2,
                                              arguments=("replay", "--since", "1h", "--yes"))),
        ], repeats=1),
    }


def trouble() -> dict[str, Scenario]:
    def holds(mode: str) -> list[Entry]:
        workload = replace(BACKLOG, per_transaction=BACKLOG.events, rate=1000)
        cases = {PLAIN: (0, 0), "1 hold": (1, 1_000_000), "100,000 holds": (100_000, 1_000_000)}
        return [entry for case, (count, waiting) in cases.items() for entry in entries(
            partial(troubles.beside_holds, holds=count, waiting=waiting), workload, [mode], case)]

    scenario = partial(Scenario, "trouble", repeats=1)
    return {
        "holds": scenario([*holds(MARK), *holds(KEEP)]),
        "huge-row": scenario(entries(partial(troubles.huge_row, size=300_000_000), Workload(events=0),
                                     [MARK, KEEP], "300 MB")),
        "takeover": scenario([
            Entry(mode, replace(BACKLOG, events=1000, per_transaction=1000),
                  partial(troubles.takeover, fault=fault, **MODE_SETTINGS[mode]), fault)
            for mode in (MARK, KEEP) for fault in ("SIGTERM", "SIGKILL", "SIGSTOP", "cut", "restart")]),
    }


def catalogue(results: Results) -> dict[str, Scenario]:
    return headline(results) | long() | wide() | trouble()
