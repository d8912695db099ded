"""The daemon's web pages, as a scraper sees them."""

import http.client
import re
from contextlib import closing

from .process import HOST
from .relay import Relay
from .wait import PATIENCE_S, wait_for


def fetch(port: int, path: str, method: str = "GET") -> tuple[int, str]:
    with closing(http.client.HTTPConnection(HOST, port, timeout=PATIENCE_S)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


class Pages:
    """Turns on metrics.listen in the relay's config, at a new port."""

    def __init__(self, relay: Relay) -> None:
        self.port = relay.reserve_port()
        relay.config["metrics"] = {"listen": f"{HOST}:{self.port}"}

    def get(self, path: str, method: str = "GET") -> tuple[int, str]:
        return fetch(self.port, path, method)

    def samples(self) -> dict[str, float]:
        """By series, as written on the page. Fails if one appears twice."""
        pairs = [line.rsplit(" ", 1) for line in self.get("/metrics")[1].splitlines() if line[0] != "#"]
        if len(dict(pairs)) != len(pairs):
            raise AssertionError(f"a series is repeated in {pairs}")
        return {series: float(value) for series, value in pairs}

    def value(self, name: str, **labels: str) -> float | None:
        """The sum of the series outboxd_NAME that have these labels; None if there is none."""
        values = [value for series, value in self.samples().items()
                  if series.partition("{")[0] == f"outboxd_{name}"
                  and labels.items() <= dict(re.findall(r'(\w+)="(.*?)"[,}]', series)).items()]
        return sum(values) if values else None

    def wait_for(self, name: str, value: float | None, **labels: str) -> None:
        wait_for(lambda: self.value(name, **labels) == value,
                 lambda: f"{name} {labels} to be {value}, not {self.value(name, **labels)}")
