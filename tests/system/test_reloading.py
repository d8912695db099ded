"""A reload applies any change with nothing lost, reordered or repeated, and a refused one changes nothing."""

import os
import signal
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig import process
from rig.config import config_for, database_entry, render
from rig.oracle import Oracle
from rig.postgres import Postgres
from rig.process import HOST
from rig.relay import BUILD, preloading, run_program
from rig.scrape import Pages, fetch
from rig.wait import PATIENCE_S, stays, wait_for


def reload_file(relay, status=0):
    """Unlike relay.ctl(), leaves the file as it is."""
    return run_program("outboxctl", "-c", relay.config_file, "reload", status=status)


def reloads(relay):
    return len(relay.log_lines(r" reloaded "))


def connect(own, path):
    client = own(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    client.connect(str(path))
    client.settimeout(PATIENCE_S)
    return client


def ask(own, relay):
    """Asks for a reload, and leaves the verdict to be read."""
    client = connect(own, relay.config["control_socket"])
    assert client.recv(4096) == bytes(relay.config_file)
    client.send(b"reload")
    return client


def begin_a_slow_reload(own, relay, oracle, kafka_proxy):
    """It goes on draining until kafka_proxy.restore(), or its deadline."""
    oracle.write(4)
    oracle.check()
    kafka_proxy.withhold_replies()
    oracle.write(4)
    oracle.wait_for_arrivals(5)
    client = ask(own, relay)
    wait_for(lambda: any("STATUS=reloading" in line for line in relay.notifications), "the drain to begin")
    return client


def test_changes_apply_under_load(relay, make_database, kafka, kafka_proxy, oracle, own, source):
    crm = make_database()
    crm_oracle = own(Oracle(crm, kafka))
    rerouted = own(Oracle(oracle.database, kafka, topic=process.unique("rerouted")))
    relay.launch()
    kafka_proxy.delay(0.005)

    def reload():
        oracle.wait_for_flow()
        relay.ctl("reload")

    with oracle.writers(threads=2):
        relay.config["workers"] = 7
        reload()
        assert relay.log_lines("reloaded .* 7 workers")

        relay.config["databases"].append(database_entry(crm, source=source))
        relay.init()
        relay.config["workers"] = 1
        relay.database["routes"] = [{"aggregate_type": rerouted.aggregate_type, "topic": rerouted.topic},
                                    {"topic": "outbox.event.${aggregate_type}"}]
        reload()
        for each in (crm_oracle, rerouted):
            each.write(3, each=2)
            each.check()

        with crm_oracle.writers(threads=1):
            relay.config["kafka"] = {"brokers": kafka.bootstrap, "properties": ["compression.type=gzip"]}
            relay.config["workers"] = 3
            reload()
            kafka_proxy.refuse()
            crm_oracle.wait_for_flow()
            removed = relay.config["databases"].pop()
            reload()
            pending = crm.pending()
            stays(lambda: crm.pending() >= pending, "a removed database is left alone", 0.3)
            relay.config["databases"].insert(0, removed)
            relay.write_config()
            relay.signal(signal.SIGHUP)
            crm_oracle.wait_for_flow()
    assert [each.check().duplicates for each in (oracle, crm_oracle, rerouted)] == [0, 0, 0]
    assert relay.notifications.count("RELOADING=1") == 5 == relay.notifications.count("READY=1") - 1


def test_a_new_secret_applies(own, make_relay, kafka, tmp_path):
    postgres = own(Postgres({"fsync": "off"}, hba="host all relay 127.0.0.1/32 scram-sha-256"))
    database = postgres.create_database()
    database.sql("CREATE ROLE relay LOGIN SUPERUSER PASSWORD 'first secret'")
    (tmp_path / "password").write_text("first secret\n")
    relay = make_relay(config_for(kafka.bootstrap, database, conninfo=database.conninfo(user="relay"),
                                  password_file=str(tmp_path / "password"))).launch()
    oracle = own(Oracle(database, kafka))
    with oracle.writers(threads=1):
        oracle.wait_for_flow()
        database.sql("ALTER ROLE relay PASSWORD 'second secret'")
        (tmp_path / "password").unlink()
        assert "could not read password_file" in relay.ctl("reload", status=1).stderr
        oracle.wait_for_flow()
        (tmp_path / "password").write_text("second secret\n")
        relay.ctl("reload")
        oracle.wait_for_flow()
        database.sql("ALTER ROLE relay PASSWORD 'third secret'")
        relay.database.update(password_file=None, password_command=["echo", "third secret"])
        relay.ctl("reload")
        oracle.wait_for_flow()
    assert oracle.check().duplicates == 0
    assert not relay.log_lines("error: (?!reload refused)| secret")


def test_a_refused_reload_gives_its_cause_and_changes_nothing(relay, oracle, own):
    pages = Pages(relay)
    good = dict(relay.launch().config)
    taken = own(socket.create_server((HOST, 0))).getsockname()[1]
    with oracle.writers(threads=1):
        relay.config["wrokers"] = 2
        assert "wrokers" in relay.ctl("reload", status=78).stderr
        assert relay.log_lines(r"reload refused.*outboxd.conf:\d+: .*wrokers")

        relay.config_file.write_text("kafka = {")
        relay.signal(signal.SIGHUP)
        relay.wait_for_log("reload refused.*outboxd.conf:1: ")
        relay.config_file.unlink()
        assert "No such file" in reload_file(relay, status=78).stderr

        relay.config = {**good, "metrics": {"listen": f"{HOST}:{taken}"}, "workers": 1,
                        "control_socket": str(relay.folder / "moved")}
        assert f"{taken}: Address already in use" in relay.ctl("reload", status=1).stderr
        assert not (relay.folder / "moved").exists()
        oracle.wait_for_flow()
    assert oracle.check().duplicates == 0
    assert reloads(relay) == 0
    assert (pages.value("reloads_total", result="refused"), pages.value("last_reload_successful")) == (4, 0)
    assert any("the last reload was refused" in line for line in relay.notifications)

    relay.config = good
    relay.ctl("reload")
    assert (pages.value("reloads_total", result="applied"), pages.value("last_reload_successful")) == (1, 1)


def test_the_control_socket_and_the_metrics_can_move(relay, own):
    first = Pages(relay)
    relay.launch()
    moved = relay.folder / "moved"
    relay.config["control_socket"] = str(moved)
    second = Pages(relay)
    relay.ctl("reload")
    assert ask(own, relay).recv(4096) == b"ok"
    assert not (relay.folder / "control").exists()
    assert second.get("/livez")[0] == 200 and not process.is_listening(first.port)

    relay.config["metrics"] = {"listen": f"localhost:{first.port}"}
    relay.config["control_socket"] = str(relay.folder / "absent/control")
    relay.ctl("reload")
    assert relay.log_lines("warning: .*absent/control: No such file")
    assert fetch(first.port, "/livez")[0] == 200

    relay.config["metrics"] = None
    relay.ctl("reload")
    assert not process.is_listening(first.port)


@pytest.mark.skipif(not Path("/proc/net/if_inet6").exists(), reason="needs IPv6")
def test_the_metrics_can_move_to_an_address_that_overlaps_the_old_one(relay):
    pages = Pages(relay)
    relay.start()
    relay.config["metrics"] = {"listen": f"[::ffff:{HOST}]:{pages.port}"}
    relay.ctl("reload")
    assert relay.log_lines(r"serving .* on \[::ffff")
    assert pages.get("/livez")[0] == 200


def test_a_request_during_a_reload_gets_a_verdict_on_the_file_as_it_then_is(relay, oracle, kafka_proxy, own):
    relay.env["WATCHDOG_USEC"] = "400000"
    pages = Pages(relay)
    relay.launch()
    first = begin_a_slow_reload(own, relay, oracle, kafka_proxy)
    relay.config_file.write_text(render({**relay.config, "wrokers": 2}))
    second = ask(own, relay)
    ask(own, relay).close()
    relay.signal(signal.SIGHUP)
    pings = relay.notifications.count("WATCHDOG=1")
    wait_for(lambda: relay.notifications.count("WATCHDOG=1") > pings + 1, "the watchdog to be fed")
    assert pages.value("reloads_total") == 0

    kafka_proxy.restore()
    assert first.recv(4096) == b"ok"
    assert b"wrokers" in second.recv(4096)
    assert pages.value("reloads_total") == 2

    relay.write_config()
    with oracle.writers(threads=2), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: reload_file(relay), range(12)))
    assert oracle.check().duplicates == 0


