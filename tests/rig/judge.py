"""Compares what arrived with what was committed. Does no I/O.

An aggregate's events are numbered 1, 2, 3... in commit order, and each has a random stamp. So while all
is well, a count and a sum of stamps an aggregate say everything, however many events there are.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Iterable

# (aggregate, how many events it committed, the sum of their stamps)
Committed = Iterable[tuple[str, int, int]]


@dataclass
class Verdict:
    committed: int = 0
    lost: int = 0
    invented: int = 0
    out_of_order: int = 0
    duplicates: int = 0
    examples: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Duplicates are allowed."""
        return not (self.lost or self.invented or self.out_of_order)


@dataclass(slots=True)
class _Arrivals:
    unbroken: int = 0  # 1 to this have all arrived
    highest: int = 0
    stamps: int = 0
    beyond_gap: set[int] | None = None


class Judge:
    def __init__(self) -> None:
        self.arrived = 0  # first arrivals
        self.duplicates = 0
        self._invented = 0
        self._out_of_order = 0
        self._examples: list[str] = []
        self._aggregates: dict[str, _Arrivals] = defaultdict(_Arrivals)

    @staticmethod
    def _note(examples: list[str], text: str) -> None:
        if len(examples) < 10:
            examples.append(text)

    def see_invented(self, what: str) -> None:
        self._invented += 1
        self._note(self._examples, f"{what} was never committed")

    def see(self, aggregate: str, n: int, stamp: int) -> None:
        seen = self._aggregates[aggregate]
        if n <= seen.unbroken or (seen.beyond_gap and n in seen.beyond_gap):
            self.duplicates += 1
            return
        self.arrived += 1
        seen.stamps += stamp
        if n < seen.highest:
            self._out_of_order += 1
            self._note(self._examples, f"{aggregate} #{n} first arrived after #{seen.highest}")
        else:
            seen.highest = n
        if n > seen.unbroken + 1:
            seen.beyond_gap = seen.beyond_gap or set()
            seen.beyond_gap.add(n)
            return
        seen.unbroken = n
        while seen.beyond_gap and seen.unbroken + 1 in seen.beyond_gap:
            seen.unbroken += 1
            seen.beyond_gap.remove(seen.unbroken)

    def highest(self, aggregate: str) -> int:
        return self._aggregates.get(aggregate, _Arrivals()).highest

    def verdict(self, committed: Committed) -> Verdict:
        """Read `committed` after the last arrival was seen. What is still on its way counts as lost."""
        verdict = Verdict(invented=self._invented, out_of_order=self._out_of_order,
                          duplicates=self.duplicates, examples=list(self._examples))
        truth = dict.fromkeys(self._aggregates, (0, 0))
        truth.update((aggregate, (count, stamps)) for aggregate, count, stamps in committed)
        for aggregate, (count, stamps) in truth.items():
            seen = self._aggregates.get(aggregate, _Arrivals())
            beyond_gap = seen.beyond_gap or ()
            genuine = min(seen.unbroken, count) + sum(n <= count for n in beyond_gap)
            invented = seen.unbroken + len(beyond_gap) - genuine
            if genuine < count:
                self._note(verdict.examples, f"{aggregate} #{seen.unbroken + 1} of {count} did not arrive")
            if invented:
                self._note(verdict.examples, f"{aggregate} #{seen.highest} arrived; {count} committed")
            elif genuine == count and seen.stamps != stamps:
                # A crash undid an event that had been published, and a later one took its number.
                invented = 1
                self._note(verdict.examples, f"{aggregate} has an event that is not the committed one")
            verdict.committed += count
            verdict.lost += count - genuine
            verdict.invented += invented
        return verdict
