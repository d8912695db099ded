"""The figures that outboxd sets out to reach, and whether the results reach them."""

from __future__ import annotations

from dataclasses import dataclass

from bench.results import HIGHER_IS_BETTER, METRICS, Results, number

MARK, DELETE, KEEP = "outboxd poll, mark", "outboxd poll, delete", "outboxd wal, keep"
TEXTBOOK_USUAL, TEXTBOOK_TUNED = "textbook relay, as published", "textbook relay, tuned"
DEBEZIUM_DEFAULT, DEBEZIUM_TUNED = "Debezium, defaults", "Debezium, tuned"
SQL_ALONE, RECVLOGICAL = "SQL alone", "pg_recvlogical"
DEBEZIUM = "Debezium"  # stands for whichever of its two configurations did better on the metric
PLAIN = "plain"  # the case that the others of a scenario are compared with


@dataclass(frozen=True)
class Target:
    """A metric is to be at least as good as `bound`; with a peer or a base case, as `bound` times theirs."""

    scenario: str
    contender: str
    metric: str
    bound: float
    peer: str = ""
    case: str = ""
    base_case: str = ""

    @property
    def relative(self) -> bool:
        return bool(self.peer or self.base_case)

    def _median(self, results: Results, case: str, contender: str) -> float | None:
        if contender == DEBEZIUM:
            both = [self._median(results, case, name) for name in (DEBEZIUM_DEFAULT, DEBEZIUM_TUNED)]
            measured = [value for value in both if value is not None]
            return (max if self.metric in HIGHER_IS_BETTER else min)(measured) if measured == both else None
        series = results.find(self.scenario, case, contender)
        ours = results.find(self.scenario, case, self.contender)
        # A peer's figures may be kept from an invocation at another scale.
        return series.median(self.metric) if series and ours and series.workload == ours.workload else None

    def measured(self, results: Results) -> float | None:
        ours = self._median(results, self.case, self.contender)
        if ours is None or not self.relative:
            return ours
        theirs = self._median(results, self.base_case or self.case, self.peer or self.contender)
        return ours / theirs if theirs else None

    def row(self, results: Results) -> list[str]:
        higher = self.metric in HIGHER_IS_BETTER
        times = "x" if self.relative else ""
        against = self.peer or (f"the {self.base_case} case" if self.base_case else "")
        goal = f"{'≥' if higher else '≤'} {number(self.bound)}{times} {against}".strip()
        subject = [", ".join(filter(None, (self.scenario, self.case))), self.contender, METRICS[self.metric]]
        value = self.measured(results)
        if value is None:
            return [*subject, goal, "", "not measured"]
        met = value >= self.bound if higher else value <= self.bound
        return [*subject, goal, number(value) + times, "met" if met else "**missed**"]


def _steady(scenario: str, case: str, contenders: list[str], bounds: dict[str, float]) -> list[Target]:
    return [Target(scenario, contender, metric, bound, case=case, base_case=PLAIN)
            for contender in contenders for metric, bound in bounds.items()]


MODES = [MARK, DELETE, KEEP]
TARGETS = [
    Target("drain", MARK, "rate", 2.5, TEXTBOOK_TUNED),
    Target("drain", MARK, "rate", 0.8, SQL_ALONE),
    Target("drain", DELETE, "rate", 4, TEXTBOOK_TUNED),
    Target("drain-wal", KEEP, "rate", 1, RECVLOGICAL),
    Target("drain-debezium", MARK, "rate", 2, DEBEZIUM),
    Target("drain-debezium", DELETE, "rate", 5, DEBEZIUM),
    Target("drain-debezium", KEEP, "rate", 4, DEBEZIUM),
    *(Target("drain-debezium", mode, "cpu_usec", 0.2, DEBEZIUM) for mode in MODES),
    *(Target("drain-debezium", mode, "rss_mb", 0.05, DEBEZIUM) for mode in MODES),
    *(Target("drain-debezium", mode, "rss_mb", 32) for mode in MODES),
    *(Target("payloads", mode, "rss_mb", 32, case="1 KB") for mode in MODES),
    Target("latency-1k", MARK, "p99_ms", 25),
    Target("latency-1k", KEEP, "p99_ms", 10),
    *(Target(scenario, mode, "p99_ms", bound, DEBEZIUM)
      for scenario in ("latency-1k", "latency-5k") for mode, bound in ((MARK, 1), (KEEP, 0.5))),
    Target("hot-aggregate", DELETE, "rate", 50_000),
    *(Target("idle", mode, metric, bound)
      for mode in (MARK, KEEP) for metric, bound in (("idle_percent", 1), ("first_ms", 60))),
    *(Target("commit-rate", mode, "commits", 1, DEBEZIUM) for mode in (MARK, KEEP)),
    *_steady("old-snapshot", "old snapshot", [MARK], {"rate": 0.8, "p99_ms": 1.2}),
    *_steady("backlog-10x", "10x", MODES, {"rate": 0.9, "rss_mb": 1.1}),
    *_steady("retained", "retained", [MARK], {"rate": 0.9, "rss_mb": 1.1}),
    Target("janitor", MARK, "p99_ms", 2, case="clearing", base_case=PLAIN),
    *(target for case in ("1 hold", "100,000 holds") for mode in (MARK, KEEP) for target in (
        Target("holds", mode, "rate", 0.8, case=case, base_case=PLAIN),
        Target("holds", mode, "p99_ms", 1000, case=case))),
    *(Target("takeover", mode, "seconds", bound, case=fault) for mode in (MARK, KEEP)
      for fault, bound in (("SIGTERM", 1), ("SIGKILL", 10), ("SIGSTOP", 10), ("cut", 10), ("restart", 1))),
]
