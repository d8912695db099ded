"""A user's server: booted, with PostgreSQL, a database "shop", and a broker at the README's address."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import readme
import roots
from container import Container
from rig.mock import MockKafka
from rig.oracle import Oracle
from rig.postgres import Database
from rig.proxy import Proxy
from rig.wait import wait_for

CONFIG = "/etc/outboxd.conf"
README_TOPIC = "outbox.event.Order"


class _Bootstrap(Proxy):
    """The mock broker picks its own port. Clients learn it through this one."""

    def reserve_port(self) -> int:
        return 9092


class Server(Container):
    def __init__(self, release: str, console: Path) -> None:
        super().__init__(release, console)
        self.kafka = self._owned.enter_context(MockKafka())
        self.kafka.create_topic(README_TOPIC)
        self._owned.enter_context(_Bootstrap(self.kafka.ports[0]))
        # The user's role stands for the application's. The tests' own connections come over TCP.
        os.environ["PGPASSWORD"] = "tests"
        self.sql(f"""CREATE ROLE {roots.USER} LOGIN; CREATE DATABASE shop OWNER {roots.USER};
                     ALTER ROLE postgres PASSWORD 'tests'""", database="postgres")
        self.database = Database(SimpleNamespace(port=5432), "shop")

    def new_oracle(self) -> Oracle:
        return self._owned.enter_context(Oracle(self.database, self.kafka))

    def edit(self, text: str) -> None:
        """The README's step, with an editor that saves `text`."""
        self.write("/tmp/edited", text)
        self.type(f"export SUDO_EDITOR='/bin/cp /tmp/edited'; {readme.EDIT}")

    def set_up(self) -> None:
        """The README's steps after the installation, up to its event's arrival."""
        self.edit(readme.CONFIG)
        self.type(readme.INIT)
        self.type(readme.START)
        self.sql(readme.INSERT, user=roots.USER)
        (record,) = self.kafka.read(README_TOPIC, at_least=1)
        assert (record.key, json.loads(record.value)) == (b"42", {"total": 450})
        assert " outboxd[" in self.type(readme.READ_JOURNAL)

    def drop_in(self, settings: str) -> None:
        """Replaces the additions to the unit's [Service], and restarts it."""
        self.write("/etc/systemd/system/outboxd.service.d/override.conf", f"[Service]\n{settings}\n")
        self.run("systemctl daemon-reload; systemctl restart outboxd")

    def wait_for_new_daemon(self, old_pid: str) -> None:
        wait_for(lambda: self.unit("MainPID") not in ("0", old_pid) and self.unit("ActiveState") == "active",
                 "a new daemon")

    def show_journal(self) -> None:
        """pytest shows what is printed here if a test has failed."""
        print(self.attempt("journalctl --sync; journalctl --unit=outboxd --lines=100").stdout)

    def close(self) -> None:
        self.show_journal()
        super().close()
