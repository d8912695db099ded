"""The relays' resident memory over time."""

from __future__ import annotations

from contextlib import suppress
from statistics import median

from rig.relay import Relay, is_sanitized

PARTS = 6
# Buffers and the allocator's arenas take this long to reach their full size.
SHORTEST_JUDGED_S = 240
GROWTH = 1.25


class Memory:
    def __init__(self, relays: list[Relay]) -> None:
        self._samples: dict[Relay, list[tuple[float, float]]] = {relay: [] for relay in relays}
        self._seconds = 0.0

    def sample(self, seconds: float) -> None:
        self._seconds = seconds
        for relay, samples in self._samples.items():
            # A tormentor may end the process at any point of this.
            with suppress(AttributeError, TypeError, OSError):
                samples.append((seconds, relay.rss_mb()))

    def _parts(self, relay: Relay) -> list[list[float]]:
        return [[size for at, size in self._samples[relay] if part < at * PARTS / self._seconds <= part + 1]
                for part in range(PARTS)]

    def table(self) -> list[str]:
        def cell(sizes: list[float]) -> str:
            return f"{median(sizes):.0f} ({max(sizes):.0f})" if sizes else "-"

        rows = [["until", *(f"{self._seconds * (part + 1) / PARTS:.0f} s" for part in range(PARTS))]]
        for number, relay in enumerate(self._samples, 1):
            rows.append([f"relay {number}", *map(cell, self._parts(relay))])
        return ["".join(f"{text:>11}" for text in row) for row in rows]

    def grows(self) -> bool:
        """Whether the relay that was never restarted ends well above its level in the run's first half."""
        if self._seconds < SHORTEST_JUDGED_S or is_sanitized():
            return False
        levels = [median(sizes) for sizes in self._parts(next(iter(self._samples)))]
        return levels[-1] > GROWTH * max(levels[:PARTS // 2])
