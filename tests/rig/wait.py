"""Waiting for a condition, with a deadline."""

import time
from typing import Callable, TypeVar

T = TypeVar("T")

# Generous, because only a failing run waits this long, and a passing one may share a busy machine.
PATIENCE_S = 45.0


def wait_for(condition: Callable[[], T], what: str | Callable[[], str], timeout: float = PATIENCE_S) -> T:
    """Returns the condition's first true value. `what` completes "waiting for ..." in the failure."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            awaited = what() if callable(what) else what
            raise TimeoutError(f"gave up after {timeout:g} s waiting for {awaited}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def stays(condition: Callable[[], object], what: str, seconds: float = 1.0) -> None:
    """Fails if the condition ends within the time: for what must not happen, and gives no sign."""
    deadline = time.monotonic() + seconds
    while condition():
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)
    raise AssertionError(f"no longer true: {what}")
