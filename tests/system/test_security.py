"""Servers that ask for certificates, passwords and tokens; and the secrets, which must stay secret."""

import os
import shutil

import pytest
from confluent_kafka import libversion

from rig.config import config_for
from rig.oracle import Oracle
from rig.postgres import Postgres
from rig.process import HOST, unique
from rig.relay import run_program
from rig.scrape import Pages
from rig.secured import DESCRIBE, WRITE, SecuredKafka, certificate, token
from rig.wait import wait_for

PASSWORD = "s3cret-of-kafka"
SCRAM_FIXED_IN = 0x020601FF


def on_secured_kafka(test):
    return pytest.mark.apache(pytest.mark.xdist_group("secured")(test))


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with SecuredKafka(tmp_path_factory.mktemp("secured"), PASSWORD) as broker:
        yield broker


@pytest.fixture
def flow(secured, database, own):
    return own(Oracle(database, secured))


def connect_to(relay, secured, listener, *properties, **settings):
    protocol = "SASL_SSL" if listener == "SASL" else "SSL"
    relay.config["kafka"] = {"brokers": secured.address(listener), **settings, "properties": [
        f"security.protocol={protocol}", f"ssl.ca.location={secured.server}", *properties]}


def assert_kept_secret(relay, pages, *secrets):
    outputs = [relay.log, *relay.notifications, pages.get("/metrics")[1], pages.get("/healthz")[1]]
    for command in ("check", "status"):
        done = relay.ctl(command, "--json", status=None)
        outputs += [done.stdout, done.stderr]
    assert [secret for secret in secrets if secret in "".join(outputs)] == []


@on_secured_kafka
def test_tls_checks_the_broker_and_carries_every_codec(relay, secured, database, own):
    connect_to(relay, secured, "TLS")
    trusting = relay.config["kafka"]["properties"]
    relay.config["kafka"]["properties"] = [trusting[0], f"ssl.ca.location={secured.client}"]
    assert "ssl.ca.location" in relay.init().ctl("check", status=1).stdout
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"], 1):
        oracle = own(Oracle(database, secured, partitions=1))
        relay.config["kafka"]["properties"] = [*trusting, f"compression.type={codec}"]
        oracle.write(each=5, pad=2000)
        relay.start()
        oracle.check()
        relay.stop()
        assert secured.codecs(oracle.topic) == {number}


@on_secured_kafka
def test_mutual_tls_takes_up_a_renewed_certificate(relay, secured, flow):
    pem = certificate(relay.folder, "stranger")
    connect_to(relay, secured, "MUTUAL", f"ssl.certificate.location={pem}", f"ssl.key.location={pem}")
    relay.launch()
    flow.write()
    relay.wait_for_log("client's certificate")
    shutil.copy(secured.client, pem)
    flow.check()


@on_secured_kafka
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_a_refused_secret_is_named_and_a_new_one_needs_no_restart(relay, secured, flow, mechanism):
    uses_token = mechanism == "OAUTHBEARER"
    stale, fresh = (token("relay", -3600), token("relay")) if uses_token else ("stale-secret", PASSWORD)
    file, calls = relay.folder / "secret", relay.folder / "calls"
    command = ["sh", "-c", 'echo >>"$1"; cat "$0"', str(file), str(calls)]
    connect_to(relay, secured, "SASL", f"sasl.mechanism={mechanism}", "sasl.username=relay",
               **{"password_command": command} if uses_token else {"password_file": str(file)})
    relay.config["workers"] = 4
    pages = Pages(relay)
    file.write_text(stale)
    relay.init().start("-v")
    flow.write(20)
    relay.wait_for_log("Kafka refused the login")
    assert_kept_secret(relay, pages, stale)

    file.write_text(f"\ufeff{fresh}\r\n")
    if mechanism.startswith("SCRAM") and libversion()[1] < SCRAM_FIXED_IN:
        assert "before 2.6.1" in relay.ctl("check", status=1).stdout
        return
    calls.write_text("")
    flow.check()
    # Not once for each worker.
    assert len(calls.read_text()) <= 2
    relay.ctl("check")
    relay.ctl("verify")
    assert_kept_secret(relay, pages, stale, fresh)


