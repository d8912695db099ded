"""/metrics and /healthz, and the alert rules and the dashboard that are built on them."""

import json
import re
import socket
import subprocess
from urllib.parse import urlencode

import pytest

from rig import process
from rig.process import HOST
from rig.scrape import Pages, fetch
from rig.wait import wait_for

RULES = process.ROOT / "conf/monitoring/alerts.yml"
DASHBOARD = process.ROOT / "conf/monitoring/grafana-dashboard.json"

# The long run, which has a real broker, has a real Prometheus too.
with_prometheus = pytest.mark.apache


def metric_names(text):
    return set(re.findall(r"\boutboxd_[a-z_]+", text))


def wait_for_health(pages, status, pattern):
    def seen():
        code, body = pages.get("/healthz")
        return code == status and re.search(pattern, body)

    wait_for(seen, lambda: f"{status} and {pattern!r}, not {pages.get('/healthz')}")


def test_the_metrics_count_what_was_published_and_go_on_across_reloads(relay, database, oracle, source):
    pages = Pages(relay)
    relay.launch()
    oracle.write(10, each=5, pad=1000)
    pages.wait_for("published_events_total", 50, database=database.name)
    assert 50 * 1000 < pages.value("published_bytes_total") < 50 * 2000
    buckets = [value for series, value in pages.samples().items() if "_bucket{" in series]
    assert buckets == sorted(buckets) and buckets[-1] == 50 == pages.value("publish_latency_seconds_count")
    assert pages.value("publish_latency_seconds_sum") > 0
    for name, value in {"pending_events": 0, "held_aggregates": 0, "retries_total": 0, "owned_shards": 64,
                        "kafka_connected": 1, "database_connected": 1, "database_state": 1, "healthy": 1,
                        "fault_age_seconds": None}.items():
        pages.wait_for(name, value)
    assert pages.value("database_state", state="relaying") == 1
    wait_for(lambda: (pages.value("slot_lag_bytes") is None) == (source == "poll"), "a lag with a slot only")
    assert pages.get("/healthz") == (200, "ok\n")

    with oracle.writers(threads=1):
        for _ in range(3):
            oracle.wait_for_flow()
            before = {series: value for series, value in pages.samples().items()
                      if re.search("_(total|bucket|sum|count){", series)}
            relay.ctl("reload")
            after = pages.samples()
            assert not [series for series in before if after[series] < before[series]]
    pages.wait_for("published_events_total", oracle.committed())


def test_the_manual_lists_every_metric_and_the_rules_and_the_dashboard_use_no_other(relay):
    pages = Pages(relay)
    relay.start()
    types = dict(re.findall(r"^# TYPE (\w+) (\w+)$", pages.get("/metrics")[1], re.M))
    assert metric_names((process.ROOT / "man/outboxd.8").read_text()) == set(types)
    series = {name + "_bucket" * (kind == "histogram") for name, kind in types.items()}
    for file in (RULES, DASHBOARD):
        assert set() < metric_names(file.read_text()) <= series


def test_a_scrape_waits_on_no_server_and_no_other_client(relay, oracle, postgres_proxy, kafka_proxy, own):
    pages = Pages(relay)
    relay.launch()
    oracle.write(3)
    pages.wait_for("published_events_total", 3)
    postgres_proxy.freeze()
    kafka_proxy.freeze()
    for start in [b"", b"GET /metrics HT", b"\x16\xff" * 20000, b"GET /metrics HTTP/1.1\r\n\r\n" * 999]:
        own(socket.create_connection((HOST, pages.port))).send(start)
    assert pages.value("published_events_total") == 3
    assert pages.get("/livez?verbose") == (200, "ok\n")
    assert pages.get("/metrics", "HEAD") == (200, "")
    assert pages.get("/metrics", "POST")[0] == 405
    assert pages.get("/other")[0] == 404
    postgres_proxy.restore()
    kafka_proxy.restore()


def test_an_address_in_use_ends_the_start(relay, own):
    taken = own(socket.create_server((HOST, 0))).getsockname()[1]
    relay.config["metrics"] = {"listen": f"{HOST}:{taken}"}
    relay.start(wait=False).wait_for_exit(1)
    assert relay.log_lines(f"{taken}: Address already in use.*metrics.listen")


def test_a_lasting_fault_is_unhealthy_but_alive(relay, database, postgres_proxy):
    pages = Pages(relay)
    relay.launch()
    postgres_proxy.refuse()
    wait_for_health(pages, 503, f"^{database.name}: database_connection fault")
    assert pages.value("fault_age_seconds", database=database.name, kind="database_connection") >= 10
    assert (pages.value("healthy"), pages.value("database_connected")) == (0, 0)
    assert pages.get("/livez")[0] == 200
    postgres_proxy.restore()
    wait_for_health(pages, 200, "ok")
    pages.wait_for("fault_age_seconds", None)


