"""The real outboxd and outboxctl, from the folder that OUTBOXD_BUILD names."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from typing import Mapping

from . import process
from .config import Config, render
from .wait import PATIENCE_S, wait_for

BUILD = process.ROOT / os.environ.get("OUTBOXD_BUILD", "build")
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")


def is_sanitized() -> bool:
    """A sanitizer's own memory swamps the program's."""
    return re.search(rb"__[at]san_init", (BUILD / "outboxd").read_bytes()) is not None


def preloading(source: str, folder: Path) -> dict[str, str]:
    """Builds a C file of tests/system, and returns the environment that loads it into a program."""
    library = folder / Path(source).with_suffix(".so")
    process.run(["cc", "-shared", "-fPIC", "-o", library, process.ROOT / "tests/system" / source])
    return {"LD_PRELOAD": str(library), "ASAN_OPTIONS": "verify_asan_link_order=0"}


def _environment(extra: Mapping[str, str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items()
                 if not name.startswith(("PG", "NOTIFY_SOCKET", "JOURNAL_STREAM", "WATCHDOG_"))}
    return {"UBSAN_OPTIONS": "print_stacktrace=1", **inherited, **extra}


def run_program(name: str, *arguments: str | Path, status: int | None = 0,
                env: Mapping[str, str] | None = None,
                timeout: float = 2 * PATIENCE_S) -> subprocess.CompletedProcess:
    """Runs outboxd or outboxctl to its end. Fails on a crash, and on any status but `status` unless None."""
    done = subprocess.run([BUILD / name, *arguments], stdin=subprocess.DEVNULL, capture_output=True,
                          encoding="utf-8", errors="replace", env=_environment(env or {}), timeout=timeout)
    if done.returncode < 0 or status not in (None, done.returncode) or SANITIZER_REPORT.search(done.stderr):
        raise AssertionError(f"{name} {' '.join(map(str, arguments))} exited with status {done.returncode}:\n"
                             f"{done.stdout}{done.stderr}")
    return done


class Relay(process.Resource):
    """One instance, not yet started. Change `config` at will: ctl() and start() write it out.

    Closing stops the daemon, and fails if it had died, does not exit with 0, or drew a sanitizer's report.
    """

    def __init__(self, config: Config, env: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.folder = self.make_folder()
        self.config = {"control_socket": str(self.folder / "control"), **config}
        self.config_file = self.folder / "outboxd.conf"
        self.log_file = self.folder / "log"
        self.env = dict(env or {})
        self.notifications: list[str] = []  # since the last start, as systemd would get them: "READY=1", ...
        self._child: subprocess.Popen | None = None
        self._listen_as_systemd()
        self._owned.callback(self._finish)

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            print(f"outboxd's log ends:\n{self.log[-8000:]}", file=sys.stderr)
        self.close()

    def _listen_as_systemd(self) -> None:
        inbox = self._owned.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        inbox.bind(str(self.folder / "notify"))

        def receive() -> None:
            while message := inbox.recv(1 << 16):
                self.notifications.extend(message.decode(errors="replace").splitlines())

        receiver = threading.Thread(target=receive, daemon=True)
        receiver.start()
        self._owned.callback(receiver.join)
        self._owned.callback(inbox.shutdown, socket.SHUT_RDWR)

    def _finish(self) -> None:
        if self._child:
            self.stop()
        if SANITIZER_REPORT.search(self.log):
            raise AssertionError(f"a sanitizer reported:\n{self.log[-8000:]}")

    @property
    def database(self) -> Config:
        """The settings of the first database."""
        return self.config["databases"][0]

    def write_config(self) -> None:
        draft = self.config_file.with_suffix(f".{threading.get_ident()}")
        draft.write_text(render(self.config), encoding="utf-8")
        draft.replace(self.config_file)

    def ctl(self, *arguments: str, status: int | None = 0) -> subprocess.CompletedProcess:
        self.write_config()
        return run_program("outboxctl", "-c", self.config_file, *arguments, status=status, env=self.env)

    def report(self, *arguments: str, status: int | None = 0) -> dict:
        """What a command says of the first database with --json."""
        return json.loads(self.ctl("--json", *arguments, status=status).stdout)["databases"][0]

    def spawn_ctl(self, *arguments: str, **streams: object) -> subprocess.Popen:
        """For a command that the test talks to or interrupts."""
        self.write_config()
        argv = [BUILD / "outboxctl", "-c", self.config_file, *arguments]
        child = process.spawn(argv, env=_environment(self.env), stdout=subprocess.PIPE, text=True, **streams)
        self._owned.enter_context(child)
        self._owned.callback(child.kill)
        return child

    def init(self, *arguments: str) -> "Relay":
        self.ctl("init", *arguments)
        return self

    def start(self, *arguments: str, wait: bool = True) -> "Relay":
        """Starts the daemon, and waits for its READY=1."""
        if self._child:
            raise RuntimeError("outboxd was already started")
        self.write_config()
        self.notifications.clear()
        env = _environment({"NOTIFY_SOCKET": str(self.folder / "notify"), **self.env})
        argv = [BUILD / "outboxd", "-c", self.config_file, *arguments]
        self._child = process.spawn(argv, self.log_file, env=env)
        if wait:
            process.wait_until_up(self._child, self.log_file, lambda: "READY=1" in self.notifications)
        return self

    def launch(self, *init_arguments: str) -> "Relay":
        """outboxctl init, then start."""
        return self.init(*init_arguments).start()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def _require_running(self) -> None:
        if not self.running:
            child, self._child = self._child, None
            fate = f"exited by itself with status {child.returncode}" if child else "was not started"
            raise AssertionError(f"outboxd {fate}:\n{self.log[-8000:]}")

    def signal(self, signum: int) -> None:
        self._require_running()
        self._child.send_signal(signum)

    def wait_for_exit(self, status: int = 0, timeout: float = PATIENCE_S) -> None:
        child, self._child = self._child, None
        try:
            child.wait(timeout)
        except subprocess.TimeoutExpired:
            process.kill(child)
            raise AssertionError(f"outboxd did not exit within {timeout:g} s:\n{self.log[-8000:]}") from None
        if child.returncode != status:
            raise AssertionError(f"outboxd exited with status {child.returncode}:\n{self.log[-8000:]}")

    def stop(self, timeout: float = PATIENCE_S) -> None:
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        self.wait_for_exit(0, timeout)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait_for_exit(-signal.SIGKILL)

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    @property
    def log(self) -> str:
        """All that the daemon has written, over all its starts."""
        return process.read_log(self.log_file)

    def log_lines(self, pattern: str, since: int = 0) -> list[str]:
        """The lines that the regular expression is found in. `since` is an earlier len(relay.log)."""
        return [line for line in self.log[since:].splitlines() if re.search(pattern, line)]

    def wait_for_log(self, pattern: str, since: int = 0, timeout: float = PATIENCE_S) -> str:
        def found() -> list[str]:
            alive = self.running
            lines = self.log_lines(pattern, since)
            if not lines and not alive:
                self._require_running()
            return lines

        return wait_for(found, f"a log line that matches {pattern!r}", timeout)[0]

    def rss_mb(self, peak: bool = False) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) / 1024
