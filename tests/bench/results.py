"""What was measured, and the JSON file that keeps it between invocations."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

# One run's figures, by the names in METRICS.
Sample = dict[str, float]

METRICS = {
    "batch": "batch, rows",
    "rate": "events/s",
    "cpu_usec": "relay CPU, µs/event",
    "server_cpu_usec": "PostgreSQL CPU, µs/event",
    "rss_mb": "peak RSS, MB",
    "start_ms": "launch to first record, ms",
    "written": "events written/s",
    "p50_ms": "p50, ms",
    "p99_ms": "p99, ms",
    "idle_percent": "idle CPU, % of a core",
    "first_ms": "slowest first event, ms",
    "commits": "application commits/s",
    "rows_per_second": "rows/s",
    "rows_left": "rows left",
    "duplicates": "duplicates",
    "seconds": "seconds",
}
HIGHER_IS_BETTER = {"rate", "commits", "rows_per_second"}


def number(value: float) -> str:
    """Three significant digits: no run here repeats better than that."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


@dataclass
class Series:
    """The runs of one contender in one case of one scenario."""

    scenario: str
    case: str
    contender: str
    workload: str
    commit: str
    samples: list[Sample] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.scenario, self.case, self.contender

    def values(self, metric: str) -> list[float]:
        return [sample[metric] for sample in self.samples if metric in sample]

    def median(self, metric: str) -> float | None:
        values = self.values(metric)
        return statistics.median(values) if values else None


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        stored = json.loads(path.read_text()) if path.exists() else {"machine": {}, "series": []}
        self.machine: dict[str, str] = stored["machine"]
        self._series = {series.key: series for series in (Series(**item) for item in stored["series"])}

    def find(self, scenario: str, case: str, contender: str) -> Series | None:
        return self._series.get((scenario, case, contender))

    def of(self, scenario: str) -> list[Series]:
        return [series for series in self._series.values() if series.scenario == scenario]

    def scenarios(self) -> list[str]:
        return list(dict.fromkeys(series.scenario for series in self._series.values()))

    def store(self, series: Series) -> None:
        """Replaces what an earlier invocation measured under the same key."""
        self._series[series.key] = series
        content = {"machine": self.machine, "series": [asdict(item) for item in self._series.values()]}
        draft = self.path.with_suffix(".tmp")
        draft.write_text(json.dumps(content, indent=1) + "\n")
        draft.replace(self.path)
