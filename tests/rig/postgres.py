"""A throwaway PostgreSQL cluster, its databases and its standbys."""

import os
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Iterator, Mapping

import psycopg2
from psycopg2.extensions import connection as Connection, make_dsn, quote_ident

from . import process
from .process import HOST
from .wait import wait_for

SUPERUSER = "postgres"
SETTINGS = {
    "wal_level": "logical",
    "max_connections": 200,
    "max_replication_slots": 40,
    "max_wal_senders": 40,
    "timezone": "UTC",
    "log_line_prefix": "%m [%p] %a ",
}


def program(name: str) -> Path:
    """A server program: from PG_BINDIR, else from Debian's newest version, else from PATH as on Fedora."""
    if folder := os.environ.get("PG_BINDIR"):
        return Path(folder, name)
    if servers := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(servers, key=lambda path: float(path.parts[-3])).with_name(name)
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().with_name(name)
    raise RuntimeError("PostgreSQL's initdb was not found: install the server, or set PG_BINDIR")


def execute(connection: Connection, statement: str, parameters: Any = None) -> list[tuple]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


class Database:
    """One database. Its methods connect as the superuser, anew each time, so they outlive a restart."""

    def __init__(self, server: "Postgres", name: str) -> None:
        self.server = server
        self.name = name

    def conninfo(self, **overrides: Any) -> str:
        """For example conninfo(user="relay", port=proxy.port)."""
        return make_dsn(**{"host": HOST, "port": self.server.port, "dbname": self.name, "user": SUPERUSER,
                           **overrides})

    def connect(self, autocommit: bool = True, **overrides: Any) -> Connection:
        connection = psycopg2.connect(self.conninfo(**{"application_name": "rig", "client_encoding": "UTF8",
                                                       "connect_timeout": 30, **overrides}))
        connection.autocommit = autocommit
        return connection

    @contextmanager
    def transaction(self, **overrides: Any) -> Iterator[Connection]:
        """Commits at the end of the block, unless that raises or has called rollback()."""
        with closing(self.connect(autocommit=False, **overrides)) as connection:
            yield connection
            connection.commit()

    def sql(self, statement: str, parameters: Any = None) -> list[tuple]:
        with closing(self.connect()) as connection:
            return execute(connection, statement, parameters)

    def value(self, statement: str, parameters: Any = None) -> Any:
        return self.sql(statement, parameters)[0][0]

    def pending(self, table: str = "outbox") -> int:
        return self.value(f"SELECT count(*) FROM {table} WHERE published_at IS NULL")

    def wait_until_settled(self, table: str = "outbox") -> None:
        wait_for(lambda: self.pending(table) == 0, lambda: f"{self.pending(table)} events to be settled")

    def drop(self) -> None:
        admin = self.server.admin

        def slots_are_gone() -> bool:
            return not admin.sql("""SELECT CASE WHEN active THEN pg_terminate_backend(active_pid)::text
                                                ELSE pg_drop_replication_slot(slot_name)::text END
                                    FROM pg_replication_slots WHERE database = %s""", [self.name])

        wait_for(slots_are_gone, "the database's slots to go")
        with closing(admin.connect()) as connection:
            execute(connection, f"DROP DATABASE IF EXISTS {quote_ident(self.name, connection)} WITH (FORCE)")


