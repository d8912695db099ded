"""The daemon as a service manager sees it: readiness, status line, watchdog and catalog."""

import ctypes
import os
import re
import resource
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from rig import process
from rig.config import database_entry
from rig.relay import BUILD
from rig.scrape import Pages
from rig.wait import PATIENCE_S, stays, wait_for

WATCHDOG = {"WATCHDOG_USEC": "1000000"}
STUCK_AFTER_S = 2  # the least time that a thread is given, whatever the watchdog's


def statuses(relay):
    return [line.removeprefix("STATUS=") for line in relay.notifications if line.startswith("STATUS=")]


def wait_for_status(relay, pattern):
    wait_for(lambda: re.search(pattern, statuses(relay)[-1]), lambda: f"{pattern!r} in {statuses(relay)}")


def pings(relay):
    return relay.notifications.count("WATCHDOG=1")


def wait_for_pings(relay, count):
    wanted = pings(relay) + count
    wait_for(lambda: pings(relay) >= wanted, "the watchdog to be fed")


@contextmanager
def one_thread_stopped(relay, name):
    """Stops a single thread, as a debugger does."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    ptrace.argtypes = [ctypes.c_long] * 4
    thread = next(int(task.name) for task in Path(f"/proc/{relay.pid}/task").iterdir()
                  if (task / "comm").read_text().startswith(name))
    if ptrace(seize, thread, 0, 0) != 0:
        pytest.skip(f"may not trace a child: {os.strerror(ctypes.get_errno())}")
    ptrace(interrupt, thread, 0, 0)
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        ptrace(detach, thread, 0, 0)


def test_a_bad_config_ends_the_start_with_its_cause(relay):
    relay.config["wrokers"] = 2
    relay.start(wait=False).wait_for_exit(78)
    assert relay.log_lines(r"outboxd.conf:\d+: .*wrokers")
    assert "wrokers" in wait_for(lambda: statuses(relay), "a status")[0]
    assert "READY=1" not in relay.notifications


def test_it_is_ready_then_reports_its_rate_once_for_each_change_and_stops_on_sigint(relay, oracle):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard // 2, hard))
    try:
        relay.launch()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert resource.prlimit(relay.pid, resource.RLIMIT_NOFILE) == (hard, hard)
    wait_for_status(relay, r"^0 events/s, 0 pending$")
    sent = len(relay.notifications)
    stays(lambda: len(relay.notifications) == sent, "an idle daemon with no watchdog is silent", 1.5)

    relay.signal(signal.SIGPIPE)
    with oracle.writers(threads=1):
        wait_for_status(relay, r"^[1-9][\d.]* events/s, \d+ pending$")
    relay.signal(signal.SIGINT)
    relay.wait_for_exit(0)
    wait_for(lambda: "STOPPING=1" in relay.notifications, "STOPPING=1")
    assert relay.notifications.count("READY=1") == 1
    assert not (relay.folder / "control").exists()


def test_an_outage_is_shown_and_is_not_a_hang(relay, oracle, postgres_proxy, kafka_proxy):
    relay.env.update(WATCHDOG)
    relay.init()
    oracle.write(3)
    postgres_proxy.freeze()
    kafka_proxy.freeze()
    relay.start()  # which gives the servers longer than STUCK_AFTER_S
    wait_for_pings(relay, 2)

    kafka_proxy.refuse()
    postgres_proxy.restore()
    wait_for_status(relay, r"(?i)^0 events/s.*(kafka|broker)")
    wait_for_pings(relay, 8 * (STUCK_AFTER_S + 1))
    assert not relay.log_lines("is stuck")

    kafka_proxy.restore()
    oracle.check()
    wait_for_status(relay, r"events/s, 0 pending$")


def test_a_stuck_thread_starves_the_watchdog_but_a_suspension_does_not(relay):
    relay.env.update(WATCHDOG)
    pages = Pages(relay)
    relay.launch()
    wait_for_pings(relay, 8 * STUCK_AFTER_S)
    relay.freeze()
    time.sleep(STUCK_AFTER_S + 0.5)
    relay.thaw()
    wait_for_pings(relay, 2)
    assert not relay.log_lines("is stuck")
    assert pages.get("/livez") == (200, "ok\n")

    with one_thread_stopped(relay, "worker"):
        wait_for_status(relay, 'thread "worker.*" is stuck')
        fed = pings(relay)
        assert pages.get("/livez")[0] == 503
        stays(lambda: pings(relay) == fed, "the watchdog goes hungry")
    wait_for_pings(relay, 1)
    assert pages.get("/livez") == (200, "ok\n")

    with one_thread_stopped(relay, "outboxd"):
        fed = pings(relay) + 1  # one may be on its way
        stays(lambda: pings(relay) <= fed, "the watchdog goes hungry")


def test_the_status_line_sums_up_many_databases(relay, database):
    relay.init()
    relay.config["databases"] += [database_entry(database, name=f"tenant{n}", table=f"outbox{n}")
                                  for n in range(5)]
    relay.start()
    wait_for_status(relay, r"^6 databases, 0 events/s, 0\+ pending; failing: tenant0, tenant1, tenant2 and 2 "
                           r"more; tenant\d: .*outboxctl.*init.*; 4 more faults in the journal$")


def test_it_runs_without_systemd_and_stops_although_nobody_reads_its_log(relay, oracle):
    relay.init()
    unread, log = os.pipe()
    child = process.spawn([BUILD / "outboxd", "-c", relay.config_file], stderr=log)
    try:
        oracle.write(2)
        oracle.check()
        # The pipe is opened anew, so that only this end is non-blocking.
        filler = os.open(f"/proc/self/fd/{log}", os.O_WRONLY | os.O_NONBLOCK)
        with open(filler, "wb", buffering=0) as pipe:
            while pipe.write(b"x" * 512) or pipe.write(b"x"):
                pass
        child.send_signal(signal.SIGHUP)
        wait_for(lambda: "pipe_write" in Path(f"/proc/{child.pid}/wchan").read_text(), "the log to block")
        child.terminate()
        assert child.wait(PATIENCE_S) == 0
    finally:
        process.kill(child)
        os.close(unread)
        os.close(log)


def test_the_catalog_explains_every_message_id():
    kinds = re.findall(r'\{"(\w+)", "([0-9a-f]{32})"\}', (process.ROOT / "src/base/error.c").read_text())
    declared = set(re.findall(r"^    ERROR_(\w+),", (process.ROOT / "src/base/error.h").read_text(), re.M))
    entries = re.findall(r"^# (\w+)\n-- (\w+)\nSubject: .+\nDefined-By: outboxd\nDocumentation: man:.+\n\n\w",
                         (process.ROOT / "systemd/outboxd.catalog").read_text(), re.M)
    assert {name.upper() for name, _ in kinds} == declared - {"NONE", "KIND_COUNT"}
    assert sorted(entries) == sorted(kinds)
    assert len({message_id for _, message_id in entries}) == len(entries)
