"""What the demo prints: in colour on a terminal, else plain."""

import os
import sys

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"


def paint(colour: str, text: str) -> str:
    wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\033[{colour}m{text}\033[0m" if wanted else text


def dollars(cents: int) -> str:
    return f"${cents // 100}.{cents % 100:02}"


def line(text: str = "") -> None:
    print(f"  {text}".rstrip(), flush=True)


def scene(title: str, *explanation: str) -> None:
    print(f"\n{paint(BOLD, title)}")
    for text in explanation:
        print(paint(DIM, text))
    line()