class Postgres(process.Resource):
    """A running cluster that trusts every local client, unless `hba` gives lines to try first."""

    def __init__(self, settings: Mapping[str, object] | None = None, hba: str = "",
                 primary: "Postgres | None" = None) -> None:
        super().__init__()
        self.folder = self.make_folder(unprivileged=True)
        self.data = self.folder / "data"
        self.log = self.folder / "log"
        self.port = self.reserve_port()
        self.admin = Database(self, "postgres")
        self._child: subprocess.Popen | None = None
        self._owned.callback(self.stop, "immediate")
        if primary:
            self._run("pg_basebackup", "-d", primary.admin.conninfo(), "--write-recovery-conf", "-c", "fast")
        else:
            self._run("initdb", "-U", SUPERUSER, "--auth=trust", "--encoding=UTF8", "--locale=C")
        own = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": self.folder}
        with (self.data / "postgresql.conf").open("a") as conf:
            for name, value in {**SETTINGS, **own, **(settings or {})}.items():
                conf.write("{} = '{}'\n".format(name, str(value).replace("'", "''")))
        rules = self.data / "pg_hba.conf"
        rules.write_text(f"{hba}\n{rules.read_text()}")
        self.start()

    def _run(self, name: str, *arguments: str) -> None:
        argv = [program(name), "-D", self.data, "--no-sync", *arguments]
        process.run(argv, unprivileged=True, cwd=self.folder)

    def _answers(self) -> bool:
        try:
            self.admin.connect().close()
        except psycopg2.OperationalError:
            return False
        return True

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> None:
        """Brings the server back from whatever state it is in."""
        if self.running:
            self.thaw()
        else:
            self._child = process.spawn([program("postgres"), "-D", self.data], self.log, unprivileged=True,
                                        cwd=self.folder)
        process.wait_until_up(self._child, self.log, self._answers)

    def stop(self, mode: str = "fast") -> None:
        if self.running:
            self.thaw()
            self._child.send_signal({"fast": signal.SIGINT, "immediate": signal.SIGQUIT}[mode])
            wait_for(lambda: not self.running, "PostgreSQL to shut down")

    def crash(self) -> None:
        """SIGKILL for every process: WAL that was only in memory is lost."""
        backends = process.signal_family(self._child, signal.SIGKILL)
        self._child.wait()
        wait_for(lambda: all(process.process_state(pid) == "Z" for pid in backends), "the backends to die")

    def freeze(self) -> None:
        process.signal_family(self._child, signal.SIGSTOP)

    def thaw(self) -> None:
        process.signal_family(self._child, signal.SIGCONT)

    @contextmanager
    def setting(self, name: str, value: str) -> Iterator[None]:
        """Gives the whole server a setting that needs no restart, during the block."""
        def change(statement: str, parameters: Any = None) -> None:
            loaded = self.admin.value("SELECT pg_conf_load_time()")
            self.admin.sql(statement, parameters)
            self.admin.sql("SELECT pg_reload_conf()")
            wait_for(lambda: self.admin.value("SELECT pg_conf_load_time()") > loaded, "the server to reload")

        change(f"ALTER SYSTEM SET {name} = %s", [value])
        try:
            yield
        finally:
            self.start()
            change(f"ALTER SYSTEM RESET {name}")

    def create_database(self, name: str | None = None, encoding: str = "UTF8") -> Database:
        name = name or process.unique("shop")
        with closing(self.admin.connect()) as connection:
            execute(connection, f"CREATE DATABASE {quote_ident(name, connection)} TEMPLATE template0 "
                                f"ENCODING '{encoding}'")
        return Database(self, name)

    def create_role(self, options: str = "") -> str:
        """A role that can log in and has no other right. Roles outlive databases, so its name is unique."""
        name = process.unique("role")
        self.admin.sql(f"CREATE ROLE {name} LOGIN {options}")
        return name

    def standby(self, settings: Mapping[str, object] | None = None) -> "Postgres":
        """A streaming, asynchronous standby, which is closed with this server."""
        return self._owned.enter_context(Postgres(settings, primary=self))

    def catch_up(self, primary: "Postgres") -> None:
        position = primary.admin.value("SELECT pg_current_wal_flush_lsn()")
        wait_for(lambda: self.admin.value("SELECT pg_last_wal_replay_lsn() >= %s", [position]),
                 "the standby to catch up")

    def promote(self) -> None:
        if not self.admin.value("SELECT pg_promote()"):
            raise RuntimeError(f"the standby was not promoted:\n{process.read_log(self.log)[-4000:]}")