@on_secured_kafka
def test_a_forbidden_topic_holds_only_its_events_until_it_is_allowed(relay, secured, database, flow, own):
    hidden, visible = own(Oracle(database, secured)), own(Oracle(database, secured))
    secured.allow("other", WRITE, hidden.topic)
    secured.allow("relay", DESCRIBE, visible.topic)
    connect_to(relay, secured, "SASL", "sasl.mechanism=PLAIN", "sasl.username=relay",
               f"sasl.password={PASSWORD}")
    relay.launch()
    for oracle in (hidden, visible, flow):
        oracle.write(2, each=3)
    flow.check()
    wait_for(lambda: database.sql("SELECT cause FROM outboxd.holds") == [("forbidden topic",)] * 4, "holds")
    assert f"--producer --topic {hidden.topic}" in relay.ctl("check", status=1).stdout

    for oracle in (hidden, visible):
        secured.allow("relay", WRITE, oracle.topic)
    wait_for(lambda: relay.ctl("retry", status=None) and database.pending() == 0, "the holds to end")
    assert hidden.check().duplicates == visible.check().duplicates == 0


@pytest.fixture(scope="module")
def strict_postgres():
    """Lets roles other than the superuser in only with TLS and SCRAM."""
    rules = "host all postgres all trust\nhostssl all all all scram-sha-256\nhost all all all reject"
    with Postgres({"fsync": "off"}, hba=rules) as server:
        pem = certificate(server.folder, "postgres")
        os.chown(pem, server.data.stat().st_uid, -1)
        pem.chmod(0o600)
        with server.setting("ssl_cert_file", str(pem)), server.setting("ssl_key_file", str(pem)), \
                server.setting("ssl", "on"):
            yield server, shutil.copyfile(pem, server.folder / "root.pem")


@pytest.mark.xdist_group("strict_postgres")
def test_postgres_with_tls_and_scram_follows_a_new_password(strict_postgres, make_relay, kafka, own, source):
    server, root = strict_postgres
    database, role = server.create_database(), unique("relay")
    relay = make_relay(config_for(kafka.bootstrap, database, source=source))
    file = relay.folder / "shop"
    relay.env["CREDENTIALS_DIRECTORY"] = str(relay.folder)
    relay.database.update(conninfo=database.conninfo(user=role, sslmode="verify-full", sslrootcert=root),
                          password_file="shop")
    old, new = "first pässword ", "second'\\secret"
    file.write_text(f"{old}\r\n", encoding="utf-16")
    pages, oracle = Pages(relay), own(Oracle(database, kafka))
    relay.init("--admin", "user=postgres")
    if source == "wal":
        relay.database.update(password_file=None, password_command=["cat", str(file)])
    relay.start("-v")
    oracle.write(5)
    oracle.check()
    assert database.sql("""
        SELECT DISTINCT ssl, rolsuper, rolname = tableowner
        FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) JOIN pg_roles ON rolname = usename, pg_tables
        WHERE usename = %s AND tablename = 'outbox'""", [role]) == [(True, False, False)]

    database.sql(f"ALTER ROLE {role} PASSWORD %s", [new])
    database.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s", [role])
    oracle.write(5)
    wait_for(lambda: "password authentication failed" in "".join(relay.notifications), "the cause")
    assert_kept_secret(relay, pages, old)
    file.write_text(new)
    oracle.check()
    assert_kept_secret(relay, pages, old, new)


def test_a_malformed_conninfo_does_not_give_away_its_password(relay, postgres):
    address, keywords = f"{HOST}:{postgres.port}", f"port={postgres.port} host={HOST}"
    for conninfo in (f"{keywords} password=pre hunter2", f"postgresql://u:pre@hunter2@{address}/shop",
                     f"postgresql://u:pre/hunter2@{address}/shop", f"{keywords};password=hunter2",
                     f"jdbc:postgresql://{address}/shop?password=hunter2", f"{keywords} password='hunter2"):
        relay.database["conninfo"] = conninfo
        relay.write_config()
        for done in (run_program("outboxd", "-t", "-c", relay.config_file, status=78),
                     relay.ctl("check", "--json", status=78)):
            assert "conninfo" in done.stderr and "hunter2" not in done.stdout + done.stderr
