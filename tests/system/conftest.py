"""The fixtures of the system tests.

Each pytest process has a PostgreSQL of its own and runs one test at a time, so a test may stop, crash or
freeze it. A mock broker is the test's own too. Apache Kafka is shared by all: fail it through `kafka_proxy`.
"""

import os
from contextlib import ExitStack

import pytest

from rig.apache import ApacheKafka, RemoteKafka
from rig.config import config_for
from rig.mock import MockKafka
from rig.oracle import Oracle
from rig.postgres import Postgres
from rig.proxy import KafkaProxy, Proxy
from rig.relay import Relay

SOURCES = ["poll", "wal"]
KAFKA = os.environ.get("KAFKA") or "mock"
SHARED_PORT = "OUTBOXD_TEST_KAFKA_PORT"


def pytest_configure(config):
    if KAFKA not in ("mock", "apache"):
        raise pytest.UsageError(f"KAFKA must be mock or apache, not {KAFKA}")
    # The first process starts the broker, and the parallel ones inherit its port.
    if KAFKA == "apache" and SHARED_PORT not in os.environ:
        broker = ApacheKafka()
        config.add_cleanup(broker.close)
        os.environ[SHARED_PORT] = str(broker.ports[0])


def pytest_runtest_setup(item):
    if item.get_closest_marker("apache") and KAFKA != "apache":
        pytest.skip("needs KAFKA=apache")


@pytest.fixture
def own():
    """own(resource) returns the resource, and closes it after the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="session")
def cluster():
    with Postgres({"fsync": "off", "shared_buffers": "32MB", "max_prepared_transactions": 2}) as server:
        yield server


@pytest.fixture
def postgres(cluster):
    yield cluster
    cluster.start()


@pytest.fixture
def make_database(postgres):
    """make_database(name=None, encoding="UTF8") gives an empty database."""
    databases = []

    def make(*arguments, **options):
        databases.append(postgres.create_database(*arguments, **options))
        return databases[-1]

    yield make
    postgres.start()
    for database in databases:
        database.drop()


@pytest.fixture
def database(make_database):
    return make_database()


@pytest.fixture
def kafka(request):
    real = KAFKA == "apache" and not request.node.get_closest_marker("mock")
    with RemoteKafka([int(os.environ[SHARED_PORT])]) if real else MockKafka() as broker:
        yield broker


@pytest.fixture(params=SOURCES)
def source(request):
    """Runs the test once for each source. `relay` follows it."""
    return request.param


@pytest.fixture
def make_relay(make_database, kafka, own):
    """make_relay(config, env=None) gives a Relay. It is stopped before the servers that it may use."""
    def show_log(relay):
        print(f"--- log of outboxd in {relay.folder}\n{relay.log[-20000:]}")

    with ExitStack() as stack:
        def make(config, env=None):
            relay = stack.enter_context(Relay(config, env))
            stack.callback(show_log, relay)
            return relay

        yield make


@pytest.fixture
def relay(request, make_relay, kafka, database):
    """Configured for `database` and `kafka`. Adjust relay.config or relay.database, then relay.launch()."""
    source = request.getfixturevalue("source") if "source" in request.fixturenames else None
    return make_relay(config_for(kafka.bootstrap, database, source=source))


@pytest.fixture(params=["mark", "delete"])
def after_publish(request, relay):
    """Runs the test once for each way in which `relay` can settle a row."""
    relay.database["after_publish"] = request.param
    return request.param


@pytest.fixture
def oracle(database, kafka, own):
    return own(Oracle(database, kafka))


@pytest.fixture
def postgres_proxy(relay, database, own):
    """Stands between `relay` and its database. The test's own connections go around it."""
    proxy = own(Proxy(database.server.port))
    relay.database["conninfo"] = database.conninfo(port=proxy.port)
    return proxy


@pytest.fixture
def kafka_proxy(relay, kafka, own):
    """Stands between `relay` and the brokers. The test's own clients go around it."""
    proxy = own(KafkaProxy(kafka))
    relay.config["kafka"]["brokers"] = proxy.bootstrap
    return proxy
