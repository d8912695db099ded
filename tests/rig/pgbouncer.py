"""PgBouncer in transaction mode, in front of every database of a cluster."""

import os
import shutil
from typing import Mapping, Sequence

from . import process
from .postgres import SUPERUSER, Postgres
from .process import HOST


class PgBouncer(process.Resource):
    """Reach it with database.conninfo(port=bouncer.port), as one of `users`."""

    def __init__(self, server: Postgres, users: Sequence[str] = (SUPERUSER,),
                 settings: Mapping[str, object] | None = None) -> None:
        super().__init__()
        folder = self.make_folder(unprivileged=True)
        self.port = self.reserve_port()
        self.log = folder / "log"
        options = {
            "listen_addr": HOST, "listen_port": self.port, "unix_socket_dir": "",
            "auth_type": "trust", "auth_file": folder / "users", "pool_mode": "transaction",
            # Wipes the session after each transaction, so that relying on one fails always, not by chance.
            "server_reset_query_always": 1,
            **(settings or {}),
        }
        lines = ["[databases]", f"* = host={HOST} port={server.port}", "[pgbouncer]",
                 *(f"{name} = {value}" for name, value in options.items())]
        for name, content in (("ini", lines), ("users", [f'"{user}" ""' for user in users])):
            (folder / name).write_text("\n".join(content) + "\n")
            (folder / name).chmod(0o644)
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or "pgbouncer"
        child = process.spawn([program, folder / "ini"], self.log, unprivileged=True, cwd=folder)
        self._owned.callback(process.kill, child)
        process.wait_until_up(child, self.log, lambda: process.is_listening(self.port))
