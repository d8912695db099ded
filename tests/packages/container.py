"""A booted Debian system whose changes vanish when it stops. It shares the caller's network namespace."""

import json
import subprocess
from pathlib import Path
from typing import Any

import roots
from rig.process import Resource
from rig.wait import wait_for


class Container(Resource):
    def __init__(self, release: str, console: Path) -> None:
        super().__init__()
        self.release = release
        # Without a systemd on the host, nobody can give the container a scope of its own.
        scope = [] if Path("/run/systemd/system").exists() else ["--keep-unit"]
        with console.open("wb") as log:
            self._nspawn = subprocess.Popen(
                ["systemd-nspawn", "--boot", "--volatile=overlay", "--register=no", "--link-journal=no",
                 "--console=read-only", *scope, f"--directory={roots.system(release)}",
                 f"--bind={roots.clone(release)}:{roots.CLONE}"],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._owned.callback(self._stop)
        self._init = wait_for(self._find_init, f"systemd to start; see {console}")
        wait_for(lambda: self.attempt("systemctl is-active multi-user.target").returncode == 0,
                 f"the boot to end; see {console}")

    def _find_init(self) -> str | None:
        pid = self._nspawn.pid
        try:
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            return next((c for c in children if Path(f"/proc/{c}/comm").read_text() == "systemd\n"), None)
        except (FileNotFoundError, ProcessLookupError):
            return None

    @property
    def root(self) -> str:
        """Where the host sees the files."""
        return f"/proc/{self._init}/root"

    def _stop(self) -> None:
        self._nspawn.terminate()
        self._nspawn.wait(timeout=60)

    def _enter(self, argv: list[str], stdin: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(["nsenter", "--all", f"--target={self._init}", *argv], input=stdin, text=True,
                              stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=roots.ENVIRONMENT,
                              timeout=120)

    def attempt(self, command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Runs a shell command as root."""
        return self._enter(["bash", "-ec", command], stdin)

    def run(self, command: str, stdin: str = "") -> str:
        """Runs a shell command as root, which must succeed; returns its output."""
        return _output(self.attempt(command, stdin))

    def type(self, command: str) -> str:
        """Runs a command as an ordinary user in their clone, which must succeed; returns its output."""
        return _output(self._enter(roots.as_user(command)))

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p $(dirname {path}); cat > {path}", text)

    def exists(self, path: str) -> bool:
        return self.attempt(f"test -e {path}").returncode == 0

    def sql(self, statements: str, user: str = "postgres", database: str = "shop") -> str:
        return self.run(f"runuser -u {user} -- psql -XqAt -v ON_ERROR_STOP=1 {database}", statements)

    def unit(self, name: str) -> str:
        """A property of outboxd.service."""
        return self.run(f"systemctl show --value --property={name} outboxd")

    def journal(self, matches: str = "--unit=outboxd") -> list[dict[str, Any]]:
        lines = self.run(f"journalctl --sync; journalctl --all --output=json {matches}").splitlines()
        return [json.loads(line) for line in lines]


def _output(result: subprocess.CompletedProcess[str]) -> str:
    assert result.returncode == 0, f"{result.args[-1]}\nexited with {result.returncode}:\n{result.stdout}"
    return result.stdout.strip()
