"""Child processes that die with their parent, and the ports and folders that they need."""

import atexit
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Callable, Sequence, TypeVar

from .wait import wait_for

HOST = "127.0.0.1"
ROOT = Path(__file__).resolve().parents[2]

Argv = Sequence[str | Path]
R = TypeVar("R", bound="Resource")

# The kernel sends the parent-death signal when the *thread* that forked ends, so one lasting thread forks.
_forker = ThreadPoolExecutor(max_workers=1)


def unique(prefix: str) -> str:
    """A name that no parallel test has, valid for a topic and as an unquoted SQL identifier."""
    return f"{prefix}_{secrets.token_hex(4)}"


def _guarded(argv: Argv, unprivileged: bool) -> list[str]:
    prefix = ["setpriv", "--pdeathsig=KILL"]
    if unprivileged and os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        prefix += [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    return [*prefix, "--", *map(str, argv)]


def spawn(argv: Argv, log: Path | None = None, unprivileged: bool = False,
          **options: Any) -> subprocess.Popen:
    """Starts a child, out of reach of the terminal's Ctrl-C so that its owner can stop it in good order."""
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True, **options}
    with ExitStack() as stack:
        if log:
            output = stack.enter_context(log.open("ab"))
            options = {"stdout": output, "stderr": output, **options}
        return _forker.submit(subprocess.Popen, _guarded(argv, unprivileged), **options).result()


def run(argv: Argv, unprivileged: bool = False, **options: Any) -> str:
    """Runs a command to its end. Returns its output, or raises with it."""
    done = subprocess.run(_guarded(argv, unprivileged), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, errors="replace", **options)
    if done.returncode != 0:
        raise RuntimeError(f"{argv[0]} exited with status {done.returncode}:\n{done.stdout}")
    return done.stdout


def wait_until_up(child: subprocess.Popen, log: Path, is_up: Callable[[], object],
                  timeout: float = 120) -> None:
    """Waits for a server to answer, but no longer than it lives."""
    def answers() -> object:
        if child.poll() is not None:
            raise RuntimeError(f"the server exited with status {child.returncode}:\n{read_log(log)[-4000:]}")
        return is_up()

    wait_for(answers, lambda: f"the server to answer:\n{read_log(log)[-4000:]}", timeout)


def read_log(log: Path) -> str:
    return log.read_text(errors="replace") if log.exists() else ""


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def kill(child: subprocess.Popen) -> None:
    child.kill()
    child.wait()


def signal_family(child: subprocess.Popen, signum: signal.Signals) -> list[int]:
    """Signals a child and its children, and returns the ids of those. It can fork no more meanwhile."""
    child.send_signal(signal.SIGSTOP)
    wait_for(lambda: process_state(child.pid) in "TZ", "the process to stop")
    children = [int(pid) for pid in Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().split()]
    for pid in children:
        with suppress(ProcessLookupError):
            os.kill(pid, signum)
    child.send_signal(signum)
    return children


def process_state(pid: int) -> str:
    """The letter that ps shows; Z also for a process that is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


class Resource:
    """Owns things, and releases them in reverse order on close()."""

    def __init__(self) -> None:
        self._owned = ExitStack()
        # For one whose constructor fails or is interrupted, so that no `with` ever gets it.
        atexit.register(self._owned.close)

    def __enter__(self: R) -> R:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._owned.close()

    def make_folder(self, unprivileged: bool = False) -> Path:
        folder = Path(tempfile.mkdtemp(prefix=f"outboxd-{type(self).__name__.lower()}-"))
        self._owned.callback(shutil.rmtree, folder, ignore_errors=True)
        if unprivileged and os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        return folder

    def reserve_port(self) -> int:
        """A port that stays ours while its server is down. The server must set SO_REUSEADDR, as all do."""
        holder = self._owned.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        return holder.getsockname()[1]
