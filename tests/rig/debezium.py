"""Debezium's Outbox Event Router on Kafka Connect standalone, from the jars that pom.xml names."""

import json
import signal
from contextlib import closing
from http.client import HTTPConnection
from typing import Any, Mapping, Sequence

from . import process
from .apache import QUICK_JVM, java
from .postgres import SUPERUSER, Database
from .process import HOST
from .wait import PATIENCE_S, wait_for

STRING_CONVERTER = "org.apache.kafka.connect.storage.StringConverter"

# The router expects the columns aggregatetype and aggregateid. These settings fit it to sql/outbox.sql.
OUTBOXD_COLUMNS = {
    "transforms.outbox.route.by.field": "aggregate_type",
    "transforms.outbox.table.field.event.key": "aggregate_id",
}


class Connect(process.Resource):
    """A running worker, with string converters unless a connector names others."""

    def __init__(self, bootstrap: str, jvm: Sequence[str] = QUICK_JVM) -> None:
        super().__init__()
        self.folder = self.make_folder()
        self.log = self.folder / "log"
        self.port = self.reserve_port()
        settings = {
            "bootstrap.servers": bootstrap,
            "listeners": f"http://{HOST}:{self.port}",
            "key.converter": STRING_CONVERTER,
            "value.converter": STRING_CONVERTER,
            "offset.storage.file.filename": self.folder / "offsets",
            "offset.flush.interval.ms": 10_000,  # as in Kafka's connect-standalone.properties
            "plugin.discovery": "service_load",
        }
        properties = self.folder / "worker.properties"
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self._child = process.spawn([*java("debezium", jvm), "org.apache.kafka.connect.cli.ConnectStandalone",
                                     properties], self.log)
        self._owned.callback(process.kill, self._child)
        self.pid = self._child.pid
        process.wait_until_up(self._child, self.log, self._answers)

    def _answers(self) -> bool:
        return process.is_listening(self.port) and self._call("GET", "/health")[0] == 200

    def _call(self, method: str, path: str, body: object = None) -> tuple[int, str]:
        with closing(HTTPConnection(HOST, self.port, timeout=2 * PATIENCE_S)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body),
                               {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read().decode()

    def request(self, method: str, path: str, body: object = None) -> Any:
        """A call to Connect's REST interface, which must succeed."""
        status, reply = self._call(method, path, body)
        if status >= 300:
            raise RuntimeError(f"Kafka Connect answered {method} {path} with {status}: {reply}")
        return json.loads(reply or "null")

    def add(self, database: Database, settings: Mapping[str, object] | None = None) -> str:
        """Starts a connector on public.outbox, and returns once it streams. Older rows are not sent.

        The name returned is also that of its slot and of its publication.
        """
        name = process.unique("debezium")
        config = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": HOST,
            "database.port": database.server.port,
            "database.user": SUPERUSER,
            "database.dbname": database.name,
            "plugin.name": "pgoutput",
            "slot.name": name,
            "publication.name": name,
            "publication.autocreate.mode": "filtered",
            "table.include.list": "public.outbox",
            "topic.prefix": name,
            "snapshot.mode": "no_data",
            "transforms": "outbox",
            "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
            **(settings or {}),
        }
        self.request("PUT", f"/connectors/{name}/config", {key: str(value) for key, value in config.items()})

        def streams() -> bool:
            self.require_healthy(name)
            return database.value("""SELECT count(*) > 0 FROM pg_replication_slots, pg_stat_replication
                                     WHERE slot_name = %s AND pid = active_pid AND state = 'streaming'""",
                                  [name])

        wait_for(streams, lambda: f"Debezium to stream:\n{process.read_log(self.log)[-4000:]}")
        return name

    def require_healthy(self, name: str) -> None:
        status = self.request("GET", f"/connectors/{name}/status")
        for part in (status["connector"], *status["tasks"]):
            if part["state"] == "FAILED":
                raise RuntimeError(f"the connector {name} failed: {part.get('trace')}")

    def remove(self, name: str) -> None:
        """Stops the connector. Its slot and publication stay, as they do for its users."""
        self.request("DELETE", f"/connectors/{name}")

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)