def test_sigterm_during_a_reload_finishes_the_drain_and_starts_nothing(relay, oracle, kafka_proxy, own):
    client = begin_a_slow_reload(own, relay.launch(), oracle, kafka_proxy)
    relay.signal(signal.SIGTERM)
    assert b"stopping" in client.recv(4096)
    relay.signal(signal.SIGHUP)
    kafka_proxy.restore()
    relay.wait_for_exit(0)
    assert reloads(relay) == 0
    relay.start()
    oracle.write(4)
    assert oracle.check().duplicates == 0


def test_a_reload_ends_although_kafka_never_answers(relay, oracle, kafka, kafka_proxy, own):
    relay.launch()
    relay.config["kafka"]["brokers"] = kafka.bootstrap
    relay.write_config()
    assert begin_a_slow_reload(own, relay, oracle, kafka_proxy).recv(4096) == b"ok"
    oracle.write(4)
    oracle.check()


def test_a_reload_that_waits_on_a_name_lookup_holds_up_nothing(relay, oracle, tmp_path, own):
    pages = Pages(relay.init())
    relay.env.update(preloading("stuck_lookup.c", tmp_path))
    relay.start()
    relay.config["metrics"] = {"listen": "stuck.invalid:9477"}
    relay.write_config()
    client = ask(own, relay)
    relay.wait_for_log("the lookup is stuck")
    oracle.write(2)
    oracle.check()
    assert pages.get("/livez")[0] == 200
    assert b"could not read" in client.recv(4096)