def test_a_hold_and_an_overdue_event_are_unhealthy(relay, database, oracle):
    pages = Pages(relay)
    relay.config["kafka"]["properties"] = ["message.max.bytes=20000"]
    relay.launch()
    oracle.write(1, pad=30000)
    wait_for_health(pages, 503, f"{database.name}: 1 aggregate held")
    assert "pending" not in pages.get("/healthz")[1]
    wait_for(lambda: re.search("1 pending, .*1 aggregate held", "\n".join(relay.notifications)),
             lambda: f"the hold in {relay.notifications}")

    database.sql("UPDATE outbox SET created_at = now() - interval '5 min'")
    wait_for_health(pages, 503, r"pending for 3\d\d s")
    assert 300 <= pages.value("oldest_pending_age_seconds") < 400

    relay.config["kafka"]["properties"] = None
    relay.ctl("reload")
    relay.ctl("retry")
    oracle.check()
    wait_for_health(pages, 200, "ok")


@with_prometheus
def test_each_alert_fires_on_lasting_trouble_and_not_on_a_bad_minute(tmp_path):
    import yaml

    shop = {"database": "shop"}
    cases = {
        "OutboxdDown": ("up", {"job": "outboxd"}, 1, 0),
        "OutboxdEventsOverdue": ("outboxd_oldest_pending_age_seconds", shop, 1, 90),
        "OutboxdFault": ("outboxd_fault_age_seconds", {"kind": "kafka_login"}, 0, 60),
        "OutboxdAggregatesHeld": ("outboxd_held_aggregates", shop, 0, 1),
        "OutboxdSlotLagging": ("outboxd_slot_lag_bytes", shop, 4096, 2 ** 31),
        "OutboxdPaused": ("outboxd_database_state", shop, 0, 1),
        "OutboxdReloadRefused": ("outboxd_last_reload_successful", {}, 1, 0),
    }
    process.run(["promtool", "check", "rules", RULES])
    rules = yaml.safe_load(RULES.read_text())
    tests = []
    for rule in rules["groups"][0]["rules"]:
        assert "run: " in rule.pop("annotations")["description"].lower()
        name, labels, good, bad = cases.pop(rule["alert"])
        given = {**labels, "state": "paused"} if name == "outboxd_database_state" else labels
        lasting = [bad * minute if "_age_" in name else bad for minute in range(40)]
        values = [good] * 5 + [bad] + [good] * 5 + lasting
        firing = [{"exp_labels": {**labels, **rule["labels"]}}]
        tests.append({
            "interval": "1m",
            "input_series": [{"series": name + "{" + ",".join(f'{k}="{v}"' for k, v in given.items()) + "}",
                              "values": " ".join(map(str, values))}],
            "alert_rule_test": [{"alertname": rule["alert"], "eval_time": f"{minute}m", "exp_alerts": alerts}
                                for minute, alerts in [(4, []), (5, []), (6, []), (50, firing)]]})
    assert not cases
    (tmp_path / "rules.yml").write_text(json.dumps(rules))
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": tests}))
    process.run(["promtool", "test", "rules", tmp_path / "tests.yml"])


@with_prometheus
def test_prometheus_scrapes_it_and_every_panel_has_data(relay, database, oracle, source, tmp_path, own):
    pages = Pages(relay)
    relay.database["name"] = name = 'Zoë "s" \\ shop'
    relay.init()
    relay.config["databases"].append({"name": "broken", "conninfo": database.conninfo(), "table": "absent"})
    relay.config["kafka"]["properties"] = ["message.max.bytes=20000"]
    relay.start()
    oracle.write(["large"], pad=30000)

    port = relay.reserve_port()
    (tmp_path / "prometheus.yml").write_text(json.dumps({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"}, "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "outboxd",
                            "static_configs": [{"targets": [f"{HOST}:{pages.port}"]}]}]}))
    server = process.spawn(["prometheus", f"--config.file={tmp_path}/prometheus.yml",
                            f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address={HOST}:{port}"],
                           tmp_path / "log")

    def api(path, **query):
        return json.loads(fetch(port, f"/api/v1/{path}?{urlencode(query)}")[1])["data"]

    try:
        process.wait_until_up(server, tmp_path / "log",
                              lambda: process.is_listening(port) and fetch(port, "/-/ready")[0] == 200)
        with oracle.writers(threads=1, pause=0.05):
            for panel in json.loads(DASHBOARD.read_text())["panels"]:
                for target in panel["targets"]:
                    query = target["expr"].replace("$database", ".+").replace("$__rate_interval", "1m")
                    if source == "wal" or "slot_lag" not in query:
                        wait_for(lambda: api("query", query=query)["result"], f"data for {query}")
        alerts = wait_for(lambda: api("alerts")["alerts"], "an alert")
        assert [(alert["labels"]["alertname"], alert["annotations"]["summary"]) for alert in alerts] == [
            ("OutboxdAggregatesHeld", f"{name} has held aggregates: 1")]
        assert {rule["health"] for rule in api("rules")["groups"][0]["rules"]} == {"ok"}
    finally:
        process.kill(server)
    subprocess.run(["promtool", "check", "metrics"], input=pages.get("/metrics")[1], text=True, check=True)
