"""The installed deb under systemd. The tests share one system, and each leaves it as the README does."""

import re
import shlex

import pytest
from confluent_kafka import KafkaError

import readme
import roots
from rig.process import ROOT
from rig.wait import stays, wait_for
from server import CONFIG

WATCHDOG_S = 2


@pytest.fixture(scope="module")
def installed(boot):
    with boot() as server:
        server.type(readme.INSTALL)
        server.set_up()
        # Nothing that is installed may need the checkout.
        server.run(f"umount {roots.CLONE}")
        yield server


@pytest.fixture
def server(installed):
    yield installed
    installed.show_journal()
    installed.kafka.start()
    installed.write(CONFIG, readme.CONFIG)
    installed.drop_in("")


def with_setting(setting):
    """The README's configuration, with one more setting for the database."""
    return readme.CONFIG.replace('name = "shop";', f'name = "shop"; {setting}')


def wait_for_status(server, pattern):
    wait_for(lambda: re.search(pattern, server.unit("StatusText")),
             lambda: f"a status like {pattern}, not: {server.unit('StatusText')}")


def test_unit_is_valid_and_confined(installed):
    assert installed.run("systemd-analyze verify --man=no outboxd.service") == ""
    installed.run("systemd-analyze security --threshold=12 outboxd.service")
    assert installed.run(f"stat -c %U /proc/{installed.unit('MainPID')}") == "outboxd"


def test_relay_has_the_least_rights(installed):
    assert "OK" in installed.type("sudo outboxctl check").upper()
    assert installed.sql("""SELECT rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolbypassrls,
                                   has_table_privilege(oid, 'outbox', 'INSERT, TRUNCATE, TRIGGER'),
                                   has_column_privilege(oid, 'outbox', 'payload', 'UPDATE')
                            FROM pg_roles WHERE rolname = 'outboxd'""") == "f|f|f"


def test_status_shows_rate_and_backlog(server):
    oracle = server.new_oracle()
    with oracle.writers(threads=1):
        wait_for_status(server, r"[1-9][\d,.]* ?(events)?/s")
    oracle.check()
    assert re.search(r'Status: ".*pending', server.type("systemctl status outboxd"))


def test_journal_has_fields_and_remedies(server):
    topic = "outbox.event.Secret"
    server.kafka.create_topic(topic)
    server.kafka.set_topic_error(topic, KafkaError.TOPIC_AUTHORIZATION_FAILED)
    event = server.sql("""INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
                          VALUES ('Secret', '1', 'Told', '{}') RETURNING id""")
    entry = wait_for(lambda: server.journal(f"OUTBOXD_EVENT_ID={event}"), "the event to be named")[0]
    assert (entry["OUTBOXD_DATABASE"], entry["OUTBOXD_TOPIC"]) == ("shop", topic)
    explained = server.run(f"journalctl -x MESSAGE_ID={entry['MESSAGE_ID']}")
    assert "Subject: An event cannot be published" in explained
    wait_for_status(server, "held")
    server.type(f"sudo outboxctl skip {event}")


def test_reload_applies_a_good_file_and_refuses_a_bad_one(server):
    oracle = server.new_oracle()
    pid = server.unit("MainPID")
    server.kafka.create_topic("rerouted")
    routes = """routes = ( { aggregate_type = "Order"; topic = "rerouted"; },
                           { topic = "outbox.event.${aggregate_type}"; } );"""
    with oracle.writers(threads=2, pause=0.02):
        oracle.wait_for_flow()
        server.edit(with_setting(routes) + "workers = 3;\n")
        server.type("sudo systemctl reload outboxd")
        oracle.wait_for_flow()

        server.edit(readme.CONFIG + "wrokers = 3;\n")
        assert server.attempt("systemctl reload outboxd").returncode != 0
        assert any(re.search(f"{CONFIG}:3.*wrokers", entry["MESSAGE"]) for entry in server.journal())
        oracle.wait_for_flow()
    assert oracle.check().duplicates == 0
    server.sql(readme.INSERT)
    assert len(server.kafka.read("rerouted", at_least=1)) == 1
    assert (server.unit("MainPID"), server.unit("ActiveState")) == (pid, "active")


def test_watchdog_spares_an_outage_and_restarts_a_frozen_daemon(server):
    server.drop_in(f"WatchdogSec={WATCHDOG_S}\nLimitCORE=0")
    oracle = server.new_oracle()
    pid = server.unit("MainPID")

    server.kafka.stop()
    oracle.write(5)
    wait_for_status(server, "(?i)kafka|broker")
    stays(lambda: server.unit("MainPID") == pid, "the daemon is left alone", seconds=3 * WATCHDOG_S)
    server.kafka.start()
    oracle.check()

    server.run(f"kill -STOP {pid}")
    oracle.write(5)
    server.wait_for_new_daemon(pid)
    assert server.journal("UNIT=outboxd.service UNIT_RESULT=watchdog")
    oracle.check()


@pytest.mark.parametrize("secret", [
    'password_file = "shop";',
    'password_command = [ "sh", "-c", "cat $CREDENTIALS_DIRECTORY/shop >~/cache && perl -pe 1 ~/cache" ];',
], ids=["credential", "command"])
def test_sandbox_lets_secrets_in(server, secret):
    server.sql("ALTER ROLE outboxd PASSWORD 'sesame'")
    server.run("install -D -m 600 /dev/stdin /etc/credstore/shop", "sesame\n")
    server.edit(with_setting(secret).replace("dbname=shop", "host=localhost dbname=shop"))
    server.drop_in("LoadCredential=shop:/etc/credstore/shop")
    server.type("sudo systemctl reload outboxd")
    oracle = server.new_oracle()
    oracle.write(5)
    oracle.check()
    if "password_file" in secret:
        server.type("sudo outboxctl check")


def complete(server, line):
    """What bash offers at the end of the line."""
    program = line.split()[0]
    script = f"""source /usr/share/bash-completion/bash_completion; _completion_loader {program}
                 COMP_LINE={shlex.quote(line)} COMP_POINT={len(line)}
                 COMP_WORDS=({shlex.join(line.split(" "))}) COMP_CWORD={line.count(" ")}
                 _{program}; printf '%s\\n' "${{COMPREPLY[@]}}" """
    return set(server.run("bash", script).split())


def test_completion_knows_what_help_lists(installed):
    def options(text):
        return set(re.findall(r"--[a-z][a-z-]+", text))

    assert complete(installed, "outboxd -") == options(installed.run("outboxd --help"))

    usage = installed.run("outboxctl --help")
    commands = complete(installed, "outboxctl ")
    assert commands == set(re.findall(r"^  ([a-z]+)\b", usage, re.MULTILINE))
    offered = set().union(*(complete(installed, f"outboxctl {command} -") for command in commands))
    assert offered == options(usage)


def test_completion_knows_values(installed):
    assert complete(installed, "outboxctl -d ") == {"shop"}
    assert complete(installed, "outboxctl -d shop slot ") == {"drop", "reset"}
    assert complete(installed, "outboxctl init --as postg") == {"postgres"}
    assert complete(installed, "outboxctl init --existing ") == {"publish", "skip"}


def test_manual_and_shared_files_are_installed(installed):
    for page in ("1/outboxctl.1", "5/outboxd.conf.5", "7/outboxd.7", "8/outboxd.8"):
        assert installed.exists(f"/usr/share/man/man{page}.gz")
    for path in (ROOT / "sql/outbox.sql", ROOT / "sql/inbox.sql", *(ROOT / "conf").iterdir()):
        assert installed.exists(f"/usr/share/outboxd/{path.name}")