def test_the_socket_is_private_replaced_when_stale_and_open_despite_silent_clients(relay, own):
    path = Path(relay.config["control_socket"])
    assert "not running" in relay.ctl("reload", status=1).stderr
    relay.launch().kill()
    assert "not running" in relay.ctl("reload", status=1).stderr
    relay.start()
    assert stat.filemode(path.stat().st_mode) == "srw-------"

    silent = [connect(own, path) for _ in range(100)]
    assert ask(own, relay).recv(4096) == b"ok"
    assert [silent[0].recv(4096), silent[0].recv(4096)] == [bytes(relay.config_file), b""]
    silent[-1].send(b"\xff\n" * 5000)
    silent[-1].recv(4096)
    assert b"does not know the request" in silent[-1].recv(4096)

    path.unlink()
    relay.ctl("reload")
    assert path.is_socket()


def test_a_path_in_use_is_left_alone_and_the_right_daemon_reloads(relay, make_relay, own):
    relay.launch()
    other = make_relay(relay.config).start()
    assert other.log_lines("warning: running without the control socket")
    other.ctl("reload")
    assert (reloads(relay), reloads(other)) == (0, 1)
    other.stop()
    assert str(relay.config_file) in other.ctl("reload", status=1).stderr
    assert ask(own, relay).recv(4096) == b"ok"

    other.config["control_socket"] = str(other.config_file)
    other.start().stop()
    assert other.config_file.read_text() == render(other.config)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
def test_another_user_cannot_reload(relay):
    relay.launch()
    relay.folder.chmod(0o755)
    program = relay.folder / "outboxctl"
    program.write_bytes((BUILD / "outboxctl").read_bytes())
    program.chmod(0o755)
    with pytest.raises(RuntimeError, match="(?s)status 1.*sudo"):
        process.run([program, "-c", relay.config_file, "reload"], unprivileged=True)
    assert "RELOADING=1" not in relay.notifications
